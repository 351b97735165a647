"""A run from start to finish: warm start, evaluation, the RL iterations, evaluation."""

import contextlib
import dataclasses
import functools
import itertools
import json
import math
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch

from agentgym_roleagent._errors import DivergedError
from agentgym_roleagent._storage import holds_anything, locked, naming_a_full_disk, task_digest
from agentgym_roleagent._threads import taking_long_turns
from agentgym_roleagent.display import Display
from agentgym_roleagent.editing.judge.loading import WorldModel
from agentgym_roleagent.llm.interfaces import TINY_MODEL
from agentgym_roleagent.rollout import held_out
from agentgym_roleagent.rollout.stack import STEP_TIMEOUT
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.runs.checkpoints import Progress, TaskSet, read_progress, replace_folder
from agentgym_roleagent.runs.clock import Clock
from agentgym_roleagent.runs.folder import json_safe, to_text
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.base import flatten
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.settings.trust import how_to_resume
from agentgym_roleagent.trainers import (
    environments,
    interrupts,
    metrics,
    planning,
    preflight,
    resuming,
)
from agentgym_roleagent.trainers.algorithms.algorithm import Algorithm
from agentgym_roleagent.trainers.evaluator import Evaluator
from agentgym_roleagent.trainers.iteration import Iterations, Rollout
from agentgym_roleagent.trainers.learning.advice import with_advice
from agentgym_roleagent.trainers.learning.allocator import sparing_the_collector
from agentgym_roleagent.trainers.learning.policy import Policy
from agentgym_roleagent.trainers.learning.ranks import Ranks, joined
from agentgym_roleagent.trainers.playing import NothingPlayedError, Players
from agentgym_roleagent.trainers.supervised import fitting
from agentgym_roleagent.trainers.supervised.chats import load_chats
from agentgym_roleagent.trainers.supervised.demonstrations import Demonstration, Demonstrator, texts
from agentgym_roleagent.trainers.supervised.imitation_only import ImitationOnly
from agentgym_roleagent.trainers.supervised.shared_start import SharedStart
from agentgym_roleagent.trainers.supervised.warm_start import warm_start
from agentgym_roleagent.trainers.trackers import check_trackers, open_trackers
from agentgym_roleagent.trainers.watching import Watcher
from agentgym_roleagent.types import Episode

OnIteration = Callable[[dict[str, Any]], object]
_Steps = list[Demonstration]

_PROBE_EPISODES, _VOCABULARY_EPISODES = 16, 500
_PATIENCE = 3
# Whatever the algorithm, so that runs which are compared have the same start.
_WORDS_OF_SIDE_QUESTIONS = "| next | predict<predict></predict>"
_OPTIMIZER, _ADAPTER = "optimizer.safetensors", "adapter"


def train(
    config: Config,
    out: Path,
    display: Display,
    *,
    resume: bool = False,
    on_iteration: OnIteration | None = None,
    starts: Path | None = None,
) -> dict[str, Any] | None:
    """Run `config` and write the run to `out`. The first rank gets its summary.

    Runs with the same folder of `starts` share their warm starts.
    """
    with (
        joined(config.model.device) as ranks,
        contextlib.ExitStack() as resources,
        interrupts.sigterm_as_ctrl_c(),
    ):
        folder = RunFolder(out := ranks.from_first(lambda: out))
        if not ranks.first:
            display.hush()

        config = environments.with_suited_prompt(config)
        # A full disk may have stopped the run before it could write anything at all.
        resume = resume and ranks.from_first(lambda: holds_anything(out) or not out.exists())
        if ranks.first and resume:
            folder.refuse_missing()
            resources.enter_context(locked(out))
            resuming.check_config(folder.config(), config, folder.advised())
        elif ranks.first:
            folder.refuse_existing()
        ranks.wait()
        resources.enter_context(naming_a_full_disk(out))
        with with_advice(config, out):
            trainer: _Trainer | ImitationOnly
            if config.only_imitates:
                trainer = ImitationOnly(config, folder, display, ranks)
            else:
                trainer = _Trainer(config, folder, display, resources, ranks, starts)
        # The first rank must not write until the others have read.
        ranks.wait()
        if ranks.first and not resume:
            resources.enter_context(locked(out))
            folder.refuse_existing()
        if ranks.first:
            resources.enter_context(folder.keeping_advice())
        with with_advice(config, out):
            return trainer.run(on_iteration)


