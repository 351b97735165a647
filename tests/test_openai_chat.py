import contextlib
import copy
import email.utils
import json
import socket
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import gymnasium
import pytest
from helpers import ALFWORLD, generated, roleagent
from server import completion, tool_call, transformers_serving

from agentgym_roleagent import roles
from agentgym_roleagent.chat import client
from agentgym_roleagent.llm import ChatError, OpenAIChat
from agentgym_roleagent.wrappers import EditAct

HELLO = [{"role": "user", "content": "hello"}]
KEY = "sk-secret/123"
NOW = 1_800_000_000


@pytest.fixture
def waits(monkeypatch):
    waited = []
    monkeypatch.setattr(client, "time", SimpleNamespace(sleep=waited.append, time=lambda: NOW))
    return waited


def in_turn(*answers):
    left = iter(answers)
    return lambda request: next(left)


def test_the_request_and_its_reply(server, monkeypatch):
    server.answer = lambda request: request["messages"][0]["content"]
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    chat = OpenAIChat(f"{server.url}/", "m", temperature=0, extra_body={"top_k": 1})
    [reply] = chat.chat([[{"role": "user", "content": "café \ud800"}]])
    assert (reply, reply.prompt_tokens, reply.reply_tokens) == ("café \ufffd", 10, 3)
    [sent] = server.requests
    assert (sent["path"], sent["model"], sent["temperature"]) == ("/v1/chat/completions", "m", 0)
    assert sent["top_k"] == 1 and "max_tokens" not in sent
    assert sent["headers"]["Authorization"] == f"Bearer {KEY}"
    OpenAIChat(server.url, "m", api_key="").chat([HELLO])
    assert "Authorization" not in server.requests[1]["headers"] and copy.deepcopy(chat) is chat


@pytest.mark.parametrize(
    ("answer", "text"),
    [
        (completion(None), ""),
        (completion("go", reasoning_content="why"), "<think>why</think>go"),
        (completion(None, "length", reasoning="a</think>b"), "<think>ab</think>"),
        (completion([{"type": "text", "text": "go"}]), "go"),
        (
            completion(None, "tool_calls", tool_calls=[tool_call("ls", path=".")]),
            '<tool_call>{"name": "ls", "arguments": {"path": "."}}</tool_call>',
        ),
        ({"choices": [{"message": {"content": "go"}}], "usage": None}, "go"),
    ],
)
def test_each_shape_of_reply(server, answer, text):
    server.answer = lambda request: answer
    [reply] = OpenAIChat(server.url, "m").chat([HELLO])
    assert (reply, reply.cut_off) == (text, answer["choices"][0].get("finish_reason") == "length")


def test_passing_faults_are_retried_with_growing_waits(server, waits):
    faults = [(500, "oops", {}), None, (200, "<html>", {}), {"choices": []}, (429, "slow", {})]
    server.answer = in_turn(*faults, "at last")
    assert OpenAIChat(server.url, "m", retries=5).chat([HELLO]) == ["at last"]
    assert len(waits) == 5 and all(0.375 <= wait / 2**n <= 0.5 for n, wait in enumerate(waits))


def test_retry_after_is_honoured_as_seconds_or_a_date(server, waits):
    date = email.utils.formatdate(NOW + 60, usegmt=True)
    delays = [(429, "", {"Retry-After": value}) for value in ("7", date, "soon", "86400")]
    server.answer = in_turn(*delays)
    with pytest.raises(ChatError, match=r"answered 429.*tries: 4"):
        OpenAIChat(server.url, "m", retries=9).chat([HELLO])
    assert waits[:2] == [7, 60] and waits[2] <= 2 and len(waits) == 3


@pytest.mark.parametrize("status", [307, 400, 401, 404])
def test_a_refusal_is_not_retried_or_followed_and_never_shows_the_key(server, status):
    server.answer = lambda request: (status, {"error": f"bad {KEY}"}, {"Location": server.url})
    chat = OpenAIChat(server.url, "m", api_key=KEY)
    with pytest.raises(ChatError, match=f"answered {status}.*bad") as caught:
        chat.chat([HELLO])
    assert len(server.requests) == 1
    assert "secret" not in "".join(traceback.format_exception(caught.value)) + repr(chat)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_each_process_has_its_own_connection(server, context, monkeypatch):
    # However long the other processes take to start, this one's connection must not expire.
    monkeypatch.setattr(client, "_IDLE_SECONDS", None)
    server.answer, chat = lambda request: "critical", OpenAIChat(server.url, "m")
    chat.chat([HELLO])
    envs = gymnasium.vector.AsyncVectorEnv(
        [lambda: EditAct(gymnasium.make(ALFWORLD, split="generated/test"), roles.Judge(chat))] * 2,
        context=context,
    )
    envs.reset(seed=0)
    assert [each.verdict for each in envs.step(("look", "look"))[4]["intervention"]] == [
        "critical"
    ] * 2
    envs.close()
    chat.chat([HELLO])
    assert len({each["client"] for each in server.requests}) == 3


