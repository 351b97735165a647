"""`roleagent proxy`."""

import contextlib
import os
import time
from pathlib import Path
from typing import Annotated
from urllib.parse import urlsplit

import typer
from rich.console import Console
from typer import Option

from agentgym_roleagent._support import key_in, require_extra
from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.display import Display
from agentgym_roleagent.editing.editor import FINISH, MODES, Editor
from agentgym_roleagent.editing.judge.loading import RULES, load_world_model
from agentgym_roleagent.roles.decision import DOMAINS

_VARIABLE = "VARIABLE"
_REVIEWS_AT_ONCE = 256
_OF_A_JUDGE = (
    *("judge_url", "judge_key", "judge_prompts", "judge_tokens"),
    *("domain", "mode", "rate", "samples", "finish"),
)


def proxy(
    context: typer.Context,
    upstream: Annotated[
        str, Option(metavar="URL", help="The model's server, such as http://127.0.0.1:8000/v1.")
    ],
    port: Annotated[int, Option(min=0, max=65535, help="0 picks a free one.")] = 8400,
    host: Annotated[str, Option(help="Any but a loopback address needs --key.")] = "127.0.0.1",
    out: Annotated[
        Path | None, Option(help="A folder to add episodes to. Default: runs/proxy-<time>.")
    ] = None,
    key: Annotated[
        str | None, Option(metavar=_VARIABLE, help="Holds the key that clients must present.")
    ] = None,
    upstream_key: Annotated[
        str | None, Option(metavar=_VARIABLE, help="Holds its key. Default: the client's own.")
    ] = None,
    megabytes: Annotated[float, Option(help="The largest body that is accepted.")] = 32,
    idle: Annotated[float, Option(help="Seconds without a request that end an episode.")] = 3600,
    judge: Annotated[
        str | None, Option(help="Apply EditAct: rules, a trained judge, or a model.")
    ] = None,
    judge_url: Annotated[str | None, Option(help="The server that has the judge's model.")] = None,
    judge_key: Annotated[str | None, Option(metavar=_VARIABLE, help="Holds its key.")] = None,
    judge_prompts: Annotated[
        Path | None, Option(metavar="FILE", help="For AEWM's published model: its prompts.")
    ] = None,
    judge_tokens: Annotated[
        int | None, Option(min=1, help="For its replies. Default: 512.")
    ] = None,
    domain: Annotated[str | None, Option(help=f"{', '.join(DOMAINS)}.")] = None,
    mode: Annotated[str | None, Option(help=f"{', '.join(MODES)}.")] = None,
    rate: Annotated[float | None, Option(help="The share that the random mode revises.")] = None,
    samples: Annotated[int | None, Option(min=1, help="The best mode's N. Default: 3.")] = None,
    finish: Annotated[
        list[str] | None, Option(help="A further tool that ends a task, and is not judged.")
    ] = None,
) -> None:
    """Stand between an agent and its model's server: record its episodes, and edit its turns."""
    display = Display(Console())
    with plain_errors():
        require_extra("proxy", "aiohttp")
        from agentgym_roleagent.proxy.access import Keys
        from agentgym_roleagent.proxy.judging import Judging
        from agentgym_roleagent.proxy.recorder import Recorder
        from agentgym_roleagent.proxy.server import Proxy

        given = [name for name in _OF_A_JUDGE if context.params[name] not in (None, (), [])]
        if given and judge is None:
            raise ValueError(f"--{given[0].replace('_', '-')} needs a --judge.")
        if not (0 < megabytes < 1e6 and idle > 0):
            raise ValueError(f"--megabytes and --idle must be above 0; got {megabytes} and {idle}.")
        out = out or Path("runs", time.strftime("proxy-%Y%m%d-%H%M%S"))
        if (out / "episodes").is_dir():
            raise ValueError(f"{out} belongs to a run or an evaluation. Choose another with --out.")
        upstreams = _key(upstream_key, "--upstream-key")
        judges = _key(judge_key, "--judge-key")
        # The upstream's key goes to no other server.
        if not judges and judge_url and urlsplit(judge_url)[:2] == urlsplit(upstream)[:2]:
            judges = upstreams or os.environ.get("OPENAI_API_KEY", "")
        keys = Keys(_key(key, "--key"), upstreams, judges)
        keys.check_host(host)
        recorder = Recorder(out if out.suffix == ".jsonl" else out / "episodes.jsonl")
        server = Proxy(upstream, recorder, keys, megabytes=megabytes, idle_seconds=idle)
        if judge is not None:
            model = load_world_model(
                judge,
                judge_url,
                prompts=judge_prompts,
                max_new_tokens=judge_tokens or 512,
                concurrency=_REVIEWS_AT_ONCE,
                api_key=judges,
            )
            roles = model.roles()
            editor = Editor(
                roles.get("judge"),
                roles.get("reviser"),
                domain=domain or (model.aewm.domain if model.aewm else "general"),
                mode=mode or "edit",
                rate=rate,
                samples=samples or 3,
                finish=(*FINISH, *(finish or ())),
                has_agent=True,
            )
            # A local model answers one thread at a time.
            is_local = judge_url is None and judge != RULES
            server.judging = Judging(editor, 1 if is_local else _REVIEWS_AT_ONCE)

        def announce(address: str) -> None:
            display.say(f"Listening on {address}/v1 and recording to {out}. Ctrl-C stops it.")

        server.run(host, port, announce)
    # The terminal may have been closed.
    with contextlib.suppress(OSError):
        if server.judging is not None:
            display.say(str(server.judging.report))
        display.say(f"Episodes written to {recorder.file}: {recorder.written}.")


def _key(variable: str | None, flag: str) -> str:
    if variable is None:
        return ""
    if not (key := key_in(variable, flag).strip()):
        raise ValueError(f"The environment variable that {flag} names is empty.")
    return key
