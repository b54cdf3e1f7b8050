"""Refuse folders of images whose names are no classes, since the labels lie elsewhere."""

import csv
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from shardmill.base.errors import ShardmillError
from shardmill.ingest.splits import SPLIT_WORDS, Folder
from shardmill.readers.images.listing import Folders, prefix_of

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


def table_hint(root: Path, tables: Sequence[Path]) -> str:
    """The sentence that tells how to read labels that lie beside the images, if any do."""
    readable = [table for table in tables if table.suffix.lower() not in (".xml", ".mat", ".xlsx")]
    if not readable:
        return ""
    name = readable[0].relative_to(root).as_posix()
    coco = f", or `coco: {name}` if it is in COCO's format" if name.endswith(".json") else ""
    return f" To take labels from a table, add `table: {name}` with `file` and `label`{coco}."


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
                f"{images[tuple(above)]!r} beside it. To store them as masks, add "
                f'`images: "{images[tuple(above)]}/*"` and `masks: "{name}/*"`.'
            )


def refuse_false_classes(
    root: Path, images: Folders, labels: Mapping[Folder, str], tables: list[Path]
) -> None:
    """`labels` has the class that each folder of labelled images was taken for."""
    classes = sorted(set(labels.values()))
    if classes and (all(map(names_no_class, classes)) or (tables and len(classes) == 1)):
        raise ShardmillError(
            f"{root}: the classes would be the folder names {', '.join(map(repr, classes[:5]))}."
            f"{table_hint(root, tables)} {_REMEDY}"
        )
    if not tables:
        return
    folders: dict[str, str | None] = {}  # By each way to name an image. None: it names several.
    for place, folder in labels.items():
        prefix = prefix_of(place)
        for name in images[place]:
            for key in (prefix + name, f"{folder}/{name}", name, name.rpartition(".")[0]):
                folders[key] = folder if folders.get(key, folder) == folder else None
    for table in tables:
        with suppress(OSError, ValueError, RecursionError, AttributeError, csv.Error):
            _refuse_other_labels(root, table, folders)


def _refuse_other_labels(root: Path, table: Path, folders: dict[str, str | None]) -> None:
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
                f"{label!r}.{table_hint(root, [table])} If the folders are the classes, set "
                "`labelled: true`."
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
