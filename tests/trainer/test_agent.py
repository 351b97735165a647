import contextvars

import pytest

from agentgym_roleagent.llm.batcher import current_line
from agentgym_roleagent.rollout.agent import Agent, Decoding
from agentgym_roleagent.types import Completion


class Scripted:
    """Stands in for the batcher, to produce replies that a model rarely would."""

    def __init__(self, text, finish_reason):
        self.completion = Completion((), (), (), text, finish_reason)

    def sample(self, requests):
        return [self.completion]


@pytest.mark.parametrize(
    ("text", "finish_reason", "restricted", "sent"),
    [
        ("go to shelf 1", "stop", False, "go to shelf 1"),
        ("go to shelf 1", "length", False, ""),
        ("Action: go to shelf 1", "length", False, ""),
        ("<action>look</action> and th", "length", False, "<action>look</action> and th"),
        ("go to shelf 1", "length", True, ""),
        ("look<predict>a</predict> stray", "stop", True, "look<predict>a</predict>"),
    ],
)
def test_only_a_whole_action_is_sent(sampler, text, finish_reason, restricted, sent):
    agent = Agent(sampler, Decoding(1.0, 8, 8, "compact", restricted, inline_predictions=True))
    context = contextvars.Context()
    context.run(current_line.set, Scripted(text, finish_reason))
    context.run(agent.begin, None, 0)
    reply = agent.act("prompt", {"admissible_actions": ("look",)})
    assert (reply.completion.text, reply) == (text, sent)
