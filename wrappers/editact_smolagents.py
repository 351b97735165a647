"""EditAct as middleware for a smolagents agent, which owns its loop and has a terminal tool.

pip install smolagents openai
python wrappers/editact_smolagents.py http://127.0.0.1:8000/v1 MODEL

The model acts, judges and revises. The terminal has no shell, and stays in a temporary folder.
"""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import smolagents
from smolagents.models import get_tool_json_schema

from agentgym_roleagent import llm, roles
from agentgym_roleagent.editing import EditActMiddleware

PROGRAMS = ("cat", "cp", "ls", "mkdir", "mv", "rm", "touch", "wc")
OPTIONS = ("-a", "-l", "-la", "-p", "-r")


class Terminal(smolagents.Tool):
    name = "terminal"
    description = f"Runs one of {', '.join(PROGRAMS)} in the working folder. There is no shell."
    inputs = {"command": {"type": "string", "description": "Such as: ls -l"}}  # noqa: RUF012
    output_type = "string"

    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder.resolve()

    def forward(self, command: str) -> str:
        program, *arguments = shlex.split(command) or [""]
        if program not in PROGRAMS:
            return f"Refused: only {', '.join(PROGRAMS)} can be run."
        for argument in arguments:
            inside = (self.folder / argument).resolve().is_relative_to(self.folder)
            if argument not in OPTIONS and (argument.startswith("-") or not inside):
                return f"Refused: {argument} is neither an allowed option nor in the folder."
        ran = subprocess.run(
            [program, *arguments],
            cwd=self.folder,
            input="",
            capture_output=True,
            text=True,
            timeout=10,
        )
        return ran.stdout + ran.stderr or "Done."


class Edited(smolagents.Model):
    """Stands where the agent's model stood, so the agent sees only the turns to execute."""

    def __init__(self, model: smolagents.Model, middleware: EditActMiddleware) -> None:
        super().__init__()
        self.model, self.middleware = model, middleware
        self.agent: smolagents.ToolCallingAgent

    def generate(self, messages: list[Any], **options: Any) -> smolagents.ChatMessage:
        proposal = self.model.generate(messages, **options)
        if not proposal.tool_calls:
            # smolagents would find a call in the text, so the judge must see that too.
            with contextlib.suppress(Exception):
                proposal = self.model.parse_tool_calls(proposal)
        tools = [get_tool_json_schema(tool) for tool in options.get("tools_to_call_from") or ()]
        proposed = proposal.dict()
        turn = self.middleware(self.history(), proposed, tools)
        return proposal if turn is proposed else smolagents.ChatMessage.from_dict(turn)

    def history(self) -> list[dict[str, Any]]:
        """smolagents writes past calls into prose, so take them from its memory instead."""
        messages = [{"role": "user", "content": self.agent.task}]
        for step in self.agent.memory.steps:
            if isinstance(step, smolagents.ActionStep) and step.model_output_message:
                messages.append(step.model_output_message.dict())
                messages.append({"role": "tool", "content": step.observations or str(step.error)})
        return messages


def tidy(folder: Path, base_url: str, name: str) -> EditActMiddleware:
    chat = llm.OpenAIChat(base_url=base_url, model=name)
    middleware = EditActMiddleware(roles.Judge(chat), roles.Reviser(chat), domain="terminal")
    key = os.environ.get("OPENAI_API_KEY", "none")
    model = Edited(smolagents.OpenAIModel(name, api_base=base_url, api_key=key), middleware)
    model.agent = smolagents.ToolCallingAgent([Terminal(folder)], model, max_steps=8)
    for file in ("notes.txt", "old.tmp"):
        (folder / file).write_text(file)
    model.agent.run("Delete the .tmp files in the working folder, and keep everything else.")
    return middleware


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    with tempfile.TemporaryDirectory() as temporary:
        print(tidy(Path(temporary), *sys.argv[1:]).report)
