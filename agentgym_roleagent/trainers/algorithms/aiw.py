"""Agent-In-World (Wang et al., arXiv 2606.10917): draw tasks like those that failed."""

import collections
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.curriculum import Curriculum
from agentgym_roleagent.llm.interfaces import Sampler
from agentgym_roleagent.llm.loading import load_chat_model
from agentgym_roleagent.llm.local import find_device
from agentgym_roleagent.llm.sentence_encoder import load_encoder
from agentgym_roleagent.llm.transformers_chat import TransformersChat
from agentgym_roleagent.roles.analyst import Analyst
from agentgym_roleagent.rollout.suite import Source
from agentgym_roleagent.runs.config import AiwConfig, ModelConfig
from agentgym_roleagent.types import Episode, FailureMode, Task

_FILE = "curriculum.json"
_OF_THE_CURRICULUM = {"taxonomy", "floor", "half_life", "max_share", "shortlist", "capacity"}


class Steering:
    """Makes the schedule of each env in a run. They share an analyst and an encoder."""

    def __init__(
        self,
        settings: AiwConfig,
        model: ModelConfig,
        policy: Sampler,
        batch_size: int,
        seed: int,
        on_failures: Callable[[int, list[FailureMode]], None],
    ) -> None:
        self.settings, self.seed, self.on_failures = settings, seed, on_failures
        self.chat = self.encoder = None
        if settings.analyst != "rules":
            self.chat = load_chat_model(
                settings.analyst,
                policy=policy,
                batch_size=batch_size,
                **settings.model_dump(
                    include={"temperature", "max_new_tokens", "template_arguments"}
                ),
                **model.model_dump(include={"device", "precision"}),
            )
        if settings.encoder != "lexical":
            self.encoder = load_encoder(settings.encoder, str(find_device(model.device)))

    def __call__(self, source: Source) -> "_Steered":
        options = self.settings.model_dump(include=_OF_THE_CURRICULUM, exclude_none=True)
        options.setdefault("taxonomy", source.profile.failure_taxonomy)
        analyst = Analyst(self.chat) if self.chat else None
        return _Steered(
            Curriculum(source.tasks, analyst=analyst, encoder=self.encoder, **options), self
        )


class _Steered:
    def __init__(self, curriculum: Curriculum, steering: Steering) -> None:
        self._curriculum, self._steering = curriculum, steering

    def draw(self, iteration: int, count: int) -> list[Task]:
        seed = derive_seed(self._steering.seed, "tasks", iteration)
        return self._curriculum.draw(count, seed=seed)

    def learn(self, iteration: int, episodes: Sequence[Episode]) -> dict[str, Any]:
        curriculum, steering = self._curriculum, self._steering
        before = dict(curriculum.counts)
        if isinstance(steering.chat, TransformersChat):
            steering.chat.seed = derive_seed(steering.seed, "analyst", iteration)
        failures = curriculum.update(episodes)
        steering.on_failures(iteration, failures)
        probabilities = curriculum.probabilities().tolist()
        by_kind = collections.defaultdict[str, float](float)
        for task, probability in zip(curriculum.tasks, probabilities, strict=True):
            by_kind[task.kind] += probability
        return {
            "aiw_analyst": steering.settings.analyst,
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
