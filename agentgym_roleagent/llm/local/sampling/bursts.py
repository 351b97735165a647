"""Draws several tokens for each row on the device, before the host looks at any of them."""

import dataclasses
import math
import random
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.llm.local.model.causal_lm import NOT_FINITE, policy_logprobs
from agentgym_roleagent.llm.local.model.compiling import varying
from agentgym_roleagent.llm.local.model.tensors import padded, send
from agentgym_roleagent.types import Tokens

STEPS_IN_A_BURST = 8

# In a table of choices: no choice is here, and this choice is complete.
_NONE, _COMPLETE = -1, -2
_BLOCK = 256
_FEWEST_CHOICES = 64


@dataclass(frozen=True, slots=True)
class Stops:
    """What ends a reply: one of these tokens, or one of its request's texts."""

    tokens: Collection[int]
    has_text: Callable[[SampleRequest, Sequence[int]], bool]


class Decode:
    """A completion in progress. It has its own generator, so its batch does not affect it."""

    def __init__(self, request: SampleRequest, ticket: Hashable = None) -> None:
        self.request, self.ticket = request, ticket
        self.rng = random.Random(request.seed)
        self.tokens: list[int] = []
        self.logprobs: list[float] = []
        self.allowed: list[Tokens] = []
        self.finished = False
        self.read = 0
        """How many of its prompt's tokens, short of the last, had to be computed for it."""
        self.cached = 0
        """How many tokens, from its prompt's first, a `StepStream` has the keys of."""
        self.forced = 0
        """How many of its last tokens were added without a step of the model."""
        self.choices = request.choices if all(request.choices) else ()
        """What is left of those that it may still make; none once one is complete."""
        self.options = _firsts(self.choices)
        """The tokens that those begin with."""

    @property
    def length(self) -> int:
        return len(self.request.prompt_ids) + len(self.tokens)

    @property
    def left(self) -> int:
        return max(self.request.max_new_tokens - len(self.tokens), 1)

    @property
    def unread(self) -> Sequence[int]:
        prompt = self.request.prompt_ids
        return [*prompt[self.cached :], *self.tokens[max(self.cached - len(prompt), 0) :]]

    def take_forced_tokens(self, stops: Stops) -> None:
        while len(self.options) == 1 and not self.finished:
            # As if it had been drawn, so that the rest is the same in every kind of stream.
            self.rng.random()
            self.append(self.options[0], 0.0, stops)

    def append(self, token: int, logprob: float, stops: Stops) -> None:
        if not math.isfinite(logprob):
            raise FloatingPointError(NOT_FINITE)
        self.finished = token in stops.tokens or self.left == 1
        self.tokens.append(token)
        self.logprobs.append(logprob)
        if self.request.stop and stops.has_text(self.request, self.tokens):
            self.finished = True
        if self.choices:
            self.allowed.append(self.options)
            self.choices = _after(self.choices, token)
            self.options = _firsts(self.choices)
        if len(self.choices) == 1 and not self.finished:
            self._finish_with(self.choices[0], stops.tokens)

    def _finish_with(self, rest: Tokens, stops: Collection[int]) -> None:
        """If the only choice that is left ends the reply, the model need not be asked."""
        if len(rest) <= self.left and [token for token in rest if token in stops] == [rest[-1]]:
            self.finished, self.forced = True, len(rest)
            self.tokens += rest
            self.logprobs += [0.0] * len(rest)
            self.allowed += [(token,) for token in rest]


def allowed_along(reply: Tokens, choices: Sequence[Tokens]) -> tuple[Tokens, ...]:
    """What each token of a reply would have been drawn from, until a choice is complete."""
    sets = []
    for token in reply:
        if choices:
            sets.append(_firsts(choices))
            choices = _after(choices, token)
    return tuple(sets)


def _firsts(choices: Sequence[Tokens]) -> Tokens:
    return tuple(sorted({choice[0] for choice in choices}))


def _after(choices: Sequence[Tokens], token: int) -> tuple[Tokens, ...]:
    """What is left of the choices that begin with `token`."""
    rests = tuple([choice[1:] for choice in choices if choice[0] == token])
    return rests if all(rests) else ()


