"""A line that was not written whole costs its own record, wherever it is."""

import pytest
from helpers import roleagent, scripted
from hypothesis import given
from hypothesis import strategies as st

from agentgym_roleagent.episodes import episode_line, read_episodes

FIRST, TORN, LAST = (episode_line(scripted(name)).encode() for name in "abc")


@given(kept=st.integers(1, len(TORN) - 2), after=st.sampled_from([b"\n", b"", b"\0\0\0\n"]))
def test_the_other_episodes_are_read(tmp_path_factory, kept, after):
    file = tmp_path_factory.getbasetemp() / "torn.jsonl"
    kept = max(kept, len('{"version":')) if not after else kept
    file.write_bytes(FIRST + TORN[:kept] + after + LAST)
    with pytest.warns(UserWarning, match="line 2, was not written whole"):
        assert [each.task.id for each in read_episodes(file)] == ["a", "c"]


def test_the_report_counts_them(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(FIRST + TORN[:50] + b"\n" + LAST + TORN[:70])
    with pytest.warns(UserWarning, match="not written whole"):
        assert "0 of 2 episodes" in roleagent("report", tmp_path)


def test_a_file_of_something_else_is_still_refused(tmp_path):
    (tmp_path / "a.jsonl").write_bytes(FIRST + b"question,answer\n")
    with pytest.raises(ValueError, match="line 2, is not an episode"):
        [*read_episodes(tmp_path / "a.jsonl")]
