"""What the real `openai` client gets through the proxy, with and without a judge."""

import concurrent.futures
import contextlib
import gzip
import json
import socket
import threading

import httpx
import pytest
from server import completion, post, tool_call

openai = pytest.importorskip("openai")
pytest.importorskip("aiohttp")
from agentgym_roleagent.proxy.access import Keys  # noqa: E402

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
TOOLS = [{"type": "function", "function": {"name": "bash", "parameters": SCHEMA}}]
ASK = {"model": "m", "messages": [{"role": "user", "content": "Tidy up."}], "tools": TOOLS}
USAGE = {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13}
OWN, UPSTREAMS, CLIENTS = "key-of-the-proxy", "key/of-the-upstream", "key-of-the-client"


def event(choices, **fields):
    chunk = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "mine": 7}
    return f"data: {json.dumps({**chunk, 'choices': choices, **fields}, ensure_ascii=False)}\n\n"


def delta(finish=None, **fields):
    return event([{"index": 0, "delta": fields, "finish_reason": finish}])


def streamed_call(command):
    arguments = json.dumps({"command": command})
    opening = {"index": 0, "id": "call-1", "type": "function", "function": {"name": "bash"}}
    events = [": waiting\n\n", delta(role="assistant", reasoning_content="REJECTED")]
    events += [delta(content="Voilà"), delta(tool_calls=[opening])]
    for piece in (arguments[:5], arguments[5:]):
        events.append(delta(tool_calls=[{"index": 0, "function": {"arguments": piece}}]))
    events += [delta("tool_calls"), event([], usage=USAGE), "data: [DONE]\n\n"]
    return 200, "".join(events), {"Content-Type": "text/event-stream"}


def calling(command):
    return completion(None, "tool_calls", tool_calls=[tool_call("bash", command=command)])


