"""The player that an evaluation's settings name."""

from collections.abc import Callable

from agentgym_roleagent.llm.interfaces import Sampler
from agentgym_roleagent.llm.loading import load_chat_model, load_sampler
from agentgym_roleagent.rollout import players
from agentgym_roleagent.rollout.agent import Agent, Decoding
from agentgym_roleagent.rollout.loop import Player
from agentgym_roleagent.runs.evaluation_settings import Resources, Settings


def load_players(
    settings: Settings, resources: Resources, concurrency: int
) -> tuple[Callable[[], Player], Sampler | None]:
    """Return a maker of players, and the local model that they share, if any."""
    if (function := settings.function) is not None:
        if settings.chats:
            chat = function.check("method", "conversations").load()
            return lambda: players.Chatting(chat), None
        return lambda: players.OwnAgent(function), None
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
        return lambda: players.Chatting(served.chat, settings.send_seed), None
    if settings.agent == "expert":
        return lambda: players.Scripted(players.expert_of), None
    if settings.agent == "random":
        return players.AtRandom, None
    sampler = load_sampler(
        settings.agent,
        resources.device,
        batch_size=concurrency,
        template_arguments=settings.template_arguments,
    )
    decoding = Decoding(
        temperature=settings.temperature,
        max_new_tokens=settings.max_new_tokens,
        max_role_tokens=settings.max_new_tokens,
        style=settings.style,
        restrict_actions=settings.restrict_actions,
        inline_predictions=settings.inline_horizon is not None,
        writer=settings.writer,
        conversation=settings.history == "all",
    )
    return lambda: Agent(sampler, decoding), sampler
