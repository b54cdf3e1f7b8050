"""Which texts `split` holds out."""

import json

import pytest

SPLIT = {"split": {"test": 0.3}, "keep_text": True, "text": "text"}


def table(rows):
    return {"a.jsonl": "".join(json.dumps(row) + "\n" for row in rows)}


def test_a_text_has_one_split_whatever_stands_beside_it(put, build):
    rows = [{"id": n, "text": f"w{n % 100}", "label": n % 2} for n in range(300)]
    data = build(put(table(rows)), "table", label="label", **SPLIT)
    train, test = (set(data[split].column("text")) for split in ("train", "test"))
    assert 15 < len(test) < 45 and not train & test
    assert data.vocab_size == len(train) + 2
    changed = [row | {"label": 1 - row["label"], "note": "x"} for row in rows]
    other = build(put(table(changed)), "table", "characters", label="label", **SPLIT)
    assert set(other["test"].column("text")) == test


def test_a_sentence_has_one_split_whatever_its_tags(put, build):
    text = "".join(f"w{n % 50} T{n % 3}\nx O\n\n" for n in range(150))
    data = build(put({"a.conll": text}), "conll", split={"test": 0.3}, keep_text=True)
    train, test = (set(data[split].column("words")) for split in ("train", "test"))
    assert train and test and not train & test


def test_a_text_too_short_to_share_has_one_split(put, build):
    rows = [{"id": n, "text": f"text {n % 50:02}"} for n in range(150)]
    data = build(put(table(rows)), "table", "characters", window=4, **SPLIT)
    train, test = (set(data[split].column("text")) for split in ("train", "test"))
    assert train and test and not train & test


@pytest.mark.parametrize("seed", range(6))
def test_a_lone_short_text_may_go_to_test(seed, put, build):
    folder = put({"a.txt": "abcdefghij" * 9 + "\nabcdef\n"})
    data = build(folder, "lines", "characters", window=4, split={"test": 0.5, "seed": seed})
    assert len(data["train"]) + len(data["test"]) == 2 * (45 - 4) + 2


def test_a_later_split_goes_by_the_texts_too(put, build):
    def held_out(count):
        folder = put({"a.txt": "".join(f"w{n}\n" for n in range(count))})
        data = build(folder, "lines", keep_text=True, storage={"split": {"test": 0.3}})
        return set(data["test"].column("text"))

    assert set() < held_out(50) < held_out(200)


@pytest.mark.parametrize("split", [{}, {"by": "source_line"}, {"stratify": "source_file"}], ids=str)
def test_a_later_split_comes_before_the_vocabulary(put, build, split):
    folder = put({"a.txt": "".join(f"w{n}\n" for n in range(50))})
    data = build(folder, "lines", keep_text=True, storage={"split": {"test": 0.3, **split}})
    words = {word for word in data.tokenizer.get_vocab() if word.startswith("w")}
    assert len(data["test"]) and words == set(data["train"].column("text"))


def test_a_source_has_one_split_whatever_its_targets(put, build):
    folder = put({"a.csv": "n,x,y\n" + "".join(f"{n % 20},x{n % 20},y{n}\n" for n in range(60))})
    data = build(folder, "table", text="x", target="y", split={"test": 0.5})
    train, test = ({*data[name].column("n")} for name in ("train", "test"))
    assert train and test and not train & test


def test_a_later_split_keeps_a_tree_with_its_phrases(put, build):
    folder = put({"trees.txt": "".join(f"(2 (2 a{n}) (2 b{n}))\n" for n in range(30))})
    data = build(folder, "sst", phrases=True, storage={"split": {"test": 0.5}})
    train, test = ({*data[name].column("source_line")} for name in ("train", "test"))
    assert train and test and not train & test
