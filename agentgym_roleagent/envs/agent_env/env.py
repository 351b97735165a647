"""`AgentEnv`."""

import copy
import random
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from agentgym_roleagent._event_loop import finished
from agentgym_roleagent._functions import check_signature, with_place
from agentgym_roleagent.chat.in_words import callable_tools
from agentgym_roleagent.conversation import PromptText
from agentgym_roleagent.envs.agent_env.running import Asked, Running
from agentgym_roleagent.envs.base import EpisodeError, Outcome
from agentgym_roleagent.envs.own_tasks import OwnTasksEnv
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.types import Response, StepResult, Task


class AgentEnv(OwnTasksEnv):
    """Lets a policy be the model behind an agent of your own, in any framework.

    Each of the agent's requests is an observation, and an action is the model's reply.
    `info["raw_observation"]` is what is new in the request, such as the tools' results.

    Args:
        agent: Maps a task and a base URL to the reward. It runs the agent against that address,
            which serves OpenAI's chat completions for this episode alone, to any model name and
            key. Many calls run at once: each in a thread or, if it is `async`, on one event loop.
            If it raises, the episode is lost. It is an error instead if that is an `EpisodeError`
            or a server's outage, or comes before any request.
        tasks: Dicts with a `question`, and anything else. An `id` and a `kind` are used if given.
        max_steps: The most requests in an episode.
        timeout: Seconds that the agent may take between requests. After them it is abandoned,
            with an `EpisodeError`.
        full_reward: The least reward that is a success.
    """

    task_sets = ("agent/",)
    measures = ("crashed",)
    writes_requests = True

    def __init__(
        self,
        agent: Callable[[dict[str, Any], str], Any],
        tasks: Iterable[Mapping[str, Any]],
        *,
        max_steps: int = 20,
        timeout: float = 120.0,
        full_reward: float = 1.0,
    ) -> None:
        check_signature(agent, "The agent", "task", "base_url")
        self._agent, self._timeout = agent, timeout
        self._run: Running | None = None
        super().__init__("agent", tasks, max_steps, full_reward)

    def step(self, action: str) -> StepResult:
        self._response = Response(format_ok=False)
        observation, reward, terminated, truncated, info = super().step(action)
        if terminated or truncated:
            self._stop()
        info |= {"response": self._response, "valid": self._response.format_ok}
        return observation, reward, terminated, truncated, info

    def close(self) -> None:
        super().close()
        self._stop()

    def random_action(self, rng: random.Random) -> str:
        tools = callable_tools(self._asked.request.conversation)
        return rng.choice([*(f"{name}({{}})" for name in tools), "No idea."])

    def _begin(self, task: Task) -> Outcome:
        self._stop()
        own = copy.deepcopy(dict(self._as_given(task)))
        self._run = Running(lambda base_url: finished(self._agent(own, base_url)))
        event = self._run.wait(self._timeout)
        if isinstance(event, Asked):
            return self._ask(event)
        self._stop()
        cause = f"raised {with_place(error)}" if (error := event.exception()) else "ended"
        raise EpisodeError(f"Before it asked anything of its base URL, the agent {cause}.")

    def _act(self, action: str) -> Outcome:
        if self._run is None:
            raise EpisodeError("The episode is past its step limit; call reset.")
        answer, self._response = self._run.chat.answer(self._asked.request, action)
        self._asked.answer.set_result(answer)
        event = self._run.wait(self._timeout)
        if isinstance(event, Asked):
            return self._ask(event)
        if (error := event.exception()) is None:
            return self._end("The agent has finished.", "agent", self._agent, event.result())
        # A run's first trial plays at random, and is bound to upset the agent.
        return self._crash("agent", error, warn=Reply.of(action).response is None)

    def _ask(self, asked: Asked) -> Outcome:
        self._asked = asked
        conversation = asked.request.conversation
        more_info = {"conversation": conversation, "raw_observation": conversation.news}
        return Outcome(PromptText(conversation), more_info=more_info)

    def _info(self, outcome: Outcome) -> dict[str, Any]:
        return {"raw_observation": outcome.observation, **super()._info(outcome)}

    def _stop(self) -> None:
        if self._run is not None:
            self._run.close()
            self._run = None
