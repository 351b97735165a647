"""`ToolEnv`."""

import dataclasses
import random
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from agentgym_roleagent.chat.in_words import describe
from agentgym_roleagent.conversation import Message, Messages, ToolCall
from agentgym_roleagent.envs.base import BETWEEN_RESULTS, EpisodeError, Outcome
from agentgym_roleagent.envs.own_tasks import Check, Hook, OwnTasksEnv
from agentgym_roleagent.envs.task_dicts import GivenTasks, load_tasks
from agentgym_roleagent.envs.tools.functions import BadCallError, Tool
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.response.tool_replies import response_of
from agentgym_roleagent.response.tool_schemas import definitions
from agentgym_roleagent.types import Task

MAX_RESULT_CHARACTERS = 100_000
_TAGGED_ANSWER = re.compile(r"<answer>(.*)</answer>", re.IGNORECASE | re.DOTALL)
_UNREADABLE = "Error: that was neither a readable tool call nor an answer."
_FORMS = (
    'An action is one tool call, written as tool_name({"argument": "value"}), or else your final '
    "answer."
)


class ToolEnv(OwnTasksEnv):
    """Answer a question with the help of Python functions.

    An action is one or more tool calls, or else the final answer. A bad call, or a tool that
    raises, is an invalid step whose observation says why. Only an `EpisodeError` is not held
    against the agent.

    Args:
        tools: The functions. Their type hints and docstrings describe them to the model. One with
            an argument called `task` gets the episode's own copy of the task, to keep state in.
        tasks: Dicts with a `question`, and anything else, or a file of such rows. An `id` and a
            `kind` are used if given.
        check: Maps that copy of the task and the answer to the reward, or is a `Rubric`. If it
            raises, the episode is lost. It is an error instead if that is an `EpisodeError` or a
            server's outage.
        system: Instructions for the agent.
        max_steps: The most actions in an episode.
        split, test_share: `test` is about that share of the tasks, and `train` is the rest. By
            default the env has them all.
        setup, teardown: Each gets the episode's copy of the task: one before the episode, and the
            other after it, however it ends.
        full_reward: The least reward that is a success: 1, or the sum of a rubric's positive
            weights.

    >>> def add(a: int, b: int) -> int:
    ...     return a + b
    >>> env = ToolEnv([add], [{"question": "2 + 3?"}], lambda task, answer: answer == "5")
    >>> _ = env.reset(seed=0)
    >>> env.step('add({"a": 2})')[0]
    'Error: bad arguments for add. b: Field required'
    >>> env.step("add(a=2, b=3)")[0], env.step("5")[1]
    ('5', 1.0)
    """

    history = 100
    runs_every_call = True
    task_sets = ("tools/",)
    step_timeout: float | None = None

    def __init__(
        self,
        tools: Iterable[Callable[..., Any]],
        tasks: GivenTasks,
        check: Check,
        *,
        system: str = "",
        max_steps: int = 20,
        split: str | None = None,
        test_share: float = 0.2,
        setup: Hook | None = None,
        teardown: Hook | None = None,
        full_reward: float | None = None,
    ) -> None:
        self._tools = dict[str, Tool]()
        for tool in map(Tool, tools):
            if self._tools.setdefault(tool.name, tool) is not tool:
                raise ValueError(f"Several tools are called {tool.name}.")
        self.tool_schemas = [tool.schema for tool in self._tools.values()]
        self._definitions = definitions(self.tool_schemas)
        self.system_prompt = system
        self.action_guide = "\n\n".join(filter(None, (system, describe(self.tool_schemas), _FORMS)))
        loaded = load_tasks(tasks, split, test_share)
        super().__init__("tools", loaded, check, setup, teardown, max_steps, full_reward)

    def random_action(self, rng: random.Random) -> str:
        return rng.choice([*(f"{name}({{}})" for name in self._tools), "I do not know."])

    def _begin(self, task: Task) -> Outcome:
        self._set_up(task)
        self._said = [Message("system", self.system_prompt)] if self.system_prompt else []
        self._said.append(Message("user", task.description))
        return Outcome(task.description)

    def _act(self, action: str) -> Outcome:
        reply = Reply.of(action)
        message = reply.read(self._definitions).with_call_ids(self._steps + 1)
        reasoning = message.reasoning or (reply.response.reasoning if reply.response else "")
        self._said.append(dataclasses.replace(message, reasoning=reasoning))
        if message.calls:
            return self._run(message.calls)
        if not (answer := response_of(message, self._definitions).command):
            self._said.append(Message("user", _UNREADABLE))
            return self._refusal(_UNREADABLE)
        if tagged := _TAGGED_ANSWER.fullmatch(answer):
            answer = tagged[1].strip()
        return self._checked("Your answer is recorded.", answer)

    def _messages(self) -> Messages:
        return [message.as_dict() for message in self._said]

    def _run(self, calls: Sequence[ToolCall]) -> Outcome:
        """In order, since one may depend on what another has done."""
        outcomes = [self._call(call.name, call.arguments) for call in calls]
        results = tuple(each.observation for each in outcomes)
        for call, result in zip(calls, results, strict=True):
            self._said.append(Message("tool", result, call_id=call.id))
        return Outcome(
            BETWEEN_RESULTS.join(results),
            valid=all(each.valid for each in outcomes),
            more_info={"tool_results": results} if len(results) > 1 else {},
        )

    def _call(self, name: str, arguments: Any) -> Outcome:
        if name not in self._tools:
            return self._refusal(f"Error: there is no {name}. Tools: {', '.join(self._tools)}.")
        try:
            return Outcome(_cut(self._tools[name](arguments, self._state)))
        except BadCallError as error:
            return self._refusal(_cut(f"Error: bad arguments for {name}. {error}"))
        except EpisodeError:
            raise
        except (Exception, SystemExit) as error:
            return self._refusal(_cut(f"Error: {name} raised {type(error).__name__}: {error}"))


def _cut(text: str) -> str:
    more = len(text) - MAX_RESULT_CHARACTERS
    return f"{text[:MAX_RESULT_CHARACTERS]} [{more:,} more characters]" if more > 0 else text
