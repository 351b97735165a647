"""What `roleagent proxy` adds to a request, and whether it keeps 200 conversations apart.

    python -m benchmarks.speed.proxy

The client, the proxy and an upstream that answers at once are three processes on this machine.
Direct and proxied requests take turns, so that both meet the same load. It exits 1 if a reply or
a record is wrong, or if the median that is added reaches 5 ms.
"""

import argparse
import asyncio
import contextlib
import json
import multiprocessing
import random
import re
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import aiohttp
import numpy as np
from aiohttp import web

from agentgym_roleagent.episodes import read_episodes

TARGET_MS = 5
COMMAND = [sys.executable, "-c", "from agentgym_roleagent.cli import app; app()", "proxy"]


def reply_to(text):
    return f"<action>echo {text[:40].strip()}</action>"


async def answer(request):
    asked = await request.json()
    await asyncio.sleep(asked["wait"])
    text = reply_to(asked["messages"][-1]["content"])
    if not asked["stream"]:
        message = {"role": "assistant", "content": text}
        return web.json_response({"choices": [{"message": message, "finish_reason": "stop"}]})
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    choices = [{"delta": {"content": letter}} for letter in text]
    for choice in [*choices, {"delta": {}, "finish_reason": "stop"}]:
        await response.write(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
    await response.write(b"data: [DONE]\n\n")
    return response


def serve(listener):
    application = web.Application(client_max_size=2**26)
    application.router.add_post("/v1/chat/completions", answer)
    web.run_app(application, sock=listener, print=None, access_log=None, backlog=1024)


@contextlib.contextmanager
def upstream():
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        process = multiprocessing.Process(target=serve, args=(listener,))
        process.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"
        finally:
            process.terminate()


@contextlib.contextmanager
def proxy(url, out):
    command = [*COMMAND, "--upstream", url, "--port", "0", "--out", out]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield re.search(r"http://\S+", process.stdout.readline())[0]
        finally:
            process.terminate()
            process.communicate()


async def ask(session, url, messages, stream, wait=0):
    """The reply, and the milliseconds until its last byte."""
    body = json.dumps({"model": "m", "messages": messages, "stream": stream, "wait": wait})
    started = time.perf_counter()
    async with session.post(f"{url}/chat/completions", data=body) as response:
        text = await response.text()
    took = 1000 * (time.perf_counter() - started)
    if not stream:
        return json.loads(text)["choices"][0]["message"]["content"], took
    chunks = map(json.loads, re.findall(r"data: (\{.*)", text))
    return "".join(each["choices"][0]["delta"].get("content", "") for each in chunks), took


async def latency(urls, turns, stream, requests):
    """Times for each address, over conversations that grow by 2 kB at each of `turns` turns."""
    times = [[] for _ in urls]
    async with aiohttp.ClientSession() as session:
        for number in range(requests):
            if number % turns == 0:
                messages = []
            messages.append({"role": "user", "content": f"{number:<40}" + "some text " * 200})
            for url, taken in zip(urls, times, strict=True):
                reply, took = await ask(session, url, messages, stream)
                taken.append(took)
            messages.append({"role": "assistant", "content": reply})
    return np.array(times)


def script(number, turns):
    """All conversations begin alike, so that only their later turns tell them apart."""
    return ["Begin.", *(f"conversation {number} turn {turn}" for turn in range(1, turns))]


async def crowd(url, conversations, turns):
    """The seconds taken, and the wrong replies. The upstream waits 50 to 150 ms for each."""

    async def converse(session, number):
        messages, wrong, rng = [], 0, random.Random(number)
        for text in script(number, turns):
            messages.append({"role": "user", "content": text})
            reply, _ = await ask(session, url, messages, number % 2 == 1, rng.uniform(0.05, 0.15))
            messages.append({"role": "assistant", "content": reply})
            wrong += reply != reply_to(text)
        return wrong

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        started = time.perf_counter()
        wrong = await asyncio.gather(*(converse(session, each) for each in range(conversations)))
    return time.perf_counter() - started, sum(wrong)


def show_latency(direct, out, requests):
    print("| Requests | Direct, ms | Proxied, ms | Added: median | Added: 95th percentile |")
    print("|---|---|---|---|---|")
    medians = []
    with proxy(direct, out) as proxied:
        for name, turns, stream in (
            ("One turn, 2 kB", 1, False),
            ("One turn, streamed in about 25 chunks", 1, True),
            ("50 turns, growing to 100 kB", 50, False),
        ):
            alone, through = asyncio.run(latency([direct, proxied], turns, stream, requests))
            added = np.percentile(through - alone, [50, 95])
            figures = (np.median(alone), np.median(through), *added)
            print(f"| {name} | {' | '.join(f'{each:.2f}' for each in figures)} |")
            medians.append(added[0])
    return max(medians) < TARGET_MS


def show_crowd(direct, out, conversations, turns):
    alone, _ = asyncio.run(crowd(direct, conversations, turns))
    with proxy(direct, out) as proxied:
        through, wrong = asyncio.run(crowd(proxied, conversations, turns))
    recorded = [
        tuple((step.observation, step.action) for step in episode.steps)
        for episode in read_episodes(out)
    ]
    expected = {
        tuple((text, reply_to(text)) for text in script(number, turns))
        for number in range(conversations)
    }
    exact = len(expected.intersection(recorded))
    print(
        f"\n{conversations} unnamed conversations at once, of {turns} turns, half streamed: "
        f"{alone:.2f} s direct and {through:.2f} s proxied. {wrong} wrong replies; "
        f"{len(recorded)} episodes, of which {exact} are exactly one conversation."
    )
    return wrong == 0 and exact == len(recorded) == conversations


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--requests", type=int, default=500)
    parser.add_argument("--conversations", type=int, default=200)
    parser.add_argument("--turns", type=int, default=10)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, upstream() as direct:
        quick = show_latency(direct, Path(folder, "one.jsonl"), options.requests)
        apart = show_crowd(direct, Path(folder, "many.jsonl"), options.conversations, options.turns)
    sys.exit(0 if quick and apart else 1)


if __name__ == "__main__":
    main()
