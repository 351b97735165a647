"""Short seeded runs of the command, for test_yardstick.py."""

import functools
import json
import tempfile
import warnings
from pathlib import Path

import pytest
from helpers import ROOT, roleagent
from training import RECYCLING

# Little training, so that another CPU's rounding has no time to grow and flip a sampled token.
SHORT = """
    model.device=cpu model.tiny_layers=1 model.tiny_width=32 iterations=2 rollout.tasks=2
    rollout.group_size=3 eval.tasks=2 update.minibatch_size=16 update.microbatch_size=16
    aiw.analyst=rules
"""
# The warm start ends while the model still both wins and loses.
SORTING = """
    warm_start.steps=16 warm_start.batch_size=16 warm_start.learning_rate=1e-2
    warm_start.horizon=2 wia.horizon=2 wia.max_new_tokens=24
"""
# The rule judge wins rooms that so small a model cannot.
ROOMS = """
    env.games=30 env.task_types=["pick_and_place_simple"] env.max_episode_steps=8
    warm_start.steps=24 warm_start.episodes=20 warm_start.batch_size=8
    warm_start.learning_rate=5e-3 editact.enabled=true aiw.enabled=true cope.enabled=true
    editact.mode=edit editact.penalty=1 editact.bonus=1
"""
# The other side of the methods' switches. Free decoding also makes invalid steps.
VARIANTS = """
    algorithm=all rollout.restrict_actions=false rollout.max_new_tokens=48 wia.mode=inline
    cope.update=joint advantage.state_key=similarity warm_start.steps=40 update.average=episodes
"""
ALGORITHMS = ("grpo", "gigpo", "role-agent", "cope", "all")
TRAININGS = {
    **{name: (RECYCLING, f"algorithm={name} {SHORT} {SORTING}") for name in ALGORITHMS},
    "variants": (RECYCLING, SHORT + SORTING + VARIANTS),
    "editact": ("gigpo", SHORT + ROOMS),
}
TINY_ROOMS = ["split=generated/test", "size=tiny", "max_episode_steps=8"]


@functools.cache
def run(base, name):
    """Make the run of that name under `base`, once, and return what it wrote."""
    if name != "eval-random":
        pytest.importorskip("torch")
    # A new folder each time, so that a run that failed shows the next test the same error.
    out = Path(tempfile.mkdtemp(prefix="yardstick-", dir=base), name)
    with pytest.MonkeyPatch.context() as patch, warnings.catch_warnings():
        patch.syspath_prepend(ROOT / "envs")
        # Models this small earn advice.
        warnings.simplefilter("ignore", UserWarning)
        roleagent(*_arguments(base, name), "--out", out)
    return out


def _arguments(base, name):
    match name:
        case "eval-trained":
            sampled = ["--temperature", 1, "--tasks", 6, "--device", "cpu"]
            return ["eval", run(base, "all"), "--allow-import", *sampled]
        case "eval-random":
            simple = 'task_types=["pick_and_place_simple"]'
            return ["eval", "random", *TINY_ROOMS, simple, "--judge", "rules", "--tasks", 4]
    recipe, settings = TRAININGS[name]
    return ["train", recipe, *settings.split()]


def records(path):
    """The one record of a JSON file, or the many of a JSON Lines file."""
    text = path.read_text()
    return list(map(json.loads, [text] if path.suffix == ".json" else text.splitlines()))


def write_snapshot(path, snapshot, separators=None):
    """Write JSON with a line for each value three levels down, so that a diff is readable."""

    def lines(value, level):
        if level == 3 or not isinstance(value, dict | list) or not value:
            return json.dumps(value, separators=separators)
        if isinstance(value, dict):
            items = [f"{json.dumps(key)}: {lines(each, level + 1)}" for key, each in value.items()]
        else:
            items = [lines(each, level + 1) for each in value]
        opening, closing = "{}" if isinstance(value, dict) else "[]"
        inside = ",\n".join(" " * (level + 1) + item for item in items)
        return f"{opening}\n{inside}\n{' ' * level}{closing}"

    path.write_text(lines(snapshot, 0) + "\n")
