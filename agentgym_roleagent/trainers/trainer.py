"""A run from start to finish: warm start, evaluation, the RL iterations, evaluation."""

import contextlib
import dataclasses
import functools
import itertools
import shlex
import time
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from rich.console import Console

from agentgym_roleagent._settings import flatten
from agentgym_roleagent._storage import locked, task_digest
from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.display import Display
from agentgym_roleagent.rollout.collector import Collector
from agentgym_roleagent.trainers import (
    demonstrations,
    fitting,
    interrupts,
    metrics,
    planning,
    resuming,
)
from agentgym_roleagent.trainers.advice import with_advice
from agentgym_roleagent.trainers.checkpoints import (
    Checkpoints,
    Progress,
    TaskSet,
    read_progress,
    replace_folder,
)
from agentgym_roleagent.trainers.config import Config
from agentgym_roleagent.trainers.environments import choose_tasks, load_judge, make_stack
from agentgym_roleagent.trainers.evaluator import Evaluator
from agentgym_roleagent.trainers.iteration import Iterations
from agentgym_roleagent.trainers.playing import Players
from agentgym_roleagent.trainers.policy import Policy
from agentgym_roleagent.trainers.ranks import Ranks, joined
from agentgym_roleagent.trainers.recipe import load_config
from agentgym_roleagent.trainers.run_folder import RunFolder, json_safe
from agentgym_roleagent.trainers.schedules import Schedule, SteeredSchedule, shuffled_for_ever
from agentgym_roleagent.trainers.trackers import check_trackers, open_trackers
from agentgym_roleagent.wrappers.recorder import task_set_of

_PROBE_EPISODES = 16
_PATIENCE = 3
_OPTIMIZER, _ADAPTER = "optimizer.safetensors", "adapter"


def train(
    config: Config, out: Path, display: Display, *, resume: bool = False
) -> dict[str, Any] | None:
    """Run `config` and write the run to `out`. The first rank gets its summary."""
    with (
        joined(config.model.device) as ranks,
        contextlib.ExitStack() as resources,
        interrupts.sigterm_as_ctrl_c(),
    ):
        folder = RunFolder(out := ranks.from_first(lambda: out))
        if not ranks.first:
            display = Display(Console(quiet=True, force_terminal=False))

        if ranks.first and resume:
            folder.refuse_missing()
            resources.enter_context(locked(out))
            resuming.check_config(load_config(folder.config), config)
        elif ranks.first:
            folder.refuse_existing()
        ranks.wait()
        with with_advice(config, out):
            trainer = _Trainer(config, folder, display, resources, ranks)
            # The first rank must not write until the others have read.
            ranks.wait()
            if ranks.first and not resume:
                resources.enter_context(locked(out))
                folder.refuse_existing()
            return trainer.run()


