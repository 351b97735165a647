"""The forecaster of CoPE: lists the actions that it will take next."""

from agentgym_roleagent.response.actions import is_bare_command
from agentgym_roleagent.response.reasoning import answer_of
from agentgym_roleagent.roles.situation import Situation, describe


def forecast_prompt(situation: Situation, count: int, history: int, compact: bool) -> str:
    seen = describe(situation, history, compact=compact)
    opening = "" if compact else "You are an agent that completes a task in a text environment.\n\n"
    return opening + seen + forecast_question(count, compact)


def forecast_question(count: int, compact: bool) -> str:
    """The question, to follow what the agent has seen."""
    if compact:
        return f" | next {count}"
    actions = "the next action" if count == 1 else f"the next {count} actions, in order, one a line"
    return f"\n\nPlan ahead: list {actions}. Write only commands, with no tags or reasoning."


def turns_question(count: int, compact: bool) -> tuple[str, str]:
    """The question that asks for one action a turn, and what asks for each further one."""
    if compact:
        return f" | next {count}", "next"
    actions = "your next action" if count == 1 else f"your next {count} actions, one a turn"
    return f"\n\nPlan ahead: give {actions}, with no reasoning. None will be run.", "And then?"


def looks_like_forecast(reply: str) -> bool:
    """Whether a reply gives several bare commands, one a line, where one action was asked for."""
    acting = answer_of(reply).partition("<predict>")[0]
    lines = acting.replace("<action>", "").replace("</action>", "").splitlines()
    commands = [line.strip() for line in lines if line.strip()]
    return len(commands) > 1 and all(map(is_bare_command, commands))
