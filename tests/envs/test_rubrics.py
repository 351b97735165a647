"""Rubrics, files of tasks, and an episode's set-up and tear-down."""

import asyncio
import json
import sqlite3
import threading

import gymnasium
import openai
import pytest

import agentgym_roleagent as ra
from agentgym_roleagent.envs import AgentEnv, EpisodeError, Grader, Rubric, ToolEnv, task_dicts
from agentgym_roleagent.llm import OpenAIChat

TASKS = [{"question": f"Count to {number}.", "gold": str(number)} for number in range(50)]


def ping() -> str:
    return "pong"


def right(task, answer):
    return answer == task["gold"]


def looked(messages):
    return any(each["role"] == "tool" for each in messages)


RUBRIC = Rubric({"right": (right, 0.7), "looked": (looked, 0.3)})


def play(env, *actions):
    env.reset(options={"task_id": "3"})
    return [env.step(action) for action in actions][-1]


def asking(task, base_url):
    client, messages = openai.OpenAI(base_url=base_url, api_key="-"), []
    while not messages or messages[-1]["content"] == "more":
        messages.append({"role": "user", "content": task["question"]})
        reply = client.chat.completions.create(model="m", messages=messages)
        messages.append({"role": "assistant", "content": reply.choices[0].message.content})


@pytest.mark.parametrize(
    ("actions", "parts", "reward"),
    [(["ping()", "3"], (1, 1), 1), (["3"], (1, 0), 0.7), (["ping()", "ping()"], (0, 1), 0.3)],
)
def test_the_reward_is_the_weighted_sum_even_at_the_step_limit(actions, parts, reward):
    _, paid, _, truncated, info = play(ToolEnv([ping], TASKS, RUBRIC, max_steps=2), *actions)
    assert (info["right"], info["looked"]) == parts and paid == pytest.approx(reward)
    assert info["success"] == (reward == 1) and truncated == (actions[-1] == "ping()")


def test_a_win_takes_all_of_the_positive_weight():
    rubric = Rubric({"right": (right, 2), "looked": (looked, 1), "long": (lambda answer: 0, -1)})
    assert not play(ToolEnv([ping], TASKS, rubric), "3")[4]["success"]
    assert play(ToolEnv([ping], TASKS, rubric), "ping()", "3")[4]["success"]
    assert play(ToolEnv([ping], TASKS, rubric, full_reward=2), "3")[4]["success"]


def test_a_part_reads_the_whole_conversation():
    seen = []
    rubric = Rubric({"sees": (lambda messages: seen.extend(messages) or 0, 1)})
    play(ToolEnv([ping], TASKS, rubric, system="Be brief."), "ping()", "3")
    assert [each["role"] for each in seen] == ["system", "user", "assistant", "tool", "assistant"]
    assert seen[3] == {
        "role": "tool",
        "content": "pong",
        "tool_call_id": seen[2]["tool_calls"][0]["id"],
    }


def test_parts_run_at_once():
    meeting = threading.Barrier(4, timeout=20)

    async def waits(task):
        return await asyncio.to_thread(meeting.wait) >= 0

    plain, of_the_task = lambda answer: meeting.wait() >= 0, lambda task: meeting.wait() >= 0
    parts = {"a": (waits, 1), "b": (of_the_task, 1), "c": (plain, 1), "d": (plain, 1)}
    assert Rubric(parts)({}, "") == 4


def test_a_part_that_raises_counts_as_its_worst():
    parts = {"reads": (lambda answer: int(answer), 1), "costs": (lambda answer: 1 / 0, -0.5)}
    with pytest.warns(UserWarning, match="part '(reads|costs)' raised"):
        assert Rubric(parts | {"fine": (lambda: 1, 2)})({}, "three") == 1.5


@pytest.mark.parametrize(
    ("parts", "cause"),
    [
        ({"a": right}, "must be .function, weight."),
        ({"a": (right, float("nan"))}, "must be .function, weight."),
        ({"success": (right, 1)}, "does not use"),
        ({"a": (lambda completion: 1, 1)}, "only task, answer and messages"),
        ({}, "needs"),
    ],
)
def test_a_malformed_rubric_is_refused(parts, cause):
    with pytest.raises(ValueError, match=cause):
        Rubric(parts)


def test_a_grader_asks_a_served_model(server):
    server.answer = lambda request: "It is right. <grade>8</grade>"
    grader = Grader(OpenAIChat(server.url, "m"), "Is it right?", reference="gold")
    env = ToolEnv([ping], TASKS, Rubric({"graded": (grader, 1)}))
    assert play(env, "3 <grade>10</grade>")[1] == 0.8
    asked = server.requests[-1]["messages"][0]["content"]
    assert "Is it right?" in asked and 'is "3"' in asked and "<grade>10" not in asked


@pytest.mark.parametrize(
    "reply", ["Fine.", "<grade>11</grade>", "<grade>1</grade><grade>9</grade>"]
)
def test_an_unreadable_grade_is_an_error_and_not_a_zero(server, reply):
    server.answer = lambda request: reply
    rubric = Rubric({"graded": (Grader(OpenAIChat(server.url, "m"), "Right?"), 1)})
    with pytest.raises(EpisodeError, match="no grade"):
        rubric({}, "")


