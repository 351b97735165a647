"""Under each family's own chat template, every path gives the tokens that a server would."""

import contextlib
import dataclasses
import itertools
import re
from pathlib import Path

import gymnasium
import pytest
import transformers
from huggingface_hub import hf_hub_download
from reciting import byte_tokenizer, look
from tiny_models import build

from agentgym_roleagent.conversation import Conversation, Message
from agentgym_roleagent.envs import ToolEnv
from agentgym_roleagent.episodes import append_episodes
from agentgym_roleagent.integrations.trl.episode_row import EpisodeRow
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.sampling.local_sampler import LocalSampler, template_of
from agentgym_roleagent.rollout.collector import Collector
from agentgym_roleagent.rollout.local_player import Decoding, ReplyEncoder, local_players
from agentgym_roleagent.rollout.stack import Stack
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.training import PromptConfig, WarmStartConfig, WiaConfig
from agentgym_roleagent.spaces import TextSpace
from agentgym_roleagent.trainers.supervised.demonstrations import Demonstrator
from agentgym_roleagent.trainers.supervised.warm_start import imitation_samples
from agentgym_roleagent.types import Task, with_whole_prompts
from agentgym_roleagent.wrappers import wrap

DECODING = Decoding(1.0, 500, 8, False, False)
WORDS = ("tea", "jam")
CONTROL = r"<\|\w+\|?>|<\w+\|>|<(?:start|end)_of_turn>|\[/?[A-Z_]{4,}\]"
JSON = '{"name": "look", "arguments": {"word": "%s"}}'
THOUGHT = "<think>\nWhy.\n</think>\n\n"


def both(call, between=""):
    return between.join(call % word for word in WORDS)


HERMES = both(f"<tool_call>\n{JSON}\n</tool_call>", "\n")
IN_WORDS = "Why." + both(f"<tool_call>{JSON}</tool_call>")
XML = "<tool_call>\n<function=look>\n<parameter=word>\n%s\n</parameter>\n</function>\n</tool_call>"
HARMONY = ' to=functions.look<|channel|>commentary json<|message|>{"word": "%s"}<|call|>'


@dataclasses.dataclass
class Family:
    template: str
    end: str
    calls: list[str]
    """What its models write to reason and call the tool twice, through to the stop token."""
    before_words: str = ""
    thinking: bool | None = None
    as_published: bool = False
    """Whether a plain episode needs no adapting."""
    knows_its_reasoning: bool = True
    """If the template has no place for its model's reasoning, a script's is plain prose."""


FAMILIES = {
    "Qwen2.5": Family("qwen2_5", "<|im_end|>", [f"Why.\n{HERMES}<|im_end|>"], as_published=True),
    "Qwen3": Family("qwen3", "<|im_end|>", [f"{THOUGHT}{HERMES}<|im_end|>"], as_published=True),
    "Qwen3, thinking off": Family("qwen3", "<|im_end|>", [f"{HERMES}<|im_end|>"], thinking=False),
    "Qwen3.5": Family(
        "qwen3_5_think",
        "<|im_end|>",
        ["Why.\n</think>\n\n" + both(XML, "\n") + "<|im_end|>"],
        "\n</think>\n\n",
    ),
    "Llama 3.2": Family(
        "llama3_2",
        "<|eot_id|>",
        ["Why.\n" + both(JSON.replace("arguments", "parameters"), "\n") + "<|eot_id|>"],
        as_published=True,
    ),
    "Gemma 3": Family("gemma3", "<end_of_turn>", [f"{IN_WORDS}<end_of_turn>"], as_published=True),
    "Gemma 4": Family(
        "gemma4",
        "<turn|>",
        [
            "<|channel>thought\nWhy.\n<channel|>"
            + both('<|tool_call>call:look{word:<|"|>%s<|"|>}<tool_call|>')
            + "<|tool_response>"
        ],
        thinking=True,
        as_published=True,
    ),
    # Its turn ends with its first call.
    "gpt-oss": Family(
        "gptoss",
        "<|return|>",
        [
            "<|channel|>analysis<|message|>Why.<|end|><|start|>assistant" + HARMONY % "tea",
            HARMONY % "jam",
        ],
        "<|channel|>final<|message|>",
    ),
    "Mistral": Family("mistral", "</s>", [f" {IN_WORDS}</s>"], " ", as_published=True),
    "Mistral Medium": Family(
        "mistral_medium_3_5",
        "</s>",
        ["[THINK]Why.[/THINK]" + both('[TOOL_CALLS]look[ARGS]{"word": "%s"}') + "</s>"],
        as_published=True,
    ),
    "SmolLM2": Family("smollm2", "<|im_end|>", [f"{IN_WORDS}<|im_end|>"], as_published=True),
    "SmolLM3": Family(
        "HuggingFaceTB/SmolLM3-3B",
        "<|im_end|>",
        [f"{THOUGHT}{HERMES}<|im_end|>"],
        as_published=True,
        knows_its_reasoning=False,
    ),
}