class _Trainer:
    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        display: Display,
        resources: contextlib.ExitStack,
        ranks: Ranks,
    ) -> None:
        """Whatever can be refused is refused here, before anything is written."""
        started = time.perf_counter()
        check_trackers(config.log_to)
        saved_model = folder.model if folder.model.is_dir() else None
        planning.refuse_if_too_large(config, ranks.size, saved_model)
        self._resources = resources
        self._config, self._folder, self._display, self._ranks = config, folder, display, ranks
        training = resources.enter_context(make_stack(config, held_out=False))
        held_out = resources.enter_context(make_stack(config, held_out=True))
        tasks, eval_tasks = choose_tasks(config, training, held_out)
        self._train_set, self._eval_set = task_set_of(training), task_set_of(held_out)
        task_sets = {
            "training": TaskSet(self._train_set, len(tasks), task_digest(tasks)),
            "evaluation": TaskSet(self._eval_set, len(eval_tasks), task_digest(eval_tasks)),
        }
        self._checkpoints = Checkpoints(folder.path)
        self._resumed = self._checkpoints.latest()
        if self._resumed:
            self._progress = read_progress(self._resumed)
            resuming.check_progress(self._progress, config, task_sets)
            display.say(f"Resuming {folder.path} after iteration {self._progress.iteration}.")
            lora = config.model.lora_rank
            saved = self._checkpoints.reference if lora else self._resumed / "model"
            self._policy = Policy(config, saved=saved, ranks=ranks)
        elif folder.has_results():
            raise ValueError(
                f"{folder.path} has no checkpoint to resume from. To train its weights further, "
                f"start a new run with model.name={folder.model}."
            )
        else:
            self._progress = Progress(0, 0.0, task_sets, {})
            display.say(f"Training {config.model.name} on {self._train_set}.")
            self._examples, wandered, unseen = ranks.from_first(
                lambda: (
                    demonstrations.demonstrate(training, tasks, config),
                    demonstrations.wander(training, tasks, _PROBE_EPISODES, config),
                    demonstrations.wander(held_out, eval_tasks, _PROBE_EPISODES, config),
                )
            )
            seen = self._examples + wandered
            texts = demonstrations.texts(seen, config.prompt.style)
            self._policy = Policy(config, texts, ranks=ranks)
            fitting.check_fits(self._policy, seen + unseen, config.wia.enabled)
        self._started = started - self._progress.seconds
        # Whether the weights, the optimiser and the schedule are all as of `_progress`.
        self._between_iterations = False

        policy = self._policy
        self._schedule = (
            SteeredSchedule(config, training, policy)
            if config.aiw.enabled and ranks.first
            else Schedule(config, tasks)
        )
        judge = load_judge(config, policy.sampler)
        collector = Collector(
            lambda agent: make_stack(config, held_out=False, chat_model=agent, judge=judge),
            policy.sampler,
            policy.decoding,
            slots=len(ranks.share(config.rollout.tasks)) * config.rollout.group_size,
        )
        resources.callback(collector.close)
        self._players = Players("Rollout", collector, policy.sampler, ranks, display)
        self._evaluator = Evaluator(config, eval_tasks, policy, judge, folder, display, ranks)
        resources.callback(self._evaluator.close)
        self._learner = policy.learner()
        if self._progress.iteration:
            self._evaluator.check_on_file(0)
        if self._resumed:
            if policy.adapter:
                policy.adapter.load(self._resumed / _ADAPTER)
            # The reference is whole before it is sharded, so it comes while there is most room.
            policy.rest_sampler()
            if config.update.kl_weight:
                self._learner.reference = policy.reference(self._checkpoints.reference)
            self._learner.optimizer.load(self._resumed / _OPTIMIZER)
            self._schedule.load(self._resumed)

    def run(self) -> dict[str, Any] | None:
        config = self._config
        if self._ranks.first:
            self._folder.start_from(self._progress.iteration, config)
        names = config.log_to if self._ranks.first else []
        settings = flatten(config.model_dump(exclude_none=True))
        self._track = self._resources.enter_context(
            open_trackers(names, self._folder.path, settings, self._progress.iteration)
        )
        try:
            if not self._resumed:
                self._start()
            self._between_iterations = True
            self._policy.sync()
            before = self._evaluator.evaluate(0)
            if not self._progress.iteration:
                self._track({"iteration": 0, **before})
            self._reinforce()
        except FloatingPointError as error:
            raise FloatingPointError(
                f"{error} Any earlier save is kept. Try a lower learning rate."
            ) from None
        except BaseException:
            # Sharded weights can be gathered only while every rank is well.
            if not self._policy.sharded:
                with contextlib.suppress(torch.OutOfMemoryError):
                    self._save()
            latest = self._checkpoints.latest()
            self._display.say(
                f"Stopped. The last saved model is in {self._folder.model}. To go on from "
                f"{f'iteration {int(latest.name)}' if latest else 'the start'}, run: "
                f"roleagent train --out {shlex.quote(str(self._folder.path))} --resume"
            )
            raise
        self._save()
        if not self._ranks.first:
            return None
        summary = {
            **self._evaluator.summary(config.iterations),
            "task_set": self._eval_set,
            "train_task_set": self._train_set,
            "iterations": config.iterations,
            "analyst": config.aiw.analyst if config.aiw.enabled else None,
            "device": str(self._policy.model.device),
            "ranks": self._ranks.size,
            "seconds": time.perf_counter() - self._started,
        }
        self._folder.summarise(summary)
        return summary

    def _start(self) -> None:
        policy, reference = self._policy, self._checkpoints.reference
        if self._config.warm_start.steps:
            # A model that the sampler cannot follow is found before any training.
            policy.sync()
        policy.rest_sampler()
        if self._config.warm_start.steps:
            self._warm_start()
        with interrupts.held_back():
            if policy.adapter:
                policy.adapter.absorb()
            if self._config.update.kl_weight or policy.adapter:
                write = functools.partial(policy.save, weights=policy.weights())
                self._ranks.from_first(lambda: replace_folder(reference, write))
            if self._config.update.kl_weight:
                self._learner.reference = policy.reference(reference)
            self._between_iterations = True
            self._save()

    def _warm_start(self) -> None:
        config, settings, policy = self._config, self._config.warm_start, self._policy
        samples = demonstrations.imitation_samples(self._examples, policy.sampler, policy.decoding)
        learner = policy.learner(
            learning_rate=settings.learning_rate, minibatch_size=settings.batch_size
        )
        stream = shuffled_for_ever(samples, derive_seed(config.seed, "warm start"))
        with self._display.bar("Warm start", settings.steps) as advance:
            for step in range(settings.steps):
                result = learner.update(list(itertools.islice(stream, settings.batch_size)), step)
                advance()
        self._display.say(
            f"Warm start: {settings.steps} batches from {len(self._examples)} steps of play, "
            f"last loss {result['cross_entropy']:.3f}."
        )

    def _reinforce(self) -> None:
        config = self._config
        iterations = Iterations(
            config,
            self._policy,
            self._learner,
            self._players,
            self._schedule,
            self._folder,
            self._display,
            self._ranks,
        )
        if self._progress.iteration:
            try:
                self._evaluate_if_due()
            finally:
                self._log()
        failures = 0
        for iteration in range(self._progress.iteration + 1, config.iterations + 1):
            try:
                row = self._iterate(iterations, iteration)
                self._evaluate_if_due()
            finally:
                if self._progress.iteration == iteration:
                    self._log()
            failures = failures + 1 if row["skipped_updates"] else 0
            if failures >= _PATIENCE and not row["updates"]:
                raise FloatingPointError(
                    f"Gradients were not finite in {failures} iterations running."
                )
            if (
                iteration % config.save_every == 0
                and not failures
                and iteration < config.iterations
            ):
                self._save()

    def _iterate(self, iterations: Iterations, iteration: int) -> dict[str, Any]:
        rollout = iterations.play(iteration)
        with interrupts.held_back():
            self._between_iterations = False
            row = {
                "iteration": iteration,
                "task_set": self._train_set,
                "state_key": self._config.advantage.state_key,
                **iterations.learn(rollout),
            }
            self._progress = dataclasses.replace(
                self._progress, iteration=iteration, metrics=json_safe(row)
            )
            self._between_iterations = True
            if self._ranks.first:
                metrics.warn_of_silent_failure(row)
            self._display.say(metrics.progress_line(row, self._config.iterations))
        return row

    def _log(self) -> None:
        if self._ranks.first:
            self._folder.log(self._progress.metrics)
            self._track(self._progress.metrics)

    def _save(self) -> None:
        """In mid-update there is no state to resume from, but the weights are worth having."""
        policy = self._policy
        if not (self._ranks.first or policy.sharded):
            return

        def write(checkpoint: Path) -> None:
            if policy.adapter:
                policy.adapter.save(checkpoint / _ADAPTER, self._checkpoints.reference)
            else:
                policy.save(checkpoint / "model", weights)
            safetensors.torch.save_file(moments, checkpoint / _OPTIMIZER)
            self._schedule.save(checkpoint)

        with interrupts.held_back():
            weights = policy.weights()
            moments = self._learner.optimizer.state() if self._between_iterations else {}
            if not self._ranks.first:
                return
            if self._between_iterations:
                seconds = time.perf_counter() - self._started
                self._checkpoints.save(dataclasses.replace(self._progress, seconds=seconds), write)
            replace_folder(self._folder.model, lambda folder: policy.save(folder, weights))

    def _evaluate_if_due(self) -> None:
        iteration, every = self._progress.iteration, self._config.eval.every
        if iteration == self._config.iterations or (every and iteration % every == 0):
            self._progress.metrics.update(self._evaluator.evaluate(iteration))
