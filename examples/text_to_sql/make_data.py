"""Writes what a team would already have: a database, a file of tasks, and logs of an older agent.

All three are generated. The older agent is a script. It often forgets to count only the orders that
were paid, so there is something left for RL to mend.
"""

import contextlib
import json
import random
import sqlite3
from pathlib import Path

from shop import SYSTEM, make_env

CITIES = ["Oslo", "Lima", "Cairo", "Delhi", "Paris", "Tokyo", "Rome", "Dublin", "Sydney", "Boston"]
ITEMS = ["lamp", "desk", "chair", "kettle", "rug", "clock", "mirror", "shelf", "vase", "sofa"]
# Each is a question, and the query that would answer it if all orders were paid.
KINDS = {
    "city": (
        "How many orders from {city} cost over {price}?",
        "SELECT COUNT(*) FROM orders WHERE city = '{city}' AND price > {price}",
    ),
    "item": (
        "How many {item} orders cost under {price}?",
        "SELECT COUNT(*) FROM orders WHERE item = '{item}' AND price < {price}",
    ),
}


def chat(question: str, sql: str, result: int) -> list[dict]:
    function = {"name": "query", "arguments": json.dumps({"sql": sql})}
    call = {"id": "call_1", "type": "function", "function": function}
    return [
        {"role": "system", "content": SYSTEM},
        {"role": "user", "content": question},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call_1", "content": f"[[{result}]]"},
        {"role": "assistant", "content": str(result)},
    ]


def main() -> None:
    rng, tasks, chats = random.Random(0), {}, []
    with contextlib.closing(sqlite3.connect("shop.db")) as db, db:
        db.execute("CREATE TABLE orders (city TEXT, item TEXT, price INTEGER, paid INTEGER)")
        for _ in range(400):
            row = rng.choice(CITIES), rng.choice(ITEMS), rng.randrange(1, 100), rng.randrange(2)
            db.execute("INSERT INTO orders VALUES (?, ?, ?, ?)", row)
        while len(tasks) < 300:
            kind = rng.choice([*KINDS])
            about = {"city": rng.choice(CITIES), "item": rng.choice(ITEMS)}
            about["price"] = rng.randrange(20, 80)
            question, careless = (text.format(**about) for text in KINDS[kind])
            sql = f"{careless} AND paid = 1"
            [answer] = db.execute(sql).fetchone()
            tasks[question] = {"question": question, "kind": kind, "answer": str(answer)}
            logged = sql if rng.random() < 0.4 else careless
            chats.append(chat(question, logged, *db.execute(logged).fetchone()))
    Path("tasks.jsonl").write_text("".join(json.dumps(each) + "\n" for each in tasks.values()))
    tools = make_env().tool_schemas
    lines = (json.dumps({"messages": messages, "tools": tools}) + "\n" for messages in chats)
    Path("chats.jsonl").write_text("".join(lines))


if __name__ == "__main__":
    main()