@dataclass(frozen=True)
class Burst:
    """All that the device needs for some steps, with a line for each slot. It changes in place.

    A row that ends runs on to the end of the burst, and `deliver` drops what it drew after that.
    """

    tokens: Tensor
    """The last of each text, which the model has yet to read."""
    positions: Tensor
    going: Tensor
    temperatures: Tensor
    uniforms: Tensor
    """(rows, steps), rolled so that the next step's comes first."""
    choices: Tensor
    """(rows, choices, steps), likewise."""
    drawn: Tensor
    """(rows, steps, 2): the tokens and their log-probs."""

    @classmethod
    def of(cls, rows: Sequence[Decode | None], steps: int, device: torch.device) -> Self:
        tokens, positions, going = np.zeros((3, len(rows)), np.int64)
        temperatures, uniforms = np.ones(len(rows)), np.zeros((len(rows), steps))
        for slot, row in enumerate(rows):
            if row is not None:
                tokens[slot] = (row.tokens or row.request.prompt_ids)[-1]
                positions[slot], going[slot] = row.length - 1, True
                temperatures[slot] = row.request.temperature
                uniforms[slot] = [row.rng.random() for _ in range(steps)]
        burst = cls(
            send(tokens, device),
            send(positions, device),
            send(going, device, np.bool_),
            send(temperatures, device, np.float32),
            send(uniforms, device, np.float64),
            send(_table_of_choices(rows, steps), device),
            torch.zeros(len(rows), steps, 2, dtype=torch.float64, device=device),
        )
        for tensor in vars(burst).values():
            varying(tensor, 0)
        varying(burst.choices, 1)
        return burst

    def copy_from(self, other: Self) -> None:
        for field in dataclasses.fields(self):
            getattr(self, field.name).copy_(getattr(other, field.name))

    def deliver(self, rows: Sequence[Decode | None], stops: Stops) -> None:
        """Give the rows their tokens. This is the one place where the host waits for the device."""
        for row, pairs in zip(rows, self.drawn.tolist(), strict=True):
            for token, logprob in pairs:
                if row is None or row.finished:
                    break
                row.append(int(token), logprob, stops)


def _table_of_choices(rows: Sequence[Decode | None], steps: int) -> np.ndarray:
    if steps == 1:
        return padded([row.options if row else () for row in rows], _NONE)[:, :, None]
    openings = [{each[:steps] for each in row.choices} if row else set() for row in rows]
    most = max(map(len, openings))
    if most:
        # Few sizes, since each is a CUDA graph.
        most = max(1 << (most - 1).bit_length(), _FEWEST_CHOICES)
    table = np.full((len(rows), most, steps), _NONE)
    for lines, choices in zip(table, openings, strict=True):
        if choices:
            lines[: len(choices)] = [c + (_COMPLETE,) * (steps - len(c)) for c in choices]
    return table


def draw(burst: Burst, logits: Tensor) -> None:
    """Draw each row's next token from `logits`, and move the burst on by a step."""
    options, allowed = burst.choices[:, :, 0], None
    if options.shape[1]:
        free = (options == _COMPLETE).any(1, keepdim=True)
        allowed = options.masked_fill(free, _NONE)
    greedy = burst.temperatures[:, None] == 0
    logprobs = policy_logprobs(logits, burst.temperatures[:, None] + greedy, allowed)
    sampled = _quantile(logprobs.exp(), burst.uniforms[:, :1])
    tokens = torch.where(greedy, logprobs.argmax(1, keepdim=True), sampled)
    pair = torch.stack([tokens.double(), logprobs.gather(1, tokens).double()], 2)
    if allowed is not None:
        missed = (allowed != tokens)[:, :, None]
        burst.choices.copy_(burst.choices.masked_fill(missed, _NONE).roll(-1, 2))
    burst.drawn.copy_(torch.cat([burst.drawn[:, 1:], pair], 1))
    burst.uniforms.copy_(burst.uniforms.roll(-1, 1))
    burst.tokens.copy_(tokens[:, 0])
    burst.positions.add_(burst.going)


def draw_among_options(rows: Sequence[Decode], logits: Tensor) -> Tensor:
    """The token and the log-prob that `draw` would give each row, without a whole softmax."""
    device = logits.device
    options = send(padded([row.options for row in rows], _NONE), device)
    temperatures = send([[row.request.temperature] for row in rows], device, np.float32)
    greedy = temperatures == 0
    offered = logits.gather(1, options.clamp(min=0)).float() / (temperatures + greedy)
    logprobs = offered.masked_fill(options == _NONE, -torch.inf).log_softmax(1)
    shares = send([[row.rng.random()] for row in rows], device, np.float64)
    sampled, _ = _locate(logprobs.exp(), shares)
    column = torch.where(greedy, logprobs.argmax(1, keepdim=True), sampled)
    return torch.cat([options.gather(1, column).double(), logprobs.gather(1, column).double()], 1)


def _quantile(chances: Tensor, shares: Tensor) -> Tensor:
    """The first column at which each row's running sum passes its share of the row's total.

    It finds a block and then a column, since a running sum over a whole vocabulary is slow.
    """
    rows, columns = chances.shape
    blocks = torch.nn.functional.pad(chances, (0, -columns % _BLOCK)).view(rows, -1, _BLOCK)
    block, shares = _locate(blocks.sum(2), shares)
    inside = blocks.gather(1, block[:, :, None].expand(-1, 1, _BLOCK))[:, 0]
    return (block * _BLOCK + _locate(inside, shares)[0]).clamp(max=columns - 1)


def _locate(weights: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """The column in which each share falls, and how far into that column, from 0 to 1."""
    sums = weights.double().cumsum(1)
    points = shares * sums[:, -1:]
    column = (sums <= points).sum(1, keepdim=True).clamp(max=weights.shape[1] - 1)
    return column, 1 - (sums.gather(1, column) - points) / weights.gather(1, column)
