"""The readers of sentences: `table`, `lines`, `nli` and `sst`."""

import gzip
import json

import numpy as np
import pytest

from shardmill.catalog import CATALOG
from shardmill.downloading import archives
from shardmill.readers.text.sst import parse_tree
from support import real_data

NLI = ["entailment", "neutral", "contradiction"]


def sizes(data):
    return {name: len(split) for name, split in data.items()}


def test_quotes_and_words_for_nothing_stay_text(put, build):
    texts = ['"An open quote', "N/A", "null", "None", 'it ends here"']
    folder = put({"a.tsv": "text\tlabel\n" + "".join(f"{text}\t0\n" for text in texts)})
    data = build(folder, "table", text="text", label="label", keep_text=True, quotes=False)
    assert data["train"].column("text") == texts
    folder = put({"a.tsv": "text\tlabel\n" + "".join(f"{text}\t0\n" for text in texts[:-1])})
    data = build(folder, "table", text="text", label="label", keep_text=True)
    assert data["train"].column("text") == texts[:-1]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
@pytest.mark.parametrize("last", [0, 1, 3])
def test_parallel_lines(end, last, put, build):
    def text(*lines):
        return "\ufeff" + end.join(lines) + end * last

    files = {
        "train.sent1.txt": text("a b", "c\u2028d\x0ce"),
        "train.sent2.txt.gz": gzip.compress(text("e", "f").encode()),
        "train.label.txt": text("yes", "no"),
        "README.md": "Not data.",
    }
    data = build(put(files), "lines", keep_text=True)
    train = data["train"]
    assert (train.column("sent1"), train.column("sent2")) == (["a b", "c\u2028d\x0ce"], ["e", "f"])
    assert (train.column("label").tolist(), data.classes) == ([1, 0], ["no", "yes"])


@pytest.mark.parametrize("name", ["A.TXT.GZ", "caf\udce9.txt.gz"], ids=ascii)
def test_odd_file_names(name, put, build):
    data = build(put({name: gzip.compress(b"a b")}), "lines", keep_text=True)
    assert data["train"].column("text") == ["a b"]


def test_lines_by_pattern(put, build, refusal):
    files = {f"{s}.{c}": f"{s} {c}\n" for s in ("train", "dev") for c in ("en", "de", "who")}
    assert "Set `text`" in refusal(put(files), "lines")
    data = build(put(files), "lines", text=["en", "*.de"], keep={"author": "who"}, keep_text=True)
    assert data.attributes["texts"] == ["en", "de"]
    assert data["validation"].column("de") == ["dev de"]
    assert data["train"].column("author") == ["train who"]
    assert "do not pair up" in refusal(put({"test.en": "x"}), "lines", text=["en", "de"])


def test_parallel_files_pair_by_name(put, build, refusal):
    folder = put({"a.en": "one", "a.fr.en": "two", "a.zh": "1", "a.fr.zh": "2"})
    train = build(folder, "lines", text=["*.en", "*.zh"], keep_text=True)["train"]
    assert (train.column("en"), train.column("zh")) == (["one", "two"], ["1", "2"])
    put({"b.en": "three", "c.zh": "4"})
    assert "c.zh do not pair up" in refusal(folder, "lines", text=["*.en", "*.zh"])


@pytest.mark.parametrize("name", ["train_{}.txt", "part{}.txt"])
def test_numbered_files_are_not_taken_for_a_pair(name, put, refusal):
    assert "Set `text`" in refusal(put({name.format(n): "a\n" for n in (1, 2)}), "lines")


def test_lines_stay_together_across_blocks(put, build, monkeypatch):
    monkeypatch.setattr("shardmill.readers.tables.lines.BLOCK", 20)
    rows = [("a" * (n % 30 + 1), str(n)) if n % 7 else ("", " ") for n in range(100)]
    files = {f"sent{n + 1}.txt": "\n".join(row[n] for row in rows) + "\n" * 50 * n for n in (0, 1)}
    train = build(put(files), "lines", keep_text=True)["train"]
    stored = zip(train.column("sent1"), train.column("sent2"), strict=True)
    assert list(stored) == [row for row in rows if row[0]]
    assert train.column("source_line").tolist() == [n + 1 for n in range(100) if n % 7]


