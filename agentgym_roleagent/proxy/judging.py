"""EditAct on a completion, before the client sees it."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

from agentgym_roleagent._threads import OwnThread
from agentgym_roleagent.chat.in_words import callable_tools
from agentgym_roleagent.chat.messages import read_message
from agentgym_roleagent.conversation import Conversation, ReplyOptions
from agentgym_roleagent.editing.editor import Editor, Result
from agentgym_roleagent.editing.middleware import ConversationEditor
from agentgym_roleagent.response import tool_schemas

AskAgain = Callable[[list[Any]], Awaitable[dict[str, Any] | None]]
"""Maps messages to another turn of the upstream's, or to None if it gives none."""


class Judging:
    """The roles wait for their model, so each review has a thread, `concurrency` at most."""

    def __init__(self, editor: Editor, concurrency: int) -> None:
        self.report = editor.report
        self._editor = ConversationEditor(editor)
        self._places = asyncio.Semaphore(concurrency)

    async def review(
        self,
        request: Mapping[str, Any],
        turn: dict[str, Any],
        ask_again: AskAgain,
        secrets: list[str],
    ) -> Result[Any]:
        loop = asyncio.get_running_loop()

        async def another(messages: list[Any]) -> dict[str, Any]:
            return await ask_again(messages) or turn

        def agent(messages: list[Any]) -> dict[str, Any]:
            return asyncio.run_coroutine_threadsafe(another(messages), loop).result()

        def job() -> Result[Any]:
            return self._editor.review(
                request["messages"], turn, _allowed_tools(request), agent, secrets
            )

        await self._places.acquire()
        with contextlib.closing(OwnThread()) as thread:
            reviewed = asyncio.wrap_future(thread.submit(job))
            # A thread cannot be cancelled, so it keeps its place even if the client hangs up.
            reviewed.add_done_callback(lambda _: self._places.release())
            result = await asyncio.shield(reviewed)
        # As whole replies, which is how the readers of a record take a proposal apart.
        intervention = dataclasses.replace(
            result.intervention,
            proposed=read_message(turn).text,
            executed=read_message(result.turn).text,
        )
        return dataclasses.replace(result, intervention=intervention)


def tools_in(request: Mapping[str, Any]) -> tool_schemas.Tools:
    return tool_schemas.definitions(request.get("tools") or request.get("functions") or ())


def _allowed_tools(request: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """A client that has demanded certain tools must not be given a call of another."""
    choice = request.get("tool_choice") or request.get("function_call")
    options = ReplyOptions(tool_choice=choice if isinstance(choice, dict) else None)
    return [*callable_tools(Conversation((), [*tools_in(request).values()], options)).values()]
