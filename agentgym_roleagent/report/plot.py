"""A comparison as learning curves."""

import textwrap
from pathlib import Path

import numpy as np

from agentgym_roleagent._support import require_extra
from agentgym_roleagent.report.comparison import Comparison
from agentgym_roleagent.report.table import printable

_COLOURS = 10
_DASHES = ("-", "--", "-.", ":")


def plot_curves(comparison: Comparison, path: Path) -> None:
    """The file's suffix sets the format."""
    require_extra("report", "matplotlib")
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 5), dpi=110, layout="constrained")
    axes = figure.subplots()
    for number, arm in enumerate(comparison.arms):
        episodes, colour = list(arm.curve), f"C{number % _COLOURS}"
        means = np.array([100 * each.mean for each in arm.curve.values()])
        margins = np.array([100 * (each.margin or 0) for each in arm.curve.values()])
        dashes = _DASHES[number // _COLOURS % len(_DASHES)]
        axes.plot(episodes, means, f".{dashes}", color=colour, label=_literal(arm.name, 34))
        low, high = np.clip([means - margins, means + margins], 0, 100)
        axes.fill_between(episodes, low, high, color=colour, alpha=0.1, linewidth=0)
    axes.axhline(
        100 * comparison.target, color="grey", linewidth=0.8, linestyle=":", label="target"
    )
    axes.set_xlabel("Training episodes")
    axes.set_ylabel("Held-out success, % (mean and 95% interval over seeds)")
    axes.set_title(_literal(", ".join(comparison.task_sets), 100), fontsize="small")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False)
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, format=path.suffix[1:] or "png")


def _literal(text: str, width: int) -> str:
    # matplotlib would read what lies between dollar signs as a formula.
    return textwrap.fill(printable(text), width).replace("$", r"\$")
