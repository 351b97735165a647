"""Chooses each iteration's tasks: in shuffled passes, or by Agent-In-World's curriculum."""

import collections
import itertools
import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.curriculum import Curriculum
from agentgym_roleagent.llm.local import load_sampler
from agentgym_roleagent.llm.sentence_encoder import load_encoder
from agentgym_roleagent.llm.transformers_chat import TransformersChat
from agentgym_roleagent.roles.analyst import Analyst
from agentgym_roleagent.trainers.config import Config
from agentgym_roleagent.trainers.policy import Policy
from agentgym_roleagent.types import Episode, FailureMode, Task, TextEnv

_T = TypeVar("_T")
_FILE = "curriculum.json"


def shuffled_for_ever(items: Sequence[_T], seed: int) -> Iterator[_T]:
    rng = random.Random(seed)
    while True:
        yield from rng.sample(items, len(items))


class Schedule:
    """Every task in turn, whatever the episodes were like."""

    def __init__(self, config: Config, tasks: Sequence[Task]) -> None:
        self._config = config
        self._tasks = tasks

    def draw(self, iteration: int) -> list[Task]:
        count = self._config.rollout.tasks
        stream = shuffled_for_ever(self._tasks, derive_seed(self._config.seed, "tasks"))
        return list(itertools.islice(stream, (iteration - 1) * count, iteration * count))

    def learn(
        self, iteration: int, episodes: Sequence[Episode]
    ) -> tuple[list[FailureMode], dict[str, Any]]:
        """Return the failure modes found, and what to log."""
        return [], {}

    def save(self, folder: Path) -> None:
        pass

    def load(self, folder: Path) -> None:
        pass


class SteeredSchedule(Schedule):
    def __init__(self, config: Config, env: TextEnv, policy: Policy) -> None:
        settings = config.aiw
        self._chat = None
        if settings.analyst != "rules":
            own = settings.analyst == "policy"
            self._chat = TransformersChat(
                policy.sampler
                if own
                else load_sampler(
                    settings.analyst,
                    config.model.device,
                    config.model.precision,
                    config.rollout.batch_size,
                ),
                temperature=settings.temperature,
                max_new_tokens=settings.max_new_tokens,
            )
        lexical = settings.encoder == "lexical"
        shared = {"taxonomy", "floor", "half_life", "max_share", "shortlist", "capacity"}
        self._curriculum = Curriculum.for_env(
            env,
            analyst=self._chat and Analyst(self._chat),
            encoder=None if lexical else load_encoder(settings.encoder, str(policy.model.device)),
            **settings.model_dump(include=shared, exclude_none=True),
        )
        super().__init__(config, self._curriculum.tasks)

    def draw(self, iteration: int) -> list[Task]:
        seed = derive_seed(self._config.seed, "tasks", iteration)
        return self._curriculum.draw(self._config.rollout.tasks, seed=seed)

    def learn(
        self, iteration: int, episodes: Sequence[Episode]
    ) -> tuple[list[FailureMode], dict[str, Any]]:
        curriculum, before = self._curriculum, dict(self._curriculum.counts)
        if self._chat:
            self._chat.seed = derive_seed(self._config.seed, "analyst", iteration)
        failures = curriculum.update(episodes)
        probabilities = curriculum.probabilities().tolist()
        by_kind = collections.defaultdict[str, float](float)
        for task, probability in zip(self._tasks, probabilities, strict=True):
            by_kind[task.kind] += probability
        return failures, {
            "aiw_analyst": self._config.aiw.analyst,
            **{f"aiw_{name}": total - before[name] for name, total in curriculum.counts.items()},
            "aiw_library": len(curriculum.failures),
            "aiw_failure_types": dict(collections.Counter(each.type for each in failures)),
            "aiw_kind_shares": dict(by_kind),
            "aiw_max_share": max(probabilities),
            "aiw_steered": 1 - len(probabilities) * min(probabilities),
        }

    def save(self, folder: Path) -> None:
        self._curriculum.save(folder / _FILE)

    def load(self, folder: Path) -> None:
        self._curriculum.load(folder / _FILE)
