"""Real steps of TRL's `GRPOTrainer`, with a tiny random model."""

import functools

import gymnasium
import pytest
from helpers import generated

pytest.importorskip("trl")

import torch
from trl import GRPOConfig, GRPOTrainer

from agentgym_roleagent import credit, wrappers
from agentgym_roleagent.curriculum import Curriculum
from agentgym_roleagent.envs import EpisodeError
from agentgym_roleagent.integrations.trl import (
    EnvRollout,
    StepCreditTrainer,
    episode_reward,
    task_dataset,
)
from agentgym_roleagent.llm.local.model.tiny import build_tiny
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import Task

pytestmark = pytest.mark.filterwarnings("ignore:You are using 'rollout_func'")


class Replies(gymnasium.Env):
    """Two turns, each of which pays 1 for a reply that holds an action."""

    observation_space = action_space = TextSpace()
    tasks = tuple(Task(name, name, "") for name in ("red", "green", "blue", "grey"))

    def __init__(self):
        self.starts = []

    def reset(self, *, seed=None, options=None):
        self.starts.append((options["task_id"], seed))
        self.replies = []
        return options["task_id"], {"task_id": options["task_id"]}

    def step(self, action):
        self.replies.append(action)
        return "once<end> more", float("<action>" in action), len(self.replies) == 2, False, {}


def make_trainer(tmp_path, make_env=Replies, reply_tokens=1, template=None, own=None, **settings):
    model, tokenizer = build_tiny(["red green once more"], layers=1, width=32, seed=0)
    # Whole actions as single tokens, so that a random model sometimes writes one.
    tokenizer.add_tokens([f"<action>{number}</action>" for number in range(64)])
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    tokenizer.chat_template = template or tokenizer.chat_template
    defaults = {"per_device_train_batch_size": 8, "num_generations": 4, "max_steps": 1}
    config = GRPOConfig(
        tmp_path,
        use_cpu=True,
        bf16=False,
        report_to="none",
        save_strategy="no",
        logging_steps=1,
        disable_tqdm=True,
        **{**defaults, **settings},
    )
    kind = GRPOTrainer if own is None else functools.partial(StepCreditTrainer, **own)
    return kind(
        model,
        reward_funcs=episode_reward,
        args=config,
        train_dataset=task_dataset(make_env()),
        processing_class=tokenizer,
        rollout_func=EnvRollout(make_env, max_reply_tokens=reply_tokens),
    )


def logged(trainer, name):
    return [row[name] for row in trainer.state.log_history if name in row]


def batches_trained_on(trainer):
    """Train, and return each batch with the learner's log-probs at the time."""
    batches, compute_loss = [], trainer.compute_loss

    def watch(model, batch, **options):
        ids = torch.cat([batch["prompt_ids"], batch["completion_ids"]], 1)
        mask = torch.cat([batch["prompt_mask"], batch["completion_mask"]], 1)
        with torch.no_grad():
            logprobs, *_ = trainer._get_per_token_logps_and_entropies(
                model, ids, mask, batch["completion_ids"].shape[1]
            )
        batches.append({**batch, "learner_logprobs": logprobs, "training": model.training})
        return compute_loss(model, batch, **options)

    trainer.compute_loss = watch
    trainer.train()
    return batches


def test_the_reward_rises(tmp_path):
    trainer = make_trainer(
        tmp_path,
        per_device_train_batch_size=32,
        num_generations=8,
        learning_rate=0.03,
        lr_scheduler_type="constant",
        max_steps=25,
    )
    trainer.train()
    rewards = logged(trainer, "reward")
    assert rewards[0] < 0.8 and rewards[-1] > 1.6
    assert logged(trainer, "env/success")[-1] > 0.8


@pytest.mark.parametrize("history", [0, "all"])
def test_the_learner_scores_the_ids_that_were_sampled_in_alfworld(tmp_path, history):
    def make_env():
        return wrappers.wrap(generated(max_episode_steps=3), style="compact", history=history)

    trainer = make_trainer(tmp_path, make_env, 5, temperature=0.7, max_completion_length=1500)
    [batch] = batches_trained_on(trainer)
    assert "Welcome" not in trainer.processing_class.decode(batch["completion_ids"][0])
    own = (batch["completion_mask"] * batch["tool_mask"]).bool()
    assert batch["training"] and own.sum(1).max() == 15 < batch["completion_mask"].sum(1).min()
    gap = batch["learner_logprobs"] - batch["sampling_per_token_logps"]
    assert gap[own].abs().max() < 1e-4


def test_a_group_shares_its_task_and_seed_but_not_its_replies(tmp_path):
    envs = []
    trainer = make_trainer(tmp_path, lambda: envs.append(Replies()) or envs[-1], 4, max_steps=2)
    trainer.train()
    for step in range(2):
        starts = [env.starts[step] for env in envs[1:]]
        assert starts == [starts[0]] * 4 + [starts[4]] * 4 and starts[0] != starts[4]
    assert len({tuple(env.replies) for env in envs[1:5]}) > 1


CHATML = (
    "{% for m in messages %}<reply>{{ m.role }}\n{{ m.content }}<end>\n{% endfor %}"
    "{{ '<reply>assistant\n' }}"
)


