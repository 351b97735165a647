"""`roleagent proxy`, its examples and its benchmark."""

import asyncio
import runpy
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from helpers import ROOT, generated, roleagent
from server import completion, post, serving, tool_call
from training import QUICK, train

from agentgym_roleagent.editing.judge.examples import read_examples
from agentgym_roleagent.episodes import read_episodes

pytest.importorskip("aiohttp")
ASK = {"messages": [{"role": "user", "content": "Go."}]}


def run_example(name, address, monkeypatch):
    path = ROOT / "examples" / name
    assert len(path.read_text().splitlines()) < 60
    monkeypatch.setattr(sys, "argv", [name, address, "agent"])
    runpy.run_path(str(path), run_name="__main__")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_writes_open_conversations_and_no_key(
    command, server, tmp_path, monkeypatch, number
):
    key = "key-of-the-proxy"
    monkeypatch.setenv("PROXY_KEY", key)
    monkeypatch.setenv("OPENAI_API_KEY", "key-of-the-upstream")
    server.answer = lambda request: "<action>look</action>"
    with serving() as judge:
        judge.answer = lambda request: "critical"
        process = command("--key", "PROXY_KEY", "--judge", "j", "--judge-url", judge.url)
        url = f"{process.address}/v1/chat/completions"
        post(url, json=ASK, headers={"Authorization": f"Bearer {key}"}).raise_for_status()
    assert "Authorization" not in judge.requests[0]["headers"]
    too_long = {"Authorization": f"Bearer {key}" + "x" * 10_000}
    assert post(url, json=ASK, headers=too_long).status_code == 400
    process.send_signal(number)
    output, errors = process.communicate(timeout=60)
    assert (process.returncode, errors) == (0, "") and "100% critical" in output
    [episode] = read_episodes(tmp_path / "recorded/episodes.jsonl")
    assert episode.steps[0].response.command == "look"


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--host", "0.0.0.0"], "needs a key"),
        (["--host", ""], "needs a key"),
        (["--key", "sk-not-a-name"], "name of an environment variable"),
        (["--key", "EMPTY_KEY"], "is empty"),
        (["--upstream", "127.0.0.1:1"], "must look like"),
        (["--upstream", "http://me:sk-secret@127.0.0.1:1/v1"], "cannot hold a login"),
        (["--mode", "observe"], "--mode needs a --judge"),
        (["--judge", "rules", "--domain", "termnial"], "Did you mean 'terminal'"),
        (["--judge", "m", "--judge-prompts", "terminal.py"], "give --judge-url"),
        (["--idle", "0"], "above 0"),
    ],
)
def test_bad_flags_are_named_before_anything_listens(server, tmp_path, monkeypatch, flags, cause):
    monkeypatch.setenv("EMPTY_KEY", " ")
    monkeypatch.setattr("aiohttp.web.TCPSite", None)
    out = tmp_path / "out"
    output = roleagent("proxy", "--upstream", server.url, "--out", out, *flags, code=1)
    assert cause in output and "sk-" not in output and not out.exists()


def test_a_port_in_use_is_named(server, tmp_path):
    usual = signal.getsignal(signal.SIGINT)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flags = ["--port", taken.getsockname()[1], "--out", tmp_path / "out"]
        assert "in use" in roleagent("proxy", "--upstream", server.url, *flags, code=1)
    assert not (tmp_path / "out").exists() and signal.getsignal(signal.SIGINT) is usual


def test_conversations_at_once_are_kept_apart(start, tmp_path):
    benchmark = runpy.run_path(str(ROOT / "benchmarks/speed/proxy.py"))
    from aiohttp import test_utils, web

    async def converse():
        application = web.Application()
        application.router.add_post("/v1/chat/completions", benchmark["answer"])
        async with test_utils.TestServer(application, host="127.0.0.1") as upstream:
            proxy = start(str(upstream.make_url("/v1")))
            return proxy, await benchmark["crowd"](proxy.url, 200, 3)

    proxy, (_, wrong) = asyncio.run(converse())
    seen = sorted([step.observation for step in each.steps] for each in proxy.stop())
    assert wrong == 0 and seen == sorted(benchmark["script"](each, 3) for each in range(200))


