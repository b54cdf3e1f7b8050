"""What programs keep rows in: arrays, tables, lists, and the datasets of other libraries.

No such library is imported here. An object of one can only exist once the program has.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.images import pictures
from shardmill.ingest.arrow import is_text
from shardmill.ingest.own import images
from shardmill.ingest.own.chunks import as_row, input_name, memory
from shardmill.ingest.own.values import as_numpy
from shardmill.ingest.source import LABEL

_SAMPLED_ROWS = 8


@dataclass(frozen=True)
class Container:
    """One split's rows: a stream of `items`, or `length` of them by number, or `columns`."""

    items: Any = ()
    length: int | None = None
    columns: Callable[[int, int], dict[str, Any]] | None = None
    """From the first row and the one after the last to their lists, NumPy or Arrow arrays."""
    row_bytes: int = 1
    forks: bool = False
    """Whether it is safe to read in forked processes, which an open file or socket is not."""
    classes: dict[str, list[Any]] = field(default_factory=dict)
    """By column, the names for which its ids stand."""
    categories: Callable[[str], list[Any]] = lambda name: []
    """From a column's name to the values that it declares, in their order."""
    roles: dict[str, Any] = field(default_factory=dict)
    dense: bool = False
    """Whether all columns are arrays of numbers, which do not grow as they are converted."""

    def python_columns(self, rows: range) -> dict[str, Iterable[Any]]:
        """Some rows' values as a step gets them."""
        assert self.columns
        found = self.columns(rows.start, rows.stop)
        return {name: _python(v, self.roles.get(name)) for name, v in found.items()}


def container(rows: Any, split: str) -> Container:
    if _is(rows, "datasets", "Dataset", "IterableDataset"):
        return _hugging_face(rows)
    if _is(rows, "torchvision.datasets", "VisionDataset"):
        return _torchvision(rows)
    if _is(rows, "pandas", "DataFrame"):
        names = [name for name in rows.index.names if name and name not in rows.columns]
        rows = rows.reset_index(names) if names else rows
        if not rows.columns.is_unique:
            raise ShardmillError(f"The {split} split has two columns of one name. Rename one.")
        return _of_columns({str(name): rows[name] for name in rows.columns}, split)
    if isinstance(rows, pa.Table | pa.RecordBatch):
        return _of_columns(dict(zip(rows.schema.names, rows.columns, strict=True)), split)
    if isinstance(rows, Mapping):
        return _of_columns(rows, split)
    if isinstance(rows, tuple) and len(rows) == 2 and _are_columns(*rows):
        first = next(iter(_python(_cut(rows[0], 0, 1), None)), None)
        return _of_columns({input_name(first): rows[0], LABEL: rows[1]}, split)
    if _is(rows, "torch.utils.data", "DataLoader") and rows.batch_sampler is not None:
        raise ShardmillError(
            f"The split {split!r} is given as a DataLoader, whose items are batches and not rows. "
            "Give its `dataset`."
        )
    if type(rows) in (list, tuple):
        return _of_items(rows, split)
    rows = rows() if callable(rows) and not hasattr(rows, "__len__") else rows
    if _is(rows, "torch.utils.data", "IterableDataset") or not hasattr(rows, "__getitem__"):
        if isinstance(rows, Iterable):
            return Container(rows)
    elif (
        hasattr(rows, "__len__") and not isinstance(rows, str | bytes) and not hasattr(rows, "ndim")
    ):
        return Container(map(rows.__getitem__, range(len(rows))), classes=_classes(rows))
    raise ShardmillError(
        f"The split {split!r} is given as {type(rows).__name__}. Give each split its rows, as in "
        "{'train': {'image': images, 'label': labels}} or {'train': list_of_dicts}."
    )


def _is(value: Any, module: str, *names: str) -> bool:
    return isinstance(value, tuple(getattr(sys.modules.get(module), name, ()) for name in names))


