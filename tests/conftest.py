import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from server import serving

# Test processes run side by side, so each keeps to one core.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["TOKENIZERS_PARALLELISM"] = "false"

settings.register_profile(
    "quick",
    max_examples=100,
    derandomize=True,
    database=None,
    # Neither running an example nor making one is timed, since the machine may be busy.
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_collect_file():
    """As a doctest module, a test file that cannot be imported would only be skipped."""
    return [each for each in (yield) if type(each).__name__ != "DoctestModule"]


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"browser", "test_data"} & {*getattr(item, "fixturenames", ())}:
            item.add_marker(pytest.mark.extras)


@pytest.fixture(autouse=True)
def private_folders(tmp_path, tmp_path_factory, monkeypatch):
    """Keep tests away from the user's games and index."""
    monkeypatch.setenv("ALFWORLD_DATA", str(tmp_path / "alfworld-data"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    # Moving the cache must not make every run download its models again.
    monkeypatch.setenv(
        "HF_HOME", os.environ.get("HF_HOME", str(Path.home() / ".cache/huggingface"))
    )


@pytest.fixture(scope="session")
def test_data():
    folder = os.environ.get("ROLEAGENT_TEST_DATA")
    if not folder:
        pytest.skip("set ROLEAGENT_TEST_DATA to the public test data (docs/architecture.md)")
    return Path(folder)


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    with serving() as server:
        yield server


@pytest.fixture
def aewm_prompts(tmp_path):
    """A folder with the layout and the names of AEWM's prompts, and texts of our own."""
    folder = tmp_path / "editact/prompts"
    folder.mkdir(parents=True)
    systems = 'JUDGE_SYSTEM_PROMPT = "JUDGE"\nREVISION_SYSTEM_PROMPT = "REVISE"\nraise SystemExit\n'
    question = 'JUDGE_USER_PROMPT = "PAST\\n{prefix_history}\\nNOW\\n{current_action}"\n'
    for name, text in (("search", systems), ("terminal", systems + question)):
        (folder / f"{name}.py").write_text(text)
    (folder / "swe.py").write_text(systems + question)
    (folder.parent / "agent.py").write_text('a = "x" if b else "y"\nc = "Rate." if b else "Redo."')
    return folder
