"""One call of a user's agent, in a thread of its own, seen as a series of requests."""

import concurrent.futures
import contextlib
import queue
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, Future
from dataclasses import dataclass, field
from typing import Any

from agentgym_roleagent._functions import users_line
from agentgym_roleagent._threads import OwnThread
from agentgym_roleagent.envs.agent_env.endpoint import ENDED, Answer, Endpoint
from agentgym_roleagent.envs.agent_env.requests import Chat, Request
from agentgym_roleagent.envs.base import EpisodeError

_SECONDS_TO_UNWIND = 1.0


@dataclass(frozen=True, slots=True)
class Asked:
    request: Request
    answer: Future[Answer] = field(default_factory=Future)


class _HungError(BaseException):
    """Unwinds an agent that took too long."""


class Running:
    """`timeout` is the longest that the agent's thread may keep anyone waiting."""

    def __init__(self, timeout: float) -> None:
        self.chat, self._timeout = Chat(), timeout
        self._events = queue.SimpleQueue[Asked | Future[Any]]()
        self._lock, self._open, self._hung = threading.Lock(), True, False
        self._asked: list[Future[Answer]] = []
        self._endpoint, self._thread = Endpoint(self._answer), OwnThread()

    def start(self, agent: Callable[[str], Any]) -> None:
        self._thread.submit(lambda: agent(self._endpoint.url)).add_done_callback(self._events.put)

    def wait(self) -> Asked | Future[Any]:
        """The agent's next request, or else its finished call."""
        with contextlib.suppress(queue.Empty):
            return self._events.get(timeout=self._timeout)
        raise self._give_up("The agent neither asked nor ended")

    def alone(self, job: Callable[[], Any]) -> Any:
        """Run `job` in the agent's thread. An agent that is still at work is made to end first."""
        if self._thread.busy:
            self._refuse_requests()
            self._thread.wait(_SECONDS_TO_UNWIND if self._hung else self._timeout)
        if self._thread.busy:
            return job()
        done = self._thread.submit(job)
        if not concurrent.futures.wait([done], self._timeout).done:
            raise self._give_up("A check, a setup or a teardown did not end")
        return done.result()

    def close(self) -> None:
        self._refuse_requests()
        self._thread.close()

    def _give_up(self, what: str) -> EpisodeError:
        place, self._hung = users_line(self._thread.stack()), True
        self._thread.interrupt(_HungError)
        return EpisodeError(
            f"{what} in {self._timeout:g} s (in {place}). If it is only slow, raise AgentEnv's "
            "timeout."
        )

    def _refuse_requests(self) -> None:
        with self._lock:
            self._open = False
        for answer in self._asked:
            answer.cancel()
        self._endpoint.close()

    def _answer(self, route: str, body: bytes) -> Answer:
        try:
            asked = Asked(self.chat.read(route, body))
        except ValueError as error:
            return Answer.refusal(f"The request is refused. {error}")
        with self._lock:
            if not self._open:
                return ENDED
            self._asked.append(asked.answer)
        self._events.put(asked)
        try:
            return asked.answer.result()
        except CancelledError:
            return ENDED
