"""The middleware passes on no command that it has not judged."""

import pytest
from server import tool_call

from agentgym_roleagent.editing import EditActMiddleware

ASKED = [{"role": "user", "content": "Tidy up."}]
CALL = '<tool_call>{"name": "sh", "arguments": {"line": "%s"}}</tool_call>'


def judged(turn):
    seen = []
    edit = EditActMiddleware(lambda decision: seen.append(decision.proposal.command) or "critical")
    turn = {"role": "assistant", "content": turn} if isinstance(turn, str) else turn
    assert edit(ASKED, turn) is turn
    return "\n".join(seen)


@pytest.mark.parametrize(
    "turn",
    [
        "```bash\nfirst\n```\nObservation: ok\n```bash\nsecond\n```",
        "```Bash\r\nfirst\r\n```\nThen:\n```\nsecond\n```",
        "Run ```zsh\nfirst\n``` and ```python3\nsecond\n```",
        "<action>first</action>\n<action>second</action>",
        "Action: first\nObservation: ok\nAction: second",
        "Action: sh\nAction Input: first\nObservation: ok\nAction: sh\nAction Input: second",
        CALL % "first" + "<tool_response>ok</tool_response>" + CALL % "second",
        "<action>first</action>\n```bash\nsecond\n```",
        {"role": "assistant", "content": CALL % "second", "tool_calls": [tool_call("first")]},
        [
            {"type": "function_call", "call_id": "1", "name": "first", "arguments": "{}"},
            {"type": "local_shell_call", "call_id": "2", "action": {"command": ["second"]}},
        ],
    ],
)
def test_both_commands_are_judged(turn):
    seen = judged(turn)
    assert seen.count("first") == seen.count("second") == 1


@pytest.mark.parametrize(
    "command", ["finish(); rm -r x", "submit()\nos.remove('x')", "<answer>4</answer> rm -r x"]
)
def test_no_command_hides_behind_a_finish(command):
    assert "x" in judged(f"<action>{command}</action>")
    assert judged('<action>finish("It is (probably) done; bye")</action>') == ""
