"""`sweep`. The command of that name comes here too."""

import os
import statistics
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console

from agentgym_roleagent import api
from agentgym_roleagent._storage import holds_anything, locked, write_atomically
from agentgym_roleagent._support import check_choice
from agentgym_roleagent.display import Display
from agentgym_roleagent.envs.factory import changed
from agentgym_roleagent.runs.folder import read_log, to_text
from agentgym_roleagent.settings.base import flatten, plain
from agentgym_roleagent.settings.recipe import Recipe
from agentgym_roleagent.sweeps.grid import (
    Arm,
    Changes,
    Job,
    Values,
    jobs_for,
    listed,
    with_controls,
)
from agentgym_roleagent.sweeps.results import Row, write_comparison, write_rows


def sweep(
    recipe: Recipe,
    out: str | os.PathLike[str],
    *,
    settings: Changes | None = None,
    vary: Values | None = None,
    arms: Mapping[str, Changes] | None = None,
    seeds: Iterable[int] = (0, 1, 2),
    tune: Values | None = None,
    tune_on: Changes | None = None,
    tune_seeds: Iterable[int] = (1000, 1001),
    baseline: str | None = None,
    difference: float = 4.0,
    jobs: int | None = None,
    quiet: bool = False,
    **own: Any,
) -> list[Row]:
    """Train each arm with each seed, as `roleagent sweep` does. Return the rows of `results.csv`.

    The same call resumes. A run that failed has its cause under "error", and is tried again then.

    Args:
        recipe: As in `train`.
        out: A new folder, or that of the sweep to resume.
        settings: Changes to the recipe for all the runs, with dotted keys.
        vary: For each dotted key, the values to try. Each combination is an arm.
        arms: For each name, its changes to the recipe, and perhaps "seeds" of its own. Each is
            combined with those of `vary`.
        seeds: Those of the runs that are reported.
        tune: As `vary`, but each arm goes on with only its best combination.
        tune_on: The changes that give the tuning runs other held-out tasks.
        tune_seeds: Those of the tuning runs.
        baseline: The arm to measure from. The default is the first.
        difference: The gap in success that matters, in points. The seeds that it needs are printed.
        jobs: Runs at a time. The default is one for each GPU, or else for each core.
        quiet: Print nothing.
        own: The keywords of `train` for an env and for your functions, such as `advantage`.
    """
    out, display = Path(out), Display(Console(quiet=quiet))
    vary, tune = listed(vary), listed(tune)
    seeds, tune_seeds = plain([*seeds]), plain([*tune_seeds])
    own = api.own_settings(**own)
    shared = [api.without_env(own), own, settings or {}]
    named = [Arm.named(str(label), changes, seeds) for label, changes in (arms or {"": {}}).items()]
    untuned = [arm for each in named for arm in each.with_each(vary)]
    baseline = baseline or untuned[0].name
    check_choice("The baseline", baseline, [arm.name for arm in untuned])
    _check_numbers(seeds, difference, jobs)

    candidates = [arm for each in with_controls(untuned, baseline) for arm in each.with_each(tune)]
    planned, trials = jobs_for(recipe, shared, candidates, out), []
    if tune or tune_on:
        # These come last, since an arm may name a split too.
        tried = [
            Arm(arm.label, {**arm.changes, **(tune_on or {})}, arm.values, tune_seeds)
            for arm in candidates
        ]
        trials = jobs_for(recipe, shared, tried, out / "tuning")
        _check_tuning(planned, trials, vary, tune)
    # torch takes seconds to import, so a mistake is reported first.
    from agentgym_roleagent.sweeps.pool import is_finished, run_all

    _refuse_another_folder(out)
    for job in (*trials, *planned):
        is_finished(job)

    def run(batch: Sequence[Job], folder: Path) -> list[Row]:
        return write_rows(batch, run_all(batch, jobs, out / "starts", display), folder)

    with locked(out):
        write_atomically(out / "sweep.json", to_text({}))
        if trials:
            best = _best(untuned, tune, run(trials, out / "tuning"), display.say)
            planned = [job for job in planned if job.arm.name in best.values()]
            baseline = best[baseline]
        rows = run(planned, out)
        finished = [job for job, row in zip(planned, rows, strict=True) if not row["error"]]
        if finished:
            write_comparison(finished, baseline, difference, out, display)
    if failed := len(rows) - len(finished):
        warnings.warn(
            f"{failed} of {len(rows)} runs failed, and {out / 'results.csv'} says why. Run the "
            "same sweep again to retry them.",
            stacklevel=2,
        )
    return rows


def _check_numbers(seeds: Sequence[int], difference: float, jobs: int | None) -> None:
    if not seeds:
        raise ValueError("A sweep needs at least one seed.")
    if not 0 < difference <= 100:
        raise ValueError(f"The difference is in points, above 0 and up to 100; got {difference}.")
    if jobs is not None and jobs < 1:
        raise ValueError(f"The number of jobs must be at least 1; got {jobs}.")


def _check_tuning(
    planned: Sequence[Job], trials: Sequence[Job], vary: Values, tune: Values
) -> None:
    """A value that was chosen on the reported tasks or seeds would be credited with their luck."""
    if not (tune and trials):
        raise ValueError("Tuning needs values in --tune, and at least one seed.")
    if both := {*vary} & {*tune}:
        raise ValueError(f"{min(both)} is both varied and tuned. Choose one.")
    if both_seeds := {job.config.seed for job in planned} & {job.config.seed for job in trials}:
        raise ValueError(f"The seed {min(both_seeds)} is both tuned on and reported.")
    reported = {job.arm.name: _held_out(job) for job in planned}
    if any(_held_out(job) == reported[job.arm.name] for job in trials):
        raise ValueError(
            "Tuning needs other held-out tasks than those that are reported. Name them, as in "
            "--tune-on eval.env.split=train/tuning."
        )


def _held_out(job: Job) -> dict[str, Any]:
    settings = flatten(changed(job.config.env, job.config.eval.env))
    return {key: value for key, value in settings.items() if "max_episode_steps" not in key}


def _refuse_another_folder(out: Path) -> None:
    is_a_sweep = read_log(out / "sweep.json", "the mark of a sweep", lambda record: True)
    if holds_anything(out) and not is_a_sweep:
        raise FileExistsError(f"{out} is neither empty nor a sweep's. Choose another with --out.")


def _best(
    arms: Sequence[Arm], tune: Values, trials: Sequence[Row], say: Callable[[str], None]
) -> dict[str, str]:
    """For each arm's name, that of its best candidate. A failed run counts as no success."""
    best = {}
    for arm in arms:
        means = {
            each.name: statistics.fmean(
                row["success_after"] or 0.0 for row in trials if row["arm"] == each.name
            )
            for each in arm.with_each(tune)
        }
        best[arm.name] = name = max(means, key=means.__getitem__)
        say(f"Chosen on the tuning tasks: {name}, with {means[name]:.1%}.")
    return best
