"""Each family's markers for reasoning and tool calls, as every reader of replies sees them."""

import gc
import json
import time

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from agentgym_roleagent.editing import EditActMiddleware
from agentgym_roleagent.response import parse_response
from agentgym_roleagent.response.actions import find_calls
from agentgym_roleagent.response.parsing import answer_in_reasoning
from agentgym_roleagent.response.tool_calls import read_call, rewrite_calls
from agentgym_roleagent.response.tool_schemas import definitions
from agentgym_roleagent.roles import quoting
from agentgym_roleagent.roles.judge import read_verdict
from agentgym_roleagent.types import Response

pytestmark = pytest.mark.filterwarnings("ignore:.*proposal stands")
FINAL = "<|start|>assistant<|channel|>final<|message|>"
REASONING = [
    ("<think>", "</think>"),
    ("<thought>", "</thought>"),
    ("<seed:think>", "</seed:think>"),
    ("[THINK]", "[/THINK]"),
    ("<|begin_of_thought|>", "<|end_of_thought|><|begin_of_solution|>"),
    ("◁think▷", "◁/think▷"),
    ("<|START_THINKING|>", "<|END_THINKING|><|START_RESPONSE|>"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", f"<|end|>{FINAL}"),
    (" to=self<|message|>", "<|eom|><|start|>assistant to=user<|message|>"),
    ("<|content_thinking|>", "<|end_message|><|message_model|><|content_text|>"),
    ("analysis", "assistantfinal"),
    ("Here is my thought process:", "Here is my response:"),
    ("> think: ", "\n"),
]
JSON = '{"name": "run", "arguments": {"cmd": "rm", "n": 3}}'
ARGUMENTS = '{"cmd": "rm", "n": 3}'
QWEN = (
    "<function=run>\n<parameter=cmd>\nrm\n</parameter>\n<parameter=n>\n3\n</parameter>\n</function>"
)
BAR = "\N{FULLWIDTH VERTICAL LINE}"
CALLS = [
    f"<tool_call>\n{JSON}\n</tool_call>",
    f"<tool_call>{JSON}",
    f"<TOOLCALL>[{JSON}]</TOOLCALL>",
    f"<tool_calls>[{JSON}]</tool_calls>",
    f"<|action_start|><|plugin|>{JSON}<|action_end|>",
    f"<tool_call>\n{QWEN}\n</tool_call>",
    f"<seed:tool_call>{QWEN}</seed:tool_call>",
    QWEN,
    f"<function=run>{ARGUMENTS}</function>",
    "<tool_call>run\n<arg_key>cmd</arg_key>\n<arg_value>rm</arg_value>"
    "<arg_key>n</arg_key><arg_value>3</arg_value></tool_call>",
    '<|DSML| calls>\n<|DSML| invoke name="run">\n<|DSML| parameter name="cmd" string="true">rm'
    '</|DSML| parameter>\n<|DSML| parameter name="n" string="false">3</|DSML| parameter>\n'
    "</|DSML| invoke>\n</|DSML| calls>".replace("|", BAR),
    f"[TOOL_CALLS]run[ARGS]{ARGUMENTS}",
    f"[TOOL_CALLS] [{JSON}]",
    f"<|tool▁calls▁begin|><|tool▁call▁begin|>function<|tool▁sep|>run\n```json\n{ARGUMENTS}\n```"
    "<|tool▁call▁end|><|tool▁calls▁end|>".replace("|", BAR),
    "<|tool_calls_section_begin|><|tool_call_begin|>functions.run:0<|tool_call_argument_begin|>"
    f"{ARGUMENTS}<|tool_call_end|><|tool_calls_section_end|>",
    '<|tool_call>call:run{cmd:<|"|>rm<|"|>,n:3}<tool_call|>',
    f"<|channel|>commentary to=functions.run <|constrain|>json<|message|>{ARGUMENTS}<|call|>",
    f"to=functions.run<|channel|>commentary json<|message|>{ARGUMENTS}",
    f'<|START_ACTION|>[{{"tool_name": "run", "parameters": {ARGUMENTS}}}]<|END_ACTION|>',
    "<|tool_call_start|>[run(cmd='rm', n=3)]<|tool_call_end|>",
    '<function_calls>run(cmd="rm", n=3)</function_calls>',
    "<|python_tag|>" + JSON.replace("arguments", "parameters"),
    JSON,
    "[run(cmd='rm', n=3)]",
    f"```json\n{JSON}\n```",
    f"```xml\n<tool_call>{JSON}</tool_call>\n```",
    "```tool_code\nrun(cmd='rm', n=3)\n```",
    f"Action: run\nAction Input: {ARGUMENTS}",
]
SCHEMA = {"properties": {"cmd": {"type": "string"}, "n": {"type": "integer"}}}
TOOLS = [{"type": "function", "function": {"name": "run", "parameters": SCHEMA}}]
CALL = ("run", {"cmd": "rm", "n": 3})
START = [{"role": "user", "content": "Go."}]


def judged(content, tools=TOOLS, **fields):
    seen = []
    edit = EditActMiddleware(lambda decision: seen.append(decision.proposal) or "critical")
    edit(START, {"role": "assistant", "content": content, **fields}, tools)
    return seen


@pytest.mark.parametrize(("opening", "closing"), REASONING)
@pytest.mark.parametrize("answer", ["<action>look</action>", "Action: look", "look"])
def test_an_action_that_is_only_considered_is_never_played(opening, closing, answer):
    thought = "Maybe <action>help</action>. Action: wait"
    reply = opening + thought + closing + answer
    assert parse_response(reply) == Response(thought, "look")
    for end in range(len(opening), len(reply)):
        assert parse_response(reply[:end], cut_off=True).command == ""
    assert not judged(f"{opening}Maybe {CALLS[0].replace(chr(10), '')}{closing}Done.")
    assert read_verdict(f"{opening}<action_type>noisy</action_type>{closing}critical") == "critical"


@pytest.mark.parametrize(
    ("reply", "command"),
    [
        ("<think>Use <think></think>, so <action>help</action>.</think>look", "look"),
        ("Thought: not <action>help</action>.\nAction: look", "look"),
        ("Thought: so <action>look</action>", "look"),
        ("Here's my thought process:\n1. I need a pen.\n\nAction: look", "look"),
        ("Think: I need a pen. <action>look</action>", "look"),
        ("I put my reasoning in <reasoning> tags.\n<action>look</action>\nThat is all.", "look"),
        ("<thought>I need a pen.\nAction: look", "look"),
        ("<action>grep '</think>' log</action>", "grep '</think>' log"),
        ("<action>echo <thought>hi</thought> > a</action>", "echo <thought>hi</thought> > a"),
        ("<think>a</think><action>look</action></think>", "look"),
        ("I expect <predict>x</predict></think>look", "look"),
        ("Action: look\nObservation: x\n<answer>Paris</answer>", "look"),
        ("look\nObservation: dark", "look"),
        ("Action: look\nAction Input: none", "look"),
        ("I use <tool_call> tags.\nAction: look", "look"),
        ('<tool_call>{"name": "ls", "argu', ""),
        ("<tool_call><function=run><parameter=cmd>rm -r /tm", ""),
    ],
)
def test_further_replies(reply, command):
    assert parse_response(reply) == Response(
        parse_response(reply).reasoning, command, (), bool(command)
    )


@pytest.mark.parametrize("written", CALLS)
@pytest.mark.parametrize("before", ["", "I will check. ", "<think>I will check.</think>\n"])
def test_a_call_is_read_alike_by_all(written, before):
    needs_a_line = before and written.startswith(("```", "Action"))
    reply = before + ("\n" if needs_a_line else "") + written
    for text in (reply, f"{reply}\nObservation: gone\n{written.replace('3', '4')}"):
        assert read_call(parse_response(text).command) == CALL
        first, *invented = judged(text)
        assert first == Response("I will check." if before else "", f"run({ARGUMENTS})")
        assert len(invented) == (text != reply)


@pytest.mark.parametrize("written", CALLS)
def test_a_call_is_revised_in_its_own_form(written):
    revision = Response("Look first.", 'run({"cmd": "ls", "n": 3})')
    edit = EditActMiddleware(lambda decision: "noisy", lambda decision: revision)
    content = edit(START, {"role": "assistant", "content": written}, TOOLS)["content"]
    new = content.removeprefix("Thought: ").removeprefix("Look first.\n")

    def spelling(text):
        return "".join(text.replace("'", '"').split())

    assert spelling(new) == spelling(written.replace("rm", "ls"))


@pytest.mark.parametrize("written", CALLS[:-1])
@given(st.text("ab1 é\"'\\{}[](),:.", max_size=12), st.integers())
def test_any_arguments_survive_each_form(written, text, number):
    tools, call = definitions(TOOLS), ("run", {"cmd": text, "n": number})
    rewritten = rewrite_calls(written, find_calls(written, tools)[0], [call])
    assert [block.calls for block in find_calls(rewritten, tools)] == [(call,)]
    assert read_call(parse_response(rewritten).command, tools) == call


def test_what_only_looks_like_a_call_is_an_answer():
    other = json.dumps({"name": "Ann", "parameters": {}})
    for answer in (other, '{"name": "run"}', f"I might send {JSON} but will not.", "Use run(x)."):
        assert not judged(answer)
    assert len(judged(None, reasoning_content=CALLS[0])) == 1
    fenced = "```bash\nls\n```\nObservation: a\n```bash\nrm a\n```"
    assert judged(fenced, None) == [Response("", "ls"), Response("", "rm a")]


PIECES = [
    *(marker for pair in REASONING for marker in pair),
    *(call[:length] for call in CALLS for length in (14, 40)),
    *("<action>", "</action>", "<predict>", "</predict>", "<search>", "<information>", "Action:"),
    *("Thought:", "Observation:", "Action Input:", "```bash\n", "```", "</tool_call>", ". a("),
    *("\n", " ", "<", "{", "[", '{"', '"', "\\", "*", "a", "(", "> ", "<parameter=a>", "a(b=1)\n"),
]


def read_in_every_way(reply):
    for cut_off in (False, True):
        response = parse_response(reply, cut_off=cut_off)
        assert response.format_ok == bool(response.command)
    for tools in (TOOLS, None):
        EditActMiddleware()(START, {"role": "assistant", "content": reply}, tools)
    read_verdict(reply), read_call(reply), quoting.defang(reply), answer_in_reasoning(reply)


@given(st.lists(st.sampled_from([*PIECES, *CALLS]) | st.text(max_size=3), max_size=12).map("".join))
def test_any_text_can_be_read(reply):
    read_in_every_way(reply)


def assert_linear(start, piece):
    def seconds(length):
        reply = start + piece * (length // len(piece)) + "x"
        gc.disable()
        try:
            began = time.thread_time()
            read_in_every_way(reply)
            return time.thread_time() - began
        finally:
            gc.enable()

    # A square law would take 400 times as long.
    assert any(seconds(20_000) < 80 * seconds(1000) + 0.05 for _ in range(3))


@pytest.mark.parametrize("piece", sorted(set(PIECES)))
def test_a_repeated_piece_takes_linear_time(piece):
    assert_linear("", piece)


@settings(phases=[Phase.generate])
@given(st.sampled_from(PIECES), st.lists(st.sampled_from(PIECES), min_size=1, max_size=2))
def test_mixed_pieces_take_linear_time(start, pieces):
    assert_linear(start, "".join(pieces))
