"""The names and files of the `nli-hdf5` layout, and checked access to its arrays."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os.path import commonprefix
from pathlib import Path

import h5py
import numpy as np

from shardmill.base.errors import ShardmillError
from shardmill.readers import hdf5_files
from shardmill.readers.text import line_files
from shardmill.readers.text_files import UTF8
from shardmill.store.columns import Ragged

WORD_DICT, FULL_DICT, LABEL_DICT = "word.dict", "allword.dict", "label.dict"
CHAR_DICT, CHAR_TABLE, WORD_VECTORS = "char.dict.txt", "char.idx.hdf5", "glove.hdf5"
SIDE_FILES = (WORD_DICT, FULL_DICT, LABEL_DICT, CHAR_DICT, CHAR_TABLE, WORD_VECTORS)
EXAMPLE = "ex_idx"
HIDDEN = -1
"""The label of each row in a split without labels."""

_MOST_ITEMS = 1 << 28


@dataclass(frozen=True)
class Keys:
    """The arrays of one sentence."""

    ids: dict[str, str]
    """By the ending of our column's name."""
    length: str


KEYS = [
    Keys({"ids": f"bert_tok_idx{n}", "word_ids": name, "full_ids": f"all_{name}"}, f"{name}_l")
    for n, name in enumerate(["source", "target", "third"], 1)
]


def cache_key(batch: int) -> str:
    return f"{batch}.concated_batch"


@dataclass(frozen=True)
class Arrays:
    path: Path
    file: h5py.File

    @classmethod
    @contextmanager
    def open(cls, path: Path) -> Iterator["Arrays"]:
        with hdf5_files.opened(path) as file:
            yield cls(path, file)

    def require(self, holds: object, fault: str) -> None:
        if not holds:
            raise ShardmillError(
                f"{self.path} is not in the nli-hdf5 layout: {fault}. Check that the input's "
                "files are whole and belong together."
            )

    def dataset(self, key: str, axes: int, kinds: str = "iu") -> h5py.Dataset:
        array = hdf5_files.member(self.file, key)
        self.require(array is not None, f"no {key}")
        numbers = "integers" if kinds == "iu" else "floats"
        self.require(
            isinstance(array, h5py.Dataset) and array.ndim == axes and array.dtype.kind in kinds,
            f"{key} is not an array of {numbers} with {axes} axes",
        )
        self.require(hdf5_files.is_written(array) or not array.size, f"{key} was not written whole")
        return array

    def integers(
        self, key: str, axes: int, rows: slice = slice(None), least: int = 0
    ) -> np.ndarray:
        array = self.dataset(key, axes)
        items = len(range(len(array))[rows]) * np.prod(array.shape[1:], dtype=float)
        self.require(
            items <= _MOST_ITEMS, f"{key} has over {_MOST_ITEMS:,} numbers to read at once"
        )
        values = np.asarray(array[rows], np.int64)
        self.require(
            ((values >= least) & (values < 2**31)).all(), f"{key} has a number out of range"
        )
        return values

    def ragged(self, key: str, rows: slice, lengths: np.ndarray) -> Ragged:
        padded = self.integers(key, 2, rows)
        self.require(len(padded) == len(lengths), f"{key} has too few rows")
        real = np.arange(padded.shape[1]) < lengths[:, None]
        fits = lengths.max() <= padded.shape[1] and not padded[~real].any()
        self.require(fits, f"a row of {key} does not have the length of its batch")
        return Ragged.from_lengths(padded[real], lengths)

    def cached(self, batch: int, rows: int, length: int) -> Ragged:
        array = self.dataset(key := cache_key(batch), 3, "f")
        fits = array.shape[:2] == (rows, length) and 0 < array.size <= _MOST_ITEMS
        self.require(fits, f"{key} has the shape {array.shape}, not ({rows}, {length}, hidden)")
        return Ragged.from_lengths(array[:].reshape(rows * length, -1), np.full(rows, length))


def kind(path: Path) -> str | None:
    """The array that tells what an HDF5 file is for."""
    with hdf5_files.opened(path) as file:
        keys = ("source", "char_idx", "word_vecs", cache_key(0))
        return next((key for key in keys if file.id.links.exists(key.encode())), None)


def side_files(
    files: Sequence[Path], kinds: Mapping[Path, str | None], data: Path
) -> dict[str, Path]:
    """The vocabularies and tables that go with the file `data`, by the names that we give them."""
    found = {
        name: [file for file in files if re.search(rf"(^|[\W_]){re.escape(name)}$", file.name)]
        for name in (WORD_DICT, FULL_DICT, LABEL_DICT, CHAR_DICT)
    }
    for name, key in ((CHAR_TABLE, "char_idx"), (WORD_VECTORS, "word_vecs")):
        found[name] = [file for file in kinds if kinds[file] == key]
    chosen = {}
    for name, group in found.items():
        shared = [len(commonprefix([file.name, data.name])) for file in group]  # noqa: RUF071
        best = [file for file, size in zip(group, shared, strict=True) if size == max(shared)]
        if len(best) > 1:
            raise ShardmillError(
                f"{best[0]} and {best[1].name} could both go with {data.name}. Move one away."
            )
        if best:
            chosen[name] = best[0]
    return chosen


def read_dictionary(path: Path, encoding: str = UTF8) -> list[str]:
    """The tokens of a file of lines `token id count`, in order of id."""
    tokens: dict[int, str] = {}
    for number, line in enumerate(line_files.lines(path, encoding), 1):
        found = re.fullmatch(r"(.*)[ \t]([0-9]{1,9})[ \t][0-9]+", line.rstrip(" \t"))
        if found and int(found[2]) not in tokens:
            tokens[int(found[2])] = found[1]
        elif line.strip():
            raise ShardmillError(
                f"{path}, line {number} is not `token id count` with a new id. Correct it."
            )
    if missing := set(range(max(len(tokens), 1))) - tokens.keys():
        raise ShardmillError(f"{path} has no token with the id {min(missing)}. Get a whole copy.")
    return [tokens[number] for number in range(len(tokens))]


def dictionary_file(tokens: Sequence[str], counts: Sequence[int]) -> bytes:
    lines = enumerate(zip(tokens, counts, strict=True))
    return "".join(f"{token} {number} {count}\n" for number, (token, count) in lines).encode()
