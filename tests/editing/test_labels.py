"""`roleagent judge label` and `eval`."""

import gzip
import json
import random
from dataclasses import replace

import gymnasium
import pytest
from helpers import ALFWORLD, generated, roleagent, scripted, write_game

from agentgym_roleagent import wrappers
from agentgym_roleagent.editing.judge.examples import read_examples
from agentgym_roleagent.editing.judge.model_labels import label_by_model
from agentgym_roleagent.editing.judge.scores import score
from agentgym_roleagent.editing.judge.simulator_labels import label_by_simulator
from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.llm import OpenAIChat
from agentgym_roleagent.roles.judge import judge_prompt
from agentgym_roleagent.roles.reviser import reviser_prompt
from agentgym_roleagent.types import Intervention

# The task is "put a hot tomato in fridge". The tomato is on the countertop, and the fridge and the
# microwave share a place.
WORKED = [
    ("look", "noisy"),
    ("go to sinkbasin 1", "exploratory"),
    ("examine sinkbasin 1", "noisy"),
    ("take bowl 1 from sinkbasin 1", "noisy"),
    ("move bowl 1 to sinkbasin 1", "critical"),
    ("go to countertop 1", "exploratory"),
    ("go to fridge 1", "noisy"),
    ("go to countertop 1", "critical"),
    ("heat tomato 1 with microwave 1", "noisy"),
    ("take tomato 1 from countertop 1", "critical"),
    ("go to microwave 1", "critical"),
    ("cool tomato 1 with fridge 1", "noisy"),
    ("heat tomato 1 with microwave 1", "critical"),
    ("heat tomato 1 with microwave 1", "noisy"),
    ("open microwave 1", "noisy"),
    ("open fridge 1", "critical"),
    ("move tomato 1 to fridge 1", "critical"),
]


def test_an_episode_labelled_on_paper(tmp_path):
    write_game(tmp_path)
    env = gymnasium.make(ALFWORLD, split="train", data_dir=tmp_path)
    env = wrappers.RecordEpisodes(env, tmp_path / "played.jsonl")
    env.reset()
    assert [env.step(command) for command, _ in WORKED][-1][4]["success"]
    out = tmp_path / "examples.jsonl"
    roleagent("judge", "label", tmp_path / "played.jsonl", "--data-dir", tmp_path, "--out", out)
    examples = read_examples(out)
    assert [(each.decision.proposal.command, each.verdict) for each in examples] == WORKED
    assert examples[6].revision.command == "take tomato 1 from countertop 1"
    assert all((each.revision is None) == (each.verdict != "noisy") for each in examples)
    assert {each.labelled_by for each in examples} == {"simulator"}

    # Up to the step that finds the tomato, nothing may tell where it is.
    for number, example in enumerate(examples[:7]):
        prompts = judge_prompt(example.decision, False) + reviser_prompt(example.decision, False)
        assert ("tomato 1" in prompts) == (number == 6)
        assert len(example.decision.situation.turns) == number


def play(env, task, choose):
    observation, info = env.reset(options={"task_id": task.id})
    expert = env.unwrapped.expert()
    while "recorded_episode" not in info:
        command = choose(expert(observation, info).command, info["admissible_actions"])
        observation, _, _, _, info = env.step(command)
    return info["recorded_episode"]


def test_the_expert_is_never_noisy_and_taking_only_useful_steps_wins():
    env, simulator = (
        wrappers.RecordEpisodes(generated(size="small")),
        generated(size="small").unwrapped,
    )
    rng = random.Random(0)
    for task in simulator.tasks[:90]:
        episode = play(env, task, lambda advice, admissible: advice)
        assert {each.verdict for each in label_by_simulator(episode, simulator)} <= {
            "critical",
            "exploratory",
        }
        labeller = simulator.labeller()
        for _ in range(300):
            useful = [each for each in labeller.admissible if labeller.verdict(each) != "noisy"]
            if not labeller.won:
                labeller.step(rng.choice(useful))
        assert labeller.won, task


@pytest.mark.filterwarnings("ignore:.*proposal stands")
def test_it_is_the_proposal_that_is_labelled_and_a_revision_needs_progress():
    env, simulator = wrappers.RecordEpisodes(wrappers.EditAct(generated())), generated().unwrapped
    kept = dropped = 0
    for task in simulator.tasks[:20]:
        episode = play(env, task, lambda advice, admissible: "inventory")
        for step, example in zip(
            episode.steps, label_by_simulator(episode, simulator), strict=True
        ):
            assert (example.decision.proposal.command, example.verdict) == ("inventory", "noisy")
            if step.edited and example.revision:
                kept += example.revision.command == step.action
                dropped += example.revision.command != step.action
    assert kept > 20 and dropped > 5


