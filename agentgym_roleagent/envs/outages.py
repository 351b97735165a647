"""Tells a service that could not be reached from an answer that could not be read."""

import socket
import urllib.error

from agentgym_roleagent.chat.client import ChatError
from agentgym_roleagent.envs.base import EpisodeError

_OUTAGES = (EpisodeError, ChatError, ConnectionError, TimeoutError, socket.gaierror)
# By name, since none of these need be installed.
_CLIENTS = ("httpx", "openai", "anthropic", "litellm", "requests", "aiohttp")
_OF_CLIENTS = {
    *("TransportError", "APIConnectionError", "NotFoundError"),
    *("ConnectionError", "Timeout", "ClientConnectionError"),
}
_NOT_THE_REQUESTS_FAULT = (401, 402, 403, 408, 429)


def is_outage(error: BaseException | None) -> bool:
    """Whether a user's function failed for a server's sake, and not for what the agent did."""
    if error is None:
        return False
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_outage, error.exceptions))
    if (status := _status_of(error)) in _NOT_THE_REQUESTS_FAULT or status >= 500:
        return True
    if isinstance(error, _OUTAGES) or (isinstance(error, urllib.error.URLError) and not status):
        return True
    clients = (kind for kind in type(error).__mro__ if kind.__module__.startswith(_CLIENTS))
    if any(kind.__name__ in _OF_CLIENTS for kind in clients):
        return True
    return is_outage(error.__cause__)


def _status_of(error: BaseException) -> int:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status"):
            if isinstance(status := getattr(holder, name, None), int) and status < 600:
                return status
    return 0
