"""The plug-in in verl's real worker, dataset and trainer classes. `make test-verl` runs this.

Ray is never started, so a dict stands in for the TransferQueue, and our sampler for vLLM.
"""

import asyncio
import functools
import json
import re
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import ROOT

verl = pytest.importorskip("verl")

import hydra
import ray
import torch
import transfer_queue
from tiny_models import plain_logprobs
from verl.trainer.ppo.padding_utils import upsample_batch_to_divisible_size
from verl.trainer.ppo.v1 import agent_loop_tq, get_trainer_cls, replay_buffer
from verl.utils.dataset.rl_dataset import RLHFDataset
from verl.utils.tensordict_utils import list_of_dict_to_tensordict
from verl.workers.rollout.replica import TokenOutput

from agentgym_roleagent import credit
from agentgym_roleagent.envs import EpisodeError
from agentgym_roleagent.episodes import episode_from
from agentgym_roleagent.integrations.verl import StepCreditTrainer, write_tasks
from agentgym_roleagent.llm.interfaces import SampleRequest
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.model.tiny import build_tiny
from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler

RECIPE = str(ROOT / "trainers/recycling.toml")
FREE = ["rollout.restrict_actions=false"]
GROUP = 4
BINS = {"jar": "glass", "bottle": "glass", "box": "paper", "letter": "paper", "can": "metal"}


class Server:
    """It samples among the env's actions, and is told every other answer, so that some win."""

    def __init__(self):
        words = [
            "You hold a jar bottle box letter can. | Sort the rubbish",
            "use glass metal paper",
        ]
        self.module, self.tokenizer = build_tiny(words, layers=1, width=32, seed=0)
        self.sampler, self.replies = TransformersSampler(CausalLM(self.module), self.tokenizer), []

    async def generate(self, request_id, *, prompt_ids, sampling_params):
        encode = self.sampler.template.encode_reply
        held = re.findall(r"You hold a (\w+)", self.tokenizer.decode(prompt_ids))[-1]
        bins = ("glass", "metal", "paper") if len(self.replies) % 2 else (BINS[held],)
        choices = tuple(encode(f"use {each}") for each in bins)
        limit, heat = sampling_params["max_tokens"], sampling_params["temperature"]
        request = SampleRequest(tuple(prompt_ids), len(self.replies), limit, heat, choices)
        [reply] = self.sampler.sample([request])
        self.replies.append(reply)
        free = SimpleNamespace(prompt_ids=reply.prompt_ids, token_ids=reply.token_ids, allowed=())
        return TokenOutput(
            token_ids=reply.token_ids,
            log_probs=plain_logprobs(self.module, request, free),
            extra_fields={"min_global_steps": 0, "max_global_steps": 0},
        )


class Queue:
    def __init__(self):
        self.rows, self.tags, self.statuses = {}, {}, {}

    def kv_batch_put(self, keys, partition_id, fields, tags=None):
        for name in fields.keys():  # noqa: SIM118
            column = fields.get(name)
            values = column.unbind() if isinstance(column, torch.Tensor) else column.tolist()
            for key, value in zip(keys, values, strict=True):
                self.rows.setdefault(key, {})[name] = value
        self.tags |= dict(zip(keys, tags or (), strict=False))
        return self.meta(keys)

    def kv_batch_get(self, keys, partition_id, select_fields=None):
        rows = [self.rows[key] for key in keys]
        names = [name for name in select_fields or rows[0] if name in rows[0]]
        data = list_of_dict_to_tensordict([{name: row[name] for name in names} for row in rows])
        # The real queue gives nested tensors, whatever their lengths.
        for name in names:
            if isinstance(rows[0][name], torch.Tensor) and rows[0][name].ndim:
                column = [row[name] for row in rows]
                data[name] = torch.nested.as_nested_tensor(column, layout=torch.jagged)
        return data

    async def async_kv_batch_put(self, **arguments):
        self.kv_batch_put(**arguments)

    async def async_kv_put(self, key, partition_id, tag):
        self.statuses[key] = tag["status"]

    def meta(self, keys):
        return transfer_queue.KVBatchMeta([*keys], [self.tags[key] for key in keys], "train")


@pytest.fixture
def queue(monkeypatch):
    queue = Queue()
    for name in ("kv_batch_put", "kv_batch_get", "async_kv_batch_put", "async_kv_put"):
        monkeypatch.setattr(transfer_queue, name, getattr(queue, name))
    monkeypatch.syspath_prepend(ROOT / "envs")
    yield queue
    assert not ray.is_initialized()


def configure(*settings, more=()):
    """With the options that the docs give."""
    options = [
        "trainer.v1.trainer_mode=roleagent",
        "algorithm.adv_estimator=grpo",
        f"actor_rollout_ref.rollout.n={GROUP}",
        f"+roleagent.recipe={RECIPE}",
        f"+roleagent.settings={json.dumps([*FREE, *settings])}",
    ]
    folder = Path(verl.__file__).parent / "trainer/config"
    with hydra.initialize_config_dir(str(folder), version_base=None):
        return hydra.compose("ppo_trainer", [*options, *more])


