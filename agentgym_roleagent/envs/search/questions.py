"""Reads questions in FlashRAG's, verl's and the data sets' own layouts."""

import ast
import collections
import functools
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from agentgym_roleagent.envs.base import ListedTasks
from agentgym_roleagent.envs.files.opening import (
    SUFFIXES,
    FileError,
    as_path,
    data_suffix,
    plain_name,
)
from agentgym_roleagent.envs.files.rows import Row, read_rows
from agentgym_roleagent.envs.files.store import stamp
from agentgym_roleagent.envs.search.scoring import normalised
from agentgym_roleagent.envs.splitting import places_in
from agentgym_roleagent.types import Task

_SPLIT_NAMES = {"train": ("train",), "valid": ("valid", "dev"), "test": ("test", "dev")}
_ANSWERS = ("golden_answers", "answer", "answers", "possible_answers")
_ALIAS_SEPARATOR = "<|answer_split|>"
_WITH_A_POINT = re.compile(r"-?\d+\.0")
_ITEM = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|-?\d+(?:\.\d+)?(?![\d.])"""
# As JSON, Python or NumPy write a list into a cell. NumPy leaves out the commas.
_WRITTEN_LIST = re.compile(
    rf"(?:\[|\((?=\s*['\"]))\s*(?:(?:{_ITEM})(?:\s*,)?\s*)*+[\])]", re.DOTALL
)


class Questions(ListedTasks):
    def __init__(self, name: str, entries: Iterable[tuple[Task, tuple[str, ...]]]) -> None:
        listed = list(entries)
        super().__init__(task for task, _ in listed)
        self.name = name
        self.answers = {task.id: answers for task, answers in listed}


class _Entry(NamedTuple):
    task: Task
    answers: tuple[str, ...]
    path: Path
    place: int | str


def load_questions(
    sources: object, split: str | None, test_share: float | None = None
) -> Questions:
    """`sources` is a file, a folder of data sets, or a list of either.

    `split` chooses among a folder's files or, with a `test_share`, among the files' questions.
    """
    given = [as_path(each, "questions").absolute() for each in _one_or_more(sources)]
    if test_share or test_share is False:
        if folder := next((path for path in given if path.is_dir()), None):
            raise ValueError(
                f"test_share divides a file, and {folder} has splits of its own. Set it to 0."
            )
        return _part_of(load_questions(sources, None), split or "train", test_share)
    if split is None:
        split = "train" if all(_files(path, "train") for path in given) else "test"
    for path in given:
        if not _files(path, split):
            raise FileNotFoundError(
                f"{path} has no {split}.jsonl or the like, nor has a folder in it."
            )
    paths = tuple(file for path in given for file in _files(path, split))
    name = "+".join(f"{path.name}/{split}" if path.is_dir() else _name(path) for path in given)
    return _read(name, paths, stamp(*paths))


@functools.lru_cache(maxsize=8)
def _part_of(whole: Questions, split: str, test_share: float) -> Questions:
    places = places_in(split, test_share, (task.description for task in whole.tasks))
    tasks = (whole.tasks[place] for place in places)
    return Questions(f"{whole.name}/{split}", ((task, whole.answers[task.id]) for task in tasks))


def _one_or_more(sources: object) -> Sequence[object]:
    return sources if isinstance(sources, list | tuple) and sources else [sources]


def _files(path: Path, split: str) -> list[Path]:
    """A folder holds `test.jsonl` and the like, itself or in one folder for each data set."""
    if not path.is_dir():
        return [path]
    stems, found = _SPLIT_NAMES.get(split, (split,)), []
    for folder in (path, *sorted(each for each in path.iterdir() if each.is_dir())):
        files = [each for each in sorted(folder.iterdir()) if plain_name(each).suffix in SUFFIXES]
        named = ([each for each in files if plain_name(each).stem == stem] for stem in stems)
        chosen = next(filter(None, named), [])
        if len(chosen) > 1:
            raise ValueError(f"Both {chosen[0]} and {chosen[1]} hold that split; name one.")
        found += chosen
    return found


def _name(path: Path) -> str:
    stem = plain_name(path).stem
    return f"{path.parent.name}/{stem}" if stem in ("train", "dev", "valid", "test") else stem


@functools.lru_cache(maxsize=8)
def _read(name: str, paths: tuple[Path, ...], _stamp: str) -> Questions:
    entries = [entry for path in paths for entry in _entries(path)]
    # FlashRAG numbers each data set from test_0.
    kinds = collections.defaultdict(set)
    for entry in entries:
        kinds[entry.task.id].add(entry.task.kind)
    qualify = len(paths) > 1 or any(len(each) > 1 for each in kinds.values())
    seen: dict[str, _Entry] = {}
    for entry in entries:
        task = entry.task
        if qualify:
            task = Task(f"{task.kind}/{task.id}", task.description, task.kind)
        if first := seen.get(task.id):
            where = f"line {first.place}" if isinstance(first.place, int) else first.place
            cause = f"the id {task.id!r:.80} is already used at {first.path.name}, {where}"
            raise FileError(entry.path, entry.place, cause)
        seen[task.id] = entry._replace(task=task)
    return Questions(name, ((entry.task, entry.answers) for entry in seen.values()))


def _entries(path: Path) -> Iterator[_Entry]:
    data_set, number = _name(path).partition("/")[0], -1
    is_table = data_suffix(path) in (".csv", ".tsv")
    for number, row in enumerate(read_rows(path, "question")):
        own_id = row.text("id", "_id", "question_id", "questionid", "qid")
        task_id = (own_id or row.inner("extra_info").text("index")).strip() or str(number)
        if is_table and _WITH_A_POINT.fullmatch(task_id):
            task_id = task_id[:-2]
        kind = row.text("data_source", "dataset").strip() or data_set
        yield _Entry(Task(task_id, _question(row), kind), _answers(row), path, row.place)
    if number < 0:
        raise ValueError(f"{path} holds no questions.")


def _question(row: Row) -> str:
    if text := row.text("question") or row.inner("extra_info").text("question"):
        return text.strip()
    # verl's layout has only a conversation, whose instructions end in "Question: ...".
    prompt = row.get("prompt")
    if isinstance(prompt, list) and prompt:
        prompt = Row(row.path, row.place, prompt[-1]).text("content")
    if isinstance(prompt, str) and (text := prompt.rpartition("Question:")[2].strip()):
        return text
    raise row.missing("question", "question", "prompt")


def _answers(row: Row) -> tuple[str, ...]:
    given = {name: found for name in _ANSWERS if (found := _listed(row, row.get(name)))}
    if len(given) > 1:
        first, *others = ({tuple(normalised(each)) for each in found} for found in given.values())
        if not all(first & other for other in others):
            raise row.error(f"its {' and '.join(given)} disagree; keep one of them")
    answers = next(iter(given.values()), None)
    answers = answers or _listed(row, row.inner("reward_model").get("ground_truth"))
    if not answers:
        raise row.missing("answer", *_ANSWERS[:2])
    # A table with gaps writes 1990 as "1990.0", but "2.0" may also be meant as it stands.
    whole = [each[:-2] for each in answers if _WITH_A_POINT.fullmatch(each)]
    return tuple(dict.fromkeys([*whole, *answers, *_listed(row, row.get("answer_aliases"))]))


def _listed(row: Row, value: Any) -> list[str]:
    if isinstance(value, Mapping):
        inner = Row(row.path, row.place, value)
        value = [inner.get(name) for name in ("target", "value", "text", "aliases")]
        value = [each for part in value for each in (part if isinstance(part, list) else [part])]
    elif isinstance(value, str):
        written = _WRITTEN_LIST.fullmatch(value.strip())
        if not written and re.fullmatch(r"\s*\[[^\]]*,[^\]]*\]\s*", value):
            raise row.error(f'is {value!r:.60} one answer? Write a list as ["a", "b"]')
        items = re.findall(_ITEM, value, re.DOTALL) if written else None
        value = value.split(_ALIAS_SEPARATOR) if items is None else [*map(_unquoted, items)]
    items = value if isinstance(value, list) else [value]
    # NaN, which is not equal to itself, is how tables write a gap.
    items = [each for each in items if each is not None and each == each]
    texts = (
        str(each) if isinstance(each, float) else row.as_text(each, "answer") for each in items
    )
    return [text.strip() for text in texts if text.strip()]


def _unquoted(item: str) -> Any:
    try:
        return json.loads(item)
    except ValueError:
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(item)
        except (ValueError, SyntaxError):
            return item.strip("'\"")
