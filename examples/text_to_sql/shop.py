"""A text-to-SQL agent's env. docs/deploying.md goes through it."""

import sqlite3

from agentgym_roleagent.envs import Rubric, ToolEnv

SYSTEM = "Query orders(city, item, price, paid), and count only paid ones. Reply with the number."


def query(sql: str, task: dict) -> list:
    """Run a SQL query."""
    return task["db"].execute(sql).fetchmany(20)


def connect(task):
    task["db"] = sqlite3.connect("file:shop.db?mode=ro", uri=True)


def disconnect(task):
    task["db"].close()


def correct(task, answer):
    return answer == task["answer"]


def one_query(messages):
    return sum(each["role"] == "tool" for each in messages) == 1


def make_env(split="train"):
    rubric = Rubric({"correct": (correct, 0.9), "one_query": (one_query, 0.1)})
    return ToolEnv(
        [query],
        "tasks.jsonl",
        rubric,
        system=SYSTEM,
        max_steps=3,
        split=split,
        setup=connect,
        teardown=disconnect,
    )