class _Trainer:
    def __init__(
        self,
        config: Config,
        folder: RunFolder,
        display: Display,
        resources: contextlib.ExitStack,
        ranks: Ranks,
        starts: Path | None,
    ) -> None:
        """Whatever can be refused is refused here, before anything is written."""
        self._clock = Clock(folder.path)
        self._config, self._folder, self._display, self._ranks = config, folder, display, ranks
        self._resources, self._checkpoints = resources, folder.checkpoints
        config.stored()  # This refuses a setting that no file could hold.
        config.prompt.check_functions()
        if config.rollout.staleness and ranks.size > 1:
            raise ValueError(
                f"rollout.staleness works in one process, and this run has {ranks.size}."
            )
        check_trackers(config.log_to)
        saved_model = folder.model if folder.model.is_dir() else None
        planning.refuse_if_too_large(config, ranks.size, saved_model)
        self._training, self._held_out = environments.open_suites(config, resources)
        algorithm = Algorithm.of(config, self._training)
        task_sets = {
            purpose: TaskSet(suite.name, len(suite.tasks), task_digest(suite.tasks))
            for purpose, suite in (("training", self._training), ("evaluation", self._held_out))
        }
        self._leaked = held_out.leaked_tasks(self._training, self._held_out)
        self._held_out = held_out.without(self._held_out, {task.id for task in self._leaked})
        self._held_out = held_out.without_repeats(self._held_out, STEP_TIMEOUT, self._training)
        self._resumed = self._checkpoints.latest()
        if self._resumed:
            self._progress = read_progress(self._resumed)
            resuming.check_progress(self._progress, config.iterations, task_sets)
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
            display.say(f"Training {config.model.name} on {self._training.name}.")
            self._policy = self._new_policy(starts)
        # Whether the weights, the optimiser and the schedules are all as of `_progress`.
        self._between_iterations = False
        self._empty_iterations = 0
        self._played_ahead: dict[int, Rollout | None] = {}

        policy, self._schedules = self._policy, None
        if ranks.first:
            self._schedules = environments.schedules_for(
                config, self._training, policy.sampler, folder
            )
        self._learner = policy.learner()
        judge = environments.load_judge(config.editact, policy.sampler, config.model.device)
        self._iterations = Iterations(
            config,
            algorithm,
            self._training,
            policy,
            self._learner,
            self._players(self._training, judge),
            self._schedules,
            folder,
            display,
            ranks,
        )
        stages = {"eval": self._players(self._held_out, None)}
        if judge:
            stages["judged"] = self._players(self._held_out, judge)
        self._evaluator = Evaluator(
            self._held_out, stages, config, folder, self._clock, display, ranks
        )
        if self._resumed:
            self._load(self._resumed)

    def run(self, on_iteration: OnIteration | None) -> dict[str, Any] | None:
        config = self._config
        if self._ranks.first:
            self._folder.start_from(self._progress.iteration, config)
            self._folder.note_leaked(self._leaked)
            self._clock.begin_log(self._progress.seconds)
        names = config.log_to if self._ranks.first else []
        settings = flatten(config.stored())
        self._trackers = self._resources.enter_context(
            open_trackers(names, self._folder.path, settings, self._progress.iteration)
        )
        if self._policy.sharded:
            self._resources.enter_context(interrupts.stopping_together(self._ranks))
        try:
            if not self._resumed:
                self._start()
            self._between_iterations = True
            self._resources.enter_context(sparing_the_collector())
            # The thread that feeds a GPU must not wait for long, and nor must an update's.
            if self._policy.model.device.type == "cpu" and not config.rollout.staleness:
                self._resources.enter_context(taking_long_turns())
            self._policy.sync()
            before = self._evaluator.evaluate(0)
            if not self._progress.iteration:
                self._trackers.log({"iteration": 0, **before})
            self._watcher = None
            if self._ranks.first:
                shown = self._folder, self._display, self._trackers
                self._watcher = Watcher(*shown, self._progress.iteration, config.iterations)
            self._reinforce(on_iteration)
        except FloatingPointError as error:
            stage = "update" if self._checkpoints.latest() else "warm_start"
            raise DivergedError(
                f"{error} Any earlier save is kept. Try a lower learning rate: set "
                f"{stage}.learning_rate, and pass --resume.",
                f"{stage}.learning_rate",
            ) from None
        except BaseException as error:
            # Sharded weights can be gathered only while every rank is well.
            agreed = isinstance(error, interrupts.AgreedStop)
            if agreed or not self._policy.sharded:
                self._try_to_save()
            if agreed:
                # torchrun would take the first exit for a failure, and end the rank that writes.
                self._ranks.wait()
            latest = self._checkpoints.latest()
            how = how_to_resume("train", self._folder.path, config, has_weights=bool(latest))
            self._display.say(
                f"Stopped. The last saved model is in {self._folder.model}. To go on from "
                f"{f'iteration {int(latest.name)}' if latest else 'the start'}, {how}"
            )
            raise
        self._save()
        if not self._ranks.first:
            return None
        self._evaluator.note_repeated_starts()
        summary = {
            **self._evaluator.summary(),
            "task_set": self._held_out.name,
            "train_task_set": self._training.name,
            "iterations": config.iterations,
            "analyst": config.aiw.analyst if config.aiw.enabled else None,
            "device": str(self._policy.model.device),
            "ranks": self._ranks.size,
            "seconds": self._clock.seconds(),
        }
        self._folder.summarise(summary)
        return self._folder.summary()

    def _new_policy(self, starts: Path | None) -> Policy:
        config, self._shared = self._config, None
        fitting.warn_if_it_cannot_predict(config)
        self._chats = load_chats(config.warm_start, self._held_out)
        if starts and config.warm_start.steps:
            self._shared = SharedStart(starts, config, self._training, self._chats)
            self._resources.callback(self._shared.close)
        done = self._shared if self._shared and self._shared.is_done else None
        self._imitates = bool(config.warm_start.steps) and not done
        self._examples, seen, unseen, listed = self._ranks.from_first(self._rehearse)
        words = texts(seen, self._training if self._learns_words_from_chance else None)
        words = itertools.chain(words, self._chats.texts())
        if config.model.tiny_phrases:
            words = itertools.chain(words, listed, [_WORDS_OF_SIDE_QUESTIONS])
        policy = Policy(config, words, saved=done.model if done else None, ranks=self._ranks)
        if done:
            done.load_adapter(policy)
        fitting.check_fits(policy, self._training, seen + unseen, config)
        return policy

    @property
    def _learns_words_from_chance(self) -> bool:
        """A new model's phrases must be whole tokens, and no expert shows them."""
        model = self._config.model
        is_new = model.name == TINY_MODEL and model.tiny_phrases is not None
        return is_new and not self._config.warm_start.steps

    def _rehearse(self) -> tuple[_Steps, _Steps, _Steps, list[str]]:
        """The steps to imitate, those with random ones added, random held-out ones, and words."""
        config, stack = self._config, environments.stack_for(self._config, learning=False)

        def demonstrator(suite: Suite) -> contextlib.closing[Demonstrator]:
            sizes_up = suite is self._held_out
            # Otherwise a limit could pass with one seed of a sweep, and be refused with the next.
            seed = 0 if sizes_up else config.seed
            made = Demonstrator(
                suite, stack, config.warm_start, config.wia, seed, sizes_up=sizes_up
            )
            return contextlib.closing(made)

        with demonstrator(self._training) as training, demonstrator(self._held_out) as unseen:
            wins = training.wins() if self._imitates and not config.warm_start.chats else []
            seen = wins + training.wander(
                _VOCABULARY_EPISODES if self._learns_words_from_chance else _PROBE_EPISODES
            )
            preflight.try_functions(config, self._training, training, seen)
            for task_set, full in training.assumed_full_rewards.items():
                self._display.say(f"{task_set} gives no success, so a reward of {full:g} is a win.")
            return (
                wins,
                seen,
                unseen.wander(_PROBE_EPISODES),
                training.vocabulary() if config.model.tiny_phrases else [],
            )

    def _players(self, suite: Suite, judge: WorldModel | None) -> Players:
        config, policy, ranks = self._config, self._policy, self._ranks
        learning, decoding = suite is self._training, policy.decoding
        if learning:
            at_once = math.ceil(config.rollout.tasks / ranks.size) * config.rollout.group_size
        else:
            at_once = min(len(ranks.share(len(suite.tasks))), config.rollout.batch_size)
            decoding = dataclasses.replace(decoding, temperature=config.eval.temperature)
        if any(source.prompt.conversation for source in suite.sources.values()):
            # Each episode keeps a place in the sampler's cache until it ends.
            at_once = min(at_once, config.rollout.batch_size)
        stack = environments.stack_for(config, learning=learning, judge=judge)
        eager = learning and bool(config.rollout.staleness)
        players = Players(
            suite, stack, policy.sampler, decoding, at_once, ranks, self._display, eager=eager
        )
        return self._resources.enter_context(contextlib.closing(players))

    def _load(self, checkpoint: Path) -> None:
        """All of it but the weights."""
        policy = self._policy
        if self._progress.iteration:
            self._evaluator.check_on_file(0)
        if policy.adapter:
            policy.adapter.load(checkpoint / _ADAPTER)
        # The reference is whole before it is sharded, so it comes while there is most room.
        policy.rest_sampler()
        if self._config.update.kl_weight:
            self._learner.reference = policy.reference(self._checkpoints.reference)
        self._learner.optimizer.load(checkpoint / _OPTIMIZER)
        if self._schedules:
            self._schedules.load(checkpoint)
        if self._config.aiw.hindsight:
            self._iterations.replay.load(checkpoint)

    def _start(self) -> None:
        policy, reference = self._policy, self._checkpoints.reference
        settings = self._config.warm_start
        if self._imitates:
            # A model that the sampler cannot follow is found before any training.
            policy.sync()
        policy.rest_sampler()
        if self._imitates:
            with self._clock.timing("warm_start"):
                warm_start(
                    policy,
                    self._training,
                    self._examples,
                    self._chats,
                    settings,
                    self._config.seed,
                    self._display,
                    self._folder.log_warm_start if self._ranks.first else lambda rows: None,
                )
        with interrupts.held_back():
            if policy.adapter:
                policy.adapter.absorb()
            if self._shared and self._imitates:
                self._shared.save(policy)
            if self._config.update.kl_weight or policy.adapter:
                write = functools.partial(policy.save, weights=policy.weights())
                self._ranks.from_first(lambda: replace_folder(reference, write))
            if self._config.update.kl_weight:
                self._learner.reference = policy.reference(reference)
            self._between_iterations = True
            self._save()

    def _reinforce(self, on_iteration: OnIteration | None) -> None:
        config = self._config
        if self._progress.iteration:
            try:
                self._evaluate_if_due()
            finally:
                self._log()
        failures = 0
        for iteration in range(self._progress.iteration + 1, config.iterations + 1):
            try:
                with self._clock.timing("train", iteration):
                    self._iterate(iteration)
                self._evaluate_if_due()
            finally:
                if self._progress.iteration == iteration:
                    self._log()
            if self._watcher and iteration < config.iterations:
                self._watcher.refresh_the_report()
            if on_iteration and self._ranks.first:
                on_iteration(json.loads(to_text(self._progress.metrics)))
            row = self._progress.metrics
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

    def _iterate(self, iteration: int) -> None:
        config, ahead = self._config, self._played_ahead
        rollout = ahead.pop(iteration) if ahead else self._play(iteration)
        if rollout is None:
            return self._conclude(iteration, (), lambda: metrics.of_nothing(config.rollout))
        if not config.rollout.staleness:
            learn = functools.partial(self._iterations.learn, rollout)
            return self._conclude(iteration, rollout.episodes, learn)
        # Whatever cuts the play short, the update ends first.
        with contextlib.ExitStack() as afterwards:
            with interrupts.held_back():
                self._between_iterations = False
                finish = self._iterations.start_learning(rollout)
                afterwards.callback(self._conclude, iteration, rollout.episodes, finish)
            if iteration < config.iterations:
                ahead[iteration + 1] = self._play(iteration + 1)

    def _play(self, iteration: int) -> Rollout | None:
        try:
            rollout, self._empty_iterations = self._iterations.play(iteration), 0
        except NothingPlayedError:
            # With few tasks an iteration, one bad task can be all of it, and resuming would draw
            # that task again.
            self._empty_iterations += 1
            if self._empty_iterations >= _PATIENCE or self._config.rollout.tasks > _PATIENCE:
                raise
            return None
        return rollout

    def _conclude(
        self, iteration: int, episodes: Sequence[Episode], learn: Callable[[], dict[str, Any]]
    ) -> None:
        with interrupts.held_back():
            self._between_iterations = False
            row = {
                "iteration": iteration,
                "task_set": self._training.name,
                "state_key": self._config.advantage.state_key,
                **learn(),
            }
            self._progress = dataclasses.replace(
                self._progress, iteration=iteration, metrics=json_safe(row)
            )
            self._between_iterations = True
            if self._ranks.first and episodes:
                metrics.warn_of_silent_failure(row)
            if self._watcher:
                self._watcher.show(row, episodes)

    def _log(self) -> None:
        if self._ranks.first:
            self._folder.log(self._progress.metrics)
            self._trackers.log(self._progress.metrics)

    def _try_to_save(self) -> None:
        """What stopped the run may stop this too, and is the error to report."""
        try:
            self._save()
        except Exception as error:
            warnings.warn(f"The latest state could not be saved: {error}", stacklevel=1)

    def _save(self) -> None:
        """In mid-update there is no state to resume from, but the weights are worth having."""
        policy = self._policy
        if not (self._ranks.first or policy.sharded):
            return

        def write(checkpoint: Path) -> None:
            if policy.adapter:
                policy.adapter.save(
                    checkpoint / _ADAPTER, str(self._checkpoints.reference.resolve())
                )
            else:
                policy.save(checkpoint / "model", weights)
            safetensors.torch.save_file(moments, checkpoint / _OPTIMIZER)
            if self._schedules:
                self._schedules.save(checkpoint)
            if self._config.aiw.hindsight:
                self._iterations.replay.save(checkpoint)

        with interrupts.held_back(), self._clock.timing("saving", self._progress.iteration):
            weights = policy.weights()
            moments = self._learner.optimizer.state() if self._between_iterations else {}
            if not self._ranks.first:
                return
            if self._between_iterations:
                seconds = self._clock.seconds()
                self._checkpoints.save(dataclasses.replace(self._progress, seconds=seconds), write)
            replace_folder(self._folder.model, lambda folder: policy.save(folder, weights))

    def _evaluate_if_due(self) -> None:
        iteration, every = self._progress.iteration, self._config.eval.every
        if iteration == self._config.iterations or (every and iteration % every == 0):
            self._progress.metrics.update(self._evaluator.evaluate(iteration))
