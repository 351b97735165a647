"""`evaluate`, with a user's agent, prompt, parser and env."""

import dataclasses
import functools
import itertools
import json
import re
import subprocess
import sys

import gymnasium
import numpy as np
import outside
import pytest
from helpers import generated, roleagent, scripted
from outside import Parity, perfect
from server import completion

import agentgym_roleagent as ra
from agentgym_roleagent.episodes import append_episodes, read_episodes
from agentgym_roleagent.llm import OpenAIChat
from agentgym_roleagent.report.intervals import over_tasks, pass_all, pass_at, wilson
from agentgym_roleagent.types import Response

TINY = {"split": "generated/test", "size": "tiny", "max_episode_steps": 3}
pytestmark = pytest.mark.filterwarnings("ignore:.*proposal stands")


@pytest.fixture
def evaluate(tmp_path):
    """Return the figures with the judge off, from a new folder `evaluate.out`."""
    numbers = itertools.count()

    def run(agent, env=Parity, **options):
        run.out = tmp_path / str(next(numbers))
        run.summary = ra.evaluate(agent, run.out, env=env, **{"tasks": 10, **options})
        return run.summary["conditions"]["judge-off"]

    return run


def steps(out, condition="judge-off"):
    return [s for each in read_episodes(out / f"episodes/{condition}.jsonl") for s in each.steps]


def test_the_public_functions_load_no_torch():
    code = "import sys, agentgym_roleagent as ra; assert 'pydantic' not in sys.modules; "
    code += "ra.train, ra.evaluate; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
    assert roleagent("--version").startswith("roleagent 0.")


def test_a_function_plays_held_out_seeds_and_its_graded_figures_are_shown(evaluate, capsys):
    seeds, seen = [], []
    whole = evaluate(lambda text, info: seen.append(text) or "odd", lambda: Parity(seeds), tasks=4)
    assert {*seeds} == {*range(1_000_000, 1_000_004)} and seen[:3] == ["digit 0"] * 2 + ["digit 1"]
    assert (whole["success"], whole["reward"], whole["info"]) == (0.5, 0.5, {"right": 1.0})
    assert evaluate.summary == json.loads((evaluate.out / "summary.json").read_text())
    assert "info: right 1." in capsys.readouterr().out
    assert evaluate(perfect, {"id": "Parity-v0", "wrappers": outside.scaled})["reward"] == 2
    assert "| Reward |" in capsys.readouterr().out


def test_wrappers_by_name_apply_in_order(tmp_path):
    wrappers = 'wrappers=[{function="outside:scaled", by=3}, "outside:scaled"]'
    roleagent("eval", "outside:perfect", "id=Parity-v0", wrappers, "--out", tmp_path)
    whole = json.loads((tmp_path / "summary.json").read_text())["conditions"]["judge-off"]
    assert (whole["tasks"], whole["reward"]) == (100, 6)


def test_an_env_lives_in_one_thread_and_is_closed(evaluate):
    still_open = set()
    make = functools.partial(outside.WithDatabase, still_open)
    assert evaluate(perfect, make, concurrency=4, judge="rules")["success"] == 1
    assert not still_open


def test_a_mix_has_figures_for_each_env(evaluate):
    mix = {"rooms": TINY, "digits": {"id": "Parity-v0"}}
    whole = evaluate(lambda text, info: "odd", {"mix": mix}, tasks=4)
    assert {name: (each["tasks"], each["success"]) for name, each in whole["by_env"].items()} == {
        "digits": (4, 0.5),
        "rooms": (4, 0),
    }
    assert whole["success"] == 0.25


def test_a_mix_adds_its_shared_wrappers_to_an_envs_own(evaluate):
    own = {"id": "Parity-v0", "wrappers": {"function": outside.scaled, "by": 3}}
    assert evaluate(perfect, {"mix": {"a": own}, "wrappers": outside.scaled})["reward"] == 6


@pytest.mark.parametrize(
    ("status", "words", "outgrown"),
    [
        (400, "Range of input length should be [1, 30720]", 1),
        (400, "Your request exceeded model token limit", 1),
        (400, "Too many tokens.", 1),
        (400, "Prompt exceeds max length", 1),
        (413, "Request Entity Too Large", 1),
        (429, "Too many tokens.", None),
    ],
)
def test_hosted_services_refusals_of_a_long_prompt(evaluate, server, status, words, outgrown):
    server.answer = lambda asked: (status, words, {}) if len(server.requests) > 1 else "odd"
    assert evaluate("m", base_url=server.url, tasks=1, retries=0).get("outgrown") == outgrown


