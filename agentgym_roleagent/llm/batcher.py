"""Lets many synchronous episodes share one model, in batches that are the same on every run."""

import itertools
import queue
import threading
import time
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from agentgym_roleagent.llm.interfaces import Sampler, SampleRequest
from agentgym_roleagent.types import Completion

_SECONDS_TO_UNWIND = 3


@dataclass(frozen=True, slots=True)
class _Call:
    requests: Sequence[SampleRequest]
    deferred: bool
    sampler: Sampler | None


@dataclass(slots=True)
class Usage:
    prompt_tokens: int = 0
    sampled_tokens: int = 0
    seconds: float = 0.0


class _CancelledError(BaseException):
    """Unwinds a worker after the model or another worker has failed. Nothing may catch it."""


class Line:
    """One worker's connection to the batcher."""

    def __init__(self) -> None:
        self.calls = queue.SimpleQueue[_Call | BaseException | None]()
        self.answers = queue.SimpleQueue[list[Completion] | None]()

    def sample(
        self,
        requests: Sequence[SampleRequest],
        *,
        deferred: bool = False,
        sampler: Sampler | None = None,
    ) -> list[Completion]:
        """Wait for completions, from the batcher's model unless a role names its `sampler`.

        `deferred` calls are held until no other kind is left.
        """
        self.calls.put(_Call(requests, deferred, sampler))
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
    def __init__(self, sampler: Sampler | None) -> None:
        self._sampler = sampler
        self.usage = Usage()
        self.deferred_usage = Usage()
        self.role_usage = Usage()

    def run(
        self, workers: Sequence[Callable[[Line], None]], on_stop: Callable[[], None] = lambda: None
    ) -> None:
        """Give each worker a thread, and run the model on this one whenever all of them wait.

        The first error, the model's or a worker's, stops every worker and is raised here.
        """
        lines = [Line() for _ in workers]
        threads = [
            threading.Thread(target=line.work, args=(worker,), daemon=True)
            for line, worker in zip(lines, workers, strict=True)
        ]
        for thread in threads:
            thread.start()
        try:
            self._serve(lines)
        finally:
            on_stop()
            for line in lines:
                line.answers.put(None)
            # A worker that is waiting for a server would hold up Ctrl-C.
            deadline = time.monotonic() + _SECONDS_TO_UNWIND
            for thread in threads:
                thread.join(max(deadline - time.monotonic(), 0))

    def _serve(self, lines: list[Line]) -> None:
        waiting: dict[int, _Call] = {}
        running = list(range(len(lines)))
        while True:
            for slot in running:
                message = lines[slot].calls.get()
                if isinstance(message, BaseException):
                    raise message
                if message is not None:
                    waiting[slot] = message
            if not waiting:
                return
            deferred = all(call.deferred for call in waiting.values())
            running = sorted(slot for slot, call in waiting.items() if call.deferred == deferred)
            by_model: dict[Sampler | None, dict[int, _Call]] = {}
            for slot in running:
                call = waiting.pop(slot)
                by_model.setdefault(call.sampler, {})[slot] = call
            answers = {}
            for sampler, calls in by_model.items():
                answers.update(self._sample(sampler, calls, deferred))
            for slot in running:
                lines[slot].answers.put(answers[slot])

    def _sample(
        self, sampler: Sampler | None, calls: dict[int, _Call], deferred: bool
    ) -> dict[int, list[Completion]]:
        usage = self.role_usage if sampler else self.deferred_usage if deferred else self.usage
        sampler = sampler or self._sampler
        assert sampler is not None
        started = time.perf_counter()
        completions = sampler.sample([each for call in calls.values() for each in call.requests])
        usage.seconds += time.perf_counter() - started
        usage.prompt_tokens += sum(len(completion.prompt_ids) for completion in completions)
        usage.sampled_tokens += sum(len(completion.token_ids) for completion in completions)
        left = iter(completions)
        return {
            slot: list(itertools.islice(left, len(call.requests))) for slot, call in calls.items()
        }
