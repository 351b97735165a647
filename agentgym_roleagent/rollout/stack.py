"""What a run or an evaluation asks `wrappers.wrap` for."""

import functools
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from agentgym_roleagent import wrappers
from agentgym_roleagent.conversation import conversation_in
from agentgym_roleagent.editing.judge.loading import WorldModel
from agentgym_roleagent.llm.batcher import wait_for
from agentgym_roleagent.roles.predictor import Predictor
from agentgym_roleagent.rollout import side_questions
from agentgym_roleagent.rollout.local_player import LocalPlayer
from agentgym_roleagent.rollout.loop import Player
from agentgym_roleagent.rollout.suite import Source
from agentgym_roleagent.types import Episode, TextEnv
from agentgym_roleagent.wrappers.world_in_agent import Predict

STEP_TIMEOUT = 120.0
Role = Callable[[Any], Any]


@dataclass(frozen=True, slots=True)
class Stack:
    """`wia` and `editact` hold arguments of theirs."""

    state_key: str = "observation"
    wia: Mapping[str, Any] | None = None
    asks_for_predictions: bool = False
    """Whether WIA asks the player after the episode, or reads predictions from its replies."""
    judge: WorldModel | None = None
    editact: Mapping[str, Any] = field(default_factory=dict)
    step_timeout: float = STEP_TIMEOUT
    """Seconds, for an env that has no limit of its own."""
    own_judge_tokens: int | None = None
    """If set, a player in a conversation is its own judge there, in replies of this length."""
    analyse: Callable[[LocalPlayer, Source, Episode], Awaitable[str]] | None = None
    """Asks a player in a conversation about the episode that it has just lost."""
    hindsight: Callable[[Player], Mapping[str, Any]] | None = None
    """Gives the arguments of `Hindsight`."""
    hindsight_asks_a_model: bool = False

    @property
    def may_block(self) -> bool:
        """Whether a wrapper waits for a model, in the middle of a step."""
        asks_again = self.editact.get("mode") in ("resample", "hint", "best")
        by_a_model = self.judge is not None and (self.judge.roles() or asks_again)
        predicts = self.wia is not None and self.asks_for_predictions
        return bool(by_a_model or predicts or self.hindsight_asks_a_model)

    def around(
        self, env: TextEnv, source: Source, player: Player, watched: Callable[[Role], Role]
    ) -> TextEnv:
        """`watched` goes around the judge and the reviser."""
        prompt, wia, editact = source.prompt, None, None
        if self.wia is not None:
            wia = {**self.wia, "predictor": self._predictor(source, player)}
        if self.judge is not None:
            roles = self.judge.roles()
            if self.own_judge_tokens and prompt.conversation and isinstance(player, LocalPlayer):
                roles = side_questions.editing_roles(player, self.own_judge_tokens)
            editact = {name: watched(role) for name, role in roles.items()}
            editact |= {"agent": functools.partial(_ask_again, player), **self.editact}
        return wrappers.wrap(
            env,
            style=prompt.function or prompt.style,
            reply_style=prompt.style,
            history=prompt.history,
            parser=prompt.parser,
            **prompt.model_dump(
                include={"system", "examples", "template", "spans"}, exclude_none=True
            ),
            state_key=self.state_key,
            wia=wia,
            editact=editact,
            hindsight=self.hindsight(player) if self.hindsight else None,
        )

    def _predictor(self, source: Source, player: Player) -> Predict | None:
        prompt = source.prompt
        if not self.asks_for_predictions:
            if source.profile.writes_requests:
                raise ValueError(
                    "An outside agent reads the replies, so they can have no inline predictions."
                )
            return None
        assert isinstance(player, LocalPlayer)
        if prompt.history == "all":
            return functools.partial(side_questions.predict, player, prompt.compact)
        return Predictor(player, history=prompt.history, compact=prompt.compact)


def _ask_again(player: Player, observation: str, info: Mapping[str, Any]) -> str:
    return wait_for(player.act(conversation_in(observation, info), info))
