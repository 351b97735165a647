"""`train`, with each of a user's functions."""

import collections
import functools
import itertools
import json
import shutil
import sys
import warnings

import outside
import pytest
from helpers import roleagent
from outside import Parity
from training import RECYCLING, episodes, steps, weights

import agentgym_roleagent as ra
from agentgym_roleagent.types import Target

RECIPE = {
    "iterations": 2,
    "model": {"name": "tiny", "tiny_width": 32, "device": "cpu"},
    "env.id": "Parity-v0",
    "prompt": {"style": "raw"},
    "rollout": {"tasks": 4, "group_size": 4, "max_new_tokens": 8, "restrict_actions": True},
    "update": {"learning_rate": 2e-3, "kl_weight": 0, "entropy_weight": 0, "weight_decay": 0},
    "eval": {"tasks": 10},
}


def train(out, settings=None, recipe=RECIPE, **own):
    rows = []
    summary = ra.train(recipe, out, settings=settings, on_iteration=rows.append, quiet=True, **own)
    return summary, rows


@pytest.fixture(scope="module")
def untrained(tmp_path_factory):
    train(out := tmp_path_factory.mktemp("untrained"), {"iterations": 0})
    return out


@pytest.fixture(scope="module")
def usual(tmp_path_factory):
    train(out := tmp_path_factory.mktemp("usual"))
    return out


def test_an_env_with_only_seeds_is_learnt_in_its_own_threads(tmp_path):
    still_open, settings = set(), {"iterations": 12, "rollout.tasks": 10, "eval.tasks": 10}
    make = functools.partial(outside.WithDatabase, still_open)
    summary, rows = train(tmp_path, settings, env=make)
    assert summary["success_before"] < 0.8 and summary["success_after"] == 1 and not still_open
    assert summary == json.loads((tmp_path / "summary.json").read_text())
    assert rows == [
        json.loads(line) for line in (tmp_path / "metrics.jsonl").read_text().splitlines()
    ]
    played = episodes(tmp_path)
    assert (
        rows[0]["reward"] == sum(step.reward for step in steps(tmp_path)) / 40 > rows[0]["success"]
    )
    assert rows[0]["info"] == {"right": 2 * rows[0]["reward"]} and rows[-1]["eval_reward"] == 1
    assert all(each.steps[0].observation[-1] == each.task.id[-1] for each in played)
    held_out = {each.task.id for each in episodes(tmp_path, "eval-00000")}
    assert len(held_out) == 10 and not held_out & {each.task.id for each in played}


def test_an_advantage_is_recorded_and_learnt_from(tmp_path):
    def likes_odd(group):
        assert len(group) == 4 and len({each.task for each in group}) == 1
        return [[1 if step.action == "odd" else -1 for step in each.steps] for each in group]

    train(tmp_path, {"iterations": 4}, advantage=likes_odd)
    assert {(step.action, step.advantage) for step in steps(tmp_path)} == {("odd", 1), ("even", -1)}
    assert {s.action for each in episodes(tmp_path, "eval-00004") for s in each.steps} == {"odd"}
    assert "likes_odd" in (tmp_path / "config.toml").read_text()


def test_a_reward_replaces_the_envs(tmp_path, usual):
    train(tmp_path / "steps", reward=lambda episode: [-step.reward for step in episode.steps])
    opposite = [-step.advantage for step in steps(tmp_path / "steps")]
    assert any(opposite) and opposite == pytest.approx([step.advantage for step in steps(usual)])
    _, rows = train(tmp_path / "total", reward=lambda episode: 3)
    assert [step.reward for step in steps(tmp_path / "total")] == [0, 3] * 16
    assert rows[0]["reward"] == 3


def test_a_dropped_group_teaches_nothing(tmp_path, untrained, usual):
    _, rows = train(tmp_path / "none", keep_group=lambda group: False)
    train(tmp_path / "all", keep_group=lambda group: group[0].steps[0].advantage is not None)
    assert weights(tmp_path / "none") == weights(untrained) and rows[0]["groups_dropped"] == 4
    assert weights(tmp_path / "all") == weights(usual) != weights(untrained)


def test_a_policy_loss_is_what_is_minimised(tmp_path, untrained, usual):
    train(tmp_path / "zero", policy_loss=lambda logprobs, old, advantages: 0 * logprobs)
    train(
        tmp_path / "same", policy_loss=lambda new, old, advantages: -advantages * (new - old).exp()
    )
    assert weights(tmp_path / "zero") == weights(untrained)
    assert weights(tmp_path / "same") == weights(usual)


