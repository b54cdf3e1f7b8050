"""Image files, labelled by their folders, by a table, by masks or by COCO's JSON."""

from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path, PurePosixPath

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError, suggest
from shardmill.ingest.arrow import is_text, to_arrow
from shardmill.ingest.classes import canonical
from shardmill.ingest.source import CLASS, LABEL, Source
from shardmill.ingest.splits import Folder, NamedSplits, split_named
from shardmill.readers.images import webdataset
from shardmill.readers.images.class_folders import splits_and_classes
from shardmill.readers.images.coco import Objects, read_coco
from shardmill.readers.images.decoding import Decoder, Decoding, ImageReader, own_columns
from shardmill.readers.images.examples import Examples, read_unit, texts, units
from shardmill.readers.images.false_classes import (
    TABLES,
    refuse_false_classes,
    refuse_masks,
    table_hint,
)
from shardmill.readers.images.label_table import LabelTable, metadata_files, table_rows
from shardmill.readers.images.listing import SUFFIXES, Listing, listing, paired_masks
from shardmill.readers.images.naming import Finder
from shardmill.readers.images.targets import BOXES, MASK

Layout = dict[str, dict[Folder, str]]
"""The folders of each split, with their class or an empty string."""


@dataclass(frozen=True, kw_only=True)
class Options(LabelTable, Decoding, NamedSplits):
    """Image files as `CLASS/…` or `SPLIT/CLASS/…`, or with a table, masks or COCO's JSON."""

    labelled: bool | None = None
    """Whether folders name classes. By default they do, unless there is a `table`, `masks` or
    `coco`. With `false`, the rows have no `label`."""
    images: str | None = None
    """A pattern for the files to read, such as `images/*`. By default, all images."""
    masks: str | None = None
    """A pattern for their masks, such as `masks/*`, in which `*` stands for the same name."""
    coco: str | dict[str, str] | None = None
    """COCO's JSON file within the input, a pattern, or one for each split."""
    coco_masks: bool = True
    """Whether to draw a `mask` from the outlines in `coco`, if it has any."""

    def __post_init__(self) -> None:
        Decoding.__post_init__(self)
        LabelTable.__post_init__(self)
        if self.coco and (self.table or self.masks):
            raise ShardmillError("`coco` cannot be combined with `table` or `masks`. Drop one.")
        if self.masks and not self.images:
            raise ShardmillError(
                '`masks` needs a pattern for the images: add `images: "images/*"`.'
            )
        if self.label is not None and self.labelled is not None:
            raise ShardmillError("`labelled` is about folders, and `label` a column. Drop one.")


def read(path: Path, options: Options) -> Source:
    source = Source()
    if path.is_file() and webdataset.is_tar(path.name):
        return _as_tars(path, options)
    found = listing(path, options.images, options.masks, source.counts)
    if not found.folders and any(map(webdataset.is_tar, found.others)):
        return _as_tars(path, options)
    if not found.folders:
        raise ShardmillError(
            f"{path} has no images. Those read end in {' '.join(sorted(SUFFIXES))}."
        )

    lists = _lists(path, found, options)
    source.counts["files skipped: no image suffix"] += len(found.others) - len(lists)
    layout = _layout(path, found, options, bool(lists))
    files = {
        split: ["/".join((*folder, name)) for folder in labels for name in found.folders[folder]]
        for split, labels in layout.items()
    }
    if options.coco:
        examples = _from_coco(path, lists, _finder(files, lists, options), options, source)
    elif lists:
        examples = _from_tables(path, lists, files, options, source)
    else:
        examples = [Examples(split, names) for split, names in files.items()]
    if lists:
        used = set(chain.from_iterable(each.files for each in examples))
        what = "not in the JSON" if options.coco else "no row in the table"
        source.counts[f"images skipped: {what}"] += sum(map(len, files.values())) - len(used)
    if not any(LABEL in each.columns for each in examples):
        _add_classes(examples, layout, source)
    if options.images and options.masks:
        patterns, images = (options.images, options.masks), {x.split: x.files for x in examples}
        masks = paired_masks(path, images, found.masks, patterns, source.counts)
        for each in examples:
            each.masks = masks.get(each.split, [])
    source.traits.setdefault(LABEL, CLASS)
    _expect_classes(examples, source)

    outlined = any(x.outlines is not None for each in examples for x in each.objects[:1])
    targets = [MASK] * bool(options.masks or outlined) + [BOXES] * bool(options.coco)
    pictures = chain.from_iterable(each.pictures(path) for each in examples)
    reader = ImageReader(read_unit, Decoder.like(options, pictures, *targets))
    return reader.plan(source, partial(units, path, examples))


def _as_tars(path: Path, options: Options) -> Source:
    """Tars are read as `webdataset` reads them, where that reader has all options that are set."""
    given = {x: value for x, value in vars(options).items() if value != getattr(Options, x)}
    if strangers := given.keys() - vars(webdataset.Options()).keys():
        raise ShardmillError(f"{path} holds tar files, which take no `{min(strangers)}`. Drop it.")
    return webdataset.read(path, webdataset.Options(**given))


