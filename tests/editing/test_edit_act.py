import copy
import itertools
import random

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import Corridor, generated

from agentgym_roleagent import roles, wrappers
from agentgym_roleagent.editing import best_episode, rules
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.llm import OpenAIChat
from agentgym_roleagent.roles import Decision, Situation
from agentgym_roleagent.types import Intervention, Response
from agentgym_roleagent.wrappers import EditAct, ParseReply

pytestmark = pytest.mark.filterwarnings("ignore:.*proposal stands")
WAIT = "<think>REJECTED</think><action>wait</action>"


def judge(decision):
    return {"go": "critical", "look": "exploratory"}.get(decision.proposal.command, "noisy")


def reviser(decision):
    return Response("Onward.", "go")


def first(action, *arguments, parse=True, **options):
    """The intervention on a first step in the corridor, and what the corridor received."""
    env = EditAct(
        ParseReply(Corridor()) if parse else Corridor(), *(arguments or (judge, reviser)), **options
    )
    env.reset(seed=0)
    return env.step(action)[4]["intervention"], env.unwrapped.received[-1]


@pytest.mark.parametrize(("command", "verdict"), [("go", "critical"), ("look", "exploratory")])
def test_only_noisy_is_revised(command, verdict):
    assert first(command) == (Intervention(verdict, command, command, "kept"), command)


@pytest.mark.parametrize(
    ("proposal", "executed"),
    [
        ("wait", "go"),
        (WAIT, "<think>Onward.</think><action>go</action>"),
        ("Thought: hm.\nAction: wait", "Thought: Onward.\nAction: go"),
        ("<think>hm</think>wait", "<think>Onward.</think>go"),
        ("I wonder, what now?", "<think>Onward.</think><action>go</action>"),
    ],
)
def test_a_revision_takes_the_proposals_form(proposal, executed):
    assert first(proposal) == (Intervention("noisy", proposal, executed, "edited"), "go")


def test_a_search_stays_a_search():
    assert first("<think>hm</think><search>x</search>")[1] == "<search>go</search>"


def test_a_revision_that_quotes_the_rejected_reasoning_loses_its_own():
    quoting = Response("It said: nothing will change. Wrong.", "go")
    proposal = "<think>nothing will change</think><action>wait</action>"
    assert first(proposal, judge, lambda decision: quoting)[0].executed == "<action>go</action>"


def test_alone_on_a_foreign_env_any_text_is_a_command():
    seen = []
    intervention, received = first(
        "cat a, then b\n> c", lambda each: seen.append(each) or "noisy", reviser, parse=False
    )
    assert (
        seen[0].proposal.command == "cat a, then b\n> c"
        and received == intervention.executed == "go"
    )


def test_a_revisions_reasoning_cannot_change_its_action():
    sly = Response("a</think><action>wait</action>\nAction: wait", "go")
    for proposal in (WAIT, "Action: wait"):
        assert first(proposal, judge, lambda decision: sly)[1] == "go"


def test_the_roles_see_executed_turns_and_never_rejected_reasoning(server):
    def answer(request):
        if "<action_type>" in request["messages"][0]["content"]:
            noisy = "Proposed action: wait" in request["messages"][0]["content"]
            verdict = "noisy" if noisy else "critical"
            return f"<think>JUDGING</think><action_type>{verdict}</action_type>"
        return "<think>Onward.</think><action>go</action>"

    server.answer, chat = answer, OpenAIChat(base_url=server.url, model="m")
    editact = {"judge": roles.Judge(chat), "reviser": roles.Reviser(chat)}
    env = wrappers.wrap(Corridor(), editact=editact)
    env.reset()
    prompt, _, _, _, info = env.step(WAIT)
    assert info["intervention"].tokens == 26 and info["raw_observation"] == "café 1"
    later = env.step("go")[0]
    judged, revised, judged_later = (each["messages"][0]["content"] for each in server.requests)
    assert "REJECTED" in judged and "REJECTED" in revised and "JUDGING" not in revised
    assert "café 1" not in judged + revised and "1. go -> " in judged_later
    for text in (prompt, later, judged_later):
        assert "REJECTED" not in text and "wait" not in text
    report = env.get_wrapper_attr("report")
    assert (report.turns, report.edit_rate, report.tokens) == (2, 0.5, 39) and report.seconds > 0
    assert "50% critical, 0% exploratory, 50% noisy; 50.0% edited" in str(report)


def test_a_judge_that_is_down_or_talks_nonsense(server):
    chat = OpenAIChat(server.url, "m", retries=0)
    for answer, warning in (((503, "down", {}), "judge failed.*503"), ("Hmm.", "no verdict")):
        server.answer = lambda request, answer=answer: answer
        with pytest.warns(UserWarning, match=warning):
            intervention, received = first(WAIT, roles.Judge(chat), reviser)
        assert (intervention.verdict, intervention.outcome, received) == (
            None,
            "judge_failed",
            "wait",
        )


@pytest.mark.parametrize(
    ("answers", "asked", "outcome"),
    [
        ([None, None, Response(command="go")], 3, "edited"),
        ([None] * 9, 3, "revision_failed"),
        ([Response(format_ok=False), Response(command="go")], 1, "revision_failed"),
        ([], 1, "revision_failed"),
    ],
    ids=["empty twice", "always empty", "invalid", "raises"],
)
def test_only_an_empty_revision_is_retried(answers, asked, outcome):
    calls = itertools.count()
    intervention, _ = first(WAIT, judge, lambda decision: answers[next(calls)])
    assert (intervention.outcome, next(calls)) == (outcome, asked)


def test_a_revision_must_be_admissible():
    env = EditAct(generated(), judge, reviser)
    env.reset(seed=0)
    assert env.step("wait")[4]["intervention"].outcome == "revision_failed"


