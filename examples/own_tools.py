"""An env made of a Python function, played with native tool calls."""

import json

import agentgym_roleagent as ra

PRICES = {"lamp": 30, "desk": 120, "mug": 4}
TASKS = [{"question": f"What do two {item}s cost?", "cost": 2 * n} for item, n in PRICES.items()]


def price(item: str) -> int:
    """Look up what one item costs.

    Args:
        item: Its name, in the singular.
    """
    return PRICES[item]


def check(task, answer):
    return answer == str(task["cost"])


def agent(prompt, info):
    """A script, in place of a model that would be sent `prompt.messages` and `prompt.tools`."""
    last, item = prompt.messages[-1], info["task"].split()[3]
    if last["role"] == "tool" and last["content"].isdecimal():
        return str(2 * int(last["content"]))
    # Its first call raises a KeyError. That comes back as the tool's result, and it tries again.
    arguments = {"item": item.removesuffix("s") if last["role"] == "tool" else item}
    return f"<tool_call>{json.dumps({'name': 'price', 'arguments': arguments})}</tool_call>"


def shop():
    return ra.envs.ToolEnv([price], TASKS, check, system="Answer with a number alone.")


if __name__ == "__main__":
    # For a served model: ra.evaluate("NAME", "runs/own-tools", env=shop, base_url=URL)
    summary = ra.evaluate(agent, "runs/own-tools", env=shop, style="tools")