def _lists(root: Path, found: Listing, options: Options) -> list[tuple[str, str]]:
    """The tables or JSON files that list the images, each with the split that it is about."""
    option, patterns = ("coco", options.coco) if options.coco else ("table", options.table)

    def matching(pattern: str) -> list[str]:
        name = pattern.removeprefix("./")
        if name in found.others:
            return [name]
        if not (
            files := [x for x in found.others if name.strip(".") and PurePosixPath(x).match(name)]
        ):
            raise ShardmillError(
                f"{root} has no file {pattern!r}. `{option}` is a path within the input. "
                + suggest(pattern, found.others)
            )
        return files

    if isinstance(patterns, dict):
        return [(split, file) for split, pattern in patterns.items() for file in matching(pattern)]
    if patterns is not None:
        files = matching(patterns)
    else:
        files = [] if options.labelled else metadata_files(root, found.others, options)
    if (option == "coco" or not files) and (given := options.options_given()):
        raise ShardmillError(f"`{given[0]}` is about a table. Name one in `table`, or drop it.")
    return [(split_named(file) or "train", file) for file in files]


def _layout(root: Path, found: Listing, options: Options, listed: bool) -> Layout:
    arrange = partial(splits_and_classes, root, found.folders, options.splits_from)
    if options.labelled is False or (
        options.labelled is None and (options.table or options.masks or options.coco)
    ):
        try:
            return arrange(False)
        except ShardmillError:
            if not isinstance(options.table or options.coco, dict):  # That names the splits itself.
                raise
            return {"train": dict.fromkeys(found.folders, "")}
    tables = [root / x for x in found.others if PurePosixPath(x).suffix.lower() in TABLES]
    # Beside a `metadata.csv`, folders are classes only where they look like that.
    try:
        if not options.masks:
            refuse_masks(root, found.folders)
        layout = arrange(True, table_hint(root, tables))
        labels = {folder: x for split in layout.values() for folder, x in split.items() if x}
        if not options.labelled:
            refuse_false_classes(root, found.folders, labels, tables)
    except ShardmillError:
        if options.labelled or not listed:
            raise
        return arrange(False)
    return layout


def _finder(files: dict[str, list[str]], lists: list[tuple[str, str]], options: Options) -> Finder:
    """Where folders name the splits, the rows of `test.csv` must not slip into train."""
    if options.splits_from != "names" or isinstance(options.table or options.coco, dict):
        return Finder(files)
    return Finder(files, {split_named(file) for _, file in lists})


def _from_tables(
    root: Path,
    tables: list[tuple[str, str]],
    files: dict[str, list[str]],
    options: Options,
    source: Source,
) -> list[Examples]:
    """The rows come in the order of their files, so that sorting a table changes nothing."""
    runs: dict[str, list[tuple[list[str], pa.RecordBatch]]] = {}
    taken, labelled = own_columns(*[MASK] * bool(options.masks)), options.labelled is None
    finder = _finder(files, tables, options)
    rows = table_rows(root, tables, options, finder, source, labelled=labelled, taken=taken)
    for split, names, batch in rows:
        runs.setdefault(split, []).append((names, batch))
    examples = []
    for split, parts in runs.items():
        names = [name for names, _ in parts for name in names]
        order = sorted(range(len(names)), key=names.__getitem__)
        joined = [pa.Table.from_batches([batch]) for _, batch in parts]
        columns = {}
        if any(part.num_columns for part in joined):
            table = pa.concat_tables(joined, promote_options="default").take(
                to_arrow(np.array(order))
            )
            columns = {name: to_arrow(table[name]) for name in table.column_names}
        examples.append(Examples(split, [names[row] for row in order], columns))
    if "train" in runs and LABEL in source.traits and options.text is None:
        named = set(chain.from_iterable(each.files for each in examples))
        for split, names in files.items():
            if split not in runs and named.isdisjoint(names):  # Such as a contest's test images.
                source.counts["images kept without labels: no row in the table"] += len(names)
                examples.append(Examples(split, names))
    return examples


def _from_coco(
    root: Path, lists: list[tuple[str, str]], finder: Finder, options: Options, source: Source
) -> list[Examples]:
    objects, splits = dict[str, Objects](), dict[str, list[str]]()
    found = read_coco(root, lists, finder, options.coco_masks, source)
    for (split, file), of_file in zip(lists, found, strict=True):
        for image, own in of_file.items():
            if objects.setdefault(image, own) is not own:
                raise ShardmillError(
                    f"{objects[image].file} and {file} both list {image}. Fix one."
                )
            name = split if isinstance(options.coco, dict) else finder.split_of[image]
            splits.setdefault(name, []).append(image)
    return [
        Examples(split, sorted(files), objects=[objects[file] for file in sorted(files)])
        for split, files in splits.items()
    ]


def _add_classes(examples: list[Examples], layout: Layout, source: Source) -> None:
    """Label each image with its folder's class, where it has one."""
    labels = {"/".join(x): label for split in layout.values() for x, label in split.items()}
    numbers, words = {folder: n for n, folder in enumerate(labels)}, list(labels.values())
    for each in examples:
        picks = [numbers[file.rpartition("/")[0]] for file in each.files]
        if words[picks[0]]:
            each.columns = {LABEL: texts(words).take(to_arrow(np.array(picks))), **each.columns}
    names = {canonical(label) for label in labels.values() if label}
    if {float} <= set(map(type, names)) <= {int, float}:  # Road signs, and no target.
        source.classes = sorted(names)


def _expect_classes(examples: list[Examples], source: Source) -> None:
    columns = [each.columns[LABEL] for each in examples if LABEL in each.columns]
    words = [column.unique().to_pylist() for column in columns if is_text(column.type)]
    names = set(map(canonical, chain.from_iterable(words)))
    if str in map(type, names):
        source.likely_classes = sorted(names, key=str)
