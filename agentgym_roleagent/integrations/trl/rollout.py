"""The dataset, rollout function and reward that `GRPOTrainer` takes."""

import contextlib
import statistics
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import datasets
import torch

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.envs.tasks import tasks_of
from agentgym_roleagent.integrations.trl.episode_row import EpisodeRow
from agentgym_roleagent.llm.interfaces import Lease, SampleRequest
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler
from agentgym_roleagent.rollout.collector import warn_of_errors
from agentgym_roleagent.types import TextEnv
from agentgym_roleagent.wrappers.base import own_layers

# GRPOConfig's settings that change sampling, with the values at which they do nothing.
_UNSUPPORTED = {
    "use_vllm": False,
    "top_p": 1.0,
    "top_k": 0,
    "min_p": None,
    "repetition_penalty": 1.0,
    "generation_kwargs": None,
}


def task_dataset(env: TextEnv) -> Any:
    """Return a `datasets.Dataset` with a row for each task of `env`, whose `prompt` is its id."""
    return datasets.Dataset.from_dict({"prompt": [task.id for task in tasks_of(env)]})


def episode_reward(
    *,
    env_reward: Sequence[float | None] | None = None,
    success: Sequence[bool] = (),
    out_of_tokens: Sequence[bool] = (),
    log_metric: Callable[[str, float], None] = lambda name, value: None,
    **_: Any,
) -> list[float | None]:
    """Return each episode's total reward; pass it to `GRPOTrainer(reward_funcs=...)`.

    The trainer gives the arguments, the first three from what `EnvRollout` returns.

    Args:
        env_reward: The sum of each episode's rewards, or None if it met an error. TRL then leaves
            it out of its group.
        success: Whether each was won. The mean is logged as `env/success`.
        out_of_tokens: Whether each ran out of tokens. The mean is logged as `env/out_of_tokens`.
        log_metric: The trainer's function that logs a value under a name.
    """
    if env_reward is None:
        raise ValueError("episode_reward needs GRPOTrainer(rollout_func=EnvRollout(...)).")
    if scored := [won for won, paid in zip(success, env_reward, strict=True) if paid is not None]:
        log_metric("env/success", statistics.fmean(scored))
    log_metric("env/errors", 1 - len(scored) / len(env_reward))
    log_metric("env/out_of_tokens", statistics.fmean(out_of_tokens))
    return list(env_reward)


