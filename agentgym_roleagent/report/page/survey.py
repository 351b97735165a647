"""Reads every episode of a run once, keeping a few facts about each and its packed text.

Episodes stay plain JSON here: building an `Episode` takes longer than all the rest.
"""

import collections
import itertools
import json
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from agentgym_roleagent import episodes
from agentgym_roleagent._storage import build, check_version, json_lines, reading
from agentgym_roleagent.credit.similarity import StateClusters
from agentgym_roleagent.report.page.archive import Block, Record
from agentgym_roleagent.runs.folder import EpisodeFile
from agentgym_roleagent.runs.reader import StoredRun
from agentgym_roleagent.types import UNSCORED, FailureMode, Task

_TASKS_PER_BLOCK = 16
# As in the curriculum's rules: repeats that take up this share of the steps lost the episode.
_LOOPING = 1 / 3


@dataclass(slots=True)
class Facts:
    """About one episode. Lists hold the indices of steps."""

    id: str
    stage: str
    iteration: int
    judged: bool
    block: int
    task: Task
    task_set: str
    name: str
    errors: list[str]
    success: bool
    score: float | None
    reward: float
    steps: int
    commands: int
    """Equal for episodes that sent the same commands."""
    longest_reply: int
    unparseable: list[int]
    blank: list[int]
    """A reply that was cut off before its action is stored as ""."""
    cut_off: list[int]
    rejected: list[int]
    repeats: list[int]
    edited: list[int]
    predicted: int
    """How many predictions were scored. The next two are sums over them."""
    prediction_score: float
    copy_score: float
    place: int = 0
    """Within its block."""
    failure: str | None = None
    alone: list[int] = field(default_factory=list)
    """Steps in a state group of one."""
    group_lost: bool = False
    """Every episode of its group failed, with the same reward."""
    group_alike: bool = False
    """Every episode of its group sent the same commands."""

    @property
    def scored(self) -> bool:
        return self.task.kind != UNSCORED

    @property
    def loops(self) -> bool:
        lost = self.scored and not self.success
        return lost and len(self.repeats) >= max(2, _LOOPING * self.steps)


@dataclass(frozen=True, slots=True)
class Survey:
    episodes: list[Facts]
    blocks: list[str]
    """A training group each, or one file's episodes of a few tasks."""
    bundles: list[Hashable]
    """For each block. Those with the same tasks have the same, and are held or left out as one."""

    def of_stage(self, stage: str) -> list[Facts]:
        return [each for each in self.episodes if each.stage == stage]


@dataclass(frozen=True, slots=True)
class _Line:
    source: str
    id: str
    task: Task
    record: Record


def survey_episodes(folder: StoredRun) -> Survey:
    survey = Survey([], [], [])
    similar = folder.setting("advantage.state_key") == "similarity"
    threshold = folder.setting("advantage.similarity_threshold") if similar else None
    task_numbers = collections.defaultdict[Hashable, int](itertools.count().__next__)
    for file in folder.episode_files:
        judged = folder.judged(file.stage)
        if file.stage != "train":
            _add_by_task(survey, file, judged, task_numbers)
            continue
        failures = collections.defaultdict[str, list[FailureMode]](list)
        for failure in folder.failures(file):
            failures[failure.task_id].append(failure)
        for lines in _groups(file, folder.setting("rollout.group_size")):
            _add_group(survey, file, judged, lines, failures, _States(threshold))
    return survey


def _lines(file: EpisodeFile) -> Iterator[_Line]:
    stored = json_lines(file.path, "an episode", finite=True)
    still_open = (
        (f"An open episode of {file.path}", json.loads(episodes.episode_line(each)))
        for each in episodes.open_episodes(file.path)
    )
    for number, (source, versioned) in enumerate(itertools.chain(stored, still_open), start=1):
        with reading(source, "an episode"):
            record = check_version(versioned, episodes.VERSION)
            names = ("id", "description", "kind")
            task = Task(*(build(str, record["task"][name], name) for name in names))
        yield _Line(source, f"{file.path.stem}:{number}", task, record)


def _add_by_task(
    survey: Survey, file: EpisodeFile, judged: bool, task_numbers: Mapping[Hashable, int]
) -> None:
    blocks: dict[int, tuple[int, Block]] = {}
    for line in _lines(file):
        # Recordings may all have the same task, or none.
        task = line.id if file.stage == "recorded" else line.task.id
        bundle = task_numbers[task] // _TASKS_PER_BLOCK
        if bundle not in blocks:
            blocks[bundle] = len(survey.blocks) + len(blocks), Block()
        number, block = blocks[bundle]
        with reading(line.source, "an episode"):
            facts = _facts(line, file, judged, number)
            facts.place = block.add(line.record)
        survey.episodes.append(facts)
    for bundle, (_, block) in blocks.items():
        survey.blocks.append(block.packed())
        survey.bundles.append(("tasks", bundle))


