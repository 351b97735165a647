"""A user's module: an env that lists no tasks, and functions to name in settings."""

import sqlite3
import threading

import gymnasium

from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.types import Response

NOT_A_FUNCTION = 3


class Parity(gymnasium.Env):
    """Say twice whether the seed's digit is odd or even. Each right answer is worth a half."""

    def __init__(self, log=None, padding=0):
        self.observation_space = self.action_space = TextSpace()
        self.log, self.padding = [] if log is None else log, padding

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.log.append(seed)
        self.digit, self.steps, self.right = seed % 10, 0, 0
        return f"digit {self.digit}", self.info()

    def step(self, action):
        right = action == ("even", "odd")[self.digit % 2]
        self.steps, self.right = self.steps + 1, self.right + right
        observation = f"digit {self.digit}" + " ;" * self.padding * (not right)
        return observation, right / 2, self.steps == 2, False, self.info()

    def info(self):
        return {
            "admissible_actions": ["odd", "even"],
            "success": self.right == 2,
            "right": self.right,
            "note": "not a number",
        }


class WithDatabase(Parity):
    """sqlite refuses to be used from any thread but the one that opened it."""

    def __init__(self, still_open):
        super().__init__()
        self.database, self.still_open = sqlite3.connect(":memory:"), still_open
        self.thread = threading.current_thread()
        still_open.add(self)

    def step(self, action):
        self.database.execute("select 1")
        assert threading.current_thread() is self.thread
        return super().step(action)

    def close(self):
        self.database.close()
        self.still_open.discard(self)


def scaled(env, by=2):
    return gymnasium.wrappers.TransformReward(env, lambda reward: by * reward)


def perfect(observation, info):
    return ("even", "odd")[int(info["raw_observation"].split()[1]) % 2]


def prompt(situation):
    return [
        {"role": "system", "content": "Mine."},
        {"role": "user", "content": situation.observation},
    ]


def parser(reply):
    return Response(command=reply.partition("DO ")[2])


def writer(response):
    return f"DO {response.command}"


gymnasium.register("Parity-v0", Parity, disable_env_checker=True)


def with_a_bonus(episodes, built_in, bonus):
    return [[each + bonus for each in row] for row in built_in(episodes)]


def graded(episode, api_key, server):
    return episode.success
