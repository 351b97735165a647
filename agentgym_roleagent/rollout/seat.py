"""Where one episode at a time is played: a wrapped env for each source of a suite."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agentgym_roleagent import wrappers
from agentgym_roleagent.editing.judge.loading import WorldModel
from agentgym_roleagent.envs.making import make_env
from agentgym_roleagent.llm.openai_chat import ChatError
from agentgym_roleagent.roles.predictor import Predictor
from agentgym_roleagent.rollout.agent import Agent
from agentgym_roleagent.rollout.loop import Played, Player, play_episode
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.runs.config import PromptConfig
from agentgym_roleagent.types import Task, TextEnv
from agentgym_roleagent.wrappers.base import layers


@dataclass(frozen=True, slots=True)
class Stack:
    """The wrappers to put around an env. `wia` and `editact` hold arguments of theirs."""

    prompt: PromptConfig
    state_key: str = "observation"
    wia: Mapping[str, Any] | None = None
    asks_for_predictions: bool = False
    """Whether WIA asks the player after the episode, or reads predictions from its replies."""
    judge: WorldModel | None = None
    editact: Mapping[str, Any] = field(default_factory=dict)


class Seat:
    """Make it, play in it and close it from one thread. `player` also serves the wrappers."""

    def __init__(self, suite: Suite, stack: Stack, player: Player) -> None:
        self.player = player
        self.stopped = False
        self._suite, self._stack = suite, stack
        self._fault: ChatError | None = None
        with contextlib.ExitStack() as made:
            self.envs = {
                name: self._wrap(made.enter_context(make_env(source.settings)))
                for name, source in suite.sources.items()
            }
            self.close = made.pop_all().close

    def play(self, task: Task, env_seed: int, player_seed: int) -> Played:
        source, self._fault = self._suite.source_of(task), None
        env, start = self.envs[source.name], source.start(task, env_seed)
        played = play_episode(env, self.player, start, player_seed, self._check)
        if played.episode is not None:
            # The env may have said more of the task than its list does.
            named = dataclasses.replace(task, description=played.episode.task.description)
            played.episode = dataclasses.replace(
                played.episode, task=named, task_set=source.task_set
            )
        return played

    def seconds_editing(self) -> float:
        if self._stack.judge is None:
            return 0.0
        return float(sum(env.get_wrapper_attr("report").seconds for env in self.envs.values()))

    def _wrap(self, env: TextEnv) -> TextEnv:
        """In the order of `wrappers.wrap`. What the env has already is kept, unless overruled."""
        stack, prompt = self._stack, self._stack.prompt
        own = {type(layer) for layer in layers(env)}
        if prompt.parser or wrappers.ParseReply not in own:
            env = wrappers.ParseReply(env, prompt.parser)
        if stack.state_key != "observation" or wrappers.StateHash not in own:
            env = wrappers.StateHash(env, stack.state_key)
        if stack.wia is not None:
            env = wrappers.WorldInAgent(env, predictor=self._predictor(), **stack.wia)
        overruled = prompt.function or prompt.template
        keeps_its_own = wrappers.Prompt in own and not overruled
        if not keeps_its_own or prompt.system or prompt.examples:
            # The raw style passes on whatever the env gives, and so its own prompt.
            style = "raw" if keeps_its_own else prompt.function or prompt.style
            options = prompt.model_dump(
                include={"system", "examples", "template"}, exclude_none=True
            )
            env = wrappers.Prompt(env, style, history=prompt.history, **options)
        if stack.judge is not None:
            roles = {name: self._watched(role) for name, role in stack.judge.roles().items()}
            options = {"agent": self.player.act, **roles, **stack.editact}
            env = wrappers.EditAct(env, **options)
        return env if wrappers.RecordEpisodes in own else wrappers.RecordEpisodes(env)

    def _predictor(self) -> Predictor | None:
        if not self._stack.asks_for_predictions:
            return None
        assert isinstance(self.player, Agent)
        prompt = self._stack.prompt
        return Predictor(self.player, history=prompt.history, compact=prompt.style == "compact")

    def _watched(self, role: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """An episode whose judge could not be reached was not played with that judge."""

        def watched(decision: Any) -> Any:
            try:
                return role(decision)
            except ChatError as error:
                self._fault = error
                raise

        return watched

    def _check(self) -> None:
        if self.stopped:
            raise ChatError("Stopped.")
        if self._fault:
            raise self._fault
