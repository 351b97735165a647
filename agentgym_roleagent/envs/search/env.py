"""`RoleAgent-SearchQA-v0`."""

import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.conversation import ToolCall
from agentgym_roleagent.envs.base import Expert, Following, Outcome, TaskEnv, check_count
from agentgym_roleagent.envs.files.opening import PathLike
from agentgym_roleagent.envs.search import generator, scoring
from agentgym_roleagent.envs.search.passages import Passage, Retriever
from agentgym_roleagent.envs.search.questions import load_questions
from agentgym_roleagent.envs.search.retrievers import is_external, open_retriever
from agentgym_roleagent.response import parse_response
from agentgym_roleagent.response.reply import Reply
from agentgym_roleagent.response.tool_calls import write_call
from agentgym_roleagent.response.tool_replies import response_of
from agentgym_roleagent.types import Response, Task

_COMMAND = re.compile(r"<(search|answer)>((?:(?!</\1>).)*)</\1>", re.IGNORECASE | re.DOTALL)
_TAGS = re.compile(r"<(?=\s*+/?\s*+(?:answer|search|information|action|think|predict))", re.I)
_FORMS = "To search, write <search>query</search>. To answer, write <answer>answer</answer>."
_SEARCH: dict[str, Any] = {
    "name": "search",
    "description": "Find the passages that best match a query.",
    "parameters": {
        "type": "object",
        "properties": {"query": {"type": "string", "description": "What to look for."}},
        "required": ["query"],
    },
}


