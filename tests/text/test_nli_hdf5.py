"""The pre-batched layout, read and written. The oracle follows the layout's description."""

import json
import shutil

import h5py
import numpy as np
import pytest

import shardmill
from shardmill.exports.nli_hdf5 import export
from support import real_data, run_entry

BERT = "google-bert/bert-base-uncased"
SENTENCES = {"premise": "source", "hypothesis": "target", "third": "third"}
PAIRS = "a,b,y\n" + "the cat sat,a dog,no\nann ran,the cats ran,yes\nhe,why,no\n" * 3


def arrays(path):
    with h5py.File(path) as file:
        return {key: file[key][:] for key in file}


def first_words(path):
    return [line.split()[0] for line in path.read_text().splitlines()]


def examples(path):
    """{ex_idx: {key: values}}, read batch by batch as training code does."""
    stored, found = arrays(path), {}
    assert {array.dtype for array in stored.values()} == {np.dtype(np.int64)}
    for batch, (start, size) in enumerate(zip(stored["batch_idx"], stored["batch_l"], strict=True)):
        for row in range(start, start + size):
            example = found[int(stored["ex_idx"][row])] = {"label": int(stored["label"][row])}
            for number, name in enumerate(SENTENCES.values(), 1):
                for key in (name, f"all_{name}", f"bert_tok_idx{number}") * (name in stored):
                    length = stored[f"{name}_l"][batch]
                    assert stored[key][row, :length].all() and not stored[key][row, length:].any()
                    example[key] = stored[key][row, :length].tolist()
    assert len(found) == len(stored["label"])
    return found


@pytest.fixture
def load(tmp_path):
    def load(path, name="imported", **options):
        options |= {"input": str(path), "reader": "nli-hdf5"}
        run_entry("materialize", tmp_path, tmp_path / name, **options)
        return shardmill.open_dataset(tmp_path / name)

    return load


@pytest.mark.parametrize("kind", ["pairs", "triples"])
def test_the_samples_survive_import_and_export(kind, format, load, tmp_path):
    folder = real_data("nli-hdf5")
    data = load(folder, files=f"{kind}.*", format=format)
    assert data.classes == ["entailment", "neutral", "contradiction"]
    expected = examples(folder / f"{kind}.train.hdf5")
    chars = arrays(folder / "char.idx.hdf5")["char_idx"]
    columns = [name for name, column in data.columns.items() if column.served]
    for batch in data["train"].loader(4, True, batching="exact", columns=[*columns, "ex_idx"]):
        wanted = [expected[n] for n in batch["ex_idx"].tolist()]
        assert batch["label"].tolist() == [row["label"] for row in wanted]
        for n, (ours, key) in enumerate([*SENTENCES.items()][: 2 + (kind == "triples")], 1):
            assert batch[f"{ours}_ids"].tolist() == [row[f"bert_tok_idx{n}"] for row in wanted]
            assert batch[f"{ours}_word_ids"].tolist() == [row[key] for row in wanted]
            assert np.array_equal(batch[f"{ours}_chars"], chars[[r[f"all_{key}"] for r in wanted]])

    export(data.path, out := tmp_path / "out", batch_size=4)
    assert examples(out / "train.hdf5") == expected
    before, after = arrays(folder / f"{kind}.train.hdf5"), arrays(out / "train.hdf5")
    assert before.keys() == after.keys()
    assert all(np.array_equal(before[key], after[key]) for key in before if before[key].ndim == 1)
    for name in ("word.dict", "allword.dict", "label.dict", "char.dict.txt", "char.idx.hdf5"):
        original = folder / (name if name.startswith("char") else f"pairs.{name}")
        assert (out / name).read_bytes() == original.read_bytes()


@pytest.mark.parametrize("options", [{}, {"separate": True, "streams": ["full_ids"]}])
def test_raw_lines_export_as_the_original_preprocessor_wrote_them(
    options, hub, put, build, tmp_path
):
    hub(BERT)
    files = {
        "train." + ".".join(file.name.split(".")[-2:]): "\n".join(
            file.read_text().split("\n")[:200]
        )
        for file in real_data("snli-lines").iterdir()
    }
    export(build(put(files), "nli", BERT, **options).path, out := tmp_path / "out")

    def meaning(data, dictionary):
        tokens = first_words(dictionary)
        return {
            number: (
                [row[key] for key in ("label", "bert_tok_idx1", "bert_tok_idx2")],
                [tokens[n] for n in row["all_source"] + row["all_target"]],
            )
            for number, row in examples(data).items()
        }

    sample = real_data("nli-hdf5")
    theirs = meaning(sample / "pairs.train.hdf5", sample / "pairs.allword.dict")
    assert meaning(out / "train.hdf5", out / "allword.dict") == theirs
    letters = ["", *first_words(out / "char.dict.txt")[1:]]
    spelled = [
        "".join(letters[n] for n in row) for row in arrays(out / "char.idx.hdf5")["char_idx"]
    ]
    assert spelled == ["", *first_words(out / "allword.dict")[1:]]