class Reciting(LocalSampler):
    """No model that runs here can write all these, so the replies are given."""

    def __init__(self, family):
        if "/" in family.template:
            try:
                file = Path(hf_hub_download(family.template, "chat_template.jinja"))
            except OSError as error:
                pytest.skip(f"the hub did not give {family.template}: {error}")
        else:
            folder = Path(pytest.importorskip("trl").__file__).with_name("chat_templates")
            file = folder / f"{family.template}.jinja"
        self.source, self.replies = file.read_text(), []
        self.tokenizer = byte_tokenizer(
            self.source, [family.end, "<s>", *sorted({*re.findall(CONTROL, self.source)})]
        )
        self.tokenizer.bos_token = "<s>"
        self.arguments = {} if family.thinking is None else {"enable_thinking": family.thinking}
        model = CausalLM(build("qwen2", len(self.tokenizer)), pack=False)
        super().__init__(template_of(model, self.tokenizer, self.arguments), model.context)

    def _sample(self, requests):
        [request], ids = requests, self.tokenizer.encode(self.replies.pop(0))
        return [self._completion(request, ids, [0.0] * len(ids))]


class Corridor(gymnasium.Env):
    observation_space = action_space = TextSpace()
    tasks = (Task("0", "Walk.", ""),)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return "Room 0.", {"task_id": "0"}

    def step(self, action):
        self.steps += action == "north"
        won = self.steps == 3
        return f"Room {self.steps}.", float(won), won, False, {"success": won}


def desk():
    return ToolEnv([look], [{"question": "Well?"}], lambda task, answer: answer == "Done.")


@dataclasses.dataclass
class Played:
    family: Family
    sampler: Reciting
    suite: Suite
    replies: list[str]
    episode: object
    completions: list


@pytest.fixture(
    scope="module",
    params=[*itertools.product(FAMILIES, (Corridor, desk))],
    ids=lambda p: f"{p[0]}, {p[1].__name__}",
)
def played(request):
    name, env = request.param
    family, sampler = FAMILIES[name], Reciting(FAMILIES[name])
    words = ["north"] * 3 if env is Corridor else ["Done."]
    replies = [*family.calls] * (env is desk) + [
        family.before_words + w + family.end for w in words
    ]
    prompt = PromptConfig(
        history="all", system="Be brief.", style="tools" if env is desk else "raw"
    )
    with contextlib.ExitStack() as opened:
        suite = Suite.open({"function": env}, prompt, opened, held_out=False)
        collector = Collector(suite, Stack(), local_players(sampler, DECODING), 1)
        opened.callback(collector.close)
        sampler.replies = [*replies]
        [group], _ = collector.collect(suite.tasks, 1, seed=0)
        completions = [*with_whole_prompts(group.completions[0])]
        yield Played(family, sampler, suite, replies, group.episodes[0], completions)


