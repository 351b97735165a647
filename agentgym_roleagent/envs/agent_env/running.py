"""One call of a user's agent, in a thread of its own, seen as a series of requests."""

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


@dataclass(frozen=True, slots=True)
class Asked:
    request: Request
    answer: Future[Answer] = field(default_factory=Future)


class _HungError(BaseException):
    """Unwinds an agent that took too long."""


class Running:
    def __init__(self, agent: Callable[[str], Any]) -> None:
        self.chat = Chat()
        self._events = queue.SimpleQueue[Asked | Future[Any]]()
        self._lock, self._open = threading.Lock(), True
        self._asked: list[Future[Answer]] = []
        self._endpoint, self._thread = Endpoint(self._answer), OwnThread()
        self._thread.submit(lambda: agent(self._endpoint.url)).add_done_callback(self._events.put)

    def wait(self, timeout: float) -> Asked | Future[Any]:
        """The agent's next request, or else its finished call."""
        with contextlib.suppress(queue.Empty):
            return self._events.get(timeout=timeout)
        place = users_line(self._thread.stack())
        self._thread.interrupt(_HungError)
        self.close()
        raise EpisodeError(
            f"The agent neither asked nor ended in {timeout:g} s (in {place}). If it is only slow, "
            "raise AgentEnv's timeout."
        )

    def close(self) -> None:
        """An agent that is still at work gets an error for each request from now on."""
        with self._lock:
            self._open = False
        for answer in self._asked:
            answer.cancel()
        self._endpoint.close()
        self._thread.close()

    def _answer(self, body: bytes) -> Answer:
        try:
            asked = Asked(self.chat.read(body))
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
