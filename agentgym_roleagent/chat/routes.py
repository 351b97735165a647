"""Tells by its path which API a request is in."""

from agentgym_roleagent.chat.anthropic import MessagesRequest
from agentgym_roleagent.chat.completions import ChatRequest
from agentgym_roleagent.chat.requests import Request
from agentgym_roleagent.chat.responses import History, ResponsesRequest

ROUTES = ("chat/completions", "responses", "messages")


def route_of(path: str) -> str:
    """`path` is what follows the base URL. Anthropic's clients add a `v1` of their own."""
    return path.strip("/").removeprefix("v1/")


def request_for(route: str, body: bytes, history: History) -> Request:
    if route == "responses":
        return ResponsesRequest(body, history)
    return MessagesRequest(body) if route == "messages" else ChatRequest(body)
