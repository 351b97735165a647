"""The player that an evaluation's settings name."""

from collections.abc import Callable

from agentgym_roleagent.llm.loading import load_chat_model, load_sampler
from agentgym_roleagent.rollout import players
from agentgym_roleagent.rollout.local_player import Decoding, local_players
from agentgym_roleagent.rollout.loop import Player
from agentgym_roleagent.rollout.suite import Source
from agentgym_roleagent.settings.evaluation import Resources, Settings


def load_players(
    settings: Settings, resources: Resources, concurrency: int
) -> Callable[[Source], Player]:
    """Return what makes a player for an env."""
    if (function := settings.function) is not None:
        if settings.chats:
            chat = function.check("method", "conversations").load()
            return lambda _: players.Chatting(chat)
        return lambda _: players.OwnAgent(function)
    if settings.base_url is not None:
        served = load_chat_model(
            settings.agent,
            settings.base_url,
            concurrency=concurrency,
            template_arguments=settings.template_arguments,
            **resources.model_dump(include={"timeout", "retries"}),
            **settings.model_dump(
                include={"temperature", "max_new_tokens", "top_p", "stop", "extra_body"},
                exclude_none=True,
            ),
        )
        return lambda _: players.Chatting(served.chat, settings.send_seed)
    if settings.agent == "expert":
        return lambda _: players.Scripted(players.expert_of)
    if settings.agent == "random":
        return lambda _: players.AtRandom()
    sampler = load_sampler(
        settings.agent,
        resources.device,
        resources.precision,
        batch_size=concurrency,
        template_arguments=settings.template_arguments,
    )
    decoding = Decoding(
        temperature=settings.temperature,
        max_new_tokens=settings.max_new_tokens,
        max_role_tokens=settings.max_new_tokens,
        restrict_actions=settings.restrict_actions,
        inline_predictions=settings.inline_horizon is not None,
    )
    return local_players(sampler, decoding)