def test_an_objective_is_taught(tmp_path):
    def always_even(groups):
        return [Target(each.steps[0].observation, "even") for group in groups for each in group]

    idle = {"iterations": 6, "advantage.episode_weight": 0, "advantage.state_weight": 0}
    _, rows = train(tmp_path, idle, objectives=always_even)
    assert (
        rows[0]["objective_samples"] == 16
        and rows[-1]["objective_loss"] < rows[0]["objective_loss"]
    )
    assert {s.action for each in episodes(tmp_path, "eval-00006") for s in each.steps} == {"even"}


class InOrder:
    def __init__(self, tasks):
        self.tasks, self.done = tasks, 0

    def draw(self, iteration, count):
        return self.tasks[self.done : self.done + count]

    def learn(self, iteration, episodes):
        self.done += len({each.task.id for each in episodes})
        return {"done": self.done}

    def save(self, folder):
        (folder / "done").write_text(str(self.done))

    def load(self, folder):
        self.done = int((folder / "done").read_text())


def test_a_schedule_draws_learns_and_resumes(tmp_path):
    train(tmp_path, {"iterations": 1}, schedule=InOrder)
    _, [row] = train(tmp_path, {"iterations": 2}, None, resume=True, schedule=InOrder)
    played = [each.task.id for each in episodes(tmp_path, "train-00002")[::4]]
    assert played == ["seed-4", "seed-5", "seed-6", "seed-7"] and row["done"] == 8


@pytest.mark.parametrize("steered", [False, True])
def test_a_mix_keeps_to_its_weights_and_resumes(tmp_path, steered):
    mix = {"digits": {"id": "Parity-v0", "weight": 3}, "bins": {"id": "recycling:Recycling-v0"}}
    own = {"env": {"mix": mix}, "eval_env": {"mix": {"bins": {"split": "test"}}}}
    settings = {"rollout.tasks": 6, "warm_start.steps": 1, "warm_start.episodes": 4}
    settings |= {"aiw": {"enabled": steered, "analyst": "rules"}, "iterations": 6}
    summary, rows = train(tmp_path / "whole", settings, **own)
    counts = collections.Counter(row["by_env"]["bins"]["episodes"] for row in rows)
    assert {*counts} == {4, 8} and all(row["episodes"] == 24 for row in rows)
    assert [each["episodes"] for each in summary["after_by_env"].values()] == [10, 10]
    assert ("aiw_library" in rows[0].get("schedule_by_env", {}).get("digits", {})) == steered
    train(tmp_path / "cut", {**settings, "iterations": 3}, **own)
    train(tmp_path / "cut", {"iterations": 6}, None, resume=True, allow_import=True)
    assert weights(tmp_path / "cut") == weights(tmp_path / "whole")
    again = ra.evaluate(tmp_path / "cut", tmp_path / "again", allow_import=True)["conditions"][
        "judge-off"
    ]
    assert again["success"] == pytest.approx(summary["success_after"])
    with pytest.warns(UserWarning, match="was trained on"):
        seen = {"mix": {"bins": {"split": "train"}}}
        ra.evaluate(tmp_path / "cut", tmp_path / "seen", env=seen, tasks=1, allow_import=True)


def test_a_prompt_parser_and_writer_reach_the_model_and_the_warm_start(tmp_path):
    def blind(situation):
        return [{"role": "system", "content": "Sort."}, {"role": "user", "content": "It is dark."}]

    settings = {"iterations": 1, "warm_start.steps": 60, "rollout.restrict_actions": False}
    own = {"parser": outside.parser, "writer": outside.writer}
    seeing, _ = train(tmp_path / "a", settings, RECYCLING, prompt=outside.prompt, **own)
    unseeing, _ = train(tmp_path / "b", settings, RECYCLING, prompt=blind, **own)
    assert seeing["success_before"] == 1 and unseeing["success_before"] < 0.2
    assert episodes(tmp_path / "a", "eval-00000")[0].steps[0].action.startswith("DO use ")
    with pytest.warns(UserWarning, match=r"Set prompt\.writer"):
        train(tmp_path / "c", {"iterations": 0}, parser=outside.parser)


def test_outgrowing_the_context_loses_an_episode_and_not_the_run(tmp_path, untrained):
    class Wordy(Parity):
        def reset(self, *, seed=None, options=None):
            self.padding = 3000 if seed % 10 < 5 else 0
            return super().reset(seed=seed)

    settings = {"model.name": untrained / "model", "rollout.tasks": 8, "iterations": 1}
    settings |= {"algorithm": "all", "aiw.analyst": "rules", "wia.audit_rate": 1}
    with pytest.warns(UserWarning, match="outgrew"):
        _, [row] = train(tmp_path, {**settings, "wia.max_new_tokens": 24}, env=Wordy)
    short = [each for each in episodes(tmp_path) if len(each.steps) == 1]
    assert row["episodes"] == 32 and row["episodes_outgrown"] == len(short) > 0
    assert all(each.truncated and not each.success for each in short)