def test_a_time_out(server, waits):
    release = threading.Event()
    server.answer = lambda request: release.wait() and "late"
    try:
        with pytest.raises(ChatError, match=r"Timeout.*tries: 2"):
            OpenAIChat(server.url, "m", timeout=0.1, retries=1).chat([HELLO])
    finally:
        release.set()


@pytest.mark.parametrize(
    "start", [b"HTTP/1.1 200 OK\r\nContent-Length: 999999999\r\n\r\n", b"HTTP/1.1 200 OK\r\nX: "]
)
def test_the_time_out_is_a_deadline_though_bytes_trickle_in(start):
    done = threading.Event()

    def trickle():
        with contextlib.suppress(OSError), listener.accept()[0] as connection:
            connection.sendall(start)
            # A client with no deadline meets a lost connection at last, and the test fails.
            for _ in range(3000):
                if done.wait(0.02):
                    break
                connection.sendall(b" ")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=trickle, daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        with pytest.raises(ChatError, match="Timeout"):
            OpenAIChat(url, "m", api_key="", timeout=0.5, retries=0).chat([HELLO])
        done.set()


def test_concurrency_is_reached_and_bounded_over_all_threads(server):
    three, active, peaks = threading.Barrier(3, timeout=100), [], []

    def answer(request):
        active.append(1)
        three.wait()
        # Gives a fourth request the chance to show. No length of pause can fail a sound client.
        time.sleep(0.02)
        peaks.append(len(active))
        active.pop()
        return request["messages"][0]["content"]

    server.answer, chat = answer, OpenAIChat(server.url, "m", concurrency=3, retries=0)
    batch = [[{"role": "user", "content": str(number)}] for number in range(6)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(chat.chat, [batch, batch])) == [list("012345")] * 2
    assert max(peaks) == 3


@pytest.mark.parametrize(
    "url",
    [
        "",
        "127.0.0.1:8000",
        "ftp://127.0.0.1",
        "http://a:secret@127.0.0.1",
        "http://127.0.0.1?k=secret",
    ],
)
def test_a_bad_address_is_refused_without_being_quoted(url):
    with pytest.raises(ValueError, match="server's address") as caught:
        OpenAIChat(url, "m")
    assert "secret" not in str(caught.value)


@pytest.fixture(scope="module")
def real_server(test_data, tmp_path_factory):
    """`transformers serve`, with SmolLM2."""
    pytest.importorskip("fastapi")
    from agentgym_roleagent.llm.local.model import pretrained

    folder = tmp_path_factory.mktemp("served")
    for part in pretrained.load_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct"):
        part.save_pretrained(folder)
    with transformers_serving(folder) as url:
        yield url, str(folder)


@pytest.mark.filterwarnings("ignore:.*proposal stands")
@pytest.mark.extras
def test_against_a_real_server(real_server, tmp_path):
    url, model = real_server
    chat = OpenAIChat(url, model, api_key="", temperature=0, max_tokens=12, timeout=3600)
    questions = ["What is the capital of France?", "Write a long story."]
    capital, story = chat.chat([[{"role": "user", "content": text}] for text in questions])
    assert "Paris" in capital and not capital.cut_off and capital.prompt_tokens > 10
    assert story.cut_off and story.reply_tokens == 12

    env = EditAct(generated(), roles.Judge(chat), roles.Reviser(chat))
    env.reset(seed=0)
    assert env.step("look")[4]["intervention"].tokens > 200

    short = ["split=generated/test", "size=tiny", "max_episode_steps=1", "--max-new-tokens", "8"]
    roleagent("eval", model, *short, "--base-url", url, "--tasks", "2", "--out", tmp_path)
    played = json.loads((tmp_path / "summary.json").read_text())["conditions"]["judge-off"]
    assert (played["tasks"], played["errors"]) == (2, 0) and played["prompt_tokens"] > 100
