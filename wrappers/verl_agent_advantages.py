"""Role-Agent's advantages from the flat arrays of a verl-agent-style batch. Needs no torch.

A batch has a row for each step. Pass it as the rollout loop made it, before it is padded with
copies or shuffled: an episode's rows must each be there once, in time order.
"""

from collections import defaultdict

import numpy as np

from agentgym_roleagent import credit
from agentgym_roleagent.response import parse_response


def prediction_scores(batch: dict, horizon: int) -> np.ndarray:
    """(rows, horizon): each `<predict>` tag against what came. NaN past the episode's end."""
    rows_of = defaultdict(list)
    for row, episode in enumerate(batch["traj_uid"]):
        rows_of[episode].append(row)
    scores = np.full((len(batch["traj_uid"]), horizon), np.nan)
    for rows in rows_of.values():
        for step, row in enumerate(rows):
            predictions = iter(parse_response(batch["response_text"][row]).predictions)
            for ahead, later in enumerate(rows[step : step + horizon]):
                scores[row, ahead] = credit.lms(next(predictions, None), batch["next_obs"][later])
    return scores


def role_agent_advantages(
    batch: dict, *, horizon: int = 3, gamma: float = 0.95, invalid_penalty: float = 0.1
) -> np.ndarray:
    """(rows, response length): each step's advantage, on each of its response's tokens."""
    scores = prediction_scores(batch, horizon)
    advantages = credit.step_advantages(
        rewards=batch["rewards"],
        episodes=batch["traj_uid"],
        groups=batch["uid"],
        states=batch["anchor_obs"],
        penalties=np.where(batch["is_action_valid"], 0.0, invalid_penalty),
        prediction_returns=credit.prediction_returns(scores, gamma=gamma),
        gamma=gamma,
        baseline="steps",
    )
    return advantages[:, None] * np.asarray(batch["response_mask"])


# Three tries at one task. The first two win alike, but only the first foresees what it will see.
HALL, DESK, LIT = "You are in a hall.", "You see a lamp.", "The lamp is on."
COLUMNS = "uid traj_uid anchor_obs response_text next_obs rewards is_action_valid response_mask"
ROWS = [
    ("task", "a", HALL, f"<action>go</action><predict>{DESK}</predict>", DESK, 0, True, [1, 1, 1]),
    ("task", "a", DESK, f"<action>use</action><predict>{LIT}</predict>", LIT, 10, True, [1, 1, 1]),
    ("task", "b", HALL, "<action>go</action>", DESK, 0, True, [1, 1, 0]),
    ("task", "b", DESK, "<action>use</action>", LIT, 10, True, [1, 1, 0]),
    ("task", "c", HALL, "<action>fly</action>", "Nothing happens.", 0, False, [1, 0, 0]),
]
BATCH = dict(zip(COLUMNS.split(), map(np.array, zip(*ROWS, strict=True)), strict=True))

if __name__ == "__main__":
    print(role_agent_advantages(BATCH, horizon=1).round(2))