def test_a_runs_functions_are_imported_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "of_the_run.py").write_text("from outside import prompt, scaled\nshow = print")
    named = [
        "prompt.function=of_the_run:prompt",
        "env.wrappers=[of_the_run:scaled]",
        "eval.tasks=3",
    ]
    callback = ["--on-iteration", "of_the_run:show"]
    output = roleagent("train", RECYCLING, *named, "iterations=1", *callback, "--out", "run")
    assert "'iteration': 1" in output
    del sys.modules["of_the_run"]
    roleagent("report", "run")
    roleagent("compare", "run")
    resume = ["train", "iterations=2", "--out", "run", "--resume"]
    for command in (resume, [*resume, named[0]], ["eval", "run", "--prompt", "outside:prompt"]):
        refusal = roleagent(*command, code=1)
        assert "of_the_run:scaled" in refusal and "--allow-import" in refusal
    assert "of_the_run" not in sys.modules
    roleagent(*resume, "--allow-import")
    assert "on 3 tasks" in roleagent("eval", "run", "max_episode_steps=2", "--allow-import")
    assert sys.modules.pop("of_the_run")


def test_evaluating_on_trained_tasks_gives_a_warning(tmp_path):
    train(run := tmp_path / "run", {"iterations": 1, "eval.tasks": 3}, RECYCLING)
    with pytest.warns(UserWarning, match="was trained on 8 of these tasks"):
        summary = ra.evaluate(run, tmp_path / "seen", env={"split": "train"}, allow_import=True)
    assert summary["conditions"]["judge-off"]["tasks"] == 48
    (run / "episodes/train-00001.jsonl").unlink()
    with pytest.warns(UserWarning, match="trained on tasks of recycling/train"):
        ra.evaluate(run, tmp_path / "imitated", env={"split": "train"}, allow_import=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        ra.evaluate(run, tmp_path / "unseen", allow_import=True)
    assert not [each for each in caught if "trained on" in str(each.message)]


def test_template_arguments_reach_the_policy_and_its_evaluation(tmp_path, untrained):
    model = shutil.copytree(untrained / "model", tmp_path / "model")
    template = model / "chat_template.jinja"
    template.write_text("{% if enable_thinking is false %};{% endif %}" + template.read_text())
    tokens = {}
    for thinking in (True, False):
        settings = {"model.name": model, "model.template_arguments.enable_thinking": thinking}
        _, [row] = train(run := tmp_path / str(thinking), {**settings, "iterations": 1})
        whole = ra.evaluate(run, run / "eval")["conditions"]["judge-off"]
        tokens[thinking] = row["prompt_tokens"] / 32, whole["prompt_tokens"] / 2
    assert tokens[False] == pytest.approx([each + 1 for each in tokens[True]])


def test_no_spelling_of_a_key_hides_a_function(tmp_path, untrained):
    shutil.copytree(untrained, run := tmp_path / "run")
    hidden = '[env.mix.a]\nfunction = "absent:f"\n[env."mix.a"]\nfunction = 1\n'
    (run / "config.toml").write_text((run / "config.toml").read_text() + hidden)
    assert "--allow-import" in roleagent("train", "--out", run, "--resume", code=1)


def test_an_env_gets_its_arguments_as_they_were_given(tmp_path, capsys):
    tables = []

    def make(table):
        tables.append(table)
        return Parity()

    own = {"env": {"function": make, "table": {"a.txt": "b"}}, "settings": {"iterations": 1}}
    ra.train(RECIPE, tmp_path / "run", **own)
    assert tables[0] == {"a.txt": "b"} and "begin as a training episode" in capsys.readouterr().out
    assert ra.evaluate(tmp_path / "run", tmp_path / "e", env="Parity-v0")["task_set"].startswith(
        "Parity-v0"
    )
    with pytest.raises(ValueError, match="cannot be stored"):
        ra.train(RECIPE, tmp_path / "other", env={"function": make, "table": {1: "a"}})
    summary, _ = train(tmp_path / "id", {"iterations": 0}, env=Parity, eval_env="Parity-v0")
    assert summary["task_set"].startswith("Parity-v0")


def test_a_schedule_may_draw_the_tasks_of_its_episodes(tmp_path):
    class Again(InOrder):
        def learn(self, iteration, episodes):
            self.tasks = [each.task for each in episodes]

    train(tmp_path, schedule=Again)
    assert {each.task.id for each in episodes(tmp_path, "train-00002")} == {"seed-0"}


def test_what_a_run_cannot_take_for_granted_is_said(tmp_path, capsys):
    draws = itertools.count()

    class Careless(Parity):
        def reset(self, *, seed=None, options=None):
            return super().reset(seed=next(draws))

        def info(self):
            return {"admissible_actions": ["odd", "even"]}

    class Forgetful:
        __init__, draw, learn = InOrder.__init__, InOrder.draw, InOrder.learn

    own = {"env": Careless, "schedule": Forgetful}
    with pytest.warns(UserWarning, match="starts differently from the same seed"):
        ra.train(RECIPE, tmp_path, settings={"iterations": 1}, **own)
    assert "gives no success, so a reward of 1 is a win" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="starts afresh"):
        ra.train(RECIPE, tmp_path, resume=True, **own)


