import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgym_roleagent.response import parse_response
from agentgym_roleagent.types import Response

words = st.text("abcé 12", min_size=1).map(str.strip).filter(bool)


@pytest.mark.parametrize(
    ("reply", "command"),
    [
        ("<Action>\n go to desk 1 \n</ACTION>", "go to desk 1"),
        ("<action>one</action><action>two</action>", "one"),
        ("<think>Not <action>this</action>.</think><action>that</action>", "that"),
        ("I put it in <action> tags: <action>look</action>", "look"),
        ("Not <action>this</action>.</think><action>that</action>", "that"),
        ("<think>Left open. <action>look</action>", "look"),
        ("<action>\naction_choice: 'open safe 1'\naction_parameters: {}\n</action>", "open safe 1"),
        ("<action>Action : click[< prev]</action>", "click[< prev]"),
        ("<action>cd src\nls > files</action>", "cd src\nls > files"),
        ("<action>'a' or 'b'</action>", "'a' or 'b'"),
        ("Thought: hm.\nAction: look\nObservation: a desk\nAction: wait", "look"),
        ("Thought 2: hm.\r\nAction 2: Search[Paris]\r\n", "Search[Paris]"),
        ("**Action:** `look`", "look"),
        ("Action:\nlook", "look"),
        ("> think: first the desk\n> go to desk 1", "go to desk 1"),
        (" put mug 1 in/on desk 1\n", "put mug 1 in/on desk 1"),
        ("search[red shoes, size 9, price < 60.00]", "search[red shoes, size 9, price < 60.00]"),
        ("<think>Easy.</think> <answer> Paris </answer>", "<answer> Paris </answer>"),
        ("look<predict>You see a", "look"),
        ("I saw:\n> The drawer 1 is closed.\nAction: open drawer 1", "open drawer 1"),
        ("Action:\n```text\ngo to desk 1\n```", "go to desk 1"),
        ("**Action: go to desk 1**", "go to desk 1"),
        ("Action: **go to desk 1**", "go to desk 1"),
        ("<action>ls **</action>", "ls **"),
        ("Action: go to desk 1</action>", "go to desk 1"),
        ("Thought: it may be shut. Action: open drawer 2", "open drawer 2"),
        ("- Next action:\n\nlook", "look"),
        ("<think>\n\n</think>\n\ngo to desk 1", "go to desk 1"),
        ("I answer inside <action></action>.\n<action>look</action>", "look"),
        ("<think>a</think><action>look</action><think>more about", "look"),
        ("<predict><action>no</action></predict><action>yes</action>", "yes"),
    ],
)
def test_replies_with_an_action(reply, command):
    response = parse_response(reply)
    assert (response.command, response.format_ok) == (command, True)


@pytest.mark.parametrize(
    "reply",
    [
        "",
        "<action> </action>",
        "<action>go to cabinet 1",
        "<think>I could\nAction: go to desk 1",
        "<think>Perhaps <action>look</action>, or else",
        "<think>Done.</think>",
        "<think>Done.</think>\nSo now go to",
        "<think><action>look</action></think>",
        "Thought: go to desk 1",
        "I think I should go to desk 1",
        "The mug is not here.\ngo to desk 1",
        "search[red sho",
        "<answer>Par",
        "Action:\nThought: hm I wonder",
        "Action:\n```\ngo to de",
        "<think>Done.</think>Based on",
        "Since the mug is not here we should go",
        "Sure!",
    ],
)
def test_replies_with_none(reply):
    response = parse_response(reply)
    assert (response.command, response.format_ok) == ("", False)


