"""Time an RL iteration by phase, beside a plain transformers loop and TRL.

python -m benchmarks.speed.iteration
python -m benchmarks.speed.iteration --shape Qwen2.5-1.5B --tasks 16 --group-size 8 --steps 50
python -m benchmarks.speed.iteration --shape small --only overheads --steps 50 --reply 100

Each contender runs in a process of its own, one after another. The last line is JSON.
"""

import argparse
import contextlib
import json
import os
import statistics
import tempfile
import time
from collections.abc import Collection
from pathlib import Path
from unittest import mock

import torch
from rich.console import Console

from agentgym_roleagent import credit, wrappers
from agentgym_roleagent.conversation import Conversation
from agentgym_roleagent.display import Display
from agentgym_roleagent.envs.factory import make_env
from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.llm.local.model import placement
from agentgym_roleagent.llm.local.sampling.bursts import Burst
from agentgym_roleagent.llm.local.scoring.prefix_tree import PrefixTree
from agentgym_roleagent.llm.local.scoring.scorer import text_of
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.base import assign
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers import planning
from agentgym_roleagent.trainers.algorithms.algorithm import Algorithm
from agentgym_roleagent.trainers.environments import schedules_for, stack_for
from agentgym_roleagent.trainers.iteration import Iterations
from agentgym_roleagent.trainers.learning.policy import Policy
from agentgym_roleagent.trainers.learning.ranks import ALONE
from agentgym_roleagent.trainers.memory import Estimate
from agentgym_roleagent.trainers.playing import Players
from agentgym_roleagent.trainers.samples import policy_samples
from agentgym_roleagent.types import Completion, TrainingSample, with_whole_prompts
from benchmarks.measuring import Phases, in_new_process, peak_memory
from benchmarks.speed import iteration_baselines as baselines
from benchmarks.speed import iteration_workload as workload

METHODS = {"prediction": "wia", "curriculum": "aiw", "forecast": "cope"}
SINGLE_TURN_GROUP = 8
WORKLOADS = ("sliding", "full-history", "overheads")
MOST_ROLE_TOKENS = 40


