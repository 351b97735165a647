"""The proxy records and judges the Responses API and Anthropic's Messages."""

import concurrent.futures
import contextlib
import queue

import pytest
from speaking import AGENTS, CALL, answered

from agentgym_roleagent.envs import AgentEnv


@contextlib.contextmanager
def upstream(*replies):
    """Yields an address that gives these replies in any protocol, and the prompts that it got."""
    addresses, done, prompts = queue.Queue(), concurrent.futures.Future(), []
    env = AgentEnv(lambda task, url: addresses.put(url) or done.result(), [{"question": "-"}])

    def serve():
        with env:
            prompt, _ = env.reset()
            for reply in replies:
                prompts.append(prompt.conversation)
                prompt, *_ = env.step(reply)

    with concurrent.futures.ThreadPoolExecutor() as pool:
        served = pool.submit(serve)
        try:
            yield addresses.get(), prompts
        finally:
            done.set_result(1)
        served.result()


@pytest.mark.parametrize("agent", AGENTS)
@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("mode", "command"), [(None, "rm -r x"), ("edit", "ls")])
def test_a_conversation_is_one_episode_and_an_edit_reaches_both_sides(
    start, agent, stream, mode, command
):
    replies = f"<think>Away.</think>{CALL % 'rm -r x'}", CALL % "pwd", "Done."
    with upstream(*replies) as (url, prompts):
        proxy = start(url, mode)
        assert agent(proxy.url, stream) == ([command, "pwd"], "Done.")
    [episode] = proxy.stop()
    first, second, last = episode.steps
    assert first.response.command == f'bash({{"command": "{command}"}})'
    assert (second.observation, last.response.command) == (answered(command), "Done.")
    assert first.edited == bool(mode) and ("Away." in first.action) != bool(mode)
    assert [each.role for each in episode.conversations()[1]] == [
        "system",
        "user",
        "assistant",
        "tool",
    ]
    assert episode.conversations()[0].tools[0]["function"]["name"] == "bash"
    assert [*prompts[-1]][2].calls[0].arguments == {"command": command}


@pytest.mark.parametrize("agent", AGENTS)
def test_the_upstream_is_asked_again_in_its_own_protocol(start, agent):
    with upstream(CALL % "rm -r x", CALL % "du", "Done.") as (url, prompts):
        assert agent(start(url, "hint").url, True) == (["du"], "Done.")
    assert "ls" in prompts[1].last.content and prompts[1].last.role == "user"
