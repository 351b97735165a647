import contextlib
import functools
import threading
import time

import pytest

from agentgym_roleagent.llm.batcher import Batcher
from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.types import Completion


class Echo:
    session = contextlib.nullcontext

    def __init__(self):
        self.batches = []

    def sample(self, requests):
        self.batches.append([request.seed for request in requests])
        return [Completion((), (request.seed,), (0.0,), "", "stop") for request in requests]


def ask(line, number, deferred=False):
    [completion] = line.sample([SampleRequest((), number, 1, 1.0)], deferred=deferred)
    assert completion.token_ids == (number,)


def test_batches_are_in_slot_order_and_deferred_calls_come_last():
    def worker(slot, line):
        time.sleep(0.02 * (3 - slot))
        for call in range(slot + 1):
            ask(line, 10 * call + slot)
        ask(line, 90 + slot, deferred=True)

    model = Echo()
    batcher = Batcher(model)
    batcher.run([functools.partial(worker, slot) for slot in range(3)])
    assert model.batches == [[0, 1, 2], [11, 12], [22], [90, 91, 92]]
    assert (batcher.usage.sampled_tokens, batcher.deferred_usage.sampled_tokens) == (6, 3)


@pytest.mark.parametrize("culprit", ["model", "worker"])
def test_an_error_stops_every_worker(culprit):
    def fail(_):
        raise KeyError(culprit)

    def endless(line):
        while True:
            ask(line, 0)

    model, threads = Echo(), set(threading.enumerate())
    if culprit == "model":
        model.sample = fail
    with pytest.raises(KeyError, match=culprit):
        Batcher(model).run([endless, fail if culprit == "worker" else endless, endless])
    # Threads of earlier tests may end meanwhile, so a count would not do.
    for thread in set(threading.enumerate()) - threads:
        thread.join(120)
        assert not thread.is_alive()
