"""GSPO, CISPO and the ways to average, against gradients worked out by hand."""

import dataclasses

import pytest
import torch
from gradients import assert_same, learn
from helpers import scripted

from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.trainers.learning import losses
from agentgym_roleagent.trainers.samples import policy_samples
from agentgym_roleagent.types import Completion, Group


def losses_and_gradients(ratios, advantages, lengths, **settings):
    update = load_config(None, changes=[{"update": settings}]).update
    logprobs = torch.full([len(ratios)], -1.0, requires_grad=True)
    old = logprobs.detach() - torch.tensor(ratios).log()
    loss = losses.policy_loss(update)(logprobs, old, torch.tensor(advantages), lengths)
    loss.sum().backward()
    return loss.tolist(), logprobs.grad.tolist()


def test_gspo_clips_a_reply_as_a_whole():
    # The replies' geometric means are 1, 2 and 2.
    ratios, advantages = [4, 1 / 4, 4, 1, 2], [1.0, 1.0, 1.0, 1.0, -1.0]
    loss, gradient = losses_and_gradients(ratios, advantages, [2, 2, 1], loss="gspo")
    assert loss == pytest.approx([-1, -1, -1.0004, -1.0004, 2])
    assert gradient == pytest.approx([-1, -1, 0, 0, 2])


def test_cispo_keeps_the_gradient_of_a_clipped_token():
    ratios, advantages = [2, 1.1, 0.5], [1.0, 2.0, -1.0]
    assert losses_and_gradients(ratios, advantages, [3])[1] == pytest.approx([0, -2.2, 0])
    gradient = losses_and_gradients(ratios, advantages, [3], loss="cispo")[1]
    assert gradient == pytest.approx([-1.2, -2.2, 0.5])


def test_a_users_loss_may_ask_for_the_replies():
    def own(logprobs, old_logprobs, advantages, replies):
        return replies * logprobs

    assert losses_and_gradients([1.0] * 4, [1.0] * 4, [1, 3], policy_loss=own)[1] == [0, 1, 1, 1]


def two_conversations():
    """One has replies of 1 and 3 tokens, and the other one of 2."""

    def turn(prompt, reply):
        return Completion(prompt, reply, (-1.0,) * len(reply), "", "stop")

    completions = (turn((5,), (6,)), turn((5, 6, 7), (8, 9, 10))), (turn((11,), (12, 13)),)
    episodes = []
    for own in completions:
        episode = scripted("task", ["go"] * len(own))
        steps = tuple(dataclasses.replace(each, advantage=1.0) for each in episode.steps)
        episodes.append(dataclasses.replace(episode, steps=steps))
    return Group(episodes[0].task, (*episodes,), completions)


@pytest.mark.parametrize("as_one_row", [False, True])
@pytest.mark.parametrize(
    ("average", "shares"),
    [
        ("tokens", [1 / 6, 1 / 6, 1 / 6]),
        ("replies", [1 / 3, 1 / 9, 1 / 6]),
        ("episodes", [1 / 8, 1 / 8, 1 / 4]),
        ("constant", [1 / 12, 1 / 12, 1 / 12]),
    ],
)
def test_each_tokens_share_of_the_loss(average, shares, as_one_row, tiny):
    module, group = tiny[0], two_conversations()
    rows = policy_samples(group, average, 0 if as_one_row else None)
    assert [row.reply_lengths for row in rows] == ([[1, 3], [2]] if as_one_row else [[1], [3], [2]])
    gradient = learn(module, rows, average=average, loss="gspo", learner={"reply_limit": 4})[0]
    for share, turn in zip(shares, sum(group.completions, ()), strict=True):
        text = torch.tensor([turn.prompt_ids + turn.token_ids])
        logprobs = module(text).logits.log_softmax(-1)[0, :-1].gather(1, text[0, 1:, None])
        (-share * logprobs[-len(turn.token_ids) :].sum()).backward()
    assert_same(gradient, torch.cat([each.grad.flatten() for each in module.parameters()]))
