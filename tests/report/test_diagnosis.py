import pytest
import typer

from agentgym_roleagent.cli import app
from agentgym_roleagent.report.page.diagnosis import diagnose
from agentgym_roleagent.report.page.survey import survey_episodes
from agentgym_roleagent.runs.reader import read_stored_run
from agentgym_roleagent.settings.evaluation import Settings
from agentgym_roleagent.types import Response


def findings(run):
    folder = read_stored_run(run)
    return diagnose(folder, survey_episodes(folder))


def titles(run):
    return [finding.title for finding in findings(run)]


def replying(text):
    """In every episode that is lost, at its last step."""
    fields = {"action": text, "response": Response(format_ok=False), "valid": False}
    return lambda step, *_: fields if step.response.command == "wait" else {}


def pacing(step, episode, _):
    return {} if episode.success else {"observation": "hall", "response": Response(command="look")}


def unshared(step, episode, _):
    return {"state_hash": f"{step.state_hash} {episode.success}"}


def falling_entropy(at):
    return {"entropy": 0.3 if at < 6 else 0.02}


LOST = {"episode": lambda *_: {"success": False}, "step": lambda *_: {"reward": 0.0}}
# The fault, its title, a part of its evidence, a setting, and the first example with its step.
FAULTS = {
    "lost groups": (LOST, "Groups in which", "100%", "rollout.group_size=4", (12, None)),
    "lone states": ({"step": unshared}, "State groups", "100%", "rollout.group_size=4", (12, 0)),
    "unparseable": ({"step": replying("Hmm.")}, "Replies with no", "12%", "restrict_", (12, 3)),
    "cut off": (
        {"step": replying(""), "row": lambda _: {"cut_off": 0.125}},
        *("Replies cut off", "12%", "rollout.max_new_tokens=1024", (12, 3)),
    ),
    "cut off after the action": (
        {"row": lambda at: {"cut_off": 0.9 * (at < 5)}},
        *("Replies cut off", "30%", "rollout.max_new_tokens=1024", (4, None)),
    ),
    "loops": ({"step": pacing}, "Loops", "50%", "prompt.history=6", (12, 1)),
    "entropy": ({"row": falling_entropy}, "Entropy", "now 0.02", "entropy_weight", (12, None)),
    "copying": (
        {"step": lambda *_: {"prediction_scores": (0.45,)}, "config": ["wia.enabled = true"]},
        *("Predictions", "0.45", "wia.enabled=false", (12, None)),
    ),
    "gap": (
        {"row": lambda at: {"logprob_gap": 0.9 if at == 7 else 0.06}},
        *("The sampler", "0.13", "model.precision=float32", (7, None)),
    ),
}


def test_healthy_runs_have_no_finding(training, evaluation):
    assert titles(training()) == titles(evaluation(judge="rules")) == []


@pytest.mark.parametrize("name", FAULTS)
def test_a_fault_gives_its_finding_alone(training, name):
    fault, title, evidence, setting, (iteration, step) = FAULTS[name]
    [finding] = findings(training(**fault))
    assert finding.title.startswith(title) and evidence in finding.evidence
    assert any(setting in each for each, _ in finding.advice)
    assert len({example.episode.task.id for example in finding.examples}) == 3
    assert (finding.examples[0].episode.iteration, finding.examples[0].step) == (iteration, step)


@pytest.mark.parametrize("name", FAULTS)
def test_the_trainer_takes_the_advice(training, name):
    recipe = pytest.importorskip("agentgym_roleagent.settings.recipe", exc_type=ImportError)
    run = training(**FAULTS[name][0])
    before = recipe.load_config(run / "config.toml")
    for setting, _ in findings(run)[0].advice:
        assert recipe.load_config(run / "config.toml", setting.split()) != before


@pytest.mark.parametrize(
    "settings",
    [{}, {"style": "compact", "restrict_actions": True}, {"base_url": "http://127.0.0.1"}],
)
@pytest.mark.parametrize(
    ("fault", "title"),
    [
        ({"step": replying("Hmm.")}, "Replies with no action"),
        ({"step": replying(""), "result": lambda at: {"cut_off": at % 2}}, "Replies cut off"),
        ({"step": pacing}, "Loops"),
    ],
)
def test_an_evaluation_is_given_flags_that_it_takes(evaluation, fault, title, settings):
    [finding] = findings(evaluation(**fault, **settings))
    assert finding.title == title and finding.advice
    assert [example.episode.success for example in finding.examples] == [False] * 3
    command, before = (
        typer.main.get_command(app).commands["eval"],
        Settings(agent="m", env={}, **settings),
    )
    for flags, _ in finding.advice:
        parsed = command.make_context("eval", flags.split()).params
        given = {key: value for key, value in parsed.items() if value and hasattr(before, key)}
        assert before.model_copy(update=given) != before


def test_a_judge_does_not_hide_the_agents_loops(evaluation):
    def sometimes(step, episode, at):
        return pacing(step, episode, at) if at < 8 else {}

    assert titles(evaluation(step=sometimes, judge="rules")) == ["Loops, with the judge off"]


def test_a_late_fault_is_not_diluted(training):
    [finding] = findings(training(step=lambda step, e, at: pacing(step, e, at) if at > 9 else {}))
    assert finding.evidence.startswith("12% of the episodes (50% from iteration 10 on)")


@pytest.mark.parametrize(
    "harmless",
    [
        {"step": unshared, "config": ["algorithm = 'grpo'"]},
        {"step": unshared, "config": ["advantage.state_weight = 0"]},
        {"step": unshared, "config": ["advantage.state_key = 'similarity'"]},
        {"row": lambda at: {**falling_entropy(at), "success": 0.95}},
        {"episode": LOST["episode"]},
        {"step": lambda *_: {"prediction_scores": (None,), "copy_scores": (None,)}},
        {"row": lambda _: dict.fromkeys(["entropy", "success", "cut_off", "logprob_gap"])},
    ],
    ids=["grpo", "no weight", "similar", "solved", "partial rewards", "unscored", "unmeasured"],
)
def test_what_only_looks_like_a_fault(training, harmless):
    assert titles(training(**harmless)) == []


def test_groups_are_found_when_an_episode_is_missing_or_a_task_is_drawn_twice(training):
    run = training()
    for at, order in ((1, [1, 2, 3]), (2, [0, 1, 1, 1])):
        file = run / f"episodes/train-{at:05}.jsonl"
        lines = file.read_text().splitlines(keepends=True)
        file.write_text("".join(lines[number] for number in order))
    lost = [each.id for each in survey_episodes(read_stored_run(run)).episodes if each.group_lost]
    assert lost == ["train-00001:1", "train-00002:3", "train-00002:4"]
