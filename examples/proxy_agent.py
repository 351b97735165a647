"""An agent on the `openai` client plays ALFWorld through the proxy, which records its episodes.

roleagent proxy --upstream http://127.0.0.1:8000/v1 --out runs/recorded
python examples/proxy_agent.py http://127.0.0.1:8400 MODEL
roleagent report runs/recorded

Nothing here needs this library but the env. The episodes' names and ends are optional: they give
the records their task ids and outcomes, which imitation needs.
"""

import os
import sys
import uuid

import gymnasium
import httpx
import openai

from agentgym_roleagent import wrappers

SYSTEM = "Do the chore. Answer with one of the admissible actions, inside <action></action>."


def play(env: gymnasium.Env, task_id: str, proxy: str, model: str) -> bool:
    episode = f"{proxy}/episodes/{uuid.uuid4()}"
    key = os.environ.get("OPENAI_API_KEY", "none")
    messages, done = [{"role": "system", "content": SYSTEM}], False
    observation, info = env.reset(options={"task_id": task_id})
    with openai.OpenAI(base_url=f"{episode}/v1", api_key=key) as client:
        while not done:
            offered = ", ".join(info["admissible_actions"])
            messages.append({"role": "user", "content": f"{observation}\nAdmissible: {offered}"})
            answer = client.chat.completions.create(model=model, messages=messages)
            messages.append({"role": "assistant", "content": answer.choices[0].message.content})
            observation, _, terminated, truncated, info = env.step(messages[-1]["content"] or "")
            done = terminated or truncated
    ending = {
        "task_id": task_id,
        "task": info["task"],
        "task_set": env.unwrapped.task_set,
        "success": info["success"],
        "truncated": truncated,
        "final_observation": observation,
    }
    headers = {"Authorization": f"Bearer {key}"}
    httpx.post(f"{episode}/end", json=ending, headers=headers).raise_for_status()
    return info["success"]


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    games = {"split": "generated/train", "size": "tiny", "task_types": ["pick_and_place_simple"]}
    house = gymnasium.make("RoleAgent-ALFWorld-v0", **games)
    tasks = house.unwrapped.tasks[:3]
    won = [play(wrappers.ParseReply(house), task.id, *sys.argv[1:]) for task in tasks]
    print(f"Won {sum(won)} of {len(won)}.")
