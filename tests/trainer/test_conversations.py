"""An episode as one growing conversation: its tokens, its cache and its gradient."""

import contextlib
import copy
import dataclasses
import random
from types import SimpleNamespace

import pytest
import transformers
from gradients import assert_same, learn
from helpers import run_together
from tiny_models import build, dense_flash, plain_logprobs

from agentgym_roleagent.conversation import Conversation, Message
from agentgym_roleagent.llm.batcher import Call
from agentgym_roleagent.llm.interfaces import Lease, SampleRequest
from agentgym_roleagent.llm.local.model import attention
from agentgym_roleagent.llm.local.model.causal_lm import CausalLM
from agentgym_roleagent.llm.local.model.tiny import build_tiny
from agentgym_roleagent.llm.local.sampling.transformers_sampler import TransformersSampler
from agentgym_roleagent.llm.local.scoring.prefix_tree import PrefixTree
from agentgym_roleagent.llm.templates.transcript import Transcript
from agentgym_roleagent.rollout.collector import Collector
from agentgym_roleagent.rollout.local_player import (
    Decoding,
    LocalPlayer,
    ReplyEncoder,
    local_players,
)
from agentgym_roleagent.rollout.suite import Suite
from agentgym_roleagent.settings.recipe import load_config
from agentgym_roleagent.trainers import environments
from agentgym_roleagent.trainers.algorithms import cope
from agentgym_roleagent.trainers.samples import policy_samples, target_samples

OPEN = "{% if add_generation_prompt %}"
CHATML = (
    "{% for m in messages %}<start>{{ m.role }}\n{{ CONTENT }}<stop>\n{% endfor %}"
    f"{OPEN}<start>assistant\n{{% endif %}}"
)
WITHOUT_REASONING = "m.content.split('</think>')[-1].lstrip()"
TEMPLATES = {
    "qwen": CHATML.replace("CONTENT", "m.content"),
    "llama": (
        "<begin>{% for m in messages %}<start>{{ m.role }}<header>\n\n{{ m.content | trim }}<stop>"
        f"{{% endfor %}}{OPEN}<start>assistant<header>\n\n{{% endif %}}"
    ),
    "gemma": (
        "<begin>{% for m in messages %}{% if (m.role == 'user') != (loop.index0 is even) %}"
        "{{ raise_exception('Roles must alternate.') }}{% endif %}"
        "<start>{{ 'model' if m.role == 'assistant' else 'user' }}\n{{ m.content | trim }}<stop>\n"
        f"{{% endfor %}}{OPEN}<start>model\n{{% endif %}}"
    ),
    "drops reasoning": CHATML.replace("CONTENT", WITHOUT_REASONING),
    "keeps the last reasoning": CHATML.replace(
        "CONTENT", f"m.content if loop.revindex < 3 else {WITHOUT_REASONING}"
    ),
    "opens reasoning": CHATML.replace("CONTENT", WITHOUT_REASONING).replace(
        "assistant\n", "assistant\n<think>"
    ),
    "numbers its turns": CHATML.replace("CONTENT", "loop.index ~ ': ' ~ m.content"),
}
SMOLLM2 = pytest.param("smollm2", marks=pytest.mark.extras)
ROOMS = ["env.games=8", "env.max_episode_steps=6", "prompt.history=all", "rollout.tasks=2"]
DECODING = Decoding(1.0, 6, 4, False, False)
WORDS = [
    "put a pen in desk | -= Welcome to TextWorld, ALFRED! =- You are in the middle of a room.",
    "Looking quickly around you, you see a cabinet 1. Your task is to: Nothing happens. inventory",
    "go to drawer 1. You arrive at countertop. On the shelf is closed, examine open user assistant",
]


def make(template, **options):
    if template == "smollm2":
        tokenizer = transformers.AutoTokenizer.from_pretrained(
            "HuggingFaceTB/SmolLM2-135M-Instruct"
        )
    else:
        _, tokenizer = build_tiny(WORDS, layers=1, width=16, seed=0)
        tokenizer.add_tokens(["<begin>", "<start>", "<header>", "<stop>"], special_tokens=True)
        tokenizer.chat_template = TEMPLATES.get(template)
    module = build("qwen2", len(tokenizer))
    return module, tokenizer, TransformersSampler(CausalLM(module), tokenizer, **options)


def play(sampler, *settings, restricted=False):
    """Two groups of three episodes."""
    config = load_config(None, [*ROOMS, *settings])
    limits = {"max_new_tokens": 40, "restrict_actions": True} if restricted else {}
    decoding = dataclasses.replace(DECODING, **limits)
    judge = environments.load_judge(config.editact, sampler, "cpu")
    stack = environments.stack_for(config, learning=True, judge=judge)
    with contextlib.ExitStack() as opened:
        suite = Suite.open(config.env, config.prompt, opened, held_out=False)
        collector = Collector(suite, stack, local_players(sampler, decoding), 6)
        opened.callback(collector.close)
        groups, errors = collector.collect(suite.tasks[:2], 3, seed=0)
    assert not errors
    return groups


