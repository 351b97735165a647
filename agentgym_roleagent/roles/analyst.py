"""The analyst of Agent-In-World: says why an episode failed, and which tasks to practise."""

import re
from collections.abc import Sequence

from agentgym_roleagent.chat.messages import user_turn
from agentgym_roleagent.curriculum.analysis import Candidate, Shortlist
from agentgym_roleagent.curriculum.taxonomies import Taxonomy
from agentgym_roleagent.llm.interfaces import ChatModel
from agentgym_roleagent.response.reasoning import answer_of
from agentgym_roleagent.roles import quoting
from agentgym_roleagent.roles.situation import results_of
from agentgym_roleagent.types import Episode, FailureMode

_MAX_FIELD = 300
_MAX_TASK = 1000
_ELEMENTS = {
    "type": "the one type that fits best",
    "detail": "what went wrong, in a sentence",
    "step": "the number of the step after which it could not recover",
    "lesson": "a short rule that would help in other tasks too",
    "query": "a few words to search for tasks that need the same skill",
}


class Analyst:
    """Asks a chat model about failures; pass it to `Curriculum(analyst=...)`.

    Args:
        chat_model: The `llm.ChatModel` to ask.
        max_characters: The room for an episode's steps in a prompt. In a longer one the
            observations are shortened, and then the middle steps are left out.
    """

    def __init__(self, chat_model: ChatModel, *, max_characters: int = 8000) -> None:
        if not hasattr(chat_model, "chat"):
            raise TypeError(f"chat_model must have a chat method; got {chat_model!r:.80}.")
        self._chat_model = chat_model
        self._max_characters = max_characters

    def analyse(self, episodes: Sequence[Episode], taxonomy: Taxonomy) -> list[FailureMode | None]:
        """Return why each episode failed, or None where the model's reply cannot be read.

        Args:
            episodes: Failed episodes.
            taxonomy: The failure types to choose from, each with its meaning.
        """
        return [
            _read_analysis(reply, episode, taxonomy)
            for episode, reply in zip(episodes, self._analyses(episodes, taxonomy), strict=True)
        ]

    def select(self, shortlists: Sequence[Shortlist]) -> list[list[int] | None]:
        """Return the positions of the candidates worth practising, or None for an unreadable reply.

        Args:
            shortlists: Each holds a failed task, its failure, and the candidates to choose from.
        """
        replies = iter(
            self._ask([_selection_prompt(each) for each in shortlists if each.candidates])
        )
        return [
            _read_selection(next(replies), len(each.candidates)) if each.candidates else []
            for each in shortlists
        ]

    def achieved(self, episode: Episode) -> tuple[str, int] | None:
        """A task that the lost `episode` did complete and the steps that took, for `Hindsight`."""
        [reply] = self._ask([_hindsight_prompt(episode, self._max_characters)])
        task, number = (
            _element("task", reply, _MAX_TASK),
            re.search(r"\d{1,9}", _element("last", reply)),
        )
        steps = int(number[0]) if number else 0
        is_named = _plain(task) not in ("", "none")
        return (task, steps) if is_named and 0 < steps <= len(episode.steps) else None

    def _analyses(self, episodes: Sequence[Episode], taxonomy: Taxonomy) -> list[str]:
        limit = self._max_characters
        return self._ask([_analysis_prompt(each, taxonomy, limit) for each in episodes])

    def _ask(self, prompts: Sequence[str]) -> list[str]:
        # A group often fails in just the same way, and needs asking only once.
        distinct = list(dict.fromkeys(prompts))
        replies = self._chat_model.chat([user_turn(each) for each in distinct]) if distinct else []
        if len(replies) != len(distinct):
            raise ValueError(
                f"The chat model gave {len(replies)} replies to {len(distinct)} prompts."
            )
        answers = dict(zip(distinct, replies, strict=True))
        return [answer_of(answers[prompt]) for prompt in prompts]


def _analysis_prompt(episode: Episode, taxonomy: Taxonomy, max_characters: int) -> str:
    return (
        "An agent failed a task in a text environment. Find the main cause.\n\n"
        f"Task: {quoting.line(episode.task.description, _MAX_TASK)}\n\n"
        f"{episode_trace(episode, max_characters)}\n\n{_request(episode, taxonomy)}"
    )


