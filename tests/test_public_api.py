"""Programs are written against these names and arguments. Add to them; never take any away."""

import importlib
import inspect
import re

import pytest
from helpers import ROOT

PUBLIC = {
    "credit": {
        "cluster_states": "states * threshold",
        "discounted_returns": "rewards * gamma",
        "g2po_advantages": "rewards episodes groups states next_states * penalties gamma"
        " episode_weight state_weight divide_by_std baseline",
        "graphgpo_advantages": "rewards episodes groups states next_states * penalties won decay"
        " goal_reward episode_weight state_weight divide_by_std baseline",
        "hgpo_advantages": "rewards episodes groups states next_states * penalties"
        " prediction_returns gamma levels divide_by_std",
        "lms": "prediction state * method",
        "prediction_returns": "scores * gamma rescale",
        "step_advantages": "rewards episodes groups states * penalties prediction_returns gamma"
        " episode_weight state_weight divide_by_std baseline",
    },
    "curriculum": {
        "Curriculum": "tasks * analyst encoder taxonomy floor half_life max_share shortlist"
        " capacity",
    },
    "editing": {
        "AEWM": "base_url model prompts connection",
        "EditActMiddleware": "judge reviser * domain mode rate samples agent finish",
        "EditReport": "verdicts outcomes tokens seconds",
        "MODES": None,
        "best_episode": "episodes",
    },
    "wrappers": {
        "EditAct": "env judge reviser * domain mode rate samples agent finish",
        "AgentInWorld": "env curriculum * tasks learn",
        "ParseReply": "env parser",
        "PredictionBonus": "env horizon gamma * weight similarity",
        "Prompt": "env style * history system examples template",
        "RecordEpisodes": "env path",
        "StateHash": "env key * threshold",
        "WorldInAgent": "env horizon gamma predictor * similarity rescale audit_rate",
        "wrap": "env * style history state_key wia record_to aiw editact parser",
    },
    "roles": {
        "Analyst": "chat_model * max_characters",
        "Decision": "situation proposal domain tools guide",
        "Judge": "chat_model * compact max_characters",
        "Reviser": "chat_model * compact max_characters",
        "PredictionRequest": "situation command horizon",
        "Predictor": "chat_model * history compact",
        "Situation": "task turns observation admissible_actions",
    },
    "llm": {
        "ChatError": None,
        "ChatModel": None,
        "OpenAIChat": "base_url model * api_key temperature max_tokens concurrency timeout retries"
        " extra_body top_p stop",
        "Reply": "text * cut_off prompt_tokens reply_tokens reasoning",
    },
    "response": {"parse_response": "reply * cut_off"},
    "episodes": {"append_episodes": "path episodes", "read_episodes": "path"},
    "spaces": {"TextSpace": None},
    "types": {
        "Episode": "task task_set steps final_observation success score truncated"
        " final_state_hash outgrown exchanges",
        "FailureMode": "task_id type detail step lesson query analyst",
        "Info": None,
        "Intervention": "verdict proposed executed outcome tokens",
        "PredictionCredit": "scores copy_scores prediction_returns returns predictions",
        "Response": "reasoning command predictions format_ok",
        "Step": "observation action response reward valid state_hash prediction_scores"
        " copy_scores prediction_return advantage intervention",
        "Target": "prompt reply weight",
        "Task": "id description kind",
    },
    "envs.alfworld": {
        "ALFWorldEnv": "split data_dir engine * task_types size games render_mode workers timeout",
        "TASK_TYPES": None,
        "UnsupportedGameError": None,
    },
    "integrations.sb3": {
        "ActionScoringPolicy": None,
        "ActionSlots": "env slots * candidates",
        "SharedCurriculum": "venv curriculum",
        "WorldInAgentReturns": "verbose",
    },
    "integrations.trl": {
        "EnvRollout": "make_env * max_reply_tokens",
        "episode_reward": None,
        "task_dataset": "env",
    },
    "integrations.gem": {"GemEnv": "name arguments * actions"},
    "integrations.openenv": {
        "RemoteEnv": "url * action_field observation_field timeout",
        "serve": "env * host port sessions",
    },
    "envs": {
        "AgentEnv": "agent tasks * max_steps timeout full_reward",
        "EpisodeError": None,
        "ToolEnv": "tools tasks check * system max_steps full_reward",
    },
    "envs.webshop": {
        "WebShopEnv": "split data_dir goals * catalogue scorer reward price_seed render_mode"
    },
    "envs.search": {
        "Passage": "id title text",
        "Retriever": None,
        "SearchQAEnv": "questions corpus * split retriever encoder prefixes index top_k device"
        " native_tools render_mode",
    },
    "envs.textworld": {
        "TextWorldEnv": "games * challenge options split count workers timeout render_mode"
    },
    "envs.scienceworld": {
        "ScienceWorldEnv": "split * task_types simplifications list_actions workers timeout"
        " render_mode"
    },
    "envs.tau2": {
        "Tau2Env": "domain split * user_model user_url user_key user_temperature native_tools"
        " workers timeout render_mode"
    },
    "conformance": {
        "ConformanceError": None,
        "check_conformance": "make_env * solution secrets tasks",
    },
}
TOP_LEVEL = {
    "train": "recipe out * settings resume env eval_env prompt parser writer reward advantage"
    " keep_group policy_loss objectives schedule on_iteration allow_import quiet",
    # `options` stands for **options.
    "evaluate": "agent out options * env resume allow_import quiet",
}


def arguments(function):
    parameters = inspect.signature(function).parameters.values()
    keywords = [each.name for each in parameters if each.kind is each.KEYWORD_ONLY]
    positional = [each.name for each in parameters if each.name not in keywords]
    return " ".join(positional + (["*", *keywords] if keywords else []))


@pytest.mark.parametrize("name", PUBLIC)
def test_public_names_and_arguments(name):
    module = importlib.import_module(f"agentgym_roleagent.{name}")
    assert set(module.__all__) == set(PUBLIC[name])
    for member, expected in PUBLIC[name].items():
        value = getattr(module, member)
        assert expected is None or arguments(value) == expected


def test_the_api_page_lists_exactly_the_public_names():
    rows = re.findall(
        r"^\| `([\w.]+)` \| (`.*?`) \|.*\|$", (ROOT / "docs/api.md").read_text(), re.M
    )
    listed = {module: {*re.findall(r"\w+", names)} for module, names in rows}
    assert listed == {module: {*names} for module, names in PUBLIC.items()}


def test_the_api_page_lists_the_functions_of_the_package_itself():
    package = importlib.import_module("agentgym_roleagent")
    functions = {name for name in package.__all__ if callable(getattr(package, name))}
    page = (ROOT / "docs/api.md").read_text()
    [names] = re.findall(r"^\| The package itself \| (.*?) \|", page, re.M)
    assert {*re.findall(r"\w+", names)} == functions == {*TOP_LEVEL}
    assert {name: arguments(getattr(package, name)) for name in functions} == TOP_LEVEL
