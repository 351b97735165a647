"""Agent-In-World (Wang et al., arXiv 2606.10917): draw tasks like those that failed."""

import collections
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.curriculum import Curriculum, taxonomies
from agentgym_roleagent.curriculum.taxonomies import Taxonomy
from agentgym_roleagent.llm.interfaces import Sampler
from agentgym_roleagent.llm.loading import load_chat_model
from agentgym_roleagent.llm.local.model.placement import find_device
from agentgym_roleagent.llm.sampler_chat import SamplerChat
from agentgym_roleagent.llm.sentence_encoder import load_encoder
from agentgym_roleagent.response.reasoning import answer_of
from agentgym_roleagent.roles.analyst import Analyst, analysis_question
from agentgym_roleagent.rollout.local_player import LocalPlayer
from agentgym_roleagent.rollout.suite import Source
from agentgym_roleagent.settings.training import AiwConfig, ModelConfig
from agentgym_roleagent.types import Episode, FailureMode, Group, Task

_FILE = "curriculum.json"
_OF_THE_CURRICULUM = {
    "fade_in",
    "taxonomy",
    "floor",
    "half_life",
    "max_share",
    "shortlist",
    "capacity",
}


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

    def __call__(self, source: Source) -> "Steered":
        options = self.settings.model_dump(include=_OF_THE_CURRICULUM, exclude_none=True)
        options.setdefault("taxonomy", source.profile.failure_taxonomy)
        analyst = _Analyst(self.chat) if self.chat else None
        curriculum = Curriculum(source.tasks, analyst=analyst, encoder=self.encoder, **options)
        return Steered(curriculum, analyst, self)


async def ask_why_it_failed(
    settings: AiwConfig, agent: LocalPlayer, source: Source, episode: Episode
) -> str:
    """In the conversation that has just ended, while the sampler still holds it."""
    taxonomy = taxonomies.resolve(settings.taxonomy or source.profile.failure_taxonomy)
    question = len(episode.steps) - 1, analysis_question(episode, taxonomy)
    [reply] = await agent.ask([question], settings.max_new_tokens, temperature=settings.temperature)
    return answer_of(reply)


class _Analyst(Analyst):
    given: Sequence[str] = ()
    """The answers for this iteration's failures, if they were asked for in the episodes."""

    def _analyses(self, episodes: Sequence[Episode], taxonomy: Taxonomy) -> list[str]:
        return [*self.given] or super()._analyses(episodes, taxonomy)


class Steered:
    def __init__(
        self, curriculum: Curriculum, analyst: _Analyst | None, steering: Steering
    ) -> None:
        self._curriculum, self._analyst, self._steering = curriculum, analyst, steering

    def hear(self, groups: Sequence[Group]) -> None:
        """Call before `learn`, with the same episodes."""
        if self._analyst:
            analyses = (each for group in groups for each in group.analyses)
            self._analyst.given = [each for each in analyses if each is not None]

    def draw(self, iteration: int, count: int) -> list[Task]:
        seed = derive_seed(self._steering.seed, "tasks", iteration)
        return self._curriculum.draw(count, seed=seed)

    def learn(self, iteration: int, episodes: Sequence[Episode]) -> dict[str, Any]:
        curriculum, steering = self._curriculum, self._steering
        before = dict(curriculum.counts)
        if isinstance(steering.chat, SamplerChat):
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
