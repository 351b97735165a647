"""Serves ALFWorld over OpenEnv, and plays it from both sides. It needs the `openenv` extra."""

from openenv import GenericEnvClient

import agentgym_roleagent as ra
from agentgym_roleagent.integrations.openenv import RemoteEnv, serve

GAMES = {"id": "RoleAgent-ALFWorld-v0", "split": "generated/test", "size": "tiny"}

if __name__ == "__main__":
    # With its wrappers, the env gives OpenEnv's own client prompts and takes whole replies.
    with (
        serve({**GAMES, "wrappers": [ra.wrappers.wrap]}) as url,
        GenericEnvClient(base_url=url).sync() as client,
    ):
        print(client.reset(seed=0).observation["text"])
        result = client.step({"text": "<think>What do I hold?</think><action>inventory</action>"})
        print(result.metadata["raw_observation"])

    # Any OpenEnv server is a Gymnasium env, to evaluate or to train on.
    with serve(GAMES) as url:
        ra.evaluate("random", "runs/remote", env={"function": RemoteEnv, "url": url}, tasks=8)
