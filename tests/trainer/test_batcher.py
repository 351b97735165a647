import contextlib
import threading
import time

import pytest
from helpers import run_together

from agentgym_roleagent.llm.batcher import Call
from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.types import Completion


class Echo:
    session = contextlib.nullcontext

    def __init__(self):
        self.batches = []

    def sample(self, requests):
        self.batches.append([request.seed for request in requests])
        return [Completion((), (request.seed,), (0.0,), "", "stop") for request in requests]


async def ask(model, number, purpose="acting"):
    [completion] = await Call(model, [SampleRequest((), number, 1, 1.0)], purpose)
    assert completion.token_ids == (number,)


@pytest.mark.parametrize("threaded", [False, True])
def test_batches_are_in_the_episodes_order_and_side_questions_come_last(threaded):
    async def episode(number):
        time.sleep(0.02 * (3 - number))
        for call in range(number + 1):
            await ask(model, 10 * call + number)
        await ask(model, 90 + number, "side question")
        threads.add(threading.current_thread())

    model, threads = Echo(), set()
    usage = run_together(map(episode, range(3)), threaded).usage
    assert model.batches == [[0, 1, 2], [11, 12], [22], [90, 91, 92]]
    assert (usage["acting"].sampled_tokens, usage["side question"].sampled_tokens) == (6, 3)
    assert len(threads) == 3 if threaded else threads == {threading.current_thread()}


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("culprit", ["model", "episode"])
def test_an_error_stops_every_episode(culprit, threaded):
    def fail(_):
        raise KeyError(culprit)

    async def endless(fails):
        while True:
            await ask(model, 0)
            if fails:
                fail(None)

    model, threads = Echo(), set(threading.enumerate())
    if culprit == "model":
        model.sample = fail
    with pytest.raises(KeyError, match=culprit):
        run_together(map(endless, [False, culprit == "episode", False]), threaded)
    # Threads of earlier tests may end meanwhile, so a count would not do.
    for thread in set(threading.enumerate()) - threads:
        thread.join(120)
        assert not thread.is_alive()
