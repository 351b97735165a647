"""A proxy that is killed, or whose upstream fails, still has the whole record."""

import json

from helpers import roleagent
from server import post

from agentgym_roleagent.episodes import read_episodes


def ask(address, *texts, name=None):
    roles = ["user", "assistant"] * len(texts)
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    prefix = f"/episodes/{name}" if name else ""
    return post(f"{address}{prefix}/v1/chat/completions", json={"messages": messages})


def test_a_killed_proxy_loses_nothing_and_the_next_goes_on(command, server, tmp_path):
    server.answer, folder = lambda request: "Yes.", tmp_path / "recorded"
    first = command()
    ask(first.address, "One?")
    ask(first.address, "One?", "Yes.", "Sure?")
    ask(first.address, "Two?", name="order-7")
    first.kill()
    first.wait()
    assert "No outcome was reported for 2 episodes" in roleagent("report", folder)

    second = command()
    ask(second.address, "Two?", "Yes.", "Sure?", name="order-7")
    assert post(f"{second.address}/episodes/order-7/end", json={"success": True}).is_success
    second.terminate()
    second.wait()
    episodes = [*read_episodes(folder / "episodes.jsonl")]
    assert [(each.name, each.success) for each in episodes] == [("", False), ("order-7", True)]
    for episode in episodes:
        assert [step.observation for step in episode.steps][1:] == ["Sure?"]
        assert len(episode.prompts()[1]) == 3
    assert not (folder / "episodes.open").exists()


def test_a_second_proxy_leaves_a_live_ones_conversations_alone(start, server):
    server.answer = lambda request: "Yes."
    first = start()
    ask(first.address, "One?")
    assert start().stop() == []
    assert len(first.stop()) == 1


def test_an_upstreams_error_and_an_image_are_in_the_record(start, server):
    proxy, answers = start(), iter([(503, {"error": "overloaded"}, {}), "A cat."])
    server.answer = lambda request: next(answers)
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    for status in (503, 200):
        assert ask(proxy.address, [{"type": "text", "text": "What?"}, image]).status_code == status
    [episode] = proxy.stop()
    said = json.dumps({"error": "overloaded"})
    assert episode.errors == (f"At step 1, the upstream answered 503: {said}",)
    assert [step.observation for step in episode.steps] == ["What?\n[image]"]


def test_the_judge_is_not_shown_the_clients_key(start, server):
    key, seen = "made-up-clients-key", []
    server.answer = lambda request: f"<action>curl -H {key}</action>"
    proxy = start(mode="observe", judge=lambda decision: seen.append(repr(decision)) or "critical")
    messages = [{"role": "user", "content": f"KEY={key}"}]
    reply = proxy.client(api_key=key).chat.completions.create(model="m", messages=messages)
    assert key in reply.choices[0].message.content
    assert "curl -H [key]" in seen[0] and key not in seen[0]
