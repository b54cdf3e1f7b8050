"""Refuse folders of images whose names are no classes, since the labels lie elsewhere."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from shardmill.base.errors import ShardmillError
from shardmill.ingest.splits import SPLIT_WORDS, Folder

TABLES = {".csv", ".tsv", ".json", ".jsonl", ".parquet", ".xml", ".xlsx", ".mat"}

_IMAGES = r"(jpeg|jpg|png)?[ _-]?(images?|imgs?)"
_MASKS = re.compile(
    r"(?i)(.*[ _-])?(masks?|labels?|annotations?|seg(mentation\w*|s)?|ground[ _-]?truths?|gt)"
)
_FILLER = re.compile(
    rf"{_IMAGES}|photos|pictures|files|data(set)?|set|all|part|unknown|unlabell?ed"
    rf"|{'|'.join(SPLIT_WORDS)}"
)
_LABEL_COLUMN = re.compile(r"(?i)labels?|class(_?(id|name))?|category|target|diagnosis|dx")
_SAMPLED_ROWS = 2000

_REMEDY = "Sort the images into a folder for each class, or set `labelled: false` to do without."


def names_no_class(folder: str) -> bool:
    """Whether a name such as `images`, `unknown` or `train2017` only says that files lie there."""
    words = re.findall(r"[^\W\d_]+", folder.lower())
    return bool(words) and all(map(_FILLER.fullmatch, words))


def refuse_masks(root: Path, folders: Iterable[Folder]) -> None:
    """`masks/` beside `images/` would be a class, or rows of one. `mask/ no_mask/` are classes."""
    places = sorted({folder[:end] for folder in folders for end in range(1, len(folder) + 1)})
    images = {place[:-1]: place[-1] for place in places if re.search(f"(?i){_IMAGES}$", place[-1])}
    for *above, name in places:
        if tuple(above) in images and _MASKS.fullmatch(name):
            raise ShardmillError(
                f"{root.joinpath(*above, name)} seems to hold masks for the folder "
                f"{images[tuple(above)]!r} beside it, and `image-folder` reads no masks. Move it "
                "out of the input, or save images and masks in an .npz file."
            )


def refuse_false_classes(root: Path, rows: Sequence[tuple[str, str]], tables: list[Path]) -> None:
    """`rows` has each labelled image's path below `root`, and the folder taken for its class."""
    classes = sorted({folder for _, folder in rows})
    if classes and (all(map(names_no_class, classes)) or (tables and len(classes) == 1)):
        cause = f" Labels in a table, such as {tables[0]}, are not read." if tables else ""
        raise ShardmillError(
            f"{root}: the classes would be the folder names {', '.join(map(repr, classes[:5]))}."
            f"{cause} {_REMEDY}"
        )
    if not tables:
        return
    folders: dict[str, str | None] = {}  # By each way to name an image. None: it names several.
    for path, folder in rows:
        name = path.rpartition("/")[2]
        for key in (path, f"{folder}/{name}", name, name.rpartition(".")[0]):
            folders[key] = folder if folders.get(key, folder) == folder else None
    for table in tables:
        with suppress(OSError, ValueError, RecursionError, AttributeError, csv.Error):
            _refuse_other_labels(table, folders)


def _refuse_other_labels(table: Path, folders: dict[str, str | None]) -> None:
    labels: dict[str, str] = {}
    for row in islice(_table_rows(table), _SAMPLED_ROWS):
        column = next(filter(_LABEL_COLUMN.fullmatch, map(str, row)), None)
        if not column:
            return
        cells = [str(cell) for name, cell in row.items() if name != column]
        # A bare number could as well be a count or a row's number.
        keys = (k for c in cells if not c.isdigit() for k in (c, PurePosixPath(c).name))
        folder, label = next(filter(None, map(folders.get, keys)), None), str(row[column])
        if folder and labels.setdefault(folder, label) != label:
            raise ShardmillError(
                f"{table} gives images in the folder {folder!r} the labels {labels[folder]!r} and "
                f"{label!r}, and `image-folder` takes classes from folder names alone. {_REMEDY} "
                "If the folders are the classes, move that table out of the input."
            )


def _table_rows(table: Path) -> Iterator[dict[str, Any]]:
    suffix = table.suffix.lower()
    with table.open(encoding="utf-8-sig", errors="replace", newline="") as stream:
        lines = iter(lambda: stream.readline(1 << 20), "")
        if suffix == ".jsonl":
            yield from map(json.loads, lines)
        elif suffix in (".csv", ".tsv"):
            delimiter = max(",;\t", key=next(lines, "").count)
            stream.seek(0)
            yield from csv.DictReader(lines, delimiter=delimiter)
