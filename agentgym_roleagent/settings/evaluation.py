"""An evaluation's settings. `roleagent eval --help` describes them."""

import os
import warnings
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from agentgym_roleagent._support import check_choice, key_in
from agentgym_roleagent.chat.client import check_base_url
from agentgym_roleagent.editing import MODES
from agentgym_roleagent.envs.profile import Profile
from agentgym_roleagent.settings.base import (
    Count,
    Env,
    NonNegative,
    OneOrMany,
    OwnFunction,
    Positive,
    Section,
    Whole,
)
from agentgym_roleagent.settings.training import PromptConfig, PromptOptions

_MAX_NEW_TOKENS = 512


class Resources(Section):
    """What is not stored, and so may change when an evaluation is resumed."""

    concurrency: Count | None = None
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    timeout: Positive = 120.0
    retries: Whole = 4


class Settings(PromptOptions):
    agent: str
    function: OwnFunction | None = None
    """The agent, if it is a user's function, or else the `chat` method of a user's model."""
    chats: bool = False
    env: Env
    base_url: str | None = None
    tasks: Count | None = None
    repeats: Count = 1
    seed: int = 0
    send_seed: bool = False
    """Only if a seed was asked for, since some servers refuse the field."""
    prompt: OwnFunction | None = None
    temperature: NonNegative = 0.0
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    stop: Annotated[list[str], OneOrMany] | None = None
    extra_body: dict[str, Any] | None = None
    max_new_tokens: Count = _MAX_NEW_TOKENS
    template_arguments: dict[str, Any] | None = None
    restrict_actions: bool = False
    inline_horizon: Whole | None = None
    """For a model that was trained to predict inline: its WIA horizon, or 0 for the default."""
    judge: str | None = None
    judge_url: str | None = None
    judge_key: str | None = None
    """The name of the environment variable, and never the key."""
    judge_prompts: str | None = None
    judge_tokens: Count = 512
    judge_template_arguments: dict[str, Any] | None = None
    mode: str = "edit"
    rate: float | None = None
    samples: Count = 3
    best_of: Count = 1
    judge_off: bool = True

    @property
    def conditions(self) -> tuple[str, ...]:
        if self.judge is None:
            return ("judge-off",)
        return ("judge-off", "judge-on") if self.judge_off else ("judge-on",)

    @property
    def prompting(self) -> PromptConfig:
        shared = self.model_dump(include={*PromptOptions.model_fields}, exclude_unset=True)
        return PromptConfig.read({**shared, "function": self.prompt})

    def suited_to(self, envs: Sequence[Profile]) -> Self:
        prompt = self.prompting.suited_to(envs)
        return self.model_copy(
            update=prompt.model_dump(include={"style", "history", "native_tools"})
        )

    def judges_key(self) -> str:
        """The agent's key goes to no other server."""
        if self.judge_key is None:
            servers = {urlsplit(url)[:2] for url in (self.base_url, self.judge_url) if url}
            # A user's own agent may well use that key, on a server that is not known here.
            is_the_only_one = len(servers) == 1 and self.function is None
            return os.environ.get("OPENAI_API_KEY", "") if is_the_only_one else ""
        return key_in(self.judge_key, "--judge-key")

    def warn_of_equal_answers(self) -> None:
        asks_again = max(self.best_of, self.repeats) > 1 or self.mode in ("resample", "best")
        is_a_model = self.function is None and self.agent != "random"
        if asks_again and is_a_model and not self.temperature:
            warnings.warn("At temperature 0, asking again gives the same answer.", stacklevel=1)

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        check_choice("The mode", self.mode, MODES)
        for url in filter(None, (self.base_url, self.judge_url)):
            check_base_url(url)
        of_a_judge = (self.mode, self.rate, self.samples, self.best_of, self.judge_url)
        if self.judge is None and of_a_judge != ("edit", None, 3, 1, None):
            raise ValueError(
                "--mode, --rate, --samples, --best-of and --judge-url need a --judge. To play each "
                "task several times, use --repeats."
            )
        if self.judge_prompts and not self.judge_url:
            raise ValueError("--judge-prompts is for a served model: give --judge and --judge-url.")
        if self.mode in ("reasoning", "action") and self.history != "all":
            raise ValueError(
                f"The {self.mode} mode is for agents whose history holds their reasoning, and "
                "these prompts hold only commands. Add --history all."
            )
        if self.restrict_actions and (self.base_url or self.function or self.style == "think"):
            raise ValueError(
                "--restrict-actions needs a local model, and a style other than think."
            )
        if self.base_url is None and (self.top_p or self.stop or self.extra_body):
            raise ValueError("--top-p, --stop and --extra-body are for a server: give --base-url.")
        if self.function and (
            self.base_url
            or self.template_arguments
            or self.temperature
            or self.max_new_tokens != _MAX_NEW_TOKENS
        ):
            raise ValueError(
                "base_url, temperature, max_new_tokens and template_arguments are for a model that "
                "is given by name. Your own agent chooses them itself."
            )
        return self
