"""Measure how the curriculum steers on the official games, and what it costs on a large set.

python -m benchmarks.learning.steering shares DATA_DIR
python -m benchmarks.learning.steering speed
"""

import argparse
import json
import random
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import gymnasium
import numpy as np

from agentgym_roleagent.curriculum import Curriculum
from agentgym_roleagent.envs.alfworld import TASK_TYPES
from agentgym_roleagent.types import Episode, Response, Step, Task
from agentgym_roleagent.wrappers import AgentInWorld

WINDOW = 600


def play(env: gymnasium.Env, episodes: int, failing: str | None) -> list[str]:
    """The task ids that the env reports to an expert who only looks around in `failing` tasks."""
    kinds = {task.id: task.kind for task in env.unwrapped.tasks}
    played = []
    for _ in range(episodes):
        observation, info = env.reset()
        played.append(info["task_id"])
        fails = kinds[info["task_id"]] == failing
        expert, done = env.unwrapped.expert(omniscient=True), False
        while not done:
            command = "look" if fails else expert(observation, info).command
            observation, _, terminated, truncated, info = env.step(command)
            done = terminated or truncated
    return played


def shares(data_dir: Path, kind: str, seed: int) -> dict:
    env = AgentInWorld(gymnasium.make("RoleAgent-ALFWorld-v0", split="train", data_dir=data_dir))
    env.reset(seed=seed)
    of_kind = {task.id for task in env.unwrapped.tasks if task.kind == kind}
    first, second, recovering, recovered = (
        play(env, episodes, failing)
        for episodes, failing in ((WINDOW, kind), (WINDOW, kind), (300, None), (300, None))
    )

    def share(ids: list[str]) -> float:
        return round(sum(each in of_kind for each in ids) / len(ids), 3)

    return {
        "kind": kind,
        "uniform": round(len(of_kind) / len(env.unwrapped.tasks), 3),
        "first": share(first),
        "second": share(second),
        "tasks": len(of_kind & {*second}),
        "untried": len(of_kind & {*second} - {*first}),
        "recovering": share(recovering),
        "recovered": share(recovered),
    }


def made_up_tasks(count: int, rng: random.Random) -> list[Task]:
    """Twelve words each, from 50,000 with Zipf's frequencies."""
    words = rng.choices(range(1, 50_001), [1 / rank for rank in range(1, 50_001)], k=12 * count)
    return [
        Task(str(row), " ".join(f"w{word}" for word in words[12 * row : 12 * row + 12]), "question")
        for row in range(count)
    ]


def failures(tasks: Iterable[Task]) -> list[Episode]:
    steps = tuple(Step(f"page {n}", "a", Response(command=f"try {n}"), 0.0, True) for n in range(4))
    return [Episode(task, "made up", steps, "end", False, 0.0, True) for task in tasks]


def speed(encoder: Callable | None) -> dict:
    rng = random.Random(0)
    tasks = made_up_tasks(170_000, rng)
    started = time.perf_counter()
    curriculum = Curriculum(tasks, encoder=encoder)
    result = {"index": "faiss" if encoder else "lexical", "build": time.perf_counter() - started}
    for _ in range(10):
        curriculum.update(failures(rng.sample(tasks, 1100)))
    result["library"] = len(curriculum.failures)
    for count, group in ((16, 8), (256, 5)):
        times = []
        for seed in range(5):
            started = time.perf_counter()
            curriculum.update(failures(curriculum.draw(count, seed=seed) * group))
            times.append(time.perf_counter() - started)
        result[f"slowest_{count}x{group}"] = max(times)
    return result


def summed_word_vectors() -> Callable[[list[str]], np.ndarray]:
    """As wide as MiniLM's embeddings, at almost no cost: the model's time is not being measured."""
    table = np.random.default_rng(0).standard_normal((50_001, 384), dtype=np.float32)
    return lambda texts: np.stack(
        [table[[int(word[1:]) for word in text.split()[1:]]].sum(0) for text in texts]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=["shares", "speed"])
    parser.add_argument("data_dir", type=Path, nargs="?")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.measure == "shares":
        results = (shares(args.data_dir, kind, args.seed) for kind in TASK_TYPES)
    else:
        results = map(speed, (None, summed_word_vectors()))
    for result in results:
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
