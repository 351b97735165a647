"""Reads AEWM's prompts from a clone of its repository. The files are parsed, and never run."""

import ast
import string
from dataclasses import dataclass
from pathlib import Path

_DOMAINS = {"search": "search", "terminal": "terminal", "swe": "software"}
_WHERE = "search.py, terminal.py or swe.py in aweagent/scaffold/editact/prompts/"


@dataclass(frozen=True, slots=True)
class Prompts:
    domain: str
    judge_system: str
    reviser_system: str
    judge_template: str = ""
    """The judge's question, with `{prefix_history}` and `{current_action}`. Search has none."""
    judge_opening: str = ""
    reviser_opening: str = ""
    """Only in search: the sentence before the history."""


def read_prompts(path: Path) -> Prompts:
    if path.stem not in _DOMAINS or not path.is_file():
        raise ValueError(f"AEWM's prompts are {_WHERE} of its repository; got {path}.")
    texts = {
        target.id: text
        for node in _parse(path).body
        if isinstance(node, ast.Assign) and (text := _text(node.value))
        for target in node.targets
        if isinstance(target, ast.Name)
    }

    def named(name: str) -> str:
        if name not in texts:
            raise ValueError(f"{path} does not set {name} to a text.")
        return texts[name]

    domain = _DOMAINS[path.stem]
    systems = named("JUDGE_SYSTEM_PROMPT"), named("REVISION_SYSTEM_PROMPT")
    if domain == "search":
        return Prompts(domain, *systems, "", *_openings(path.resolve().parents[1] / "agent.py"))
    template = named("JUDGE_USER_PROMPT")
    fields = {field for _, field, _, _ in string.Formatter().parse(template) if field is not None}
    if fields != {"prefix_history", "current_action"}:
        raise ValueError(
            f"JUDGE_USER_PROMPT in {path} must have {{prefix_history}} and {{current_action}}, "
            "and no other field."
        )
    return Prompts(domain, *systems, template)


def _openings(agent: Path) -> tuple[str, str]:
    """These two sentences are in the agent's code, as the arms of one conditional expression."""
    for node in ast.walk(_parse(agent)) if agent.is_file() else ():
        if isinstance(node, ast.IfExp):
            judge, reviser = _text(node.body), _text(node.orelse)
            if judge.endswith(".") and reviser.endswith("."):
                return judge, reviser
    raise ValueError(
        f"Two sentences of the search prompts were not found in {agent}. Point at search.py "
        "within a whole clone of AEWM's repository."
    )


def _parse(path: Path) -> ast.Module:
    try:
        return ast.parse(path.read_bytes())
    except (SyntaxError, ValueError) as error:
        raise ValueError(f"{path} cannot be read as Python: {error}") from None


def _text(node: ast.expr) -> str:
    return node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
