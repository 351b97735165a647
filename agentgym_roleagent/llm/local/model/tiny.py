"""A new, tiny Llama and its tokenizer, which need no download."""

import collections
import re
from collections.abc import Iterable
from typing import Any

import tokenizers
import torch
import transformers
from tokenizers import decoders, pre_tokenizers

from agentgym_roleagent._support import well_formed

_END, _REPLY = "<end>", "<reply>"
_VOCABULARY = _CONTEXT = 2048
_COPY_GAIN = 0.5
_WORD = r"</?[a-z]+>| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}<]+|\s+"


def build_tiny(
    texts: Iterable[str],
    *,
    seed: int,
    layers: int = 2,
    width: int = 128,
    heads: int = 8,
    key_heads: int | None = None,
    phrases: str | None = None,
    shared_words: bool = False,
    vocabulary: int = _VOCABULARY,
    context: int = _CONTEXT,
    copies: bool = False,
) -> tuple[Any, Any]:
    """Return a random model, and a tokenizer in which each common word of `texts` is one token.

    So is each match of the regular expression `phrases`. In a model that `copies`, attention
    starts by passing on the embeddings that it attends to.
    """
    texts = map(well_formed, texts)
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=_byte_pairs(texts, vocabulary)
        if phrases is None
        else _whole_phrases(texts, phrases, shared_words, vocabulary),
        eos_token=_END,
        # It learns its tools from examples, so it is told only their names.
        chat_template=(
            "{% for tool in tools or () %}{{ tool.function.name }} {% endfor %}"
            "{% for message in messages %}{{ message['content'] }}"
            "{% for call in message.tool_calls %}"
            "<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}"
            f"{{{{ '{_END}' if message['role'] == 'assistant' else '{_REPLY}' }}}}{{% endfor %}}"
        ),
    )
    config = tiny_config(
        layers, width, heads, key_heads, len(tokenizer), context, tokenizer.eos_token_id
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        module = transformers.LlamaForCausalLM(config)
        if copies:
            _start_as_a_copier(module)
        elif phrases is not None:
            _compose(module.get_input_embeddings().weight.data, tokenizer)
    return module, tokenizer


def tiny_config(
    layers: int,
    width: int,
    heads: int,
    key_heads: int | None,
    vocabulary: int = _VOCABULARY,
    context: int = _CONTEXT,
    end: int = 0,
) -> Any:
    return transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=2 * width,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=key_heads,
        max_position_embeddings=context,
        # At the usual 0.02, a model this narrow is slow to learn to match the task's object.
        initializer_range=0.08,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=end,
    )


def _start_as_a_copier(module: Any) -> None:
    """Embeddings have one length and are not composed, so that no name passes for another."""
    table = module.get_input_embeddings().weight.data
    lengths = table.norm(dim=1, keepdim=True)
    table.mul_(lengths.mean() / lengths)
    for layer in module.model.layers:
        for matrix in (layer.self_attn.v_proj, layer.self_attn.o_proj):
            torch.nn.init.eye_(matrix.weight).data.mul_(_COPY_GAIN)


def _compose(table: torch.Tensor, tokenizer: Any) -> None:
    """Start each phrase as the sum of its words, so that what is learnt of one carries over."""
    texts = tokenizer.batch_decode([[token] for token in range(len(table))])
    vectors = {text: table[token].clone() for token, text in enumerate(texts)}
    spread = table.std()
    for token, text in enumerate(texts):
        if len(words := text.split()) > 1:
            parts = [vectors.setdefault(w, spread * torch.randn_like(table[0])) for w in words]
            table[token] = torch.stack(parts).sum(0) / len(words) ** 0.5


def words_of(tokenizer: Any) -> torch.Tensor:
    """(tokens, words): the weight of each word in each token, as `_compose` has it."""
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    split = [text.split() or [text] for text in texts]
    columns = {word: n for n, word in enumerate(sorted({word for own in split for word in own}))}
    table = torch.zeros(len(texts), len(columns))
    for row, own in zip(table, split, strict=True):
        row[[columns[word] for word in own]] = len(own) ** -0.5
    return table


def freeze_names(module: Any, tokenizer: Any, learnt: str) -> list[int]:
    """A token that does not match `learnt` is a name, and keeps its embedding. Return those."""
    if tokenizer.eos_token != _END:
        raise ValueError("model.tiny_learnt_words would spoil a pretrained model. Leave it out.")
    table = module.get_input_embeddings().weight
    texts = tokenizer.batch_decode([[token] for token in range(len(table))])
    is_learnt = [text in (_END, _REPLY) or bool(re.fullmatch(learnt, text)) for text in texts]
    mask = table.new_tensor(is_learnt)[:, None]
    table.register_hook(lambda gradient: gradient * mask)
    return [token for token, learns in enumerate(is_learnt) if not learns]


def _byte_pairs(texts: Iterable[str], size: int) -> Any:
    backend = tokenizers.Tokenizer(tokenizers.models.BPE())
    backend.pre_tokenizer, backend.decoder = _splitter(_WORD), decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=[_END, _REPLY],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    return backend


def _whole_phrases(texts: Iterable[str], phrases: str, shared_words: bool, size: int) -> Any:
    """What the texts lack is spelt in bytes or, if words are shared, in the fewest pieces.

    Byte pairs would double the vocabulary. Without shared words, pieces learnt worse than bytes.
    """
    try:
        splitter = _splitter(f" ?(?:{phrases})|{_WORD}")
    except Exception as error:
        raise ValueError(f"model.tiny_phrases is not a regular expression: {error}") from None
    counts = collections.Counter[str]()
    for text, times in collections.Counter(texts).items():
        for piece, _ in splitter.pre_tokenize_str(f" {text}"):
            counts[piece] += times
    pieces = [_END, _REPLY, *sorted(pre_tokenizers.ByteLevel.alphabet())]
    pieces = [*dict.fromkeys([*pieces, *(piece for piece, _ in counts.most_common())])]
    model: Any
    if shared_words:
        model = tokenizers.models.Unigram([(piece, -1.0) for piece in pieces[:size]])
    else:
        vocabulary = {piece: number for number, piece in enumerate(pieces[:size])}
        model = tokenizers.models.BPE(vocabulary, [], ignore_merges=True)
    backend = tokenizers.Tokenizer(model)
    backend.add_special_tokens([_END, _REPLY])
    # With a space before it, a message's first word is the same token as it is elsewhere.
    backend.normalizer, backend.pre_tokenizer = tokenizers.normalizers.Prepend(" "), splitter
    backend.decoder = decoders.Sequence([decoders.ByteLevel(), decoders.Strip(" ", left=1)])
    return backend


def _splitter(pattern: str) -> Any:
    return pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(tokenizers.Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
