"""Questions and corpora, as people save them."""

import bz2
import collections
import errno
import gzip
import io
import json
import lzma
import pickle
import tarfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentgym_roleagent.envs.files import json_stream
from agentgym_roleagent.envs.search.passages import read_passages
from agentgym_roleagent.envs.search.questions import load_questions

CLEAN = (
    '{"id": "1", "question": "When, roughly?", "golden_answers": ["1990"]}\n'
    '{"id": "2", "question": "Who; é?", "golden_answers": ["Ann", "A. Lee"]}\n'
)
TABLE = "ID,Question,Answer\n1,\"When, roughly?\",1990\n2,Who; é?,\"['Ann', 'A. Lee']\"\n"
LFS = "version https://git-lfs.github.com/spec/v1\noid sha256:0123\nsize 5123307260\n"


def tar(members, layout=tarfile.GNU_FORMAT):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=layout) as archive:
        archive.add(Path(__file__).parent, "data", recursive=False)
        for name, content in members.items():
            content = content if isinstance(content, bytes) else content.encode()
            member = tarfile.TarInfo(f"data/{name}")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def spoilt(content, old, new):
    """Gzip that unpacks to wrong bytes, which only its checksum shows."""
    return gzip.compress(content, compresslevel=0).replace(old, new, 1)