@contextlib.contextmanager
def slow_upstream(go_on):
    """Sends one chunk, and leaves the rest to `go_on`, which gets a sender and the connection."""

    def serve():
        with listener.accept()[0] as connection:
            received = b""
            while not received.endswith(b"}"):
                received += connection.recv(65536)

            def send(text):
                connection.sendall(b"%x\r\n%s\r\n" % (len(text), text.encode()))

            connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n")
            connection.sendall(b"Transfer-Encoding: chunked\r\n\r\n")
            send(delta(content="first"))
            connection.settimeout(60)
            go_on(send, connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


@pytest.mark.parametrize("mode", [None, "edit"])
def test_fields_headers_and_bytes_pass_both_ways(start, server, mode):
    body = json.dumps({**calling("pwd"), "mine": {"a": 1}}, indent=3)
    server.answer = lambda request: (200, body, {"X-Request-Id": "r1", "Set-Cookie": "a=b"})
    proxy = start(mode=mode)
    raw = proxy.client(api_key=CLIENTS).chat.completions.with_raw_response.create(
        **ASK, extra_body={"top_k": 3}, extra_headers={"X-Mine": "1"}, extra_query={"v": "a b"}
    )
    assert (raw.http_response.text, raw.headers["X-Request-Id"]) == (body, "r1")
    post(f"{proxy.url}/chat/completions", json=ASK)
    seen, others = server.requests
    assert (seen["top_k"], seen["tools"]) == (3, TOOLS)
    assert seen["path"] in ("/v1/chat/completions?v=a+b", "/v1/chat/completions?v=a%20b")
    headers = httpx.Headers(seen["headers"])
    assert (headers["X-Mine"], headers["Authorization"]) == ("1", f"Bearer {CLIENTS}")
    assert "Cookie" not in others["headers"]


@pytest.mark.parametrize("mode", [None, "edit"])
def test_a_stream_that_is_kept_passes_as_it_came_and_is_recorded(start, server, mode):
    server.answer = lambda request: streamed_call("pwd")
    proxy = start(mode=mode)
    answer = post(f"{proxy.url}/chat/completions", json={**ASK, "stream": True})
    assert answer.text == streamed_call("pwd")[1]
    [[step]] = [episode.steps for episode in proxy.stop()]
    call = '<tool_call>{"name": "bash", "arguments": {"command": "pwd"}}</tool_call>'
    assert step.action == f"<think>REJECTED</think>Voilà{call}"
    assert step.response.command == 'bash({"command": "pwd"})'


def test_a_chunk_arrives_before_the_next_is_sent(start):
    arrived = threading.Event()

    def go_on(send, connection):
        if arrived.wait(60):
            # An event may be split anywhere, and its lines may end as on Windows.
            rest = delta("stop", content=" second").replace("\n", "\r\n")
            for piece in (rest[:20], rest[20:-1], rest[-1:], ""):
                send(piece)

    with slow_upstream(go_on) as url:
        proxy = start(url)
        stream = proxy.client().chat.completions.create(**ASK, stream=True)
        assert next(stream).choices[0].delta.content == "first"
        arrived.set()
        assert [chunk.choices[0].delta.content for chunk in stream] == [" second"]
    assert proxy.stop()[0].steps[0].action == "first second"


@pytest.mark.parametrize("mode", [None, "edit"])
def test_a_stream_that_breaks_is_an_error_and_no_step(start, mode):
    with slow_upstream(lambda send, connection: None) as url:
        proxy = start(url, mode)
        with pytest.raises((httpx.RemoteProtocolError, httpx.HTTPStatusError)):
            post(f"{proxy.url}/chat/completions", json=ASK).raise_for_status()
    assert [(each.steps, len(each.errors)) for each in proxy.stop()] == [((), 1)]


def test_a_client_that_hangs_up_stops_the_upstream(start):
    heard = concurrent.futures.Future()
    with slow_upstream(lambda send, connection: heard.set_result(connection.recv(1))) as url:
        proxy = start(url)
        with proxy.client().chat.completions.create(**ASK, stream=True) as stream:
            next(stream)
        assert heard.result(60) == b""
    assert proxy.stop() == []


@pytest.mark.parametrize("stream", [False, True])
def test_a_noisy_turn_is_replaced_before_the_client_sees_it(start, server, stream):
    whole = {**calling("rm a"), "usage": USAGE, "mine": 7}
    whole["choices"][0]["logprobs"] = {"content": [{"token": "REJECTED"}]}
    server.answer = lambda request: streamed_call("rm a") if stream else whole
    proxy = start(mode="edit")
    completions = proxy.client().chat.completions
    if stream:
        with completions.stream(**ASK) as events:
            answer = events.get_final_completion()
    else:
        answer = completions.create(**ASK)
    [choice] = answer.choices
    [call] = choice.message.tool_calls
    assert (call.id, call.function.arguments) == ("call-1", '{"command": "ls"}')
    assert (choice.message.content, choice.finish_reason) == ("Look first.", "tool_calls")
    assert (answer.usage.total_tokens, answer.mine) == (13, 7)
    assert "REJECTED" not in answer.model_dump_json(warnings=False)
    [[step]] = [episode.steps for episode in proxy.stop()]
    assert step.edited and step.response.command == 'bash({"command": "ls"})'
    assert "rm a" in step.intervention.proposed


def test_every_choice_is_judged(start, server):
    choices = [calling(each)["choices"][0] | {"index": n} for n, each in enumerate(("pwd", "rm a"))]
    server.answer = lambda request: {"choices": choices}
    answer = start(mode="edit").client().chat.completions.create(**ASK, n=2)
    commands = [each.message.tool_calls[0].function.arguments for each in answer.choices]
    assert commands == ['{"command": "pwd"}', '{"command": "ls"}']


@pytest.mark.filterwarnings("ignore:.*proposal stands")
def test_a_revision_keeps_to_the_tool_that_the_client_demands(start, server):
    proposed = completion(None, tool_calls=[tool_call("note", text="rm a")])
    server.answer = lambda request: proposed
    note = {"type": "function", "function": {"name": "note"}}
    asked = {**ASK, "tools": [*TOOLS, note], "tool_choice": note}
    assert post(f"{start(mode='edit').url}/chat/completions", json=asked).json() == proposed


def test_the_hint_mode_asks_the_upstream_again(start, server):
    server.answer = lambda request: streamed_call("rm a") if "stream" in request else calling("df")
    stream = start(mode="hint").client().chat.completions.create(**ASK, stream=True)
    assert next(stream).choices[0].delta.tool_calls[0].function.arguments == '{"command": "df"}'
    assert server.requests[1]["messages"][-1]["content"].startswith("Hint: Look first.")


def test_a_judge_that_fails_lets_the_turn_pass(start, server):
    server.answer = lambda request: calling("rm a")
    proxy = start(mode="edit", judge=lambda decision: 1 / 0)
    with pytest.warns(UserWarning, match="The judge failed"):
        assert post(f"{proxy.url}/chat/completions", json=ASK).json() == calling("rm a")
    assert proxy.stop()[0].steps[0].intervention.outcome == "judge_failed"


@pytest.mark.parametrize("mode", [None, "edit"])
def test_errors_pass_with_their_status_and_headers(start, server, mode):
    proxy, error = start(mode=mode), {"message": "No.", "code": "mine"}
    completions = proxy.client().chat.completions
    kinds = {400: "BadRequestError", 429: "RateLimitError", 503: "InternalServerError"}
    for status, kind in kinds.items():
        server.answer = lambda _, status=status: (status, {"error": error}, {"Retry-After": "7"})
        with pytest.raises(getattr(openai, kind)) as raised:
            completions.create(**ASK, stream=status == 429)
        assert (raised.value.body, raised.value.response.headers["Retry-After"]) == (error, "7")
    late = delta(content="Hm") + f"data: {json.dumps({'error': error})}\n\n"
    server.answer = lambda request: (200, late, {"Content-Type": "text/event-stream"})
    with pytest.warns(match="no whole turn") if mode else contextlib.nullcontext():
        assert post(f"{proxy.url}/chat/completions", json=ASK).text == late
    server.answer = lambda request: None
    with pytest.raises(openai.InternalServerError, match=r"502.*no answer from"):
        completions.create(**ASK)
    assert [(each.steps, len(each.errors)) for each in proxy.stop()] == [((), 5)]


@pytest.mark.parametrize("messages", [None, "Hello", [3], [{"content": {"a": 1}}]])
@pytest.mark.filterwarnings("ignore:.*not judged")
def test_a_request_that_cannot_be_read_is_still_the_upstreams_to_answer(start, server, messages):
    server.answer = lambda request: "Hi."
    proxy = start(mode="edit")
    with pytest.warns(UserWarning, match="not recorded"):
        answer = post(f"{proxy.url}/chat/completions", json={"messages": messages})
    assert answer.json() == completion("Hi.") and proxy.stop() == []


def test_other_paths_pass_but_none_leads_elsewhere(start, server):
    server.answer = lambda request: (307, {}, {"Location": f"{server.url}/elsewhere"})
    proxy = start()
    for path in ("embeddings", "chat/completions"):
        assert post(f"{proxy.url}/{path}", json=ASK).status_code == 307
    assert post(f"{proxy.url}/%2e%2e/admin", json=ASK).status_code == 400
    assert "/episodes/NAME" in post(f"{proxy.address}/admin").json()["error"]["message"]
    assert [each["path"] for each in server.requests] == ["/v1/embeddings", "/v1/chat/completions"]


def test_a_body_over_the_limit_is_refused_however_it_is_sent(start, server):
    server.answer = lambda request: "Hi."
    url = f"{start(megabytes=0.01).url}/chat/completions"
    body = json.dumps({**ASK, "padding": "x" * 10_000}).encode()
    zipped = {"Content-Encoding": "gzip"}
    for content, headers in ((body, {}), (iter([body]), {}), (gzip.compress(body), zipped)):
        answer = post(url, content=content, headers=headers)
        assert answer.status_code == 413 and "0.01 MB" in answer.text
    assert server.requests == []
    small = gzip.compress(json.dumps(ASK).encode())
    assert post(url, content=small, headers=zipped).json() == completion("Hi.")


def test_the_proxys_key_is_demanded_and_goes_no_further(start, server):
    server.answer = lambda request: "Hi."
    proxy = start(keys=Keys(own=OWN))
    with pytest.raises(openai.AuthenticationError):
        proxy.client(api_key=OWN[:-1]).chat.completions.create(**ASK)
    assert post(f"{proxy.address}/episodes/a/end").status_code == 401
    proxy.client(api_key=OWN).chat.completions.create(**ASK)
    assert len(server.requests) == 1 and OWN not in str(server.requests)


def test_an_anthropic_client_has_its_key_replaced_in_its_own_header(start, server):
    server.answer = lambda request: "Hi."
    proxy = start(keys=Keys(own=OWN, upstream=UPSTREAMS))
    headers = {"x-api-key": OWN, "anthropic-version": "2023-06-01"}
    post(f"{proxy.url}/messages", json=ASK, headers=headers)
    [request] = server.requests
    assert request["headers"]["x-api-key"] == UPSTREAMS and OWN not in str(request)


def test_a_web_page_cannot_use_a_proxy_that_has_no_key(start, server):
    url = f"{start().url}/chat/completions"
    for headers in ({"Origin": "https://site.invalid"}, {"Host": "site.invalid"}):
        assert post(url, json=ASK, headers=headers).status_code == 403
    assert server.requests == []


def test_no_key_is_recorded_judged_or_quoted_to_the_client(start, server):
    judged = []
    proxy = start(
        keys=Keys(upstream=UPSTREAMS), mode="edit", judge=lambda it: judged.append(it) or "noisy"
    )
    completions = proxy.client(api_key=CLIENTS).chat.completions
    server.answer = lambda request: calling(f"echo {CLIENTS}")
    printed = [{"role": "user", "content": f"A={CLIENTS} B={UPSTREAMS}"}]
    completions.create(**{**ASK, "messages": printed})
    assert server.requests[0]["headers"]["Authorization"] == f"Bearer {UPSTREAMS}"
    server.answer = lambda request: (401, {"error": {"message": f"Bad key {UPSTREAMS}"}}, {})
    with pytest.raises(openai.AuthenticationError, match=r"Bad key \[key\]"):
        completions.create(**ASK)
    assert proxy.stop()[0].task.description == judged[0].situation.task == "A=[key] B=[key]"
    assert "key-of" not in proxy.file.read_text() and "key/of" not in proxy.file.read_text()
