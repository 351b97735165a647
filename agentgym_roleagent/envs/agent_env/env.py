"""`AgentEnv`."""

import random
from collections.abc import Callable
from typing import Any

from agentgym_roleagent._event_loop import finished
from agentgym_roleagent._functions import check_signature, with_place
from agentgym_roleagent.chat.in_words import callable_tools
from agentgym_roleagent.conversation import Messages, PromptText
from agentgym_roleagent.envs.agent_env.running import Asked, Running
from agentgym_roleagent.envs.base import EpisodeError, Outcome
from agentgym_roleagent.envs.own_tasks import Check, Hook, OwnTasksEnv
from agentgym_roleagent.envs.results import as_number
from agentgym_roleagent.envs.task_dicts import GivenTasks, load_tasks
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.types import Response, StepResult, Task

_FINISHED = "The agent has finished."


class AgentEnv(OwnTasksEnv):
    """Lets a policy be the model behind an agent of your own, in any framework.

    Each of the agent's requests is an observation, and an action is the model's reply.
    `info["raw_observation"]` is what is new in the request, such as the tools' results.

    Args:
        agent: Maps a task and a base URL to the reward. It runs the agent against that address,
            which serves OpenAI's chat completions and Responses, and Anthropic's Messages, for this
            episode alone, to any model name and key. Many calls run at once: each in a thread or,
            if it is `async`, on one event loop. If it raises, the episode is lost. It is an error
            instead if that is an `EpisodeError` or a server's outage, or comes before any request.
        tasks: Dicts with a `question`, and anything else, or a file of such rows. An `id` and a
            `kind` are used if given.
        check: As in `ToolEnv`. The agent then returns its answer, or None for its last reply.
        max_steps: The most requests in an episode.
        timeout: Seconds that the agent may take between requests. After them it is abandoned,
            with an `EpisodeError`.
        split, test_share: `test` is about that share of the tasks, and `train` is the rest. By
            default the env has them all.
        setup, teardown: Each gets the episode's copy of the task: one before the episode, and the
            other after it, however it ends.
        full_reward: The least reward that is a success: 1, or the sum of a rubric's positive
            weights.
    """

    task_sets = ("agent/",)
    measures = ("crashed",)
    writes_requests = True

    def __init__(
        self,
        agent: Callable[[dict[str, Any], str], Any],
        tasks: GivenTasks,
        check: Check | None = None,
        *,
        max_steps: int = 20,
        timeout: float = 120.0,
        split: str | None = None,
        test_share: float = 0.2,
        setup: Hook | None = None,
        teardown: Hook | None = None,
        full_reward: float | None = None,
    ) -> None:
        check_signature(agent, "The agent", "task", "base_url")
        self._agent, self._timeout = agent, timeout
        self._run: Running | None = None
        loaded = load_tasks(tasks, split, test_share)
        super().__init__("agent", loaded, check, setup, teardown, max_steps, full_reward)

    def step(self, action: str) -> StepResult:
        self._response = Response(format_ok=False)
        observation, reward, terminated, truncated, info = super().step(action)
        info |= {"response": self._response, "valid": self._response.format_ok}
        return observation, reward, terminated, truncated, info

    def end_episode(self) -> None:
        super().end_episode()
        if self._run is not None:
            self._run.close()
            self._run = None

    def random_action(self, rng: random.Random) -> str:
        tools = callable_tools(self._asked.request.conversation)
        return rng.choice([*(f"{name}({{}})" for name in tools), "No idea."])

    def _begin(self, task: Task) -> Outcome:
        self._run = Running(self._timeout)
        self._set_up(task)
        state = self._state
        self._run.start(lambda base_url: finished(self._agent(state, base_url)))
        event = self._run.wait()
        if isinstance(event, Asked):
            return self._ask(event)
        cause = f"raised {with_place(error)}" if (error := event.exception()) else "ended"
        raise EpisodeError(f"Before it asked anything of its base URL, the agent {cause}.")

    def _act(self, action: str) -> Outcome:
        assert self._run is not None
        asked = self._asked.request
        answer, message, self._response = self._run.chat.answer(asked, action)
        self._said = asked.conversation.extended(message)
        self._asked.answer.set_result(answer)
        event = self._run.wait()
        if isinstance(event, Asked):
            return self._ask(event)
        if error := event.exception():
            # A run's first trial plays at random, and is bound to upset the agent.
            return self._crash("agent", error, warn=Reply.of(action).response is None)
        if self._check is None:
            return self._end(_FINISHED, as_number("agent", self._agent, event.result()))
        said = self._response.command if event.result() is None else event.result()
        return self._checked(_FINISHED, said)

    def _messages(self) -> Messages:
        return [message.as_dict() for message in self._said]

    def _in_its_thread(self, call: Callable[[], Any]) -> Any:
        assert self._run is not None
        return self._run.alone(lambda: finished(call()))

    def _ask(self, asked: Asked) -> Outcome:
        self._asked = asked
        self._said = conversation = asked.request.conversation
        more_info = {"conversation": conversation, "raw_observation": conversation.news}
        return Outcome(PromptText(conversation), more_info=more_info)

    def _info(self, outcome: Outcome) -> dict[str, Any]:
        return {"raw_observation": outcome.observation, **super()._info(outcome)}
