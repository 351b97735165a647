"""τ²-bench's own tools, databases and evaluator. This runs in a worker, and asks no model."""

import functools
import os
import re
import uuid
from typing import Any
from unittest import mock

from agentgym_roleagent._support import digest

_KIND = re.compile(r"\[(\w+)\]")


@functools.cache
def _registry() -> Any:
    # Otherwise the import downloads a price list, and a .env file can point it at a cache server.
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", LLM_CACHE_ENABLED="false")
    from loguru import logger

    logger.remove()
    from tau2.registry import registry

    _fix_bill_ids()
    return registry


def _fix_bill_ids() -> None:
    """The evaluator replays an episode, and refuses it if a new bill's random id was shown."""
    from tau2.domains.telecom.tools import TelecomTools

    charge = TelecomTools._apply_one_time_charge

    def repeatably(tools: Any, *arguments: Any, **options: Any) -> Any:
        with mock.patch("uuid.uuid4", lambda: uuid.UUID(2 * digest(len(tools.db.bills)))):
            return charge(tools, *arguments, **options)

    TelecomTools._apply_one_time_charge = repeatably


@functools.cache
def _tasks(domain: str) -> list[Any]:
    return list(_registry().get_tasks_loader(domain)(None))


class Engine:
    def describe(self, domain: str, solo: bool) -> dict[str, Any]:
        """Tasks go by their place in the file, since telecom's ids name the faults to be found."""
        world = _registry().get_env_constructor(domain)(solo_mode=solo)
        users = world.get_user_tools() if world.user_tools else []
        places = {task.id: place for place, task in enumerate(_tasks(domain))}
        splits = _registry().get_task_splits_loader(domain)()
        return {
            "policy": world.get_policy(),
            "tools": [tool.openai_schema for tool in world.get_tools() + (users if solo else [])],
            "user_tools": [tool.openai_schema for tool in users],
            "tasks": [
                [found[1] if (found := _KIND.match(task.id)) else domain, task.ticket]
                for task in _tasks(domain)
            ],
            "splits": {name: sorted(places[each] for each in ids) for name, ids in splits.items()},
        }

    def reset(self, domain: str, solo: bool, place: int) -> dict[str, Any]:
        task = _tasks(domain)[place].model_copy(deep=True)
        from tau2.user.user_simulator import UserSimulator

        self._domain, self._solo, self._task = domain, solo, task
        self._messages: list[Any] = []
        self._world = _registry().get_env_constructor(domain)(solo_mode=solo)
        start = task.initial_state
        self._world.set_state(
            start and start.initialization_data, start and start.initialization_actions, []
        )
        tools = self._world.get_user_tools() if self._world.user_tools else None
        criteria = task.evaluation_criteria
        return {
            "user_prompt": UserSimulator(tools, task.user_scenario).system_prompt,
            "gold_calls": [
                [each.name, each.arguments]
                for each in criteria.actions or []
                if solo or each.requestor == "assistant"
            ],
            "gold_words": criteria.communicate_info or [],
        }

    def use_tool(self, role: str, name: str, arguments: dict[str, Any]) -> tuple[str, bool]:
        """Return the tool's answer, and whether it is an error."""
        from tau2.data_model.message import ToolCall

        call = ToolCall(id=str(len(self._messages)), name=name, arguments=arguments, requestor=role)
        answer = self._world.get_response(call)
        self._messages += [_message(role, tool_calls=[call]), answer]
        return answer.content, answer.error

    def say(self, role: str, text: str) -> None:
        self._messages.append(_message(role, content=text))

    def reward(self) -> float:
        from tau2.data_model.simulation import SimulationRun, TerminationReason
        from tau2.evaluator.evaluator import EvaluationType, evaluate_simulation

        run = SimulationRun.model_construct(
            messages=self._messages, termination_reason=TerminationReason.AGENT_STOP
        )
        result = evaluate_simulation(run, self._task, EvaluationType.ALL, self._solo, self._domain)
        return float(result.reward)


def _message(role: str, **fields: Any) -> Any:
    from tau2.data_model.message import AssistantMessage, UserMessage

    return (UserMessage if role == "user" else AssistantMessage)(role=role, **fields)
