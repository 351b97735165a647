"""A run from start to finish: warm start, evaluation, the RL iterations, evaluation."""

import contextlib
import dataclasses
import itertools
import random
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.llm.batcher import Batcher
from agentgym_roleagent.llm.transformers_sampler import ContextOverflowError
from agentgym_roleagent.rollout.collector import Collector
from agentgym_roleagent.trainers import demonstrations, metrics
from agentgym_roleagent.trainers.config import Config
from agentgym_roleagent.trainers.display import Display
from agentgym_roleagent.trainers.environments import choose_tasks, make_stack
from agentgym_roleagent.trainers.learner import Learner
from agentgym_roleagent.trainers.policy import Policy
from agentgym_roleagent.trainers.run_folder import RunFolder, refuse_existing
from agentgym_roleagent.trainers.samples import policy_samples, with_advantages
from agentgym_roleagent.types import Episode, Task
from agentgym_roleagent.wrappers.record_episodes import task_set_of

_T = TypeVar("_T")
_PROBE_EPISODES = 16
_PATIENCE = 3


def train(config: Config, out: Path, display: Display) -> dict[str, Any]:
    """Run `config`, write the run to `out`, and return its summary."""
    refuse_existing(out)
    with contextlib.ExitStack() as resources:
        try:
            return _Trainer(config, out, display, resources).run()
        except ContextOverflowError as error:
            raise ValueError(
                f"{error} Lower prompt.history, rollout.max_new_tokens or wia.max_new_tokens."
            ) from None
        except torch.OutOfMemoryError as error:
            raise ValueError(
                "Out of memory. Lower update.microbatch_size (for learning) or rollout.batch_size "
                f"(for sampling). {error}"
            ) from None


