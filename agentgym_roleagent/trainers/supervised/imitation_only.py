"""A run with no env: it imitates chats, and saves the model."""

from typing import Any

from agentgym_roleagent.display import Display
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.runs.checkpoints import replace_folder
from agentgym_roleagent.runs.clock import Clock
from agentgym_roleagent.runs.run_folder import RunFolder
from agentgym_roleagent.settings.training import Config
from agentgym_roleagent.trainers import planning
from agentgym_roleagent.trainers.learning.policy import Policy
from agentgym_roleagent.trainers.learning.ranks import Ranks
from agentgym_roleagent.trainers.supervised.chats import load_chats
from agentgym_roleagent.trainers.supervised.warm_start import warm_start


class ImitationOnly:
    def __init__(self, config: Config, folder: RunFolder, display: Display, ranks: Ranks) -> None:
        """Whatever can be refused is refused here, before anything is written."""
        self._config, self._folder, self._display, self._ranks = config, folder, display, ranks
        self._clock = Clock(folder.path)
        planning.refuse_if_too_large(config, ranks.size, None)
        self._chats = load_chats(config.warm_start, Suite({}))
        self._policy = Policy(config, self._chats.texts(), ranks=ranks)

    def run(self, on_iteration: object) -> dict[str, Any] | None:
        config, folder, policy, first = self._config, self._folder, self._policy, self._ranks.first
        if first:
            folder.start_from(0, config)
        policy.rest_sampler()
        log = folder.log_warm_start if first else lambda rows: None
        warm_start(
            policy, Suite({}), [], self._chats, config.warm_start, config.seed, self._display, log
        )
        weights = policy.weights()
        if not first:
            return None
        replace_folder(folder.model, lambda path: policy.save(path, weights))
        losses = folder.warm_start(dict)[-1]
        folder.summarise({**losses, "iterations": 0, "seconds": self._clock.seconds()})
        return folder.summary()
