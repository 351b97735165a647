"""The settings of each run in `methods.py`, and the warm start that it needs."""

STD = "advantage.divide_by_std=true"
WIA = "wia.enabled=true wia.horizon=1 wia.max_new_tokens=48"
# In each table, the first is the baseline.
PLAIN = {
    "grpo": "algorithm=grpo",
    "gigpo": "algorithm=gigpo",
    "cope": "algorithm=cope",
    "graphgpo": f"algorithm=graphgpo {STD}",
    "g2po": f"algorithm=g2po {STD}",
    "hgpo": f"algorithm=hgpo {STD}",
    "rloo": "algorithm=rloo",
    "aiw": "algorithm=gigpo aiw.enabled=true",
    "progpo": "algorithm=gigpo advantage.progress_weight=0.3",
    "dynamic": "algorithm=gigpo rollout.rounds=10",
    "gspo": "algorithm=gigpo update.loss=gspo update.average=replies",
    "cispo": "algorithm=gigpo update.loss=cispo",
    "dr-grpo": "algorithm=grpo update.average=constant",
}
# A new model cannot predict until it is shown how, so these have a warm start of their own.
PREDICTING = {
    "gigpo-predicting": "algorithm=gigpo",
    "role-agent": f"algorithm=role-agent {WIA}",
    "wia": f"algorithm=gigpo {WIA}",
}
# The rest are for `methods_why.py`.
SETTINGS = {
    "cope-joint": "algorithm=cope cope.update=joint",
}
_STAND_IN = "algorithm=gigpo advantage.function=benchmarks.learning.wia_stand_ins"
STAND_INS = {
    # A score of 1 doubles every return, and so the step's part of the advantage.
    "wia-perfect": "algorithm=gigpo advantage.state_weight=2",
    "wia-by-verb": f"{_STAND_IN}:by_verb",
    "wia-by-result": f"{_STAND_IN}:by_result",
    "wia-by-chance": f"{_STAND_IN}:by_chance",
}
STRONG = {
    f"{arm}-strong": (PLAIN | PREDICTING)[arm] for arm in ("gigpo", "wia", "aiw", "grpo", "cope")
}
_STAND_IN = "algorithm=gigpo advantage.function=benchmarks.learning.wia_stand_ins"
ARMS = PLAIN | PREDICTING | SETTINGS | STAND_INS | STRONG
STARTS = {
    "warm": "",
    "warm-predicting": "warm_start.horizon=1 warm_start.steps=160",
    "warm-strong": "warm_start.horizon=1 warm_start.steps=500",
}


def start_of(arm: str) -> str:
    if arm in STRONG:
        return "warm-strong"
    return "warm-predicting" if arm in PREDICTING | STAND_INS else "warm"
