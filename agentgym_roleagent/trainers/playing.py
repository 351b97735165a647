"""Plays tasks over all ranks. Whole groups stay on one, and the seeds do not depend on which."""

import contextlib
import time
from collections.abc import Sequence

from agentgym_roleagent.display import Display
from agentgym_roleagent.envs.base import EpisodeError
from agentgym_roleagent.evaluation.attempts import attempts
from agentgym_roleagent.llm.interfaces import Sampler
from agentgym_roleagent.rollout.collector import Collector, warn_of_errors
from agentgym_roleagent.rollout.local_player import Decoding, local_players
from agentgym_roleagent.rollout.stack import Stack
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.trainers import interrupts
from agentgym_roleagent.trainers.learning.advice import during
from agentgym_roleagent.trainers.learning.ranks import Ranks
from agentgym_roleagent.types import Episode, Group, Task


class NothingPlayedError(EpisodeError):
    """Every episode met an error."""


class Players:
    def __init__(
        self,
        suite: Suite,
        stack: Stack,
        sampler: Sampler,
        decoding: Decoding,
        at_once: int,
        ranks: Ranks,
        display: Display,
        *,
        eager: bool = False,
    ) -> None:
        players = local_players(sampler, decoding)
        self._collector = Collector(suite, stack, players, at_once, eager=eager)
        self._sampler, self._ranks, self._display = sampler, ranks, display
        self.close = self._collector.close

    @during("sampling")
    def play(
        self, tasks: Sequence[Task], group_size: int, seed: int
    ) -> tuple[list[Group], dict[str, float]]:
        """Return every rank's groups, with the tokens of all and the seconds of the slowest."""
        share, computed = self._ranks.share(len(tasks)), self._sampler.computed_tokens
        started, own = time.perf_counter(), [tasks[number] for number in share]
        interrupts.stop_if_asked()
        with interrupts.alone(), self._display.bar("Rollout", len(own) * group_size) as advance:
            groups, errors = self._collector.collect(own, group_size, seed, advance, share.start)
        usage = self._collector.batcher.usage
        acting, predicting, editing = usage["acting"], usage["side question"], usage["judging"]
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

    @during("sampling")
    def evaluate(self, seed: int, repeats: int) -> list[Episode]:
        """The tries at each of the suite's tasks, as `roleagent eval` plays them.

        A task that meets an error in any try is left out, so that the others weigh the same.
        """
        tasks, episodes = self._collector.suite.tasks, {}
        errors: list[str] = []
        share = self._ranks.share(len(tasks))
        tries = [(tasks[number], repeat) for repeat in range(repeats) for number in share]
        interrupts.stop_if_asked()
        with (
            interrupts.alone(),
            self._display.bar("Evaluation", len(tries)) as advance,
            contextlib.closing(attempts(self._collector, "", tries, seed)) as played,
        ):
            for attempt in played:
                episodes[attempt.result.task_id, attempt.result.repeat] = attempt.episode
                errors += filter(None, [attempt.result.error])
                advance()
        warn_of_errors(errors, len(tries))
        gathered = {
            key: each for part in self._ranks.gather(episodes) for key, each in part.items()
        }
        whole: list[Episode] = []
        for task in tasks:
            own = [episode for repeat in range(repeats) if (episode := gathered[task.id, repeat])]
            whole += own if len(own) == repeats else []
        if not whole:
            what = "episode" if repeats == 1 else "task"
            raise NothingPlayedError(f"Every {what} met an error. {''.join(errors[:1])}")
        return whole
