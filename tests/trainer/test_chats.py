"""`warm_start.chats`."""

import csv
import json

import pytest
import transformers
from helpers import roleagent

import agentgym_roleagent as ra
from agentgym_roleagent.envs import ToolEnv
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.llm.local.model import tiny
from agentgym_roleagent.llm.templates.chat_template import ChatTemplate
from agentgym_roleagent.proxy.recorder import Recorder
from agentgym_roleagent.proxy.recording import Ending, Round
from agentgym_roleagent.report.page.charts import draw_up
from agentgym_roleagent.report.page.survey import survey_episodes
from agentgym_roleagent.response.tool_schemas import definitions
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.runs.reader import read_stored_run
from agentgym_roleagent.settings.training import WarmStartConfig
from agentgym_roleagent.trainers.supervised.chats import chat_samples, load_chats

WORDS = ["red", "old", "low", "oak", "big", "far", "odd", "wet"]
TASKS = [{"question": f"Is the {a} {b} door open?"} for a in WORDS for b in WORDS[:5]]


def knock() -> str:
    return "hollow"


def doors(split="train"):
    return ToolEnv([knock], TASKS, lambda task, answer: answer == "yes", split=split, max_steps=3)


TOOLS = doors().tool_schemas


def chat(question):
    call = {"id": "k1", "type": "function", "function": {"name": "knock", "arguments": "{}"}}
    messages = [
        {"role": "user", "content": question},
        {"role": "assistant", "content": None, "reasoning_content": "Try.", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "k1", "content": "hollow"},
        {"role": "assistant", "content": "yes"},
    ]
    return {"messages": messages, "tools": TOOLS}


def written(path, records):
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path


def loaded(path, **settings):
    settings = WarmStartConfig.read({"steps": 1, "chats": path, **settings})
    return load_chats(settings, Suite({}))


def test_logs_teach_an_agent_with_no_expert_and_never_its_held_out_tasks(tmp_path):
    logs = written(tmp_path / "chats.jsonl", [chat(task["question"]) for task in TASKS])
    recipe = {
        "iterations": 0,
        "model": {"name": "tiny", "tiny_width": 32},
        "warm_start": {"chats": logs, "steps": 80, "batch_size": 4, "learning_rate": 0.01},
        "rollout": {"tasks": 2, "max_new_tokens": 40},
    }
    run, tested = tmp_path / "run", len(doors("test").tasks)
    with pytest.warns(UserWarning, match=f"{tested} chats ask the question of a held-out task"):
        summary = ra.train(recipe, run, env=doors, eval_env={"split": "test"}, quiet=True)
    assert summary["success_before"] == 1
    first = next(read_episodes(run / "episodes/eval-00000.jsonl")).steps[0].response
    assert (first.reasoning, first.command) == ("Try.", "knock({})")
    start, *_, end = map(json.loads, (run / "warm_start.jsonl").read_text().splitlines())
    assert end["held_out_loss"] < start["held_out_loss"] / 10 and end["batch"] == 80
    stored = read_stored_run(run)
    chart = draw_up(stored, survey_episodes(stored))["learning"][-1]
    assert chart.series["Held out"][80] == end["held_out_loss"]


def test_the_chats_of_one_question_are_held_out_together(tmp_path):
    logs = written(tmp_path / "chats.jsonl", [chat(task["question"]) for task in TASKS * 2])
    chats = loaded(logs, held_out=0.25)
    training, held_out = (
        {each.question for each in side} for side in (chats.training, chats.held_out)
    )
    assert (len(training), len(held_out), len(chats.held_out)) == (30, 10, 20)
    assert not training & held_out and not loaded(logs, held_out=0).held_out


def taught(template, one):
    return [template.decode(row.token_ids) for row in chat_samples(template, one)]


@pytest.fixture(scope="module")
def template():
    return ChatTemplate(tiny.build_tiny(["yes"], seed=0)[1])


@pytest.mark.parametrize(("on", "off"), [(1, 0), (None, 0.0), ("1", "0"), (True, "FALSE")])
def test_only_the_assistants_weighted_turns_are_taught(tmp_path, template, on, off):
    record = chat("Open?")
    record["messages"][3]["weight"] = on
    [whole] = loaded(written(tmp_path / "a.jsonl", [record])).training
    call = '<think>Try.</think><tool_call>{"name": "knock", "arguments": {}}</tool_call><end>'
    assert taught(template, whole) == [call, "yes<end>"]
    record["messages"][1]["weight"] = off
    [part] = loaded(written(tmp_path / "b.jsonl", [record])).training
    assert taught(template, part) == ["yes<end>"]


