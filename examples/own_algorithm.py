"""An algorithm from four functions: a reward, an advantage, a filter and a loss."""

import statistics

import agentgym_roleagent as ra


def reward(episode):
    """A win, less a little for each step."""
    return episode.success - 0.02 * len(episode.steps)


def advantage(episodes):
    totals = [sum(step.reward for step in episode.steps) for episode in episodes]
    mean = statistics.fmean(totals)
    return [[total - mean] * len(each.steps) for total, each in zip(totals, episodes, strict=True)]


def has_a_win(episodes):
    return any(episode.success for episode in episodes)


def policy_loss(logprobs, old_logprobs, advantages):
    """REINFORCE, with a capped importance weight."""
    weights = (logprobs.detach() - old_logprobs).exp().clamp(max=2)
    return -weights * advantages * logprobs


def show(metrics):
    print(f"Learnt from {metrics['groups'] - metrics['groups_dropped']} groups.")


if __name__ == "__main__":
    ra.train(
        None,
        "runs/own-algorithm",
        settings={"iterations": 3, "rollout.tasks": 8, "eval.tasks": 50},
        reward=reward,
        advantage=advantage,
        keep_group=has_a_win,
        policy_loss=policy_loss,
        on_iteration=show,
    )
