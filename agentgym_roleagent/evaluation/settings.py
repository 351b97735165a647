"""An evaluation's settings. `roleagent eval --help` describes them."""

import os
import tomllib
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from agentgym_roleagent._storage import reading
from agentgym_roleagent._support import check_choice, key_in
from agentgym_roleagent.editing import MODES
from agentgym_roleagent.envs.alfworld import dataset
from agentgym_roleagent.envs.making import DEFAULT_ID
from agentgym_roleagent.llm.openai_chat import check_base_url
from agentgym_roleagent.roles.actor import STYLES

# Earlier turns that a prompt needs, where two are too few.
_HISTORY = {"RoleAgent-SearchQA-v0": 4, "RoleAgent-ScienceWorld-v0": 10, "RoleAgent-Tau2-v0": 100}
_WITH_A_TEST_SPLIT = {
    f"RoleAgent-{name}-v0" for name in ("WebShop", "SearchQA", "TextWorld", "ScienceWorld", "Tau2")
}


@dataclass(frozen=True, slots=True)
class Settings:
    agent: str
    env: dict[str, object]
    base_url: str | None = None
    tasks: int | None = None
    seed: int = 0
    style: str = "think"
    history: int = 2
    temperature: float = 0.0
    max_new_tokens: int = 512
    restrict_actions: bool = False
    inline_horizon: int | None = None
    """For a model that was trained to predict inline: its WIA horizon, or 0 for the default."""
    judge: str | None = None
    judge_url: str | None = None
    judge_key: str | None = None
    """The name of the environment variable, and never the key."""
    judge_tokens: int = 512
    mode: str = "edit"
    rate: float | None = None
    samples: int = 3
    best_of: int = 1
    judge_off: bool = True

    def __post_init__(self) -> None:
        check_choice("The style", self.style, STYLES)
        check_choice("The mode", self.mode, MODES)
        for url in filter(None, (self.base_url, self.judge_url)):
            check_base_url(url)
        of_a_judge = (self.mode, self.rate, self.samples, self.best_of, self.judge_url)
        if self.judge is None and of_a_judge != ("edit", None, 3, 1, None):
            raise ValueError("--mode, --rate, --samples, --best-of and --judge-url need a --judge.")
        if self.mode in ("reasoning", "action"):
            raise ValueError(
                f"The {self.mode} mode is for agents whose history holds their reasoning, and "
                "these prompts hold only commands. Use the wrapper or the middleware."
            )
        if self.restrict_actions and (self.base_url or self.style == "think"):
            raise ValueError(
                "--restrict-actions needs a local model, and a style other than think."
            )
        asks_again = self.best_of > 1 or self.mode in ("resample", "best")
        if asks_again and not self.temperature and self.agent != "random":
            warnings.warn("At temperature 0, asking again gives the same answer.", stacklevel=1)

    def judges_key(self) -> str:
        """The agent's key goes to no other server."""
        if self.judge_key is None:
            hosts = {urlsplit(url).netloc for url in (self.base_url, self.judge_url) if url}
            return os.environ.get("OPENAI_API_KEY", "") if len(hosts) == 1 else ""
        return key_in(self.judge_key, "--judge-key")

    @property
    def conditions(self) -> tuple[str, ...]:
        if self.judge is None:
            return ("judge-off",)
        return ("judge-off", "judge-on") if self.judge_off else ("judge-on",)


def resolve(agent: str, env: dict[str, Any], **given: Any) -> Settings:
    """What is not given comes from the training run that `agent` names, or else the defaults."""
    if given.get("best_of", 1) > 1:
        given.setdefault("mode", "observe")
    config = Path(agent, "config.toml")
    if "base_url" in given or not config.is_file():
        history = _HISTORY.get(_name(env), 2)
        return Settings(agent, _held_out(env), **{"history": history, **given})
    with reading(config, "a run's config"):
        run = tomllib.loads(config.read_text(encoding="utf-8-sig"))
        inline = run["wia"]["enabled"] and run["wia"]["mode"] == "inline"
        trained = {
            "style": run["prompt"]["style"],
            "history": run["prompt"]["history"],
            "temperature": run["eval"]["temperature"],
            "max_new_tokens": run["rollout"]["max_new_tokens"],
            "restrict_actions": run["rollout"]["restrict_actions"],
            "inline_horizon": run["wia"].get("horizon", 0) if inline else None,
        }
        arguments = {**run["env"], **run["eval"]["env"]}
    if _name(arguments) == DEFAULT_ID and env.get("split") in dataset.SPLITS:
        arguments = {key: value for key, value in arguments.items() if key not in ("size", "games")}
    return Settings(str(Path(agent, "model")), {**arguments, **env}, **{**trained, **given})


def _name(env: dict[str, Any]) -> str:
    return str(env.get("id", DEFAULT_ID)).removeprefix("agentgym_roleagent:")


def _held_out(env: dict[str, Any]) -> dict[str, Any]:
    """An env's own default is its training split."""
    if _name(env) in _WITH_A_TEST_SPLIT and "games" not in env:
        return {"split": "test", **env}
    if _name(env) != DEFAULT_ID or "split" in env:
        return env
    installed = "valid_unseen" in dataset.installed_splits(dataset.default_data_dir())
    official = "data_dir" in env or (installed and not {"size", "games"} & {*env})
    return {**env, "split": "valid_unseen" if official else "generated/test"}
