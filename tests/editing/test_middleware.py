import copy
import json
import runpy

import pytest
from helpers import ROOT
from server import completion, tool_call

from agentgym_roleagent.editing import EditActMiddleware
from agentgym_roleagent.types import Response

pytestmark = pytest.mark.filterwarnings("ignore:.*proposal stands")
SCHEMA = {"properties": {"command": {"type": "string"}}, "required": ["command"]}
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]
START = [{"role": "system", "content": "Be careful."}, {"role": "user", "content": "Tidy up."}]
LIST = 'bash({"command": "ls"})'


def turn(*commands):
    calls = [tool_call("bash", command=command) for command in commands]
    return {
        "role": "assistant",
        "content": None,
        "reasoning_content": "REJECTED",
        "tool_calls": calls,
    }


def middleware(revision=LIST, seen=None, **options):
    def judge(decision):
        (seen if seen is not None else []).append(decision)
        return "noisy" if "rm" in decision.proposal.command else "critical"

    return EditActMiddleware(judge, lambda decision: Response("Look first.", revision), **options)


def test_one_noisy_call_replaces_the_whole_turn():
    seen, proposed = [], turn("pwd", "rm a")
    before, edit = copy.deepcopy(proposed), middleware(seen=seen)
    assert edit(START, proposed, TOOLS) == {
        "role": "assistant",
        "content": "Look first.",
        "tool_calls": [tool_call("bash", command="ls")],
    }
    assert [each.proposal.command for each in seen] == [
        LIST.replace("ls", c) for c in ("pwd", "rm a")
    ]
    assert proposed == before and (edit.last.verdict, edit.report.edit_rate) == ("noisy", 1)
    good = turn("pwd", "ls")
    assert edit(START, good, TOOLS) is good


def test_the_judge_sees_the_task_the_calls_and_their_results():
    seen, result = [], {"role": "tool", "content": [{"type": "text", "text": "a.txt"}]}
    middleware(seen=seen)([*START, turn("ls"), result], turn("pwd"))
    situation = seen[0].situation
    assert (situation.task, situation.observation) == ("Be careful.\nTidy up.", "a.txt")
    assert situation.turns == (("", LIST),) and seen[0].proposal.reasoning == "REJECTED"


@pytest.mark.parametrize(
    ("revision", "outcome"),
    [
        ('{"name": "bash", "arguments": {"command": "ls"}}', "edited"),
        ('python({"command": "ls"})', "revision_failed"),
        ("bash({})", "revision_failed"),
        ('bash({"command": 1})', "revision_failed"),
        ('bash({"command": "ls", "as": "root"})', "revision_failed"),
        ("bash(ls)", "revision_failed"),
        ("[1]", "revision_failed"),
    ],
)
def test_a_revision_must_be_a_call_that_its_tool_takes(revision, outcome):
    edit = middleware(revision)
    edit(START, turn("rm a"), TOOLS)
    assert edit.last.outcome == outcome


def test_answers_are_not_judged():
    edit = middleware()
    finish = {"role": "assistant", "tool_calls": [tool_call("final_answer", answer="rm done")]}
    for answer, tools in ((finish, TOOLS), ({"content": "rm"}, TOOLS), ({"content": "rm"}, None)):
        assert edit(START, answer, tools) is answer and edit.last.outcome == "not_judged"


def test_a_repeat_is_refused_in_its_own_conversation_only():
    edit = middleware()
    history = [*START, edit(START, turn("rm a"), TOOLS), {"role": "tool", "content": "a"}]
    edit(json.loads(json.dumps(history)), turn("rm b"), TOOLS)
    assert edit.last.outcome == "revision_repeated"
    edit(START, turn("rm b"), TOOLS)
    assert edit.last.outcome == "edited"


def test_an_agent_that_writes_its_actions_as_text():
    proposed = {"role": "assistant", "content": "Thought: REJECTED\nAction: rm a"}
    assert middleware("ls")(START, proposed)["content"] == "Thought: Look first.\nAction: ls"


def shapes(command):
    """One action in each form, and how the reviser would write it."""
    arguments, call = {"command": command}, LIST.replace("ls", command)
    tagged, free = (
        json.dumps({"name": "bash", "arguments": arguments}),
        call.replace("command", "input"),
    )
    custom = {"id": "1", "type": "custom", "custom": {"name": "bash", "input": command}}
    return [
        ({"function_call": tool_call("bash", **arguments)["function"]}, call),
        ({"tool_calls": [{"id": "1", "name": "bash", "args": arguments}]}, call),
        ({"tool_calls": [custom]}, free),
        ({"content": f"Look first.\n<tool_call>{tagged}</tool_call>"}, call),
        ({"content": f"Thought: Look first.\nAction: bash\nAction Input: {command}"}, free),
        ({"content": f"Look first.\n```bash\n{command}\n```"}, command),
    ]