def test_a_recorded_env_can_be_reported_labelled_and_imitated(start, server, tmp_path, monkeypatch):
    pytest.importorskip("torch")
    from agentgym_roleagent.trainers.supervised import warm_start

    env, plan = generated(split="generated/train", task_types=["pick_and_place_simple"]), []
    for task in env.unwrapped.tasks[:3]:
        observation, info = env.reset(options={"task_id": task.id})
        expert = env.unwrapped.expert()
        while not info["success"]:
            plan.append(expert(observation, info).command)
            observation, _, _, _, info = env.step(plan[-1])
    replies = iter(plan)
    server.answer = lambda request: f"<think>So.</think><action>{next(replies)}</action>"
    proxy = start()
    run_example("proxy_agent.py", proxy.address, monkeypatch)
    assert proxy.stop()[-1].prompts()[-1] == server.requests[-1]["messages"]
    folder = proxy.file.parent
    assert "won 3 of 3 episodes" in roleagent("report", folder)
    roleagent("judge", "label", folder, "--out", tmp_path / "labels")
    assert [each.decision.proposal.command for each in read_examples(tmp_path / "labels")] == plan

    seen, imitate = [], warm_start.imitation_samples
    monkeypatch.setattr(
        warm_start, "imitation_samples", lambda *given: seen.extend(given[-1]) or imitate(*given)
    )
    settings = ["iterations=0", "env.max_episode_steps=50", "eval.tasks=1"]
    train(tmp_path / "run", *QUICK, *settings, f"warm_start.recorded={folder}")
    assert sorted(each.response.command for each in seen) == sorted(plan)


# What a careless agent would run in each task, and what its reviser offers in place of the first.
CHORES = {
    "Delete the .tmp files": ("rm *", "rm *.tmp"),
    "Write how many lines": ("wc -l fruit.txt > count.txt", "wc -l < fruit.txt > count.txt"),
    "Sort fruit.txt": ("sort -u fruit.txt > fruit.txt", "sort -u -o fruit.txt fruit.txt"),
}


def agent_and_judge(request):
    messages = request["messages"]
    [(careless, careful)] = [pair for task, pair in CHORES.items() if task in str(messages)]
    if request["model"] == "agent":
        command = careless if len(messages) == 2 else "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
        return completion("Now.", "tool_calls", tool_calls=[tool_call("bash", command=command)])
    if "tools" not in request:
        return "<think>That loses data.</think><action_type>noisy</action_type>"
    call = tool_call("execute_bash", command=careful)
    return completion("<think>With care.</think>", tool_calls=[call])


@pytest.mark.extras
def test_mini_swe_agent_wins_only_with_the_judge(
    start, command, server, tmp_path, monkeypatch, aewm_prompts
):
    monkeypatch.setenv("MSWEA_GLOBAL_CONFIG_DIR", str(tmp_path / "mini"))
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "True")
    pytest.importorskip("minisweagent")
    trial = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "true"]
    if not shutil.which("bwrap") or subprocess.run(trial, check=False).returncode:
        # The commands are this test's own, and touch only the example's temporary folder.
        bare = tmp_path / "no-sandbox"
        bare.write_text('#!/bin/sh\nwhile [ "$1" != --chdir ]; do shift; done\n')
        bare.write_text(bare.read_text() + 'cd "$2" && shift 2 && exec "$@"\n')
        bare.chmod(0o700)
        monkeypatch.setenv("MSWEA_BUBBLEWRAP_EXECUTABLE", str(bare))
    server.answer = agent_and_judge
    alone = start()
    run_example("proxy_mini_swe_agent.py", alone.address, monkeypatch)
    assert [episode.success for episode in alone.stop()] == [False] * 3

    prompts = aewm_prompts / "terminal.py"
    process = command("--judge", "aewm", "--judge-url", server.url, "--judge-prompts", prompts)
    run_example("proxy_mini_swe_agent.py", process.address, monkeypatch)
    judged = list(read_episodes(alone.file))[3:]
    assert [(each.task.id, each.success) for each in judged] == [
        (task, True) for task in ("tidy", "count", "sort")
    ]
    for episode in judged:
        assert [step.intervention.outcome for step in episode.steps] == ["edited", "not_judged"]
        assert "<returncode>0" in episode.steps[1].observation
    history = str(server.requests[-1]["messages"])
    assert "With care." in history and "> fruit.txt" not in history
