"""What a server means by a refusal. Their statuses disagree, so it takes their words to tell."""

import json
import re
from collections.abc import Iterator

BAD_REQUEST = (400, 413, 422)
# A wrong key, no credit, no right, or a wrong address or model.
_ALWAYS_LASTING = (401, 402, 403, 404, 405, 410)
# Validation errors repeat the request, whose text says nothing about the fault.
_ECHOES = ("input", "body", "messages", "prompt", "content")


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_TOO_LONG = _any_of(
    # OpenAI, vLLM and many that follow them.
    r"context_length_exceeded|maximum (?:context|prompt) length|reduce the length of the messages",
    r"input tokens exceed|messages\[\d+\]\.content\W+string too long",
    # vLLM. With no limit given, it takes what is left of the context.
    r"than the maximum model length|context length is only|max_tokens must be at least 1, got -",
    # SGLang, llama.cpp, Ollama, LM Studio and Anthropic.
    r"(?:exceeds?|exceeded|longer than|larger than|greater than) (?:[\w']+ ){0,4}"
    r"context (?:length|size|window|limit)",
    r"exceeds the maximum allowed (?:input )?length|exceed_context_size",
    r"context (?:the )?overflows|context (?:length|window) exceeded|reached context length",
    r"\b(?:prompt|input)(?: \(\d+ tokens\))?(?: is)? too long",
    # TGI.
    r"`inputs` tokens \+ `max_new_tokens`|`inputs` must have less than",
    # Gemini.
    r"exceeds the maximum number of tokens",
    # Other hosted services.
    r"range of input length|exceed(?:s|ed)? (?:the )?model(?:'s)? token limit",
    r"too many (?:input )?tokens(?![ ,]+(?:per|please wait))",
    r"exceeds? (?:the )?max(?:imum)?[ _](?:input[ _]|seq[ _])?len",
    r"(?:request entity|payload|content) too large",
)
_ABOUT_CONTENT = _any_of(
    r"content[ _](?:filter|policy|management)|invalid_prompt|moderation|flagged|\bmessages\b"
)
_ABOUT_SETTINGS = _any_of(
    r"(?:unsupported|unknown|unrecognized|invalid|extra)[ _](?:request )?"
    r"(?:param|argument|field|name|model)|unsupported[ _]value|extra_forbidden|extra inputs",
    r"\bmodel\b.{0,80}(?:not found|not exist|not supported|not available|decommissioned)",
    r"model_not_found|no such model|not a valid model|no models? (?:is )?loaded|not support",
    r"\b(?:temperature|top_[pk]|seed|max_(?:completion_|new_)?tokens|reasoning_effort)\b",
    r"""['"`](?:stop|tools)['"`]|tool.choice|chat.template|api.key|credit balance""",
)
_UNSUPPORTED = _any_of(r"unsupported|not support|deprecated")
_NO_CREDIT = _any_of("insufficient_quota")
_OUT_OF_TOKENS = _any_of("max_tokens or model output limit was reached")


def words_of(body: str) -> str:
    """All that an error's `body` says, one text a line, however its JSON is arranged."""
    try:
        return "\n".join(_texts(json.loads(body)))
    except (ValueError, RecursionError):
        return body


def is_too_long(words: str) -> bool:
    """Whether the prompt does not fit the model's context."""
    return bool(_TOO_LONG.search(words))


def is_out_of_tokens(words: str) -> bool:
    """OpenAI refuses a request whose reasoning has used up its limit, though it is only cut off."""
    return bool(_OUT_OF_TOKENS.search(words))


def is_lasting(status: int, words: str) -> bool:
    """Whether every request would be refused so, whatever its messages."""
    if status in _ALWAYS_LASTING or 300 <= status < 400 or _NO_CREDIT.search(words):
        return True
    if status not in (400, 422) or _ABOUT_CONTENT.search(words):
        return False
    return bool(_ABOUT_SETTINGS.search(words))


def is_unsupported(field: str, words: str) -> bool:
    """Whether the model takes no such `field`, or only its default."""
    # Its name is quoted, or is the whole of the error's `param`.
    named = re.search(rf"""(?:^|['"`]){field}(?:$|['"`])""", words, re.MULTILINE)
    return bool(named and _UNSUPPORTED.search(words))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for each in value:
            yield from _texts(each)
    elif isinstance(value, dict):
        yield from _texts([each for key, each in value.items() if key not in _ECHOES])