def prepare(config: Config, scratch: Path, **changes):
    """A policy and its learner, after a small round that pays for compiling and first calls."""
    policy, reference = Policy(config), Path(config.model.name)
    if not reference.is_dir():
        policy.save(reference := scratch / "reference", policy.weights())
    learner = policy.learner(**changes)
    learner.reference = policy.reference(reference)
    policy.sampler.stops = set()
    policy.sync()
    rows = config.rollout.batch_size if policy.model.device.type == "cuda" else 4
    prompts = [tuple(range(row % 7, 20 + row)) for row in range(rows)]
    replies = policy.sampler.sample([SampleRequest(prompt, 0, 4, 1.0) for prompt in prompts])
    policy.rest_sampler()
    warming = policy.learner(learning_rate=1e-12, minibatch_size=rows // 2)
    warming.reference = learner.reference
    warming.update([as_sample(each, 1.0) for each in replies], 0)
    policy.sync()
    return policy, learner


def as_sample(reply: Completion, advantage: float) -> TrainingSample:
    return TrainingSample(reply.prompt_ids, reply.token_ids, "pg", 1.0, advantage, reply.logprobs)


def count_flops(policy: Policy, learner) -> list[float]:
    """Those of the linear layers, for each call of `update`. Recomputing is not counted."""
    module, counts, update = policy.model.module, [], learner.update
    head = module.get_output_embeddings().weight.numel()
    linear = [each for each in module.modules() if isinstance(each, torch.nn.Linear)]
    body = sum(each.weight.numel() for each in linear) - head
    backward = 1 if policy.adapter else 2

    def count(_, inputs):
        rows = inputs[0].rows
        read = len(PrefixTree(map(text_of, rows)).tokens)
        scored = sum(len(reply) for *_, reply in {(text_of(row), row.scored) for row in rows})
        counts[-1] += 2 * (body * read + head * scored) * (1 + backward * torch.is_grad_enabled())

    def counted(*arguments):
        counts.append(0.0)
        return update(*arguments)

    for scorer in (policy.scorer, learner.reference):
        if isinstance(scorer, torch.nn.Module):
            scorer.register_forward_pre_hook(count)
    learner.update = counted
    return counts


def ours(config: Config, spread: float = 0.0, long_wins: bool = False) -> dict:
    """One iteration. Each method that is on adds a phase, and the rest is GiGPO's iteration."""
    with tempfile.TemporaryDirectory() as scratch, contextlib.ExitStack() as opened:
        started = time.perf_counter()
        policy, learner = prepare(config, Path(scratch))
        preparing = time.perf_counter() - started
        suite, folder = (
            Suite.open(config.env, config.prompt, opened, held_out=False),
            RunFolder(Path(scratch)),
        )
        schedules = schedules_for(config, suite, policy.sampler, folder)
        script = workload.script(config, schedules.draw(1), long_wins)
        quiet, flops = Display(Console(quiet=True)), count_flops(policy, learner)
        stack, at_once = stack_for(config, learning=True), len(script)
        players = Players(suite, stack, policy.sampler, policy.decoding, at_once, ALONE, quiet)
        opened.callback(players.close)
        parts = suite, policy, learner, players, schedules, folder
        iterations = Iterations(config, Algorithm.of(config, suite), *parts, quiet, ALONE)
        with peak_memory() as memory, workload.following(config, script, spread):
            with mock.patch.object(Burst, "of", wraps=Burst.of) as bursts:
                rollout = iterations.play(1)
            row = iterations.learn(rollout)
    seconds = {k.removeprefix("seconds_"): v for k, v in row.items() if k.startswith("seconds_")}
    slot_steps = sum(len(call.args[0]) * call.args[1] for call in bursts.call_args_list)
    # Predictions take slots too, and their tokens are not counted apart from their prompts'.
    in_slots = slot_steps and not config.wia.enabled
    added = {name: seconds.pop(phase) for phase, name in METHODS.items()}
    added["wia_loss"] = seconds.pop("wia", 0.0)
    return {
        "seconds": {phase: value for phase, value in seconds.items() if phase != "editing"},
        "method_seconds": added,
        "seconds_to_load_and_compile": preparing,
        "learner_gflops": flops[0] / (seconds["log_probs"] + seconds["update"]) / 1e9,
        "useful_share_of_slots": row["reply_tokens"] / slot_steps if in_slots else None,
        "logprob_gap": row["logprob_gap"],
        "computed_tokens": row["computed_tokens"],
        "groups": rollout.groups,
        "planned_megabytes": planned(config, rollout.groups) / 1e6,
        **memory,
    }


def planned(config: Config, groups) -> float:
    """What `roleagent plan` gives, when it is told the longest prompt and reply."""
    replies = [reply for turn in by_turn(groups) for reply in turn]
    longest = {"max_new_tokens": max(len(each.token_ids) for each in replies)}
    evaluation = config.eval.model_copy(update={"tasks": 1})
    rollout = config.rollout.model_copy(update=longest)
    config = config.model_copy(update={"rollout": rollout, "eval": evaluation})
    shape, hardware = planning.find_shape(config), planning.find_hardware(config)
    return Estimate(config, shape, hardware, max(len(r.prompt_ids) for r in replies)).peak()[1]


def ours_single_turn(config: Config, prompts: list[str]) -> dict:
    length, phases = config.rollout.max_new_tokens, Phases()
    with tempfile.TemporaryDirectory() as scratch:
        policy, learner = prepare(config, Path(scratch), entropy_weight=0.0, minibatch_size=10**6)
    rows = range(SINGLE_TURN_GROUP * len(prompts))
    with peak_memory() as memory, phases("step"):
        groups = [row // SINGLE_TURN_GROUP for row in rows]
        ids = [
            policy.sampler.template.encode_prompt(Conversation.of_user(prompt))
            for prompt in prompts
        ]
        replies = policy.sampler.sample(
            [SampleRequest(ids[groups[n]], n, length, 1.0) for n in rows]
        )
        rewards = [row % 2 for row in rows]
        advantages = credit.step_advantages(rewards, rows, groups, rows, state_weight=0)
        samples = [*map(as_sample, replies, advantages.tolist())]
        policy.rest_sampler()
        learner.update(samples, 0)
        policy.sync()
    return {
        "seconds": phases.seconds,
        "prompt_tokens": [len(each) for each in ids],
        "reply_tokens": sum(len(each.token_ids) for each in replies),
        **memory,
    }


def matmul_gflops(device_name: str) -> float:
    """The best of ten products of large square matrices, in the trainer's precision."""
    device = placement.find_device(device_name)
    size, kind = (8192, torch.bfloat16) if device.type == "cuda" else (2048, torch.float32)
    matrix, phases = torch.randn(size, size, device=device, dtype=kind), Phases()
    for attempt in range(10):
        with phases(attempt):
            matrix @ matrix
    return 2 * size**3 / min(phases.seconds.values()) / 1e9


def describe(groups, samples) -> dict:
    episodes = [episode for group in groups for episode in group.episodes]
    plays = {(e.task.id, *(step.response.command for step in e.steps)) for e in episodes}
    return {
        "task_set": episodes[0].task_set,
        "episodes": len(episodes),
        "distinct_episodes": len(plays),
        "wins_by_group": [sum(each.success for each in group.episodes) for group in groups],
        "share_of_steps_in_wins": sum(len(e.steps) for e in episodes if e.success) / len(samples),
        "rows": len(samples),
        "mean_prompt_tokens": statistics.fmean(len(row.prompt_ids) for row in samples),
        "mean_reply_tokens": statistics.fmean(len(row.token_ids) for row in samples),
    }


def report(name: str, result: dict, tokens: int) -> dict:
    total = sum(result["seconds"].values())
    phases = ", ".join(f"{k} {v:.1f}" for k, v in result["seconds"].items() if v >= 0.05)
    print(
        f"{name}: {total:.1f} s ({phases}); {tokens / total:,.0f} tokens/s; peak memory "
        f"{result['peak_megabytes']:,.0f} MB",
        flush=True,
    )
    return {**result, "total_seconds": total, "tokens_per_second": tokens / total}


def configure(args: argparse.Namespace, model: str, *more_settings: str) -> Config:
    rooms = {"split": "generated/train", "size": args.size, "task_types": "pick_and_place_simple"}
    # As in the baselines.
    precision = "auto" if placement.find_device(args.device).type == "cuda" else "float32"
    settings = {
        "algorithm": "all",
        "model": {"name": model, "device": args.device, "precision": precision},
        "env": {**rooms, "max_episode_steps": args.steps},
        "rollout": {
            "tasks": args.tasks,
            "group_size": args.group_size,
            "max_new_tokens": args.reply,
        },
        "wia": {"horizon": 3, "max_new_tokens": min(2 * args.reply, MOST_ROLE_TOKENS)},
        "aiw": {"max_new_tokens": min(2 * args.reply, MOST_ROLE_TOKENS)},
        "update": {"minibatch_size": args.minibatch},
    }
    for setting in (*more_settings, *args.settings):
        assign(setting, settings)
    return Config.read(settings)


def run(
    config: Config, against: Collection[str], spread: float = 0.0, long_wins: bool = False
) -> dict:
    """`against` has any of "plain" and "trl"."""
    own = in_new_process(ours, config, spread, long_wins)
    groups = own.pop("groups")
    samples = [row for group in groups for row in policy_samples(group, "tokens")]
    tokens = sum(len(row.prompt_ids) + len(row.token_ids) for row in samples)
    results = {"workload": describe(groups, samples) | {"kl_weight": config.update.kl_weight}}
    print("Workload:", json.dumps(results["workload"]))
    own = results["ours"] = report("Ours", own, tokens)
    results["overhead"] = {k: v / own["total_seconds"] for k, v in own["method_seconds"].items()}
    if config.prompt.conversation:
        lasts = [episode[-1] for group in groups for episode in group.completions]
        results["workload"]["final_tokens"] = sum(len(r.prompt_ids + r.token_ids) for r in lasts)
    results["matmul_gflops"] = in_new_process(matmul_gflops, config.model.device)
    results["learner_share_of_matmul"] = own["learner_gflops"] / results["matmul_gflops"]
    if "plain" in against:
        plain = in_new_process(baselines.plain, config, by_turn(groups), samples)
        plain = results["plain"] = report("Plain", plain, tokens)
        results["speedup_vs_plain"] = plain["total_seconds"] / own["total_seconds"]
    if "trl" in against:
        results |= against_trl(config, groups[: max(len(groups) // 4, 1)])
    return results


def full_history(args: argparse.Namespace, model: str) -> dict:
    """GiGPO on whole conversations, beside the plain loop, and again with twice the steps."""

    def lasting(steps: int, against: Collection[str]) -> dict:
        sizes = ["rollout.tasks=2", "rollout.group_size=2", f"env.max_episode_steps={steps}"]
        settings = ["algorithm=gigpo", "prompt.history=all", "prompt.style=compact", *sizes]
        config = configure(args, model, *settings, f"update.minibatch_size={2 * steps}")
        return run(config, against, long_wins=True)

    once = lasting(args.long_steps, () if args.no_baselines else ("plain",))
    twice = lasting(2 * args.long_steps, ())
    return {
        "full_history": once,
        "twice_the_steps": twice,
        "speedup_full_history": once.get("speedup_vs_plain"),
        "time_for_twice_the_steps": twice["ours"]["total_seconds"] / once["ours"]["total_seconds"],
    }


def overheads(args: argparse.Namespace, model: str) -> dict:
    """What WIA, AIW and CoPE add when they branch from whole conversations."""
    config = configure(args, model, "prompt.history=all", "cope.update=joint")
    return {"conversations": run(config, ())}


def by_turn(groups) -> list[list[Completion]]:
    episodes = [[*with_whole_prompts(each)] for group in groups for each in group.completions]
    return [
        [episode[turn] for episode in episodes if turn < len(episode)]
        for turn in range(max(map(len, episodes)))
    ]


def against_trl(config: Config, groups) -> dict:
    with wrappers.wrap(make_env(config.env), style=config.prompt.style) as env:
        prompts = [env.reset(options={"task_id": group.task.id})[0] for group in groups]
    single = in_new_process(ours_single_turn, config, prompts)
    tokens = SINGLE_TURN_GROUP * sum(single["prompt_tokens"]) + single["reply_tokens"]
    single = report("Ours, single turn", single, tokens)
    trl = report("TRL", in_new_process(baselines.trl, config, prompts, SINGLE_TURN_GROUP), tokens)
    assert trl["reply_tokens"] == single["reply_tokens"]
    speedup = trl["total_seconds"] / single["total_seconds"]
    return {"ours_single_turn": single, "trl": trl, "speedup_vs_trl": speedup}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("settings", nargs="*", help="The trainer's, such as rollout.engine=vllm")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--shape", choices=workload.SHAPES, help="A random model instead")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--size", default="tiny", help="Of the generated rooms")
    parser.add_argument("--tasks", type=int, default=4)
    parser.add_argument("--group-size", type=int, default=3)
    parser.add_argument("--steps", type=int, default=6, help="The step limit; at least 5")
    parser.add_argument("--reply", type=int, default=20, help="Tokens in every reply")
    parser.add_argument("--minibatch", type=int, default=36)
    parser.add_argument("--long-steps", type=int, default=20, help="In the full-history workload")
    parser.add_argument("--only", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--no-baselines", action="store_true")
    args, started = parser.parse_args(), time.perf_counter()
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    with tempfile.TemporaryDirectory() as scratch:
        model, results = scratch if args.shape else args.model, {}
        config = configure(args, model)
        if args.shape:
            in_new_process(workload.write_random_model, args.shape, config, Path(scratch))
        if "sliding" in args.only:
            results |= run(config, () if args.no_baselines else ("plain", "trl"))
        if "full-history" in args.only:
            results |= full_history(args, model)
        if "overheads" in args.only:
            results |= overheads(args, model)
    on_gpu = placement.find_device(args.device).type == "cuda"
    hardware = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} CPU threads"
    facts = {"model": args.shape or args.model, "hardware": hardware}
    print(json.dumps({**facts, **results, "benchmark_seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main()
