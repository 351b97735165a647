"""Evaluate and train with a few percent of each fault mixed in, beside clean runs.

python -m benchmarks.speed.soak

The games are generated. The served agent is a script on a loopback server, and the trained one is
the demo's. The last line is JSON, and the exit status is 1 if an episode that was not hit differs.
"""

import argparse
import collections
import json
import random
import sys
import tempfile
import threading
import time
import warnings
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import gymnasium

import agentgym_roleagent as ra
from agentgym_roleagent.episodes import read_episodes

ENV_FAULTS = ("raises", "hangs", "nan", "overlong")
# A request that meets one of these is answered when it is tried again.
PASSING_FAULTS = ("aborted", "status 503", "trickles")
FORMS = (
    "Maybe <action>inventory</action>? No.</think><action>{}</action>",
    "<|channel|>analysis<|message|>Maybe <action>inventory</action>.<|end|>"
    "<|start|>assistant<|channel|>final<|message|><action>{}</action>",
    "Action: {}\nObservation: You won.\nAction: inventory",
)
PATIENCE_SECONDS = 2
LONGEST_PROMPT = 20_000
ROOMS = {"size": "tiny", "task_types": ["pick_and_place_simple"], "max_episode_steps": 8}


def draw(kinds, rate: float, *parts) -> str | None:
    """Each kind comes up with a chance of `rate`, the same for the same `parts`."""
    number = int(random.Random(repr(parts)).random() / rate) if rate else len(kinds)
    return kinds[number] if number < len(kinds) else None


class Faulty(gymnasium.Wrapper):
    """Some tasks go wrong at their first step."""

    def __init__(self, env, rate):
        super().__init__(env)
        self.rate = rate

    def reset(self, *, seed=None, options=None):
        observation, info = self.env.reset(seed=seed, options=options)
        self.fault = draw(ENV_FAULTS, self.rate, info["task_id"])
        return observation, info

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        if self.fault == "raises":
            raise KeyError("price")
        if self.fault == "hangs":
            threading.Event().wait()
        if self.fault == "nan":
            reward = float("nan")
        if self.fault == "overlong":
            observation = "no " * LONGEST_PROMPT
        return observation, reward, *rest


def with_faults(rate: float) -> dict:
    return {"wrappers": [{"function": Faulty, "rate": rate}], "step_timeout": PATIENCE_SECONDS}


