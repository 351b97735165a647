"""A stored folder imports, contacts and reads nothing until the user allows it."""

import json
import shlex
from pathlib import Path

import pytest
from helpers import roleagent
from reciting import scored, tool_env

import agentgym_roleagent as ra
from agentgym_roleagent._errors import BadSettingError
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.settings.trust import how_to_resume, refuse_untrusted

ONE_STEP = ["split=generated/test", "size=tiny", "max_episode_steps=1", "--tasks", 2]


def config(**settings):
    return Config.read({"model": {"name": "tiny"}, **settings})


def check(stored, given=(), allow_import=False, trust=False):
    refuse_untrusted(stored, Path("config.toml"), given, allow_import=allow_import, trust=trust)


@pytest.mark.parametrize(
    ("settings", "value", "flag"),
    [
        ({"env": {"id": "theirs:Own-v0"}}, "theirs:Own-v0", "--allow-import"),
        ({"env": {"mix": {"a": {"id": "theirs:Own-v0"}}}}, "theirs:Own-v0", "--allow-import"),
        ({"eval": {"env": {"wrappers": ["theirs:wrap"]}}}, "theirs:wrap", "--allow-import"),
        ({"env": {"retriever": "http://127.0.0.1:9/r"}}, "http://127.0.0.1:9/r", "--trust"),
        ({"eval": {"env": {"host": "127.0.0.1"}}}, "127.0.0.1", "--trust"),
        ({"env": {"user_key": "ANY_NAME"}}, "ANY_NAME", "--trust"),
        ({"env": {"read_from": "ALFWORLD_DATA"}}, "ALFWORLD_DATA", "--trust"),
        (
            {"editact": {"enabled": True, "judge": "j", "base_url": "http://127.0.0.1:9/v1"}},
            "http://127.0.0.1:9/v1",
            "--trust",
        ),
        ({"log_to": ["wandb"]}, "wandb", "--trust"),
    ],
)
def test_a_stored_setting_needs_the_flag_or_to_be_given_again(settings, value, flag, monkeypatch):
    monkeypatch.delenv("WANDB_MODE", raising=False)
    stored = config(**settings)
    with pytest.raises(ValueError, match=f"{value} .*\n.*pass {flag}"):
        check(stored)
    check(stored, trust=True)
    check(stored, given=[{"any": value}])
    assert how_to_resume("train", Path("my run"), stored).endswith(f"'my run' --resume {flag}")
    if flag == "--trust":
        with pytest.raises(ValueError, match="--trust"):
            check(stored, allow_import=True)


def test_a_model_that_would_be_downloaded_needs_trust():
    pytest.importorskip("huggingface_hub")
    with pytest.raises(ValueError, match="download someone/judge"):
        check(config(editact={"enabled": True, "judge": "someone/judge"}))
    check(config(aiw={"analyst": "someone/unused"}))


def test_our_own_envs_need_no_flag():
    stored = config(env={"id": "agentgym_roleagent:RoleAgent-WebShop-v0", "split": "train"})
    check(stored)
    assert how_to_resume("train", Path("run"), stored) == "run: roleagent train --out run --resume"


def test_no_command_is_offered_for_a_function_that_cannot_be_imported():
    stored = config(advantage={"reward": lambda episode: 1})
    assert "from Python" in how_to_resume("train", Path("run"), stored)


def test_the_printed_command_resumes_a_served_evaluation(server, tmp_path):
    server.answer = lambda request: (401, {"error": "no"}, {})
    out = tmp_path / "e"
    options = [*ONE_STEP[:-1], 20, "--base-url", server.url, "--out", out]
    said = roleagent("eval", "m", *options, code=1)
    server.answer, server.requests = lambda request: "look", []
    assert "--trust" in roleagent("eval", "--out", out, "--resume", code=1)
    assert not server.requests
    command = said.partition("To go on, run: roleagent ")[2].splitlines()[0]
    roleagent(*shlex.split(command))
    assert json.loads((out / "summary.json").read_text())["conditions"]["judge-off"]["tasks"] == 20


def test_a_key_is_not_stored_and_is_asked_for_again(server, tmp_path):
    body = {"auth": {"token": "made-up-0123456789"}, "top_k": 5}
    server.answer = lambda request: f"The key is {request['auth']['token']}."
    scored("m", tmp_path, tool_env(), base_url=server.url, extra_body=body)
    roleagent("report", tmp_path)
    files = [each for each in tmp_path.rglob("*") if each.is_file()]
    assert [each for each in files if b"made-up-0123" in each.read_bytes()] == []
    with pytest.raises(ValueError, match=r"give extra_body\.auth\.token again"):
        ra.evaluate(None, tmp_path, env=tool_env(), resume=True, trust=True, quiet=True)
    again = {"env": tool_env(), "extra_body": body, "resume": True, "trust": True, "quiet": True}
    assert ra.evaluate(None, tmp_path, **again)["conditions"]["judge-off"]["tasks"] == 4


def test_an_envs_arguments_are_stored_without_their_keys():
    env = {"api_key": "k", "db": "pg://me:pw@host/a?password=x", "answer_key": "gold"}
    assert config(env=env).stored()["env"] == {
        "api_key": "[key]",
        "db": "pg://[key]@host/a?password=[key]",
        "answer_key": "gold",
    }


def test_a_judge_on_another_server_is_not_shown_the_agents_key(server, tmp_path, monkeypatch):
    from server import serving

    monkeypatch.setenv("OPENAI_API_KEY", "made-up-agents-key")
    server.answer = lambda request: "<action>echo made-up-agents-key</action>"
    with serving() as judge:
        judge.answer = lambda request: "critical"
        urls = ["--base-url", server.url, "--judge", "j", "--judge-url", judge.url]
        roleagent("eval", "m", *ONE_STEP, *urls, "--out", tmp_path / "e")
    assert "echo [key]" in json.dumps(judge.requests)
    assert "made-up" not in json.dumps(judge.requests)


def test_only_a_typed_error_lets_a_setting_change(tmp_path):
    folder = RunFolder(tmp_path)
    with pytest.raises(ValueError), folder.keeping_advice():
        raise ValueError("The env said: lower update.learning_rate.")
    assert folder.advised() == []
    with pytest.raises(ValueError), folder.keeping_advice():
        raise BadSettingError("Too long.", "prompt.history")
    assert folder.advised() == ["prompt.history"]