@pytest.mark.parametrize(
    ("text", "rows"), [("a\rb\rc\n", ["a", "b", "c"]), ("a\rb\nc\n", ["a\rb", "c"])]
)
def test_a_lone_carriage_return(text, rows, put, build):
    assert build(put({"a.txt": text}), "lines", keep_text=True)["train"].column("text") == rows


def test_files_that_follow_one_another(put, build):
    folder = put({"one.txt": "a\n\nb\n", "two.txt": "c"})
    data = build(folder, "lines", text="*.txt", keep_text=True)
    assert (data["train"].column("text"), data.counts) == (
        ["a", "b", "c"],
        {"lines skipped: blank": 1},
    )
    assert data["train"].sources([1]) == [{"file": "one.txt", "line": 3}]
    whole = build(folder, "lines", whole=True, keep_text=True)
    assert whole["train"].column("text") == ["a\n\nb\n", "c"]


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("x\ny\n", "sent2.txt, line 3 does not exist"),
        ("x\ny\nz\nw\n", "sent1.txt, line 4 does not exist"),
        ("x\n \nz\n", "sent2.txt, line 2 is blank"),
        ("x\ny\nz\n".encode("utf-16"), "sent2.txt, line 1 is not UTF-8"),
        ("x\ny\nz\n".encode("utf-16-le"), "sent2.txt, line 1 is not UTF-8"),
    ],
)
def test_parallel_files_never_shift(second, message, put, refusal):
    assert message in refusal(put({"sent1.txt": "a\nb\nc\n", "sent2.txt": second}), "lines")


def test_snli_dev(build):
    path = real_data("snli/snli_1.0_dev.jsonl.gz")
    data = build(path, "nli", keep_text=True)
    pairs = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
    pairs = [pair for pair in pairs if pair["gold_label"] != "-"]
    assert (sizes(data), data.classes) == ({"train": 9842}, NLI)
    assert data.counts["rows dropped: no gold label"] == 158
    assert data["train"].column("hypothesis") == [pair["sentence2"] for pair in pairs]
    assert data["train"].column("label").tolist() == [NLI.index(p["gold_label"]) for p in pairs]


def test_snli_as_line_files(build):
    data = build(real_data("snli-lines"), "nli", "characters", alphabet="abc")
    assert (sizes(data), data.classes) == ({"validation": 8908}, NLI)
    assert data["validation"].column("label")[:2].tolist() == [0, 2]


def test_the_snli_archive(tmp_path, build, refusal):
    folder = tmp_path / "raw"
    folder.mkdir()
    archives.unpack(real_data("snli/mini_snli_1.0.zip"), folder, 1 << 30)
    data = build(folder, "nli")
    assert sizes(data) == {"train": 15, "validation": 15, "test": 15}
    tsv, jsonl = (
        build(next(folder.rglob(f"*dev.{end}")), "nli", keep_text=True)["train"]
        for end in ("txt", "jsonl")
    )
    for name in ("premise", "hypothesis", "label", "pair_id"):
        assert list(tsv.column(name)) == list(jsonl.column(name))[:14]
    assert "line 1 has no column gold_label" in refusal(next(folder.rglob("*train.txt")), "nli")


def test_multinli_has_genres_as_clients(unzipped, build):
    data = build(unzipped("mnli/mini_multinli_1.0.zip"), "nli")
    assert sizes(data) == {"train": 5, "validation_matched": 5, "validation_mismatched": 5}
    clients = data.partition("natural", column="genre", test="none")
    assert set(clients.names) >= set(data["train"].column("genre")) >= {"government"}


def test_glue_layouts(put, build):
    head = "index\tgenre\tsentence1\tsentence2"
    files = {
        "MNLI/train.tsv": f'{head}\tgold_label\n0\tx\t"Go\tb\tneutral\n1\ty\tc"\td\tneutral\n',
        "MNLI/dev_matched.tsv": f"{head}\tgold_label\n0\tx\ta\tb\tentailment\n",
        "MNLI/test_matched.tsv": f"{head}\n0\tx\ta\tb\n",
        "MNLI/diagnostic.tsv": "index\tsentence1\tsentence2\n0\ta\tb\n",
        "MNLI/original/multinli_1.0_train.jsonl": "{}",
        "QNLI/train.tsv": "index\tquestion\tsentence\tlabel\n0\tq\ts\tnot_entailment\n"
        "1\tq\tt\tentailment\n",
    }
    folder = put(files)
    data = build(folder / "MNLI", "nli", keep_text=True)
    assert sizes(data) == {"train": 2, "validation_matched": 1, "test_matched": 1}
    assert data.classes == NLI
    assert data["train"].column("premise") == ['"Go', 'c"']
    assert "label" not in data["test_matched"].columns
    assert "label" not in build(folder / "MNLI/test_matched.tsv", "nli").columns
    assert build(folder / "QNLI", "nli").classes == ["entailment", "not_entailment"]