def play(config, folder, name="train", tasks=3):
    """Through verl's worker, from the files that `write_tasks` makes."""
    server = Server()
    write_tasks(RECIPE, folder, config.roleagent.settings)
    config.data.filter_overlong_prompts = False
    dataset = RLHFDataset(str(folder / f"{name}.parquet"), server.tokenizer, config.data)
    kind = agent_loop_tq.AgentLoopWorkerTQ.__ray_actor_class__
    worker = kind.__new__(kind)
    vars(worker).update(
        config=config,
        rollout_config=config.actor_rollout_ref.rollout,
        llm_client=server,
        tokenizer=server.tokenizer,
        dataset_cls=RLHFDataset,
        tools=[],
        distillation_enabled=False,
        **dict.fromkeys(("processor", "hf_model_type", "reward_loop_worker_handles")),
    )

    async def each_prompt():
        run = functools.partial(worker._run_prompt, sampling_params={"temperature": 1.0})
        where = {"step": 1, "sample_index": 0, "rollout_n": 0, "validate": False}
        rows = [{**dataset[n], "uid": f"task_{n}", "global_steps": 1} for n in range(tasks)]
        await asyncio.gather(*(run(row, trajectory=where) for row in rows))

    asyncio.run(each_prompt())
    return server


def recorded(queue):
    firsts = {key: row for key, row in queue.rows.items() if key.endswith("_0")}
    lines = {key[:-2]: row["extra_fields"]["episode"] for key, row in firsts.items()}
    return {name: episode_from(json.loads(line)) for name, line in lines.items()}


def test_verl_loads_the_plugin_by_itself():
    code = (
        "import verl.trainer.ppo.v1 as v1, verl.experimental.agent_loop.agent_loop as loops;"
        "print(v1.get_trainer_cls('roleagent').__name__, loops._agent_loop_registry['roleagent'])"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "StepCreditTrainer" in done.stdout and "EnvLoop" in done.stdout, done.stderr


@pytest.mark.parametrize("history", ["0", "all"])
def test_each_reply_gets_the_advantage_of_its_step(tmp_path, queue, history):
    config = configure(f"prompt.history={history}", "advantage.reward_scale=1")
    server = play(config, tmp_path, tasks=8)
    assert {*queue.statuses.values()} == {"finished"}
    episodes = recorded(queue)
    steps = [(name, step) for name, episode in episodes.items() for step in episode.steps]
    assert len(episodes) == 8 * GROUP and sum(each.success for each in episodes.values()) > 0
    assert len(queue.rows) == (len(episodes) if history == "all" else len(steps))

    # verl's rows hold the very tokens that were sampled, and their log-probs.
    for row in queue.rows.values():
        logits = server.module(row["input_ids"][None, :-1]).logits[0, len(row["prompts"]) - 1 :]
        exact = logits.log_softmax(-1).gather(1, row["responses"][:, None])[:, 0].detach()
        torch.testing.assert_close(row["rollout_log_probs"], exact * row["response_mask"])
        row["old_log_probs"] = exact
    sampled = sum(row["response_mask"].sum() for row in queue.rows.values())
    assert sampled == sum(len(reply.token_ids) for reply in server.replies)

    trainer = get_trainer_cls(config.trainer.v1.trainer_mode)(config)
    assert type(trainer.replay_buffer) is replay_buffer.ReplayBuffer
    keys = sorted(queue.rows, key=lambda key: key[::-1])
    batch = upsample_batch_to_divisible_size(queue.meta(keys), len(keys) + 2, 0)
    trainer._compute_advantage(batch, {})

    expected = credit.step_advantages(
        [step.reward for _, step in steps],
        [name for name, _ in steps],
        [name.rpartition("_")[0] for name, _ in steps],
        [step.observation for _, step in steps],
    )
    found = [
        advantage
        for name in episodes
        for key, row in queue.rows.items()
        if key.startswith(f"{name}_")
        for advantage, token, sampled in zip(
            row["advantages"].tolist(), row["responses"], row["response_mask"], strict=True
        )
        if sampled and token == server.tokenizer.eos_token_id
    ]
    assert found == pytest.approx(expected.tolist(), abs=1e-5) and len({*found}) > 2 * GROUP
    assert not any(
        (row["advantages"] * (1 - row["response_mask"])).any() for row in queue.rows.values()
    )


def test_wia_asks_verls_server_but_not_in_held_out_episodes(tmp_path, queue):
    config = configure("wia.enabled=true", "wia.audit_rate=1", "wia.max_new_tokens=8")
    for name, calls_a_step in (("train", 2), ("test", 1)):
        queue.rows.clear()
        server = play(config, tmp_path, name)
        episodes = recorded(queue).values()
        assert {each.task_set for each in episodes} == {f"recycling/{name}"}
        assert len(server.replies) == calls_a_step * sum(len(each.steps) for each in episodes)


def test_an_error_costs_one_episode(tmp_path, queue, monkeypatch):
    import recycling

    def step(self, action, step=recycling.Recycling.step, faults=[EpisodeError("down")]):  # noqa: B006, B008
        if faults:
            raise faults.pop()
        return step(self, action)

    monkeypatch.setattr(recycling.Recycling, "step", step)
    with pytest.warns(UserWarning, match="met an error"):
        play(configure(), tmp_path)
    assert len(recorded(queue)) == 3 * GROUP - 1 and {*queue.statuses.values()} == {"finished"}


@pytest.mark.parametrize(
    ("settings", "more", "message"),
    [
        (["aiw.enabled=true"], [], "aiw.enabled does not work in verl"),
        (["rollout.restrict_actions=true"], [], "restrict_actions does not work in verl"),
        ([], ["algorithm.adv_estimator=gae"], "adv_estimator=grpo"),
        ([], ["algorithm.use_kl_in_reward=true"], "would do nothing"),
        ([], ["~roleagent.recipe"], "roleagent.recipe=FILE"),
    ],
)
def test_what_would_do_nothing_is_refused(settings, more, message):
    with pytest.raises(ValueError, match=message):
        StepCreditTrainer(configure(*settings, more=more))