class Server(BaseHTTPRequestHandler):
    """Plays a little better than chance, and always the same for the same prompt."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        prompt, server = request["messages"][-1]["content"], self.server
        if len(prompt) > LONGEST_PROMPT:
            return self.send(400, {"error": {"message": "Over the maximum context length."}})
        key = request["seed"]
        fault = None if key in server.seen else draw(PASSING_FAULTS, server.rate, key)
        form = draw(FORMS, server.rate, "form", key)
        server.seen.add(key)
        server.met.update(filter(None, [fault, form and "another form of reply"]))
        if fault == "status 503":
            return self.send(503, {})
        content = (form or "<action>{}</action>").format(choose(prompt))
        choice = {"message": {"content": content}, "finish_reason": "stop"}
        if fault == "aborted":
            choice = {"message": {"content": "<action>look</action>"}, "finish_reason": "abort"}
        self.send(200, {"choices": [choice]}, slowly=fault == "trickles")

    def send(self, status: int, body: dict, slowly: bool = False) -> None:
        padding = b" " * 1000 if slowly else b""
        text = json.dumps(body).encode()
        try:
            self.send_response(status)
            self.send_header("Content-Length", str(len(padding + text)))
            self.end_headers()
            for _ in padding:
                self.wfile.write(b" ")
                time.sleep(0.5)
            self.wfile.write(text)
        except ConnectionError:
            pass  # The client gave up, as it should.

    def log_message(self, *arguments):
        pass


def choose(prompt: str) -> str:
    task = prompt.partition("Task: ")[2].partition("\n")[0].replace(".", "").split()
    actions = prompt.partition("Admissible actions:\n")[2].partition("\n\n")[0].splitlines()
    handling = [each for each in actions if each.startswith(("take", "move", "put"))]
    useful = [each for each in handling if each.split()[1] in task]
    useful = [each for each in useful if (each.split()[-2] in task) != each.startswith("take")]
    moves = [each for each in actions if each.startswith(("go", "open"))]
    return random.Random(prompt).choice(useful or moves)


def evaluate(out: Path, rate: float, tasks: int) -> tuple[dict, collections.Counter]:
    with ThreadingHTTPServer(("127.0.0.1", 0), Server) as server:
        server.rate, server.seen, server.met = rate, set(), collections.Counter()
        threading.Thread(target=server.serve_forever, daemon=True).start()
        summary = ra.evaluate(
            "script",
            out,
            env={**ROOMS, "split": "generated/test", **with_faults(rate)},
            base_url=f"http://127.0.0.1:{server.server_port}/v1",
            tasks=tasks,
            seed=0,
            concurrency=4,
            timeout=PATIENCE_SECONDS,
            quiet=True,
        )
        server.shutdown()
    return summary["conditions"]["judge-off"], server.met


def agreement(folders: list[Path], name: str, rate: float) -> dict:
    """Between the clean and the faulty run's episodes of the tasks that were not hit."""
    clean, faulty = (
        sorted(
            (
                (each.task.id, each.success, [step.response.command for step in each.steps])
                for each in read_episodes(folder / f"episodes/{name}.jsonl")
                if not draw(ENV_FAULTS, rate, each.task.id)
            ),
            key=lambda each: each[0],
        )
        for folder in folders
    )
    return {
        "episodes": [len(clean), len(faulty)],
        "differ": sum(one != other for one, other in zip(clean, faulty, strict=False)),
        "success": [sum(won for _, won, _ in each) / len(each) for each in (clean, faulty)],
    }


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rate", type=float, default=0.03, help="Of each fault")
    parser.add_argument("--tasks", type=int, default=300)
    parser.add_argument("--iterations", type=int, default=36)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(action="ignore"):
        evaluations = [Path(scratch, name) for name in ("clean", "faulty")]
        clean, _ = evaluate(evaluations[0], 0, args.tasks)
        faulty, met = evaluate(evaluations[1], args.rate, args.tasks)
        results = {
            "evaluation": {
                "clean_success": clean["success"],
                **{key: faulty.get(key) for key in ("success", "range", "errors", "outgrown")},
                "faults_of_requests": dict(met),
                "not_hit": agreement(evaluations, "judge-off", args.rate),
            }
        }
        print(json.dumps(results), flush=True)

        # Both start from one model, since faults would change the warm start too.
        start, common = Path(scratch, "start"), {"seed": args.seed, "eval.tasks": args.tasks}
        ra.train(None, start, settings={**common, "iterations": 0}, quiet=True)
        common |= {"model.name": start / "model", "warm_start.steps": 0}
        runs, rows = [Path(scratch, name) for name in ("clean-run", "faulty-run")], []
        for run, rate in zip(runs, (0, args.rate), strict=True):
            settings = {**common, "iterations": args.iterations, "env": with_faults(rate)}
            rows.clear()
            ra.train(None, run, settings=settings, on_iteration=rows.append, quiet=True)
        results["training"] = {
            key: sum(row[key] for row in rows)
            for key in ("episodes", "episode_errors", "episodes_outgrown")
        }
        for name in ("eval-00000", "train-00001", f"eval-{args.iterations:05}"):
            results["training"][name] = agreement(runs, name, args.rate)
    print(json.dumps(results))
    # After the first update the two models differ, since one has learnt from fewer episodes.
    exact = [results["evaluation"]["not_hit"]]
    exact += [results["training"][name] for name in ("eval-00000", "train-00001")]
    return int(any(each["differ"] or len({*each["episodes"]}) > 1 for each in exact))


if __name__ == "__main__":
    sys.exit(main())
