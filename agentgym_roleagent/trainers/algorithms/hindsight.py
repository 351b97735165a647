"""Hindsight (ours): a lost episode is imitated as a win of a task that it did complete.

The idea is that of hindsight experience replay (Andrychowicz et al., arXiv 1707.01495).
"""

import collections
import dataclasses
import itertools
import json
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from agentgym_roleagent._functions import Function
from agentgym_roleagent._storage import check_version, reading, write_atomically
from agentgym_roleagent.llm.loading import load_chat_model
from agentgym_roleagent.llm.local.sampling.bursts import allowed_along
from agentgym_roleagent.llm.local.scoring.prefix_tree import overlap
from agentgym_roleagent.llm.templates.chat_template import ChatTemplate, TemplateRefusalError
from agentgym_roleagent.llm.templates.transcript import Transcript
from agentgym_roleagent.roles.analyst import Analyst
from agentgym_roleagent.rollout.local_player import ReplyEncoder
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers.samples import joined
from agentgym_roleagent.types import (
    Completion,
    Episode,
    Group,
    Response,
    Step,
    Tokens,
    TrainingSample,
    with_whole_prompts,
)

_FILE, _VERSION = "hindsight.json", 1
_WON = "won"
_KEPT_OF_A_KIND, _KEPT_WINS = 600, 2000
# For each episode that was played, so many are imitated.
_RELABELLED_SHARE, _WON_SHARE = 1.0, 0.25

_Rows = list[TrainingSample]


def arguments(config: Config) -> Callable[[Any], Mapping[str, Any]]:
    """Return what maps a player to the arguments of its `wrappers.Hindsight`."""
    settings = config.aiw
    if isinstance(own := settings.achieved, Function):
        return lambda player: {"achieved": own.check("function", "episode")}
    if own is None:
        return lambda player: {}
    if settings.analyst == "policy":
        return lambda player: {"achieved": Analyst(player).achieved}
    chat = load_chat_model(
        settings.analyst,
        **settings.model_dump(include={"temperature", "max_new_tokens", "template_arguments"}),
        **config.model.model_dump(include={"device", "precision"}),
    )
    return lambda player: {"achieved": Analyst(chat).achieved}


def weight_at(config: Config, iteration: int) -> float:
    """It fades, since these wins are clumsier than those that RL goes on to find."""
    return config.aiw.hindsight * (1 - (iteration - 1) / config.iterations)


class Replay:
    """The latest relabelled episodes of each kind of task, and the latest real wins, as rows."""

    def __init__(self) -> None:
        self._wins = collections.deque[_Rows](maxlen=_KEPT_WINS)
        self._relabelled = collections.defaultdict[str, collections.deque[_Rows]](
            lambda: collections.deque(maxlen=_KEPT_OF_A_KIND)
        )

    def add(self, group: Group, template: ChatTemplate, encoder: ReplyEncoder) -> None:
        for episode, completions in zip(group.episodes, group.completions, strict=True):
            if episode.success:
                played = zip(episode.steps, with_whole_prompts(completions), strict=True)
                turns = [_turn(step, completion, encoder) for step, completion in played]
                if rows := _rows(turns, episode.imitation_weights, encoder):
                    self._wins.append(rows)
            for win in episode.relabelled():
                turns = [*_retold(episode, win, completions, template, encoder)]
                if rows := _rows(turns, win.imitation_weights, encoder):
                    self._relabelled[win.task.kind].append(rows)

    def draw(self, played: int, seed: int) -> _Rows:
        """Kinds are drawn almost evenly, or the policy would give up a rare one for good."""
        rng, kinds = random.Random(seed), [each for _, each in sorted(self._relabelled.items())]
        drawn = rng.sample(self._wins, min(math.ceil(_WON_SHARE * played), len(self._wins)))
        if count := min(math.ceil(_RELABELLED_SHARE * played), sum(map(len, kinds))):
            chosen = rng.choices(kinds, [len(each) ** 0.25 for each in kinds], k=count)
            drawn += map(rng.choice, chosen)
        return [row for rows in drawn for row in rows]

    def save(self, folder: Path) -> None:
        def stored(episodes: Sequence[_Rows]) -> list[Any]:
            return [
                [(r.prompt_ids, r.token_ids, r.weight, r.allowed, r.mask) for r in rows]
                for rows in episodes
            ]

        relabelled = {kind: stored(each) for kind, each in self._relabelled.items()}
        record = {"version": _VERSION, _WON: stored(self._wins), "relabelled": relabelled}
        write_atomically(folder / _FILE, json.dumps(record, separators=(",", ":")))

    def load(self, folder: Path) -> None:
        with reading(folder / _FILE, "a run's hindsight"):
            record = check_version(json.loads((folder / _FILE).read_bytes()), _VERSION)
            self._wins.extend(map(_read_rows, record[_WON]))
            for kind, episodes in record["relabelled"].items():
                self._relabelled[kind].extend(map(_read_rows, episodes))