def final_tokens(groups):
    lasts = [episode[-1] for group in groups for episode in group.completions]
    return sum(len(each.prompt_ids + each.token_ids) for each in lasts)


def count_tokens(module):
    counts = []
    module.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: counts.append(inputs[0].numel())
    )
    return counts


def credited(group, success=False):
    rng = random.Random(0)
    episodes = [
        dataclasses.replace(
            episode,
            success=success,
            steps=tuple(
                dataclasses.replace(step, advantage=rng.uniform(-2, 2)) for step in episode.steps
            ),
        )
        for episode in group.episodes
    ]
    return dataclasses.replace(group, episodes=tuple(episodes))


@pytest.mark.parametrize("template", [*TEMPLATES, SMOLLM2])
def test_the_tokens_spell_what_the_template_writes(template):
    _, tokenizer, sampler = make(template)
    transcript, messages = Transcript(sampler.template), [Message("user", "put a pen in desk")]
    for turn in range(6):
        expected = tokenizer.apply_chat_template(
            [each.as_dict() for each in messages], tokenize=False, add_generation_prompt=True
        )
        assert tokenizer.decode(transcript.prompt(Conversation(messages))) == expected
        reply = f"<think>Turn {turn}.</think>go to drawer 1"
        transcript.replied(reply, sampler.template.encode_reply(reply))
        # A judge replaces one of the turns.
        executed = "go to drawer 12" if turn == 3 else reply
        messages += [Message("assistant", executed), Message("user", "Nothing happens.")]


@pytest.mark.parametrize("template", ["qwen", SMOLLM2, None])
def test_sampled_tokens_are_kept_and_computed_once(template):
    module, _, sampler = make(template)
    read = count_tokens(module)
    groups = play(sampler)
    assert sampler.computed_tokens == sum(read) <= final_tokens(groups)
    for number, group in enumerate(groups):
        rows = policy_samples(credited(group), "tokens", number)
        assert [row.turns for row in rows] == [6, 6, 6]


def test_a_reply_that_the_tokenizer_would_split_otherwise_stays_as_it_was_sampled():
    _, tokenizer, sampler = make("qwen")
    transcript, first = Transcript(sampler.template), Conversation.of_user("put a pen in desk")
    before = transcript.prompt(first)
    spelt = (
        *(n for letter in " drawer\n" for n in tokenizer.encode(letter)),
        *sampler.template.encode_reply(""),
    )
    transcript.replied(" drawer\n", spelt)
    after = transcript.prompt(first.extended(Message("assistant", " drawer\n"), *first))
    assert after[: len(before + spelt)] == before + spelt
    assert tokenizer.decode(after[len(before + spelt) :]).startswith("\n<start>user")


@pytest.mark.parametrize(
    ("as_on_gpu", "batch_size"), [(False, 6), (True, 6), (True, 40), (False, 2), (True, 2)]
)
def test_each_lease_keeps_its_text_while_rows_end_at_different_times(
    as_on_gpu, batch_size, monkeypatch
):
    async def converse(seed):
        rng, lease, text = random.Random(seed), Lease(), ()
        for turn in range(rng.randint(3, 7)):
            text += tuple(rng.choices(range(2, 200), k=rng.randint(1, 70)))
            request = SampleRequest(text, turn, rng.randint(1, 20), 1.0, lease=lease)
            [reply] = await Call(sampler, [request])
            answered.append((request, reply))
            text += reply.token_ids
        lease.held = False
        lengths.append(len(text))

    monkeypatch.setattr(attention, "flash", dense_flash)
    module, _, sampler = make("qwen", as_on_gpu=as_on_gpu, batch_size=batch_size)
    plain, answered, lengths = copy.deepcopy(module), [], []
    sampler._model.flash, sampler._model.tokens_in_a_reading = as_on_gpu, 100
    episodes = 20 if batch_size == 40 else 6
    run_together(map(converse, range(episodes)))
    for request, reply in answered:
        assert reply.logprobs == pytest.approx(plain_logprobs(plain, request, reply), abs=1e-4)
    assert (sampler.computed_tokens <= sum(lengths)) == (batch_size >= episodes)


@pytest.mark.parametrize("average", ["tokens", "episodes"])
@pytest.mark.parametrize(
    ("template", "restricted", "settings"),
    [
        ("qwen", False, []),
        ("qwen", True, ["editact.enabled=true", "editact.mode=edit"]),
        ("llama", False, []),
    ],
)
def test_the_gradient_is_that_of_one_row_a_step(template, restricted, settings, average):
    module, _, sampler = make(template)
    groups = [*map(credited, play(sampler, *settings, restricted=restricted))]
    assert bool(settings) == any(s.edited for g in groups for e in g.episodes for s in e.steps)
    whole = [row for n, group in enumerate(groups) for row in policy_samples(group, average, n)]
    apart = [row for group in groups for row in policy_samples(group, average)]
    # An overridden proposal, like a reply that the template trims, ends a row.
    branches = bool(settings) or template != "qwen"
    assert (len(whole) > len({row.episode for row in whole})) == branches
    options = {"entropy_weight": 0.1, "microbatch_tokens": 64}
    expected, all_apart, _ = learn(module, apart, pack=False, **options)
    for pack in (False, True):
        gradient, read, metrics = learn(module, whole, pack=pack, **options)
        assert_same(gradient, expected)
    assert metrics["logprob_gap"] < 1e-4 and read < all_apart / (2 if settings else 3)


