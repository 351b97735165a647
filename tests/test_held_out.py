"""Training tasks are never scored as held out, whatever their ids."""

import contextlib

import pytest
from reciting import look, reciter, scored

import agentgym_roleagent as ra
from agentgym_roleagent.rollout import held_out
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.training import PromptConfig


def env_of(tasks):
    return lambda: ra.envs.ToolEnv([look], tasks, lambda task, answer: 1, max_steps=1)


def leaked(training, testing):
    with contextlib.ExitStack() as stack:
        suites = [
            Suite.open(
                {"function": env_of(tasks)}, PromptConfig(), stack, held_out=tasks is testing
            )
            for tasks in (training, testing)
        ]
        return [task.id for task in held_out.leaked_tasks(*suites)]


def sums(numbers, prefix="", form="What is {} + 1?"):
    return [{"id": f"{prefix}{n}", "question": form.format(n)} for n in numbers]


@pytest.mark.parametrize("form", ["What is {} + 1?", "  what is {}  + 1"])
def test_the_same_questions_under_other_ids_are_refused(form):
    with pytest.raises(ValueError, match="held-out tasks, but 4"):
        leaked(sums(range(8)), sums(range(4), "test-", form))


def test_tasks_with_one_question_are_told_apart_by_the_rest():
    def orders(numbers):
        return [{"id": f"{numbers}{n}", "question": "Where is it?", "order": n} for n in numbers]

    assert leaked(orders(range(8)), orders(range(8, 12))) == []
    with pytest.raises(ValueError, match="held-out"):
        leaked(orders(range(8)), orders(range(4, 8)))


def test_tasks_that_differ_only_by_id_are_different():
    def worlds(numbers):
        return [{"id": n, "question": "Escape."} for n in numbers]

    assert leaked(worlds(range(8)), worlds(range(8, 12))) == []


def test_a_few_are_left_out_of_the_run_and_of_its_later_evaluations(tmp_path):
    model, testing = reciter(tmp_path / "model", "Two."), env_of(sums(range(7, 12), "test-"))
    recipe = {"iterations": 0, "model.name": model, "rollout": {"tasks": 2, "max_new_tokens": 4}}
    with pytest.warns(UserWarning, match="1 held-out tasks are training tasks too, such as test-7"):
        run = ra.train(
            recipe, tmp_path / "run", env=env_of(sums(range(8))), eval_env=testing, quiet=True
        )
    assert (run["eval_episodes"], run["eval_errors"]) == (4, 0)
    assert scored(tmp_path / "run", tmp_path / "again", testing)["tasks"] == 4


def test_a_servers_few_tasks_are_counted_once_and_are_not_held_out(tmp_path):
    pytest.importorskip("openenv")
    from agentgym_roleagent.integrations.openenv import RemoteEnv, serve

    with serve(env_of(sums(range(4)))) as url:
        env = {"function": RemoteEnv, "url": url}
        with pytest.warns(UserWarning, match="pose only 4 different tasks"):
            whole = scored(lambda observation, info: "Two.", tmp_path / "e", env)
        assert whole["tasks"] == 4 and whole["interval"][0] == pytest.approx(0.51, abs=0.01)
        pytest.importorskip("torch")
        with pytest.warns(UserWarning), pytest.raises(ValueError, match="training tasks again"):
            ra.train({"model.name": "tiny"}, tmp_path / "run", env=env, quiet=True)
