"""Both directions, against OpenEnv's real server and client on the loopback address."""

import concurrent.futures
import contextlib
import json
import runpy
import socket
import threading

import gymnasium
import httpx
import pytest
from helpers import ROOT

pytest.importorskip("openenv")

import uvicorn
from openenv import GenericEnvClient
from openenv.core.env_server import Action, Environment, Observation, State, create_fastapi_app

import agentgym_roleagent as ra
from agentgym_roleagent.envs import EpisodeError
from agentgym_roleagent.envs.factory import make_env
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.integrations.openenv import RemoteEnv, serve

pytestmark = pytest.mark.extras

GAMES = {"id": "RoleAgent-ALFWorld-v0", "split": "generated/test", "size": "tiny"}


class Add(Action):
    amount: int
    note: str = ""


class Sum(Observation):
    total: int
    remark: str


class Adder(Environment):
    """Someone else's env. It steps without a reset, as many do."""

    state, total = State(), 0

    def reset(self, seed=None):
        self.total = seed or 0
        return Sum(total=self.total, remark="Reach 10.")

    def step(self, action):
        self.total += action.amount
        won = self.total == 10
        return Sum(total=self.total, remark="Added.", done=won, reward=won or None)


class Echo(gymnasium.Env):
    observation_space = action_space = ra.spaces.TextSpace()

    def __init__(self, release=None, closed=None):
        self.release, self.closed, self.thread = release, closed, threading.get_ident()

    def reset(self, *, seed=None, options=None):
        return f"{seed} {options}", {}

    def step(self, action):
        if action == "raise":
            raise KeyError("no such door")
        if action == "hang":
            self.release.wait()
        return action, float("nan") if action == "nan" else 0.0, False, False, {}

    def close(self):
        if self.closed is not None:
            self.closed.append(self.thread == threading.get_ident())


@contextlib.contextmanager
def adder(port=0):
    app = create_fastapi_app(Adder, Add, Sum)
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", port)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()


def port_of(url):
    return int(url.rpartition(":")[2])


def test_structured_actions_and_observations_are_json():
    with adder() as url, RemoteEnv(url) as env:
        observation, info = env.reset(seed=4)
        assert json.loads(observation) == {"total": 4, "remark": "Reach 10."} == info
        assert '"amount"' in env.action_guide
        for action, cause in [("six", "JSON object"), ('{"amount": "six"}', "amount: ")]:
            observation, *outcome, info = env.step(action)
            assert cause in observation and outcome == [0, False, False] and not info["valid"]
        assert env.step('{"amount": 1}')[1:4] == (0, False, False)
        assert env.step('{"amount": 5}')[1:4] == (1, True, False)


def test_fields_can_be_chosen():
    with adder() as url:
        with RemoteEnv(url, action_field="amount", observation_field="remark") as env:
            assert env.reset(seed=4) == ("Reach 10.", {"total": 4})
            assert env.step("6")[:3] == ("Added.", 1, True)
        for name in ("action_field", "observation_field"):
            refused = pytest.raises(ValueError, match=f"{name} must be one of")
            with RemoteEnv(url, **{name: "nope"}) as env, refused:
                env.reset()


def test_a_full_server_is_an_episode_error_until_a_session_is_free():
    with adder() as url, RemoteEnv(url) as first, RemoteEnv(url) as second:
        first.reset()
        with pytest.raises(EpisodeError, match=r"no free session.*1/1"):
            second.reset()
        first.close()
        assert second.reset(seed=2)[1]["total"] == 2


def test_an_episode_does_not_go_on_in_a_restarted_server_but_the_next_begins_there():
    with adder() as url:
        env = RemoteEnv(url)
        env.reset(seed=4)
    with adder(port_of(url)):
        with pytest.raises(EpisodeError, match="closed the connection"):
            env.step('{"amount": 1}')
        with pytest.raises(gymnasium.error.ResetNeeded):
            env.step('{"amount": 1}')
        env.reset()
    with adder(port_of(url)), env:
        assert env.reset(seed=3)[1]["total"] == 3


def test_a_dead_server_is_an_episode_error():
    with serve(Echo) as url:
        known = RemoteEnv(url)
        known.reset()
    for env in (known, RemoteEnv(url)):
        with pytest.raises(EpisodeError, match=f"{url} cannot be reached"):
            env.reset()


def test_a_late_answer_is_not_taken_for_the_next():
    release = threading.Event()
    with serve(lambda: Echo(release)) as url, RemoteEnv(url) as env:
        env.reset()
        env._connection._timeout = 0.05
        try:
            with pytest.raises(EpisodeError, match="did not answer in"):
                env.step("hang")
        finally:
            release.set()
        env._connection._timeout = 60
        assert env.reset(seed=1, options={"a": 2})[0] == "1 {'a': 2}"


