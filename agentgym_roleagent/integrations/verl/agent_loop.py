"""`EnvLoop`."""

import asyncio
import contextlib
import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from verl.experimental.agent_loop.agent_loop import AgentLoopBase, AgentLoopOutput, register

from agentgym_roleagent._support import derive_seed
from agentgym_roleagent._threads import OwnThread
from agentgym_roleagent.episodes import episode_line
from agentgym_roleagent.integrations.verl import tasks
from agentgym_roleagent.integrations.verl.server_sampler import ServerSampler
from agentgym_roleagent.llm.templates.chat_template import ChatTemplate
from agentgym_roleagent.rollout.collector import Collector, Job, warn_of_errors
from agentgym_roleagent.rollout.local_player import Decoding, local_players
from agentgym_roleagent.rollout.loop import Played
from agentgym_roleagent.trainers import environments
from agentgym_roleagent.trainers.samples import joined
from agentgym_roleagent.types import TrainingSample, with_whole_prompts


@register(tasks.NAME)
class EnvLoop(AgentLoopBase):  # type: ignore[misc]
    """verl's agent loop for one episode of the recipe that `roleagent.recipe` names."""

    async def run(self, sampling_params: dict[str, Any], **row: Any) -> list[AgentLoopOutput]:
        """Return a row for each step, or one for each run of steps in a conversation.

        An episode that met an error has none.

        Args:
            sampling_params: For verl's server.
            **row: A row of a file from `write_tasks`.
        """
        arguments = tuple(self.apply_chat_template_kwargs.items())
        context = self.rollout_config.prompt_length + self.rollout_config.response_length
        envs = _envs(*tasks.named_in(self.config), self.tokenizer, arguments, context)
        about = row["extra_info"]
        # A group's episodes face the same world, and so does each evaluation of a task.
        step = None if about["held_out"] else int(row["global_steps"])
        seed = derive_seed(envs.config.seed, about["task_id"], step)
        played, versions = await envs.play(about, seed, self.server_manager, sampling_params)
        if played.episode is None:
            warn_of_errors([f"{about['task_id']}: {played.error}"], 1)
            return []
        return [*_outputs(played, versions)]


class _Envs:
    """verl makes a loop for each episode, so a worker's envs are kept here."""

    def __init__(
        self,
        recipe: str,
        settings: tuple[str, ...],
        tokenizer: Any,
        arguments: tuple[tuple[str, Any], ...],
        context: int,
    ) -> None:
        self.config = tasks.read_recipe(recipe, settings)
        self._template, self._context = ChatTemplate(tokenizer, dict(arguments)), context
        self._resources = contextlib.ExitStack()
        self._suites = environments.open_suites(self.config, self._resources)
        self._tasks = [{task.id: task for task in suite.tasks} for suite in self._suites]
        self._idle: list[list[tuple[Collector, ServerSampler]]] = [[], []]

    async def play(
        self, about: Mapping[str, Any], seed: int, server: Any, parameters: Mapping[str, Any]
    ) -> tuple[Played, dict[str, Any]]:
        held_out = bool(about["held_out"])
        if (task := self._tasks[held_out].get(about["task_id"])) is None:
            raise ValueError(
                f"{about['task_id']!r} is not a task of {self._suites[held_out].name}. Write the "
                "data files again, from this recipe and its settings."
            )
        with contextlib.closing(OwnThread()) as thread:
            idle = self._idle[held_out]
            make = functools.partial(self._new_collector, held_out)
            collector, sampler = (
                idle.pop() if idle else await asyncio.wrap_future(thread.submit(make))
            )
            sampler.begin(server, parameters)
            job = Job(task, seed, seed)
            played = await asyncio.wrap_future(thread.submit(lambda: collector.play_one(job)))
        idle.append((collector, sampler))
        return played, sampler.versions

    def _new_collector(self, held_out: bool) -> tuple[Collector, ServerSampler]:
        sampler = ServerSampler(self._template, self._context)
        stack = environments.stack_for(self.config, learning=not held_out)
        players = local_players(sampler, Decoding.of(self.config))
        return Collector(self._suites[held_out], stack, players, 1), sampler


_envs = functools.cache(_Envs)


def _outputs(played: Played, versions: Mapping[str, Any]) -> Iterator[AgentLoopOutput]:
    episode = played.episode
    assert episode is not None
    # Each token's "advantage" is the number of its step, until the whole group is known.
    turns = [
        TrainingSample(each.prompt_ids, each.token_ids, "pg", 1.0, step, each.logprobs)
        for step, each in enumerate(with_whole_prompts(played.completions))
    ]
    for number, row in enumerate(joined(turns)):
        steps, logprobs = iter(row.advantages), iter(row.sampler_logprobs)
        record = None if number else episode_line(dataclasses.replace(episode, exchanges=()))
        yield AgentLoopOutput(
            prompt_ids=[*row.prompt_ids],
            response_ids=[*row.token_ids],
            response_mask=[*map(int, row.mask)],
            response_logprobs=[next(logprobs) if sampled else 0.0 for sampled in row.mask],
            reward_score=sum(step.reward for step in episode.steps),
            num_turns=2 * len(episode.steps),
            metrics={},
            extra_fields={
                **versions,
                "reward_extra_info": {"success": float(episode.success)},
                "episode": record,
                "token_steps": [next(steps) if sampled else -1 for sampled in row.mask],
            },
        )
