"""Search-R1's files: a corpus in a tar archive, and a faiss index that was built elsewhere."""

import io
import json
import sys
import tarfile
import zlib

import numpy as np
import pytest
from helpers import make, roleagent

from agentgym_roleagent.envs.search import dense

pytestmark = pytest.mark.extras

faiss = pytest.importorskip("faiss")

CONTENTS = [f'"Title{n}"\nword{n} term{n}' for n in range(80)]


def words_model(texts, width=64, salt=""):
    """A stand-in for an encoder, which sums a random vector for each word."""

    def of(word):
        return np.random.default_rng(zlib.crc32(f"{salt}{word}".encode())).normal(size=width)

    return np.array([sum(map(of, text.split())) for text in texts], np.float32)


def encoded(contents=CONTENTS, **model):
    vectors = words_model([f"passage: {each}" for each in contents], **model)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def write_index(path, vectors, kind="Flat", metric=faiss.METRIC_INNER_PRODUCT):
    index = faiss.index_factory(vectors.shape[1], kind, metric)
    index.train(vectors)
    index.add(vectors)
    faiss.write_index(index, str(path))


def write_corpus(path, contents):
    rows = "".join(
        json.dumps({"id": str(n), "contents": each}) + "\n" for n, each in enumerate(contents)
    )
    with tarfile.open(path, "w:gz") as archive:
        member = tarfile.TarInfo("data/wiki_dump.jsonl")
        member.size = len(rows)
        archive.addfile(member, io.BytesIO(rows.encode()))


def best_hit(env, query):
    env.reset(seed=0)
    return env.step(f"<search>{query}</search>")[0].splitlines()[0].removeprefix("<information>")


@pytest.fixture
def files(tmp_path):
    names = {"questions": "nq.csv", "corpus": "wiki-18.jsonl.gz", "index": "e5_Flat.index"}
    paths = {key: tmp_path / name for key, name in names.items()}
    paths["questions"].write_text("question,answer\nWho?,Ann")
    write_corpus(paths["corpus"], CONTENTS)
    write_index(paths["index"], encoded())
    return paths


@pytest.fixture
def seen(monkeypatch):
    """The texts that the stand-in has encoded."""
    texts = []
    monkeypatch.setattr(
        dense, "_model", lambda *_: lambda new: texts.extend(new) or words_model(new)
    )
    return texts


@pytest.mark.parametrize(
    ("kind", "metric"),
    [("Flat", "INNER_PRODUCT"), ("Flat", "L2"), ("HNSW64", "INNER_PRODUCT"), ("IVF1,SQ8", "L2")],
)
def test_row_i_is_passage_i_and_the_corpus_is_not_encoded(files, seen, kind, metric):
    write_index(files["index"], encoded(), kind, getattr(faiss, f"METRIC_{metric}"))
    env = make("SearchQA", **files)
    assert best_hit(env, "word57 term57") == 'Doc 1(Title: "Title57") word57 term57'
    assert seen[-1] == "query: word57 term57" and len(set(seen)) < 33
    assert env.unwrapped.task_set == "search/nq[wiki-18,dense,e5-base-v2,e5_Flat]"
    assert {*files["index"].parent.iterdir()} == {*files.values()}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lists what a process maps")
def test_the_vectors_are_mapped(files, seen):
    import psutil

    with make("SearchQA", **files):
        assert str(files["index"]) in {each.path for each in psutil.Process().memory_maps()}


