"""What hindsight teaches the policy, and what it leaves alone."""

import json

import pytest
import torch
import transformers
from outside import Parity
from training import episodes, train, weights

import agentgym_roleagent as ra
from agentgym_roleagent.llm.local.model import tiny
from agentgym_roleagent.settings.algorithms import ALGORITHMS
from agentgym_roleagent.settings.training import UpdateConfig
from agentgym_roleagent.trainers.learning.optimizer import Optimizer
from agentgym_roleagent.trainers.learning.ranks import ALONE

SHORT = [
    "rooms-zero",
    "iterations=1",
    "model.tiny_layers=1",
    "env.games=60",
    "env.max_episode_steps=60",
    "rollout.tasks=4",
    "rollout.record_every=1",
    "eval.tasks=4",
    "eval.env.max_episode_steps=4",
]
pytestmark = pytest.mark.filterwarnings("ignore:WIA has little", "ignore:A new model cannot")


@pytest.fixture(autouse=True)
def few_words(monkeypatch):
    monkeypatch.setattr("agentgym_roleagent.trainers.trainer._VOCABULARY_EPISODES", 40)


def test_it_learns_from_nothing(tmp_path, monkeypatch):
    monkeypatch.delattr(ra.envs.alfworld.ALFWorldEnv, "expert")
    simple = ["rooms-zero", "env.task_types=pick_and_place_simple", "iterations=20"]
    # With no advantage, nothing but hindsight can teach it.
    simple += ["advantage.episode_weight=0", "advantage.state_weight=0", "eval.tasks=60"]
    summary, _ = train(tmp_path, *simple, "rollout.tasks=24", "eval.every=20")
    assert summary["success_after"] > summary["success_before"] + 0.25


@pytest.mark.parametrize("history", ["all", "2"])
def test_it_is_cross_entropy_on_the_other_tasks_prompts_and_no_more(tmp_path, batches, history):
    settings = [*SHORT, f"prompt.history={history}"]
    _, [plain] = train(tmp_path / "off", *settings, "aiw.hindsight=0")
    _, [row] = train(tmp_path / "on", *settings)
    without, within = batches
    assert [each for each in within if each.loss == "pg"] == without
    assert row["success"] == plain["success"] and weights(tmp_path / "on") != weights(
        tmp_path / "off"
    )

    played = episodes(tmp_path / "on")
    wins = [win for each in played for win in each.relabelled()]
    assert len(wins) == row["hindsight_episodes"] > 0
    tasks = tuple(each.task.description for each in (*wins, *played) if each.success)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path / "on/model")
    taught = [each for each in within if each.loss == "ce"]
    assert taught and all(tokenizer.decode(each.prompt_ids).startswith(tasks) for each in taught)
    for each in taught:
        assert all(
            len(own) > 1 and t in own for t, own in zip(each.scored, each.allowed, strict=True)
        )
    assert not any(each.hindsight for each in episodes(tmp_path / "on", "eval-00001"))


@pytest.mark.parametrize(
    "settings",
    [
        *(f"algorithm={name}" for name in ALGORITHMS),
        "algorithm=cope cope.update=joint",
        "editact.enabled=true editact.mode=edit",
    ],
)
def test_it_works_with_every_method(tmp_path, settings):
    rest = ["aiw.analyst=rules", "wia.max_new_tokens=2", "wia.audit_rate=0"]
    _, [row] = train(tmp_path, *SHORT, *rest, *settings.split())
    assert row["hindsight_samples"] and row["hindsight_loss"] > 0


def test_a_run_with_it_resumes_exactly(tmp_path):
    whole = [*SHORT, "iterations=3"]

    def stop(metrics):
        if metrics["iteration"] == 2:
            raise KeyboardInterrupt

    train(tmp_path / "whole", *whole)
    with pytest.raises(KeyboardInterrupt):
        ra.train(tmp_path / "whole/config.toml", tmp_path / "parts", on_iteration=stop, quiet=True)
    train(tmp_path / "parts", "--resume")
    assert weights(tmp_path / "parts") == weights(tmp_path / "whole")
    states = (each / "checkpoints/00003/hindsight.json" for each in tmp_path.iterdir())
    assert len({each.read_text() for each in states}) == 1


@pytest.mark.filterwarnings("ignore:Most replies were cut off")
@pytest.mark.parametrize("achieved", [lambda episode: ("Say anything.", 1), "analyst"])
def test_another_env_with_free_decoding(tmp_path, monkeypatch, achieved):
    said = "<task>Say anything.</task><last>1</last>"
    monkeypatch.setattr("agentgym_roleagent.roles.analyst.answer_of", lambda reply: said)
    recipe = {
        "iterations": 1,
        "model": {"name": "tiny", "tiny_width": 32},
        "prompt": {"style": "compact", "parser": lambda reply: ra.types.Response(command="no")},
        "rollout": {"tasks": 2, "group_size": 2, "max_new_tokens": 3},
        "wia.max_new_tokens": 2,
        "aiw.hindsight": 1,
        "eval.tasks": 2,
    }
    ra.train(recipe, tmp_path, env=Parity, achieved=achieved, quiet=True)
    row = json.loads((tmp_path / "metrics.jsonl").read_text())
    assert (row["success"], row["hindsight_episodes"], row["hindsight_samples"]) == (0, 4, 4)


def test_only_some_iterations_are_recorded_if_asked(tmp_path):
    _, rows = train(tmp_path, *SHORT, "iterations=3", "rollout.record_every=2")
    recorded = sorted(each.name for each in tmp_path.glob("episodes/train-*"))
    assert len(rows) == 3 and recorded == ["train-00001.jsonl", "train-00003.jsonl"]


@pytest.mark.parametrize("shared", [True, False])
def test_a_phrase_moves_with_the_words_that_it_shares(shared):
    texts = ["take mug", "put mug", "go east"]
    module, tokenizer = tiny.build_tiny(texts, seed=0, width=16, phrases=r"\w+ \w+")
    words = tiny.words_of(tokenizer) if shared else None
    optimizer = Optimizer(module, UpdateConfig(learning_rate=0.1, weight_decay=0), ALONE, words)
    table = module.get_input_embeddings().weight
    before, [[take], [put], [go]] = table.detach().clone(), tokenizer(texts)["input_ids"]
    table[take].sum().backward()
    optimizer.step()
    moved = [not torch.equal(table[each], before[each]) for each in (take, put, go)]
    assert moved == [True, shared, False]