def served(tokenizer, conversation, **options):
    messages = [message.as_dict(as_json=False) for message in conversation]
    options |= {"tools": [*conversation.tools] or None, "add_generation_prompt": True}
    return tuple(tokenizer.apply_chat_template(messages, return_dict=False, **options))


def is_one_sequence(rows):
    return all(
        later.prompt_ids[: len(row.prompt_ids + row.token_ids)] == row.prompt_ids + row.token_ids
        for row, later in itertools.pairwise(rows)
    )


def test_the_episode_is_won_in_one_sequence_with_each_result_tied_to_its_call(played):
    assert played.episode.success and is_one_sequence(played.completions)
    last = played.episode.conversations()[-1]
    calls = {call.id: call.arguments["word"] for message in last for call in message.calls}
    results = {calls[each.call_id]: each.content for each in last if each.role == "tool"}
    assert results == ({"tea": "TEA", "jam": "JAM"} if last.tools else {})
    if last.tools and played.family.thinking is not False:
        assert played.episode.steps[0].response.reasoning == "Why."


def test_the_saved_template_gives_a_server_the_tokens_of_training(played, tmp_path):
    played.sampler.tokenizer.save_pretrained(tmp_path)
    saved = transformers.AutoTokenizer.from_pretrained(tmp_path)
    expected = [served(saved, each) for each in played.episode.conversations()]
    assert [each.prompt_ids for each in played.completions] == expected


def test_adapting_changes_no_prompt_that_needs_none(played):
    sampler, conversations = played.sampler, played.episode.conversations()
    original = {"chat_template": sampler.source, **sampler.arguments}
    first = Conversation([Message("user", "Go.")])
    assert sampler.template.encode_prompt(first) == served(sampler.tokenizer, first, **original)
    if played.family.as_published and not conversations[0].tools:
        expected = [served(sampler.tokenizer, each, **original) for each in conversations]
        assert [each.prompt_ids for each in played.completions] == expected


def test_the_warm_start_teaches_a_turn_as_a_server_would_send_it_back(played, tmp_path):
    append_episodes(tmp_path / "won.jsonl", [played.episode])
    settings = WarmStartConfig(steps=1, recorded=str(tmp_path / "won.jsonl"))
    with contextlib.closing(Demonstrator(played.suite, Stack(), settings, WiaConfig(), 0)) as shown:
        examples = shown.wins()
    template = played.sampler.template
    encoders = {"": ReplyEncoder(template, played.suite.sources[""].prompt, DECODING)}
    rows = imitation_samples(template, encoders, False, examples)
    taught, sampled = (
        [template.decode(each.prompt_ids + each.token_ids) for each in some]
        for some in (rows, played.completions)
    )
    if not played.family.knows_its_reasoning:
        sampled = [text.replace(THOUGHT, "Why.") for text in sampled]
    assert taught == sampled


def test_trl_gets_the_same_row(played):
    source = played.suite.sources[""]
    env = wrap(
        source.settings["function"](),
        **source.prompt.model_dump(include={"style", "history", "system"}),
    )
    row = EpisodeRow(env, played.sampler.template, "0", seed=0)
    for completion in played.completions:
        assert row.context == completion.prompt_ids
        row.step(completion)
    sampled = [token for token, own in zip(row.completion_ids, row.sampled, strict=True) if own]
    assert row.episode.success and sampled == [
        n for each in played.completions for n in each.token_ids
    ]


@pytest.mark.parametrize("name", FAMILIES)
@pytest.mark.parametrize(
    "roles", ["user assistant system user", "user user", "system system user", "system"]
)
def test_an_order_of_roles_that_a_template_refuses_is_adapted(name, roles):
    messages = [Message(role, f"Text {number}.") for number, role in enumerate(roles.split())]
    text = Reciting(FAMILIES[name]).template.render(Conversation(messages))
    assert all(each.content in text for each in messages)