def test_pairs_saved_by_a_spreadsheet(put, build):
    text = 'Sentence 1\tSentence 2\tGold Label\n"Say ""hi"""\tb\tContradiction\nc\td\tNEUTRAL\n'
    data = build(put({"a.tsv": text}), "nli", keep_text=True)
    assert data["train"].column("premise") == ['Say "hi"', "c"]
    assert (data["train"].column("label").tolist(), data.classes) == ([2, 1], NLI)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (
            {"sentence1": "a", "sentence2": "b", "gold_label": "netural"},
            "line 2 has label 'netural'",
        ),
        ({"sentence1": "a", "gold_label": "neutral"}, "line 2 has no 'sentence2'"),
    ],
)
def test_bad_pairs(row, message, put, refusal):
    good = {"sentence1": "a", "sentence2": "b", "gold_label": "neutral"}
    assert message in refusal(put({"a.jsonl": f"{json.dumps(good)}\n{json.dumps(row)}\n"}), "nli")


def test_sst(unzipped, build):
    folder = unzipped("sst/trainDevTestTrees_PTB.zip")
    data = build(folder, **CATALOG["sst5"].tokenize)
    assert sizes(data) == {"train": 8544, "validation": 1101, "test": 2210}
    assert np.bincount(data["train"].column("label")).tolist() == [1092, 2218, 1624, 2322, 1288]
    binary = build(folder, "sst", binary=True)
    assert sizes(binary) == {"train": 6920, "validation": 872, "test": 1821}
    assert np.bincount(binary["train"].column("label")).tolist() == [1092 + 2218, 2322 + 1288]
    assert binary.counts["rows dropped: neutral"] == 11855 - 9613


def test_phrases_are_for_train_alone(put, build):
    tree = "(3 (2 -LRB-) (4 (3 8\xa01\\/2) (2 -RRB-)))\n"
    folder = put({"train.txt": tree, "test.txt": tree})
    data = build(folder, "sst", phrases=True, unescape=True, keep_text=True)
    assert data["train"].column("text") == ["( 8\xa01/2 )", "(", "8\xa01/2 )", "8\xa01/2", ")"]
    assert data["train"].column("label").tolist() == [3, 2, 4, 3, 2]
    assert len(data["test"]) == 1


def test_a_tree_is_held_out_with_its_phrases(put, build):
    folder = put({"trees.txt": "".join(f"(2 (2 a{n}) (2 b{n}))\n" for n in range(30))})
    data = build(folder, "sst", phrases=True, split={"test": 0.5})
    train, test = ({*data[name].column("source_line")} for name in ("train", "test"))
    assert train and test and not train & test


@pytest.mark.parametrize(
    "tree",
    ["(2 a", "(2 a))", "(5 a)", "(2)", "a", "(2 a) (2 b)", "((2 a))", "(2 " * 100_000],
    ids=lambda tree: tree[:12],
)
def test_bad_trees(tree, put, refusal):
    assert "trees.txt, line 2: " in refusal(put({"trees.txt": f"(2 a)\n{tree}\n"}), "sst")


def test_any_line_is_a_tree_or_is_refused():
    draw, parsed = np.random.default_rng(0), 0
    for _ in range(5000):
        line = "".join(draw.choice(["(2 ", "(4 ", "a", "b)", ")", " ", "("], draw.integers(8)))
        try:
            words, nodes = parse_tree(line)
        except ValueError:
            continue
        parsed += 1
        assert nodes[0][1:] == [0, len(words)]
        assert line.count("(") == line.count(")") == len(nodes)
    assert parsed > 50


@pytest.mark.parametrize("ids", [[5, 6], [[5], [6]], [0.5]])
def test_numbers_are_not_tokenized_as_digits(ids, put, refusal):
    message = refusal(put({"a.jsonl": json.dumps({"text": ids})}), "table", text="text")
    assert "'text'" in message and "list" in message
