"""Reads every episode of a run once, keeping a few facts about each and its packed text.

Episodes stay plain JSON here: building an `Episode` takes longer than all the rest.
"""

import collections
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from agentgym_roleagent._storage import build, reading, whole_lines
from agentgym_roleagent.credit.similarity import StateClusters
from agentgym_roleagent.report.page.archive import Block, Record
from agentgym_roleagent.report.page.folder import Folder
from agentgym_roleagent.runs.folder import EpisodeFile, parse_record
from agentgym_roleagent.types import FailureMode, Task

_EVALUATED_PER_BLOCK = 16
# As in the curriculum's rules: repeats that take up this share of the steps lost the episode.
_LOOPING = 1 / 3


@dataclass(slots=True)
class Facts:
    """About one episode. Lists hold the indices of steps."""

    id: str
    stage: str
    iteration: int
    block: int
    task: Task
    task_set: str
    success: bool
    score: float
    reward: float
    steps: int
    commands: int
    """Equal for episodes that sent the same commands."""
    longest_reply: int
    unparseable: list[int]
    blank: list[int]
    """A reply that was cut off before its action is stored as ""."""
    rejected: list[int]
    repeats: list[int]
    edited: list[int]
    predicted: int
    """How many predictions were scored. The next two are sums over them."""
    prediction_score: float
    copy_score: float
    failure: str | None = None
    alone: list[int] = field(default_factory=list)
    """Steps in a state group of one."""
    group_lost: bool = False
    """Every episode of its group failed, with the same reward."""
    group_alike: bool = False
    """Every episode of its group sent the same commands."""

    @property
    def loops(self) -> bool:
        return not self.success and len(self.repeats) >= max(2, _LOOPING * self.steps)


@dataclass(frozen=True, slots=True)
class Survey:
    episodes: list[Facts]
    blocks: list[str]
    """A training group each, or a few evaluated episodes."""

    def of_stage(self, stage: str) -> list[Facts]:
        return [each for each in self.episodes if each.stage == stage]


@dataclass(frozen=True, slots=True)
class _Line:
    source: str
    id: str
    task: Task
    record: Record


def survey_episodes(folder: Folder) -> Survey:
    survey = Survey([], [])
    similar = folder.setting("advantage.state_key", "") == "similarity"
    threshold = folder.setting("advantage.similarity_threshold", 0.9) if similar else None
    for file in folder.episode_files:
        failures = collections.defaultdict[str, list[FailureMode]](list)
        for failure in folder.failures(file):
            failures[failure.task_id].append(failure)
        for lines in _blocks(file, folder.setting("rollout.group_size", 8)):
            _add_block(survey, file, lines, failures, _StateGroups(threshold))
    return survey


def _lines(file: EpisodeFile) -> Iterator[_Line]:
    for number, (source, text) in enumerate(whole_lines(file.path), start=1):
        with reading(source, "an episode"):
            record = parse_record(text)
            names = ("id", "description", "kind")
            task = Task(*(build(str, record["task"][name], name) for name in names))
        yield _Line(source, f"{file.path.stem}:{number}", task, record)


def _blocks(file: EpisodeFile, group_size: int) -> Iterator[list[_Line]]:
    """A group may be short of episodes that met an error, or share its task with the next."""
    training = file.stage == "train"
    size = max(group_size, 1) if training else _EVALUATED_PER_BLOCK
    for _, lines in itertools.groupby(_lines(file), lambda line: training and line.task.id):
        while block := list(itertools.islice(lines, size)):
            yield block


class _StateGroups:
    """Numbers the states of one group, as the trainer grouped them."""

    def __init__(self, similarity_threshold: float | None) -> None:
        self._clusters = StateClusters(similarity_threshold) if similarity_threshold else None
        self._numbers = collections.defaultdict[str, int](itertools.count(1).__next__)

    def number(self, step: Record) -> int | None:
        clusters = self._clusters
        key = clusters.founder(step["observation"]) if clusters else step.get("state_hash")
        return None if key is None or _edited(step) else self._numbers[key]


def _add_block(
    survey: Survey,
    file: EpisodeFile,
    lines: Sequence[_Line],
    failures: dict[str, list[FailureMode]],
    state_groups: _StateGroups,
) -> None:
    block, members, states, training = Block(), [], [], file.stage == "train"
    for line in lines:
        with reading(line.source, "an episode"):
            facts = _facts(line, file, len(survey.blocks))
            waiting = failures[line.task.id]
            failure = waiting.pop(0) if waiting and not facts.success else None
            facts.failure = failure.type if failure else None
            steps = line.record["steps"]
            states.append([state_groups.number(step) if training else None for step in steps])
            block.add(line.record, states[-1], failure)
        members.append(facts)
    if training:
        _note_group(members, states)
    survey.episodes.extend(members)
    survey.blocks.append(block.packed())


def _note_group(group: Sequence[Facts], states: Sequence[Sequence[int | None]]) -> None:
    sizes = collections.Counter(state for row in states for state in row if state is not None)
    lost = not any(each.success for each in group) and len({each.reward for each in group}) == 1
    alike = len(group) > 1 and len({each.commands for each in group}) == 1
    for facts, row in zip(group, states, strict=True):
        facts.group_lost, facts.group_alike = lost, alike
        facts.alone = [index for index, state in enumerate(row) if state and sizes[state] == 1]


def _facts(line: _Line, file: EpisodeFile, block: int) -> Facts:
    record = line.record
    steps = build(list, record["steps"], "steps")
    turns = [(step["observation"], step["response"]["command"]) for step in steps]
    first_taken = {turn: index for index, turn in reversed(list(enumerate(turns)))}
    parsed = [step["response"]["format_ok"] for step in steps]
    scores = [
        (score, copy)
        for step in steps
        if step.get("prediction_scores")
        for score, copy in zip(step["prediction_scores"], step["copy_scores"], strict=True)
        if score is not None
    ]
    indices = range(len(steps))
    return Facts(
        id=line.id,
        stage=file.stage,
        iteration=file.iteration,
        block=block,
        task=line.task,
        task_set=build(str, record["task_set"], "task_set"),
        success=build(bool, record["success"], "success"),
        score=build(float, record["score"], "score"),
        reward=sum(build(float, step["reward"] or 0.0, "reward") for step in steps),
        steps=len(steps),
        commands=hash(tuple(command for _, command in turns)),
        longest_reply=max((len(step["action"]) for step in steps), default=0),
        unparseable=[index for index in indices if not parsed[index]],
        blank=[index for index in indices if not steps[index]["action"]],
        rejected=[index for index in indices if parsed[index] and not steps[index]["valid"]],
        repeats=[index for index in indices if parsed[index] and first_taken[turns[index]] < index],
        edited=[index for index in indices if _edited(steps[index])],
        predicted=len(scores),
        prediction_score=sum(score for score, _ in scores),
        copy_score=sum(copy for _, copy in scores),
    )


def _edited(step: Record) -> bool:
    return bool(step.get("intervention") and step["intervention"]["outcome"] == "edited")
