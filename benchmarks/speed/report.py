"""Measure the report of a long run: its size, the time to build it, and the time to open it.

python -m benchmarks.speed.report [--episodes 20000] [--padding WORDS] [--megabytes N]

The episodes are of full-size generated rooms, played by an expert that often acts at random. Each
step has its prompt, random words for its reasoning, and three predictions. Ten iterations are
played and then repeated, which saves the page nothing, since it compresses each group alone.
"""

import argparse
import contextlib
import itertools
import json
import random
import re
import resource
import shutil
import string
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import gymnasium
from playwright.sync_api import Browser, sync_playwright

from agentgym_roleagent._support import digest
from agentgym_roleagent.conversation import Conversation
from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.exchanges import exchange_of
from agentgym_roleagent.roles.actor import Guide, acting_prompt
from agentgym_roleagent.roles.situation import first_situation, next_situation
from agentgym_roleagent.types import Episode, Response, Step, Task

TASKS, GROUP_SIZE, PLAYED_ITERATIONS, HORIZON = 10, 8, 10, 3
REASONING_WORDS, RANDOM_MOVES = 80, 0.3
OFFLINE = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        path = shutil.which("chromium")
        with playwright.chromium.launch(executable_path=path, args=OFFLINE.split()) as browser:
            yield browser


class Prose:
    """Made-up words with Zipf's frequencies."""

    def __init__(self) -> None:
        rng = random.Random(0)
        lengths = rng.choices(range(2, 9), k=5000)
        self._words = ["".join(rng.choices(string.ascii_lowercase, k=each)) for each in lengths]
        self._weights = list(itertools.accumulate(1 / rank for rank in range(1, len(lengths) + 1)))

    def write(self, count: int, rng: random.Random) -> str:
        return " ".join(rng.choices(self._words, cum_weights=self._weights, k=count))


def play(env: gymnasium.Env, task: Task, prose: Prose, padding: int, rng: random.Random) -> Episode:
    def padded(text: str) -> str:
        return f"{text} {prose.write(padding, random.Random(text))}".strip()

    observation, info = env.reset(options={"task_id": task.id})
    expert, steps, won, truncated = env.unwrapped.expert(), [], False, False
    situation, turns = first_situation(padded(observation), info), []
    while not (won or truncated):
        command = expert(observation, info).command
        if rng.random() < RANDOM_MOVES:
            moves = [each for each in info["admissible_actions"] if each.startswith("go ")]
            command = rng.choice(moves)
        reasoning, seen = prose.write(REASONING_WORDS, rng), padded(observation)
        reply = f"<think>{reasoning}</think><action>{command}</action>"
        turns.append(Conversation.of_user(acting_prompt(situation, Guide.of(env), "think", 2, 0)))
        observation, reward, won, truncated, info = env.step(command)
        situation = next_situation(situation, command, padded(observation), info)
        predictions = tuple(prose.write(12, rng) for _ in range(HORIZON))
        scores, copy_scores = (tuple(rng.random() for _ in predictions) for _ in range(2))
        steps.append(
            Step(
                seen,
                reply,
                Response(reasoning, command, predictions),
                reward,
                info["valid"],
                digest(seen),
                scores,
                copy_scores,
                advantage=rng.gauss(),
            )
        )
    ending = padded(observation), won, float(won), truncated
    return Episode(
        task,
        env.unwrapped.task_set,
        tuple(steps),
        *ending,
        exchanges=tuple(map(exchange_of, [Conversation(), *turns], turns)),
    )


def write_run(run: Path, iterations: int, padding: int) -> None:
    env = gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/train", size="full")
    prose, rng = Prose(), random.Random(0)
    files = [run / f"episodes/train-{number:05}.jsonl" for number in range(1, iterations + 1)]
    for number, file in enumerate(files):
        if number >= PLAYED_ITERATIONS:
            file.hardlink_to(files[number % PLAYED_ITERATIONS])
            continue
        for task in rng.sample(env.unwrapped.tasks, TASKS):
            append_episodes(file, [play(env, task, prose, padding, rng) for _ in range(GROUP_SIZE)])
    (run / "config.toml").write_text(
        f"version = 1\niterations = {iterations}\nrollout.group_size = {GROUP_SIZE}\n"
    )
    rows = (
        {"version": 1, "iteration": number, "success": rng.random(), "seconds_env": rng.random()}
        for number in range(1, iterations + 1)
    )
    (run / "metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))


def build(run: Path, options: list[str]) -> dict:
    command = [sys.executable, "-c", "from agentgym_roleagent.cli import app; app()", "report"]
    started = time.perf_counter()
    subprocess.run([*command, run, *options], check=True, stdout=subprocess.DEVNULL)
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return {
        "build_seconds": round(time.perf_counter() - started, 1),
        "build_cpu_seconds": round(usage.ru_utime + usage.ru_stime, 1),
        "build_memory_mb": usage.ru_maxrss // 1000,
        "episodes_mb": sum(file.stat().st_size for file in run.glob("episodes/*")) // 10**6,
        "page_mb": round((run / "report.html").stat().st_size / 1e6, 1),
    }


def browse(report: Path) -> dict:
    with chromium() as browser:
        page, started = browser.new_page(), time.perf_counter()
        page.goto(report.as_uri())
        page.wait_for_selector("body[data-ready]")
        opened = time.perf_counter()
        page.get_by_label("Outcome").select_option("Lost")
        link = page.locator("#list a").last
        link.click()
        page.wait_for_selector(f"#episode[data-id='{link.get_attribute('data-id')}']")
        return {
            "open_seconds": round(opened - started, 2),
            "filter_and_show_seconds": round(time.perf_counter() - opened, 2),
            "steps": re.search(r"with (\S+) steps", page.inner_text(".headlines"))[1],
            "held": re.search(r"holds (.+?) episodes", page.inner_text("#held"))[1],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=20_000)
    parser.add_argument("--padding", type=int, default=0, help="Words to add to each observation.")
    parser.add_argument("--megabytes", help="As for `roleagent report`.")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        run = Path(folder)
        write_run(run, max(arguments.episodes // (TASKS * GROUP_SIZE), 1), arguments.padding)
        built = build(run, ["--megabytes", arguments.megabytes] if arguments.megabytes else [])
        print(json.dumps(built | browse(run / "report.html"), indent=2))


if __name__ == "__main__":
    main()
