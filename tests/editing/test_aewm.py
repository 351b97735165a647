"""The requests that AEWM's published model gets. The layouts are those of its released code."""

import json

import pytest
from helpers import roleagent
from server import completion, tool_call

from agentgym_roleagent.editing import AEWM, EditActMiddleware
from agentgym_roleagent.episodes import read_episodes

pytestmark = pytest.mark.filterwarnings("ignore:.*proposal stands")
NOISY = "<think>Not critical.</think>\n\n<action_type>\nnoisy\n</action_type>"
TOOLS = [{"type": "function", "function": {"name": name}} for name in ("bash", "mail", "finish")]
HISTORY = [
    {"role": "system", "content": "Hidden."},
    {"role": "user", "content": " Tidy up. "},
    {
        "role": "assistant",
        "content": None,
        "reasoning_content": " See. ",
        "tool_calls": [tool_call("bash", timeout=5, command="ls é")],
    },
    {"role": "tool", "tool_call_id": "call-1", "content": "a\n"},
]
TURN = {
    "role": "assistant",
    "content": "<think>Clean.</think>Now.",
    "tool_calls": [tool_call("bash", command="rm a"), tool_call("bash", command="pwd")],
}


def serve(server, prompts, revision, **connection):
    server.answer = lambda request: revision if "tools" in request else NOISY
    aewm = AEWM(server.url, "aewm", prompts, **connection)
    return EditActMiddleware(aewm.judge, aewm.revise, domain=aewm.domain)


def revising(name, **arguments):
    return completion(None, reasoning_content="Better.", tool_calls=[tool_call(name, **arguments)])


def settings(request):
    others = ("model", "messages", "tools", "path", "client", "headers")
    return {key: value for key, value in request.items() if key not in others}


@pytest.mark.parametrize(
    ("name", "forced"), [("terminal", {}), ("swe", {"tool_choice": "required"})]
)
def test_the_layouts_and_settings_for_code(server, aewm_prompts, name, forced):
    edit = serve(server, aewm_prompts / f"{name}.py", revising("execute_bash", command="df"))
    turn = edit(HISTORY, TURN, TOOLS)
    assert (turn["content"], turn["tool_calls"]) == ("Better.", [tool_call("bash", command="df")])
    _, second, revision = server.requests
    assert second["messages"][0] == {"role": "system", "content": "JUDGE"}
    assert second["messages"][1]["content"].split("\n") == [
        "PAST",
        "[message_index=1 role=user]",
        "user_content: Tidy up.",
        "",
        "[message_index=2 role=assistant]",
        "assistant_reasoning: See.",
        "tool_calls:",
        '- bash({"command": "ls é", "timeout": 5})',
        "",
        "[message_index=3 role=tool name=bash tool_call_id=call-1]",
        "tool_observation: a",
        "NOW",
        "[message_index=4 role=assistant]",
        "agent_thought: Clean.",
        "assistant_content: Now.",
        "selected_tool_call:",
        '- bash({"command": "pwd"})',
        "sibling_tool_calls:",
        '- bash({"command": "rm a"})',
    ]
    assert revision["messages"][0]["content"] == "REVISE"
    assert revision["messages"][1]["content"].split("\n") == [
        "<current_history>",
        "[message_index=1 role=user]",
        "user_content:  Tidy up. ",
        "",
        "[message_index=2 role=assistant]",
        "assistant_reasoning: See.",
        "tool_calls:",
        '- execute_bash({"timeout": 5, "command": "ls é"})',
        "",
        "[message_index=3 role=tool name=execute_bash tool_call_id=call-1]",
        "tool_observation: a",
        "",
        "</current_history>",
        "",
        "<current_action>",
        "[message_index=4 role=assistant]",
        "assistant_reasoning: Clean.",
        "assistant_content: Now.",
        "tool_calls:",
        '- execute_bash({"command": "rm a"})',
        '- execute_bash({"command": "pwd"})',
        "</current_action>",
    ]
    assert revision["tools"] == [TOOLS[0], TOOLS[2]]
    assert settings(second) == {"temperature": 1, "max_tokens": 8192}
    assert settings(revision) == {"temperature": 1, "max_tokens": 32768, **forced}
    assert edit.last.tokens == 39

    edit([*HISTORY, turn, HISTORY[-1]], TURN, TOOLS)
    assert (
        "assistant_reasoning: Better.\ntool_calls" in server.requests[3]["messages"][1]["content"]
    )


