"""The scripted workload of benchmarks/speed/iteration.py, and its models."""

import contextlib
import dataclasses
import inspect
import random
import re
from pathlib import Path
from unittest import mock

import torch
import transformers

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.curriculum import taxonomies
from agentgym_roleagent.envs.factory import make_env
from agentgym_roleagent.llm.batcher import Call
from agentgym_roleagent.llm.local.model import placement, shapes
from agentgym_roleagent.llm.local.model.tiny import build_tiny
from agentgym_roleagent.roles import analyst, forecaster, predictor
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers.environments import stack_for
from agentgym_roleagent.trainers.supervised import demonstrations

_STEPS_OF_A_WIN = 5
SHAPES = {name.partition("/")[2]: sizes for name, sizes in shapes.KNOWN.items()}
SHAPES["toy"] = ("llama", 2048, 64, 128, 2, 4, 2, True, 8192)
# A sixth of SmolLM2-135M's layers and of its vocabulary, with room for a conversation of 50 steps.
SHAPES["small"] = ("llama", 8192, 576, 1536, 5, 9, 3, True, 16384)
# The same sizes, with each family's own kinds of layer.
SHAPES["small-qwen3.5"] = ("qwen3_5_text", 8192, 576, 1536, 4, 9, 3, True, 16384)
SHAPES["small-gemma3"] = ("gemma3_text", 8192, 576, 1536, 6, 9, 3, True, 16384)
_OF_A_FAMILY = {
    "qwen3_5_text": {
        **dict.fromkeys(("head_dim", "linear_key_head_dim", "linear_value_head_dim"), 64),
        **dict.fromkeys(("linear_num_key_heads", "linear_num_value_heads"), 9),
    },
    "gemma3_text": {"head_dim": 64, "sliding_window": 512},
}


def wander(config: Config, episodes: int) -> list[demonstrations.Demonstration]:
    with contextlib.ExitStack() as opened:
        suite, stack = (
            Suite.open(config.env, config.prompt, opened, held_out=False),
            stack_for(config, learning=False),
        )
        player = demonstrations.Demonstrator(
            suite, stack, config.warm_start, config.wia, config.seed
        )
        opened.callback(player.close)
        return player.wander(episodes)


def words_of_the_roles() -> list[str]:
    """Without them, each side question would be spelt out in pieces of words."""
    modules = (analyst, forecaster, predictor, taxonomies)
    return [inspect.getsource(module) for module in modules]


def write_random_model(shape: str, config: Config, folder: Path) -> None:
    """Its tokenizer makes a token of each word and each digit, about as Qwen's does."""
    texts = [*demonstrations.texts(wander(config, 64)), *words_of_the_roles()]
    texts = [re.sub(r"\d", "", text) for text in texts]
    _, tokenizer = build_tiny(texts, layers=1, width=16, seed=0)
    shaped = shapes.config_from(
        SHAPES[shape],
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
        **_OF_A_FAMILY.get(SHAPES[shape][0], {}),
    )
    torch.manual_seed(0)
    with placement.find_device(config.model.device):
        module = transformers.AutoModelForCausalLM.from_config(shaped, dtype=torch.bfloat16)
    module.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def wins_in(group: int, size: int) -> int:
    """Of every four groups, three share half of the wins and one has none."""
    return 0 if group % 4 == 3 else (2 * size + 2 - group % 4) // 3


def script(config: Config, tasks: list, long_wins: bool = False) -> list[list[str]]:
    """Each episode's commands. A win is the expert's after a detour, and a loss wanders."""
    env, rng, episodes = make_env(config.env), random.Random(0), []
    limit, size = config.env["max_episode_steps"], config.rollout.group_size

    def attempt(task, to_win: bool) -> list[str] | None:
        observation, info = env.reset(options={"task_id": task.id})
        expert, commands = env.unwrapped.expert(omniscient=True), []
        detour = rng.randrange(max(limit // 5, 2)) if to_win else limit
        if long_wins:
            detour = max(detour, limit - _STEPS_OF_A_WIN)
        while len(commands) < limit and not info["success"]:
            command = expert(observation, info).command if len(commands) >= detour else None
            options = [c for c in info["admissible_actions"] if not to_win or c.startswith("go ")]
            commands.append(command or rng.choice(options))
            observation, *_, info = env.step(commands[-1])
        return commands if info["success"] == to_win else None

    for group, task in enumerate(tasks):
        own = []
        for member in range(size):
            tries = (attempt(task, member < wins_in(group, size)) for _ in range(1000))
            own.append(next((each for each in tries if each and each not in own), None) or own[-1])
        episodes += own
    return episodes


def reply_length(seed: int, mean: int, spread: float) -> int:
    """Log-normal. In recorded ALFWorld and WebShop replies, `spread` is 0.25 and 0.31."""
    return max(round(mean * random.Random(seed).lognormvariate(-(spread**2) / 2, spread)), 1)


def following(config: Config, episodes: list[list[str]], spread: float = 0.0):
    """Within this block the model samples each reply's tokens, and the env gets the script's.

    Replies have `rollout.max_new_tokens` on average, if the sampler has no stop tokens.
    """
    seed = derive_seed(config.seed, 1)
    commands = {
        derive_seed(derive_seed(seed, "agent", index), call): command
        for index, episode in enumerate(episodes)
        for call, command in enumerate(episode)
    }

    async def scripted(sampler, requests):
        [request] = requests
        length = reply_length(request.seed, request.max_new_tokens, spread)
        asked = dataclasses.replace(request, max_new_tokens=max(length - 1, 1))
        [done] = await Call(sampler, [asked])
        # With a stop token at its end, a reply stays in its conversation as it was sampled.
        stop, free = sampler.template.stops[:1], ((),) * len(done.token_ids)
        return [
            dataclasses.replace(
                done,
                token_ids=done.token_ids + stop,
                logprobs=(*done.logprobs, 0.0),
                allowed=(*free, stop),
                text=f"<action>{commands[request.seed]}</action>",
                finish_reason="stop",
            )
        ]

    return mock.patch("agentgym_roleagent.rollout.local_player.Call", scripted)