def _are_columns(inputs: Any, labels: Any) -> bool:
    """Two lists of two could as well be two rows."""
    if not all(isinstance(x, list) or getattr(x, "ndim", 0) for x in (inputs, labels)):
        return False
    return not (isinstance(inputs, list) and isinstance(labels, list) and len(inputs) == 2)


def _of_items(rows: Any, split: str) -> Container:
    place = f"row {{}} of the {split} split".format
    sample = [memory(dict(as_row(rows[n], place, n))) for n in _sample(len(rows))]
    return Container(rows, len(rows), row_bytes=_mean(sample), forks=True)


def _of_columns(columns: Mapping[str, Any], split: str) -> Container:
    for name, values in columns.items():
        single = isinstance(values, str | bytes | Mapping) or getattr(values, "shape", None) == ()
        if single or not hasattr(values, "__getitem__"):
            raise ShardmillError(
                f"The column {name!r} of the {split} split is given as {type(values).__name__}. "
                "Give it a list or an array with a value for each row."
            )
    lengths = {name: v.shape[0] if hasattr(v, "shape") else len(v) for name, v in columns.items()}
    if len(set(lengths.values())) > 1:
        raise ShardmillError(f"The columns of the {split} split differ in their rows: {lengths}.")
    length = max(lengths.values(), default=0)

    def cut(start: int, stop: int) -> dict[str, Any]:
        return {name: _cut(values, start, stop) for name, values in columns.items()}

    homes = {type(values).__module__.partition(".")[0] for values in columns.values()}
    forks = homes <= {"builtins", "numpy", "pandas", "pyarrow", "torch"}
    dense = all(isinstance(v, np.ndarray) and v.dtype.kind in "biuf" for v in cut(0, 0).values())
    row_bytes, categories = _row_bytes(cut, length), partial(_categories, columns)
    return Container((), length, cut, row_bytes, forks, categories=categories, dense=dense)


def _cut(values: Any, start: int, stop: int) -> Any:
    if _is(values, "pandas", "Series"):
        part = values.iloc[start:stop]
        if part.dtype == object:
            return part.where(part.notna(), None).tolist()
        return pa.array(part.astype("string") if _holds_spans(part.dtype) else part)
    part = values[start:stop]
    if isinstance(part, pa.Array | pa.ChunkedArray):
        return part
    return as_numpy(part) if hasattr(part, "__array__") else list(part)


def _python(values: Any, role: str | None) -> Iterable[Any]:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return list(values.to_pylist())
    if isinstance(values, np.ndarray) and values.ndim == 1:
        return list(values.tolist()) if values.dtype.kind in "bUS" else values
    if role in ("image", "mask"):
        with pictures.named("in a Hugging Face dataset"):
            return [value and images.opened(value) for value in values]
    return list(values)