def test_a_saved_index_refers_to_the_vectors(files, seen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ("data", "index", files["corpus"], "--vectors", "e5_Flat.index", "--out", "saved")
    assert "80 passages" in roleagent(*command, "--prefixes", "ask: ", "passage: ")
    saved = tmp_path / "saved"
    assert {p.name for p in saved.iterdir()} == {"index.json", "passages.jsonl", "passages.npy"}
    monkeypatch.chdir(saved)
    files["corpus"].unlink()
    with make("SearchQA", questions=files["questions"], index=saved) as env:
        assert "Title3" in best_hit(env, "word3 term3") and seen[-1] == "ask: word3 term3"
    moved = saved.rename(tmp_path / "moved")
    files["index"].unlink()
    with pytest.raises(FileNotFoundError, match=r"no .*e5_Flat\.index \(the vectors in .*moved"):
        make("SearchQA", questions=files["questions"], index=moved)
    write_index(files["index"], encoded(salt="other"))
    with pytest.raises(ValueError, match="does not hold the vectors"):
        make("SearchQA", questions=files["questions"], index=moved)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([encoded(CONTENTS[:-1])], "has 79 vectors, and the corpus has 80 passages"),
        ([encoded(CONTENTS[:3])], "has 3 vectors, and the corpus has 80 passages"),
        ([encoded(width=32)], "has vectors of 32 numbers, and intfloat/e5-base-v2 gives 64"),
        ([encoded(salt="other")], "does not hold .* only 0 of 16 passages"),
        ([encoded(salt="other"), "IVF1,SQ8"], "does not hold the vectors"),
        ([encoded(CONTENTS[:41] + CONTENTS[:40:-1])], "does not hold .* only 8 of 16 passages"),
        ([3 * encoded(), "Flat", faiss.METRIC_L2], "measures L2 distance"),
        ([encoded(), "Flat", faiss.METRIC_L1], "must measure by inner product"),
    ],
)
def test_an_index_that_does_not_match_is_refused(files, seen, arguments, cause):
    write_index(files["index"], *arguments)
    with pytest.raises(ValueError, match=f"e5_Flat.index {cause}"):
        make("SearchQA", **files)


def test_a_wrong_encoder_shows_before_the_corpus_is_read(files, seen):
    write_corpus(files["corpus"], [*CONTENTS, ["no text"]])
    write_index(files["index"], encoded(salt="other"))
    with pytest.raises(ValueError, match="does not hold the vectors"):
        make("SearchQA", **files)


def test_the_usual_slips_are_named(files, seen, tmp_path):
    def refused(cause, **changes):
        with pytest.raises((ValueError, FileNotFoundError), match=cause):
            make("SearchQA", **{**files, **changes})

    refused("Pass its corpus too", corpus=None)
    refused("for retriever 'dense', not 'bm25'", retriever="bm25")
    refused(r"name the file: .*e5_Flat\.index", index=tmp_path)
    refused(r"There is no .*e5_HNSW64\.index", index=tmp_path / "e5_HNSW64.index")
    (part := tmp_path / "part_aa").write_bytes(files["index"].read_bytes()[:5000])
    refused(r"part_aa is not a faiss index, or is cut short.* cat part_\*", index=part)
    part.write_text("version https://git-lfs.github.com/spec/v1\n")
    refused("part_aa is a Git LFS pointer", index=part)


def test_an_index_made_as_search_r1_makes_it(files, test_data):
    """That is the masked mean of the last layer at length 1, with no sentence-transformers."""
    import torch
    from transformers import AutoModel, AutoTokenizer

    e5 = "intfloat/e5-small-v2"
    contents = ['"Paris"\nThe capital of France.', '"Bread"\nDough rises because yeast makes gas.']
    texts = [f"passage: {each}" for each in contents]
    batch = AutoTokenizer.from_pretrained(e5)(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        hidden = AutoModel.from_pretrained(e5)(**batch).last_hidden_state
    sums = (hidden * batch["attention_mask"][..., None]).sum(1)
    write_corpus(files["corpus"], contents)
    write_index(files["index"], torch.nn.functional.normalize(hidden[:, 0]).numpy())
    with pytest.raises(ValueError, match="another encoder, pooling"):
        make("SearchQA", **files, encoder=e5)
    files["index"].unlink()
    write_index(files["index"], torch.nn.functional.normalize(sums).numpy())
    assert "Bread" in best_hit(make("SearchQA", **files, encoder=e5), "baking loaves")
