import contextlib
import copy
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from agentgym_roleagent.envs import EpisodeError
from agentgym_roleagent.envs.workers import Session

# Seconds that only a failing test waits out.
PATIENCE = 120
ENGINE = """
import os, subprocess, sys, time

class Counter:
    def start(self, value):
        if value < 0:
            raise ValueError("too small")
        print("engines talk")
        self.value = value
    def add(self, amount):
        self.value += amount
        return self.value
    def pid(self):
        return os.getpid()
    def child(self):
        return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"]).pid
    def hang(self):
        time.sleep(600)
"""


@pytest.fixture
def session(tmp_path, monkeypatch):
    (tmp_path / "counter.py").write_text(ENGINE)
    monkeypatch.syspath_prepend(tmp_path)
    with contextlib.ExitStack() as stack:

        def begin(value=0, workers=1):
            made = Session("counter:Counter", workers, PATIENCE)
            stack.callback(made.close)
            made.begin("start", value)
            return made

        yield begin


def ends(pid):
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.02)
    return False


def test_many_sessions_share_a_few_workers(session):
    with ThreadPoolExecutor(12) as pool:
        sessions = list(pool.map(lambda value: session(value, workers=2), range(12)))
        assert list(pool.map(lambda each: each.call("add", 100), sessions)) == [*range(100, 112)]
    assert len({each.pid for each in sessions}) == 2


def test_a_killed_worker_costs_one_episode(session):
    victim, neighbour = session(1), session(10)
    assert neighbour.call("add", 5) == 15
    os.kill(victim.pid, signal.SIGKILL)
    with pytest.raises(EpisodeError, match="died"):
        victim.call("add", 1)
    assert neighbour.call("add", 5) == 20
    victim.begin("start", 2)
    assert victim.call("add", 1) == 3


def test_a_worker_killed_between_episodes_costs_none(session):
    idle = session()
    os.kill(idle.pid, signal.SIGKILL)
    idle.begin("start", 4)
    assert idle.call("add", 1) == 5


def test_an_episode_that_does_not_replay_is_an_error(session):
    first, second = session(), session()
    os.kill(second.call("pid"), signal.SIGKILL)
    first.begin("start", 0)
    with pytest.raises(EpisodeError, match="did not replay"):
        second.call("add", 1)


def test_a_hang_and_a_fault_end_only_their_own_episode(session):
    other, faulty = session(7), session()
    # It makes no other call, since none could be sure to end within so short a time-out.
    hanging = Session("counter:Counter", 1, 0.5)
    with contextlib.closing(hanging), pytest.raises(EpisodeError, match=r"no answer in 0\.5 s"):
        hanging.call("hang")
    with pytest.raises(EpisodeError, match="TypeError"):
        faulty.call("add", "text")
    with pytest.raises(ValueError, match="too small"):
        faulty.begin("start", -1)
    assert other.call("add", 1) == 8


def test_the_last_close_ends_the_worker_and_its_children(session):
    first, second = session(), session()
    worker, child = first.pid, first.call("child")
    first.close()
    assert second.call("pid") == worker
    second.close()
    assert ends(worker) and ends(child)


def test_a_copy_has_its_own_engine_and_a_dropped_session_holds_no_worker(session):
    kept, unused = session(1), Session("counter:Counter", 1, PATIENCE)
    copies = [copy.deepcopy(unused) for _ in range(2)]
    for value, each in enumerate(copies):
        each.begin("start", value)
    assert [each.call("add", 10) for each in copies] == [10, 11]
    del copies, each
    worker = kept.pid
    kept.close()
    assert ends(worker)
