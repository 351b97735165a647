"""The parts of benchmarks/gpu/gpu_check.py, which runs this file once for each."""

import argparse
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
import transformers
from rich.console import Console

from agentgym_roleagent.display import Display
from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.llm.local.model import pretrained
from agentgym_roleagent.llm.local.scoring.scorer import Request
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers import trainer
from agentgym_roleagent.trainers.learning.policy import Policy
from benchmarks.speed import iteration
from benchmarks.speed import iteration_workload as workload

ROOT = Path(__file__).resolve().parents[2]
REPLY_SPREAD = 0.3
# For a mean over tokens. bfloat16 keeps 8 bits, and a fault in a mask or a cache gives tenths.
LARGEST_GAP = 0.03
LARGEST_GRADIENT_ERROR = 0.1
SHORT_DEMO = ["iterations=1", "warm_start.steps=2", "warm_start.episodes=8", "eval.tasks=2"]
SHORT_DEMO += ["rollout.tasks=2", "model.tiny_width=32"]
WHOLE_HISTORY = ["prompt.history=all", "prompt.style=compact"]
LEAST_SUCCESS = 0.9


@dataclass(frozen=True)
class Check:
    tiny: bool
    scratch: Path
    settings: list[str]

    def config(self, *changes: str) -> Config:
        """The batch of the 1.5B recipe: 16 tasks of 8 episodes, in rooms of the official size."""
        sizes = {"size": "full", "tasks": 16, "group_size": 8, "reply": 100, "minibatch": 256}
        settings = ["algorithm=gigpo", "model.precision=bfloat16", "update.microbatch_tokens=8192"]
        if self.tiny:
            sizes = {"size": "tiny", "tasks": 2, "group_size": 2, "reply": 4, "minibatch": 12}
        args = argparse.Namespace(
            settings=[*settings, *changes, *self.settings],
            device="auto" if self.tiny else "cuda",
            steps=6 if self.tiny else 50,
            **sizes,
        )
        return iteration.configure(args, str(self.scratch / "model"))


def model(check: Check) -> dict:
    """Write the random model, and name the hardware."""
    shape = "toy" if check.tiny else "Qwen2.5-1.5B"
    workload.write_random_model(shape, check.config(), check.scratch / "model")
    return {
        "passed": True,
        "shape": shape,
        "hardware": torch.cuda.get_device_name() if torch.cuda.is_available() else "CPU",
        "torch": torch.__version__,
        "transformers": transformers.__version__,
    }


def tests(check: Check) -> dict:
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "tests/trainer/test_cuda.py"]
    command += ["--numprocesses", "0" if check.tiny else "5"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    summary = done.stdout.splitlines()[-1]
    return {"passed": check.tiny or bool(re.match(r"\d+ passed", summary)), "summary": summary}


def demo(check: Check) -> dict:
    config = load_config(None, SHORT_DEMO if check.tiny else [])
    summary = trainer.train(config, check.scratch / "demo", Display(Console()))
    kept = {key: summary[key] for key in ("device", "success_before", "success_after", "seconds")}
    return {"passed": check.tiny or kept["success_after"] > kept["success_before"], **kept}


def official_games(check: Check) -> dict:
    """`alfworld-cpu`, which trains conversations with Muon."""
    stand_ins = ["env.split=generated/train", "eval.env.split=generated/test", "env.games=20"]
    config = load_config("alfworld-cpu", [*SHORT_DEMO, *stand_ins] if check.tiny else [])
    summary = trainer.train(config, check.scratch / "official", Display(Console()))
    kept = {key: summary[key] for key in ("device", "task_set", "success_after", "seconds")}
    return {"passed": check.tiny or kept["success_after"] >= LEAST_SUCCESS, **kept}


def logprobs(check: Check) -> dict:
    """The sampler's and the learner's in bfloat16, and those of transformers alone in float32.

    The gradients of their sums are compared too.
    """
    config = check.config()
    policy = Policy(config)
    policy.sampler.stops = set()
    seen = workload.wander(config, 4)
    # There are more requests than places in the batch, so that places are used again.
    requests = [
        SampleRequest(
            policy.sampler.template.encode_prompt(step.prompt),
            seed,
            workload.reply_length(seed, config.rollout.max_new_tokens, REPLY_SPREAD),
            temperature=1.0,
        )
        for seed, step in enumerate(seen)
    ]
    rows = [iteration.as_sample(each, 0.0) for each in policy.sampler.sample(requests)[::4]]
    plain = pretrained.load_pretrained(config.model.name)[0].to(policy.model.device)
    learnt, exact = [], []
    for start in range(0, len(rows), 5):
        request = Request(rows[start : start + 5], 1.0, detail=True)
        found = policy.scorer(request).logprobs
        found.sum().backward()
        learnt += found.tolist()
    for row in rows:
        ids = torch.tensor([row.prompt_ids + row.token_ids], device=plain.device)
        logits = plain(ids).logits[0, len(row.prompt_ids) - 1 : -1]
        found = logits.log_softmax(-1)[range(len(logits)), row.token_ids]
        found.sum().backward()
        exact += found.tolist()
    ours, theirs = (
        torch.cat([each.grad.flatten() for each in module.parameters()])
        for module in (policy.model.module, plain)
    )
    error = ((ours - theirs).norm() / theirs.norm()).item()
    sampled = [logprob for row in rows for logprob in row.sampler_logprobs]
    pairs = {
        "sampler_to_learner": (sampled, learnt),
        "sampler_to_float32": (sampled, exact),
        "learner_to_float32": (learnt, exact),
    }
    gaps = {name: (torch.tensor(a) - torch.tensor(b)).abs() for name, (a, b) in pairs.items()}
    close = all(gap.mean() < LARGEST_GAP for gap in gaps.values())
    return {
        "passed": close and error < LARGEST_GRADIENT_ERROR,
        "tokens": len(sampled),
        "gradient_error": error,
        **{name: {"mean": g.mean().item(), "max": g.max().item()} for name, g in gaps.items()},
    }


def sliding(check: Check) -> dict:
    return _timed(check.config(), [])


def conversations(check: Check) -> dict:
    return _timed(check.config(*WHOLE_HISTORY), [])


def sliding_beside_plain(check: Check) -> dict:
    return _timed(check.config(_fewer_tasks(check)), ["plain"])


def conversations_beside_plain(check: Check) -> dict:
    return _timed(check.config(*WHOLE_HISTORY, _fewer_tasks(check)), ["plain"])


def _fewer_tasks(check: Check) -> str:
    """With all 16, the plain loop would outlast the ten minutes."""
    return f"rollout.tasks={1 if check.tiny else 4}"


def _timed(config: Config, against: list[str]) -> dict:
    results = iteration.run(config, against, REPLY_SPREAD)
    return {"passed": results["ours"]["logprob_gap"] < LARGEST_GAP, **results}


_TIMED = (sliding, conversations, sliding_beside_plain, conversations_beside_plain)
PARTS = {each.__name__: each for each in (model, tests, demo, official_games, logprobs, *_TIMED)}

if __name__ == "__main__":
    name, size, scratch, *settings = sys.argv[1:]
    result = PARTS[name](Check(size == "tiny", Path(scratch), settings))
    Path(scratch, f"{name}.json").write_text(json.dumps(result))
