"""What a user's check, agent or tool does costs at most its own episode."""

import asyncio
import enum
import math
import socket
import sqlite3
import urllib.request
from typing import Annotated, Literal

import httpx
import numpy as np
import pydantic
import pytest
from reciting import questions, reciter, scored, tool_env
from server import completion, post

import agentgym_roleagent as ra
from agentgym_roleagent.episodes import read_episodes


def says(text):
    return lambda observation, info: text


def observed(action, tool):
    env = tool_env(tools=[tool])()
    env.reset(seed=0)
    return env.step(action)[0]


@pytest.mark.parametrize("reward", [0.7 + 0.2 + 0.1, np.float32(0.1) * 10, sum([0.1] * 10)])
def test_a_rounded_full_reward_is_a_win(reward, tmp_path):
    whole = scored(says("Done."), tmp_path, tool_env(check=lambda task, answer: reward))
    assert whole["success"] == whole["measures"]["score"] == 1


def test_an_answer_that_the_check_cannot_read_is_a_loss(tmp_path):
    def agent(observation, info):
        return "4" if info["task_id"] == "test-0" else "about four"

    with pytest.warns(UserWarning, match=r"check raised ValueError .*test_checks\.py"):
        whole = scored(agent, tmp_path, tool_env(check=lambda task, answer: int(answer) == 4))
    assert (whole["success"], whole["errors"]) == (0.25, 0)


@pytest.fixture
def dead_address():
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{bound.getsockname()[1]}/v1"


@pytest.mark.parametrize("client", ["httpx", "urllib", "openai", "503"])
def test_a_grader_that_cannot_be_reached_is_an_error(client, dead_address, server, tmp_path):
    server.answer = lambda request: (503, "busy", {})

    def check(task, answer):
        if task["id"] != "test-1":
            return 1
        if client == "openai":
            openai = pytest.importorskip("openai")
            openai.OpenAI(base_url=dead_address, api_key="none", max_retries=0).models.list()
        if client == "urllib":
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(dead_address)
        url = server.url if client == "503" else dead_address
        httpx.post(url, json={}, trust_env=False, verify=False).raise_for_status()

    whole = scored(says("Done."), tmp_path, tool_env(check=check))
    assert (whole["success"], whole["tasks"], whole["errors"]) == (1, 3, 1)


@pytest.mark.parametrize("bad", [math.nan, math.inf, None])
def test_a_reward_that_is_no_number_costs_its_episode(bad, tmp_path):
    env = tool_env(check=lambda task, answer: bad if task["id"] == "test-2" else 1)
    whole = scored(says("Done."), tmp_path, env)
    assert (whole["tasks"], whole["errors"]) == (3, 1) and "finite number" in whole["first_error"]


def test_a_server_that_drops_old_messages_gives_outgrown_episodes(server, tmp_path):
    def answer(request):
        words = sum(len((each["content"] or "").split()) for each in request["messages"])
        reply = completion("read({})")
        return reply | {"usage": {"prompt_tokens": min(words, 1000), "completion_tokens": 3}}

    def read():
        return "word " * 400

    server.answer = answer
    whole = scored("m", tmp_path, tool_env(tools=[read], max_steps=8), base_url=server.url)
    episodes = [*read_episodes(tmp_path / "episodes/judge-off.jsonl")]
    assert whole["outgrown"] == 4 and all(len(each.steps) <= 4 for each in episodes)


def test_one_async_client_serves_every_episode_even_in_a_notebook(server, tmp_path):
    server.answer = lambda request: "yes"
    client, loops = httpx.AsyncClient(trust_env=False, verify=False), set()

    async def check(task, answer):
        loops.add(asyncio.get_running_loop())
        return (await client.post(server.url, json={})).is_success

    async def cell():
        return scored(says("Done."), tmp_path, tool_env(check=check), repeats=5, concurrency=4)

    whole = asyncio.run(cell())
    assert (whole["success"], whole["errors"], len(loops)) == (1, 0, 1)


def test_agents_that_take_turns_do_not_wait_for_a_full_batch(tmp_path):
    gate = asyncio.Semaphore(1)

    async def agent(task, url):
        async with gate:
            asked = {"messages": [{"role": "user", "content": task["question"]}]}
            return (await asyncio.to_thread(post, f"{url}/chat/completions", json=asked)).is_success

    model = reciter(tmp_path / "model", "Done.")
    whole = scored(model, tmp_path / "e", lambda: ra.envs.AgentEnv(agent, questions("test")))
    assert (whole["success"], whole["errors"]) == (1, 0)


class Floor(enum.StrEnum):
    GROUND, FIRST = "0", "1"


class Parcel(pydantic.BaseModel):
    grams: int = pydantic.Field(gt=0)
    floor: Floor = Floor.GROUND


def send(
    parcels: list[Parcel],
    floor: Floor | None = None,
    speed: Literal["1", "2"] = "1",
    days: int = pydantic.Field(2, le=9, description="How long it may take."),
    notes: list[str] = pydantic.Field(default_factory=list),  # noqa: B008
    copies: Annotated[int, pydantic.Field(ge=1)] = 1,
):
    return [parcels[0].grams, floor and floor.name, speed, days, notes, copies]


def test_fields_models_and_enums_are_offered_in_place():
    schema = tool_env(tools=[send])().tool_schemas[0]["function"]["parameters"]
    assert "$ref" not in str(schema) and schema["required"] == ["parcels"]
    assert schema["properties"]["parcels"]["items"]["properties"]["floor"]["enum"] == ["0", "1"]
    days = {"default": 2, "maximum": 9, "description": "How long it may take.", "type": "integer"}
    assert schema["properties"]["days"] == days


def test_they_are_checked_and_reach_the_tool():
    assert observed('send(parcels=[{"grams": 5}])', send) == '[5,null,"1",2,[],1]'
    said = observed('send(parcels=[{"grams": 0}], days=10, copies=0)', send)
    assert all(name in said for name in ("parcels.0.grams:", "days:", "copies:"))
    values = {"parcels": '[{"grams": 5}]', "floor": "1", "speed": "2"}
    xml = "".join(f"<parameter={name}>\n{value}\n</parameter>" for name, value in values.items())
    assert observed(f"<function=send>{xml}</function>", send) == '[5,"FIRST","2",2,[],1]'


def test_a_model_that_holds_itself_keeps_its_reference():
    class Node(pydantic.BaseModel):
        children: list["Node"] = []

    def count(tree: Node):
        return len(tree.children)

    schema = tool_env(tools=[count])().tool_schemas[0]["function"]["parameters"]
    assert "children" in schema["properties"]["tree"]["properties"] and "Node" in schema["$defs"]


def test_tables_and_arrays_are_shown_whole():
    pandas = pytest.importorskip("pandas")
    table = pandas.DataFrame({"n": range(100), "text": ["long " * 30 + "end"] * 100})
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row

    def shown(value):
        def tool():
            return value

        return observed("tool({})", tool)

    assert shown(table).count("end") == 100 and shown(table).startswith("n,text\n0,")
    assert shown({"rows": table.set_index("text")["n"]}).count("end") == 100
    assert shown(np.arange(2000)) == str([*range(2000)]).replace(" ", "")
    assert shown({"mean": np.float32(0.5), "any": np.True_}) == '{"mean":0.5,"any":true}'
    assert shown(database.execute("select 1 as a").fetchall()) == '[{"a":1}]'
    assert shown({"review": "good \ud83d"}) == '{"review":"good \ud83d"}'
