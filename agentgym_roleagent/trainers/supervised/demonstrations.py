"""Scripted play through the training stack: examples to imitate, and prompts to size up."""

import dataclasses
import itertools
import random
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.conversation import Conversation
from agentgym_roleagent.display import for_terminal
from agentgym_roleagent.envs.base import Expert, Following
from agentgym_roleagent.envs.tasks import random_action
from agentgym_roleagent.episodes import gather_episodes
from agentgym_roleagent.response import tag_predictions
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.roles.predictor import (
    PredictionRequest,
    prediction_prompt,
    prediction_question,
)
from agentgym_roleagent.roles.situation import admissible_actions, results_of, situation_before
from agentgym_roleagent.rollout.collector import Collector, Job
from agentgym_roleagent.rollout.players import Scripted, expert_of, reply_text
from agentgym_roleagent.rollout.stack import Stack
from agentgym_roleagent.rollout.suite import Source, Suite
from agentgym_roleagent.settings.training import WarmStartConfig, WiaConfig
from agentgym_roleagent.types import Episode, Response, Task, TextEnv
from agentgym_roleagent.wrappers.base import inner_step_limit
from agentgym_roleagent.wrappers.predicting import default_horizon

_Script = Callable[[TextEnv, int], Expert]

_MOST_LISTED_TEXTS = 100_000


@dataclass(frozen=True, slots=True)
class Demonstration:
    """One step. The response's predictions, if any, are the observations that followed."""

    prompt: Conversation
    response: Response
    admissible_actions: tuple[str, ...]
    prediction_prompt: str | None
    """In a conversation, only the question that follows the prompt."""
    source: Source
    episode: int


class _Noting(Scripted):
    """It keeps what it was sent at each step of an episode, and what it answered."""

    def begin(self, env: TextEnv, seed: int) -> None:
        super().begin(env, seed)
        self.turns: list[tuple[Conversation, tuple[str, ...], Response]] = []

    async def act(self, prompt: Conversation, info: Mapping[str, Any]) -> Reply:
        reply = await super().act(prompt, info)
        offered = tuple(map(sys.intern, map(str, admissible_actions(info))))
        self.turns.append((prompt, offered, reply.response or Response()))
        return reply