class EnvRollout:
    """A `rollout_func` that plays one episode for each task id, as one conversation.

    The model in training samples the replies, at the config's `temperature`. The config's
    `max_completion_length` bounds all of an episode's tokens after the first prompt.

    Args:
        make_env: Makes an env that gives prompts and takes replies, as `wrappers.wrap` does. It is
            called once for each row of a batch, and the envs are kept until `close`.
        max_reply_tokens: The limit of one reply.
    """

    def __init__(self, make_env: Callable[[], TextEnv], *, max_reply_tokens: int = 256) -> None:
        if not callable(make_env):
            raise TypeError(f"make_env must be a function that makes an env; got {make_env!r:.80}.")
        if not isinstance(max_reply_tokens, int) or max_reply_tokens < 1:
            raise ValueError(
                f"max_reply_tokens must be a positive whole number; got {max_reply_tokens!r}."
            )
        self._make_env = make_env
        self._max_reply_tokens = max_reply_tokens
        self._envs: list[TextEnv] = []
        self.latest: list[EpisodeRow] = []

    def __call__(self, prompts: Sequence[str], trainer: Any) -> dict[str, list[Any]]:
        """Play the episodes, and return their tokens, with what `episode_reward` needs.

        Args:
            prompts: A task id for each episode, from `task_dataset`.
            trainer: The `GRPOTrainer`, whose model plays.
        """
        _refuse_unsupported(trainer)
        if not all(isinstance(prompt, str) for prompt in prompts):
            raise TypeError("The dataset's prompts must be task ids; make it with task_dataset.")
        while len(self._envs) < len(prompts):
            self._envs.append(self._new_env())
        with _policy_of(trainer) as model:
            sampler = TransformersSampler(
                model,
                trainer.processing_class,
                template_arguments=trainer.args.chat_template_kwargs,
            )
            # A group's episodes face the same world, even when they are spread over processes.
            moment = trainer.args.seed, trainer.state.global_step
            plays = self.latest = [
                EpisodeRow(env, sampler.template, task_id, derive_seed(*moment, task_id))
                for env, task_id in zip(self._envs, prompts, strict=False)
            ]
            with sampler.session():
                self._play_out(plays, sampler, trainer.args, model.context)
        if not all(play.ended for play in plays):
            warnings.warn(
                "Some episodes ran out of tokens, and count as far as they got. Raise "
                "max_completion_length, or shorten the prompts or the env's step limit.",
                stacklevel=2,
            )
        errors = [f"{task}: {p.error}" for task, p in zip(prompts, plays, strict=True) if p.error]
        if len(errors) == len(plays):
            raise EpisodeError(f"Every episode met an error. The first was of {errors[0]}")
        warn_of_errors(errors, len(plays))
        episodes = [play.episode for play in plays]
        return {
            "prompt_ids": [list(play.prompt_ids) for play in plays],
            "completion_ids": [play.completion_ids for play in plays],
            "logprobs": [play.logprobs for play in plays],
            "env_mask": [play.sampled for play in plays],
            "env_reward": [
                sum(s.reward for s in each.steps) if each else None for each in episodes
            ],
            "success": [bool(each and each.success) for each in episodes],
            "out_of_tokens": [not play.ended for play in plays],
        }

    def close(self) -> None:
        """Close the envs that were made. A later call makes new ones."""
        while self._envs:
            self._envs.pop().close()

    def _new_env(self) -> TextEnv:
        env = self._make_env()
        if any(env.unwrapped is other.unwrapped for other in self._envs):
            raise ValueError(
                "make_env must make a new env at each call: episodes run side by side."
            )
        if any(each.edits for each in own_layers(env)):
            raise ValueError(
                "With EditAct, TRL would credit a rejected reply for what its revision did."
            )
        return env

    def _play_out(
        self,
        plays: list[EpisodeRow],
        sampler: TransformersSampler,
        config: Any,
        context: int | None,
    ) -> None:
        def reply_limit(play: EpisodeRow) -> int:
            used = len(play.context)
            limits = [self._max_reply_tokens]
            if config.max_completion_length is not None:
                limits.append(len(play.prompt_ids) + config.max_completion_length - used)
            if context is not None:
                limits.append(context - used)
            return min(limits)

        def goes_on(play: EpisodeRow) -> bool:
            return not play.ended and reply_limit(play) > 0

        leases = {play: Lease() for play in plays}
        for play in plays:
            sampler.check_fits(len(play.prompt_ids), 1)
        while plays := [play for play in plays if goes_on(play)]:
            # The trainer seeds torch's generator for each process, and keeps it in checkpoints.
            seeds = torch.randint(2**62, (len(plays),)).tolist()
            requests = [
                SampleRequest(
                    play.context,
                    seed,
                    reply_limit(play),
                    config.temperature,
                    lease=leases[play],
                    stop=play.stop,
                )
                for play, seed in zip(plays, seeds, strict=True)
            ]
            for play, reply in zip(plays, sampler.sample(requests), strict=True):
                play.step(reply)


def _refuse_unsupported(trainer: Any) -> None:
    for name, neutral in _UNSUPPORTED.items():
        value = getattr(trainer.args, name, None)
        if value and value != neutral:
            raise ValueError(
                f"EnvRollout samples by temperature alone; leave out {name}={value!r}."
            )
    if trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled:
        raise ValueError("EnvRollout needs the whole model in each process: no FSDP or DeepSpeed.")


@contextlib.contextmanager
def _policy_of(trainer: Any) -> Iterator[CausalLM]:
    module = trainer.accelerator.unwrap_model(trainer.model)
    # Sampling switches to eval mode, and TRL reads from this flag whether it is training.
    was_training = module.training
    try:
        # Packing would change the attention of a model that is the trainer's.
        yield CausalLM(module, pack=False)
    finally:
        module.train(was_training)
