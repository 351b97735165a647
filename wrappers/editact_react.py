"""EditAct around a plain ReAct function that keeps its own transcript. It needs no model.

python wrappers/editact_react.py

For a model's judgement in place of the rules, pass `judge=roles.Judge(chat)` and
`reviser=roles.Reviser(chat)`, with `chat = llm.OpenAIChat(base_url=..., model=...)`.
"""

import random

import gymnasium

from agentgym_roleagent.wrappers import EditAct, ParseReply


def react(transcript: str, actions: tuple[str, ...]) -> str:
    """Stands for your model. This one guesses."""
    return f"Thought: I will try something.\nAction: {random.Random(transcript).choice(actions)}"


def wins(env: gymnasium.Env, games: int = 50) -> int:
    won = 0
    for seed in range(games):
        transcript, info = env.reset(seed=seed)
        done = False
        while not done:
            turn = react(transcript, info["admissible_actions"])
            observation, _, terminated, truncated, info = env.step(turn)
            # The transcript must hold what was executed, and never a rejected proposal.
            turn = info["intervention"].executed if "intervention" in info else turn
            transcript += f"\n{turn}\nObservation: {observation}"
            done = terminated or truncated
        won += info["success"]
    return won


env = ParseReply(gymnasium.make("RoleAgent-ALFWorld-v0", split="generated/test", size="tiny"))
edited = EditAct(env)
alone, with_editact = wins(env), wins(edited)
print(f"Of 50 generated games it won {alone} alone, and {with_editact} with EditAct.")
print(edited.report)