def test_a_server_gets_the_messages_of_a_prompt_function_and_the_parser_reads_it(evaluate, server):
    server.answer = lambda asked: "I would <action>even</action>, but DO odd"
    evaluate("m", base_url=server.url, tasks=1, prompt=outside.prompt, parser="outside:parser")
    assert server.requests[0]["messages"] == [
        {"role": "system", "content": "Mine."},
        {"role": "user", "content": "digit 0"},
    ]
    assert [step.response.command for step in steps(evaluate.out)] == ["odd"] * 2


def test_a_served_conversation_keeps_even_a_reply_that_was_cut_off(server, tmp_path):
    server.answer = lambda asked: completion("<think>Let me see. <action>go to", "length")
    rooms = [f"{key}={value}" for key, value in TINY.items()]
    options = ["--base-url", server.url, "--tasks", 1, "--history", "All", "--out", tmp_path]
    roleagent("eval", "m", *rooms, *options)
    first, second, third = (each["messages"] for each in server.requests)
    assert third[:3] == second and second[:1] == first
    assert second[1] == {"role": "assistant", "content": "<think>Let me see. <action>go to"}
    assert [step.response.command for step in steps(tmp_path)] == [""] * 3


def test_a_system_prompt_examples_and_a_template(evaluate, server):
    server.answer = lambda asked: "odd"
    template = '{step}|{history}|{observation}|{admissible_actions}|{"a": 1} {{word}}'
    examples = [{"user": "digit 3", "assistant": "odd"}]
    chat_model = OpenAIChat(server.url, "m")
    evaluate(chat_model, tasks=1, system="Be brief.", examples=examples, template=template)
    history = "Observation 1: digit 0\nAction 1: odd"
    assert [tuple(each.values()) for each in server.requests[1]["messages"]] == [
        ("system", "Be brief."),
        ("user", "digit 3"),
        ("assistant", "odd"),
        ("user", f'2|{history}|digit 0|odd\neven|{{"a": 1}} {{word}}'),
    ]


@pytest.mark.parametrize("wrap", [ra.wrappers.Prompt, ra.wrappers.wrap])
def test_an_env_keeps_its_own_prompt_unless_it_is_overruled(evaluate, server, wrap):
    def asked(**options):
        server.answer, server.requests[:] = lambda asked: "odd", []
        own = {"id": "Parity-v0", "wrappers": lambda env: wrap(env, style=outside.prompt)}
        evaluate("m", own, base_url=server.url, tasks=1, **options)
        return [each["content"] for each in server.requests[0]["messages"]]

    assert asked() == ["Mine.", "digit 0"]
    if wrap is ra.wrappers.Prompt:
        assert asked(system="First.") == ["First.\n\nMine.", "digit 0"]
        assert asked(template="<{observation}>") == ["<digit 0>"]


def test_the_judge_and_the_expert_work_under_a_parser_of_another_form(evaluate):
    evaluate(lambda text, info: "DO dance", TINY, tasks=2, parser=outside.parser, judge="rules")
    assert all(step.edited and step.valid for step in steps(evaluate.out, "judge-on"))
    evaluate(
        lambda text, info: "DO look", TINY, parser=outside.parser, judge="rules", mode="observe"
    )
    assert all(step.valid for step in steps(evaluate.out, "judge-on"))
    assert (
        evaluate("expert", {**TINY, "max_episode_steps": 50}, parser=outside.parser)["success"] == 1
    )


@pytest.mark.parametrize(
    ("reply", "command"),
    [
        ("The answer is four.", "The answer is four."),
        ("<think>Hm.</think>SELECT *\nFROM t WHERE a < 3;", "SELECT *\nFROM t WHERE a < 3;"),
        ("So. <action>odd</action>", "odd"),
    ],
)
def test_a_functions_free_text_reaches_the_env(evaluate, reply, command):
    evaluate(lambda text, info: reply, tasks=1)
    assert steps(evaluate.out)[0].response.command == command


def test_template_arguments_reach_the_agents_server_and_the_judges(server, tmp_path):
    server.answer = lambda asked: "critical"
    judge = ["--judge", "j", "--judge-url", server.url, "--judge-template-arguments", '{"b": 2}']
    agent = ["m", "id=Parity-v0", "--base-url", server.url, "--template-arguments", '{"a": false}']
    roleagent("eval", *agent, *judge, "--tasks", 1, "--out", tmp_path)
    sent = {each["model"]: each["chat_template_kwargs"] for each in server.requests}
    assert sent == {"m": {"a": False}, "j": {"b": 2}}