class SearchQAEnv(TaskEnv):
    """Answer a question by `<search>…</search>` and `<answer>…</answer>`. An exact match pays 1.

    Args:
        questions: A file, a folder of data sets, or a list of those. Without it, generated
            questions about a generated corpus.
        corpus: The file of passages.
        split: Of the generated questions or of a folder. The default is `train` if there is one.
        test_share: Divides a file: about this share of its questions is the split `test`, and the
            rest is `train`.
        retriever: `bm25` (the default), `dense`, `compressed`, the address of a Search-R1
            server, or a `Retriever`.
        encoder: The sentence-transformers model for `dense` and `compressed`.
        prefixes: What the encoder wants before a query and before a passage. E5's are known.
        index: A saved index's folder, which is built from `corpus` if it is not there. Or the
            file of a ready faiss index of `corpus`, such as Search-R1's `e5_Flat.index`.
        top_k: The passages that a search shows. With 0, search is switched off.
        device: Where the encoder runs.
        native_tools: Offer `search` as a tool, through the model's own API or chat template. A
            reply with no call is then the answer.
        render_mode: `ansi` makes `render()` return the latest observation.

    >>> import gymnasium
    >>> env = gymnasium.make("RoleAgent-SearchQA-v0")
    >>> _ = env.reset(seed=0)
    >>> env.step("<answer>Paris</answer>")[1:3]
    (0.0, True)
    """

    domain = "search"
    failure_taxonomy = "search"
    history = 4
    tasks_are_questions = True
    task_sets = ("search/", "generated/search/")
    action_guide = (
        f"Answer the question. {_FORMS} A search shows passages inside <information>. An answer is "
        "final, and should be only a name, a date or a short phrase."
    )
    system_prompt = (
        "Answer the question, and search for whatever you need. A reply with no search is your "
        "final answer, and should be only a name, a date or a short phrase."
    )
    actions_are_tags = True
    measures = ("f1",)

    def __init__(
        self,
        questions: PathLike | Sequence[PathLike] | None = None,
        corpus: PathLike | None = None,
        *,
        split: str | None = None,
        test_share: float | None = None,
        retriever: str | Retriever | None = None,
        encoder: str | None = None,
        prefixes: Sequence[str] | None = None,
        index: PathLike | None = None,
        top_k: int = 3,
        device: str = "cpu",
        native_tools: bool = False,
        render_mode: str | None = None,
    ) -> None:
        if top_k != 0 or top_k is False:
            check_count("top_k", top_k)
        self.tool_schemas = [_SEARCH] if native_tools else []
        self._generated, self._top_k = questions is None, top_k
        if self._generated and (corpus, index, test_share) != (None, None, None):
            raise ValueError(
                "The generated questions have their own corpus and splits; pass questions too."
            )
        if self._generated:
            check_choice("split", split := split or "train", generator.SPLITS)
            self._questions = generator.world().questions[split]
        elif (corpus, index) == (None, None) and not is_external(retriever):
            raise ValueError("questions need a corpus, an index, or a server as the retriever.")
        else:
            self._questions = load_questions(questions, split, test_share)
        method, self._retriever = open_retriever(
            retriever, corpus, index, encoder, prefixes, device
        )
        # Other retrievers batch the queries of many threads.
        self.may_block = not method.endswith("bm25")
        source = "generated/search" if self._generated else "search"
        super().__init__(f"{source}/{self._questions.name}[{method}]", self._questions, render_mode)

    def state_key(self) -> str:
        """The passages seen so far, whatever queries found them."""
        self._running()
        return f"{self._task.id} {sorted(self._seen)}"

    def expert(self, *, seed: int = 0) -> Expert:
        """A player for the question just begun.

        For a generated one, it looks up each name in turn. For a real one, it searches with the
        question, and wins only if the passages hold a golden answer, which it quotes. It leaves
        nothing to chance, so `seed` has no effect.
        """
        self._check_just_reset()
        if not self._generated:
            return Following(self._quoting())
        *names, answer = generator.world().trails[self._task.id]
        searches = [Response(f"I must look up {n}.", self._write("search", n)) for n in names]
        last = Response("The passage says so.", self._write("answer", answer))
        return Following([*searches, last])

    def random_action(self, rng: random.Random) -> str:
        words = re.findall(r"\w+", self._running().observation)
        tag = rng.choice(("search", "search", "answer"))
        return self._write(tag, rng.choice(words))

    def _quoting(self) -> Iterator[Response]:
        yield Response("I must look this up.", self._write("search", self._description))
        golden = self._questions.answers[self._task.id]
        answer = scoring.quoted(golden, self._running().observation.partition(" ")[2]) or "unknown"
        yield Response("The passages say so.", self._write("answer", answer))

    def _write(self, tag: str, text: str) -> str:
        if not self.tool_schemas:
            return f"<{tag}>{text}</{tag}>"
        return write_call("search", {"query": text}) if tag == "search" else text

    def _read(self, action: str) -> tuple[str, str]:
        """Whether it is a search or an answer, and its text, which is "" if it is neither."""
        if found := _COMMAND.fullmatch(parse_response(action).command):
            return found[1].lower(), found[2].strip()
        if not self.tool_schemas:
            return "", ""
        tools = {"search": _SEARCH}
        message = Reply.of(action).read(tools)
        match message.calls:
            case (ToolCall("search", {"query": str(query)}), *_):
                return "search", query.strip()
            case ():
                return "answer", response_of(message, tools).command
        return "", ""

    def _begin(self, task: Task) -> Outcome:
        self._seen: set[Passage] = set()
        return Outcome(f"Question: {task.description}")

    def _act(self, action: str) -> Outcome:
        kind, text = self._read(action)
        if not text:
            forms = "Call search with a query, or answer." if self.tool_schemas else _FORMS
            return self._refusal(f"That was no action. {forms}")
        if kind == "search":
            passages = self._retriever.search(text, self._top_k) if self._top_k else []
            self._seen.update(passages)
            return Outcome(_shown(passages))
        golden = self._questions.answers[self._task.id]
        match = scoring.exact_match(text, golden)
        return Outcome(
            "Your answer is recorded.",
            reward=float(match),
            score=float(match),
            success=match,
            terminated=True,
            measures={"f1": scoring.f1(text, golden)},
        )


def _shown(passages: Sequence[Passage]) -> str:
    """Search-R1's form. Tags in a passage are spoilt, so that quoting one is never an action."""
    lines = [
        f'Doc {number}(Title: "{title}") {text}' if title else f"Doc {number} {text}"
        for number, (_, title, text) in enumerate(passages, start=1)
    ]
    text = _TAGS.sub("&lt;", "\n".join(lines)) or "No passage matches."
    return f"<information>{text}</information>"
