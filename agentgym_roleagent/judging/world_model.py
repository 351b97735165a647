"""The model behind the judge and the reviser, from the name that a user gives."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentgym_roleagent._storage import build, check_version, reading, write_atomically
from agentgym_roleagent._support import require_extra
from agentgym_roleagent.llm.interfaces import ChatModel, Messages
from agentgym_roleagent.llm.openai_chat import ChatError, OpenAIChat
from agentgym_roleagent.roles.judge import Judge
from agentgym_roleagent.roles.reviser import Reviser

RULES = "rules"
_CARD = "judge.json"
_VERSION = 1


@dataclass(frozen=True, slots=True)
class Card:
    """What `roleagent judge train` leaves beside its model."""

    compact: bool
    task_ids: tuple[str, ...]
    training: dict[str, object]

    def save(self, folder: Path) -> None:
        record = {"compact": self.compact, "training": self.training, "task_ids": self.task_ids}
        write_atomically(folder / _CARD, json.dumps({"version": _VERSION, **record}))


@dataclass
class WorldModel:
    """With no `chat_model`, the rules judge and revise."""

    chat_model: ChatModel | None = None
    compact: bool = False
    trained_on: frozenset[str] = frozenset()
    concurrency: int = 8
    errors: list[str] = field(default_factory=list)

    def roles(self) -> dict[str, Any]:
        """As arguments of `EditAct`."""
        if self.chat_model is None:
            return {}
        return {
            "judge": Judge(self.chat_model, compact=self.compact),
            "reviser": Reviser(self.chat_model, compact=self.compact),
        }

    def chat(self, conversations: Sequence[Messages]) -> Sequence[str]:
        """For long jobs: a request that a server refuses gets "", and is noted in `errors`."""
        chat_model = self.chat_model
        assert chat_model is not None
        if not isinstance(chat_model, OpenAIChat):
            return chat_model.chat(conversations)

        def ask(messages: Messages) -> str:
            try:
                return chat_model.chat([messages])[0]
            except ChatError as error:
                self.errors.append(str(error))
                return ""

        pool = ThreadPoolExecutor(self.concurrency)
        try:
            return list(pool.map(ask, conversations))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)


def load_world_model(
    name: str,
    base_url: str | None = None,
    *,
    key_variable: str = "OPENAI_API_KEY",
    device: str = "auto",
    max_new_tokens: int = 512,
    concurrency: int = 8,
) -> WorldModel:
    """`name` is `rules`, a served model's name, a trained judge's folder, or a local model."""
    if base_url is not None:
        served = OpenAIChat(
            base_url,
            name,
            api_key=os.environ.get(key_variable, ""),
            temperature=0,
            max_tokens=max_new_tokens,
            concurrency=concurrency,
        )
        return WorldModel(served, concurrency=concurrency)
    if name == RULES:
        return WorldModel()
    require_extra("train", "torch", "transformers")
    from agentgym_roleagent.llm.local import load_sampler
    from agentgym_roleagent.llm.transformers_chat import TransformersChat

    card, path = Card(False, (), {}), Path(name, _CARD)
    if path.is_file():
        with reading(path, "a judge's card"):
            card = build(Card, check_version(json.loads(path.read_bytes()), _VERSION), "the file")
        name = str(path.with_name("model"))
    chat = TransformersChat(
        load_sampler(name, device), temperature=0, max_new_tokens=max_new_tokens
    )
    return WorldModel(chat, card.compact, frozenset(card.task_ids))
