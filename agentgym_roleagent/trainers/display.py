"""The trainer's progress display."""

import contextlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn


class Display:
    def __init__(self, console: Console) -> None:
        self._console = console

    def say(self, text: str) -> None:
        self._console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    @contextlib.contextmanager
    def bar(self, title: str, total: int) -> Iterator[Callable[..., None]]:
        """Yield a function that advances the bar. It shows in a terminal only."""
        with Progress(
            TextColumn("{task.description}"),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            console=self._console,
            transient=True,
            disable=not self._console.is_terminal,
        ) as progress:
            task = progress.add_task(title, total=total)
            yield lambda count=1: progress.advance(task, count)

    def iteration(self, row: Mapping[str, Any], total: int) -> None:
        parts = [
            f"iteration {row['iteration']:>{len(str(total))}}/{total}",
            f"success {row['success']:4.0%}",
            f"invalid {row['invalid']:3.0%}",
            f"mixed groups {row['groups_mixed']:>2}/{row['groups']}",
            f"entropy {row['entropy']:.3f}",
        ]
        if row["kl"] is not None:
            parts.append(f"kl {row['kl']:.4f}")
        if row["prediction_score"] is not None:
            parts.append(f"prediction {row['prediction_score']:.2f} (copy {row['copy_score']:.2f})")
        if "aiw_steered" in row:
            parts.append(f"steered {row['aiw_steered']:3.0%}")
        if row.get("forecast_accuracy") is not None:
            parts.append(f"forecast {row['forecast_accuracy']:3.0%}")
        self.say("  ".join([*parts, f"{row['seconds']:.1f} s"]))
