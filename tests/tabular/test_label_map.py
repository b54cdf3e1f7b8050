import pytest
from PIL import Image

import shardmill
from shardmill import ShardmillError
from support import run_entry

PETS = {"kitten": "cat", "cat.": "cat"}
LABELS = ["dog", "kitten", "cat.", "cat"]
ROWS = "x,y\n" + "".join(f"{n},{label}\n" for n, label in enumerate(LABELS))
TS = f"@classLabel true {' '.join(LABELS)}\n@data\n" + "".join(f"1,2:{x}\n" for x in LABELS)


def names(data):
    return [data.classes[n] for n in data["train"]["label"].reshape(-1)]


@pytest.mark.parametrize(
    ("reader", "files", "options"),
    [
        ("numeric-table", ROWS, {"label": "y"}),
        ("numeric-table", ROWS, {"label": "y", "unit_size": 8}),
        ("long-table", ROWS, {"label": "y", "label_per": "step"}),
        ("sequence-csv", ROWS, {"label_column": "y"}),
        ("sequence-csv", ROWS, {"label_column": "y", "classes": ["dog", "cat"]}),
        ("ts", {"a.ts": TS}, {}),
    ],
)
def test_every_reader_of_numbers_maps_its_labels(dataset, reader, files, options):
    data = dataset(reader, files, **options, label_map=PETS)
    assert (names(data), sorted(data.classes)) == (["dog", "cat", "cat", "cat"], ["cat", "dog"])


def test_images_texts_and_tags_do_too(tmp_path):
    for label in LABELS:
        (tmp_path / "in" / label).mkdir(parents=True)
        Image.new("L", (2, 2)).save(tmp_path / "in" / label / "1.png")
    data = shardmill.prepare(tmp_path / "in", reader="image-folder", label_map=PETS)
    assert (names(data), data.classes) == (["cat", "cat", "dog", "cat"], ["cat", "dog"])
    (tmp_path / "in.csv").write_text(ROWS)
    text = {"tokenizer": "words", "label_map": PETS}
    data = shardmill.prepare(tmp_path / "in.csv", reader="table", text="x", label="y", **text)
    assert names(data) == ["dog", "cat", "cat", "cat"]
    (tmp_path / "in.conll").write_text("".join(f"word {label}\n" for label in LABELS))
    data = shardmill.prepare(tmp_path / "in.conll", reader="conll", **text)
    assert names(data) == ["dog", "cat", "cat", "cat"]


def test_each_label_is_mapped_once_in_any_spelling(dataset):
    text = "x,y\n1,1\n2,2.0\n3,-1\n"
    data = dataset("numeric-table", text, label="y", label_map={1: "2", 2.0: 1, -1: 0, 7: 0})
    assert data["train"]["label"].tolist() == [2, 1, 0]
    assert data.counts == {"labels in label_map that no row has: 7": 1}
    one = dataset("long-table", "x,y\n1,cat.\n2,kitten\n", label="y", label_map=PETS)
    assert names(one) == ["cat"]
    tags = {"label": "y", "multilabel": True, "label_separator": "|", "label_map": PETS}
    several = dataset("numeric-table", "x,y\n1,kitten|cat\n2,dog\n", **tags)
    assert several["train"]["label"].tolist() == [[1, 0], [0, 1]]


def test_classes_that_the_input_names_are_mapped_by_name_or_id(tmp_path):
    class Pets(list):
        def __init__(self, rows):
            super().__init__(rows)
            self.classes = ["dog", "kitten", "cat"]

    rows = Pets((Image.new("L", (2, 2)), label) for label in (2, 0, 1))
    for label_map in ({"kitten": "cat"}, {1: 2}):
        data = shardmill.write_dataset(tmp_path / "out", {"train": rows}, label_map=label_map)
        assert (data.classes, names(data)) == (["dog", "cat"], ["cat", "dog", "cat"])


def test_only_classes_are_mapped(tmp_path):
    (tmp_path / "in.csv").write_text("x,y\n1,2\n")
    entry = {"input": "in.csv", "reader": "numeric-table", "label": "y"}
    for options, message in (
        ({"regression": True, "label_map": {2: 3}}, "is for class labels"),
        ({"label_map": {2: ""}}, "has a blank label"),
    ):
        with pytest.raises(ShardmillError, match=message):
            run_entry("materialize", tmp_path, tmp_path / "out", **entry, **options)
