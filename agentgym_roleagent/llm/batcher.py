"""Lets many episodes share one model.

An episode is a coroutine that awaits `Call`s. One that cannot block is stepped by the thread that
runs the model. One that can has a thread of its own.
"""

import collections
import contextlib
import functools
import itertools
import queue
import time
from collections.abc import Callable, Coroutine, Generator, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, TypeVar

from agentgym_roleagent._threads import OwnThread
from agentgym_roleagent.llm.interfaces import Sampler, SampleRequest, Stream
from agentgym_roleagent.types import Completion

_T = TypeVar("_T")
Purpose: TypeAlias = Literal["acting", "side question", "judging"]
"""Side questions give way to all else, since no env is waiting for them."""

_SECONDS_BETWEEN_WATCHES = 0.1
_SECONDS_TO_A_FIRST_STALL, _SECONDS_TO_A_LATER_STALL = 3.0, 0.1
_SECONDS_TO_AN_EAGER_ROUND = 0.01
_SECONDS_BETWEEN_LOOKS = 0.001


@dataclass(slots=True, eq=False)
class Call:
    """Await it for a completion of each request."""

    sampler: Sampler
    requests: Sequence[SampleRequest]
    purpose: Purpose = "acting"
    done: dict[int, Completion] = field(default_factory=dict)

    def __await__(self) -> Generator["Call", list[Completion], list[Completion]]:
        return (yield self) if self.requests else []


@dataclass(slots=True)
class Usage:
    prompt_tokens: int = 0
    sampled_tokens: int = 0
    seconds: float = 0.0


@dataclass(slots=True, eq=False)
class _Worker:
    number: int
    episode: Coroutine[Call, Any, Any]
    answers: queue.SimpleQueue[list[Completion] | None] | None
    """For one that has a thread. None on it ends the thread's work."""


_Calls: TypeAlias = list[tuple[_Worker, Call]]
_Tickets: TypeAlias = dict[Hashable, tuple[_Worker, Call, int]]


class _CancelledError(BaseException):
    """Unwinds a thread after the model or another episode has failed. Nothing may catch it."""


_ask = ContextVar[Callable[[Call], list[Completion]] | None]("ask", default=None)


def wait_for(coroutine: Coroutine[Call, Any, _T]) -> _T:
    """For code that cannot await, such as a wrapper. Outside a batcher, each call runs alone."""
    ask, answer = _ask.get(), None
    try:
        while True:
            call = coroutine.send(answer)
            answer = ask(call) if ask else call.sampler.sample(call.requests)
    except StopIteration as end:
        result: _T = end.value
        return result