def test_a_served_env_that_fails_says_why_and_is_replaced_in_its_own_thread():
    closed = []
    with serve(lambda: Echo(closed=closed)) as url, RemoteEnv(url) as env:
        for action, cause in [("raise", "no such door"), ("nan", "the reward nan")]:
            env.reset()
            with pytest.raises(EpisodeError, match=cause):
                env.step(action)
        assert closed == [True, True]
        env.reset()
    assert closed == [True] * 4


def test_many_sessions_of_openenvs_client_each_play_as_a_local_env_does(tmp_path):
    def wrapped(env):
        return ra.wrappers.wrap(env, wia={"horizon": 1})

    settings, count = {**GAMES, "max_episode_steps": 3, "wrappers": [wrapped]}, 16
    together = threading.Barrier(count, timeout=60)
    reply = "<action>{}</action><predict>You arrive.</predict>".format

    def remotely(seed):
        with GenericEnvClient(base_url=url).sync() as client:
            results = [client.reset(seed=seed)]
            while not results[-1].done:
                together.wait()
                command = results[-1].metadata["admissible_actions"][0]
                results.append(client.step({"text": reply(command)}))
            assert client.state()["step_count"] == 3
            with pytest.raises(RuntimeError, match="call reset"):
                client.step({"text": "look"})
        return results

    with serve(settings) as url, concurrent.futures.ThreadPoolExecutor(count) as pool:
        played = list(pool.map(remotely, range(count)))
    for seed, results in enumerate(played):
        with make_env(settings) as env:
            prompt, info = env.reset(seed=seed)
            for result in results[:-1]:
                assert result.observation["text"] == prompt
                prompt, *_, info = env.step(reply(info["admissible_actions"][0]))
        last = results[-1].metadata
        assert last["truncated"] and last["wia"]["scores"] == info["wia"].scores.tolist()
        (tmp_path / "episode").write_text(json.dumps(last["recorded_episode"]))
        assert list(read_episodes(tmp_path / "episode")) == [info["recorded_episode"]]


def test_wrappers_work_on_both_sides_at_once():
    def wrapped():
        env = gymnasium.make(**GAMES, max_episode_steps=1)
        return ra.wrappers.wrap(env, history="all", wia={})

    with serve(wrapped) as url, ra.wrappers.RecordEpisodes(RemoteEnv(url)) as env:
        env.reset(seed=0)
        prompt, _, terminated, truncated, info = env.step("<action>inventory</action>")
    assert [each["role"] for each in prompt.messages] == ["user", "assistant", "user"]
    assert (terminated, truncated) == (False, True)
    assert info["recorded_episode"].final_observation == "You are not carrying anything."
    assert info["remote_response"]["command"] == "inventory"


def test_the_server_is_local_and_has_no_web_pages(monkeypatch):
    monkeypatch.setenv("ENABLE_WEB_INTERFACE", "true")
    with serve(Echo) as url, httpx.Client(base_url=url, trust_env=False) as client:
        assert url.startswith("http://127.0.0.1:")
        statuses = [client.get(path).status_code for path in ("/health", "/web", "/docs", "/redoc")]
    assert statuses == [200, 404, 404, 404]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (Echo(), {}, "needs an env of its own"),
        ({**GAMES, "splt": "x"}, {}, "Did you mean 'split'"),
        (Echo, {"sessions": 0}, "sessions"),
    ],
)
def test_bad_settings_are_refused_before_any_client_comes(env, options, message):
    with pytest.raises((TypeError, ValueError), match=message), serve(env, **options):
        pass


@pytest.mark.parametrize("url", ["127.0.0.1:8000", "http://me:secret@127.0.0.1"])
def test_a_bad_address_is_refused_and_not_quoted(url):
    with pytest.raises(ValueError, match="must look like") as error:
        RemoteEnv(url)
    assert "secret" not in str(error.value)


def test_the_example(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples/openenv_both_ways.py"), run_name="__main__")
    assert "You are not carrying anything." in capsys.readouterr().out
    episodes = list(read_episodes("runs/remote/episodes/judge-off.jsonl"))
    assert len(episodes) == 8 and all(step.valid for each in episodes for step in each.steps)


@pytest.mark.parametrize("header", [{"Origin": "https://example.invalid"}, {"Origin": "null"}])
def test_a_served_env_refuses_a_web_page(header):
    import httpx
    from websockets.exceptions import InvalidStatus
    from websockets.sync.client import connect

    with serve("Corridor-v0") as url, httpx.Client(trust_env=False, verify=False) as client:
        assert client.get(f"{url}/schema").status_code == 200
        assert client.post(f"{url}/reset", json={}, headers=header).status_code == 403
        assert client.get(f"{url}/schema", headers={"Host": "example.invalid"}).status_code == 403
        with pytest.raises(InvalidStatus, match="403"):
            connect(f"ws{url[4:]}/ws", additional_headers=header, proxy=None)
