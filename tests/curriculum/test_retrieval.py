import math

import numpy as np
import pytest
from helpers import scripted
from hypothesis import given
from hypothesis import strategies as st

from agentgym_roleagent.curriculum import Curriculum
from agentgym_roleagent.curriculum.retrieval import DenseIndex, LexicalIndex

BAGS = st.sets(st.sampled_from("abcdefgh"), max_size=5)


@given(st.lists(BAGS, min_size=1, max_size=20), BAGS, st.integers(1, 6))
def test_lexical_search_agrees_with_a_plain_cosine(bags, query, count):
    def weight(words):
        return sum(math.log(len(bags) / sum(word in bag for bag in bags)) ** 2 for word in words)

    scores = [weight(bag & query) / math.sqrt(weight(bag) or 1) for bag in bags]
    index = LexicalIndex([" ".join(sorted(bag)) for bag in bags])
    for among in (None, np.arange(0, len(bags), 2)):
        [found] = index.search(index.encode([" ".join(query).upper()]), count, among)
        best = sorted(filter(None, scores if among is None else scores[::2]), reverse=True)[:count]
        assert [scores[row] for row in found] == pytest.approx(best, rel=1e-5)


def test_a_rare_word_is_found_among_many_common_ones():
    index = LexicalIndex([f"put item{row % 3} away n{row}" for row in range(15_000)])
    [found] = index.search(index.encode(["put item1 away n14002"]), 5)
    assert found[0] == 14_002 and all(row % 3 == 1 for row in found) and len(found) == 5


@pytest.mark.parametrize("size", [50, 21_000], ids=["exact", "clustered"])
def test_dense_search_finds_the_nearest(size):
    pytest.importorskip("faiss")
    vectors = np.random.default_rng(0).standard_normal((size, 8))
    index = DenseIndex(list(map(str, range(size))), lambda texts: vectors[list(map(int, texts))])
    cosines = vectors @ vectors[7] / np.linalg.norm(vectors, axis=1)
    assert index.search(index.encode(["7"]), 3)[0].tolist() == np.argsort(-cosines)[:3].tolist()
    among = np.array([3, 20, 41])
    [found] = index.search(index.encode(["7"]), 5, among)
    assert found.tolist() == sorted(among, key=lambda row: -cosines[row])


def test_an_encoder_of_the_wrong_shape_is_named():
    pytest.importorskip("faiss")
    with pytest.raises(ValueError, match="finite vector for each of its 2 texts"):
        Curriculum(["a", "b"], encoder=lambda texts: [0.5, 0.5])


def test_real_embeddings_reach_a_task_that_shares_no_word(test_data):
    pytest.importorskip("sentence_transformers")
    from agentgym_roleagent.llm.sentence_encoder import load_encoder

    tasks = ["warm up soup", "heat broth", "find keys", "lock a door", "feed the cat"]
    tasks += ["write an email", "fold shirts", "water plants"]
    encoder = load_encoder("sentence-transformers/all-MiniLM-L6-v2", "cpu")
    for curriculum, raised in ((Curriculum(tasks, encoder=encoder), 2), (Curriculum(tasks), 1)):
        curriculum.update([scripted(tasks[0])])
        assert np.flatnonzero(curriculum.probabilities() > 1 / 8).tolist() == [0, 1][:raised]
