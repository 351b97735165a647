"""The model under training: loaded or built, placed on its device, and checked for size."""

import copy
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch

from agentgym_roleagent.llm import local, models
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
        local.find_device(settings.device)
        if saved is not None:
            module, self._tokenizer = models.load_saved(saved)
        elif settings.name == TINY_MODEL:
            module, self._tokenizer = models.build_tiny(
                texts, layers=settings.tiny_layers, width=settings.tiny_width, seed=config.seed
            )
        else:
            module, self._tokenizer = models.load_pretrained(settings.name)
        self.model = local.place(module, settings.device, settings.precision)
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

    def _frozen(self, module: torch.nn.Module) -> CausalLM:
        settings = self._config.model
        return local.place(module.requires_grad_(False), settings.device, settings.precision)

    def save(self, folder: Path) -> None:
        local.save(self.model, self._tokenizer, folder)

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