def _sample(length: int) -> list[int]:
    return sorted({length * n // _SAMPLED_ROWS for n in range(_SAMPLED_ROWS) if length})


def _mean(sizes: Sequence[int]) -> int:
    return max(1, sum(sizes) // max(1, len(sizes)))


def _row_bytes(cut: Callable[[int, int], dict[str, Any]], length: int) -> int:
    return _mean([memory(cut(row, row + 1)) for row in _sample(length)])


def _holds_spans(dtype: Any) -> bool:
    """pandas' periods, and the intervals of `cut`, of which Arrow keeps only numbers."""
    dtype = dtype.categories.dtype if hasattr(dtype, "categories") else dtype
    return _is(dtype, "pandas", "PeriodDtype", "IntervalDtype")


def _categories(columns: Mapping[str, Any], name: str) -> list[Any]:
    values: Any = columns.get(name)
    if isinstance(values, pa.Array | pa.ChunkedArray) and pa.types.is_dictionary(values.type):
        # Numbers that Arrow has merely encoded come in the order of their first rows.
        if values.type.ordered or is_text(values.type.value_type):
            parts = getattr(values, "chunks", [values])
            return [x for part in parts for x in part.dictionary.drop_null().to_pylist()]
    elif hasattr(getattr(values, "dtype", None), "categories"):
        found = values.dtype.categories
        return list(map(str, found) if _holds_spans(values.dtype) else found)
    return []


def _classes(dataset: Any) -> dict[str, list[Any]]:
    """torchvision's names, also through `Subset`, unless a transform has changed the labels."""
    while _is(dataset, "torch.utils.data", "Subset"):
        dataset = dataset.dataset
    names = getattr(dataset, "classes", None)
    if getattr(dataset, "target_transform", None) or not isinstance(names, list):
        return {}
    distinct = all(isinstance(name, str) for name in names) and len(set(names)) == len(names)
    return {LABEL: names} if distinct else {}


def _torchvision(dataset: Any) -> Container:
    kinds, get = sys.modules["torchvision.datasets"], type(dataset).__getitem__
    changes = [
        getattr(dataset, key, None) for key in ("transform", "target_transform", "transforms")
    ]
    if any(changes) or not get.__module__.startswith("torchvision."):
        found = Container(map(dataset.__getitem__, range(len(dataset))))
    elif get in (kinds.MNIST.__getitem__, kinds.CIFAR10.__getitem__):
        found = _of_columns({"image": dataset.data, LABEL: dataset.targets}, "given")
    elif isinstance(dataset, kinds.ImageFolder) and _opens_with_pillow(dataset, kinds):
        found = _of_items(_Files(dataset.samples), "given")
    else:
        found = _of_items(dataset, "given")
    return replace(found, classes=_classes(dataset))


def _opens_with_pillow(dataset: Any, kinds: Any) -> bool:
    usual = dataset.loader is kinds.folder.default_loader
    return usual and type(dataset).__getitem__ is kinds.ImageFolder.__getitem__


@dataclass(frozen=True)
class _Files:
    """An `ImageFolder`'s rows with their files unread, so that they can be stored as they are."""

    samples: Sequence[tuple[str, int]]

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, row: int) -> tuple[Any, int]:
        path, label = self.samples[row]
        with pictures.named(path):
            return images.opened(Path(path).read_bytes(), grey=False), label


def _hugging_face(dataset: Any) -> Container:
    library, features = sys.modules["datasets"], dataset.features or {}
    labels = [name for name, kind in features.items() if isinstance(kind, library.ClassLabel)]
    label = LABEL if LABEL in features or len(labels) != 1 else labels[0]
    items = {name: getattr(kind, "feature", kind) for name, kind in features.items()}  # Of lists.
    classes = {name: x.names for name, x in items.items() if isinstance(x, library.ClassLabel)}
    roles = {label: "class"} if label != LABEL else {}
    if isinstance(dataset, library.IterableDataset):
        return Container(iter(dataset), classes=classes, roles=roles)
    if dataset.format["type"] == "custom":
        return Container(
            map(dataset.__getitem__, range(len(dataset))), classes=classes, roles=roles
        )
    files = [name for name, kind in features.items() if isinstance(kind, library.Image)]
    roles |= {name: "mask" if name == "mask" else "image" for name in files}
    cut = partial(_arrow_columns, dataset.with_format("arrow"), files)
    row_bytes = _row_bytes(cut, len(dataset))
    return Container((), len(dataset), cut, row_bytes, True, classes, roles=roles)


def _arrow_columns(dataset: Any, files: list[str], start: int, stop: int) -> dict[str, Any]:
    table = dataset[start:stop]
    columns = dict(zip(table.schema.names, table.columns, strict=True))
    for name in files:
        columns[name] = list(map(_file_bytes, table[name].to_pylist()))
    return columns


def _file_bytes(cell: dict[str, Any] | None) -> bytes | None:
    if cell and not cell["bytes"]:
        with pictures.named(cell["path"]):
            return Path(cell["path"]).read_bytes()
    return cell and cell["bytes"]  # type: ignore[return-value]