@pytest.mark.parametrize(
    ("reply", "command"),
    [
        ("go to shelf 1", ""),
        ("<think>not <action>look</action></think>\nAction: go to shelf 1", ""),
        ("<think>Last step I did <action>go to desk 1</action>", ""),
        ("One way is <action>look</action>, but", ""),
        ("So:\n<action>look</action>\nWait, that", ""),
        ("Thought: I could <action>look</action>, but", ""),
        ("Thought: hm.\nAction: look\nObserv", "look"),
        ("I will look. <action>look</action> Then I", "look"),
        ("Action: go to shelf 1\nObserv", "go to shelf 1"),
        ("go to shelf 1<predict>You", "go to shelf 1"),
        ("<action>go to shelf 1</action>", "go to shelf 1"),
        ("<answer>Paris</answer>", "<answer>Paris</answer>"),
    ],
)
def test_a_reply_known_to_be_cut_off_needs_a_finished_action(reply, command):
    assert parse_response(reply, cut_off=True).command == command


@pytest.mark.parametrize(
    ("reply", "predictions"),
    [
        ("<think>I use <predict></predict>.</think><action>a</action><predict>A</predict>", ("A",)),
        ("I use <predict> tags. <action>a</action><predict>A</predict>", ("A",)),
        ("a<predict>A<predict>B</predict><predict>cut", ("A", "B")),
        ("a<predict></predict><predict>B</predict>", ("", "B")),
    ],
)
def test_predictions_keep_their_horizons(reply, predictions):
    response = parse_response(reply)
    assert (response.command, response.predictions) == ("a", predictions)


@given(words, words, st.lists(words, max_size=3))
def test_a_reply_comes_apart_into_what_it_was_made_of(reasoning, command, predictions):
    tags = "".join(f"\n<predict>{text}</predict>" for text in predictions)
    reply = f"<think>{reasoning}</think>\n<action>{command}</action>{tags}"
    assert parse_response(reply) == Response(reasoning, command, tuple(predictions))
    for end in range(len(reply)):
        whole = "</action>" in reply[:end]
        assert parse_response(reply[:end]).command == (command if whole else "")


fragments = ["<think>", "</think>", "<action>", "</action>", "<predict>", "</predict>", "Action:"]


@given(st.lists(st.sampled_from([*fragments, "\n"]) | st.text()).map("".join))
def test_any_text_parses(reply):
    response = parse_response(reply)
    assert response.format_ok == bool(response.command)
    assert response.command == response.command.strip()


def test_real_alfworld_replies(test_data):
    files = sorted((test_data / "transcripts/alfworld").glob("*.json"))
    steps = [step for file in files for step in json.loads(file.read_text())["trajectory"]["steps"]]
    assert len(steps) > 800
    outputs = [step["agent_output"] for step in steps]
    pairs = [(parse_response(each["raw_response"]).command, each["action"]) for each in outputs]
    # The recording agent sent "look" for five replies with no action, and for two that had one.
    assert sorted(pair for pair in pairs if pair[0] != pair[1]) == [
        *[("", "look")] * 5,
        ("take book 1 from dresser 1", "look"),
        ("take spatula 1 from countertop 3", "look"),
    ]


def test_real_webshop_replies(test_data):
    replies = [
        step["action"]
        for file in (test_data / "transcripts/webshop").glob("*.json")
        for episode in json.loads(file.read_text())["trajectories"]
        for step in episode["steps"]
    ]
    assert len(replies) > 2000
    for reply in replies:
        command = parse_response(reply).command
        assert bool(command) == ("</action>" in reply)
        assert (
            re.search(rf"<action>\s*(Action [0-9]*: )?{re.escape(command)}\s*</", reply)
            or not command
        )


def test_real_search_replies(test_data):
    lines = (test_data / "transcripts/search.jsonl").read_text().splitlines()
    finished = [row for row in map(json.loads, lines) if row["stop_reason_final"] == "finished"]
    assert len(finished) > 400
    for row in finished:
        command = parse_response(row["gen_text_store"]).command
        assert command == f"<answer>{row['pred_ans']}</answer>"


def test_an_action_may_hold_an_information_block():
    command = 'write("<information>x</information>")'
    assert parse_response(f"<action>{command}</action>").command == command
