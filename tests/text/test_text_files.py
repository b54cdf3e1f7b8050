"""What all readers of text share: encodings, and files with no rows."""

import json

import numpy as np
import pytest

TWEET = {"user_data": {"ann": {"x": [["1", "today", "", "ann", "£5 café"]], "y": [1]}}}

READERS = {
    "lines": ("a.txt", "a\n£5 café\n", {}),
    "whole": ("a.txt", "a\n£5 café\n", {}),
    "conll": ("a.txt", "a X\n£5 X\ncafé Y\n", {}),
    "sst": ("a.txt", "(2 a)\n(3 (2 £5) (2 café))\n", {}),
    "nli": ("a.tsv", "premise\thypothesis\tlabel\n£5\tcafé\tneutral\n", {}),
    "leaf": ("a.json", "\n" + json.dumps(TWEET, ensure_ascii=False), {}),
    "rewrite": ("sentences.txt", "a | *\n£5 café | *\n", {"tags.txt": [3, 4]}),
}


def sample(case):
    """The reader, its options and its files, of which the first has `£` on line 2."""
    name, text, tags = READERS[case]
    files = {name: text}
    files |= {file: "".join("KEEP|-1#-1 " * n + "\n" for n in ns) for file, ns in tags.items()}
    return ("lines", {"whole": True}, files) if case == "whole" else (case, {}, files)


@pytest.mark.parametrize("encoding", ["cp1252", "UTF-16", "utf-16-le"])
@pytest.mark.parametrize("case", READERS)
def test_any_encoding_gives_the_same_shards(case, encoding, put, build, refusal):
    reader, options, files = sample(case)
    expected = build(put(files), reader, **options)
    folder = put({name: text.encode(encoding) for name, text in files.items()})
    found = build(folder, reader, encoding=encoding, **options)
    for name in ("manifest.json", "assets/tokenizer/tokenizer.json"):
        assert (found.path / name).read_bytes() == (expected.path / name).read_bytes()
    message = refusal(folder, reader, **options)
    assert "is not UTF-8 text. Set `encoding`" in message
    assert encoding != "cp1252" or f"{next(iter(files))}, line 2 " in message


@pytest.mark.parametrize("encoding", ["cp1525", "hex"])
def test_an_unknown_encoding_is_refused(encoding, put, refusal):
    message = refusal(put({"a.txt": "a"}), "lines", encoding=encoding)
    assert f"no `encoding` named {encoding!r}" in message


def test_resources_follow_the_input_and_vectors_have_their_own(put, build, refusal):
    files = {"a.txt": "café\n", ".train.who.txt": "Zoë\n", ".vectors.txt": "a 0 0\ncafé 1 2\n"}
    folder = put({name: text.encode("cp1252") for name, text in files.items()})
    options = {"encoding": "cp1252", "vectors": ".vectors.txt", "resources": [".train.who.txt"]}
    message = refusal(folder, "lines", **options)
    assert ".vectors.txt, line 2 is not UTF-8 text. Set `vectors_encoding`" in message
    data = build(folder, "lines", vectors_encoding="latin-1", **options)
    assert data["train"].column("who") == ["Zoë"]
    assert np.load(data.asset("vectors.npy"))[2].tolist() == [1, 2]


@pytest.mark.parametrize("empty", ["", "\n \n"])
@pytest.mark.parametrize("case", READERS)
def test_an_empty_file_is_skipped_and_counted(case, empty, put, build, refusal):
    reader, options, files = sample(case)
    folder = put({f"one/{name}": empty for name in files})
    assert "give it its rows" in refusal(folder, reader, **options)
    put({f"two/{name}": text for name, text in files.items()})
    data = build(folder, reader, **options)
    assert data.counts["files skipped: no rows"] == 1
    assert len(data["train"]) == len(build(folder / "two", reader, **options)["train"])


def test_a_document_is_not_taken_for_a_licence(put, build):
    folder = put(dict.fromkeys(["License plate.txt", "Oxygen.txt", "LICENSE-MIT", "Readme"], "a"))
    data = build(folder, "lines", whole=True)
    assert data["train"].column("source_file") == ["License plate.txt", "Oxygen.txt"]
    assert data.counts == {"files skipped: README or licence": 2}


def test_documents_whose_names_mean_no_split(put, build, refusal):
    folder = put({"Oxygen.txt": "a", "Turing_test.txt": "b"})
    message = refusal(folder, "lines", whole=True)
    assert "Turing_test.txt" in message and "`splits_from: none`" in message
    assert len(build(folder, "lines", whole=True, splits_from="none")["train"]) == 2
