"""Pre-batched NLI files, in the layout of the Utah NLP group's `consistency` code."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import record_batch
from shardmill.ingest.source import CLASS, LABEL, Source, rows_per_batch
from shardmill.ingest.splits import NamedSplits, by_split
from shardmill.ingest.units import Batches
from shardmill.readers.text import line_files, nli_layout, resources, token_columns
from shardmill.readers.text.nli import SENTENCES, split_of
from shardmill.readers.text.nli_layout import (
    CHAR_TABLE,
    EXAMPLE,
    FULL_DICT,
    LABEL_DICT,
    WORD_DICT,
    Arrays,
)
from shardmill.readers.text.token_columns import EMBEDDING
from shardmill.readers.text_files import UTF8, Encoded
from shardmill.store.columns import Ragged


@dataclass(frozen=True, kw_only=True)
class Options(Encoded, NamedSplits):
    """HDF5 files of batches. Vocabularies, the character table and cached encoder outputs are
    taken from the same input folder."""

    files: str = "*"
    """A pattern for the files of batches, such as `snli-*`, if a split has several."""
    resources: list[str] = field(default_factory=list)
    """Text or JSON files in the input folder with a value for each `ex_idx`."""


def read(path: Path, options: Options) -> Source:
    source = Source((), {LABEL: CLASS}, attributes={"pad_id": 0})
    files = line_files.data_files(path, source.counts)
    kinds = {file: nli_layout.kind(file) for file in files if file == path or _is_hdf5(file)}
    data = [file for file in kinds if kinds[file] == "source" and file.match(options.files)]
    if not data:
        raise ShardmillError(f"{path} has no HDF5 file with `source`. Check `input` and `files`.")
    splits = _one_a_split(path, data, options, "Choose with `files`, a pattern for their names.")
    caches = [file for file in kinds if kinds[file] == nli_layout.cache_key(0)]
    caches = [file for file in caches if file.match(options.files)] or caches
    cached = _one_a_split(path, caches, options, "Move all but one out of the input.")
    if cached and cached.keys() != splits.keys():
        raise ShardmillError(
            f"{path} has cached encoder outputs for {', '.join(cached)}, and batches for "
            f"{', '.join(splits)}. Give each split its outputs, or none."
        )

    sides = nli_layout.side_files(files, kinds, data[0])
    source.assets |= {name: _as_stored(file, options.encoding) for name, file in sides.items()}
    dictionaries = {
        name: nli_layout.read_dictionary(sides[name], options.encoding)
        for name in (WORD_DICT, FULL_DICT, LABEL_DICT)
        if name in sides
    }
    sizes = {"word_ids": WORD_DICT, "full_ids": FULL_DICT}
    limits = {s: len(dictionaries[name]) for s, name in sizes.items() if name in sides}
    source.classes = dictionaries.get(LABEL_DICT)
    chars = None
    if CHAR_TABLE in sides:
        with Arrays.open(sides[CHAR_TABLE]) as arrays:
            chars = arrays.integers("char_idx", 2)
        chars = chars.astype(np.min_scalar_type(int(chars.max(initial=0))))
        limits["full_ids"] = min(len(chars), limits.get("full_ids", len(chars)))
        limits["chars"] = int(chars.max(initial=0)) + 1
    source.attributes["stream_sizes"] = limits
    found = [
        resources.read_resource(_within(path, files, name), options.encoding)
        for name in options.resources
    ]
    resources.declare(source, found)

    def batches() -> Batches:
        for split, file in splits.items():
            for columns in _columns(file, cached.get(split), limits, chars, source):
                batch, examples = record_batch(columns), columns[EXAMPLE].tolist()
                yield split, resources.with_values(batch, found, split, examples)

    source.batches = batches()
    return source


def _is_hdf5(file: Path) -> bool:
    return file.suffix.lower() in (".hdf5", ".h5")


def _as_stored(file: Path, encoding: str) -> bytes:
    """A side file's bytes. A dataset's own text is always UTF-8."""
    if _is_hdf5(file) or encoding == UTF8:
        return file.read_bytes()
    return "".join(f"{line}\n" for line in line_files.lines(file, encoding)).encode()


def _within(root: Path, files: list[Path], name: str) -> Path:
    for file in files:
        if file.as_posix().endswith(f"/{name}"):
            return file
    raise ShardmillError(f"There is no {name} in {root}. Move it into the input folder.")


def _one_a_split(root: Path, files: list[Path], options: Options, remedy: str) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for split, group in by_split(root, files, options.splits_from).items():
        for file in group:
            name = split_of(split, file, root)
            if found.setdefault(name, file) != file:
                raise ShardmillError(f"{found[name]} and {file.name} are both {name}. {remedy}")
    return found


def _columns(
    file: Path, cache: Path | None, limits: dict[str, int], chars: np.ndarray | None, source: Source
) -> Iterator[dict[str, Any]]:
    """The file's rows in their own order, a run of its batches at a time."""
    with ExitStack() as stack:
        arrays = stack.enter_context(Arrays.open(file))
        outputs = stack.enter_context(Arrays.open(cache)) if cache else None
        keys = nli_layout.KEYS[: 3 if "third" in arrays.file else 2]
        examples = arrays.integers(EXAMPLE, 1)
        labels = np.full(len(examples), nli_layout.HIDDEN)
        if LABEL in arrays.file:
            labels = arrays.integers(LABEL, 1, least=nli_layout.HIDDEN)
        starts, sizes = arrays.integers("batch_idx", 1), arrays.integers("batch_l", 1)
        lengths = [arrays.integers(key.length, 1) for key in keys]
        arrays.require(
            {len(sizes)} == {len(starts), *map(len, lengths)}
            and sizes.all()
            and np.array_equal(starts, np.cumsum(sizes) - sizes)
            and sizes.sum() == len(labels) == len(examples),
            "its batches do not hold each row once",
        )
        width = max(arrays.dataset(name, 2).shape[1] for key in keys for name in key.ids.values())
        step = 1 if outputs else rows_per_batch(32 * width * int(sizes.max(initial=1)), str(file))
        for first in range(0, len(sizes), step):
            part = slice(first, first + step)
            rows = slice(starts[first], starts[first] + sizes[part].sum())
            columns: dict[str, Any] = {}
            for name, key, length in zip(SENTENCES, keys, lengths, strict=False):
                for stream, stored in key.ids.items():
                    ids = arrays.ragged(stored, rows, np.repeat(length[part], sizes[part]))
                    limit = limits.get(stream, 2**31)
                    arrays.require((ids.values < limit).all(), f"{stored} has ids from {limit} up")
                    columns[f"{name}_{stream}"] = Ragged(
                        ids.values.astype(np.min_scalar_type(limit - 1)), ids.offsets
                    )
                if chars is not None:
                    full = columns[f"{name}_full_ids"]
                    columns[f"{name}_chars"] = Ragged(chars[full.values], full.offsets)
                streams = [column for column in columns if column.startswith(name)]
                source.traits |= dict.fromkeys(streams, token_columns.ids(0, name))
                source.traits[f"{name}_ids"] = token_columns.ids(0, name, f"{name}_mask")
            if outputs:
                joined = sum(int(length[first]) - 1 for length in lengths) + 1
                columns[EMBEDDING] = outputs.cached(first, int(sizes[first]), joined)
                source.traits[EMBEDDING] = token_columns.encoder_output(separate=True)
            source.attributes["texts"] = list(SENTENCES[: len(keys)])
            label = pa.array(labels[rows], mask=labels[rows] == nli_layout.HIDDEN)
            yield columns | {LABEL: label, EXAMPLE: examples[rows]}
