"""Tools reach a local model through its chat template, in training too."""

import json

import pytest

import agentgym_roleagent as ra
from agentgym_roleagent.envs import AgentEnv, ToolEnv
from agentgym_roleagent.episodes import read_episodes
from agentgym_roleagent.trainers import samples

COLOURS = ("red", "blue")
TASKS = [{"question": f"Box {n}?", "id": n, "colour": COLOURS[n % 2]} for n in range(12)]
CALL = '<tool_call>{"name": "peek", "arguments": {"side": "top"}}</tool_call>'
RECIPE = {
    "iterations": 1,
    "model": {"name": "tiny", "tiny_width": 32, "tiny_heads": 2, "tiny_layers": 1},
    "warm_start": {"steps": 50, "batch_size": 2, "learning_rate": 1e-2},
    "rollout": {"tasks": 3, "group_size": 4, "max_new_tokens": 40},
    "wia": {"max_new_tokens": 160},
    "aiw": {"analyst": "rules"},
    "update": {"kl_weight": 0.0},
}


def peek(task, side: str):
    """Look into the box."""
    return task["colour"]


def boxes(tasks=TASKS):
    return ToolEnv([peek], tasks, lambda task, answer: answer == task["colour"], max_steps=3)


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Returns the first iteration's metrics and episodes, and the turns in each row of tokens."""

    def run(make, teacher, **settings):
        def spy(*arguments):
            rows = samples.policy_samples(*arguments)
            turns.extend(row.turns for row in rows)
            return rows

        turns, envs = [], {"env": lambda: make(TASKS[:8]), "eval_env": lambda: make(TASKS[8:])}
        monkeypatch.setattr("agentgym_roleagent.trainers.iteration.policy_samples", spy)
        ra.evaluate(teacher, tmp_path / "shown", env=envs["env"], tasks=4)
        settings["warm_start.recorded"] = tmp_path / "shown"
        summary = ra.train(RECIPE, tmp_path / "run", settings=settings, **envs)
        resumed = ra.train(RECIPE, tmp_path / "run", settings=settings, resume=True, **envs)
        assert resumed["success_after"] == summary["success_after"] > 0
        row = json.loads((tmp_path / "run/metrics.jsonl").read_text())
        assert row["logprob_gap"] < 1e-4
        return row, [*read_episodes(tmp_path / "run/episodes/train-00001.jsonl")], turns

    return run


def test_a_tool_env_trains_in_whole_conversations(train):
    _, episodes, turns = train(boxes, lambda text, _: text if text in COLOURS else CALL)
    assert episodes[0].prompts()[0][0]["role"] == "tools"
    assert turns.count(2) > len(episodes) / 2


@pytest.mark.filterwarnings("ignore:The agent raised", "ignore:Function .peek.")
def test_an_agent_that_rewrites_its_turns_trains_in_branches_with_every_method(train):
    smolagents = pytest.importorskip("smolagents")
    client = {"http_client": pytest.importorskip("openai").DefaultHttpxClient()}
    prompts = {**smolagents.EMPTY_PROMPT_TEMPLATES, "system_prompt": "Use the tools."}

    def agent(task, base_url):
        @smolagents.tool
        def peek(side: str) -> str:
            """Look into the box.

            Args:
                side: From where.
            """
            return task["colour"]

        model = smolagents.OpenAIModel("m", base_url, "-", client_kwargs=client)
        own = smolagents.ToolCallingAgent([peek], model, prompts, verbosity_level=-1)
        return own.run(task["question"]) == task["colour"]

    def teacher(prompt, info):
        seen = info["raw_observation"].split()[-1]
        return f"final_answer(answer={seen!r})" if seen in COLOURS else CALL

    row, episodes, turns = train(
        lambda tasks: AgentEnv(agent, tasks, max_steps=3),
        teacher,
        **{"algorithm": "all", "warm_start.horizon": 1},
    )
    won = [episode for episode in episodes if episode.success]
    assert turns.count(1) >= 2 * len(won) and "Observation:" in won[0].steps[-1].observation
    assert row["state_group_max"] > 1 and row["forecast_samples"] and row["aiw_library"]
    assert row["prediction_score"] > 0 and any(step.prediction_return for step in won[0].steps)


@pytest.mark.parametrize(("layout", "verbatim"), [(None, True), ("list", False)])
def test_cope_forecasts_a_tool_agents_turns_as_it_wrote_them(train, batches, layout, verbatim):
    settings = {"algorithm": "cope", "cope.update": "joint", "cope.layout": layout}
    train(boxes, lambda text, _: text if text in COLOURS else CALL, **settings)
    played = {row.scored for row in batches[-1] if row.loss == "pg"}
    forecasts = [row for row in batches[-1] if row.objective == "forecast"]
    whole = max(forecasts, key=lambda row: len(row.scored))
    assert (whole.scored in played) == verbatim
    # What asks for the next turn is read, and not taught.
    assert (len(whole.scored) < len(whole.token_ids)) == verbatim