def test_a_parser_overrules_the_envs_own(evaluate):
    own = {"id": "Parity-v0", "wrappers": lambda env: ra.wrappers.ParseReply(env, outside.parser)}
    assert evaluate(lambda text, info: "DO odd", own)["success"] == 0.5
    backwards = lambda reply: Response(command=reply[::-1])  # noqa: E731
    assert evaluate(lambda text, info: "ddo", own, parser=backwards)["success"] == 0.5


def test_a_partials_numbers_are_part_of_its_name(evaluate):
    def agent(observation, info, level, key):
        return "odd"

    evaluate(functools.partial(agent, level=2, key="secret"))
    assert evaluate.summary["agent"].endswith("agent level=2>")


def test_passes_worked_on_paper(evaluate):
    assert (pass_at(2, 1, 4), pass_all(2, 3, 4), pass_all(2, 1, 4)) == (0.5, 0.5, 0)
    # Task 0 is won in all three tries, task 1 in one, and task 2 in none.
    replies = iter(["even", "odd", "odd"] + ["even", "even", "odd"] * 2)
    twice = (reply for reply in replies for _ in range(2))
    whole = evaluate(lambda text, info: next(twice), tasks=3, repeats=3)
    means = {name: [each["mean"] for each in whole[name].values()] for name in ("pass@k", "pass^k")}
    assert means["pass@k"] == pytest.approx([4 / 9, 5 / 9, 2 / 3])
    assert means["pass^k"] == pytest.approx([4 / 9, 1 / 3, 1 / 3])
    assert whole["tasks"] == 3 and whole["pass@k"]["3"]["interval"] == pytest.approx(wilson(2, 3))


@pytest.mark.parametrize("shape", [(0.2, 0.2), (1, 1), (20, 20), (5, 0.5)])
def test_the_interval_over_tasks_covers_the_truth_and_repeats_narrow_it(shape):
    rng, covered, widths = np.random.default_rng(0), 0, []
    for _ in range(600):
        shares = rng.binomial(4, rng.beta(*shape, size=30)) / 4
        low, high = over_tasks(shares, 120)
        covered += low <= shape[0] / sum(shape) <= high
        widths.append((high - low) / np.ptp(wilson(shares.sum(), 30)))
    assert covered / 600 > 0.93 and np.mean(widths) < 0.97


def test_repeats_resume_try_by_try(tmp_path):
    calls = itertools.count()

    def flaky(observation, info):
        if next(calls) == 8:
            raise ra.llm.ChatError("down")
        return "odd"

    options = {"env": "Parity-v0", "tasks": 3, "repeats": 2}
    assert ra.evaluate(flaky, tmp_path, **options)["conditions"]["judge-off"]["errors"] == 1
    with pytest.raises(ValueError, match="Pass the function from Python"):
        ra.evaluate(None, tmp_path, resume=True, allow_import=True)
    whole = ra.evaluate(flaky, tmp_path, resume=True, **options)["conditions"]["judge-off"]
    assert whole["errors"] == 0 and next(calls) == 13 and len(steps(tmp_path)) == 12


def test_a_server_gets_its_decoding_options(server, tmp_path):
    def bodies(name, *options):
        server.requests.clear()
        common = ["id=Parity-v0", "--base-url", server.url, "--tasks", 1, "--concurrency", 1]
        roleagent("eval", "m", *common, *options, "--out", tmp_path / name)
        return server.requests[:]

    server.answer = lambda asked: "<action>even"
    extra = '{"max_tokens": null, "top_k": 5}'
    options = ["--top-p", 0.9, "--stop", "</action>", "--stop", "\nObs", "--extra-body", extra]
    options += ["--seed", 7, "--repeats", 2, "--temperature", 1]
    first, again = bodies("a", *options), bodies("b", *options)
    assert (first[0]["top_p"], first[0]["stop"], first[0]["top_k"]) == (
        0.9,
        ["</action>", "\nObs"],
        5,
    )
    assert "max_tokens" not in first[0] and all(step.reward for step in steps(tmp_path / "a"))
    seeds = [each["seed"] for each in first]
    assert seeds == [each["seed"] for each in again] and len({*seeds}) == 4
    assert not {"seed", "top_p", "stop"} & {*bodies("c")[0]}


def test_outgrowing_the_context_is_a_loss(evaluate, server, capsys):
    refusal = (400, "This model's maximum context length is 9 tokens.", {})
    server.answer = lambda asked: refusal if ";" in str(asked["messages"]) else completion("odd")
    whole = evaluate("m", {"id": "Parity-v0", "padding": 1}, base_url=server.url)
    assert (whole["success"], whole["errors"], whole["outgrown"]) == (0.5, 0, 5)
    assert "5 episodes outgrew" in capsys.readouterr().out


