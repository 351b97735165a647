import pytest
from helpers import ROOT
from training import RECYCLING, train

pytest.importorskip("torch")

from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.model.tiny import build_tiny
from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler
from agentgym_roleagent.trainers.learning.learner import Learner


@pytest.fixture
def tiny():
    """A fresh tiny model, and its tokenizer."""
    return build_tiny(["go to desk 1, then look at it"], layers=2, width=32, seed=0)


@pytest.fixture
def model(tiny):
    return CausalLM(tiny[0])


@pytest.fixture
def sampler(model, tiny):
    return TransformersSampler(model, tiny[1])


@pytest.fixture
def batches(monkeypatch):
    """The samples of each of the learner's updates."""
    seen, update = [], Learner.update

    def spying(self, samples, *arguments):
        seen.append(samples)
        return update(self, samples, *arguments)

    monkeypatch.setattr(Learner, "update", spying)
    return seen


@pytest.fixture(autouse=True)
def example_env_is_importable(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "envs")


@pytest.fixture(scope="session")
def predicting_model(tmp_path_factory):
    """A model that has begun to learn the example env, and to predict it."""
    out = tmp_path_factory.mktemp("warm")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(ROOT / "envs")
        train(out, RECYCLING, "iterations=0", "warm_start.steps=30", "warm_start.horizon=1")
    return [
        RECYCLING,
        "iterations=1",
        "warm_start.steps=0",
        "rollout.temperature=1.5",
        f"model.name={out / 'model'}",
    ]


@pytest.fixture(scope="session")
def plain_run(predicting_model, tmp_path_factory):
    out = tmp_path_factory.mktemp("plain")
    train(out, *predicting_model)
    return out