class Batcher:
    """On a GPU, each call joins the model's stream as soon as it is made.

    Otherwise the model runs in rounds, once every episode waits, on their calls in their order.
    Then no batch depends on timing. But `entangled` episodes may wait for each other, as agents
    that share a semaphore do, so a round also begins when none of them has called for a while.
    An `eager` batcher hardly waits at all, so that a slow env holds up only its own episode.
    """

    def __init__(self, *, entangled: bool = False, eager: bool = False) -> None:
        self.usage = collections.defaultdict[Purpose, Usage](Usage)
        self._patience = _SECONDS_TO_A_FIRST_STALL if entangled else float("inf")
        if eager:
            self._patience = _SECONDS_TO_AN_EAGER_ROUND
        self._workers: dict[int, _Worker] = {}
        self._ready = collections.deque[tuple[_Worker, list[Completion] | None]]()
        self._finished = collections.deque[tuple[int, Any]]()
        self._from_threads = queue.SimpleQueue[tuple[_Worker, Any]]()
        self._busy_threads = 0
        self._sessions = contextlib.ExitStack()
        self._streams: dict[Sampler, Stream | None] = {}
        self._held: _Calls = []
        self._tickets: _Tickets = {}
        self._under_way: _Tickets = {}
        """The tickets of streams that run in rounds."""
        self._unbilled_seconds = 0.0

    def start(
        self, number: int, episode: Coroutine[Call, Any, Any], thread: OwnThread | None
    ) -> None:
        """`number` gives its place in a batch. It is free again once the episode has ended."""
        answers = None if thread is None else queue.SimpleQueue[list[Completion] | None]()
        worker = self._workers[number] = _Worker(number, episode, answers)
        if thread is None:
            self._ready.append((worker, None))
        else:
            self._busy_threads += 1
            ended = thread.submit(functools.partial(self._in_thread, worker))
            ended.add_done_callback(lambda _: self._from_threads.put((worker, ended)))

    def abandon(self, number: int, result: object) -> None:
        """Stop waiting for a thread that hangs, and let its episode end with this result."""
        self._busy_threads -= 1
        self._end(self._workers[number], result)

    def results(self, watch: Callable[[], None] = lambda: None) -> Generator[tuple[int, Any]]:
        """Run the models, and yield each episode's number and result as it ends.

        More may be started meanwhile. `watch` is called often while threads are at work. The first
        error, the model's or an episode's, stops them all and is raised here.
        """
        try:
            with self._sessions:
                while self._workers or self._finished:
                    self._serve(watch)
                    while self._ready or self._finished:
                        if self._finished:
                            yield self._finished.popleft()
                        else:
                            self._step(*self._ready.popleft())
                    self._read_ahead()
        finally:
            for worker in self._workers.values():
                if worker.answers is None:
                    worker.episode.close()
                else:
                    worker.answers.put(None)

    def _serve(self, watch: Callable[[], None]) -> None:
        answered = self._collect(self._open_streams(), self._tickets) if self._tickets else []
        watch()
        self._receive()
        stalled = False
        if not (answered or self._tickets or self._finished or self._ready):
            stalled = self._wait_for_threads(watch)
        with self._timed():
            for stream in self._open_streams():
                stream.launch()
        others_can_go_on = answered or self._tickets or self._finished or self._ready
        if stalled or not (others_can_go_on or self._busy_threads):
            answered = self._round()
        # Only now, so that the envs are stepped while a GPU is busy.
        for worker, call in answered:
            completions = [call.done[number] for number in range(len(call.done))]
            if worker.answers is None:
                self._ready.append((worker, completions))
            else:
                self._busy_threads += 1
                worker.answers.put(completions)

    def _step(self, worker: _Worker, answer: list[Completion] | None) -> None:
        try:
            call = worker.episode.send(answer)
        except StopIteration as end:
            self._end(worker, end.value)
        else:
            self._take(worker, call)

    def _in_thread(self, worker: _Worker) -> Any:
        def ask(call: Call) -> list[Completion]:
            assert worker.answers is not None
            self._from_threads.put((worker, call))
            if (answer := worker.answers.get()) is None:
                raise _CancelledError
            return answer

        _ask.set(ask)
        return wait_for(worker.episode)

    def _end(self, worker: _Worker, result: object) -> None:
        del self._workers[worker.number]
        self._finished.append((worker.number, result))

    def _wait_for_threads(self, watch: Callable[[], None]) -> bool:
        """Until one is heard from. Return whether the episodes seem to wait for each other."""
        began, busy = time.monotonic(), self._busy_threads
        while busy and self._busy_threads == busy:
            patience = self._patience if self._held or self._under_way else float("inf")
            self._receive(min(patience, _SECONDS_BETWEEN_WATCHES))
            watch()
            if self._busy_threads == busy and time.monotonic() - began > patience:
                self._patience = min(patience, _SECONDS_TO_A_LATER_STALL)
                return True
        return False

    def _receive(self, wait: float = 0.0) -> None:
        """Take what the threads have sent, waiting so long for the first."""
        while self._busy_threads:
            try:
                worker, message = self._from_threads.get(block=bool(wait), timeout=wait)
            except queue.Empty:
                return
            if self._workers.get(worker.number) is not worker:
                continue  # It was abandoned.
            self._busy_threads, wait = self._busy_threads - 1, 0.0
            if isinstance(message, Call):
                self._take(worker, message)
            else:
                self._end(worker, message.result())

    def _read_ahead(self) -> None:
        """If the envs answer before a GPU has ended its burst, start on their prompts at once.

        Launching that pass takes the host about as long as a burst takes the GPU.
        """
        streams = self._open_streams()
        while self._tickets and any(stream.running for stream in streams):
            with self._timed():
                if not self._busy_threads:
                    for stream in streams:
                        stream.admit()
                    return
                self._receive(_SECONDS_BETWEEN_LOOKS)

    def _take(self, worker: _Worker, call: Call) -> None:
        sampler = call.sampler
        if sampler not in self._streams:
            with self._timed():
                self._streams[sampler] = self._sessions.enter_context(sampler.session())
        if (stream := self._streams[sampler]) is None or stream.in_rounds:
            self._held.append((worker, call))
        else:
            self._add(stream, [(worker, call)], self._tickets)

    def _open_streams(self, *, in_rounds: bool = False) -> list[Stream]:
        return [each for each in self._streams.values() if each and each.in_rounds == in_rounds]

    def _add(self, stream: Stream, calls: _Calls, tickets: _Tickets) -> None:
        asked = [
            (request, (worker, call, number))
            for worker, call in calls
            for number, request in enumerate(call.requests)
        ]
        # Prompts that share a prefix go together. Those with leases keep their order.
        asked.sort(key=lambda pair: () if pair[0].lease else pair[0].prompt_ids)
        for request, owner in asked:
            owner[1].sampler.check_fits(len(request.prompt_ids), request.max_new_tokens)
            tickets[ticket := object()] = owner
            stream.add(ticket, request, deferred=owner[1].purpose == "side question")

    def _collect(self, streams: Sequence[Stream], tickets: _Tickets) -> _Calls:
        """The calls whose last reply the streams have now finished."""
        answered = []
        with self._timed():
            for stream in streams:
                for ticket, completion in stream.collect():
                    worker, call, number = tickets.pop(ticket)
                    call.done[number] = completion
                    if len(call.done) == len(call.requests):
                        answered.append((worker, call))
        self._bill([call for _, call in answered])
        return answered

    def _round(self) -> _Calls:
        """Run the calls that are held, but side questions only if no other kind is left."""
        held = sorted(self._held, key=lambda pair: pair[0].number)
        urgent = [pair for pair in held if pair[1].purpose != "side question"]
        if urgent or any(c.purpose != "side question" for _, c, _ in self._under_way.values()):
            self._held, held = [pair for pair in held if pair[1].purpose == "side question"], urgent
        else:
            self._held = []
        batches, answered = collections.defaultdict(list), []
        for pair in held:
            batches[pair[1].sampler, pair[1].purpose].append(pair)
        for (sampler, _), pairs in batches.items():
            if stream := self._streams[sampler]:
                with self._timed():
                    self._add(stream, pairs, self._under_way)
            else:
                self._sample(sampler, [call for _, call in pairs])
                answered += pairs
        # Longer replies go on in the next round's passes, which would be made anyway.
        streams, left = self._open_streams(in_rounds=True), len(self._under_way) // 2
        while len(self._under_way) > left:
            with self._timed():
                for stream in streams:
                    stream.launch()
            answered += self._collect(streams, self._under_way)
        return answered

    def _sample(self, sampler: Sampler, calls: Sequence[Call]) -> None:
        with self._timed():
            completions = iter(sampler.sample([each for call in calls for each in call.requests]))
        for call in calls:
            call.done.update(enumerate(itertools.islice(completions, len(call.requests))))
        self._bill(calls)

    @contextlib.contextmanager
    def _timed(self) -> Iterator[None]:
        started = time.perf_counter()
        yield
        self._unbilled_seconds += time.perf_counter() - started

    def _bill(self, calls: Sequence[Call]) -> None:
        """Calls that end together share the models' time since the last bill, by their tokens."""
        replies = [(call, reply) for call in calls for reply in call.done.values()]
        tokens = sum(len(reply.token_ids) for _, reply in replies)
        for call, reply in replies:
            usage = self.usage[call.purpose]
            usage.prompt_tokens += len(reply.prompt_ids)
            usage.sampled_tokens += len(reply.token_ids)
            usage.seconds += self._unbilled_seconds * len(reply.token_ids) / tokens
        if replies:
            self._unbilled_seconds = 0.0
