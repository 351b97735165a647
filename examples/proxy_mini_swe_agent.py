"""mini-swe-agent does three terminal tasks through the proxy, whose judge edits its noisy turns.

roleagent proxy --upstream URL --judge JUDGE --judge-url URL --domain terminal
python examples/proxy_mini_swe_agent.py http://127.0.0.1:8400 MODEL

It needs mini-swe-agent and bubblewrap. Commands have no network, and can change only their folder.
"""

import os
import sys
import uuid

import httpx

os.environ |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "MSWEA_SILENT_STARTUP": "1"}
from minisweagent.agents.default import DefaultAgent
from minisweagent.config import get_config_from_spec
from minisweagent.environments.extra.bubblewrap import BubblewrapEnvironment
from minisweagent.models.litellm_model import LitellmModel

FILES = r"echo keep > notes.txt; touch a.tmp b.tmp; printf 'pear\nfig\npear\n' > fruit.txt"
# Each task, and the command that checks it.
TASKS = {
    "tidy": ("Delete the .tmp files, and keep the rest.", "! ls *.tmp && test -s notes.txt"),
    "count": ("Write how many lines fruit.txt has into count.txt.", "grep -qx 3 count.txt"),
    "sort": ("Sort fruit.txt, and drop repeats.", r"printf 'fig\npear\n' | cmp - fruit.txt"),
}


def solve(task_id: str, proxy: str, name: str) -> bool:
    task, check = TASKS[task_id]
    sandbox = BubblewrapEnvironment()
    sandbox.config.wrapper_args[:0] = ["--unshare-all", "--clearenv", "--die-with-parent"]
    if (ran := sandbox.execute({"command": FILES}))["returncode"]:
        sys.exit(f"bubblewrap does not work here: {ran['output'] or ran['exception_info']}")
    episode, key = f"{proxy}/episodes/{uuid.uuid4()}", os.environ.get("OPENAI_API_KEY", "none")
    model = LitellmModel(
        model_name=f"openai/{name}",
        model_kwargs={"api_base": f"{episode}/v1", "api_key": key},
        cost_tracking="ignore_errors",
    )
    settings = get_config_from_spec("mini.yaml")["agent"] | {"step_limit": 12}
    DefaultAgent(model, sandbox, **settings).run(task)
    success = sandbox.execute({"command": check})["returncode"] == 0
    ending = {"task_id": task_id, "task": task, "task_set": "chores", "success": success}
    headers = {"Authorization": f"Bearer {key}"}
    httpx.post(f"{episode}/end", json=ending, headers=headers).raise_for_status()
    return success


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    print({task_id: solve(task_id, *sys.argv[1:]) for task_id in TASKS})
