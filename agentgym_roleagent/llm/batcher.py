"""Lets many synchronous episodes share one model."""

import contextlib
import itertools
import queue
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field

from agentgym_roleagent.llm.interfaces import Sampler, SampleRequest, Stream
from agentgym_roleagent.types import Completion

_SECONDS_TO_UNWIND = 3
_SECONDS_TO_A_FIRST_STALL, _SECONDS_TO_A_LATER_STALL = 3.0, 0.1
_SECONDS_BETWEEN_LOOKS = 0.001


@dataclass(frozen=True, slots=True, eq=False)
class _Call:
    line: "Line"
    requests: Sequence[SampleRequest]
    deferred: bool
    sampler: Sampler | None
    done: dict[int, Completion] = field(default_factory=dict)


@dataclass(slots=True)
class Usage:
    prompt_tokens: int = 0
    sampled_tokens: int = 0
    seconds: float = 0.0


class _CancelledError(BaseException):
    """Unwinds a worker after the model or another worker has failed. Nothing may catch it."""


class Line:
    """One worker's connection to the batcher."""

    def __init__(self, number: int, calls: queue.SimpleQueue[_Call | BaseException | None]) -> None:
        self.number, self.calls = number, calls
        self.answers = queue.SimpleQueue[list[Completion] | None]()

    def sample(
        self,
        requests: Sequence[SampleRequest],
        *,
        deferred: bool = False,
        sampler: Sampler | None = None,
    ) -> list[Completion]:
        """Wait for completions, from the batcher's model unless a role names its `sampler`.

        `deferred` calls give way to all others.
        """
        if not requests:
            return []
        self.calls.put(_Call(self, requests, deferred, sampler))
        answer = self.answers.get()
        if answer is None:
            raise _CancelledError
        return answer

    def work(self, worker: Callable[["Line"], None]) -> None:
        current_line.set(self)
        try:
            worker(self)
        except BaseException as error:
            self.calls.put(error)
        else:
            self.calls.put(None)


current_line = ContextVar[Line | None]("current_line", default=None)


