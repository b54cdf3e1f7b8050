"""A partition as plain row numbers in a JSON or `.npz` file."""

import io
import json
import math
import re
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from shardmill.base.atomic import replace_file
from shardmill.base.errors import ShardmillError
from shardmill.partitioning.data import TRAIN
from shardmill.partitioning.plan import PartitionPlan

HELD_OUT = "held_out"
"""Validation rows that are numbers in the dataset's train split."""
NAMES, FEATURES = "names", "features"

MOST_BYTES = 1 << 30
"""The largest index file, unpacked."""

_SPELLINGS = {"val": "validation", "valid": "validation", "dev": "validation"}
_NPZ_KEY = re.compile(r"(?:(?:arr|client)_?|(.+?)[_/])?(\d{1,9})")


def write_indices(plan: PartitionPlan, out: Path, layout: str | None = None) -> None:
    """Write `{split: [rows of each client]}` as JSON, or arrays named `SPLIT_CLIENT` as npz."""
    layout = layout or out.suffix.lower()[1:]
    if layout not in ("json", "npz"):
        raise ShardmillError(
            f"Row numbers go into a .json or .npz file, and {out} is neither. For one client's "
            "rows as a dataset, add --client."
        )
    lists: dict[str, list[np.ndarray]] = {}
    for split, held in plan.splits.items():
        rows = list(held.load())
        lists[split if held.source == split else HELD_OUT] = rows * (plan.clients // len(rows))
    if plan.features:
        lists[FEATURES] = list(map(np.array, plan.features[1]))
    names = {NAMES: plan.names} if plan.read_names else {}
    content = io.BytesIO()
    if layout == "json":
        content.write(json.dumps(names | lists, default=np.ndarray.tolist).encode() + b"\n")
    else:
        arrays = {f"{key}_{i}": rows for key in lists for i, rows in enumerate(lists[key])}
        np.savez(content, **names, **arrays)  # type: ignore[arg-type]
    replace_file(out, content.getvalue())


def read_indices(path: Path) -> tuple[dict[str, list[Any]], list[Any] | None]:
    """For each split a list for each client, unchecked, and the clients' names if it has any."""
    try:
        _require_small(path.stat().st_size)
        content = path.read_bytes()
        document = _npz(content) if content.startswith(b"PK") else _json(content)
        return _by_split(document)
    except OSError as error:
        raise ShardmillError(f"Cannot read {path}: {error.strerror or error}.") from error
    except (ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise ShardmillError(
            f"Cannot take row numbers from {path}: {error}. Save them as JSON such as "
            '{"train": [[0, 2], [1, 3]]}, or as .npz arrays train_0, train_1, …'
        ) from error


def _require_small(size: int) -> None:
    if size > MOST_BYTES:
        raise ValueError(f"it has {size:,} bytes, and the limit is {MOST_BYTES:,}")


def _json(content: bytes) -> Any:
    def mapping(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError(f"it has {Counter(k for k, _ in pairs).most_common(1)[0][0]!r} twice")
        return found

    return json.loads(content, object_pairs_hook=mapping)


def _npz(content: bytes) -> dict[str, Any]:
    document: dict[str, Any] = {}
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        _require_small(sum(member.file_size for member in archive.infolist()))
        for member in archive.infolist():
            key, array = member.filename.removesuffix(".npy"), _array(archive.read(member))
            if match := _NPZ_KEY.fullmatch(key):
                split = re.sub(r"[_/]client$", "", match[1] or TRAIN)
                clients = document.setdefault(split, {})
                if (
                    not isinstance(clients, dict)
                    or clients.setdefault(match[2], array) is not array
                ):
                    raise ValueError(f"the array {key!r} repeats another")
            elif key not in document and array.ndim == (1 if key == NAMES else 2):
                document[key] = array.tolist() if key == NAMES else list(array)
            else:
                raise ValueError(f"the name of the array {key!r} does not end in a client's number")
    return document


def _array(content: bytes) -> np.ndarray:
    """Never unpickles, and refuses a header that claims more memory than there is."""
    try:
        array = np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
    except Exception as error:  # NumPy lets the errors of Python's own parser through.
        raise ValueError(f"it holds something other than plain arrays ({error})") from error
    if array.dtype.kind not in "iufU":
        raise ValueError(f"it has an array of {array.dtype}")
    if array.dtype.kind == "U":  # NumPy crashes on code points that are not Unicode's.
        array.astype(array.dtype.newbyteorder("<")).tobytes().decode("utf-32-le")
    if max(array.shape, default=0) > len(content):
        raise ValueError(f"an empty array claims the shape {array.shape}")
    return array


def _by_split(document: Any) -> tuple[dict[str, list[Any]], list[Any] | None]:
    if isinstance(document, list):
        document = dict(enumerate(document))
    if not isinstance(document, dict) or not document:
        raise ValueError("it lists no clients")
    if TRAIN not in document:  # The outer keys are clients.
        clients, document = document, {}
        for client, rows in clients.items():
            for split, part in (rows if isinstance(rows, dict) else {TRAIN: rows}).items():
                document.setdefault(split, {})[client] = part
    names = document.pop(NAMES, None)
    splits: dict[str, dict[int | str, Any]] = {}
    for split, lists in document.items():
        if not isinstance(lists, list | dict):
            raise ValueError(f"{split!r} does not hold a list for each client")
        pairs = lists.items() if isinstance(lists, dict) else enumerate(lists)
        keyed = {_client(key): rows for key, rows in pairs}
        if (
            len(keyed) < len(lists)
            or splits.setdefault(_SPELLINGS.get(split, split), keyed) is not keyed
        ):
            raise ValueError(f"{split!r} or one of its clients is listed twice")
    if not splits.get(TRAIN):
        raise ValueError(f"it has no {TRAIN} rows")
    keys = list(splits[TRAIN])
    if all(isinstance(key, int) for key in keys):
        keys.sort()
    for split, keyed in splits.items():
        if odd := [key for key in keyed if key not in splits[TRAIN]]:
            raise ValueError(f"client {odd[0]!r} has {split} rows and no {TRAIN} rows")
    if names is None and keys != list(range(len(keys))):
        names = keys
    plain = isinstance(names, list) and all(map(_is_name, names))
    if names is not None and not (plain and len(names) == len(keys)):
        raise ValueError(f"{NAMES!r} does not give one name for each of the {len(keys):,} clients")
    return {split: [keyed.get(key, []) for key in keys] for split, keyed in splits.items()}, names


def _is_name(name: Any) -> bool:
    return isinstance(name, str | int) or (isinstance(name, float) and math.isfinite(name))


def _client(key: int | str) -> int | str:
    return int(key) if re.fullmatch("[0-9]{1,18}", str(key)) else key
