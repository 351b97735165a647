"""Lets many synchronous episodes share one model, in batches that are the same on every run."""

import itertools
import queue
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from agentgym_roleagent.llm.interfaces import Sampler, SampleRequest
from agentgym_roleagent.types import Completion


@dataclass(frozen=True, slots=True)
class _Call:
    requests: Sequence[SampleRequest]
    deferred: bool


@dataclass(slots=True)
class Usage:
    prompt_tokens: int = 0
    sampled_tokens: int = 0
    seconds: float = 0.0


class _CancelledError(Exception):
    """Unwinds a worker after the model or another worker has failed."""


class Line:
    """One worker's connection to the batcher."""

    def __init__(self) -> None:
        self.calls = queue.SimpleQueue[_Call | BaseException | None]()
        self.answers = queue.SimpleQueue[list[Completion] | None]()

    def sample(
        self, requests: Sequence[SampleRequest], *, deferred: bool = False
    ) -> list[Completion]:
        """Wait for completions. `deferred` calls are held until no other kind is left."""
        self.calls.put(_Call(requests, deferred))
        answer = self.answers.get()
        if answer is None:
            raise _CancelledError
        return answer

    def work(self, worker: Callable[["Line"], None]) -> None:
        try:
            worker(self)
        except BaseException as error:
            self.calls.put(error)
        else:
            self.calls.put(None)


class Batcher:
    def __init__(self, sampler: Sampler) -> None:
        self._sampler = sampler
        self.usage = Usage()
        self.deferred_usage = Usage()

    def run(self, workers: Sequence[Callable[[Line], None]]) -> None:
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
            for line in lines:
                line.answers.put(None)
            for thread in threads:
                thread.join()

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
            calls = [waiting.pop(slot) for slot in running]
            completions = iter(self._sample(calls, self.deferred_usage if deferred else self.usage))
            for slot, call in zip(running, calls, strict=True):
                lines[slot].answers.put(list(itertools.islice(completions, len(call.requests))))

    def _sample(self, calls: list[_Call], usage: Usage) -> list[Completion]:
        started = time.perf_counter()
        completions = self._sampler.sample([request for call in calls for request in call.requests])
        usage.seconds += time.perf_counter() - started
        usage.prompt_tokens += sum(len(completion.prompt_ids) for completion in completions)
        usage.sampled_tokens += sum(len(completion.token_ids) for completion in completions)
        return completions