class Greedy(InOrder):
    def draw(self, iteration, count):
        return self.tasks


@pytest.mark.parametrize(
    ("own", "message"),
    [
        ({"advantage": "outside:missing"}, "Cannot import outside:missing"),
        ({"advantage": outside.perfect}, r"advantage outside:perfect must take \(episodes\)"),
        ({"advantage": lambda group: [0.0] * len(group)}, r"advantage .*each step, here \[2, 2"),
        ({"advantage": lambda group: [[0.0]] * len(group)}, "advantage .* must return"),
        ({"advantage": lambda group: [[0, float("nan")]] * len(group)}, "a finite number"),
        ({"reward": lambda episode: "1"}, "reward .* must return a finite number"),
        ({"keep_group": lambda group: None}, "filter .* must return True or False"),
        ({"policy_loss": lambda new, old, advantages: new.mean()}, "a loss for each token"),
        ({"policy_loss": lambda new, old, advantages: old}, "a gradient"),
        ({"objectives": [lambda groups: ["text"]]}, "objective .* must return types.Target"),
        ({"schedule": lambda tasks: tasks}, r"an object with draw\(iteration, count\)"),
        ({"schedule": Greedy}, "Greedy.draw.* must return 4 of"),
        ({"prompt": lambda situation: 3}, "prompt .* must return text"),
        ({"parser": lambda reply: reply}, "parser .* must return a types.Response"),
        ({"writer": lambda response: response}, "writer .* must return text"),
        ({"eval_env": {"mix": {"a": {"split": "x"}}}}, "eval.env"),
    ],
)
def test_a_faulty_function_is_named_before_anything_is_written(tmp_path, own, message):
    with pytest.raises(ValueError, match=message):
        train(tmp_path / "run", **own)
    assert not (tmp_path / "run").exists()


def test_an_advantage_builds_on_the_recipes_own_and_takes_arguments(tmp_path):
    settings = {"iterations": 1, "advantage.gamma": 0.5, "advantage.reward_scale": 3}
    train(tmp_path / "plain", settings, RECYCLING)
    own = {"advantage.function": "outside:with_a_bonus", "advantage.function.bonus": 0.25}
    train(tmp_path / "own", settings | own, RECYCLING)
    plain, more = ([s.advantage for s in steps(tmp_path / name)] for name in ("plain", "own"))
    assert any(plain) and more == pytest.approx([each + 0.25 for each in plain])
    train(tmp_path / "own", {"iterations": 2}, None, resume=True, allow_import=True)
    with pytest.raises(ValueError, match=r"advantage\.function\.bonus was 0\.25"):
        train(
            tmp_path / "own",
            settings | own | {"advantage.function.bonus": 1},
            RECYCLING,
            resume=True,
        )
    with pytest.raises(ValueError, match="bonsu"):
        train(tmp_path / "typo", own | {"advantage.function.bonsu": 1}, RECYCLING)


def test_a_functions_arguments_are_as_guarded_as_an_envs(tmp_path):
    key, url = "sk-1234567890abcdef", "http://127.0.0.1:9/grade"
    table = {"function": "outside:graded", "api_key": key, "server": url}
    train(tmp_path, {"iterations": 0, "advantage.reward": table})
    assert key not in (tmp_path / "config.toml").read_text()
    with pytest.raises(ValueError, match=f"contact {url}"):
        train(tmp_path, None, None, resume=True, allow_import=True)
    with pytest.raises(ValueError, match=r"give advantage\.reward\.api_key again"):
        train(tmp_path, None, None, resume=True, trust=True)
    train(tmp_path, {"advantage.reward.api_key": key}, None, resume=True, trust=True)