@pytest.mark.filterwarnings("ignore:.*met an error")
def test_an_outage_costs_its_episodes_and_the_parts_are_reported(tmp_path):
    def flaky(task):
        if task["gold"] == "0":
            raise ConnectionError
        return 1

    def make():
        return ToolEnv([ping], TASKS[:4], Rubric({"looked": (looked, 1), "flaky": (flaky, 1)}))

    env = {"function": make, "max_episode_steps": 1}
    summary = ra.evaluate(lambda *_: "ping()", tmp_path, env=env, quiet=True)
    figures = summary["conditions"]["judge-off"]
    assert (figures["errors"], figures["reward"]) == (1, 2)
    assert figures["info"] == {"looked": 1, "flaky": 1}


def connected(make, *arguments, **options):
    """Each function uses a connection that only the thread which opened it may use."""
    events = []

    def setup(task):
        task["db"] = sqlite3.connect(":memory:")
        events.append("up")

    def teardown(task):
        task["db"].close()
        events.append("down")

    rubric = Rubric({"db": (lambda task: task["db"].execute("select 1").fetchone()[0], 1)})
    return make(*arguments, TASKS, rubric, setup=setup, teardown=teardown, **options), events


@pytest.mark.parametrize("kind", [(ToolEnv, [ping], "ping()"), (AgentEnv, asking, "more")])
@pytest.mark.parametrize("ending", ["answer", "limit", "reset", "close"])
def test_the_teardown_runs_once_however_the_episode_ends(kind, ending):
    make, first, going_on = kind
    env, events = connected(make, first, max_steps=2)
    last = {"answer": ["3"], "limit": [going_on]}.get(ending, [])
    _, reward, *_ = play(env, going_on, *last)
    assert reward == len(last) and events == ["up", "down"][: 1 + len(last)]
    if ending == "reset":
        env.reset()
    env.close()
    assert events == ["up", "down"] * (2 if ending == "reset" else 1)


def test_the_teardown_runs_after_an_error_or_a_hang():
    def broken():
        raise EpisodeError("The database is gone.")

    def hangs(task, base_url):
        while True:
            threading.Event().wait(0.01)

    for env, events in (connected(ToolEnv, [broken]), connected(AgentEnv, hangs, timeout=0.5)):
        with pytest.raises(EpisodeError):
            play(env, "broken()")
        assert events == ["up", "down"]


def test_a_failed_setup_is_an_error_and_a_failed_teardown_changes_no_result():
    with pytest.raises(EpisodeError, match="setup raised ZeroDivisionError"):
        ToolEnv([ping], TASKS, right, setup=lambda task: 1 / 0).reset()
    with pytest.warns(UserWarning, match="teardown raised"):
        assert play(ToolEnv([ping], TASKS, right, teardown=lambda task: 1 / 0), "3")[1] == 1


def test_an_agents_last_reply_is_its_answer_unless_it_returns_one():
    assert play(AgentEnv(asking, TASKS, right), "more", "3")[1] == 1
    assert play(AgentEnv(lambda *given: asking(*given) or "3", TASKS, right), "4")[1] == 1


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tasks.jsonl", "\n".join(map(json.dumps, TASKS))),
        ("tasks.json", json.dumps([{"Question": t["question"], "Gold": t["gold"]} for t in TASKS])),
        (
            "tasks.csv",
            "Tasks, May\n\nQuestion;Gold\n\n" + "".join(f"Count to {n}.;{n}\n" for n in range(50)),
        ),
    ],
)
def test_a_file_of_tasks_is_read_once(tmp_path, monkeypatch, name, text):
    (path := tmp_path / name).write_text(text)
    assert ToolEnv([ping], path, right).tasks == ToolEnv([ping], TASKS, right).tasks
    monkeypatch.delattr(task_dicts, "read_rows")
    assert play(ToolEnv([ping], str(path), right), "3")[1] == 1
    assert AgentEnv(asking, path, split="test").tasks


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"question": "A"}\n{"prompt": "B"}', "line 2: it has no question"),
        ('{"question": "A", "id": 1}\n{"question": "B", "id": "1"}', "line 2: the id '1'"),
        ("", "holds no tasks"),
    ],
)
def test_a_bad_row_is_named(tmp_path, text, cause):
    (tmp_path / "tasks.jsonl").write_text(text)
    with pytest.raises(ValueError, match=cause):
        ToolEnv([ping], tmp_path / "tasks.jsonl", right)


def test_a_question_stays_in_its_split_as_the_tasks_change():
    def questions(tasks, split):
        return {task.description for task in ToolEnv([ping], tasks, right, split=split).tasks}

    train, test = questions(TASKS, "train"), questions(TASKS, "test")
    assert not train & test and len(train | test) == 50 and 4 <= len(test) <= 16
    shouted = [{"question": each["question"].upper()} for each in TASKS]
    assert questions(shouted + TASKS[::-1], "test") == test | {*map(str.upper, test)}
    with pytest.raises(ValueError, match="None of the 1 tasks"):
        [questions(TASKS[:1], split) for split in ("train", "test")]


def test_one_file_of_search_questions_is_divided_only_if_asked(tmp_path):
    rows = [{"question": each["question"], "answer": each["gold"]} for each in TASKS]
    (tmp_path / "all.json").write_text(json.dumps(rows))
    (tmp_path / "corpus.jsonl").write_text('{"id": 1, "title": "One", "text": "A number."}')

    def ids(**options):
        files = {"questions": tmp_path / "all.json", "corpus": tmp_path / "corpus.jsonl"}
        env = gymnasium.make("RoleAgent-SearchQA-v0", **files, **options)
        return {task.id for task in env.unwrapped.tasks}

    train, test = ids(test_share=0.3), ids(test_share=0.3, split="test")
    assert test and not train & test and train | test == ids(split="test")