def test_a_table_with_a_title_gives_the_same_chats(tmp_path):
    record = chat("Open?")
    with (tmp_path / "chats.csv").open("w", newline="") as file:
        rows = [["Support logs"], [], ["Messages", "Tools"], map(json.dumps, record.values())]
        csv.writer(file, delimiter=";").writerows(rows)
    assert loaded(tmp_path / "chats.csv") == loaded(written(tmp_path / "a.jsonl", [record]))


def test_the_proxys_recordings_teach_the_same_unless_they_were_lost(tmp_path, template):
    recorder = Recorder(tmp_path / "recorded/episodes.jsonl")
    with recorder.recording():
        for name in ("Open?", "Lost?"):
            messages = chat(name)["messages"]
            for at in (1, 3):
                recorder.add(
                    name, Round(messages[:at], definitions(TOOLS), messages[at], False, None, [])
                )
        recorder.end("Lost?", Ending(success=False))
    [logged] = loaded(written(tmp_path / "a.jsonl", [chat("Open?")])).training
    for path in (recorder.file, recorder.file.parent):
        [recorded] = loaded(path).training
        assert chat_samples(template, recorded) == chat_samples(template, logged)


@pytest.mark.extras
def test_the_tokens_are_those_of_a_real_template(tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    template, record = ChatTemplate(tokenizer), chat("Open?")
    del record["messages"][1]["reasoning_content"]
    [one] = loaded(written(tmp_path / "a.jsonl", [record])).training
    last = chat_samples(template, one)[-1]
    record["messages"][1]["tool_calls"][0]["function"]["arguments"] = {}
    whole = tokenizer.apply_chat_template(record["messages"], tools=TOOLS, tokenize=False)
    assert template.decode(last.prompt_ids + last.token_ids) == whole.rstrip()


BAD_CALL = {"role": "assistant", "tool_calls": [{"function": {"name": "a", "arguments": "{"}}]}
HALF = {"role": "assistant", "content": "yes", "weight": 0.5}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"messages": [', ""),
        ('{"prompt": "Hi."}', "it has no messages"),
        ('{"messages": ["Hi."]}', "list of objects"),
        ('{"messages": [{"role": "robot", "content": "Hi."}]}', "message 1 has the role 'robot'"),
        ('{"messages": [{"role": "user", "content": 3}]}', "neither text nor"),
        ('{"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}', "image_url"),
        ('{"messages": [{"role": "assistant", "tool_calls": [1]}]}', "malformed"),
        (json.dumps({"messages": [BAD_CALL]}), "not a JSON object"),
        ('{"messages": [{"role": "assistant", "tool_calls": [{"name": null}]}]}', "has no name"),
        (json.dumps({"messages": [*chat("Open?")["messages"][:3], HALF]}), "4 has the weight 0.5"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, cause):
    (path := tmp_path / "chats.jsonl").write_text(f"{json.dumps(chat('Open?'))}\n\n{line}")
    with pytest.raises(ValueError, match=f"chats.jsonl, line 3: .*{cause}"):
        loaded(path)


def test_chats_that_would_not_be_used_are_refused(tmp_path):
    for setting, cause in (("warm_start.steps=0", "steps is 0"), ("warm_start.slips=0.1", "slips")):
        assert cause in roleagent("train", "warm_start.chats=a", setting, "--out", tmp_path, code=1)


def test_with_no_env_a_run_only_imitates(tmp_path):
    logs = written(tmp_path / "chats.jsonl", [chat(task["question"]) for task in TASKS])
    imitation = {"chats": logs, "steps": 80, "batch_size": 4, "learning_rate": 0.01}
    recipe = {"iterations": 0, "model": {"name": "tiny", "tiny_width": 32}, "warm_start": imitation}
    run = tmp_path / "run"
    assert ra.train(recipe, run, quiet=True)["held_out_loss"] < 0.1
    summary = ra.evaluate(run, tmp_path / "scored", env=doors, tasks=5, quiet=True)
    assert summary["conditions"]["judge-off"]["success"] == 1
    roleagent("report", run)
    roleagent("export", run, "--out", tmp_path / "out")
    assert "held-out chats is 0.0" in (tmp_path / "out/README.md").read_text()