ARCHIVE = tar({"dump.jsonl": CLEAN})
SAME = {
    "tar.jsonl.gz": gzip.compress(ARCHIVE),
    "tar.jsonl": ARCHIVE,
    "mac.tgz": gzip.compress(
        tar({"._a.csv": b"\0\5", "README": "Hi", "a.csv": TABLE, "LICENSE": ""}, tarfile.PAX_FORMAT)
    ),
    "nested.tar": tar({"a.jsonl.gz": gzip.compress(CLEAN.encode())}),
    "unpacked.jsonl.gz": CLEAN,
    "windows.jsonl": "\ufeff\r\n" + CLEAN.replace("\n", "\r\n \r\n"),
    "wide.jsonl": CLEAN.encode("utf-16"),
    "packed.JSONL.gz": gzip.compress(CLEAN.encode()),
    "joined.json": "\ufeff" + CLEAN.replace("}\n{", "}\n\ufeff{"),
    "numbers.jsonl": CLEAN.replace('"1"', "1.0").replace('"2"', "2").replace('["1990"]', "1990"),
    "lone.jsonl": CLEAN.replace('"golden_answers": ["1990"]', '"Answer": "1990"'),
    "list.json": json.dumps([json.loads(line) for line in CLEAN.splitlines()], indent=2),
    "wrapped.json": '{"Data": [' + ",".join(CLEAN.splitlines()) + '], "Version": 1.0}',
    "commas.csv": TABLE,
    "tuple.csv": TABLE.replace("[", "(").replace("]", ")").replace("\n1,", "\n1.0,"),
    "first.jsonl": CLEAN.replace('{"id"', '{"passages": [{"a": 1}], "id"'),
    "numpy.csv": TABLE.replace("', '", "' '"),
    "excel.csv": "\ufeffsep=;\r\nid;QUESTION;Golden Answers;\r\n1;When, roughly?;1990;\r\n;;;\r\n"
    '2;"Who; é?";"[""Ann"", ""A. Lee""]";\r\n',
    "tabs.tsv": "\nid\tquestion\tanswer\n1\tWhen, roughly?\t1990\n"
    "2\tWho; é?\tAnn<|answer_split|>A. Lee",
}
BROKEN = {
    "swallow.tsv": ('question\tanswer\n"Al sang?\tEat It\nIs it 12"\tLP', "line 2: a quote opens"),
    "bare.csv": ('question,answer\nWhere?,"[Paris, Lutetia]"', "line 2: is '.*' one answer"),
    "cut.jsonl": (CLEAN[:-20], "line 2: the record is not valid JSON"),
    "open.jsonl": (CLEAN.replace("]}", "]", 1), "line 1: the record is not valid JSON"),
    "twice.jsonl": (CLEAN.replace('"2"', "1"), "line 2: the id '1' is already used at .*line 1"),
    "keys.jsonl": (CLEAN.replace('"id": "2"', '"id": "2", "ID": 3'), "line 2: two of its fields"),
    "same-key.jsonl": (CLEAN.replace('"id": "2"', '"id": "2", "id": 3'), "line 2: the key 'id'"),
    "none.jsonl": (CLEAN.replace('["1990"]', "[]"), "line 1: its golden_answers is empty"),
    "both.jsonl": (CLEAN.replace('"1",', '"1", "answer": 7,'), "line 1: its golden_answers and"),
    "text.jsonl": (CLEAN + '"hello"', "line 3: expected a record"),
    "latin.csv": (TABLE.encode("cp1252"), "line 3: it is not UTF-8"),
    "comma.csv": (TABLE.replace('"When, roughly?"', "When, roughly?"), "line 2: it has 4 cells"),
    "quote.csv": (TABLE[:-2], "line 3: its quotes do not match"),
    "columns.csv": (TABLE.replace("ID", "answer"), "line 1: two columns are named 'answer'"),
    "headless.csv": (TABLE.partition("\n")[2], "line 2: it has no question"),
    "huge.jsonl": ('{"question": "' + "x" * 17_000_000, "line 1: the record is over the limit"),
    "huge.csv": (TABLE + "x" * 17_000_000, "line 4: the record is over the limit"),
    "deep.json": ("[" * 100_000, "line 1: the record is nested too deeply"),
    "short.jsonl.gz": (gzip.compress(CLEAN.encode())[:-9], "is damaged or cut short"),
    "spoilt.jsonl.gz": (spoilt(CLEAN.encode() * 20_000, b"{", b"?"), "is damaged or cut short"),
    "spoilt-tar.jsonl.gz": (spoilt(ARCHIVE, b"1990", b"1991"), "is damaged or cut short"),
    "short-tar.jsonl": (ARCHIVE[:1100], "is damaged or cut short"),
    "shards.jsonl": (tar({"a.jsonl": CLEAN, "b.jsonl": CLEAN}), "is a tar archive of several"),
    "nothing.jsonl": (tar({"README": "Hi"}), "is a tar archive with no .jsonl"),
    "zip.csv": (b"PK\3\4\x14\0", "is a zip archive"),
    "bz2.jsonl": (bz2.compress(CLEAN.encode()), "is compressed with bzip2"),
    "rows.jsonl.xz": (lzma.compress(CLEAN.encode()), "is compressed with xz"),
    "zstd.jsonl.gz": (b"\x28\xb5\x2f\xfd\x04\x58", "is compressed with zstd"),
    "parquet.jsonl": (b"PAR1\x15\x04", "is a Parquet file"),
    "pickle.json": (pickle.dumps([CLEAN]), "holds binary data"),
    "zeros.csv": (bytes(2000), "holds binary data"),
    "unmarked.csv": (TABLE.encode("utf-16-le"), "holds binary data, or text that must be saved"),
    "lfs.jsonl.gz": (LFS, "is a Git LFS pointer"),
    "lfs.parquet": (LFS, "is a Git LFS pointer"),
    "page.csv": ("\n<!DOCTYPE html>\n<title>403</title>", "is a web page"),
    "refusal.jsonl": ("Entry not found", "line 1: .* at 'Entry not found'"),
    "fence.json": (f"```json\n{CLEAN}```", "line 1: .* at '```json'"),
    "empty.json": ("[]", "holds no questions"),
    "text.parquet": (CLEAN, "is not a readable Parquet file"),
    "book.xlsx": ("", "must end in"),
}


