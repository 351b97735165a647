"""The observations that an agent invents when nothing stops it after its action."""

import re

_OBSERVATION = re.compile(
    r"^[-*#> \t]*+(?:observation|tool (?:output|result|response))(?: \d+)?\**:"
    r"|<\|?(?:observation|information|tool_response|tool_result)\|?>|\[TOOL_RESULTS\]",
    re.IGNORECASE | re.MULTILINE,
)


def before_observation(text: str, action_end: int) -> str:
    """`text`, up to the first observation after `action_end`."""
    found = _OBSERVATION.search(text, action_end)
    return text[: found.start()] if found else text
