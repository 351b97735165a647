"""Text from files, envs and servers never acts on the terminal."""

import io
import sys
import warnings

import pytest
import typer
from helpers import roleagent
from rich.console import Console

from agentgym_roleagent.cli.errors import plain_errors
from agentgym_roleagent.display import Display, for_terminal

ODD = "a\x1b]0;title\x07\x9b2J\r\x08\u202eb"
SHOWN = "a?]0;title??2J???b"


def test_writing_of_any_language_and_its_layout_stay():
    text = "é\xa0東京\u3000می\u200cرود 👩\u200d🔬\n\tend"
    assert for_terminal(text) == text
    assert for_terminal("one\r\ntwo\ud83d\x00\x7f") == "one\ntwo???"


def test_a_line_and_a_bars_title(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    screen = io.StringIO()
    display = Display(Console(file=screen, force_terminal=True, width=200))
    display.say(f"{ODD}\nnext")
    assert screen.getvalue() == f"{SHOWN}\nnext\n"
    with display.bar(f"[/red]{ODD}", 1):
        pass
    assert f"[/red]{SHOWN}" in screen.getvalue()


def test_a_warning_and_an_error(capsys):
    with pytest.raises(typer.Exit), plain_errors():
        assert warnings.formatwarning(ODD, UserWarning, "", 1) == f"Warning: {SHOWN}\n"
        raise ValueError(f"{ODD}\n\tmore")
    assert capsys.readouterr().err == f"Error: {SHOWN}\n\tmore\n"


def test_a_traceback(capsys, monkeypatch):
    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    with pytest.raises(RuntimeError) as raised, plain_errors():
        raise RuntimeError(ODD)
    sys.excepthook(raised.type, raised.value, raised.tb)
    shown = capsys.readouterr().err
    assert shown.startswith("Traceback") and shown.endswith(f"RuntimeError: {SHOWN}\n")


def test_a_folders_name_and_an_envs_text(tmp_path):
    rows = tmp_path / "rows.csv"
    rows.write_text("question,answer,text\nWho\x1b]0;title\x07?,Ann,Ann sings.")
    assert SHOWN in roleagent("data", "index", rows, "--out", tmp_path / ODD)
    env = ("id=RoleAgent-SearchQA-v0", f"questions={rows}", f"corpus={rows}")
    assert "Who?]0;title??" in roleagent("play", *env, input="")
