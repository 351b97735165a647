"""The middleware on the Responses API's items and Anthropic's blocks, as their SDKs type them."""

import pytest
from pydantic import TypeAdapter

from agentgym_roleagent.editing import EditActMiddleware
from agentgym_roleagent.types import Response

pytestmark = pytest.mark.filterwarnings("ignore:.*proposal stands")
SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}, "required": ["command"]}
LIST, PWD = 'bash({"command": "ls"})', 'bash({"command": "pwd"})'
ASKED = {"role": "user", "content": "Tidy up."}


def middleware(revision=LIST):
    def judge(decision):
        edit.seen = decision
        return "noisy" if "rm" in decision.proposal.command else "critical"

    edit = EditActMiddleware(judge, lambda decision: Response("Look first.", revision))
    return edit


def check(kind, values):
    """As a list of `kind`, with no field lost or unknown."""
    adapter = TypeAdapter(list[kind])
    typed = adapter.validate_python(values)
    assert adapter.dump_python(typed, exclude_unset=True, warnings=False) == values
    return typed


@pytest.fixture
def responses():
    return pytest.importorskip("openai.types.responses")


def message_item(text):
    content = [{"type": "output_text", "text": text, "annotations": []}]
    fields = {"id": "msg_1", "role": "assistant", "status": "completed"}
    return {"type": "message", **fields, "content": content}


def output(responses, *commands):
    thought = {
        "type": "reasoning",
        "id": "rs_1",
        "summary": [{"type": "summary_text", "text": "Hm."}],
    }
    calls = [
        {"type": "function_call", "id": "fc_1", "call_id": f"call_{number}", "name": "bash"}
        | {"arguments": f'{{"command": "{command}"}}'}
        for number, command in enumerate(commands)
    ]
    return check(responses.ResponseOutputItem, [thought, message_item("Now."), *calls])


def test_output_items_are_read_and_written(responses):
    tools = [responses.FunctionTool(type="function", name="bash", parameters=SCHEMA, strict=False)]
    result = {"type": "function_call_output", "call_id": "call_0", "output": "/home"}
    history, edit = [ASKED, *output(responses, "pwd"), result], middleware()
    good = output(responses, "df")
    assert edit(history, good, tools) is good
    situation = edit.seen.situation
    assert (situation.task, situation.turns) == ("Tidy up.", (("", PWD),))
    assert (situation.observation, edit.seen.proposal.reasoning) == ("/home", "Hm.\nNow.")

    edited = edit(history, output(responses, "df", "rm a"), tools)
    message, call = check(responses.ResponseOutputItem, edited)
    assert (message.content[0].text, call.arguments) == ("Look first.", '{"command": "ls"}')
    assert (call.call_id, call.id) == ("call_0", None)
    check(responses.ResponseFunctionToolCallParam, edited[1:])
    edit([*history, *edited, result], output(responses, "rm a"), tools)
    assert edit.last.outcome == "revision_repeated"
    misfit = middleware('bash({"command": 1})')
    misfit(history, output(responses, "rm a"), tools)
    assert misfit.last.outcome == "revision_failed"


def test_a_whole_response_a_lone_item_and_plain_input(responses):
    items, edit = output(responses, "rm a"), middleware()
    whole = responses.Response.model_construct(id="resp_1", output=items)
    edited = edit("Tidy up.", whole)
    assert edit.seen.situation.task == "Tidy up." and edited["id"] == "resp_1"
    assert edit("Tidy up.", items[-1]) == edited["output"][-1]
    assert edited["output"][-1]["arguments"] == '{"command": "ls"}'


def test_items_with_a_custom_tool_or_a_written_action(responses):
    call = {"type": "custom_tool_call", "call_id": "c", "name": "sh", "input": "rm a"}
    edited = middleware('sh({"input": "ls"})')([ASKED], [call])
    assert check(responses.ResponseOutputItem, edited) and edited[-1] == {**call, "input": "ls"}
    edited = middleware("ls")([ASKED], [message_item("<action>rm a</action>")])
    [message] = check(responses.ResponseOutputItem, edited)
    assert message.content[0].text == "<think>Look first.</think><action>ls</action>"


@pytest.mark.parametrize("form", ["message", "dict", "blocks"])
def test_anthropics_blocks_are_read_and_written(form):
    types = pytest.importorskip("anthropic.types")

    def message(command):
        content = [
            {"type": "thinking", "thinking": "Hm.", "signature": "s"},
            {"type": "redacted_thinking", "data": "d"},
            {"type": "text", "text": "Now."},
            {"type": "tool_use", "id": "toolu_1", "name": "bash", "input": {"command": command}},
        ]
        usage = {"input_tokens": 1, "output_tokens": 1}
        return types.Message(
            id="m", type="message", role="assistant", model="m", content=content, usage=usage
        )

    def turn(command):
        whole = message(command)
        as_dict = {"role": "assistant", "content": whole.content}
        return {"message": whole, "dict": as_dict, "blocks": whole.content}[form]

    tools = [types.ToolParam(name="bash", input_schema=SCHEMA)]
    result = types.ToolResultBlockParam(
        type="tool_result", tool_use_id="toolu_1", content=[{"type": "text", "text": "/home"}]
    )
    history = [ASKED, {"role": "assistant", "content": message("pwd").content}]
    history.append({"role": "user", "content": [result, {"type": "text", "text": "Be quick."}]})
    edit, good = middleware(), turn("df")
    assert edit(history, good, tools) is good
    situation = edit.seen.situation
    assert (situation.task, situation.turns) == ("Tidy up.\nBe quick.", (("", PWD),))
    assert (situation.observation, edit.seen.proposal.reasoning) == ("/home", "Hm.\nNow.")

    edited = edit(history, turn("rm a"), tools)
    blocks = edited if form == "blocks" else edited["content"]
    assert form == "blocks" or edited == {"role": "assistant", "content": blocks}
    text, use = check(types.ContentBlock, blocks)
    assert (text.text, use.id, use.input) == ("Look first.", "toolu_1", {"command": "ls"})
    check(types.TextBlockParam | types.ToolUseBlockParam, blocks)
    misfit = middleware('bash({"command": 1})')
    misfit(history, turn("rm a"), tools)
    assert misfit.last.outcome == "revision_failed"
