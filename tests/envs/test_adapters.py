"""TextWorld, ScienceWorld and τ²-bench, on their real engines."""

import json
import os
import shutil
import signal

import pytest
from helpers import make, play_expert, write_game
from server import completion, tool_call

from agentgym_roleagent import wrappers
from agentgym_roleagent.envs import EpisodeError
from agentgym_roleagent.envs.files.store import cache_root

pytestmark = pytest.mark.extras


def test_textworld_challenges_and_their_files(tmp_path):
    options = {"challenge": "tw-cooking", "count": 1, "options": {"cook": True}, "workers": 1}
    with make("TextWorld", **options) as env:
        commands, info = play_expert(env, "generated/tw-cooking/train/0")
        assert info["success"] and "cookbook" in info["task"]
        opening = env.reset()[0]
        assert "$$" not in opening
        for command in ("save", "restart", "look. look", "\\help", "n then s", "tw-print", "dance"):
            assert not env.step(command)[4]["valid"]
        rewards = [env.step(command)[1] for command in commands]
        assert sum(rewards) == pytest.approx(1) and max(rewards) < 1

        [built] = [
            p for p in cache_root().glob("textworld/*/*/game.json") if b"cookbook" in p.read_bytes()
        ]
        for suffix in (".z8", ".json"):
            shutil.copy(built.with_suffix(suffix), tmp_path)
        for games in (tmp_path, tmp_path / "game.json"):
            with make("TextWorld", games=games, workers=1) as own:
                [task] = own.unwrapped.tasks
                assert own.reset()[0] == opening and task.description == info["task"]
                assert play_expert(own, task.id)[1]["success"]
        with make("TextWorld", games=write_game(tmp_path), workers=1) as pddl:
            assert pddl.step(pddl.reset()[1]["admissible_actions"][0])[4]["valid"]
        wrong = make("TextWorld", options={"levl": 2}, workers=1)
        with wrong, pytest.raises(ValueError, match=r"Bad options .*levl"):
            wrong.reset()


def test_a_file_that_is_no_game_is_refused(tmp_path):
    (tmp_path / "game.z8").write_text("hello")
    with pytest.raises(ValueError, match="not a Z-machine game"):
        make("TextWorld", games=tmp_path)


def test_scienceworld():
    splits = [make("ScienceWorld", split=split, workers=1) for split in ("train", "dev", "test")]
    assert [len(each.unwrapped.tasks) for each in splits] == [3592, 1796, 1819]
    assert len({task.kind for task in splits[2].unwrapped.tasks}) == 30
    with splits[0] as env, make("ScienceWorld", max_episode_steps=5, workers=1) as short:
        commands, info = play_expert(env, "find-plant/0")
        assert info["success"] and "plant" in info["task"]

        short.reset(options={"task_id": "find-plant/0"})
        results = [short.step(command) for command in commands[:5]]
        *_, terminated, truncated, info = results[-1]
        assert truncated and not terminated and not info["success"] and 0 < info["score"] < 1
        assert sum(each[1] for each in results) == pytest.approx(info["score"])

        # Another episode in the same JVM, and the death of that JVM, change nothing.
        short.reset(options={"task_id": "find-plant/0"})
        again = [short.step(command) for command in commands[:2]]
        env.reset(options={"task_id": "boil/0"})
        again.append(short.step(commands[2]))
        os.kill(env.unwrapped._session.pid, signal.SIGKILL)
        with pytest.raises(EpisodeError):
            env.step("look around")
        assert again + [short.step(command) for command in commands[3:5]] == results

        env.reset(options={"task_id": "find-plant/0"})
        assert not env.step("dance")[4]["valid"]
        earned = env.step(commands[0])[1]
        _, reward, terminated, _, info = env.step("focus on air")
        assert terminated and earned > 0 and (reward, info["score"]) == (-earned, 0)

        with make("ScienceWorld", list_actions=True, simplifications="easy", workers=1) as easy:
            listed = easy.reset(options={"task_id": "find-plant/0"})[1]["admissible_actions"]
            assert "close door to kitchen" in listed
            assert "You teleport" in easy.step("teleport to kitchen")[0]


def test_tau2_solo():
    with make("Tau2", split="small", workers=1) as env:
        for task in env.unwrapped.tasks[::4]:
            assert play_expert(env, task.id)[1]["success"]
            env.reset(options={"task_id": task.id})
            assert env.step("done()")[1:3] == (0, True)
        prompt = wrappers.Prompt(env).reset(seed=0)[0]
        assert all(part in prompt for part in ("<main_policy>", "toggle_airplane_mode", "Ticket:"))
        call = {"name": "get_customer_by_phone", "arguments": {"phone_number": "555-123-2002"}}
        for command in (
            'get_customer_by_phone(phone_number="555-123-2002")',
            f"<tool_call>{json.dumps(call)}</tool_call>",
            f"<think>done()</think>I will check. <tool_call>{json.dumps(call)}</tool_call>",
            f"I will check.\n```json\n{json.dumps(call)}\n```",
            'I will check. get_customer_by_phone(phone_number="555-123-2002")',
            "<function=get_customer_by_phone><parameter=phone_number>555-123-2002</function>",
        ):
            assert "John Smith" in env.step(command)[0]
        env.step('refuel_data(customer_id="C1002", line_id="L1004", gb_amount=2)')
        assert "Draft" in env.step('get_bills_for_customer(customer_id="C1002")')[0]
        assert env.step("done()")[1:3] == (0, True)
        env.reset(seed=0)
        assert not env.step("get_customer_by_phone(555")[4]["valid"]
        assert [env.step("no_such_tool()")[2] for _ in range(10)] == [False] * 9 + [True]


def test_tau2_with_a_customer(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "the-agents-key")
    user = {"user_model": "customer", "user_url": server.url, "workers": 1}
    with make("Tau2", split="small", **user) as env:
        with make("Tau2", split="small", workers=1) as solo:
            fix = ["toggle_airplane_mode({})", "done()"]
            task = next(t for t in solo.unwrapped.tasks if play_expert(solo, t.id)[0] == fix)
            replies = [
                completion("No signal.", reasoning_content="My scenario is secret."),
                completion(None, tool_calls=[tool_call("toggle_airplane_mode")]),
                "It works. ###STOP###",
            ]
            server.answer = lambda request: replies.pop(0)
            assert env.reset(options={"task_id": task.id})[0] == "user: No signal."
        assert env.step("Please turn airplane mode off.")[1:3] == (1, True)
        last = server.requests[-1]
        assert "<scenario>" in last["messages"][0]["content"] and last["tools"]
        assert last["messages"][-1]["role"] == "tool" and "Authorization" not in last["headers"]

        server.answer = lambda request: "Hello."
        for task_id in ("airline/8", "retail/0"):
            with make("Tau2", domain=task_id.partition("/")[0], split="base", **user) as shop:
                assert play_expert(shop, task_id)[1]["success"]
                shop.reset(options={"task_id": task_id})
                assert not shop.step("done()")[4]["success"]

        server.answer = lambda request: (400, "too long", {})
        with pytest.raises(EpisodeError, match="The user's model failed"):
            env.reset()
    with pytest.raises(ValueError, match="user_model and user_url"):
        make("Tau2", domain="retail")
