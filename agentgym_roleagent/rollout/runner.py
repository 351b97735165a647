"""Plays one episode at a time, in a wrapped env for each source of a suite."""

import contextlib
import warnings
from collections.abc import Callable
from typing import Any

from agentgym_roleagent._errors import JudgeRefusedError
from agentgym_roleagent._functions import users_line, with_place
from agentgym_roleagent._threads import OwnThread
from agentgym_roleagent.chat.client import ChatError, TooLongError
from agentgym_roleagent.envs.factory import make_env
from agentgym_roleagent.rollout.guard import AbandonedError, EnvFaultError, Guard, Watch
from agentgym_roleagent.rollout.local_player import LocalPlayer
from agentgym_roleagent.rollout.loop import Played, Player, play_episode
from agentgym_roleagent.rollout.stack import Role, Stack
from agentgym_roleagent.rollout.suite import Source, Suite
from agentgym_roleagent.types import Task, TextEnv


class Runner:
    """If anything in an episode may block, its envs are made, stepped and closed in one thread."""

    def __init__(self, suite: Suite, stack: Stack, make_player: Callable[[Source], Player]) -> None:
        self.players = {name: make_player(source) for name, source in suite.sources.items()}
        self.stopped = False
        self._suite, self._stack = suite, stack
        parts: list[Stack | Source | Player] = [stack, *suite.sources.values()]
        parts += self.players.values()
        self._may_block = any(each.may_block for each in parts)
        self._fault: ChatError | None = None
        self._judge_has_answered = False
        self._name, self._step_timeout = "", stack.step_timeout
        self._open()

    async def play(self, task: Task, env_seed: int, player_seed: int) -> Played:
        source = self._suite.source_of(task)
        self._name, self._fault, self._judge_has_answered = source.name, None, False
        self._step_timeout = source.profile.step_timeout or self._stack.step_timeout
        player, start = self.players[source.name], source.start(task, env_seed)
        played = await play_episode(
            self.envs[source.name],
            player,
            start,
            player_seed,
            name=(task, source.task_set),
            after_step=self._check,
        )
        if isinstance(player, LocalPlayer):
            analyse, episode = self._stack.analyse, played.episode
            if analyse and source.prompt.conversation and episode and not episode.success:
                played.analysis = await analyse(player, source, episode)
            played.completions = player.end()
        return played

    def abandon_if_hung(self) -> Played | None:
        """An env that hangs is left behind, with its thread. This gives its episode's result."""
        if self.thread is None or not self._watch.abandon_after(self._step_timeout):
            return None
        place = users_line(self.thread.stack())
        self.thread.interrupt(AbandonedError)
        if isinstance(player := self.players[self._name], LocalPlayer):
            player.end()
        said = f"The env did not answer in {self._step_timeout:g} s (in {place})."
        return Played(error=EnvFaultError(f"{said} If it is only slow, raise env.step_timeout."))

    def seconds_editing(self) -> float:
        if self._stack.judge is None:
            return 0.0
        return float(sum(env.get_wrapper_attr("report").seconds for env in self.envs.values()))

    def replace_envs(self) -> None:
        self.close()
        self._open()

    def close(self) -> None:
        """A thread that is still waiting for something closes its envs when it can."""
        try:
            if self.thread is None:
                return self._opened.close()
            stuck = self.thread.busy
            with contextlib.closing(self.thread):
                closed = self.thread.submit(self._opened.close)
                if not stuck:
                    closed.result()
        except Exception as error:
            warnings.warn(f"Closing an env raised {with_place(error)}", stacklevel=1)

    def _open(self) -> None:
        self.thread = OwnThread() if self._may_block else None
        self._watch, self._opened = Watch(), contextlib.ExitStack()
        try:
            self.envs = (
                self.thread.submit(self._make_envs).result() if self.thread else self._make_envs()
            )
        except BaseException:
            self.close()
            raise

    def _make_envs(self) -> dict[str, TextEnv]:
        envs = {}
        for name, source in self._suite.sources.items():
            env = Guard(self._opened.enter_context(make_env(source.settings)), self._watch)
            envs[name] = self._stack.around(env, source, self.players[name], self._watched)
        return envs

    def _watched(self, role: Role) -> Role:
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
