"""Calls spelt `name({"a": 1})` or `name(a=1)`: alone, one a line, or in a list. None is run."""

import ast
import contextlib
import json
import re
import warnings

from agentgym_roleagent.response.tool_schemas import Call, Tools, checked_call

BEGINS = re.compile(r"(?P<list>\[\s*+)?(?P<name>[\w.-]++)\s*+\(")

# Python's parser is not linear in the length of a line.
_LONGEST = 50_000


def read(body: str, tools: Tools) -> list[Call]:
    """Raises if `body`, which `BEGINS` matches, holds anything but calls with literal values."""
    begins = BEGINS.match(body)
    assert begins is not None
    if not begins["list"] and body.endswith(")"):
        with contextlib.suppress(ValueError):
            return [checked_call(begins["name"], body[begins.end() : -1].strip())]
    if len(body) > _LONGEST:
        return []
    # A tool's name may hold a hyphen, which Python would read as a minus.
    source = body[: begins.start("name")] + "first" + body[begins.end("name") :]
    with warnings.catch_warnings(action="ignore"):
        statements = ast.parse(source).body
    nodes = [each.value if isinstance(each, ast.Expr) else each for each in statements]
    if len(nodes) == 1 and isinstance(nodes[0], ast.List):
        nodes = [*nodes[0].elts]
    (_, arguments), *others = map(_call, nodes)
    return [(begins["name"], arguments), *others]


def write(body: str, call: Call) -> str:
    """Spell `call` as `body` is spelt."""
    name, arguments = call
    takes_json = body.partition("(")[2].lstrip().startswith("{")
    if takes_json or not all(map(str.isidentifier, arguments)):
        return f"{name}({json.dumps(arguments, ensure_ascii=False)})"
    keywords = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    return f"[{name}({keywords})]" if body.startswith("[") else f"{name}({keywords})"


def _call(node: ast.AST) -> Call:
    if not isinstance(node, ast.Call) or node.args or not isinstance(node.func, ast.Name):
        raise ValueError("Only a name with keyword arguments is a call.")
    values = {each.arg: ast.literal_eval(_JsonWords().visit(each.value)) for each in node.keywords}
    if None in values:
        raise ValueError("Each argument needs its name.")
    return checked_call(node.func.id, json.dumps(values))


class _JsonWords(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(json.loads(node.id)) if node.id in ("true", "false", "null") else node
