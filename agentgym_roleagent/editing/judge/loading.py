"""The model behind the judge and the reviser, from the name that a user gives."""

import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from agentgym_roleagent._storage import from_json, reading, to_json, write_atomically
from agentgym_roleagent._threads import map_in_threads
from agentgym_roleagent.chat.client import ChatError, OpenAIChat
from agentgym_roleagent.conversation import Messages
from agentgym_roleagent.editing.aewm import AEWM
from agentgym_roleagent.llm.interfaces import ChatModel
from agentgym_roleagent.llm.loading import load_chat_model
from agentgym_roleagent.roles.judge import Judge
from agentgym_roleagent.roles.reviser import Reviser

RULES = "rules"
_CARD = "judge.json"
_VERSION = 1
_OF_A_SERVER = ("api_key", "timeout", "retries")


@dataclass(frozen=True, slots=True)
class Card:
    """What `roleagent judge train` leaves beside its model."""

    compact: bool
    task_ids: tuple[str, ...]
    training: dict[str, object]

    def save(self, folder: Path) -> None:
        write_atomically(folder / _CARD, to_json(self, _VERSION))


_BLANK = Card(False, (), {})


@dataclass
class WorldModel:
    """With no `chat_model`, the rules judge and revise."""

    chat_model: ChatModel | None = None
    compact: bool = False
    trained_on: frozenset[str] = frozenset()
    concurrency: int = 8
    errors: list[str] = field(default_factory=list)
    aewm: AEWM | None = None
    """AEWM's published model, which has roles of its own."""

    def roles(self) -> dict[str, Any]:
        """As arguments of `EditAct`."""
        if self.aewm is not None:
            return {"judge": self.aewm.judge, "reviser": self.aewm.revise}
        if self.chat_model is None:
            return {}
        return {
            "judge": Judge(self.chat_model, compact=self.compact),
            "reviser": Reviser(self.chat_model, compact=self.compact),
        }

    def warn_if_trained_on(self, task_ids: Iterable[str]) -> None:
        if seen := self.trained_on.intersection(task_ids):
            warnings.warn(f"The judge was trained on {len(seen)} of these tasks.", stacklevel=1)

    def chat(self, conversations: Sequence[Messages]) -> Sequence[str]:
        """For long jobs: a failed request gets "" and is noted in `errors`, unless all fail."""
        chat_model = self.chat_model
        assert chat_model is not None
        if not isinstance(chat_model, OpenAIChat):
            return chat_model.chat(conversations)

        faults: list[ChatError] = []

        def ask(messages: Messages) -> str:
            try:
                return chat_model.chat([messages])[0]
            except ChatError as error:
                faults.append(error)
                return ""

        answers = map_in_threads(ask, conversations, self.concurrency)
        if len(faults) == len(conversations) > 0 and not any(
            each.of_this_request for each in faults
        ):
            raise faults[0]
        self.errors += map(str, faults)
        return answers


def read_card(name: str) -> tuple[str, Card]:
    """The model to load for `name`, and its card, which is blank unless it is a trained judge."""
    path = Path(name, _CARD)
    if not path.is_file():
        return name, _BLANK
    with reading(path, "a judge's card"):
        card = from_json(Card, path.read_bytes(), _VERSION)
    return str(path.with_name("model")), card


def load_world_model(
    name: str,
    base_url: str | None = None,
    *,
    max_new_tokens: int = 512,
    concurrency: int = 8,
    temperature: float = 0,
    prompts: str | Path | None = None,
    **options: Any,
) -> WorldModel:
    """`name` is `rules`, a trained judge's folder, or a model. See `load_chat_model`.

    With `prompts` it is AEWM's published model, which has its own sampling and token limits.
    """
    if prompts is not None:
        if base_url is None:
            raise ValueError("--judge-prompts is for a served model: give --judge-url.")
        connection = {key: options[key] for key in _OF_A_SERVER if key in options}
        if arguments := options.get("template_arguments"):
            connection["extra_body"] = {"chat_template_kwargs": arguments}
        return WorldModel(aewm=AEWM(base_url, name, prompts, concurrency=concurrency, **connection))
    card = _BLANK
    if base_url is None:
        if name == RULES:
            return WorldModel()
        name, card = read_card(name)
    chat_model = load_chat_model(
        name,
        base_url,
        temperature=temperature,
        max_new_tokens=max_new_tokens,
        concurrency=concurrency,
        **options,
    )
    return WorldModel(chat_model, card.compact, frozenset(card.task_ids), concurrency)