def test_joint_forecasts_branch_from_the_policys_own_pass():
    module, _, sampler = make("qwen")
    groups = [credited(group, success=True) for group in play(sampler, restricted=True)]
    config = load_config(None, ROOMS)
    suite = SimpleNamespace(source_of=lambda task: config)
    targets = [*cope.objective([each.episodes for each in groups], config.cope, suite)]
    forecasts = target_samples(
        targets, sampler, groups, [ReplyEncoder(sampler.template, config.prompt, DECODING)] * 2
    )
    acting = [row for n, group in enumerate(groups) for row in policy_samples(group, "tokens", n)]
    hot = {"learner": {"temperature": 0.7}}
    apart = [dataclasses.replace(row, episode=None) for row in acting + forecasts]
    gradient, read, metrics = learn(module, acting + forecasts, **hot)
    assert_same(gradient, learn(module, apart, pack=False, **hot)[0])
    assert_same(gradient, learn(module, acting + forecasts, microbatch_tokens=64, **hot)[0])
    question = len(sampler.template.with_question((), targets[0].prompt))
    own = sum(question + len(row.token_ids) for row in forecasts)
    assert len(forecasts) == 36 and read <= final_tokens(groups) + own
    assert metrics["seconds_imitation"] > 0


@pytest.mark.parametrize("as_on_gpu", [False, True])
@pytest.mark.parametrize(
    ("settings", "asked"),
    [
        (["wia.enabled=true", "wia.audit_rate=1"], 36),
        (["aiw.enabled=true", "aiw.analyst=policy", "aiw.max_new_tokens=4"], 6),
        (["editact.enabled=true", "editact.judge=policy", "editact.max_new_tokens=4"], 36),
    ],
    ids=["predictor", "analyst", "judge"],
)
@pytest.mark.filterwarnings("ignore:The judge")
def test_a_side_question_reads_only_itself(settings, asked, as_on_gpu, monkeypatch):
    def noting(prompt, question):
        lengths.append(len(with_question((), question)))
        return with_question(prompt, question)

    _, _, sampler = make("qwen", batch_size=6, as_on_gpu=as_on_gpu)
    lengths, with_question = [], sampler.template.with_question
    monkeypatch.setattr(sampler.template, "with_question", noting)
    groups = play(sampler, *settings)
    # Besides the question: its answer, and the proposal that a judge's question wrote over.
    closing = len(with_question((), ""))
    allowed = final_tokens(groups) + sum(length + 4 + 6 + closing for length in lengths)
    assert len(lengths) == asked and sampler.computed_tokens <= allowed


def test_with_a_sliding_history_predictions_read_a_shared_prefix_once(monkeypatch):
    def computed(*settings):
        _, _, sampler = make("qwen")
        play(sampler, "prompt.history=2", *settings)
        return sampler.computed_tokens

    def noting(agent, prompts, *settings):
        asked.extend(prompts)
        return answer(agent, prompts, *settings)

    asked, answer = [], LocalPlayer._answer
    monkeypatch.setattr(LocalPlayer, "_answer", noting)
    added = computed("wia.enabled=true", "wia.audit_rate=1") - computed()
    distinct = len(PrefixTree(asked).tokens) + len(asked) * DECODING.max_role_tokens
    assert len(asked) == 36 and added <= distinct < sum(map(len, asked))


def test_on_a_cpu_only_a_real_choice_takes_a_pass():
    module, _, sampler = make("qwen")
    passes = count_tokens(module)
    groups = play(sampler, restricted=True)
    choices = [
        sum(max(sum(len(each) > 1 for each in turn.allowed), 1) for turn in episode)
        for group in groups
        for episode in group.completions
    ]
    # One more reads the first prompts. In rounds, each turn would wait for the slowest reply.
    assert (
        len(passes)
        <= 1 + max(choices) + 3
        < sum(len(t.token_ids) for t in groups[0].completions[0])
    )


def test_a_question_follows_the_last_message():
    _, tokenizer, sampler = make("gemma")
    asked = sampler.template.with_question(
        sampler.template.encode_prompt(Conversation.of_user("go")), " | next <stop>"
    )
    assert tokenizer.decode(asked) == "<begin><start>user\ngo | next < stop><stop>\n<start>model\n"


def test_tokens_that_are_forced_cost_no_step():
    module, _, sampler = make("qwen")
    choices = tuple(map(sampler.template.encode_reply, ["put a pen in desk", "go to drawer 1"]))
    request, plain = SampleRequest((5,), 0, 20, 1.0, choices), copy.deepcopy(module)
    read = count_tokens(module)
    [reply] = sampler.sample([request])
    assert reply.token_ids in choices and reply.finish_reason == "stop" and read == [1]
    assert reply.logprobs == pytest.approx(plain_logprobs(plain, request, reply), abs=1e-5)