class Demonstrator:
    def __init__(
        self,
        suite: Suite,
        stack: Stack,
        settings: WarmStartConfig,
        wia: WiaConfig,
        seed: int,
        *,
        sizes_up: bool = False,
    ) -> None:
        """One that only `sizes_up` prompts and replies has WIA's predictions in its examples."""
        self._suite, self._settings, self._wia = suite, settings, wia
        self._seed, self._sizes_up, self._played = seed, sizes_up, 0
        self._players = {
            # Only a conversation's prompts show how the earlier replies were written.
            name: _Noting(
                expert_of,
                each.prompt.style,
                each.prompt.writer if each.prompt.conversation else None,
            )
            for name, each in suite.sources.items()
        }
        self._collector = Collector(suite, stack, lambda source: self._players[source.name], 1)
        self.close = self._collector.close
        self.assumed_full_rewards: dict[str, float] = {}

    @property
    def envs(self) -> dict[str, TextEnv]:
        return self._collector.runners[0].envs

    def wins(self) -> list[Demonstration]:
        """The steps of the episodes that an expert wins, using only what an agent sees."""
        if self._settings.recorded:
            return self._replay_wins(self._settings.recorded)
        sources = [
            source
            for name, source in self._suite.sources.items()
            if hasattr(self.envs[name].unwrapped, "expert")
        ]
        if not sources:
            raise ValueError(
                f"{self._suite.name} has no expert to imitate; set warm_start.steps=0."
            )
        examples, total = [], sum(source.weight for source in sources)
        for source in sources:
            count = max(round(self._settings.episodes * source.weight / total), 1)
            drawn, won = [*self._draw(source, count)], {}
            # A task's episodes are played in a row, since an env may take longer to load than play.
            for task, seed in sorted(drawn, key=lambda pair: pair[0].id):
                won[seed] = self._demonstrate(task, seed)
            examples += [step for _, seed in drawn for step in won[seed]]
        if not examples:
            raise ValueError("The expert won no episode to imitate; raise env.max_episode_steps.")
        return examples

    def wander(self, episodes: int) -> list[Demonstration]:
        """The steps of this many episodes in each env, played at random."""
        examples, script = [], _at_random(self._seed)
        for source in self._suite.sources.values():
            for task, seed in self._draw(source, episodes):
                examples += self._play(script, task, seed)[1]
        if not examples:
            raise ValueError(
                f"Every trial episode of {self._suite.name} met an error; see the warnings."
            )
        return examples

    def vocabulary(self) -> list[str]:
        """What the envs say that a new model should have tokens for."""
        bases: list[Any] = [env.unwrapped for env in self.envs.values()]
        lists = (base.vocabulary() for base in bases if hasattr(base, "vocabulary"))
        return [text for each in lists for text in itertools.islice(each, _MOST_LISTED_TEXTS)]

    def trial_group(self, size: int) -> tuple[Episode, ...]:
        """One task, played at random."""
        script, task = _at_random(self._seed), self._suite.tasks[0]
        played = (self._play(script, task, self._seed)[0] for _ in range(size))
        return tuple(episode for episode in played if episode)

    def _demonstrate(self, task: Task, seed: int) -> list[Demonstration]:
        """The expert's own steps, if it wins. Its slips stay in the later prompts."""
        settings, rng, slipped = self._settings, random.Random(derive_seed(seed, "slips")), []

        def script(env: TextEnv, seed: int) -> Expert:
            expert = expert_of(env, seed, settings.expert)
            if settings.slips and isinstance(expert, Following):
                raise ValueError(
                    f"The expert of {self._suite.source_of(task).task_set} keeps to a fixed plan "
                    "and cannot recover from a slip; set warm_start.slips=0."
                )

            def act(observation: str, info: Mapping[str, Any]) -> Response:
                meant = expert(observation, info)
                slip = random_action(env, info, rng) if rng.random() < settings.slips else ""
                slipped.append(bool(slip))
                return Response(command=slip) if slip else meant

            return act

        episode, steps = self._play(script, task, seed)
        if not (episode and episode.success):
            return []
        return [step for step, slip in zip(steps, slipped, strict=True) if not slip]

    def _replay_wins(self, recorded: str | list[str]) -> list[Demonstration]:
        """The valid steps of recorded wins, each verified by winning again with its commands."""
        wins, known = _recorded_wins(recorded), {task.id: task for task in self._suite.tasks}
        if strangers := [episode.task.id for episode in wins if episode.task.id not in known]:
            raise ValueError(
                f"warm_start.recorded has {len(strangers)} wins of tasks that are not in "
                f"{self._suite.name}, such as {strangers[0]}. Record them on the training split."
            )
        random.Random(derive_seed(self._seed, "recorded")).shuffle(wins)
        examples, unverified = [], 0
        for won in wins[: self._settings.episodes]:
            again, steps = self._play(_repeating(won), known[won.task.id], self._seed)
            if again and again.success and len(steps) == len(won.steps):
                examples += [each for each, was in zip(steps, won.steps, strict=True) if was.valid]
            else:
                unverified += 1
        if not examples:
            raise ValueError(
                f"None of the {len(wins)} wins in warm_start.recorded won when replayed."
            )
        if unverified:
            warnings.warn(
                f"{unverified} recorded wins did not replay, and are left out.", stacklevel=1
            )
        return examples

    def _draw(self, source: Source, count: int) -> Iterator[tuple[Task, int]]:
        rng = random.Random(derive_seed(self._seed, "scripted"))
        order = rng.sample(source.tasks, len(source.tasks))
        for number in range(count):
            yield order[number % len(order)], derive_seed(self._seed, "scripted", number)

    def _play(
        self, script: _Script, task: Task, seed: int
    ) -> tuple[Episode | None, list[Demonstration]]:
        source = self._suite.source_of(task)
        player = self._players[source.name]
        player.script = script
        played = self._collector.play_one(Job(task, seed, seed))
        if (episode := played.episode) is None:
            warnings.warn(
                for_terminal(f"A scripted episode is left out. {task.id}: {played.error}"),
                stacklevel=1,
            )
            return None, []
        if played.success_is_assumed:
            self.assumed_full_rewards[source.task_set] = source.profile.winning_reward
        horizon, examples, settings = self._horizon(task), [], source.prompt
        self._played += 1
        results = [*map(source.as_shown, results_of(episode))]
        for step, (prompt, offered, meant) in enumerate(player.turns):
            future, question = tuple(results[step : step + horizon]), None
            response = dataclasses.replace(meant, predictions=future)
            if horizon and self._wia.mode == "separate":
                request = PredictionRequest(
                    situation_before(episode, step), response.command, horizon
                )
                if settings.history == "all":
                    question = prediction_question(request, settings.compact)
                else:
                    question = prediction_prompt(request, settings.history, settings.compact)
            examples.append(
                Demonstration(prompt, response, offered, question, source, self._played)
            )
        return episode, examples

    def _horizon(self, task: Task) -> int:
        """How many observations the model is taught to predict."""
        if self._settings.horizon is not None:
            return self._settings.horizon
        # Only an inline reply needs them. Otherwise the algorithm would change the warm start.
        if not (self._wia.enabled and (self._wia.mode == "inline" or self._sizes_up)):
            return 0
        env = self.envs[self._suite.source_of(task).name]
        return self._wia.horizon or default_horizon(inner_step_limit(env))


def texts(examples: Sequence[Demonstration], suite: Suite | None = None) -> Iterator[str]:
    """Everything that the model would read or write in these examples.

    With a `suite`, also its tasks, and the commands that were on offer and not taken.
    """
    if suite:
        yield from (task.description for task in suite.tasks)
        yield from sorted({each for example in examples for each in example.admissible_actions})
    previous = None
    for example in examples:
        prompt = example.source.prompt
        reply = reply_text(example.response, prompt.style, prompt.writer)
        goes_on = prompt.conversation and example.episode == previous
        yield example.prompt.last.content if goes_on else example.prompt.text
        previous = example.episode
        yield reply + tag_predictions(example.response.predictions)
        yield example.prediction_prompt or ""


def _at_random(seed: int) -> _Script:
    """Where the env has no actions to offer, this sends empty ones."""
    rng = random.Random(seed)

    def script(env: TextEnv, _: int) -> Expert:
        return lambda observation, info: Response(command=random_action(env, info, rng))

    return script


def _repeating(episode: Episode) -> _Script:
    executed = [Response(step.response.reasoning, step.response.command) for step in episode.steps]
    return lambda env, seed: Following(executed)


def _recorded_wins(recorded: str | list[str]) -> list[Episode]:
    paths = [Path(each) for each in ([recorded] if isinstance(recorded, str) else recorded)]
    for path in paths:
        if len(both := sorted(path.glob("episodes/judge-o*.jsonl"))) > 1:
            raise ValueError(
                f"warm_start.recorded must say which to imitate: {both[0]} or {both[1]}."
            )
    return [episode for episode in gather_episodes(paths) if episode.success]