class Batcher:
    """If a model's session has a stream, each call joins it as soon as it is made.

    Otherwise the model runs in rounds, once every worker waits, on their calls in their order.
    Then no batch depends on timing. But `entangled` workers may wait for each other, as agents that
    share a semaphore do, so a round also begins when none of them has called for a while.
    """

    def __init__(self, sampler: Sampler | None, *, entangled: bool = False) -> None:
        self._sampler = sampler
        self._patience = _SECONDS_TO_A_FIRST_STALL if entangled else None
        self.usage = Usage()
        self.deferred_usage = Usage()
        self.role_usage = Usage()
        self._calls = queue.SimpleQueue[_Call | BaseException | None]()
        self._sessions = contextlib.ExitStack()
        self._streams: dict[Sampler, Stream | None] = {}
        self._held: list[_Call] = []
        self._tickets: dict[Hashable, tuple[_Call, int]] = {}
        self._working = 0
        self._unbilled_seconds = 0.0

    def run(
        self, workers: Sequence[Callable[[Line], None]], on_stop: Callable[[], None] = lambda: None
    ) -> None:
        """Give each worker a thread, and run the models on this one. Call it once.

        The first error, the model's or a worker's, stops every worker and is raised here.
        """
        lines = [Line(number, self._calls) for number in range(len(workers))]
        self._working = len(lines)
        threads = [
            threading.Thread(target=line.work, args=(worker,), daemon=True)
            for line, worker in zip(lines, workers, strict=True)
        ]
        for thread in threads:
            thread.start()
        try:
            with self._sessions:
                self._serve()
        finally:
            on_stop()
            for line in lines:
                line.answers.put(None)
            # A worker that is waiting for a server would hold up Ctrl-C.
            deadline = time.monotonic() + _SECONDS_TO_UNWIND
            for thread in threads:
                thread.join(max(deadline - time.monotonic(), 0))

    def _serve(self) -> None:
        while self._working or self._held or self._tickets:
            ended = self._collect()
            stalled = self._receive(wait=not (ended or self._tickets))
            with self._timed():
                for stream in filter(None, self._streams.values()):
                    stream.launch()
            if stalled or not (ended or self._tickets or self._working):
                ended = self._round()
            # Only now, so that the workers step their envs while a GPU is busy, and do not hold
            # Python's lock while it waits for work.
            for call in ended:
                self._working += 1
                call.line.answers.put([call.done[number] for number in range(len(call.done))])
            self._read_ahead()

    def _read_ahead(self) -> None:
        """If the envs answer before a GPU has ended its burst, start on their prompts at once.

        Launching that pass takes the host about as long as a burst takes the GPU.
        """
        streams = [*filter(None, self._streams.values())]
        while self._tickets and any(stream.running for stream in streams):
            if not self._working:
                with self._timed():
                    for stream in streams:
                        stream.admit()
                return
            with self._timed():
                time.sleep(_SECONDS_BETWEEN_LOOKS)
            self._receive(wait=False)

    def _receive(self, wait: bool) -> bool:
        """Return whether the wait was in vain."""
        while self._working and (wait or not self._calls.empty()):
            try:
                message = self._calls.get(timeout=self._patience if self._held else None)
            except queue.Empty:
                self._patience = _SECONDS_TO_A_LATER_STALL
                return True
            wait = False
            self._working -= 1
            if isinstance(message, BaseException):
                raise message
            if message is not None:
                self._take(message)
        return False

    def _take(self, call: _Call) -> None:
        sampler = self._sampler_of(call)
        if sampler not in self._streams:
            with self._timed():
                self._streams[sampler] = self._sessions.enter_context(sampler.session())
        if (stream := self._streams[sampler]) is None:
            self._held.append(call)
            return
        for number, request in enumerate(call.requests):
            sampler.check_fits(len(request.prompt_ids), request.max_new_tokens)
            ticket = object()
            self._tickets[ticket] = call, number
            stream.add(ticket, request, deferred=call.deferred)

    def _collect(self) -> list[_Call]:
        """The calls whose last reply the streams have now finished."""
        ended = []
        with self._timed():
            for stream in filter(None, self._streams.values()):
                for ticket, completion in stream.collect():
                    call, number = self._tickets.pop(ticket)
                    call.done[number] = completion
                    if len(call.done) == len(call.requests):
                        ended.append(call)
        self._bill(ended)
        return ended

    def _round(self) -> list[_Call]:
        """Run the calls that are held, but deferred ones only if no other kind is left."""
        self._held.sort(key=lambda call: call.line.number)
        due = [call for call in self._held if not call.deferred] or self._held
        self._held = [call for call in self._held if call not in due]
        by_model: dict[Sampler | None, list[_Call]] = {}
        for call in due:
            by_model.setdefault(call.sampler, []).append(call)
        for calls in by_model.values():
            requests = [request for call in calls for request in call.requests]
            with self._timed():
                completions = iter(self._sampler_of(calls[0]).sample(requests))
            for call in calls:
                call.done.update(enumerate(itertools.islice(completions, len(call.requests))))
            self._bill(calls)
        return due

    def _sampler_of(self, call: _Call) -> Sampler:
        sampler = call.sampler or self._sampler
        assert sampler is not None
        return sampler

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._unbilled_seconds += time.perf_counter() - started

    def _bill(self, calls: Sequence[_Call]) -> None:
        """Calls that end together share the models' time since the last bill, by their tokens."""
        replies = [(call, reply) for call in calls for reply in call.done.values()]
        tokens = sum(len(reply.token_ids) for _, reply in replies)
        for call, reply in replies:
            usage = self.deferred_usage if call.deferred else self.usage
            usage = self.role_usage if call.sampler else usage
            usage.prompt_tokens += len(reply.prompt_ids)
            usage.sampled_tokens += len(reply.token_ids)
            usage.seconds += self._unbilled_seconds * len(reply.token_ids) / tokens
        if replies:
            self._unbilled_seconds = 0.0
