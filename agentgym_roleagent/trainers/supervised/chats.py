"""The chats of `warm_start.chats`: those to imitate, those to hold out, and their tokens."""

import collections
import json
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from agentgym_roleagent._support import digest
from agentgym_roleagent.chat.logs import Chat, chat_of_episode, chat_of_messages
from agentgym_roleagent.conversation import Conversation
from agentgym_roleagent.envs.files.opening import as_path
from agentgym_roleagent.envs.files.rows import Row, read_rows
from agentgym_roleagent.envs.splitting import plain_question
from agentgym_roleagent.episodes import gather_episodes
from agentgym_roleagent.llm.templates.chat_template import ChatTemplate, TemplateRefusalError
from agentgym_roleagent.llm.templates.transcript import Transcript
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.training import WarmStartConfig
from agentgym_roleagent.types import UNSCORED, TrainingSample

_HELD_OUT_SHARE, _MOST_HELD_OUT = 0.05, 200


@dataclass(frozen=True, slots=True)
class Chats:
    training: Sequence[Chat] = ()
    held_out: Sequence[Chat] = ()

    def texts(self) -> Iterator[str]:
        return (text for chat in self.training for text in chat.texts())

    def digest(self) -> str:
        """Of those that are imitated."""
        last_turns = (chat.turns[-1] for chat in self.training)
        return digest(*(digest(prompt.text, reply.text) for prompt, reply in last_turns))


def load_chats(settings: WarmStartConfig, evaluated: Suite) -> Chats:
    """The chats of one question stay on one side, and none is of a task that is `evaluated`."""
    if not settings.chats:
        return Chats()
    by_question = collections.defaultdict[str, list[Chat]](list)
    for name in settings.chats:
        found = [chat for chat in _read(as_path(name, "warm_start.chats")) if chat.turns]
        if not found:
            raise ValueError(f"{name} has no turn of an assistant to imitate.")
        for chat in found:
            by_question[plain_question(chat.question)].append(chat)
    tested = {
        plain_question(task.description)
        for source in evaluated.sources.values()
        if source.profile.tasks_are_questions
        for task in source.tasks
    }
    if leaked := sum(len(by_question.pop(each)) for each in tested & {*by_question}):
        warnings.warn(
            f"{leaked} chats ask the question of a held-out task, and are left out.", stacklevel=1
        )
    if not by_question:
        raise ValueError("Every chat in warm_start.chats asks the question of a held-out task.")
    share = _HELD_OUT_SHARE if settings.held_out is None else settings.held_out
    count = min(round(share * len(by_question)), len(by_question) - 1, _MOST_HELD_OUT)
    groups = [by_question[question] for question in sorted(by_question, key=digest)]
    held_out, training = (
        [c for each in side for c in each] for side in (groups[:count], groups[count:])
    )
    return Chats(training, held_out[:_MOST_HELD_OUT])


def _read(path: Path) -> Iterator[Chat]:
    if not path.is_dir():
        for row in read_rows(path, "messages"):
            if row.has("steps") and row.has("version"):
                break
            yield _chat_in(row)
        else:
            return
    for episode in gather_episodes([path]):
        if episode.success or episode.task.kind == UNSCORED:
            try:
                yield chat_of_episode(episode)
            except ValueError as error:
                raise ValueError(f"{path}: {error}.") from None


def _chat_in(row: Row) -> Chat:
    if (messages := row.get("messages")) is None:
        raise row.missing("messages", "messages")
    try:
        return chat_of_messages(_decoded(messages), _decoded(row.get("tools", "functions")))
    except ValueError as error:
        raise row.error(str(error)) from None


def _decoded(value: Any) -> Any:
    """A table's cell holds its JSON as text."""
    return json.loads(value) if isinstance(value, str) else value


def chat_samples(template: ChatTemplate, chat: Chat) -> list[TrainingSample]:
    """One for each turn, with the tokens that the model would be given and would write."""
    samples, transcript = [], Transcript(template)
    logged = own = Conversation()
    for prompt, reply in chat.turns:
        kept = logged.shared_with(prompt)
        earlier = own if kept == len(own) > 0 else prompt.with_messages([*own][:kept])
        logged, own = prompt, earlier.extended(*map(template.as_logged, prompt.since(kept)))
        try:
            prompt_ids = transcript.prompt(own)
        except TemplateRefusalError as error:
            warnings.warn(f"A turn to imitate is left out. {error}", stacklevel=1)
            continue
        reply_ids = template.encode_reply(message := template.as_logged(reply))
        if message.reasoning:
            reply_ids = template.reply_after(prompt_ids, reply_ids)
        transcript.replied(template.decode(reply_ids[:-1]), reply_ids)
        samples.append(TrainingSample(prompt_ids, reply_ids, "ce"))
    return samples
