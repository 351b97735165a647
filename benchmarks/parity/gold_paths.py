"""Play the adapters' gold solutions on their real engines.

python -m benchmarks.parity.gold_paths
"""

import json

import gymnasium

import agentgym_roleagent  # noqa: F401


def expert_steps(env: gymnasium.Env, task_id: str) -> int | None:
    """None if the expert does not win."""
    observation, info = env.reset(options={"task_id": task_id})
    expert, steps = env.unwrapped.expert(), 0
    while command := expert(observation, info).command:
        observation, _, terminated, _, info = env.unwrapped.step(command)
        steps += 1
        if terminated:
            break
    return steps if info["success"] else None


def main() -> None:
    with gymnasium.make("RoleAgent-ScienceWorld-v0", split="test", workers=1) as env:
        first = {task.kind: task.id for task in reversed(env.unwrapped.tasks)}
        results = {"scienceworld": {each: expert_steps(env, each) for each in first.values()}}
    with gymnasium.make("RoleAgent-Tau2-v0", split="base", workers=1) as env:
        ids, idle_wins = [task.id for task in env.unwrapped.tasks], 0
        for task_id in ids:
            env.reset(options={"task_id": task_id})
            idle_wins += env.step("done()")[4]["success"]
        wins = sum(expert_steps(env, each) is not None for each in ids)
        results["tau2 telecom solo"] = {"tasks": len(ids), "gold": wins, "nothing": idle_wins}
    for challenge in ("tw-coin_collector", "tw-cooking", "tw-simple", "tw-treasure_hunter"):
        with gymnasium.make("RoleAgent-TextWorld-v0", challenge=challenge, count=3) as env:
            results[challenge] = [expert_steps(env, task.id) for task in env.unwrapped.tasks]
    print(json.dumps(results))


if __name__ == "__main__":
    main()
