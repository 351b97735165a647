"""Plays tasks over all ranks. Whole groups stay on one, and the seeds do not depend on which."""

import time
from collections.abc import Sequence

from agentgym_roleagent.display import Display
from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.llm.batcher import Batcher
from agentgym_roleagent.llm.interfaces import Sampler
from agentgym_roleagent.rollout.agent import Agent, Decoding, command_encoder
from agentgym_roleagent.rollout.collector import Collector
from agentgym_roleagent.rollout.seat import Seat
from agentgym_roleagent.rollout.stack import Stack
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.trainers import interrupts
from agentgym_roleagent.trainers.learning.advice import during
from agentgym_roleagent.trainers.learning.ranks import Ranks
from agentgym_roleagent.types import Group, Task


class NothingPlayedError(EpisodeError):
    """Every episode met an error."""


class Players:
    def __init__(
        self,
        suite: Suite,
        stack: Stack,
        sampler: Sampler,
        decoding: Decoding,
        seats: int,
        ranks: Ranks,
        display: Display,
    ) -> None:
        own = sampler, decoding, command_encoder(sampler, decoding)
        self._collector = Collector(lambda: Seat(suite, stack, Agent(*own)), seats)
        self._sampler, self._ranks, self._display = sampler, ranks, display
        self._entangled = suite.has_outside_agents
        self.close = self._collector.close

    @during("sampling")
    def play(
        self, title: str, tasks: Sequence[Task], group_size: int, seed: int
    ) -> tuple[list[Group], dict[str, float]]:
        """Return every rank's groups, with the tokens of all and the seconds of the slowest."""
        share = self._ranks.share(len(tasks))
        batcher = Batcher(self._sampler, entangled=self._entangled)
        started, own = time.perf_counter(), [tasks[number] for number in share]
        computed = self._sampler.computed_tokens
        interrupts.stop_if_asked()
        with interrupts.alone(), self._display.bar(title, len(own) * group_size) as advance:
            groups, errors = self._collector.collect(
                batcher, own, group_size, seed, advance, share.start
            )
        acting, predicting, editing = batcher.usage, batcher.deferred_usage, batcher.role_usage
        tokens = {
            "prompt_tokens": acting.prompt_tokens,
            "reply_tokens": acting.sampled_tokens,
            "computed_tokens": self._sampler.computed_tokens - computed,
            "prediction_tokens": predicting.prompt_tokens + predicting.sampled_tokens,
        }
        seconds = {
            "seconds_sampling": acting.seconds,
            "seconds_prediction": predicting.seconds,
            "seconds_editing": editing.seconds,
        }
        seconds["seconds_env"] = time.perf_counter() - started - sum(seconds.values())
        parts = self._ranks.gather((groups, tokens, seconds))
        if not (groups := [group for part, _, _ in parts for group in part]):
            raise NothingPlayedError(f"Every episode met an error. {''.join(errors[:1])}")
        slowest = max((part for _, _, part in parts), key=lambda part: sum(part.values()))
        return groups, {key: sum(part[key] for _, part, _ in parts) for key in tokens} | slowest