def _read_rows(stored: Sequence[Any]) -> _Rows:
    return [
        TrainingSample(
            (*prompt,), (*tokens,), "ce", (*weight,), allowed=(*map(tuple, allowed),), mask=(*mask,)
        )
        for prompt, tokens, weight, allowed, mask in stored
    ]


@dataclasses.dataclass(frozen=True, slots=True)
class _Turn:
    prompt_ids: Tokens
    token_ids: Tokens
    allowed: tuple[Tokens, ...]
    step: Step


def _turn(step: Step, completion: Completion, encoder: ReplyEncoder) -> _Turn:
    """The turn that was executed, which a judge may have written."""
    if not step.edited:
        return _Turn(completion.prompt_ids, completion.token_ids, completion.allowed, step)
    ids = encoder.revision(step, restricted=bool(completion.choices))
    allowed = allowed_along(ids, completion.choices) if ids in completion.choices else ()
    return _Turn(completion.prompt_ids, ids, allowed, step)


def _retold(
    episode: Episode,
    win: Episode,
    completions: Sequence[Completion],
    template: ChatTemplate,
    encoder: ReplyEncoder,
) -> Iterator[_Turn]:
    """The same replies, after the other task's prompts."""
    transcript = Transcript(template)
    for prompt, step, completion in zip(
        win.conversations(), episode.steps, completions, strict=False
    ):
        turn = _turn(step, completion, encoder)
        try:
            grows = encoder.prompt.conversation
            ids = transcript.prompt(prompt) if grows else template.encode_prompt(prompt)
        except TemplateRefusalError:
            return
        if not step.edited:
            transcript.replied(completion.text, completion.token_ids)
        yield _Turn(ids, turn.token_ids, turn.allowed, step)


def _rows(turns: Sequence[_Turn], weights: Sequence[float], encoder: ReplyEncoder) -> _Rows:
    """Only the tokens that were choices are scored. Together they weigh 1."""
    samples = [
        TrainingSample(
            turn.prompt_ids,
            turn.token_ids,
            "ce",
            tuple([weight * chosen for chosen in _choices_in(turn, encoder)]),
            allowed=turn.allowed,
        )
        for turn, weight in zip(turns, weights, strict=False)
    ]
    total = sum(sum(row.weights) for row in samples)
    return [_where_it_weighs(row, total) for row in joined(samples) if any(row.weights)]


def _where_it_weighs(row: TrainingSample, total: float) -> TrainingSample:
    left = iter(row.weights)
    mask = tuple([is_a_reply and next(left) > 0 for is_a_reply in row.mask])
    weights = tuple([each / total for each in row.weights if each])
    allowed = tuple(itertools.compress(row.allowed, row.weights))
    return TrainingSample(row.prompt_ids, row.token_ids, "ce", weights, allowed=allowed, mask=mask)


def _choices_in(turn: _Turn, encoder: ReplyEncoder) -> list[bool]:
    """Reasoning may be about another task, so only the action after it is taught."""
    ids, response, start = turn.token_ids, turn.step.response, 0
    if response.reasoning:
        bare = encoder.reply(Response(command=response.command))
        start = len(ids) - overlap(ids[::-1], bare[::-1])
    forced = [len(options) == 1 for options in turn.allowed] + [False] * len(ids)
    return [place >= start and not forced[place] for place in range(len(ids))]
