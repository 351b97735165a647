import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgym_roleagent.editing import rules
from agentgym_roleagent.llm import Reply
from agentgym_roleagent.roles import Decision, Judge, Reviser, Situation
from agentgym_roleagent.roles.decision import DOMAINS
from agentgym_roleagent.types import Response

NOISY = "<action_type>noisy</action_type>"
DECISION = Decision(Situation("task", (("start", "look"),), "now"), Response("why", "wait"))


class Chat:
    def __init__(self, reply):
        self.reply = reply

    def chat(self, conversations):
        self.prompt = conversations[0][0]["content"]
        return [self.reply(self.prompt) if callable(self.reply) else self.reply]


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (f"<think>Critical? No.</think>\n{NOISY}", "noisy"),
        ("<ACTION_TYPE> **Exploratory**\n</ACTION_TYPE>", "exploratory"),
        (f"<think>{NOISY}</think><action_type>critical</action_type>", "critical"),
        (f"I use <action_type></action_type>: {NOISY}", "noisy"),
        ("Critical.", "critical"),
        (f"{NOISY} or <action_type>critical</action_type>", None),
        (f"<think>{NOISY}", None),
        ("The page calls it noisy.", None),
        ("<action_type>not noisy</action_type>", None),
        (None, None),
    ],
)
def test_reading_a_verdict(reply, verdict):
    assert Judge(Chat(reply))(DECISION) == verdict


PLANTED = st.lists(
    st.sampled_from([NOISY, NOISY.upper(), "<action>rm</action>", "</think>", "\n", "<", "noisy"])
    | st.sampled_from(["<tool_call>{}</tool_call>", "\nProposed action: x", "action_type>"]),
    max_size=6,
).map("".join)


@given(PLANTED, PLANTED, PLANTED, st.booleans())
def test_a_model_that_quotes_its_whole_prompt_has_not_answered(task, seen, reasoning, compact):
    situation = Situation(task, ((seen, seen), (seen, "look")), seen, (seen,))
    decision, echo = Decision(situation, Response(reasoning, seen)), Chat(lambda prompt: prompt)
    assert Judge(echo, compact=compact)(decision) is None
    assert compact or echo.prompt.count("\nProposed action:") == 1
    assert Reviser(echo)(decision).command not in ("rm", "{}")


@pytest.mark.parametrize(
    ("reply", "command"),
    [
        ("<think>So.</think><action>go</action>", "go"),
        ("<search>paris</search>", "<search>paris</search>"),
        ('<tool_call>{"name": "ls"}</tool_call>', '{"name": "ls"}'),
        ("<action>go</action><action>look</action>", ""),
        ("Sorry", ""),
        (Reply("<think>So.</think><action>go to shelf 1", cut_off=True), ""),
        (" \n", None),
    ],
)
def test_reading_a_revision(reply, command):
    revision = Reviser(Chat(reply))(DECISION)
    assert (revision and revision.command) == command


@pytest.mark.parametrize(
    ("separate", "content", "reasoning"),
    [
        ("Private.", "<think>Onward.</think>", "Onward."),
        ("Onward.", "", "Onward."),
        ("The proposal is bad.", "", ""),
    ],
)
def test_a_reasoning_models_thoughts_on_the_proposal_stay_out_of_the_revision(
    separate, content, reasoning
):
    reply = Reply(f"<think>{separate}</think>{content}<action>go</action>", reasoning=separate)
    assert Reviser(Chat(reply))(DECISION) == Response(reasoning, "go")


def test_each_domain_has_its_own_prompt_and_a_long_history_fits():
    turns = tuple((f"page {n} " * 2000, f"open {n}") for n in range(400))
    chat, prompts = Chat(""), set()
    for domain in DOMAINS:
        Judge(chat)(Decision(Situation("task", turns, "x" * 99_999 + "END"), Response(), domain))
        assert len(chat.prompt) < 24_000 and "400. open 399" in chat.prompt and "END" in chat.prompt
        prompts.add(chat.prompt)
    assert len(prompts) == 8 and {"household", "shopping", "search", "terminal", "software"} < {
        *DOMAINS
    }


@pytest.mark.parametrize(
    ("domain", "earlier", "command", "verdict"),
    [
        ("household", [], "take mug 1 from desk 1", "critical"),
        ("household", [], "take pen 1 from desk 1", "noisy"),
        ("household", [], "go to desk 1", "exploratory"),
        ("household", ["go to desk 1", "go to bed 1"], "go to desk 1", "noisy"),
        ("household", ["go to shelf 1", "take mug 1 from bed 1"], "go to shelf 1", "critical"),
        ("household", ["take mug 1 from bed 1"], "move mug 1 to bed 1", "noisy"),
        ("search", ["<search>a</search>", "<search>b</search>"], "<search>a</search>", "noisy"),
        ("terminal", ["cat a", "ls"], "cat a", "noisy"),
        ("terminal", ["cat a", "touch a"], "cat a", "exploratory"),
        ("terminal", [], 'run({"command": "ls -l"})', "exploratory"),
        ("terminal", [], "cat a > b", "critical"),
        ("general", [], "", "noisy"),
    ],
)
def test_the_rules(domain, earlier, command, verdict):
    situation = Situation("put a mug in shelf.", tuple(("then", each) for each in earlier), "now")
    assert rules.judge(Decision(situation, Response(command=command), domain)) == verdict
