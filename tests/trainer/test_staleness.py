"""With rollout.staleness=1, the next episodes are played while the update runs."""

import json
import threading

import gymnasium
import pytest
import torch
from training import RECYCLING, episodes, invoke, train, weights

import agentgym_roleagent as ra
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.trainers import trainer
from agentgym_roleagent.trainers.iteration import Iterations
from agentgym_roleagent.trainers.learning.ranks import Ranks

SMALL = {"iterations": 3, "rollout.tasks": 3, "rollout.group_size": 4, "update.learning_rate": 0.01}
STALE = {**SMALL, "rollout.staleness": 1}
LINE = [RECYCLING, *(f"{key}={value}" for key, value in STALE.items())]


@pytest.mark.parametrize("more", [{}, {"model.lora_rank": 2, "model.precision": "bfloat16"}])
def test_old_logprobs_are_those_of_the_weights_that_sampled(tmp_path, batches, more):
    olds = []

    def loss(logprobs, old_logprobs, advantages):
        olds.extend(old_logprobs.tolist())
        return -advantages * torch.exp(logprobs - old_logprobs)

    rows = []
    settings = {**STALE, **more, "update.kl_weight": 0.01}
    ra.train(RECYCLING, tmp_path, settings=settings, policy_loss=loss, on_iteration=rows.append)
    played = [row for batch in batches for row in batch if row.loss == "pg"]
    sampled = [each for row in played for each in row.sampler_logprobs]
    assert sorted(olds[-len(sampled) :]) == pytest.approx(sorted(sampled), abs=1e-6)
    # Each iteration has one optimiser step, so only older weights can move the ratio.
    assert [abs(row["ratio"] - 1) > 1e-3 for row in rows[1:]] == [True, True]


def test_the_sampler_is_exactly_one_update_behind(tmp_path, batches):
    def logprobs(out, settings):
        del batches[:]
        ra.train(RECYCLING, tmp_path / out, settings=settings, quiet=True)
        return [[p for row in batch for p in row.sampler_logprobs] for batch in batches[-3:]]

    def same(these, those):
        """Batches depend on timing, and so does rounding."""
        return [a == pytest.approx(b, abs=1e-4) for a, b in zip(these, those, strict=True)]

    still = logprobs("still", {**SMALL, "update.learning_rate": 1e-30})
    stale, fresh = logprobs("stale", STALE), logprobs("fresh", SMALL)
    assert same(stale, still) == [True, True, False]
    assert same(fresh, still) == [True, False, False]


def test_play_and_the_update_overlap_and_a_slow_episode_holds_up_no_other(tmp_path):
    updating, played_meanwhile, others_ended = (threading.Event() for _ in range(3))
    resets, lock, waits = [], threading.Lock(), []

    class Slow(gymnasium.Wrapper):
        """In the second rollout, one episode waits for the update and for another episode's end."""

        def reset(self, **arguments):
            with lock:
                self.is_slow = bool(rollouts[1:]) and not resets
                resets.extend(rollouts[1:])
            return super().reset(**arguments)

        def step(self, action):
            if self.is_slow and not played_meanwhile.is_set():
                waits.extend([updating.wait(30), others_ended.wait(30)])
                played_meanwhile.set()
            result = super().step(action)
            if rollouts[1:] and (result[2] or result[3]):
                others_ended.set()
            return result

    def objective(groups):
        if rollouts:
            updating.set()
            waits.append(played_meanwhile.wait(60))
        return []

    rollouts, play = [], Iterations.play
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Iterations, "play", lambda self, n: rollouts.append(n) or play(self, n))
        ra.train(
            RECYCLING,
            tmp_path,
            settings={**STALE, "iterations": 2},
            env=lambda split="train": Slow(gymnasium.make("recycling:Recycling-v0", split=split)),
            eval_env={"split": "test"},
            objectives=objective,
        )
    assert waits == [True] * 4 and len(episodes(tmp_path, "train-00002")) == 12


def test_an_interrupt_in_play_keeps_the_update_under_way_and_the_run_resumes(tmp_path):
    def play_until_stopped(self, iteration, play=Iterations.play):
        if iteration == 3:
            raise KeyboardInterrupt
        return play(self, iteration)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Iterations, "play", play_until_stopped)
        assert invoke(tmp_path / "cut", *LINE, "aiw.enabled=true", "aiw.analyst=rules").exit_code
    train(tmp_path / "two", *LINE, "aiw.enabled=true", "aiw.analyst=rules", "iterations=2")
    assert weights(tmp_path / "cut") == weights(tmp_path / "two")
    progress = json.loads((tmp_path / "cut/checkpoints/00002/progress.json").read_text())
    assert progress["iteration"] == 2
    _, rows = train(tmp_path / "cut", "--resume")
    assert [row["iteration"] for row in rows] == [1, 2, 3]


def test_an_error_in_the_update_stops_the_run(tmp_path):
    def loss(logprobs, old_logprobs, advantages):
        if threading.current_thread() is not threading.main_thread():
            raise KeyError("a fault")
        return logprobs

    with pytest.raises(Exception, match="a fault"):
        ra.train(RECYCLING, tmp_path, settings=STALE, policy_loss=loss)
    assert [each.name for each in tmp_path.glob("checkpoints/0*")] == ["00000"]


def test_what_it_cannot_do_is_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match=r"rollout\.staleness needs rollout\.engine"):
        load_config(None, [*LINE[1:], "rollout.engine=vllm", "rollout.restrict_actions=false"])
    with pytest.raises(ValueError, match=r"rollout\.staleness: .* 1; got 2"):
        load_config(None, ["rollout.staleness=2"])
    with pytest.raises(ValueError, match=r"rollout\.staleness works in one process"):
        config, folder = load_config(RECYCLING, LINE[1:]), trainer.RunFolder(tmp_path)
        trainer._Trainer(config, folder, None, None, Ranks(0, 2), None)
