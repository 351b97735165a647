"""Puts a page together: one HTML file that can load nothing, and runs only its own script."""

import base64
import functools
import hashlib
from collections.abc import Sequence
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2

from agentgym_roleagent._storage import write_atomically

_SHARED_SCRIPTS = ("dom.js", "address.js", "charts.js")


def fill_page(template: str, scripts: Sequence[str], styles: Sequence[str], **values: Any) -> str:
    script = "\n".join(map(_asset, (*_SHARED_SCRIPTS, *scripts)))
    style = "\n".join(map(_asset, ("page.css", *styles)))
    values |= {"script_hash": _hash(script), "style_hash": _hash(style)}
    page = _templates().get_template(template).render(values, script=script, style=style)
    # UTF-8 has no lone surrogates.
    return page.encode(errors="replace").decode()


def check_page_name(out: Path | None) -> None:
    if out is not None and (out.suffix.lower() not in (".html", ".htm") or out.is_dir()):
        raise ValueError(f"--out must name an .html file; got {out}.")


def write_page(out: Path, page: str, command: str) -> None:
    try:
        write_atomically(out, page)
    except OSError as error:
        raise OSError(
            f"Cannot write {out}: {error.strerror}. `roleagent {command} --out FILE` writes it "
            "elsewhere."
        ) from None


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )


def _asset(name: str) -> str:
    return (resources.files(__package__) / "assets" / name).read_text(encoding="utf-8")


def _hash(text: str) -> str:
    return "sha256-" + base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