def _hindsight_prompt(episode: Episode, max_characters: int) -> str:
    return (
        "An agent failed a task in a text environment, but may have done something else.\n\n"
        f"Task: {quoting.line(episode.task.description, _MAX_TASK)}\n\n"
        f"{episode_trace(episode, max_characters)}\n\n"
        "Word a task in the same way, which these steps did complete, and put it inside "
        "<task></task>. Put the number of the step that completed it inside <last></last>. If "
        "they completed nothing, write none for the task."
    )


def analysis_question(episode: Episode, taxonomy: Taxonomy) -> str:
    """The question, to follow what the agent had seen before its last step."""
    command = quoting.line(episode.steps[-1].response.command, _MAX_FIELD) or "(none)"
    return (
        f"\n\nThe agent then took step {len(episode.steps)}, its last: {command}\n"
        f"The result: {quoting.line(episode.final_observation, _MAX_TASK)}\n\n"
        f"It failed the task. Find the main cause. {_request(episode, taxonomy)}"
    )


def _request(episode: Episode, taxonomy: Taxonomy) -> str:
    types = "\n".join(f"{name}: {meaning}" for name, meaning in taxonomy.items())
    ending = "The steps ran out" if episode.truncated else "The episode ended"
    return (
        f"{ending} with a score of {episode.score:g} out of 1.\n\n"
        f"Failure types:\n{types}\n\n"
        "Answer with these five elements:\n"
        + "\n".join(f"<{tag}>{wanted}</{tag}>" for tag, wanted in _ELEMENTS.items())
    )


def episode_trace(episode: Episode, max_characters: int) -> str:
    steps = episode.steps
    turns = [
        (step.response.command + ("" if step.valid else " (rejected)"), result)
        for step, result in zip(steps, results_of(episode), strict=False)
    ]
    return quoting.trace(steps[0].observation if steps else "", turns, max_characters)


def _selection_prompt(shortlist: Shortlist) -> str:
    failure = shortlist.failure
    listing = "\n".join(
        f"{number}. {_describe(candidate)}"
        for number, candidate in enumerate(shortlist.candidates, start=1)
    )
    return (
        f"An agent failed this task: {quoting.line(shortlist.task.description, _MAX_TASK)}\n"
        f"Cause: {failure.type}. {failure.detail}\nLesson: {failure.lesson}\n\n"
        f"Tasks that it could practise next:\n{listing}\n\n"
        "Choose those that need the same skill, or that failed for the same reason. Give their "
        "numbers, separated by commas, inside <tasks></tasks>. If none fits, write none there."
    )


def _describe(candidate: Candidate) -> str:
    task = quoting.line(candidate.task.description, _MAX_FIELD)
    return f"{task} (failed before: {candidate.failure.detail})" if candidate.failure else task


def _read_analysis(reply: str, episode: Episode, taxonomy: Taxonomy) -> FailureMode | None:
    """An analysis needs a known type and a query. A step that does not exist is dropped."""
    types = {_plain(name): name for name in taxonomy}
    type_, query = _element("type", reply), _element("query", reply)
    name = types.get(_plain(type_.partition(":")[0]))
    if name is None or not query:
        return None
    number = re.search(r"\d+", _element("step", reply))
    step = int(number[0]) - 1 if number else -1
    return FailureMode(
        task_id=episode.task.id,
        type=name,
        detail=_element("detail", reply),
        step=step if 0 <= step < len(episode.steps) else None,
        lesson=_element("lesson", reply),
        query=query,
        analyst="model",
    )


def _read_selection(reply: str, candidates: int) -> list[int] | None:
    listed = _element("tasks", reply, 10 * candidates + _MAX_FIELD)
    if _plain(listed) == "none":
        return []
    numbers = {int(number) for number in re.findall(r"\d{1,9}", listed)}
    for first, last in re.findall(r"(\d{1,9}) ?- ?(\d{1,9})", listed):
        numbers.update(range(int(first), min(int(last), candidates)))
    positions = sorted(number - 1 for number in numbers if 1 <= number <= candidates)
    return positions or None


def _element(tag: str, reply: str, limit: int = _MAX_FIELD) -> str:
    """The last one counts, since a model may repeat the instructions before it answers."""
    found = re.findall(rf"<{tag}>((?:(?!<{tag}>).)*?)</{tag}>", reply, re.IGNORECASE | re.DOTALL)
    # Small models also copy an instruction in place of an answer.
    if not found or found[-1] in _ELEMENTS.values():
        return ""
    return quoting.line(found[-1], limit)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", "", name.lower())