class _Trainer:
    def __init__(
        self, config: Config, out: Path, display: Display, resources: contextlib.ExitStack
    ) -> None:
        """Whatever can be refused is refused here, before the run's folder exists."""
        self._started = time.perf_counter()
        self._config, self._display = config, display
        training = resources.enter_context(make_stack(config, held_out=False))
        held_out = resources.enter_context(make_stack(config, held_out=True))
        self._train_tasks, self._eval_tasks = choose_tasks(config, training, held_out)
        self._train_set, self._eval_set = task_set_of(training), task_set_of(held_out)
        display.say(f"Training {config.model.name} on {self._train_set}.")

        self._examples = []
        if config.warm_start.steps:
            self._examples = demonstrations.demonstrate(training, self._train_tasks, config)
        probes = demonstrations.wander(training, self._train_tasks, _PROBE_EPISODES, config)
        policy = Policy(config, demonstrations.texts(self._examples + probes, config.prompt.style))
        probes += demonstrations.wander(held_out, self._eval_tasks, _PROBE_EPISODES, config)
        policy.check_fits(self._examples + probes)
        self._policy = policy

        self._collector = Collector(
            lambda agent: make_stack(config, held_out=False, chat_model=agent),
            policy.sampler,
            policy.decoding,
            slots=config.rollout.tasks * config.rollout.group_size,
        )
        resources.callback(self._collector.close)
        self._evaluator = Collector(
            lambda _: make_stack(config, held_out=True),
            policy.sampler,
            dataclasses.replace(policy.decoding, temperature=config.eval.temperature),
            slots=min(len(self._eval_tasks), config.rollout.batch_size),
        )
        resources.callback(self._evaluator.close)
        self._folder = RunFolder(out, config)

    def run(self) -> dict[str, Any]:
        try:
            self._warm_start()
            before = self._evaluate(0)
            after = self._reinforce() if self._config.iterations else before
        except FloatingPointError as error:
            raise FloatingPointError(
                f"{error} Any earlier save is kept. Try a lower learning rate."
            ) from None
        except BaseException:
            # After Ctrl-C or an error, the weights are still worth having.
            self._save()
            self._display.say(f"Stopped. The model so far is in {self._folder.path / 'model'}.")
            raise
        self._save()
        summary = {
            "success_before": metrics.success_rate(before),
            "success_after": metrics.success_rate(after),
            "success_before_by_kind": metrics.success_by_kind(before),
            "success_after_by_kind": metrics.success_by_kind(after),
            "eval_episodes": len(after),
            "task_set": self._eval_set,
            "train_task_set": self._train_set,
            "iterations": self._config.iterations,
            "device": str(self._policy.model.device),
            "seconds": time.perf_counter() - self._started,
        }
        self._folder.summarise(summary)
        return summary

    def _warm_start(self) -> None:
        config, settings, policy = self._config, self._config.warm_start, self._policy
        if not settings.steps:
            return
        samples = demonstrations.imitation_samples(self._examples, policy.sampler, policy.decoding)
        changes = {"learning_rate": settings.learning_rate, "minibatch_size": settings.batch_size}
        learner = Learner(policy.model, config.update.model_copy(update=changes))
        stream = _shuffled_for_ever(samples, derive_seed(config.seed, "warm start"))
        with self._display.bar("Warm start", settings.steps) as advance:
            for step in range(settings.steps):
                result = learner.update(list(itertools.islice(stream, settings.batch_size)), step)
                advance()
        self._display.say(
            f"Warm start: {settings.steps} batches from {len(self._examples)} expert steps, "
            f"last loss {result['cross_entropy']:.3f}."
        )

    def _reinforce(self) -> list[Episode]:
        """Run every iteration, and return the last evaluation."""
        config, policy = self._config, self._policy
        learner = Learner(
            policy.model,
            config.update,
            temperature=config.rollout.temperature,
            reference=policy.frozen_copy() if config.update.kl_weight else None,
        )
        stream = _shuffled_for_ever(self._train_tasks, derive_seed(config.seed, "tasks"))
        self._save()
        failures = 0
        for iteration in range(1, config.iterations + 1):
            row = self._iterate(
                iteration, list(itertools.islice(stream, config.rollout.tasks)), learner
            )
            self._display.iteration(row, config.iterations)
            last = iteration == config.iterations
            try:
                if last or (config.eval.every and iteration % config.eval.every == 0):
                    evaluation = self._evaluate(iteration)
                    row["eval_success"] = metrics.success_rate(evaluation)
            finally:
                self._folder.log(row)
            failures = failures + 1 if row["skipped_updates"] else 0
            if failures >= _PATIENCE and not row["updates"]:
                raise FloatingPointError(
                    f"Gradients were not finite in {failures} iterations running."
                )
            if iteration % config.save_every == 0 and not failures and not last:
                self._save()
        return evaluation

    def _save(self) -> None:
        self._folder.save_model(self._policy.save)

    def _iterate(self, iteration: int, tasks: Sequence[Task], learner: Learner) -> dict[str, Any]:
        config, bar = self._config, self._display.bar
        seed, group_size = derive_seed(config.seed, iteration), config.rollout.group_size
        batcher = Batcher(self._policy.sampler)

        started = time.perf_counter()
        with bar("Rollout", len(tasks) * group_size) as advance:
            groups = self._collector.collect(batcher, tasks, group_size, seed, advance)
        played = time.perf_counter()
        groups = [with_advantages(group, config) for group in groups]
        samples = [row for group in groups for row in policy_samples(group, config.update.average)]
        episodes = [episode for group in groups for episode in group.episodes]
        self._folder.record(f"train-{iteration:05}", episodes)
        credited = time.perf_counter()
        with bar("Update", len(samples)) as advance:
            learned = learner.update(samples, seed, advance)
        finished = time.perf_counter()

        acting, predicting = batcher.usage, batcher.deferred_usage
        row = {
            "iteration": iteration,
            "task_set": self._train_set,
            "state_key": config.advantage.state_key,
            **metrics.rollout_metrics(groups, config.advantage),
            "kl": None,
            **learned,
            "prompt_tokens": acting.prompt_tokens,
            "reply_tokens": acting.sampled_tokens,
            "prediction_tokens": predicting.prompt_tokens + predicting.sampled_tokens,
            "seconds": finished - started,
            "seconds_sampling": acting.seconds,
            "seconds_prediction": predicting.seconds,
            "seconds_env": played - started - acting.seconds - predicting.seconds,
            "seconds_credit": credited - played,
            "seconds_update": finished - credited,
        }
        metrics.warn_of_silent_failure(row)
        return row

    def _evaluate(self, iteration: int) -> list[Episode]:
        """Play each held-out task once, with the same seeds every time."""
        tasks, seed = self._eval_tasks, derive_seed(self._config.seed, "evaluation")
        with self._display.bar("Evaluation", len(tasks)) as advance:
            groups = self._evaluator.collect(Batcher(self._policy.sampler), tasks, 1, seed, advance)
        episodes = [group.episodes[0] for group in groups]
        self._folder.record(f"eval-{iteration:05}", episodes)
        success = metrics.success_rate(episodes)
        self._display.say(
            f"Success after {iteration} iterations: {success:.1%} of {len(episodes)} "
            f"tasks in {self._eval_set}."
        )
        return episodes


def _shuffled_for_ever(items: Sequence[_T], seed: int) -> Iterator[_T]:
    rng = random.Random(seed)
    while True:
        yield from rng.sample(items, len(items))
