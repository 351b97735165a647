"""From the name that a user gives to a model that answers. Only a local one imports torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from agentgym_roleagent._support import require_extra
from agentgym_roleagent.chat.client import OpenAIChat
from agentgym_roleagent.llm.interfaces import ChatModel, Sampler
from agentgym_roleagent.llm.sampler_chat import SamplerChat

if TYPE_CHECKING:
    from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler


def load_chat_model(
    name: str,
    base_url: str | None = None,
    *,
    temperature: float,
    max_new_tokens: int,
    policy: Sampler | None = None,
    device: str = "auto",
    precision: str = "auto",
    batch_size: int = 128,
    template_arguments: Mapping[str, Any] | None = None,
    **connection: Any,
) -> ChatModel:
    """A served model, or a local one. In training, the name `policy` stands for that sampler.

    `template_arguments` go to the chat template, but the policy keeps its own.
    `connection` has further arguments for `OpenAIChat`.
    """
    if base_url is not None:
        if template_arguments:
            connection["extra_body"] = _with_template_arguments(
                connection.get("extra_body") or {}, template_arguments
            )
        return OpenAIChat(
            base_url, name, temperature=temperature, max_tokens=max_new_tokens, **connection
        )
    if name != "policy" or policy is None:
        policy = load_sampler(
            name, device, precision, batch_size, template_arguments=template_arguments
        )
    return SamplerChat(policy, temperature=temperature, max_new_tokens=max_new_tokens)


def load_sampler(
    name: str,
    device: str = "auto",
    precision: str = "auto",
    batch_size: int = 128,
    *,
    template_arguments: Mapping[str, Any] | None = None,
) -> "TransformersSampler":
    """A local model that is never trained. `template_arguments` go to its chat template."""
    require_extra("train", "torch", "transformers")
    from agentgym_roleagent.llm.local.model import placement, pretrained
    from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler

    module, tokenizer = pretrained.load_pretrained(name)
    model = placement.place(module, device, precision)
    model.freeze()
    return TransformersSampler(
        model, tokenizer, batch_size=batch_size, template_arguments=template_arguments
    )


def _with_template_arguments(
    extra_body: Mapping[str, Any], arguments: Mapping[str, Any]
) -> dict[str, Any]:
    """What `extra_body` itself says comes first, and None there removes the field."""
    own = extra_body.get("chat_template_kwargs", {})
    merged = None if own is None else {**arguments, **own}
    return {**extra_body, "chat_template_kwargs": merged}
