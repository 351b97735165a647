"""An agent that reads your prompt and answers in JSON, on tiny generated rooms."""

import json

import agentgym_roleagent as ra
from agentgym_roleagent.types import Response


def prompt(situation):
    last = situation.turns[-1][1] if situation.turns else "nothing"
    return [
        {"role": "system", "content": f"{situation.task} Answer in JSON."},
        {"role": "user", "content": f"After {last}: {situation.observation}"},
    ]


def parser(reply):
    """A model may write anything, so a reply with no action is no error."""
    try:
        return Response(command=str(json.loads(reply)["do"]))
    except (ValueError, KeyError, TypeError):
        return Response(format_ok=False)


def writer(response):
    """The parser's inverse. The warm start teaches these replies."""
    return json.dumps({"do": response.command})


if __name__ == "__main__":
    own = {"prompt": prompt, "parser": parser, "writer": writer}
    settings = {"iterations": 2, "rollout.tasks": 8, "eval.tasks": 30}
    ra.train(None, "runs/json", settings=settings, **own)
    # Without the restriction to admissible actions, the model has to write the JSON itself.
    ra.evaluate("runs/json", "runs/json-free", restrict_actions=False, max_new_tokens=24, **own)
