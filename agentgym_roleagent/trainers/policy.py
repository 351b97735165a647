"""The model under training: loaded or built, placed on its device, and checked for size."""

import copy
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from agentgym_roleagent.llm import models
from agentgym_roleagent.llm.causal_lm import CausalLM
from agentgym_roleagent.llm.interfaces import user_turn
from agentgym_roleagent.llm.transformers_sampler import TransformersSampler
from agentgym_roleagent.response import tag_predictions
from agentgym_roleagent.rollout.agent import Decoding, encode_reply
from agentgym_roleagent.trainers.config import TINY_MODEL, Config
from agentgym_roleagent.trainers.demonstrations import Example
from agentgym_roleagent.types import Response


class Policy:
    def __init__(
        self, config: Config, texts: Iterable[str] = (), saved: Path | None = None
    ) -> None:
        """`texts` give a new tiny model its vocabulary. A `saved` model replaces the config's."""
        self._config = config
        settings = config.model
        device = _device(settings.device)
        if saved is not None:
            module, self._tokenizer = models.load_saved(saved)
        elif settings.name == TINY_MODEL:
            module, self._tokenizer = models.build_tiny(
                texts, layers=settings.tiny_layers, width=settings.tiny_width, seed=config.seed
            )
        else:
            module, self._tokenizer = models.load_pretrained(settings.name)
        # Older cards only emulate bfloat16, slowly.
        fast_bfloat16 = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8
        self._bfloat16 = settings.precision == "bfloat16" or (
            settings.precision == "auto" and fast_bfloat16
        )
        self.model = CausalLM(module.to(device), bfloat16=self._bfloat16)
        self.model.check_padding()
        self.sampler = TransformersSampler(
            self.model, self._tokenizer, batch_size=config.rollout.batch_size
        )
        self.decoding = Decoding(
            temperature=config.rollout.temperature,
            max_new_tokens=config.rollout.max_new_tokens,
            max_role_tokens=config.wia.max_new_tokens,
            style=config.prompt.style,
            restrict_actions=config.rollout.restrict_actions,
            inline_predictions=config.wia.enabled and config.wia.mode == "inline",
        )

    def frozen_copy(self) -> CausalLM:
        return self._frozen(copy.deepcopy(self.model.module))

    def load_frozen(self, folder: Path) -> CausalLM:
        return self._frozen(models.load_saved(folder)[0])

    def load_companion(self, name: str) -> TransformersSampler:
        """Another model on the same device, which is never trained."""
        module, tokenizer = models.load_pretrained(name)
        model = self._frozen(module)
        model.check_padding()
        return TransformersSampler(model, tokenizer, batch_size=self._config.rollout.batch_size)

    def _frozen(self, module: torch.nn.Module) -> CausalLM:
        return CausalLM(module.to(self.model.device).requires_grad_(False), bfloat16=self._bfloat16)

    def save(self, folder: Path) -> None:
        self.model.check_weights()
        self.model.module.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)

    def check_fits(self, examples: Sequence[Example]) -> None:
        """Fail now if these steps' prompts or actions would be too long during training."""
        decoding = self.decoding
        for example in examples:
            for prompt, reply_tokens in (
                (example.prompt, decoding.max_new_tokens),
                (example.prediction_prompt, decoding.max_role_tokens),
            ):
                if prompt is not None:
                    prompt_tokens = len(self.sampler.encode_prompt(user_turn(prompt)))
                    self.sampler.check_fits(prompt_tokens, reply_tokens)
        for command in sorted({each for step in examples for each in step.admissible_actions}):
            needed = len(encode_reply(self.sampler, Response(command=command), decoding))
            if needed > decoding.max_new_tokens:
                raise ValueError(
                    f"rollout.max_new_tokens is {decoding.max_new_tokens}, but the action "
                    f"{command!r} takes {needed} tokens."
                )
        self._check_predictions_fit([each.response for each in examples])

    def _check_predictions_fit(self, responses: Sequence[Response]) -> None:
        """A cut-off prediction scores 0, which would favour steps with short observations."""
        if not self._config.wia.enabled or not responses[0].predictions:
            return
        sampler, decoding = self.sampler, self.decoding
        if decoding.inline_predictions:
            key, limit = "rollout.max_new_tokens", decoding.max_new_tokens
            replies = [encode_reply(sampler, each, decoding) for each in responses]
        else:
            key, limit = "wia.max_new_tokens", decoding.max_role_tokens
            replies = [
                sampler.encode_reply(tag_predictions(each.predictions)) for each in responses
            ]
        usual = sorted(map(len, replies))[len(replies) * 9 // 10]
        if usual > limit:
            raise ValueError(
                f"{key} is {limit}, but one correct prediction in ten takes {usual} tokens or more."
            )


def _device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = name.partition(":")
    if name == "cpu":
        return torch.device(name)
    if kind != "cuda" or not (index or "0").isdecimal():
        raise ValueError(f"model.device must be auto, cpu, cuda or cuda:N; got {name!r}.")
    if int(index or 0) >= torch.cuda.device_count():
        raise ValueError(f"model.device is {name!r}, but torch finds no such GPU.")
    return torch.device(name)
