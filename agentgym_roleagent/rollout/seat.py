"""Where one episode at a time is played: a wrapped env for each source of a suite."""

import concurrent.futures
import contextlib
import contextvars
import dataclasses
import functools
import warnings
from collections.abc import Callable
from typing import Any

from agentgym_roleagent._errors import JudgeRefusedError
from agentgym_roleagent._functions import users_line, with_place
from agentgym_roleagent._threads import OwnThread
from agentgym_roleagent.envs.making import make_env
from agentgym_roleagent.llm.openai_chat import ChatError, TooLongError
from agentgym_roleagent.rollout.agent import Agent
from agentgym_roleagent.rollout.exchanges import record_exchanges
from agentgym_roleagent.rollout.guard import AbandonedError, EnvFaultError, Guard, Watch
from agentgym_roleagent.rollout.loop import Played, Player, play_episode
from agentgym_roleagent.rollout.players import AtRandom, Scripted
from agentgym_roleagent.rollout.stack import Stack
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.types import Task, TextEnv

_SECONDS_BETWEEN_LOOKS = 0.5


class Seat:
    """Its envs are made, stepped and closed in one thread. `player` also serves the wrappers."""

    def __init__(self, suite: Suite, stack: Stack, player: Player) -> None:
        self.player = player
        self.stopped = False
        self._suite, self._stack = suite, stack
        self._fault: ChatError | None = None
        self._judge_has_answered = False
        self._open()

    def play(self, task: Task, env_seed: int, player_seed: int) -> Played:
        source, self._fault = self._suite.source_of(task), None
        self._judge_has_answered = False
        env, start = self.envs[source.name], source.start(task, env_seed)
        episode = functools.partial(play_episode, env, self.player, start, player_seed, self._check)
        # The context holds the player's line to the batcher.
        job = self._thread.submit(functools.partial(contextvars.copy_context().run, episode))
        played = self._wait(job, source.profile.step_timeout or self._stack.step_timeout)
        if isinstance(self.player, Agent):
            if self._stack.analyse and played.episode and not played.episode.success:
                played.analysis = self._stack.analyse(self.player, source, played.episode)
            self.player.end()
        if isinstance(played.error, EnvFaultError) and not self.stopped:
            self._close_thread()
            self._open()
        if played.episode is not None:
            # The env may have said more of the task than its list does.
            named = dataclasses.replace(task, description=played.episode.task.description)
            reads_prompts = not isinstance(self.player, Scripted | AtRandom)
            played.episode = dataclasses.replace(
                played.episode,
                task=named,
                task_set=source.task_set,
                outgrown=played.outgrown,
                exchanges=record_exchanges(played.turns) if reads_prompts else (),
            )
        return played

    def seconds_editing(self) -> float:
        if self._stack.judge is None:
            return 0.0
        return float(sum(env.get_wrapper_attr("report").seconds for env in self.envs.values()))

    def close(self) -> None:
        self.stopped = True
        self._close_thread()

    def _open(self) -> None:
        self._thread, self._watch, self._opened = OwnThread(), Watch(), contextlib.ExitStack()
        try:
            self.envs = self._thread.submit(self._make_envs).result()
        except BaseException:
            self._close_thread()
            raise

    def _make_envs(self) -> dict[str, TextEnv]:
        roles = {name: self._watched(role) for name, role in self._stack.roles(self.player).items()}
        envs = {}
        for name, source in self._suite.sources.items():
            env = Guard(self._opened.enter_context(make_env(source.settings)), self._watch)
            envs[name] = self._stack.around(env, self.player, roles)
        return envs

    def _close_thread(self) -> None:
        """A thread that is still waiting for something closes its envs when it can."""
        stuck = self._thread.busy
        closed = self._thread.submit(self._opened.close)
        with contextlib.closing(self._thread):
            if not stuck and (error := closed.exception()):
                warnings.warn(f"Closing an env raised {with_place(error)}", stacklevel=1)

    def _wait(self, job: concurrent.futures.Future[Played], limit: float) -> Played:
        """An env that hangs is left behind, with its thread."""
        while not concurrent.futures.wait([job], min(limit, _SECONDS_BETWEEN_LOOKS)).done:
            if self._watch.abandon_after(limit):
                place = users_line(self._thread.stack())
                self._thread.interrupt(AbandonedError)
                return Played(
                    error=EnvFaultError(
                        f"The env did not answer in {limit:g} s (in {place}). If it "
                        "is only slow, raise env.step_timeout."
                    )
                )
        return job.result()

    def _watched(self, role: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """An episode whose judge could not be reached was not played with that judge."""

        def watched(decision: Any) -> Any:
            try:
                answer = role(decision)
            except ChatError as error:
                # To leave out an episode that outgrew its judge would leave out the long ones.
                if not (isinstance(error, TooLongError) and self._judge_has_answered):
                    self._fault = error
                raise
            self._judge_has_answered = True
            return answer

        return watched

    def _check(self) -> None:
        if self.stopped:
            raise ChatError("Stopped.")
        if self._fault and self._fault.lasting:
            raise JudgeRefusedError(
                f"The judge's server refuses every request: {self._fault}. Check its address, its "
                "key, and the model in --judge or editact.judge.",
                "editact.judge",
            )
        if self._fault:
            raise ChatError(f"The judge failed: {self._fault}")