def test_a_model_labels_wins_in_hindsight_and_is_named(server, tmp_path):
    seen = ["start", "Nothing.", "a desk", "a bed", "FUTURE"]
    won = scripted(
        "task", ["!jump", "go desk", "go bed", "go home", "take"], success=True, observations=seen
    )
    append_episodes(tmp_path / "played.jsonl", [won, scripted("lost")])
    labels = {1: "noisy", 2: "exploratory", 3: "noisy", 5: "critical", 9: "critical"}
    server.answer = lambda request: "".join(
        f'<label step="{n}">{v}</label>' for n, v in labels.items()
    )
    model = ["--model", "m", "--base-url", server.url]
    roleagent("judge", "label", tmp_path / "played.jsonl", *model, "--out", tmp_path / "out")
    examples = read_examples(tmp_path / "out")
    assert len(server.requests) == 1 and "FUTURE" in str(server.requests)
    assert [(each.verdict, each.revision and each.revision.command) for each in examples] == [
        ("noisy", "go desk"),
        ("exploratory", None),
        ("noisy", None),
        ("critical", None),
    ]
    assert "FUTURE" not in str(examples[:3]) and examples[0].labelled_by == "model-labelled: m"


@pytest.mark.parametrize(("label", "revisions"), [("critical", ["go"]), ("exploratory", [])])
def test_a_models_labels_keep_an_executed_revision_only_if_progress_followed(
    server, label, revisions
):
    episode = scripted("task", ["go"], success=True)
    edited = replace(episode.steps[0], intervention=Intervention("noisy", "wait", "go", "edited"))
    server.answer = lambda request: f'<label step="1">{label}</label>'
    chat = OpenAIChat(server.url, "m")
    executed, *rejected = label_by_model([replace(episode, steps=(edited,))], chat, "m", "general")
    assert (executed.decision.proposal.command, executed.verdict) == ("go", label)
    assert [each.revision.command for each in rejected] == revisions
    assert all(each.decision.proposal.command == "wait" for each in rejected)


def test_episodes_that_cannot_be_labelled_are_named(tmp_path):
    append_episodes(tmp_path / "foreign", [scripted("task")])
    assert "use --model" in roleagent(
        "judge", "label", tmp_path / "foreign", "--out", tmp_path / "o", code=1
    )
    env = wrappers.RecordEpisodes(generated(), tmp_path / "played")
    play(env, env.unwrapped.tasks[0], lambda advice, admissible: advice)
    (tmp_path / "changed").write_text(
        (tmp_path / "played").read_text().replace("You arrive", "You get")
    )
    assert "does not replay" in roleagent(
        "judge", "label", tmp_path / "changed", "--out", tmp_path / "o", code=1
    )
    assert "exists" in roleagent(
        "judge", "label", tmp_path / "played", "--out", tmp_path / "foreign", code=1
    )
    assert not (tmp_path / "o").exists()


def test_scores_worked_on_paper():
    truth = ["critical"] * 3 + ["exploratory"] + ["noisy"] * 2
    scores = score(truth, ["critical", "critical", None, "noisy", "noisy", "critical"])
    assert (scores.accuracy, scores.macro_f1) == pytest.approx((1 / 2, (2 / 3 + 0 + 1 / 2) / 3))
    assert scores.confusion["critical"] == {
        "critical": 2,
        "exploratory": 0,
        "noisy": 0,
        "unreadable": 1,
    }


def test_the_aewm_benchmarks_layout(server, tmp_path):
    cases = [("search", "noisy", "noisy"), ("search", "critical", "?"), ("swe", "critical", "fail")]
    lines = [
        {
            "sample_id": str(number),
            "domain": domain,
            "source_benchmark": "made up",
            "messages": [
                {"role": "system", "content": "Judge."},
                {"role": "user", "content": text},
            ],
            "gold_action_type": gold,
            "balanced_core": number == 0,
        }
        for number, (domain, gold, text) in enumerate(cases)
    ]
    path = tmp_path / "benchmark.jsonl.gz"
    path.write_bytes(gzip.compress("\n".join(map(json.dumps, lines)).encode()))

    def answer(request):
        text = request["messages"][1]["content"]
        return (400, "too long", {}) if text == "fail" else f"<action_type>{text}</action_type>"

    server.answer, model = answer, ["--judge", "m", "--base-url", server.url]
    with pytest.warns(UserWarning, match="1 requests met a server error"):
        table = json.loads(roleagent("judge", "eval", path, *model, "--json"))
    assert {name: round(each["accuracy"], 2) for name, each in table.items()} == {
        "judge": 0.33,
        "majority class": 0.67,
        "judge: search": 0.5,
        "judge: balanced core": 1,
        "judge: swe": 0,
    }
    assert all(each["messages"] in [line["messages"] for line in lines] for each in server.requests)
    server.answer = lambda request: (401, "who?", {})
    assert "answered 401" in roleagent("judge", "eval", path, *model, code=1)
    assert "name a model" in roleagent("judge", "eval", path, code=1)
    assert "held-out data" in roleagent("judge", "train", path, "--out", tmp_path / "j", code=1)
    path.with_suffix("").write_text(json.dumps({**lines[0], "gold_action_type": "good"}))
    assert "line 1, is not an example" in roleagent("judge", "eval", path.with_suffix(""), code=1)
