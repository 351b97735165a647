"""From the name that a user gives to a model that answers. Only a local one imports torch."""

from typing import TYPE_CHECKING, Any

from agentgym_roleagent._support import require_extra
from agentgym_roleagent.llm.interfaces import ChatModel, Sampler
from agentgym_roleagent.llm.openai_chat import OpenAIChat
from agentgym_roleagent.llm.transformers_chat import TransformersChat

if TYPE_CHECKING:
    from agentgym_roleagent.llm.transformers_sampler import TransformersSampler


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
    **connection: Any,
) -> ChatModel:
    """A served model, or a local one. In training, the name `policy` stands for that sampler.

    `connection` has further arguments for `OpenAIChat`.
    """
    if base_url is not None:
        return OpenAIChat(
            base_url, name, temperature=temperature, max_tokens=max_new_tokens, **connection
        )
    if name != "policy" or policy is None:
        policy = load_sampler(name, device, precision, batch_size)
    return TransformersChat(policy, temperature=temperature, max_new_tokens=max_new_tokens)


def load_sampler(
    name: str, device: str = "auto", precision: str = "auto", batch_size: int = 128
) -> "TransformersSampler":
    """A local model that is never trained."""
    require_extra("train", "torch", "transformers")
    from agentgym_roleagent.llm import local, models
    from agentgym_roleagent.llm.transformers_sampler import TransformersSampler

    module, tokenizer = models.load_pretrained(name)
    model = local.place(module, device, precision)
    model.freeze()
    return TransformersSampler(model, tokenizer, batch_size=batch_size)
