"""docs/deploying.md, command by command, with a tiny model and a real server."""

import json
import re
import shlex
import shutil
import subprocess
import sys

import openai
import pytest
from helpers import ROOT, roleagent
from server import transformers_serving

from agentgym_roleagent.episodes import read_episodes

pytestmark = [pytest.mark.extras, pytest.mark.filterwarnings("ignore:.*chats ask the question")]

SMALL = ["model.name=tiny", "model.tiny_width=64", "model.lora_rank=0", "iterations=1"]
SMALL += ["warm_start.steps=150", "warm_start.batch_size=8", "eval.tasks=12"]


def command(start):
    page = (ROOT / "docs/deploying.md").read_text()
    return shlex.split(re.search(rf"^    ({start}.*)$", page, re.M)[1])


def test_from_logs_to_a_server(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "examples/text_to_sql", tmp_path / "work"))
    monkeypatch.syspath_prepend(tmp_path / "work")
    subprocess.run([sys.executable, *command("python make_data")[1:]], check=True)
    roleagent(*command("roleagent train")[1:], *SMALL)
    roleagent(*command("roleagent export")[1:])
    with transformers_serving(command("transformers serve")[2]) as url:
        evaluation = command("roleagent eval sql-agent")[1:]
        evaluation[evaluation.index("--base-url") + 1] = url
        roleagent(*evaluation, "--tasks", 12)
        local = [*read_episodes("runs/sql/episodes/eval-00001.jsonl")]
        prompt = local[0].conversations()[0]
        reply = openai.OpenAI(base_url=url, api_key="-").chat.completions.create(
            model="sql-agent", messages=[each.as_dict() for each in prompt], tools=prompt.tools
        )
    [call] = reply.choices[0].message.tool_calls
    assert json.loads(call.function.arguments)["sql"].startswith("SELECT COUNT(*) FROM orders")

    def commands(episodes):
        return {each.task.id: [step.response.command for step in each.steps] for each in episodes}

    assert commands(read_episodes("runs/served/episodes/judge-off.jsonl")) == commands(local)
