"""The class names that Hugging Face's `datasets` keeps in a Parquet file's metadata."""

import json
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import is_ragged, list_lengths, to_arrow
from shardmill.ingest.classes import canonical
from shardmill.ingest.source import Source


def class_names(schema: pa.Schema, column: str) -> list[str] | None:
    """The names of the ids 0, 1, 2 and so on in `column`, if the file gives them."""
    with suppress(AttributeError, LookupError, RecursionError, TypeError, ValueError):
        feature = json.loads(schema.metadata[b"huggingface"])["info"]["features"][column]
        # A column of lists has the names on its items.
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        return [str(name) for name in feature["names"]]
    return None


def declare_classes(source: Source, names: list[str], file: Path | str) -> None:
    """Give `source` a file's `class_names`.

    In such a file -1 means that a row has no label. It is dropped and counted, unless its whole
    split has none.
    """
    if source.classes not in (None, names):
        raise ShardmillError(f"{file} names other classes than the files before it. Align them.")
    source.classes, source.dropped_as = names, "rows dropped: no label"


def labels_named(names: list[str], ids: pa.Array, file: Path | str) -> pa.Array:
    """The labels of a file that has `class_names`, as text."""
    if is_ragged(ids.type):
        offsets = to_arrow(np.append(0, list_lengths(ids)).cumsum(dtype=np.int32))
        items = labels_named(names, ids.flatten(), file)
        return pa.ListArray.from_arrays(offsets, items, mask=ids.is_null())
    # Classes named like numbers would be taken for the ids.
    by_name = any(isinstance(canonical(name), int) for name in names)
    coded = ids.dictionary_encode(null_encoding="encode")
    labels: list[str | None] = []
    for number in map(canonical, coded.dictionary.to_pylist()):
        if number in (None, -1):
            labels.append(None)
        elif number in range(len(names)):
            labels.append(names[number] if by_name else str(number))
        else:
            raise ShardmillError(
                f"{file} has the label {number!r}, and names {len(names):,} classes. Correct it."
            )
    return to_arrow(labels).cast(pa.string()).take(coded.indices)
