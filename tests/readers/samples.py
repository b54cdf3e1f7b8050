"""A small input for each reader, with four train rows and two test rows.

A sample is a function of whether the test rows have labels, and gives files by name.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
from scipy.io import savemat

from layouts import encoded, idx, noise, parquet, pickled, saved, tarred, tff
from support import run_entry

LABELS = {"train": [0, 1, 1, 0], "test": [1, 0]}
TEXTS = ["a fine day", "rain again", "more rain today", "sun at last"]


@dataclass(frozen=True)
class Sample:
    files: Callable[[bool], dict[str, bytes | str]]
    options: dict = field(default_factory=dict)
    copies: int = 1
    """How many times the input holds each row."""
    label: str = "label"


def by_split(files):
    """A sample from `files(split, rows, labels)`, whose labels are None where there are none."""

    def sample(labelled):
        found = {}
        for split, labels in LABELS.items():
            found |= files(split, len(labels), labels if labelled or split == "train" else None)
        return found

    return sample


def named(key, labels):
    return {key: labels} if labels else {}


def csv(**columns):
    rows = [columns, *zip(*columns.values(), strict=True)]
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


def lines(values):
    return "".join(f"{value}\n" for value in values)


@by_split
def idx_files(split, rows, labels):
    label = {f"{split}-labels-idx1-ubyte": idx(np.uint8(labels))} if labels else {}
    return {f"{split}-images-idx3-ubyte": idx(noise(rows, 28, 28)), **label}


def cifar(labelled):
    def batch(split, rows, labels):
        coarse = named("coarse_labels", labels)
        return {
            split: pickled({"data": noise(rows, 3072), **named("fine_labels", labels), **coarse})
        }

    return by_split(batch)(labelled) | {"meta": pickled({"fine_label_names": ["cat", "dog"]})}


@by_split
def image_folder(split, rows, labels):
    folders = [f"{split}/{label}" for label in labels] if labels else [split] * rows
    return {f"{f}/{n}.png": encoded(noise(4, 4, 3, seed=n)) for n, f in enumerate(folders)}


@by_split
def image_parquet(split, rows, labels):
    pictures = list(map(encoded, noise(rows, 4, 4, 3)))
    return {f"{split}.parquet": parquet(pictures, ["a", "b"], label=labels or [-1] * rows)}


@by_split
def webdataset(split, rows, labels):
    members = {f"{n}.png": encoded(noise(32, 32, 3, seed=n)) for n in range(rows)}
    members |= {f"{n}.cls": b"%d" % label for n, label in enumerate(labels or [])}
    return {f"{split}.tar": tarred(sorted(members.items()))}


@by_split
def npz(split, rows, labels):
    return {f"{split}.npz": saved(np.savez, x=noise(rows, 3) / 7, **named("y", labels))}


@by_split
def arrays(split, rows, labels):
    given = {"x": noise(rows, 30) / 7, **named("y", labels)}
    return {f"{split}/{key}.npy": saved(np.save, values) for key, values in given.items()}


@by_split
def svhn(split, rows, labels):
    arrays = {"X": noise(32, 32, 3, rows), **named("y", labels)}
    return {f"{split}_32x32.mat": saved(savemat, arrays)}


@by_split
def tff_files(split, rows, labels):
    return {f"{split}.h5": tff({"ada": {"pixels": noise(rows, 4, 4), **named("label", labels)}})}


@by_split
def leaf(split, rows, labels):
    user = {"x": noise(rows, 3).tolist(), **named("y", labels)}
    return {f"{split}/a.json": json.dumps({"users": ["ada"], "user_data": {"ada": user}})}


@by_split
def table(split, rows, labels):
    return {f"{split}.csv": csv(text=TEXTS[:rows], **named("label", labels))}


@by_split
def numeric_table(split, rows, labels):
    return {f"{split}.csv": csv(a=range(rows), b=noise(rows), label=labels or [""] * rows)}


@by_split
def long_table(split, rows, labels):
    label = named("label", labels and labels * 2)
    return {f"{split}.csv": csv(id=[*range(rows)] * 2, a=noise(2 * rows), **label)}


@by_split
def sequence_csv(split, rows, labels):
    return {
        f"{split}/{n}.csv": csv(a=noise(3, seed=n), **named("state", labels and [labels[n]] * 3))
        for n in range(rows)
    }


@by_split
def ts(split, rows, labels):
    header = f"@problemName P\n@univariate true\n@classLabel {'true 0 1' if labels else 'false'}\n"
    series = [f"{n},2,3" + (f":{labels[n]}" if labels else "") for n in range(rows)]
    return {f"P_{split.upper()}.ts": f"{header}@data\n{lines(series)}"}


@by_split
def line_files(split, rows, labels):
    return {
        f"{split}.text": lines(TEXTS[:rows]),
        **named(f"{split}.label", labels and lines(labels)),
    }


@by_split
def conll(split, rows, labels):
    tags = [f" {'OB'[label]}" for label in labels] if labels else [""] * rows
    sentences = (lines(word + tag for word in TEXTS[n].split()) for n, tag in enumerate(tags))
    return {f"{split}.conll": lines(sentences)}


@by_split
def nli(split, rows, labels):
    gold = named("gold_label", labels and [["entailment", "neutral"][n] for n in labels])
    return {f"{split}.csv": csv(sentence1=TEXTS[:rows], sentence2=TEXTS[-rows:], **gold)}


@by_split
def sst(split, rows, labels):
    return {
        f"{split}.txt": lines(
            f"({label} ({label} w{n}))" for n, label in enumerate(labels or [-1] * rows)
        )
    }


@by_split
def rewrite(split, rows, labels):
    files = {f"{split}/sentences.txt": lines(["ann ran | she *\tann"] * rows)}
    tags = lines([" ".join(["KEEP|-1#-1|-1"] * 5)] * rows)
    return files | named(f"{split}/tags.txt", labels and tags)


def _written(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}


def _tokenize(root, files, **options):
    for name, text in files.items():
        (root / "in").mkdir(exist_ok=True)
        (root / "in" / name).write_text(text)
    run_entry("tokenize", root, root / "ids", input="in", **options)
    return root / "ids"


def nli_hdf5(labelled):
    def batches(split, rows, labels):
        ids = np.arange(rows * 3).reshape(rows, 3) + 1
        arrays = {"batch_idx": [0], "batch_l": [rows], "ex_idx": range(rows)}
        for number, name in enumerate(["source", "target"], 1):
            arrays |= dict.fromkeys([name, f"all_{name}", f"bert_tok_idx{number}"], ids)
            arrays[f"{name}_l"] = [3]

        def save(file):
            with h5py.File(file, "w") as root:
                root.update(arrays | named("label", labels))

        return {f"{split}.hdf5": saved(save)}

    return by_split(batches)(labelled)


def cifar_mnist(labelled):
    files = idx_files(labelled) | {"batches.meta": pickled({"label_names": ["cat", "dog"]})}
    for n in range(5):
        labels = LABELS["train"][n : n + 1]
        files[f"data_batch_{n + 1}"] = pickled({"data": noise(len(labels), 3072), "labels": labels})
    label = named("labels", labelled and LABELS["test"])
    return files | {"test_batch": pickled({"data": noise(2, 3072), **label})}


WORDS = {"tokenizer": "words"}
TABLE = {"text": "text", "label": "label", **WORDS}

SAMPLES = {
    "arrays": Sample(arrays),
    "cifar": Sample(cifar),
    "cifar-mnist": Sample(cifar_mnist, copies=2),
    "conll": Sample(conll, WORDS),
    "idx": Sample(idx_files),
    "image-folder": Sample(image_folder),
    "image-parquet": Sample(image_parquet),
    "webdataset": Sample(webdataset),
    "leaf": Sample(leaf),
    "lines": Sample(line_files, WORDS),
    "long-table": Sample(long_table, {"id": "id", "label": "label"}),
    "nli": Sample(nli, WORDS),
    "nli-hdf5": Sample(nli_hdf5),
    "npz": Sample(npz),
    "numeric-table": Sample(numeric_table, {"label": "label"}),
    "rewrite": Sample(rewrite, WORDS, label="action"),
    "sequence-csv": Sample(sequence_csv, {"features": "*/*.csv*", "label_column": "state"}),
    "sst": Sample(sst, WORDS),
    "svhn": Sample(svhn),
    "table": Sample(table, TABLE),
    "tff": Sample(tff_files),
    "ts": Sample(ts),
}
