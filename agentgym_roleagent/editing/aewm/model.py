"""`AEWM`."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from agentgym_roleagent.chat.client import OpenAIChat
from agentgym_roleagent.editing.aewm import layout
from agentgym_roleagent.editing.aewm.entries import Reader
from agentgym_roleagent.editing.aewm.prompts import read_prompts
from agentgym_roleagent.llm.meter import count_tokens
from agentgym_roleagent.response import tool_calls, tool_schemas
from agentgym_roleagent.response.actions import find_calls
from agentgym_roleagent.response.reasoning import split_reasoning
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.roles.decision import ChatDecision, Decision
from agentgym_roleagent.roles.judge import verdict_in
from agentgym_roleagent.types import Response

_SEARCH_SAMPLING = {
    "temperature": 1.0,
    "top_p": 0.95,
    "presence_penalty": 1.5,
    "top_k": 20,
    "min_p": 0.0,
    "repetition_penalty": 1.0,
    "enable_thinking": True,
}
_CODE_JUDGE = {"temperature": 1.0, "max_tokens": 8192}
_CODE_REVISER = {"temperature": 1.0, "max_tokens": 32768}
# The judge's and the reviser's fields, from configs/editact/ in AEWM's repository.
_SAMPLING: dict[str, tuple[Mapping[str, Any], Mapping[str, Any]]] = {
    "search": ({**_SEARCH_SAMPLING, "max_tokens": 1024}, {**_SEARCH_SAMPLING, "max_tokens": 10240}),
    "terminal": (_CODE_JUDGE, _CODE_REVISER),
    "software": (_CODE_JUDGE, {**_CODE_REVISER, "tool_choice": "required"}),
}
_TIMEOUT = 1200.0
# The names that the model has for one tool. It may use any, whichever it was offered.
_SAME_TOOL = (
    ("execute_bash", "bash"),
    ("str_replace_editor", "str_replace"),
    ("search_api", "web_search"),
    ("link_summary_tool", "web_extractor"),
)
_KNOWN_TOOLS = frozenset(name for names in _SAME_TOOL for name in names)
_KEPT_CLIENTS = 64


class AEWM:
    """AEWM's published model on a server, with the inputs and sampling of its released code.

    Give its `judge` and `revise` to `EditActMiddleware` or `wrappers.EditAct`.

    Args:
        base_url, model: As for `llm.OpenAIChat`.
        prompts: `search.py`, `terminal.py` or `swe.py` in `aweagent/scaffold/editact/prompts/` of
            a clone of RUCAIBox/Agent-Editing-World-Model. The file is read, and never run.
        **connection: Further arguments of `llm.OpenAIChat`. Its `extra_body` overrides the
            published settings.

    Attributes:
        domain: What those prompts are for: `search`, `terminal` or `software`.
    """

    def __init__(
        self, base_url: str, model: str, prompts: str | os.PathLike[str], **connection: Any
    ) -> None:
        self._prompts = read_prompts(Path(prompts))
        self.domain = self._prompts.domain
        self._searches = self.domain == "search"
        self._stand_in = ("search_api", "query") if self._searches else ("execute_bash", "command")
        self._extra_body = connection.pop("extra_body", None) or {}
        self._connection = {"base_url": base_url, "model": model, "timeout": _TIMEOUT, **connection}
        judging, self._revising = _SAMPLING[self.domain]
        self._judge = self._client(judging)
        self._revisers: dict[str, OpenAIChat] = {}

    def judge(self, decision: Decision) -> str | None:
        """Return the verdict on `decision`, or None if the reply does not give exactly one."""
        selected = decision.selected if isinstance(decision, ChatDecision) else 0
        if self._searches and selected:
            # A search turn is judged whole, with its first call. This leaves that verdict as it is.
            return "exploratory"
        history, turn = Reader(_tools_of(decision), self._stand_in).entries(decision)
        question = layout.judge_question(self._prompts, history, turn, selected)
        return verdict_in(_ask(self._judge, self._prompts.judge_system, question))

    def revise(self, decision: Decision) -> Response | None:
        """Return the turn to take in place of the one that `decision` proposes.

        None asks for another try, and a response without `format_ok` stands for a bad reply.
        """
        own = _tools_of(decision)
        history, turn = Reader(own, self._stand_in).entries(decision)
        question = layout.reviser_question(self._prompts, history, turn)
        offered = self._offered(own)
        reply = _ask(self._reviser(offered), self._prompts.reviser_system, question)
        parts = split_reasoning(reply, finished=not reply.cut_off)
        if not (parts.answer.strip() or reply.cut_off or self._searches):
            return None
        blocks = find_calls(parts.answer, offered)
        calls = [call for block in blocks for call in block.calls]
        command = self._command(calls[0], own) if len(calls) == 1 else None
        if not command:
            return Response(format_ok=False)
        # A server may leave a call within the reasoning, which then comes back with no tags.
        reasoning = parts.reasoning or tool_calls.prose_before(parts.answer, blocks[0])
        return Response(reasoning.strip(), command)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def _client(self, fields: Mapping[str, Any]) -> OpenAIChat:
        return OpenAIChat(**self._connection, extra_body={**fields, **self._extra_body})

    def _reviser(self, offered: tool_schemas.Tools) -> OpenAIChat:
        """A client's fields are fixed, so each set of tools has its own."""
        tools = [{"type": "function", "function": each} for each in offered.values()]
        key = json.dumps(tools)
        if (client := self._revisers.get(key)) is None:
            if len(self._revisers) >= _KEPT_CLIENTS:
                self._revisers.clear()
            client = self._revisers[key] = self._client({**self._revising, "tools": tools})
        return client

    def _offered(self, own: tool_schemas.Tools) -> tool_schemas.Tools:
        """Those of the agent's tools that the model was trained with, or else all of them."""
        if not own:
            name, parameter = self._stand_in
            properties = {parameter: {"type": "string"}}
            schema = {"type": "object", "properties": properties, "required": [parameter]}
            return {name: {"name": name, "parameters": schema}}
        if _KNOWN_TOOLS.isdisjoint(own):
            return own
        return {name: own[name] for name in own if name in _KNOWN_TOOLS or name == "finish"}

    def _command(self, call: tool_schemas.Call, own: tool_schemas.Tools) -> str | None:
        """The call, as the agent would write it."""
        name, arguments = call
        names = next((same for same in _SAME_TOOL if name in same), ())
        if own:
            name = next((each for each in (name, *names) if each in own), name)
            return tool_calls.write_call(name, arguments)
        stand_in, parameter = self._stand_in
        command = arguments.get(parameter)
        return command if stand_in in names and isinstance(command, str) else None


def _tools_of(decision: Decision) -> tool_schemas.Tools:
    definitions = [json.loads(line) for line in decision.tools.split("\n") if line]
    # In the Responses API, a tool's type stands beside its name.
    untyped = [{key: each[key] for key in each if key != "type"} for each in definitions]
    return tool_schemas.definitions(untyped)


def _ask(client: OpenAIChat, system: str, question: str) -> Reply:
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    return count_tokens(client.chat([messages])[0])