@pytest.mark.parametrize("stops", [False, True], ids=["cut-off", "stopped"])
def test_an_episode_reads_as_one_chat_in_the_models_template(tmp_path, stops):
    trainer = make_trainer(tmp_path, template=CHATML)
    tokenizer = trainer.processing_class
    [token] = tokenizer.encode("<end>" if stops else "a")
    boost = 100 * torch.nn.functional.one_hot(torch.tensor(token), len(tokenizer))
    trainer.model.lm_head.register_forward_hook(lambda module, inputs, logits: logits + boost)
    rows = trainer.rollout_func(["red"], trainer)
    [ids], [mask] = rows["completion_ids"], rows["env_mask"]
    reply = "" if stops else "a"
    assert tokenizer.decode(rows["prompt_ids"][0] + ids[:-1]) == (
        f"<reply>user\nred<end>\n<reply>assistant\n{reply}<end>\n"
        "<reply>user\nonce< end> more<end>\n<reply>assistant\n"
    )
    assert mask == [1, *[0] * (len(ids) - 2), 1] and ids[0] == ids[-1] == token


def test_episodes_that_run_out_of_tokens_are_reported(tmp_path):
    trainer = make_trainer(tmp_path, max_completion_length=3)
    with pytest.warns(UserWarning, match="ran out of tokens"):
        [batch] = batches_trained_on(trainer)
    assert batch["completion_ids"].shape[1] == 1 and logged(trainer, "env/out_of_tokens") == [1]


def test_what_would_train_wrongly_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"leave out top_p=0\.9"):
        make_trainer(tmp_path, top_p=0.9).train()
    with pytest.raises(ValueError, match="With EditAct"):
        make_trainer(tmp_path, lambda: wrappers.wrap(generated(), editact={})).train()
    env = Replies()
    with pytest.raises(ValueError, match="a new env at each call"):
        make_trainer(tmp_path, lambda: env).train()
    trainer = make_trainer(tmp_path)
    with pytest.raises(TypeError, match="must be task ids"):
        trainer.rollout_func([[{"role": "user", "content": "red"}]], trainer)
    with pytest.raises(ValueError, match="needs GRPOTrainer"):
        episode_reward(prompts=["red"], completions=["a"])


def credited(tmp_path, make_env=Replies, **own):
    """The advantages of the tokens that were sampled, and the episodes, of one batch."""
    trainer, batches = make_trainer(tmp_path, make_env, 2, own=own), []
    generate = trainer._generate_and_score_completions
    trainer._generate_and_score_completions = lambda rows: (
        batches.append(generate(rows)) or batches[0]
    )
    trainer.train()
    [batch] = batches
    sampled = (batch["completion_mask"] * batch["tool_mask"]).bool()
    assert not batch["advantages"][~sampled].any()
    return batch["advantages"][sampled].tolist(), trainer.rollout_func.latest


def predicting():
    def predictor(requests):
        return [["once more" * (len(each.command) % 2)] for each in requests]

    return wrappers.WorldInAgent(Replies(), horizon=1, predictor=predictor, gamma=0.5)


@pytest.mark.parametrize("make_env", [Replies, predicting])
def test_each_reply_has_its_own_steps_advantage(tmp_path, make_env):
    found, rows = credited(tmp_path, make_env, advantage={"gamma": 0.5, "invalid_penalty": 0})
    steps = [step for row in rows for step in row.episode.steps]
    expected = credit.step_advantages(
        rewards=[10 * step.reward for step in steps],
        episodes=[number // 2 for number in range(16)],
        groups=[number // 8 for number in range(16)],
        states=[step.observation for step in steps],
        prediction_returns=[0.1 * step.prediction_return for step in steps],
        gamma=0.5,
    )
    lengths = [length for row in rows for length in row.reply_lengths]
    assert found == pytest.approx(expected.repeat(lengths).tolist(), abs=1e-5)
    assert (expected[::2] != expected[1::2]).any()
    assert any(step.prediction_return for step in steps) == (make_env is predicting)


@pytest.mark.parametrize("own", [None, {}])
@pytest.mark.parametrize("method", ["reset", "step"])
def test_an_episode_error_costs_one_episode(tmp_path, own, method):
    made = []

    def broken(*_, **__):
        raise EpisodeError("The server is down.")

    def make():
        made.append(env := Replies())
        if len(made) == 2:
            setattr(env, method, broken)
        return env

    trainer = make_trainer(tmp_path, make, own=own)
    with pytest.warns(UserWarning, match="1 of 8 episodes met an error"):
        trainer.train()
    assert logged(trainer, "env/errors") == [1 / 8] and logged(trainer, "grad_norm")[0] > 0


class RedIsHard(Replies):
    def step(self, action):
        *result, info = super().step(action)
        return *result, {**info, "success": self.starts[-1][0] != "red"}


def test_a_curriculum_chooses_the_tasks_and_is_resumed(tmp_path):
    def trainer_with(curriculum):
        sizes = {"per_device_train_batch_size": 2, "num_generations": 2, "max_steps": 30}
        trainer = make_trainer(tmp_path, RedIsHard, own={"curriculum": curriculum}, **sizes)
        trainer.args.save_strategy = "steps"
        return trainer

    options = {"half_life": 4, "max_share": 1.0, "shortlist": 1}
    first, second = (Curriculum(Replies.tasks, **options) for _ in range(2))
    (trainer := trainer_with(first)).train()
    played = [task for task, _ in trainer.rollout_func._envs[0].starts]
    assert played.count("red") > 12
    trainer_with(second).train(resume_from_checkpoint=True)
    assert second.counts["analyses"] >= first.counts["analyses"] > 0


def test_what_step_credit_would_ignore_is_refused(tmp_path):
    for own, cause in (({"algorithm": "cope"}, "algorithm"), ({"advantage": {"gama": 1}}, "gamma")):
        with pytest.raises(ValueError, match=cause):
            make_trainer(tmp_path, own=own)
