"""A warm start that is done once, for all the runs of a sweep that would get the same weights."""

import json
from pathlib import Path

import filelock

from agentgym_roleagent._storage import task_digest
from agentgym_roleagent._support import digest
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.runs.checkpoints import replace_folder
from agentgym_roleagent.settings.base import flatten
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers.learning.policy import Policy
from agentgym_roleagent.trainers.supervised.chats import Chats

# Any other setting is taken to matter, so a new one can only cost a further warm start.
_ONLY_FOR_RL = (
    *("algorithm", "iterations", "save_every", "log_to"),
    *("advantage.", "aiw.", "cope.", "editact.", "eval."),
    *(
        f"rollout.{key}"
        for key in ("tasks", "group_size", "rounds", "schedule", "record_every", "staleness")
    ),
)
_OF_THE_UPDATE = ("max_grad_norm", "weight_decay", "microbatch_tokens", "microbatch_size")


class SharedStart:
    """The first run to come does the work, and the others wait for it."""

    def __init__(self, starts: Path, config: Config, suite: Suite, chats: Chats) -> None:
        settings = json.dumps(_what_shapes_it(config), default=str)
        name = digest(settings, task_digest(suite.tasks), chats.digest())
        self._folder = starts / name
        self.model, self._adapter = self._folder / "model", self._folder / "adapter"
        starts.mkdir(parents=True, exist_ok=True)
        self._lock = filelock.FileLock(starts / f"{name}.lock")
        self._lock.acquire()
        self.is_done = self._folder.exists()
        if self.is_done:
            self.close()

    def save(self, policy: Policy) -> None:
        def write(folder: Path) -> None:
            policy.save(folder / self.model.name, policy.weights())
            if policy.adapter:
                policy.adapter.save(folder / self._adapter.name)

        replace_folder(self._folder, write)
        self.close()

    def load_adapter(self, policy: Policy) -> None:
        if policy.adapter:
            policy.adapter.load(self._adapter)

    def close(self) -> None:
        self._lock.release()


def _what_shapes_it(config: Config) -> dict[str, object]:
    settings = config.stored()
    settings["update"] = {key: settings["update"].get(key) for key in _OF_THE_UPDATE}
    if not (config.wia.enabled and config.wia.mode == "inline"):
        settings["wia"] = {"mode": config.wia.mode}
    flat = flatten(settings)
    return {key: flat[key] for key in sorted(flat) if not key.startswith(_ONLY_FOR_RL)}
