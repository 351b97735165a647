"""The scripted workload of benchmarks/iteration.py, and its models."""

import dataclasses
import random
from pathlib import Path

import torch
import transformers

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent.envs.making import make_env
from agentgym_roleagent.llm import models
from agentgym_roleagent.trainers import demonstrations
from agentgym_roleagent.trainers.config import Config
from agentgym_roleagent.trainers.environments import make_stack

SHAPES = {
    "toy": ("llama", 2048, 64, 128, 2, 4, 2),
    "SmolLM2-135M": ("llama", 49_152, 576, 1536, 30, 9, 3),
    "Qwen2.5-1.5B": ("qwen2", 151_936, 1536, 8960, 28, 12, 2),
    "Qwen2.5-3B": ("qwen2", 151_936, 2048, 11_008, 36, 16, 2),
}
_SIZES = ("vocab_size", "hidden_size", "intermediate_size", "num_hidden_layers")
_SIZES += ("num_attention_heads", "num_key_value_heads")


def write_random_model(shape: str, config: Config, folder: Path) -> None:
    """Its tokenizer makes one token of each word of the prompts."""
    with make_stack(config, held_out=False) as env:
        seen = demonstrations.wander(env, env.unwrapped.tasks, 64, config)
    _, tokenizer = models.build_tiny(
        demonstrations.texts(seen, "think"), layers=1, width=16, seed=0
    )
    kind, *sizes = SHAPES[shape]
    shaped = transformers.AutoConfig.for_model(
        kind,
        **dict(zip(_SIZES, sizes, strict=True)),
        max_position_embeddings=8192,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(shaped).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def wins_in(group: int, size: int) -> int:
    """Of every four groups, three share half of the wins and one has none."""
    return 0 if group % 4 == 3 else (2 * size + 2 - group % 4) // 3


def script(config: Config, tasks: list) -> list[list[str]]:
    """Each episode's commands. A win is the expert's after a detour, and a loss wanders."""
    env, rng, episodes = make_env(config.env), random.Random(0), []
    limit, size = config.env["max_episode_steps"], config.rollout.group_size

    def attempt(task, to_win: bool) -> list[str] | None:
        observation, info = env.reset(options={"task_id": task.id})
        expert, commands = env.unwrapped.expert(omniscient=True), []
        detour = rng.randrange(max(limit // 5, 2)) if to_win else limit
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


def follow(sampler, config: Config, episodes: list[list[str]]) -> None:
    """The model samples every token up to the limit, and the env gets the script's command."""
    seed = derive_seed(config.seed, 1)
    commands = {
        derive_seed(derive_seed(seed, "agent", index), call): command
        for index, episode in enumerate(episodes)
        for call, command in enumerate(episode)
    }
    sample, sampler.stops = sampler.sample, set()

    def scripted(requests):
        return [
            dataclasses.replace(done, text=f"<action>{command}</action>", finish_reason="stop")
            if (command := commands.get(request.seed))
            else done
            for request, done in zip(requests, sample(requests), strict=True)
        ]

    sampler.sample = scripted