def write(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(path):
    questions = load_questions(path, None)
    return [(task.id, task.description, questions.answers[task.id]) for task in questions.tasks]


@pytest.mark.parametrize("name", SAME)
def test_questions_saved_another_way_are_the_same(tmp_path, name):
    expected = [("1", "When, roughly?", ("1990",)), ("2", "Who; é?", ("Ann", "A. Lee"))]
    assert read(write(tmp_path / name, SAME[name])) == expected


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named_with_its_line_and_cause(tmp_path, name):
    content, cause = BROKEN[name]
    with pytest.raises(ValueError, match=f"{name},? {cause}"):
        read(write(tmp_path / name, content))


def test_a_file_that_cannot_be_opened_is_named_with_the_cause(tmp_path, monkeypatch):
    (tmp_path / "test.jsonl").mkdir()
    with pytest.raises(OSError, match=r"test\.jsonl cannot be read: it is a folder"):
        read(tmp_path)
    (tmp_path / "link.jsonl").symlink_to("blob")
    with pytest.raises(FileNotFoundError, match=r"link\.jsonl .* links to blob, which is missing"):
        read(tmp_path / "link.jsonl")

    def refuse(*_):
        raise PermissionError(errno.EACCES, "Permission denied")

    # A file's mode would not stop root.
    private = write(tmp_path / "private.jsonl", CLEAN)
    with monkeypatch.context() as patch, pytest.raises(PermissionError) as raised:
        patch.setattr(Path, "open", refuse)
        read(private)
    assert str(raised.value) == f"{private} cannot be read: Permission denied."


def test_a_whole_number_saved_with_a_point_counts_either_way(tmp_path):
    table = write(tmp_path / "years.csv", "question,answer\nWhen?,1990.0")
    lines = write(tmp_path / "years.jsonl", '{"question": "When?", "answer": 1990.0}')
    assert read(table) == read(lines) == [("0", "When?", ("1990", "1990.0"))]


def test_a_tab_separated_cell_may_open_with_a_quotation(tmp_path):
    table = write(tmp_path / "songs.tsv", 'question\tanswer\n"Hello" is by whom?\t"Adele"')
    assert read(table) == [("0", '"Hello" is by whom?', ("Adele",))]


def test_a_folder_gives_its_training_split_unless_asked(tmp_path):
    write(tmp_path / "test.jsonl", CLEAN)
    assert load_questions(tmp_path, None).name.endswith("/test")
    write(tmp_path / "train.csv", TABLE)
    assert load_questions(tmp_path, None).name.endswith("/train")


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=8,
)


@given(st.lists(st.fixed_dictionaries({"a": JSON}), max_size=5), st.integers(1, 40), st.booleans())
def test_streaming_gives_what_json_gives(tmp_path_factory, records, chunk, as_lines):
    lines = [json.dumps(each, ensure_ascii=chunk % 2) for each in records]
    text = "\n".join(lines) if as_lines else "[" + ",\n".join(lines) + "]"
    path = write(tmp_path_factory.mktemp("json") / "records.json", text)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_stream, "_CHUNK", chunk)
        assert list(json_stream.json_records(path)) == list(enumerate(records, start=1))


def test_a_corpus_in_either_layout(tmp_path):
    lines = write(tmp_path / "a.jsonl", '{"id": 7, "contents": "\\"Ann\\"\\nShe sings."}')
    table = write(tmp_path / "b.tsv", 'id\ttext\ttitle\r\n7\t"She sings."\tAnn\r\n')
    assert [*read_passages(lines)] == [*read_passages(table)] == [("7", "Ann", "She sings.")]


def test_the_seven_data_sets_are_kinds_of_one_folder(test_data):
    tasks = load_questions(test_data / "search-qa/flashrag", None).tasks
    assert collections.Counter(task.kind for task in tasks) == {
        "nq": 3610,
        "triviaqa": 512,
        "popqa": 14267,
        "hotpotqa": 7405,
        "2wikimultihopqa": 12576,
        "musique": 2417,
        "bamboogle": 125,
    }
    assert "nq/test_0" in {task.id for task in tasks}


@pytest.mark.parametrize(
    ("name", "count", "row", "answers"),
    [
        ("deepresearcher_test.parquet", 3197, 1, 3),
        ("hotpotqa_train.json", 100, 0, 1),
        ("musique_train.json", 100, 0, 2),
        ("popqa_1000.json", 1000, 0, 5),
    ],
)
def test_the_data_sets_own_layouts(test_data, name, count, row, answers):
    found = read(test_data / "search-qa/native" / name)
    assert len(found) == count and len(found[row][2]) == answers and found[row][1].endswith("?")
