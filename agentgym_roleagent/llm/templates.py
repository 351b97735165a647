"""What a tokenizer's chat template says about the end of the model's turn."""

from collections.abc import Mapping
from typing import Any

import jinja2

_REPLY = "The reply ends here"
# These close one part of a turn, and the token that ends the turn comes after them.
_PART_ENDS = ("<|END_RESPONSE|>", "<|END_TEXT|>", "<|end_message|>")


def end_of_turn(tokenizer: Any, arguments: Mapping[str, Any]) -> int:
    """The token that the template puts after a reply, or else the end-of-sequence token."""
    added = {
        token.content: number
        for number, token in tokenizer.added_tokens_decoder.items()
        if token.content.strip()
    }
    after = _after_a_reply(tokenizer, arguments) if tokenizer.chat_template else ""
    for part_end in _PART_ENDS:
        after = after.removeprefix(part_end)
    longest = max(filter(after.startswith, added), key=len, default="")
    return int(added.get(longest, tokenizer.eos_token_id))


def _after_a_reply(tokenizer: Any, arguments: Mapping[str, Any]) -> str:
    question = {"role": "user", "content": "?"}
    chat = [question, {"role": "assistant", "content": _REPLY}]
    # Some templates write nothing after a reply: their models end it by opening the next turn.
    for messages in (chat, [*chat, question]):
        try:
            text = tokenizer.apply_chat_template(messages, tokenize=False, **arguments)
        except jinja2.TemplateError:
            return ""
        if after := str(text).partition(_REPLY)[2].strip():
            return after
    return ""
