"""`Hindsight`."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from agentgym_roleagent._functions import wrong_result
from agentgym_roleagent.conversation import Conversation, conversation_in
from agentgym_roleagent.exchanges import exchange_of
from agentgym_roleagent.roles.situation import admissible_actions
from agentgym_roleagent.types import (
    Episode,
    Relabelling,
    ResetResult,
    StepResult,
    Task,
    TextEnv,
    with_task,
)
from agentgym_roleagent.wrappers.base import (
    Shared,
    TextWrapper,
    layers,
    own_layers,
)
from agentgym_roleagent.wrappers.imitation import imitation_weights
from agentgym_roleagent.wrappers.prompt import Prompt
from agentgym_roleagent.wrappers.record_episodes import RecordEpisodes

_WANTED = "a task's description, a pair of that and its steps, a list of those, or None"


class Hindsight(TextWrapper):
    """Gives a lost episode again, as a win of each other task that it did complete.

    The last step's `info["hindsight"]` has those `Episode`s. Each is cut at the step that completed
    its task, and has the observations and the prompts that this task would have had. The rewards
    and `success` of the episode that was played stay as they are.

    Args:
        achieved: Maps a lost `Episode` to a task that it completed, to a list of them, or to None.
            Each is a description or a `Task`. A pair adds the number of steps that it took, or the
            `range` of those that went into it. By default the env's `achieved()` is asked for the
            same after each step.

    >>> import gymnasium
    >>> env = gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test", max_episode_steps=1)
    >>> env = Hindsight(env, lambda episode: "say what you hold.")
    >>> _ = env.reset(seed=0)
    >>> [win] = env.step("inventory")[4]["hindsight"]
    >>> win.success, win.steps[0].observation.splitlines()[-1]
    (True, 'Your task is to: say what you hold.')
    """

    adds_to_record = False

    def __init__(self, env: TextEnv, achieved: Callable[[Episode], Any] | None = None) -> None:
        if achieved is None and not hasattr(env.unwrapped, "achieved"):
            raise ValueError(
                f"{env.unwrapped} has no achieved() to say which other tasks an episode completed. "
                "Give a function of the episode: `achieved`, or in a recipe aiw.achieved."
            )
        if not any(each.records for each in own_layers(env)):
            env = RecordEpisodes(env)
        super().__init__(env, achieved=achieved and Shared(achieved))
        self._achieved, self._of_the_env = achieved, getattr(env.unwrapped, "achieved", list)
        self._prompt = next((each for each in layers(env) if isinstance(each, Prompt)), None)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> ResetResult:
        start = self.env.reset(seed=seed, options=options)
        self._seen, self._replies = [start], list[str]()
        self._completed: list[tuple[Task, range]] = []
        return start

    def step(self, action: str) -> StepResult:
        observation, reward, terminated, truncated, info = self.env.step(action)
        edit = info.get("intervention")
        self._replies.append(edit.executed if edit and edit.outcome == "edited" else action)
        self._seen.append((observation, info))
        if self._achieved is None:
            self._completed += _read(self._of_the_env, self._of_the_env(), len(self._replies))
        if (episode := info.get("recorded_episode")) is not None:
            others = () if episode.success else (*self._relabellings(episode),)
            if others or episode.success:
                weights = imitation_weights(episode, [admissible_actions(i) for _, i in self._seen])
                episode = dataclasses.replace(episode, hindsight=others, imitation_weights=weights)
            info = {**info, "recorded_episode": episode, "hindsight": (*episode.relabelled(),)}
        return observation, float(reward), terminated, truncated, info

    def _relabellings(self, episode: Episode) -> Iterator[Relabelling]:
        completed = self._completed
        if self._achieved is not None:
            completed = _read(self._achieved, self._achieved(episode), len(episode.steps))
        for named, steps in completed:
            task = Task(episode.task.id, named.description, named.kind)
            # A loss of the very task that was set is no win of it.
            if task.description != episode.task.description:
                prompts = self._prompts(episode.task, task, steps.stop)
                exchanges = map(exchange_of, [Conversation(), *prompts], prompts)
                yield Relabelling(task, steps.stop, (*exchanges,), steps.start)

    def _prompts(self, old: Task, new: Task, steps: int) -> Sequence[Conversation]:
        if self._prompt is None or self._prompt.passes_the_text_on:
            return [_retold(conversation_in(*each), old, new) for each in self._seen[:steps]]
        seen = [
            (with_task(info["raw_observation"], old, new), _for_another_task(info, new))
            for _, info in self._seen[:steps]
        ]
        return self._prompt.prompts_for(seen, self._replies)


def _read(function: object, result: Any, played: int) -> list[tuple[Task, range]]:
    completed = []
    for each in result if isinstance(result, list) else filter(None, [result]):
        task, steps = each if isinstance(each, tuple) and len(each) == 2 else (each, played)
        steps = range(steps) if isinstance(steps, int) else steps
        is_within = isinstance(steps, range) and 0 <= steps.start < steps.stop <= played
        if not (is_within and isinstance(task, str | Task)):
            raise wrong_result("function", function, _WANTED, result)
        completed.append((Task("", task, "") if isinstance(task, str) else task, steps))
    return completed


def _for_another_task(info: Mapping[str, Any], task: Task) -> dict[str, Any]:
    own = {key: info[key] for key in info if key not in ("raw_observation", "conversation")}
    return own | {"task": task.description}


def _retold(prompt: Conversation, old: Task, new: Task) -> Conversation:
    return prompt.with_messages(
        each
        if each.role == "assistant"
        else dataclasses.replace(each, content=with_task(each.content, old, new))
        for each in prompt
    )
