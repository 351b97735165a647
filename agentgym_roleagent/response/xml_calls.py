"""Calls spelt with a tag for each argument. They look like XML, but nothing in them is escaped."""

import json
import re

from agentgym_roleagent.response.tool_schemas import Call, Tools, typed

# DeepSeek and others put a prefix before `invoke` and `parameter`.
PREFIX = r"(?:\WDSML\W ?|\w{1,20}:)?"
BEGINS = re.compile(
    r"<function=(?P<qwen>[^<>\s]++)>"
    rf'|<(?P<prefix>{PREFIX})invoke name="(?P<invoke>[^<>"]++)">'
    r"|(?P<glm>[\w.-]++)\s*+(?=<arg_key>|\Z)"
)

# Models forget closing tags, so a value also ends where the next argument begins.
_ARGUMENTS = {
    "qwen": r"<parameter=(?P<key>[^<>\s]++)>\n?(?P<value>.*?)"
    r"(?:\n?(?:</parameter>|(?=<parameter=)|</function>)|(?P<cut>\Z))",
    "invoke": rf'<{PREFIX}parameter name="(?P<key>[^<>"]++)"(?: string="(?P<string>\w++)")?>'
    rf"(?P<value>.*?)(?:</{PREFIX}parameter>|(?P<cut>\Z))",
    "glm": r"<arg_key>(?P<key>[^<>]++)</arg_key>\s*+<arg_value>"
    r"(?P<value>.*?)(?:</arg_value>|(?P<cut>\Z))",
}
_ENDINGS = {"qwen": "</function>", "invoke": "invoke>", "glm": "</arg_value>"}


def read(body: str, tools: Tools) -> list[Call]:
    """The call in `body`, which `BEGINS` matches, or none if it is not whole."""
    family, begins = _family(body)
    name, arguments = begins[family], {}
    if body != name and not body.endswith(_ENDINGS[family]):
        return []
    for found in re.finditer(_ARGUMENTS[family], body, re.DOTALL):
        if found["cut"] is not None:
            return []
        key, value = found["key"], found["value"]
        is_text = found.groupdict().get("string") == "true"
        arguments[key] = value if is_text else typed(value, key, tools.get(name, {}))
    return [(name, arguments)]


def write(body: str, call: Call) -> str:
    """Spell `call` as `body` is spelt."""
    family, begins = _family(body)
    name, arguments = call
    texts = {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in arguments.items()
    }
    if family == "glm":
        lines = [f"<arg_key>{k}</arg_key>\n<arg_value>{v}</arg_value>" for k, v in texts.items()]
        return "\n".join([name, *lines])
    if family == "qwen":
        lines = [f"<parameter={key}>\n{text}\n</parameter>" for key, text in texts.items()]
        return "\n".join([f"<function={name}>", *lines, "</function>"])
    prefix, lines = begins["prefix"], []
    for key, text in texts.items():
        is_text = json.dumps(isinstance(arguments[key], str))
        kind = f' string="{is_text}"' if "DSML" in prefix else ""
        lines.append(f'<{prefix}parameter name="{key}"{kind}>{text}</{prefix}parameter>')
    return "\n".join([f'<{prefix}invoke name="{name}">', *lines, f"</{prefix}invoke>"])


def _family(body: str) -> tuple[str, re.Match[str]]:
    begins = BEGINS.match(body)
    assert begins is not None
    return str(begins.lastgroup), begins
