"""Copies each iteration's metrics, and a few episodes, to TensorBoard or Weights & Biases."""

import contextlib
import json
import math
import os
import textwrap
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from agentgym_roleagent._storage import check_version, reading, write_atomically
from agentgym_roleagent._support import check_choice, require_extra
from agentgym_roleagent.settings.base import flatten

_VERSION = 1


class _Tracker(Protocol):
    def log(self, iteration: int, values: Mapping[str, float]) -> None: ...

    def log_episodes(self, iteration: int, texts: Sequence[str]) -> None: ...

    def close(self, failed: bool) -> None: ...


class _TensorBoard:
    def __init__(self, folder: Path, config: Mapping[str, Any], iteration: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # This hides what an earlier attempt logged from `iteration` on.
        self._writer = SummaryWriter(str(folder / "tensorboard"), purge_step=iteration)
        # Indented, so that its Markdown shows the settings as they are.
        text = "\n".join(f"    {key} = {value!r}" for key, value in config.items())
        self._writer.add_text("config", text, iteration)

    def log(self, iteration: int, values: Mapping[str, float]) -> None:
        for key, value in values.items():
            self._writer.add_scalar(key, value, iteration)
        self._writer.flush()

    def log_episodes(self, iteration: int, texts: Sequence[str]) -> None:
        self._writer.add_text(
            "sample_episodes", textwrap.indent("\n\n".join(texts), "    "), iteration
        )

    def close(self, failed: bool) -> None:
        self._writer.close()


class _WeightsAndBiases:
    def __init__(self, folder: Path, config: Mapping[str, Any], iteration: int) -> None:
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        # Nothing about the machine was asked for, so none of that is sent.
        quiet = wandb.Settings(
            console="off",
            disable_git=True,
            save_code=False,
            x_disable_meta=True,
            x_disable_stats=True,
            x_save_requirements=False,
        )
        try:
            self._run = wandb.init(
                project=os.environ.get("WANDB_PROJECT", "roleagent"),
                name=os.environ.get("WANDB_NAME", folder.resolve().name),
                id=_lasting_id(folder / "wandb" / "run.json"),
                resume="allow",
                dir=str(folder),
                config=dict(config),
                settings=quiet,
            )
        except wandb.Error as error:
            raise ValueError(
                f"Cannot log to wandb: {error} Run `wandb login`, or set WANDB_MODE=offline."
            ) from None
        # wandb's own step cannot go back, as a resumed run does.
        self._run.define_metric("*", step_metric="iteration")

    def log(self, iteration: int, values: Mapping[str, float]) -> None:
        self._run.log({"iteration": iteration, **values})

    def log_episodes(self, iteration: int, texts: Sequence[str]) -> None:
        import wandb

        table = wandb.Table(columns=["episode"], data=[[text] for text in texts])
        self._run.log({"iteration": iteration, "sample_episodes": table})

    def close(self, failed: bool) -> None:
        self._run.finish(exit_code=int(failed))


_TRACKERS: dict[str, Callable[[Path, Mapping[str, Any], int], _Tracker]] = {
    "tensorboard": _TensorBoard,
    "wandb": _WeightsAndBiases,
}


def check_trackers(names: Sequence[str]) -> None:
    for name in names:
        check_choice("log_to", name, _TRACKERS)
        require_extra(name, name)


class Trackers(dict[str, _Tracker]):
    """One that fails gives a warning, and the run goes on."""

    def log(self, row: Mapping[str, Any]) -> None:
        values = {
            key.replace(".", "/", 1): value
            for key, value in flatten(row).items()
            if isinstance(value, int | float) and math.isfinite(value)
        }
        iteration = int(values.pop("iteration"))
        for name, tracker in self.items():
            with _warning_instead(name):
                tracker.log(iteration, values)

    def log_episodes(self, iteration: int, texts: Sequence[str]) -> None:
        for name, tracker in self.items():
            with _warning_instead(name):
                tracker.log_episodes(iteration, texts)


@contextlib.contextmanager
def open_trackers(
    names: Sequence[str], folder: Path, config: Mapping[str, Any], iteration: int
) -> Iterator[Trackers]:
    """`config` is flat, and `iteration` is the one that the run resumes from, or 0."""
    check_trackers(names)
    trackers = Trackers()
    failed = True
    try:
        for name in dict.fromkeys(names):
            trackers[name] = _TRACKERS[name](folder, config, iteration)
        yield trackers
        failed = False
    finally:
        for name, tracker in trackers.items():
            with _warning_instead(name):
                tracker.close(failed)


@contextlib.contextmanager
def _warning_instead(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        warnings.warn(f"Cannot log to {name}: {error}", stacklevel=1)


def _lasting_id(path: Path) -> str:
    """The same after resuming, and new for a new run in the same place."""
    if not path.exists():
        write_atomically(path, json.dumps({"version": _VERSION, "id": uuid.uuid4().hex}))
    with reading(path, "the id of a wandb run"):
        return str(check_version(json.loads(path.read_bytes()), _VERSION)["id"])
