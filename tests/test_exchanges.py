"""An episode's record of its prompts is exact, and grows only with what is new in them."""

import outside
import pytest
from helpers import ALFWORLD
from hypothesis import given
from hypothesis import strategies as st
from server import completion

import agentgym_roleagent as ra
from agentgym_roleagent.conversation import Conversation, Message, ToolCall
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.exchanges import exchange_of
from agentgym_roleagent.types import Episode, Task

ROOMS = {"id": ALFWORLD, "split": "generated/test", "size": "tiny"}
PIECES = st.sampled_from(["a" * 200, "ab" * 90, "🙂 a room with a view, and a door" * 5, "\n"])
CONTENTS = st.lists(PIECES | st.text(max_size=5), max_size=6).map("".join)
CALLS = st.sampled_from([(), (ToolCall("look", {"word": ["tea"]}, "1"), ToolCall("look", "{"))])
MESSAGES = st.builds(
    Message, st.sampled_from(["user", "tool"]), CONTENTS, PIECES, CALLS, st.sampled_from(["", "1"])
)
TOOLS = st.sampled_from([(), ({"name": "look"},)])


class Listener:
    def __init__(self):
        self.received = []

    def chat(self, conversations):
        self.received += conversations
        return ["<think>Let me see.</think><action>look</action>"]


def in_one_line(situation):
    return repr([len(situation.turns), *situation.turns, situation.observation])


def played(out, steps, **options):
    agent = Listener()
    env = {**ROOMS, "max_episode_steps": steps}
    ra.evaluate(agent, out, env=env, tasks=1, quiet=True, **options)
    [file] = out.glob("episodes/*")
    [episode] = read_episodes(file)
    return agent.received, episode, file.stat().st_size


@given(
    st.lists(st.builds(Conversation, st.lists(MESSAGES, min_size=1, max_size=3), TOOLS), max_size=5)
)
def test_any_prompts_come_back_as_they_were(prompts):
    exchanges = tuple(map(exchange_of, [Conversation(), *prompts], prompts))
    episode = Episode(Task("", "", ""), "", (), "", False, 0.0, False, exchanges=exchanges)
    assert episode.conversations() == prompts


@pytest.mark.parametrize(
    "options",
    [
        {"history": "all"},
        {"history": 2, "system": "Be brief.", "examples": [{"user": "a", "assistant": "b"}]},
        {"history": 1000},
        {"history": 1000, "style": "compact"},
        {"prompt": in_one_line},
    ],
    ids=["conversation", "window", "long window", "compact", "function"],
)
def test_the_record_is_what_the_model_received_and_grows_evenly(tmp_path, options):
    received, episode, size = played(tmp_path / "short", 40, **options)
    assert len(received) == 40 and episode.prompts() == received
    assert played(tmp_path / "long", 160, **options)[2] < 4.1 * size


def test_with_a_judge_the_record_has_the_turns_that_were_executed(tmp_path):
    received, episode, _ = played(tmp_path, 6, history="all", judge="rules", judge_off=False)
    assert any(step.edited for step in episode.steps) and episode.prompts() == received


def test_a_reply_that_was_cut_off_and_an_outgrown_context_are_recorded(server, tmp_path):
    answers = [completion("<think>On and on", "length"), (400, "Too many tokens.", {})]
    server.answer = lambda asked: answers.pop(0)
    ra.evaluate("m", tmp_path, env=outside.Parity, base_url=server.url, tasks=1, quiet=True)
    [episode] = read_episodes(tmp_path / "episodes/judge-off.jsonl")
    [exchange] = episode.exchanges
    assert (episode.steps[0].action, episode.steps[0].valid) == ("<think>On and on", False)
    assert exchange.cut_off and episode.outgrown


def test_a_scripted_player_reads_no_prompt(tmp_path):
    ra.evaluate("expert", tmp_path, env=ROOMS, tasks=1, quiet=True)
    [episode] = read_episodes(tmp_path / "episodes/judge-off.jsonl")
    assert episode.success and episode.prompts() == []
