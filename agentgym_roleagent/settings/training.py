"""A run's settings. docs/training.md describes each one."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from agentgym_roleagent._support import check_choice
from agentgym_roleagent.chat.client import check_base_url
from agentgym_roleagent.envs.profile import Profile
from agentgym_roleagent.roles.actor import COMPACT_STYLES
from agentgym_roleagent.roles.decision import DOMAINS
from agentgym_roleagent.roles.template import check_template
from agentgym_roleagent.settings import algorithms
from agentgym_roleagent.settings.base import (
    Count,
    Env,
    Fraction,
    History,
    Name,
    NonNegative,
    OneOrMany,
    OwnFunction,
    Positive,
    Section,
    Whole,
)

Style = Literal["think", "action", "compact", "brief", "raw", "tools"]
_OF_AN_EXPERT = ("slips", "expert")
_OF_AN_ENV = (*_OF_AN_EXPERT, "recorded", "restrict_actions", "horizon")
_WITH_TOOLS = {"style": "tools", "history": "all"}


def _a_pattern(text: str) -> str:
    try:
        return re.compile(text).pattern
    except re.error as error:
        raise ValueError(f"It is not a regular expression: {error}") from None


class ModelConfig(Section):
    name: Name
    device: str = "auto"
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    lora_rank: Whole = 0
    lora_alpha: Positive | None = None
    gradient_checkpointing: bool = False
    compile: Literal["auto"] | bool = "auto"
    template_arguments: dict[str, Any] | None = None
    tiny_layers: Count = 2
    tiny_width: Annotated[int, Field(ge=16, multiple_of=16)] = 128
    tiny_heads: Count = 8
    tiny_key_heads: Count | None = None
    tiny_phrases: Name | None = None
    tiny_shared_words: bool = False
    tiny_vocabulary: Annotated[int, Field(ge=300)] = 2048
    tiny_context: Count = 2048
    tiny_learnt_words: Annotated[Name, AfterValidator(_a_pattern)] | None = None

    @model_validator(mode="after")
    def _check_the_heads(self) -> Self:
        if self.tiny_width % (2 * self.tiny_heads):
            raise ValueError("tiny_width must be a multiple of twice tiny_heads.")
        if self.tiny_heads % (self.tiny_key_heads or 1):
            raise ValueError("tiny_heads must be a multiple of tiny_key_heads.")
        if self.tiny_learnt_words and not self.tiny_phrases:
            raise ValueError("tiny_learnt_words needs tiny_phrases, which makes each word a token.")
        return self


class FewShotTurn(Section):
    user: str
    assistant: str


class PromptOptions(Section):
    """What training and evaluation share."""

    style: Style = "think"
    history: History = 2
    native_tools: bool | None = None
    """In a mix: whether the envs that have tools get the tools style, in place of this one."""
    system: str | None = None
    examples: list[FewShotTurn] | None = None
    template: str | None = None
    spans: Name | None = None
    parser: OwnFunction | None = None
    writer: OwnFunction | None = None


class PromptConfig(PromptOptions):
    function: OwnFunction | None = None

    @property
    def conversation(self) -> bool:
        return self.history == "all"

    @property
    def compact(self) -> bool:
        return self.style in COMPACT_STYLES

    def check_functions(self) -> None:
        for role, function, argument in (
            ("prompt", self.function, "situation"),
            ("parser", self.parser, "reply"),
            ("writer", self.writer, "response"),
        ):
            if function:
                function.check(role, argument)

    def suited_to(self, envs: Sequence[Profile]) -> Self:
        """An outside agent needs the tools style, and an env with tools has it by default."""
        if all(env.writes_requests for env in envs):
            unused = self.model_dump(
                exclude={"style", "history", "native_tools"}, exclude_none=True
            )
            if unused:
                raise ValueError(
                    "An outside agent writes its own prompts and reads the replies, so these "
                    f"would do nothing: {', '.join(unused)}."
                )
        chosen = "style" in self.model_fields_set or self.function or self.template or self.parser
        if all(env.writes_requests or (env.has_tools and not chosen) for env in envs):
            return self.model_copy(update=_WITH_TOOLS)
        if not chosen and any(env.has_tools for env in envs):
            return self.model_copy(update={"native_tools": True})
        return self

    def of_env(self, env: Profile) -> "PromptConfig":
        """Its own, for one env of those that this is `suited_to`."""
        if env.writes_requests:
            return PromptConfig(style="tools")
        return self.model_copy(update=_WITH_TOOLS) if env.has_tools and self.native_tools else self

    @model_validator(mode="before")
    @classmethod
    def _tools_need_a_conversation(cls, settings: Any) -> Any:
        uses_tools = isinstance(settings, dict) and settings.get("style") == "tools"
        return {**settings, "history": "all"} if uses_tools else settings

    @model_validator(mode="after")
    def _check_the_template(self) -> Self:
        if self.template is not None:
            check_template(self.template)
            if self.function:
                raise ValueError("A prompt comes from a function or a template, and not both.")
        return self


class WarmStartConfig(Section):
    steps: Whole = 0
    recorded: str | list[str] | None = None
    chats: Annotated[list[Name], OneOrMany] | None = None
    held_out: Annotated[float, Field(ge=0, lt=1)] | None = None
    expert: dict[str, Any] | None = None
    slips: Annotated[float, Field(ge=0, lt=1)] = 0.0
    episodes: Count = 1000
    batch_size: Count = 32
    learning_rate: Positive = 1e-5
    optimizer: Literal["adamw", "muon"] = "adamw"
    warmup: Whole = 0
    decay: Fraction = 0.0
    restrict_actions: bool = False
    horizon: Whole | None = None

    @model_validator(mode="after")
    def _check_what_it_imitates(self) -> Self:
        given = self.model_dump(exclude_defaults=True)
        for source, of_no_use in (("recorded", _OF_AN_EXPERT), ("chats", _OF_AN_ENV)):
            if given.get(source) and not self.steps:
                raise ValueError(f"{source} would do nothing, since warm_start.steps is 0.")
            if given.get(source) and (unused := [key for key in of_no_use if given.get(key)]):
                raise ValueError(
                    f"{' and '.join(unused)} would do nothing with warm_start.{source}."
                )
        if self.held_out and not self.chats:
            raise ValueError("held_out would do nothing without warm_start.chats.")
        return self


class RolloutConfig(Section):
    tasks: Count = 16
    group_size: Annotated[int, Field(ge=2)] = 8
    rounds: Annotated[int, Field(ge=1, le=100)] = 1
    temperature: Positive = 1.0
    max_new_tokens: Count = 512
    restrict_actions: bool = False
    batch_size: Count = 128
    engine: Literal["transformers", "vllm"] = "transformers"
    vllm_memory: Annotated[float, Field(gt=0, lt=1)] = 0.4
    schedule: OwnFunction | None = None
    record_every: Count = 1
    staleness: Annotated[int, Field(ge=0, le=1)] = 0


class AdvantageConfig(Section):
    gamma: Fraction = 0.95
    episode_weight: NonNegative = 1.0
    state_weight: NonNegative | None = None
    prediction_weight: Positive = 0.1
    divide_by_std: bool = True
    baseline: Literal["episodes", "steps"] = "episodes"
    reward_scale: Positive = 10.0
    invalid_penalty: NonNegative = 0.1
    state_key: Literal["observation", "choices", "state", "finest", "similarity"] = "observation"
    similarity_threshold: Annotated[float, Field(gt=0, le=1)] = 0.9
    levels: Annotated[int, Field(ge=1, le=100)] | None = None
    distance_decay: Annotated[float, Field(gt=0, lt=1)] | None = None
    progress_weight: NonNegative = 0.0
    function: OwnFunction | None = None
    reward: OwnFunction | None = None
    keep_group: OwnFunction | None = None


class WiaConfig(Section):
    enabled: bool = False
    mode: Literal["separate", "inline"] = "separate"
    horizon: Count | None = None
    similarity: Literal["characters", "words", "difflib"] = "characters"
    rescale: bool = True
    audit_rate: Fraction = 0.05
    max_new_tokens: Count = 256
    loss_weight: NonNegative = 0.01

    @property
    def teaches(self) -> bool:
        """Inline predictions are part of the reply, which the policy gradient trains."""
        return self.enabled and self.mode == "separate" and self.loss_weight > 0


class AiwConfig(Section):
    enabled: bool = False
    analyst: Name = "policy"
    encoder: Name = "lexical"
    taxonomy: str | dict[str, str] | None = None
    temperature: NonNegative = 0.5
    max_new_tokens: Count = 256
    fade_in: bool = True
    floor: Annotated[float, Field(gt=0, le=1)] = 0.3
    half_life: Positive = 64.0
    max_share: Fraction | None = None
    shortlist: Count = 32
    capacity: Count = 10_000
    hindsight: NonNegative = 0.0
    achieved: Literal["analyst"] | OwnFunction | None = None
    template_arguments: dict[str, Any] | None = None


class CopeConfig(Section):
    enabled: bool = False
    window: Count = 3
    layout: Literal["turns", "list"] | None = None
    update: Literal["separate", "joint"] = "separate"
    weight: Positive | None = None
    skip_invalid: bool = True
    group_weighting: bool = True

    @property
    def loss_weight(self) -> float:
        return self.weight or (0.01 if self.update == "separate" else 0.1)


class EditActConfig(Section):
    enabled: bool = False
    judge: Name = "rules"
    mode: Literal["edit", "observe"] = "observe"
    base_url: str | None = None
    domain: str | None = None
    template_arguments: dict[str, Any] | None = None
    max_new_tokens: Count = 512
    penalty: NonNegative = 0.5
    bonus: NonNegative = 0.5
    revision_weight: NonNegative = 0.0

    @model_validator(mode="before")
    @classmethod
    def _revisions_need_edits(cls, settings: Any) -> Any:
        teaches = isinstance(settings, dict) and settings.get("revision_weight")
        return {"mode": "edit", **settings} if teaches else settings


class UpdateConfig(Section):
    learning_rate: Positive = 1e-6
    optimizer: Literal["adamw", "muon"] = "adamw"
    warmup: Whole = 0
    decay: Fraction = 0.0
    epochs: Count = 1
    minibatch_size: Count = 256
    microbatch_tokens: Count | None = None
    microbatch_size: Count | None = None
    loss: Literal["clipped", "gspo", "cispo"] = "clipped"
    clip_low: Fraction = 0.2
    clip_high: NonNegative = 0.2
    dual_clip: Annotated[float, Field(gt=1)] = 3.0
    importance_cap: Annotated[float, Field(ge=1)] = 2.0
    kl_weight: NonNegative = 0.01
    entropy_weight: NonNegative = 0.001
    average: Literal["tokens", "replies", "episodes", "constant"] = "tokens"
    max_grad_norm: Positive = 1.0
    weight_decay: NonNegative = 0.01
    policy_loss: OwnFunction | None = None
    objectives: Annotated[list[OwnFunction], OneOrMany] | None = None
    objective_weight: Positive | None = None


class JudgeTraining(Section):
    model: Name
    compact: bool
    steps: Count
    mid_steps: Whole
    batch_size: Count
    microbatch_size: Count
    learning_rate: Positive
    seed: Whole
    device: str


class EvalConfig(Section):
    env: Env = Field(default_factory=dict)
    temperature: NonNegative = 0.0
    tasks: Count | None = None
    every: Count | None = None
    final_repeats: Count = 1


class Config(Section):
    version: Literal[1] = 1
    seed: Whole = 0
    iterations: Whole = 150
    algorithm: Annotated[str, AfterValidator(algorithms.known)] = "gigpo"
    save_every: Count = 10
    parallel: Literal["ddp", "fsdp", "auto"] = "ddp"
    log_to: list[Literal["tensorboard", "wandb"]] = Field(default_factory=list)
    model: ModelConfig
    env: Env = Field(default_factory=dict)
    prompt: PromptConfig = PromptConfig()
    warm_start: WarmStartConfig = WarmStartConfig()
    rollout: RolloutConfig = RolloutConfig()
    advantage: AdvantageConfig = AdvantageConfig()
    wia: WiaConfig = WiaConfig()
    aiw: AiwConfig = AiwConfig()
    cope: CopeConfig = CopeConfig()
    editact: EditActConfig = EditActConfig()
    update: UpdateConfig = UpdateConfig()
    eval: EvalConfig = EvalConfig()

    @property
    def state_weight(self) -> float:
        if self.advantage.state_weight is None:
            return float(algorithms.ALGORITHMS[self.algorithm].compares_states)
        return self.advantage.state_weight

    @property
    def only_imitates(self) -> bool:
        """Whether it has chats, and neither an env nor any RL."""
        return bool(self.warm_start.chats) and not (self.iterations or self.env or self.eval.env)

    @property
    def shards(self) -> bool:
        """Whether several ranks would each hold a slice of the weights."""
        return self.parallel != "ddp" and not self.model.lora_rank

    @model_validator(mode="before")
    @classmethod
    def _add_what_the_methods_imply(cls, settings: dict[str, Any]) -> dict[str, Any]:
        return algorithms.with_implied(settings)

    @model_validator(mode="after")
    def _refuse_contradictions(self) -> Self:
        update = self.update
        if (update.microbatch_size or 0) > update.minibatch_size:
            raise ValueError(
                f"update.microbatch_size ({update.microbatch_size}) cannot be larger than "
                f"update.minibatch_size ({update.minibatch_size})."
            )
        if self.model.lora_alpha and not self.model.lora_rank:
            raise ValueError("model.lora_alpha does nothing without model.lora_rank.")
        if self.model.lora_rank and self.parallel == "fsdp":
            raise ValueError("LoRA leaves little to shard: use parallel='ddp' with it.")
        if self.rollout.restrict_actions and self.rollout.engine == "vllm":
            raise ValueError("rollout.restrict_actions needs rollout.engine='transformers'.")
        if self.rollout.staleness and self.rollout.engine == "vllm":
            raise ValueError("rollout.staleness needs rollout.engine='transformers'.")
        if ":" in self.model.device and self.rollout.engine == "vllm":
            raise ValueError("vLLM takes the first GPU; choose it with CUDA_VISIBLE_DEVICES.")
        if self.editact.model_fields_set and "enabled" not in self.editact.model_fields_set:
            raise ValueError("The editact settings do nothing without editact.enabled=true.")
        if self.editact.mode == "observe" and self.editact.revision_weight:
            raise ValueError("editact.revision_weight does nothing with editact.mode='observe'.")
        if self.editact.base_url is not None:
            check_base_url(self.editact.base_url)
        if self.editact.domain is not None:
            check_choice("editact.domain", self.editact.domain, DOMAINS)
        if self.warm_start.restrict_actions and not self.rollout.restrict_actions:
            raise ValueError(
                "With warm_start.restrict_actions the model never learns which actions are "
                "admissible, so it needs rollout.restrict_actions too."
            )
        if self.aiw.achieved and not self.aiw.hindsight:
            raise ValueError("aiw.achieved does nothing without a weight in aiw.hindsight.")
        if self.aiw.achieved == "analyst" and self.aiw.analyst == "rules":
            raise ValueError("aiw.achieved='analyst' needs a model in aiw.analyst.")
        for key in ("tiny_shared_words", "tiny_learnt_words"):
            if getattr(self.model, key) and (self.model.lora_rank or self.parallel != "ddp"):
                raise ValueError(f"model.{key} needs all weights on each rank, and no LoRA.")
        algorithms.refuse_contradictions(self)
        if self.rollout.restrict_actions and self.prompt.style == "think":
            raise ValueError(
                "rollout.restrict_actions leaves no room for reasoning: set prompt.style to "
                "'action' or 'compact'."
            )
        return self
