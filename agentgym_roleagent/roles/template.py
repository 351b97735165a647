"""A user's own acting prompt, as text with fields in braces."""

import re

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.roles.situation import Situation, recent_turns

FIELDS = ("task", "observation", "history", "admissible_actions", "guide", "step")

# Other braces, such as JSON's, stay as they are.
_FIELD = re.compile(r"\{(\{[A-Za-z_]\w*\})\}|\{([A-Za-z_]\w*)\}")


def check_template(template: str) -> None:
    names = [name for _, name in _FIELD.findall(template) if name]
    for name in names:
        check_choice("A field of the template (write {{word}} for a plain {word})", name, FIELDS)
    if not names:
        raise ValueError("The template would be the same at every step. Put {observation} in it.")


def fill_template(template: str, situation: Situation, guide: str, history: int) -> str:
    values = {
        "task": situation.task,
        "observation": situation.observation,
        "history": "\n".join(recent_turns(situation, history)),
        "admissible_actions": "\n".join(situation.admissible_actions),
        "guide": guide,
        "step": len(situation.turns) + 1,
    }
    return _FIELD.sub(lambda found: found[1] or str(values[found[2]]), template)
