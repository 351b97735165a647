import pytest

pytest.importorskip("torch")

from agentgym_roleagent.llm import models
from agentgym_roleagent.llm.causal_lm import CausalLM
from agentgym_roleagent.llm.transformers_sampler import TransformersSampler


@pytest.fixture
def tiny():
    """A fresh tiny model, and its tokenizer."""
    return models.build_tiny(["go to desk 1, then look at it"], layers=2, width=32, seed=0)


@pytest.fixture
def model(tiny):
    return CausalLM(tiny[0])


@pytest.fixture
def sampler(model, tiny):
    return TransformersSampler(model, tiny[1])
