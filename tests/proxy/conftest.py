import asyncio
import contextlib
import re
import subprocess
import sys
import threading

import pytest

from agentgym_roleagent.editing.editor import FINISH, Editor
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.types import Response


def _judge(decision):
    return "noisy" if "rm " in decision.proposal.command else "critical"


def _revise(decision):
    return Response("Look first.", 'bash({"command": "ls"})' if decision.tools else "ls")


class Running:
    """A proxy on a thread of its own."""

    def __init__(self, proxy):
        self._proxy, self._loop = proxy, asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._serving = contextlib.AsyncExitStack()
        self.address = self._do(self._serving.enter_async_context(proxy.serving("127.0.0.1", 0)))
        self.url, self.file = f"{self.address}/v1", proxy.recorder.file

    def _do(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def client(self, prefix="", api_key="none"):
        import openai

        url = f"{self.address}{prefix}/v1"
        http = openai.DefaultHttpxClient(verify=False, timeout=60)
        return openai.OpenAI(base_url=url, api_key=api_key, max_retries=0, http_client=http)

    def stop(self):
        """Return the episodes on file."""
        if self._thread.is_alive():
            self._do(self._serving.aclose())
            self._loop.call_soon_threadsafe(self._loop.stop)
            self._thread.join()
            self._loop.close()
        return list(read_episodes(self.file))


@pytest.fixture
def start(server, tmp_path):
    """With a `mode`, the proxy's judge calls any `rm` noisy, and its reviser offers `ls`."""
    pytest.importorskip("aiohttp")
    from agentgym_roleagent.proxy.judging import Judging
    from agentgym_roleagent.proxy.recorder import Recorder
    from agentgym_roleagent.proxy.server import Proxy

    def start(upstream=server.url, mode=None, judge=_judge, **options):
        proxy = Proxy(upstream, Recorder(tmp_path / "recorded/episodes.jsonl"), **options)
        if mode:
            rest = {"domain": "terminal", "rate": None, "samples": 3, "finish": FINISH}
            proxy.judging = Judging(Editor(judge, _revise, mode=mode, has_agent=True, **rest), 8)
        running = Running(proxy)
        stack.callback(running.stop)
        return running

    with contextlib.ExitStack() as stack:
        yield start


@pytest.fixture
def command(server, tmp_path):
    """Starts `roleagent proxy` as a process, which has its `address`."""
    pytest.importorskip("aiohttp")

    def command(*flags):
        program = [sys.executable, "-c", "from agentgym_roleagent.cli import app; app()", "proxy"]
        flags = ["--upstream", server.url, "--port", 0, "--out", tmp_path / "recorded", *flags]
        process = subprocess.Popen(
            [*program, *map(str, flags)], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        found = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())
        assert found, process.stderr.read()
        process.address = found[0]
        return process

    with contextlib.ExitStack() as stack:
        yield command