def test_a_repeated_revision_is_refused_until_the_next_episode():
    env = EditAct(Corridor(), judge, reviser)
    for _ in range(2):
        env.reset()
        outcomes = [env.step("wait")[4]["intervention"].outcome for _ in range(2)]
        assert outcomes == ["edited", "revision_repeated"]


@pytest.mark.parametrize("action", ["<answer>Paris</answer>", "finish", "Finish[Paris]"])
def test_a_lone_answer_is_not_judged(action):
    assert first(action)[0] == Intervention(None, action, action, "not_judged")


@pytest.mark.parametrize(
    ("domain", "outcome"), [("search", "revision_failed"), ("terminal", "edited")]
)
def test_in_search_the_reviser_may_not_answer(domain, outcome):
    answer = Response(command="<answer>Paris</answer>")
    assert first(WAIT, judge, lambda decision: answer, domain=domain)[0].outcome == outcome


@pytest.mark.parametrize(
    ("mode", "executed", "prompts"),
    [
        ("observe", WAIT, []),
        ("reasoning", "<think>Onward.</think><action>wait</action>", []),
        ("action", "<think>REJECTED</think><action>go</action>", []),
        ("resample", "sit", ["café 0"]),
        ("hint", "sit", ["café 0\n\nHint: Onward. Consider this action: go"]),
        ("best", "look", ["café 0"] * 2),
    ],
)
def test_modes(mode, executed, prompts):
    asked, answers = [], iter(["sit", "look", "go"])

    def agent(prompt, info):
        asked.append(prompt)
        return next(answers)

    assert first(WAIT, mode=mode, agent=agent)[0].executed == executed and asked == prompts
    assert first("go", mode=mode, agent=agent)[0].outcome == "kept"


def test_the_random_gate_revises_at_its_rate_and_asks_no_judge():
    def edits():
        env = EditAct(Corridor(), lambda decision: 1 / 0, reviser, mode="random", rate=0.3)
        env.reset(seed=1)
        return [env.reset() and env.step("look")[4]["intervention"].executed for _ in range(500)]

    assert edits() == edits() and edits().count("go") == pytest.approx(150, abs=30)


def test_the_best_episode_is_chosen_by_verdicts_alone():
    def play(*commands):
        env = gymnasium.wrappers.TimeLimit(Corridor(), len(commands))
        env = wrappers.wrap(env, editact={"judge": judge, "mode": "observe"})
        env.reset()
        return [env.step(command) for command in commands][-1][4]["recorded_episode"]

    messy_win, tidy_loss = play("sit", "sit", "go", "go", "go"), play("go", "look")
    assert messy_win.success and best_episode([messy_win, tidy_loss]) is tidy_loss


def test_the_record_holds_the_executed_turn_without_the_proposals_predictions(tmp_path):
    editact = {"judge": judge, "reviser": reviser}
    env = wrappers.wrap(Corridor(), wia={"horizon": 1}, editact=editact, record_to=tmp_path / "e")
    env.reset()
    for action in ("wait<predict>café 1</predict>", "go<predict>café 2</predict>", "go"):
        info = env.step(action)[4]
    edited, kept, _ = info["recorded_episode"].steps
    assert (edited.action, edited.edited, edited.prediction_scores) == ("go", True, ())
    assert kept.prediction_scores == (1.0,) and info["wia"].prediction_returns[0] == 0
    assert list(read_episodes(tmp_path / "e")) == [info["recorded_episode"]]


def test_a_prompt_outside_shows_the_executed_command():
    env = wrappers.Prompt(EditAct(Corridor(), judge, reviser), "compact")
    env.reset()
    assert env.step("wait")[0] == "café 0 | go | café 1"


@pytest.mark.parametrize("outer", [ParseReply, wrappers.WorldInAgent, EditAct])
def test_an_order_that_would_record_the_proposal_is_refused(outer):
    with pytest.raises(ValueError, match="outside EditAct"):
        outer(EditAct(Corridor()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mode": "random"}, "needs a rate"),
        ({"rate": 0.1}, "and no other"),
        ({"mode": "resample"}, "pass agent="),
        ({"domain": "swe"}, "domain must be one of"),
        ({"judge": "rules"}, r"roles\.Judge\(chat_model\)"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        EditAct(Corridor(), **options)


def test_gymnasiums_checker_and_a_model_is_never_copied():
    class Uncopyable:
        __deepcopy__ = None

        def __reduce_ex__(self, protocol):
            raise AssertionError

        def __call__(self, decision):
            return "critical"

    check_env(wrappers.wrap(generated(), editact={}))
    assert copy.deepcopy(EditAct(generated(), Uncopyable()).spec)


def test_the_rules_help_a_random_agent_and_observing_does_not():
    def wins(mode):
        env, rng, won = EditAct(generated(max_episode_steps=20), mode=mode), random.Random(0), 0
        for seed in range(60):
            info, done = env.reset(seed=seed)[1], False
            while not done:
                *_, terminated, truncated, info = env.step(rng.choice(info["admissible_actions"]))
                done = terminated or truncated
            won += info["success"]
        return won

    assert wins("edit") > wins("observe") + 15


def test_the_rules_leave_the_first_of_two_objects_where_it_was_put():
    offered = ("go to desk 1", "take pen 1 from shelf 1")
    turns = (("At the shelf.", "put pen 1 in/on shelf 1"),)
    situation = Situation("put two pen in shelf.", turns, "You put the pen 1 down.", offered)
    taking, looking = (
        Decision(situation, Response(command=each), "household") for each in (offered[1], "look")
    )
    assert rules.judge(taking) == "noisy" and rules.revise(looking).command == "go to desk 1"