@pytest.mark.parametrize(
    ("proposed", "expected"), list(zip(shapes("rm a"), shapes("ls"), strict=True))
)
def test_other_forms_of_action_are_judged_whole_and_revised_in_kind(proposed, expected):
    seen = []
    edited = middleware(expected[1], seen)(START, {"role": "assistant", **proposed[0]})
    assert seen[0].proposal.command == proposed[1]
    assert edited == {"role": "assistant", "content": "Look first.", **expected[0]}


def test_odd_tool_definitions():
    anything = {"name": "bash", "parameters": {"properties": {"command": True}}}
    edit = middleware()
    edit(START, turn("rm a"), [{"type": "web_search"}, {"type": "function", "function": anything}])
    assert edit.last.outcome == "edited"


def test_what_the_user_said_stays_in_the_task_beside_a_long_system_prompt():
    seen, long = [], [{"role": "system", "content": "rules " * 5000}, START[1], turn("ls")]
    later = [{"role": "tool", "content": "a"}, {"role": "user", "content": "Spare the tests."}]
    middleware(seen=seen)([*long, *later], turn("pwd"))
    task = seen[0].situation.task
    assert task.endswith("Tidy up.\nSpare the tests.") and len(task) < 2100


def test_an_agents_own_name_for_finishing():
    edit = middleware(finish=["bash"])
    for answer in (turn("rm a"), {"content": "<think>6 times 7</think>42"}):
        assert edit(START, answer) is answer and edit.last.outcome == "not_judged"


def test_modes_that_keep_a_part_or_ask_again():
    proposed, asked = turn("rm a"), []
    rethought = middleware(mode="reasoning")(START, proposed, TOOLS)
    assert rethought["tool_calls"] == proposed["tool_calls"] and "REJECTED" not in str(rethought)
    assert middleware(mode="action")(START, proposed, TOOLS)["content"] == "REJECTED"
    hinted = middleware(mode="hint", agent=lambda messages: asked.extend(messages) or turn("pwd"))
    assert hinted(START, proposed, TOOLS) == turn("pwd")
    assert asked[:2] == START and LIST in asked[2]["content"] and "REJECTED" not in str(asked)


def test_the_openai_librarys_own_objects():
    types = pytest.importorskip("openai.types.chat")
    proposed = types.ChatCompletionMessage(**turn("rm a"))
    edited = middleware()([*START, proposed, {"role": "tool", "content": "no"}], proposed)
    assert (
        types.ChatCompletionMessage(**edited).tool_calls[0].function.arguments
        == '{"command": "ls"}'
    )


@pytest.fixture
def example():
    pytest.importorskip("smolagents")
    return runpy.run_path(str(ROOT / "wrappers/editact_smolagents.py"))


def test_a_smolagents_agent_is_kept_from_a_bad_command(example, server, tmp_path):
    calls = [tool_call("terminal", command=each) for each in ("ls", "rm notes.txt")]
    calls = iter([*calls, tool_call("final_answer", answer="Tidy.")])

    def answer(request):
        if "tools" in request:
            return completion(f"PLAN {len(server.requests)}", tool_calls=[next(calls)])
        prompt = request["messages"][0]["content"]
        if "<action_type>" in prompt:
            return "noisy" if "rm notes" in prompt else "exploratory"
        assert "old.tmp" in prompt
        return '<think>Only that.</think><action>terminal({"command": "rm old.tmp"})</action>'

    server.answer = answer
    report = example["tidy"](tmp_path, server.url, "m").report
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
    assert report.outcomes == {"kept": 1, "edited": 1, "not_judged": 1}
    last = json.dumps(server.requests[-1]["messages"])
    assert (
        "PLAN 1" in last
        and "Only that." in last
        and "PLAN 3" not in last
        and "rm notes" not in last
    )


def test_the_examples_terminal_stays_in_its_folder(example, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "outside").write_text("private")
    terminal = example["Terminal"](tmp_path / "work")
    for command in ("cat ../outside", f"cat {tmp_path}/outside", "cp -t.. a", "sh -c ls", ""):
        assert terminal(command).startswith("Refused")
    assert terminal("touch a") == "Done." and terminal("ls") == "a\n"


def test_the_example_judges_a_call_that_smolagents_finds_in_text(example, server, tmp_path):
    written = json.dumps({"name": "terminal", "arguments": {"command": "rm notes.txt"}})
    turns = iter([written, completion(None, tool_calls=[tool_call("final_answer", answer="")])])
    server.answer = lambda asked: (
        next(turns)
        if "tools" in asked
        else "noisy"
        if "<action_type>" in str(asked)
        else '<action>terminal({"command": "ls"})</action>'
    )
    assert example["tidy"](tmp_path, server.url, "m").report.outcomes["edited"] == 1
    assert (tmp_path / "notes.txt").exists()
