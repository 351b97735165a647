import gymnasium
import pytest
from helpers import Corridor, generated

from agentgym_roleagent.episodes import append_episodes, read_episodes
from agentgym_roleagent.wrappers import RecordEpisodes, wrap


def record(path, actions=("go\u2028<predict>café 1</predict>", "I give up. Sorry.", "go", "go")):
    env = wrap(gymnasium.make("Corridor-v0"), wia={"horizon": 2}, record_to=path)
    hashes = [env.reset()[1]["state_hash"]]
    for action in actions:
        info = env.step(action)[4]
        hashes.append(info["state_hash"])
    return info["recorded_episode"], hashes


def test_each_step_holds_the_state_that_it_started_from(tmp_path):
    episode, hashes = record(tmp_path / "new/episodes.jsonl")
    assert [step.observation for step in episode.steps] == ["café 0", "café 1", "café 1", "café 2"]
    assert [step.state_hash for step in episode.steps] == hashes[:-1]
    assert [step.valid for step in episode.steps] == [True, False, True, True]
    assert episode.steps[0].prediction_scores == (1.0, 0.0)
    assert episode.steps[-1].prediction_scores == (0.0, None)
    assert (episode.task_set, episode.final_observation) == ("Corridor-v0", "café 3")
    assert episode.success and not episode.truncated
    assert list(read_episodes(tmp_path / "new/episodes.jsonl")) == [episode]


def test_an_episode_names_its_task_and_task_set():
    env = RecordEpisodes(generated(max_episode_steps=1))
    task = env.unwrapped.tasks[3]
    env.reset(options={"task_id": task.id})
    episode = env.step("look")[4]["recorded_episode"]
    assert (episode.task, episode.task_set) == (task, "generated/tiny/test")


def test_an_unwritable_path_fails_at_once(tmp_path):
    with pytest.raises(IsADirectoryError):
        RecordEpisodes(Corridor(), tmp_path)


def test_a_file_saved_on_windows_reads_the_same(tmp_path):
    path = tmp_path / "episodes.jsonl"
    episode, _ = record(path)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n\r\n"))
    assert list(read_episodes(path)) == [episode]


def test_a_torn_line_is_named_and_does_not_spoil_the_next(tmp_path):
    path = tmp_path / "episodes.jsonl"
    episode, _ = record(path)
    whole = path.read_text()
    path.write_text(whole + whole[:50])
    append_episodes(path, [episode])
    with pytest.warns(UserWarning, match="line 2, was not written whole"):
        assert [*read_episodes(path)] == [episode, episode]
    assert path.read_text().endswith(f"\n{whole}")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"version": 99}', "its version is 99"),
        ("{}", "it has no 'version'"),
        ('{"version": 1, "steps": [{"reward": "n/a"}]}', "reward cannot be 'n/a'"),
        ('{"version": 1, "steps": null}', "steps cannot be None"),
    ],
)
def test_other_formats_are_refused(tmp_path, line, cause):
    (tmp_path / "other.jsonl").write_text(line)
    with pytest.raises(ValueError, match=cause):
        list(read_episodes(tmp_path / "other.jsonl"))
