import pytest

from agentgym_roleagent.conversation import Conversation
from agentgym_roleagent.llm.batcher import wait_for
from agentgym_roleagent.rollout.local_player import Decoding, LocalPlayer, ReplyEncoder
from agentgym_roleagent.settings.training import PromptConfig
from agentgym_roleagent.types import Completion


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
    # A model would rarely give these replies.
    sampler.sample = lambda requests: [Completion((), (), (), text, finish_reason)]
    decoding = Decoding(1.0, 8, 8, restricted, inline_predictions=True)
    encoder = ReplyEncoder(sampler.template, PromptConfig(style="compact"), decoding)
    player = LocalPlayer(sampler, encoder)
    player.begin(None, 0)
    reply = wait_for(player.act(Conversation.of_user("?"), {"admissible_actions": ("look",)}))
    assert (reply if reply.is_whole else "") == sent and player.end()[0].text == text