def _groups(file: EpisodeFile, group_size: int) -> Iterator[list[_Line]]:
    """A group may be short of episodes that met an error, or share its task with the next."""
    for _, lines in itertools.groupby(_lines(file), lambda line: line.task.id):
        while group := list(itertools.islice(lines, max(group_size, 1))):
            yield group


class _States:
    """Numbers the states of one group, as the trainer grouped them."""

    def __init__(self, similarity_threshold: float | None) -> None:
        self._clusters = StateClusters(similarity_threshold) if similarity_threshold else None
        self._numbers = collections.defaultdict[str, int](itertools.count(1).__next__)

    def number(self, observation: str, state_hash: str | None) -> int | None:
        key = self._clusters.founder(observation) if self._clusters else state_hash
        return None if key is None else self._numbers[key]


def _add_group(
    survey: Survey,
    file: EpisodeFile,
    judged: bool,
    lines: Sequence[_Line],
    failures: dict[str, list[FailureMode]],
    states: _States,
) -> None:
    block, group, numbers = Block(), [], []
    for line in lines:
        with reading(line.source, "an episode"):
            group.append(_facts(line, file, judged, len(survey.blocks)))
            steps = line.record["steps"]
            numbers.append([states.number(s["observation"], s.get("state_hash")) for s in steps])
    # The trainer numbers the last states after all the others, which matters to similarity.
    for line, facts, own in zip(lines, group, numbers, strict=True):
        waiting, record = failures[line.task.id], line.record
        failure = waiting.pop(0) if waiting and not facts.success else None
        facts.failure = failure.type if failure else None
        with reading(line.source, "an episode"):
            last = states.number(record["final_observation"], record.get("final_state_hash"))
            facts.place = block.add(record, [*own, last], failure)
    _note_group(group, numbers)
    survey.episodes.extend(group)
    survey.bundles.append(("group", len(survey.blocks)))
    survey.blocks.append(block.packed())


def _note_group(group: Sequence[Facts], states: Sequence[Sequence[int | None]]) -> None:
    # A step that the judge overrode is in no state group.
    own = [
        {index: state for index, state in enumerate(row) if state and index not in facts.edited}
        for facts, row in zip(group, states, strict=True)
    ]
    sizes = collections.Counter(state for row in own for state in row.values())
    lost = not any(each.success for each in group) and len({each.reward for each in group}) == 1
    alike = len(group) > 1 and len({each.commands for each in group}) == 1
    for facts, row in zip(group, own, strict=True):
        facts.group_lost, facts.group_alike = lost, alike
        facts.alone = [index for index, state in row.items() if sizes[state] == 1]


def _facts(line: _Line, file: EpisodeFile, judged: bool, block: int) -> Facts:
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
    indices, exchanges = range(len(steps)), build(list, record.get("exchanges", []), "exchanges")
    return Facts(
        id=line.id,
        stage=file.stage,
        iteration=file.iteration,
        judged=judged or any(step.get("intervention") for step in steps),
        block=block,
        task=line.task,
        task_set=build(str, record["task_set"], "task_set"),
        name=build(str, record.get("name", ""), "name"),
        errors=[*build(tuple[str, ...], record.get("errors", []), "errors")],
        success=build(bool, record["success"], "success"),
        score=build(float | None, record["score"], "score"),
        reward=sum(build(float, step["reward"] or 0.0, "reward") for step in steps),
        steps=len(steps),
        commands=hash(tuple(command for _, command in turns)),
        longest_reply=max((len(step["action"]) for step in steps), default=0),
        unparseable=[index for index in indices if not parsed[index]],
        blank=[index for index in indices if not steps[index]["action"]],
        cut_off=[index for index, each in enumerate(exchanges) if "cut_off" in each],
        rejected=[index for index in indices if parsed[index] and not steps[index]["valid"]],
        repeats=[index for index in indices if parsed[index] and first_taken[turns[index]] < index],
        edited=[index for index in indices if _edited(steps[index])],
        predicted=len(scores),
        prediction_score=sum(score for score, _ in scores),
        copy_score=sum(copy for _, copy in scores),
    )


def _edited(step: Record) -> bool:
    return bool(step.get("intervention") and step["intervention"]["outcome"] == "edited")
