"""A silo holds no word of another client, and its ids are those of the dataset."""

import shutil

import h5py
import numpy as np
import pytest

import shardmill
from partition_cases import command, stage
from support import real_data, run_entry

ROWS = [
    ("ann", "the cat sat on the mat", "a cat sat", "yes"),
    ("ann", "the dog sat on a mat too", "a dog", "no"),
    ("bob", "the patient Zygmunt žluť sat", "Zygmunt sat", "yes"),
    ("bob", "the Zygmunt has a dog or two", "a Zygmunt", "no"),
]
WORDS = ["the", "cat", "dog", "Zygmunt", "žluť"]


def silo_of_ann(root, partition=None, **options):
    lines = ["who,text,other,label", *map(",".join, ROWS)]
    (root / "in").mkdir()
    (root / "in/train.csv").write_text("\n".join(lines) + "\n", "utf-8")
    vectors = "".join(f"{word} {number}.5 1\n" for number, word in enumerate(WORDS))
    (root / "in/glove.vec").write_text(vectors, "utf-8")
    options = {"input": "in", "reader": "table", "text": "text", "keep": ["who"]} | options
    run_entry("tokenize", root, root / "data/tokens/small", **options)
    run_entry("materialize", root, root / "data/shards/small", input="data/tokens/small")
    folder = stage(root, "p", **(partition or {"scheme": "natural", "column": "who"}))
    assert command("export", folder, root / "silo", "--client", 0) == 0
    client = shardmill.open_partition(folder)[0]
    return shardmill.open_dataset(root / "silo"), client, client.partition.dataset


def assert_nothing_of_bob(silo):
    content = b"".join(file.read_bytes() for file in silo.path.rglob("*") if file.is_file())
    for secret in ("Zygmunt", "patient", "ž", "\\u017e"):
        assert secret.encode() not in content


def test_words_and_vectors(tmp_path):
    options = {"tokenizer": "words", "label": "label", "vectors": "in/glove.vec"}
    silo, client, data = silo_of_ann(tmp_path, **options)
    assert_nothing_of_bob(silo)
    ids = client["train"][0]["input_ids"].tolist()
    assert silo["train"][0]["input_ids"].tolist() == ids == silo.tokenizer(ROWS[0][1])["input_ids"]
    assert silo.tokenizer.decode(ids) == ROWS[0][1]
    assert silo.tokenizer("Zygmunt")["input_ids"] == [silo.tokenizer.unk_token_id]
    assert silo.vocab_size == data.vocab_size == len(silo.tokenizer)
    ours, theirs = (np.load(each.asset("vectors.npy")) for each in (silo, data))
    assert np.array_equal(ours[ids], theirs[ids])
    bobs = data.tokenizer("Zygmunt žluť patient")["input_ids"]
    assert theirs[bobs].all() and not ours[bobs].any()


@pytest.mark.parametrize("streams", [["chars"], ["word_ids", "full_ids", "chars"]])
def test_dictionaries_and_character_tables(tmp_path, streams):
    options = {"text": ["text", "other"], "separate": True, "vectors": "in/glove.vec"}
    silo, _, data = silo_of_ann(tmp_path, tokenizer="words", streams=streams, **options)
    assert_nothing_of_bob(silo)

    def entries(dataset, name):
        return [line.split() for line in dataset.asset(name).read_text("utf-8").splitlines()]

    full = {token: int(number) for token, number, _ in entries(data, "allword.dict")}
    assert ["the", str(full["the"]), "3"] in entries(silo, "allword.dict")
    with h5py.File(silo.asset("char.idx.hdf5")) as file:
        table = file["char_idx"][:]
    alphabet = [char for char, _ in entries(silo, "char.dict.txt")]
    assert "".join(alphabet[char] for char in table[full["mat"]] if char) == "mat"
    assert not table[full["Zygmunt"]].any() and "Z" not in alphabet
    assert len(alphabet) == len(entries(data, "char.dict.txt"))
    firsts = np.load(silo.asset("vectors.npy"))[:, 0].tolist()
    assert [word for number, word in enumerate(WORDS) if number + 0.5 in firsts] == WORDS[:3]


def test_characters_as_classes(tmp_path):
    silo, _, data = silo_of_ann(tmp_path, tokenizer="characters", window=4)
    assert_nothing_of_bob(silo)
    assert "Z" in data.classes and "Z" not in silo.classes
    assert silo.classes.index("c") == data.classes.index("c")
    assert silo.num_classes == data.num_classes


def test_a_given_alphabet_stays_whole(tmp_path):
    silo, _, data = silo_of_ann(tmp_path, tokenizer="characters", alphabet="thecaZ ", window=4)
    assert silo.classes == data.classes


def test_a_window_does_not_bring_its_whole_text(tmp_path):
    partition = {"scheme": "sizes", "counts": [1, 1]}
    silo, _, _ = silo_of_ann(tmp_path, partition, tokenizer="characters", window=4, keep_text=True)
    assert "who" in silo.columns and "text" not in silo.columns


def silo_of_one_row(root):
    folder = stage(root, "p", scheme="sizes", counts=[1], test="none")
    assert command("export", folder, root / "silo", "--client", 0) == 0
    return shardmill.open_dataset(root / "silo"), shardmill.open_dataset(root / "data/shards/small")


def test_the_side_files_of_an_imported_layout(tmp_path):
    folder = shutil.copytree(real_data("nli-hdf5"), tmp_path / "in")
    words = (folder / "pairs.word.dict").read_text().splitlines()
    with h5py.File(folder / "glove.hdf5", "w") as file:
        file["word_vecs"] = np.ones((len(words), 2), np.float32)
    options = {"input": "in", "reader": "nli-hdf5", "files": "pairs.*"}
    run_entry("materialize", tmp_path, tmp_path / "data/shards/small", **options)
    silo, _ = silo_of_one_row(tmp_path)
    row = silo["train"][0]
    own = {*row["premise_word_ids"].tolist(), *row["hypothesis_word_ids"].tolist()}
    lines = silo.asset("word.dict").read_text().splitlines()
    with h5py.File(silo.asset("glove.hdf5")) as file:
        has_vector = file["word_vecs"][:, 0] == 1
    for number in range(103, len(words)):  # The ids before are marks and buckets.
        stays = lines[number].split()[0] == words[number].split()[0]
        assert stays == has_vector[number] == (number in own)
    assert max(own) > 103 and not (silo.path / "assets/label.dict").exists()


def test_rewrite_rules(tmp_path):
    (folder := tmp_path / "in/train").mkdir(parents=True)
    (folder / "sentences.txt").write_text("ann | she *\tann\n" * 2)
    tags = (f"KEEP|-1#-1|-1 KEEP|-1#-1|-1 DELETE|0#0|{rule} KEEP|-1#-1|-1\n" for rule in (0, 1))
    (folder / "tags.txt").write_text("".join(tags))
    (tmp_path / "in/rules.txt").write_text("_ first\n_ second\n")
    options = {"input": "in", "reader": "rewrite", "tokenizer": "words"}
    run_entry("tokenize", tmp_path, tmp_path / "ids", **options)
    run_entry("materialize", tmp_path, tmp_path / "data/shards/small", input="ids", reader="tokens")
    silo, data = silo_of_one_row(tmp_path)
    line = silo["train"][0]["rule"][0].item() - 1
    assert silo.attributes["rules"][line] == data.attributes["rules"][line]
    assert silo.attributes["rules"][1 - line] == f"<unused{1 - line}>"
