"""The analyst that needs no model: it reads a failed episode's commands for common faults."""

import collections
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from agentgym_roleagent.curriculum.analysis import Shortlist
from agentgym_roleagent.curriculum.retrieval import task_text, words
from agentgym_roleagent.curriculum.taxonomies import Taxonomy
from agentgym_roleagent.types import Episode, FailureMode, Step, Task

RULES = "rules"

# Each cause's lesson, and its names from the narrowest to the general taxonomy's. A failure
# takes the first name that its taxonomy has.
_CAUSES = {
    "format": ("Give one action, in the form that the env accepts.", "action_format_error"),
    "rejected": (
        "When an action is rejected, change something before trying it again.",
        "navigation_error repeated_retrieval_query repeated_failed_action",
    ),
    "precondition": (
        "Do what an action depends on before the action itself.",
        "navigation_error premature_answer missing_precondition",
    ),
    "lookalike": (
        "Match the object's whole name to the task.",
        "entity_confusion wrong_product_selection wrong_object",
    ),
    "object": (
        "Handle only what the task names.",
        "wrong_object_interaction wrong_product_selection wrong_object",
    ),
    "place": ("Check the destination against the task.", "wrong_receptacle wrong_object"),
    "pacing": ("Go somewhere new instead of back.", "navigation_loop navigation_error loop"),
    "loop": (
        "The same action in the same state gives the same result.",
        "repetitive_exploration repeated_query repeated_retrieval_query loop",
    ),
    "outcome": (
        "Check every part of the task before finishing.",
        "premature_give_up premature_purchase wrong_answer wrong_outcome",
    ),
    "steps": (
        "Try the likeliest options first.",
        "exhaustive_exploration_failure excessive_browsing insufficient_retrieval out_of_steps",
    ),
}

_THING = r"(?:(?:the|an?) )?([a-z ]+?)(?: \d+)?"
TAKE = re.compile(rf"(?:take|pick up|grab) {_THING}(?: from .+)?")
PLACE = re.compile(rf"(?:put|move) {_THING} (?:in/on|in|on|to) {_THING}")
_TREATMENTS = {"clean": "clean", "heat": "heat", "hot": "heat", "cool": "cool"}
_HANDLING = {"take", "put", "move", "open", "close", "use", "slice", "unlock", *_TREATMENTS}
# A fault that takes up this share of the steps is what lost the episode.
_DOMINANT = 1 / 3
# So is retrying one rejected command this often, however long the episode.
_STUBBORN = 2


@dataclass(frozen=True, slots=True)
class _Finding:
    cause: str
    step: int
    detail: str


def analyse(episode: Episode, taxonomy: Taxonomy, listed: Task | None = None) -> FailureMode:
    """`listed` is the task as the index has it, which a foreign env's own text may not match."""
    finding = next(_findings(episode))
    lesson, names = _CAUSES[finding.cause]
    known = [name for name in names.split() if name in taxonomy]
    return FailureMode(
        task_id=episode.task.id,
        type=known[0] if known else names.split()[-1],
        detail=finding.detail,
        step=finding.step,
        lesson=lesson,
        query=task_text(listed or episode.task),
        analyst=RULES,
    )


def select(shortlist: Shortlist) -> list[int]:
    """Keep the tasks that failed in the same way, and those of the same kind."""
    return [
        position
        for position, candidate in enumerate(shortlist.candidates)
        if candidate.failure is not None or candidate.task.kind == shortlist.task.kind
    ]


def _findings(episode: Episode) -> Iterator[_Finding]:
    """Every fault in the trace, the likeliest cause first."""
    steps = episode.steps
    yield from _bad_format(steps)
    yield from _repeated_rejection(steps)
    yield from _mishandling(steps, words(episode.task.description))
    yield from _rejections(steps)
    yield from _loop(steps)
    last = max(len(steps) - 1, 0)
    if episode.truncated:
        yield _Finding("steps", last, f"The task was not done after {len(steps)} steps.")
    yield _Finding("outcome", last, f"The episode ended with a score of {episode.score:g}.")


def _command(step: Step) -> str:
    return " ".join(step.response.command.lower().split())


def _dominates(rows: Sequence[int], steps: Sequence[Step]) -> bool:
    return bool(rows) and len(rows) >= _DOMINANT * len(steps)


def _share_a_word(first: Sequence[str], second: Sequence[str]) -> bool:
    return not set(first).isdisjoint(second)


def _bad_format(steps: Sequence[Step]) -> Iterator[_Finding]:
    rows = [row for row, step in enumerate(steps) if not _command(step)]
    if _dominates(rows, steps):
        yield _Finding("format", rows[0], f"{len(rows)} of {len(steps)} replies held no action.")


def _repeated_rejection(steps: Sequence[Step]) -> Iterator[_Finding]:
    rejected = collections.defaultdict(list)
    for row, step in enumerate(steps):
        if _command(step) and not step.valid:
            rejected[_command(step)].append(row)
    tries = max(rejected.values(), key=len, default=[])
    retries = tries[1:]
    if len(retries) >= _STUBBORN or _dominates(retries, steps):
        command = _command(steps[retries[0]])
        yield _Finding("rejected", retries[0], f"{command!r:.80} was tried again after it failed.")


def _mishandling(steps: Sequence[Step], asked: Sequence[str]) -> Iterator[_Finding]:
    """Faults in taking and placing things, judged by the words of the task."""
    done = [(row, _command(step)) for row, step in enumerate(steps) if step.valid]
    taken = [(row, words(found[1])) for row, text in done if (found := TAKE.fullmatch(text))]
    if taken and not any(_share_a_word(name, asked) for _, name in taken):
        row, name = taken[0][0], " ".join(taken[0][1])
        # Short words such as "in" are part of too many names.
        alike = any(
            word in name or name in word for word in asked if len(word) > 2 and word != "the"
        )
        yield _Finding("lookalike" if alike else "object", row, f"The task does not name {name}.")

    placed = [
        (row, found)
        for row, text in done
        if (found := PLACE.fullmatch(text)) and _share_a_word(words(found[1]), asked)
    ]
    if placed:
        row, found = placed[-1]
        needed = {_TREATMENTS[word] for word in asked if word in _TREATMENTS}
        for verb in sorted(needed - {text.partition(" ")[0] for _, text in done}):
            yield _Finding("precondition", row, f"It did not {verb} the {found[1]} first.")
        if not _share_a_word(words(found[2]), asked):
            yield _Finding("place", row, f"The task does not name {found[2]}.")


def _rejections(steps: Sequence[Step]) -> Iterator[_Finding]:
    rows = [row for row, step in enumerate(steps) if not step.valid]
    if not _dominates(rows, steps):
        return
    verbs = [_command(step).partition(" ")[0] for step in steps]
    understood = _HANDLING | {verb for verb, step in zip(verbs, steps, strict=True) if step.valid}
    early = [row for row in rows if verbs[row] in understood]
    if len(early) >= len(rows) / 2:
        command = _command(steps[early[0]])
        yield _Finding("precondition", early[0], f"{command!r:.80} was not possible yet.")
    yield _Finding("format", rows[0], f"The env did not understand {len(rows)} commands.")


def _loop(steps: Sequence[Step]) -> Iterator[_Finding]:
    turns = [(step.observation, _command(step)) for step in steps]
    rows = [row for row, turn in enumerate(turns) if turn in turns[:row]]
    if _dominates(rows, steps):
        walking = all(_command(steps[row]).startswith("go ") for row in rows)
        detail = f"{len(rows)} of {len(steps)} steps repeated an earlier one."
        yield _Finding("pacing" if walking else "loop", rows[0], detail)
