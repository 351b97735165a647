"""The wrappers that a run or an evaluation puts around an env."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agentgym_roleagent import wrappers
from agentgym_roleagent.editing.judge.loading import WorldModel
from agentgym_roleagent.envs.profile import Profile
from agentgym_roleagent.response.reply import read_verbatim
from agentgym_roleagent.roles.predictor import Predictor
from agentgym_roleagent.rollout import asides
from agentgym_roleagent.rollout.agent import Agent
from agentgym_roleagent.rollout.loop import Player
from agentgym_roleagent.rollout.suite import Source
from agentgym_roleagent.runs.config import PromptConfig
from agentgym_roleagent.types import Episode, TextEnv
from agentgym_roleagent.wrappers.base import layers
from agentgym_roleagent.wrappers.tool_use import ToolUse
from agentgym_roleagent.wrappers.world_in_agent import Predict

STEP_TIMEOUT = 120.0


@dataclass(frozen=True, slots=True)
class Stack:
    """`wia` and `editact` hold arguments of theirs."""

    prompt: PromptConfig
    state_key: str = "observation"
    wia: Mapping[str, Any] | None = None
    asks_for_predictions: bool = False
    """Whether WIA asks the player after the episode, or reads predictions from its replies."""
    judge: WorldModel | None = None
    editact: Mapping[str, Any] = field(default_factory=dict)
    step_timeout: float = STEP_TIMEOUT
    """Seconds, for an env that has no limit of its own."""
    own_judge_tokens: int | None = None
    """If set, the player is its own judge, within its conversation, in replies of this length."""
    analyse: Callable[[Agent, Source, Episode], str] | None = None
    """Asks the player about an episode that it has just lost."""

    def roles(self, player: Player) -> dict[str, Any]:
        """As arguments of `EditAct`."""
        if self.own_judge_tokens and isinstance(player, Agent):
            return asides.editing_roles(player, self.own_judge_tokens)
        return self.judge.roles() if self.judge else {}

    def around(self, env: TextEnv, player: Player, roles: Mapping[str, Any]) -> TextEnv:
        """In the order of `wrappers.wrap`. What the env has already is kept, unless overruled."""
        prompt = self.prompt
        own = {kind for layer in layers(env) for kind in type(layer).__mro__}
        if outside := Profile.of(env).writes_requests:
            self._refuse_to_rewrite_requests()
            own |= {wrappers.ParseReply, wrappers.Prompt}
        if prompt.parser or wrappers.ParseReply not in own:
            built_in = read_verbatim if prompt.style == "raw" else None
            tools = ToolUse(env).read if prompt.style == "tools" else None
            env = wrappers.ParseReply(env, prompt.parser or tools or built_in)
        if self.state_key != "observation" or wrappers.StateHash not in own:
            env = wrappers.StateHash(env, self.state_key)
        if self.wia is not None:
            env = wrappers.WorldInAgent(env, predictor=self._predictor(player), **self.wia)
        overruled = prompt.function or prompt.template
        keeps_its_own = wrappers.Prompt in own and not overruled
        grows = prompt.conversation and not outside
        if not keeps_its_own or prompt.system or prompt.examples or grows:
            # The raw style passes on whatever the env gives, and so its own prompt.
            style = "raw" if keeps_its_own else prompt.function or prompt.style
            options = prompt.model_dump(
                include={"system", "examples", "template"}, exclude_none=True
            )
            env = wrappers.Prompt(env, style, history=prompt.history, **options)
        if self.judge is not None:
            options = {"agent": player.act, **roles, **self.editact}
            env = wrappers.EditAct(env, **options)
        return env if wrappers.RecordEpisodes in own else wrappers.RecordEpisodes(env)

    def _refuse_to_rewrite_requests(self) -> None:
        given = self.prompt.model_dump(exclude={"style", "history"}, exclude_none=True)
        if self.wia is not None and not self.asks_for_predictions:
            given["inline predictions"] = True
        if given:
            raise ValueError(
                "An outside agent writes its own prompts and reads the replies, so these would do "
                f"nothing: {', '.join(given)}."
            )

    def _predictor(self, player: Player) -> Predict | None:
        if not self.asks_for_predictions:
            return None
        assert isinstance(player, Agent)
        prompt = self.prompt
        if prompt.history == "all":
            return functools.partial(asides.predict, player, prompt.compact)
        return Predictor(player, history=prompt.history, compact=prompt.compact)