def test_evaluations_are_compared_by_task(evaluate, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    evaluate(lambda text, info: "odd")
    evaluate(perfect, tasks=8)
    output = roleagent("compare", tmp_path / "0", tmp_path / "1")
    assert re.search(r"\+50.0 ± .*\| 4      \| 0", output) and "Only the 8 tasks" in output
    assert "-50.0" in roleagent(
        "compare", tmp_path / "0", tmp_path / "1", "--baseline", tmp_path / "1"
    )
    evaluate("random", TINY)
    assert "cannot be paired" in roleagent("compare", tmp_path / "0", tmp_path / "2", code=1)
    assert "is an evaluation, and" in roleagent("compare", tmp_path / "0", tmp_path, code=1)


def test_stored_names_are_imported_only_when_asked(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    (tmp_path / "in_this_folder.py").write_text("def agent(observation, info): return 'odd'")
    roleagent("eval", "in_this_folder:agent", "id=Parity-v0", "--tasks", 2, "--out", "e")
    del sys.modules["in_this_folder"]
    roleagent("report", "e")
    roleagent("compare", "e")
    assert "--allow-import" in roleagent("eval", "--out", "e", "--resume", code=1)
    assert "in_this_folder" not in sys.modules
    roleagent("eval", "--out", "e", "--resume", "--allow-import")
    assert sys.modules.pop("in_this_folder")


class Endless(Parity):
    def step(self, action):
        return "digit 0", 0.0, False, False, {}


ONE_ENV = Parity()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prompt": "outside:promt"}, "Cannot import outside:promt"),
        ({"prompt": "nowhere:prompt"}, "No module named 'nowhere'"),
        ({"prompt": "outside.prompt"}, 'prompt: .* "module:name"'),
        ({"prompt": "outside:NOT_A_FUNCTION"}, "is a int, and not a function"),
        ({"prompt": perfect}, r"prompt outside:perfect must take \(situation\)"),
        ({"prompt": lambda seen: ["hello"]}, "prompt .*<lambda> must return text, or a list"),
        ({"prompt": lambda seen: seen.tasks}, r"raised AttributeError.*test_evaluate.py, line"),
        ({"parser": str.strip}, "must return a types.Response"),
        ({"parser": lambda reply: Response(command=3)}, "must return a types.Response"),
        ({"template": "{observaton}"}, "Did you mean 'observation'"),
        ({"template": "{task}", "prompt": outside.prompt}, "not both"),
        ({"examples": [{"user": "a"}]}, "examples.0.assistant is required"),
        ({"agent": lambda observation: ""}, r"must take \(observation, info\)"),
        ({"agent": lambda observation, info: None}, "agent .* must return text; it returned None"),
        ({"agent": 3}, "a name, a ChatModel or a function"),
        ({"taks": 3}, "Did you mean 'tasks'"),
        ({"max_new_tokens": 5}, "chooses them itself"),
        ({"top_p": 0.5}, "are for a server"),
        ({"samples": 4}, "use --repeats"),
        ({"env": ONE_ENV}, "a function that makes a new env"),
        ({"env": lambda: ONE_ENV, "concurrency": 2}, "a new one each time"),
        ({"env": lambda: None}, "must return a gymnasium.Env"),
        ({"env": {"function": Parity, "size": 1}}, r"outside:Parity must take \(size=\)"),
        ({"env": {"id": "Parity-v0", "log": set()}}, "env.log is set.., which cannot be stored"),
        ({"env": {"mix": {"a": {"weight": 0}}}}, "weight of a must be a number above 0"),
        ({"env": Endless}, "has not ended in 1,000 steps"),
    ],
)
def test_a_mistake_is_named(evaluate, options, message):
    with pytest.raises(ValueError, match=message):
        evaluate(**{"agent": perfect, **options})


def test_each_env_is_labelled_as_its_own_domain(server, tmp_path):
    envs = [generated(), *(gymnasium.make(f"RoleAgent-{n}-v0") for n in ("WebShop", "SearchQA"))]
    for env in envs:
        won = scripted("task", success=True)
        episode = dataclasses.replace(won, task_set=env.unwrapped.task_set)
        append_episodes(tmp_path / "episodes.jsonl", [episode])
    server.answer = lambda asked: '<label step="1">critical</label>'
    label = ["judge", "label", tmp_path / "episodes.jsonl", "--out", tmp_path / "out"]
    roleagent(*label, "--model", "m", "--base-url", server.url)
    examples = map(json.loads, (tmp_path / "out").read_text().splitlines())
    assert [each["decision"]["domain"] for each in examples] == ["household", "shopping", "search"]