@pytest.fixture
def exported(small_bert, small_encoder, put, build, tmp_path):
    """A dataset with every extra, and its export."""
    spans = {"type": "map", "spans": {str(n): {"spans": [n], "0": [[1], [2]]} for n in range(9)}}
    sides = {
        ".train.note.txt": "".join(f"note {n}\n" for n in range(9)),
        ".x.json": json.dumps(spans),
    }
    folder = put({"train.csv": PAIRS, ".v": "cat 1 2\n", **sides})
    options = {"embed": True, "resources": [*sides], "streams": ["word_ids"], "vectors": ".v"}
    data = build(folder, "table", small_bert, text=["a", "b"], label="y", **options)
    export(data.path, tmp_path / "out", batch_size=2)
    return data, tmp_path / "out"


def test_encoder_outputs_and_resources_go_both_ways(exported, load, tmp_path):
    data, out = exported
    stored, cache = arrays(out / "train.hdf5"), arrays(out / "train.bert.hdf5")
    assert stored["batch_l"].tolist() == [2, 1] * 3
    for n, size in enumerate(stored["batch_l"]):
        length = stored["source_l"][n] + stored["target_l"][n] - 1
        assert cache[f"{n}.concated_batch"].shape == (size, length, 8)
    assert arrays(out / "glove.hdf5")["word_vecs"][103].tolist() == [1, 2]
    assert next(iter(json.loads((out / "train.spans.json").read_text()))) == "type"

    again = load(out, resources=["train.note.txt", "train.spans.json"])
    assert again.classes == ["no", "yes"]
    for name in ("embedding", "note", "spans", "label"):
        before, after = data["train"].column(name), again["train"].column(name)
        for row, number in enumerate(again["train"].column("ex_idx")):
            assert np.array_equal(after[row], before[number])
    export(again.path, tmp_path / "second", batch_size=2)
    for file in out.iterdir():
        assert (tmp_path / "second" / file.name).read_bytes() == file.read_bytes()


@pytest.mark.parametrize(
    ("key", "change", "message"),
    [
        ("batch_l", lambda values: values + 1, "do not hold each row once"),
        ("source_l", lambda values: values - 1, "does not have the length of its batch"),
        ("all_target", lambda values: values * 100, "all_target has ids from 799 up"),
        ("target", lambda values: values[:-1], "target has too few rows"),
        ("label", lambda values: values + 3, "not one of the 3 classes"),
        ("ex_idx", lambda values: values / 2, "ex_idx is not an array of integers"),
        ("label", lambda values: h5py.ExternalLink("other.hdf5", "label"), "no label"),
    ],
)
def test_damaged_files(key, change, message, load, tmp_path):
    shutil.copytree(real_data("nli-hdf5"), folder := tmp_path / "in", copy_function=shutil.copyfile)
    with h5py.File(folder / "pairs.train.hdf5", "r+") as file:
        values = change(file[key][:])
        del file[key]
        file[key] = values
    with pytest.raises(shardmill.ShardmillError, match=message):
        load(folder, files="pairs.*")


def test_two_files_for_a_split_need_a_choice(load):
    with pytest.raises(shardmill.ShardmillError, match=r"are both train\. Choose with `files`"):
        load(real_data("nli-hdf5"))
    assert len(load(real_data("nli-hdf5/triples.train.hdf5"))["train"]) == 200


def test_what_export_refuses(small_bert, put, build, tmp_path):
    folder = put({"train.csv": PAIRS})
    for tokenizer, text, out, message in [
        (small_bert, "a", "out", "pairs or triples"),
        ("words", ["a", "b"], "out", "like BERT's"),
        (small_bert, ["a", "b"], "in", "is there already"),
    ]:
        data = build(folder, "table", tokenizer, text=text, label="y")
        with pytest.raises(shardmill.ShardmillError, match=message):
            export(data.path, tmp_path / out)
    assert (folder / "train.csv").read_text() == PAIRS