def test_a_search_turn_is_judged_whole(server, aewm_prompts):
    edit = serve(server, aewm_prompts / "search.py", revising("web_search", query="c"))
    calls = [tool_call("search_api", query=each) for each in "ab"]
    turn = edit(HISTORY[:2], {"role": "assistant", "content": None, "tool_calls": calls})
    assert turn["tool_calls"] == [tool_call("search_api", query="c")]
    verdict, revision = server.requests
    rest = (
        "history>\n[message_index=1 role=user]\nuser_content:  Tidy up. \n</{}history>\n\n"
        "<current_action>\n[message_index=2 role=assistant]\ntool_calls:\n"
        '- search_api({{"query": "a"}})\n- search_api({{"query": "b"}})\n</current_action>'
    )
    assert verdict["messages"][1]["content"] == "Rate.\n\n<" + rest.format("")
    assert revision["messages"][1]["content"] == "Redo.\n\n<current_" + rest.format("current_")
    sampling = {"temperature": 1, "top_p": 0.95, "presence_penalty": 1.5, "top_k": 20, "min_p": 0}
    sampling |= {"repetition_penalty": 1, "enable_thinking": True}
    assert settings(verdict) == {**sampling, "max_tokens": 1024}
    assert settings(revision) == {**sampling, "max_tokens": 10240}


SWALLOWED = "Better.\n<tool_call>\n<function=execute_bash>\n<parameter=command>\ndf\n</parameter>"


@pytest.mark.parametrize(
    ("revision", "tries", "content"),
    [
        (revising("execute_bash", command="df"), 1, "Better.\n```bash\ndf\n```"),
        (
            completion("", reasoning_content=f"{SWALLOWED}\n</function>\n</tool_call>"),
            1,
            "Better.\n```bash\ndf\n```",
        ),
        (completion(""), 3, None),
        (completion("I cannot."), 1, None),
        (revising("mail", command="df"), 1, None),
        (completion(None, tool_calls=TURN["tool_calls"]), 1, None),
    ],
)
def test_revisions_for_an_agent_that_writes_code(server, aewm_prompts, revision, tries, content):
    edit = serve(server, aewm_prompts / "terminal.py", revision, extra_body={"max_tokens": 99})
    proposed = {"role": "assistant", "content": "Clean.\n```bash\nrm a\n```"}
    turn = edit([HISTORY[1], proposed, {"role": "user", "content": "Done."}], proposed)
    assert turn["content"] == (content or proposed["content"])
    assert [each["max_tokens"] for each in server.requests] == [99] * (1 + tries)
    assert (
        '- bash({"command": "rm a"})\n\n[message_index=2 role=tool name=bash]\ntool_observation'
        in server.requests[0]["messages"][1]["content"]
    )


def test_eval_asks_it_in_the_search_env(server, aewm_prompts, tmp_path):
    def answer(request):
        if request["model"] == "agent":
            return "<search>anything</search>"
        return revising("search_api", query="better") if "tools" in request else NOISY

    server.answer = answer
    env = ["id=RoleAgent-SearchQA-v0", "max_episode_steps=2", "--tasks", 1, "--no-judge-off"]
    judge = ["--judge", "aewm", "--judge-url", server.url]
    judge += ["--judge-prompts", aewm_prompts / "search.py"]
    roleagent("eval", "agent", *env, "--base-url", server.url, *judge, "--out", tmp_path / "e")
    [episode] = read_episodes(tmp_path / "e/episodes/judge-on.jsonl")
    assert episode.steps[0].response.command == "<search>better</search>"
    shown = '- search_api({"query": "better"})\n\n[message_index=3 role=tool]\ntool_observation: '
    assert shown in server.requests[-1]["messages"][1]["content"]


@pytest.mark.parametrize(
    ("changed", "text", "given", "cause"),
    [
        ("mine.py", "", "mine.py", "search.py, terminal.py or swe.py"),
        ("swe.py", "JUDGE_SYSTEM_PROMPT = f()", "swe.py", "does not set JUDGE_SYSTEM_PROMPT"),
        ("swe.py", "<html>", "swe.py", "cannot be read as Python"),
        ("../agent.py", "", "search.py", "whole clone"),
    ],
)
def test_a_wrong_file_of_prompts_is_named(server, aewm_prompts, changed, text, given, cause):
    (aewm_prompts / changed).write_text(text)
    with pytest.raises(ValueError, match=cause):
        AEWM(server.url, "aewm", aewm_prompts / given)


def test_the_benchmark_can_be_scored_with_its_own_settings(server, tmp_path):
    server.answer = lambda request: NOISY
    cases = tmp_path / "cases.jsonl"
    cases.write_text(json.dumps({"messages": HISTORY[:2], "gold_action_type": "noisy"}))
    flags = ["--temperature", 1, "--max-new-tokens", 8192, "--timeout", 600]
    roleagent("judge", "eval", cases, "--judge", "aewm", "--base-url", server.url, *flags)
    assert settings(server.requests[0]) == {"temperature": 1, "max_tokens": 8192}
