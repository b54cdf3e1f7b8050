"""`shardmill show` and `shardmill verify`, for a dataset or a partition."""

from typing import TYPE_CHECKING, Annotated

import typer

from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError
from shardmill.base.terminal import printable, table

if TYPE_CHECKING:
    from shardmill.store.files import Files

Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="Datasets or partitions: folders or addresses."),
]

_MOST_LISTED = 20


def show(paths: Paths) -> None:
    """Describe a dataset or a partition."""
    from shardmill.partitioning.stored import describe
    from shardmill.store.opening import open_files

    told = []
    for path in paths:
        files = open_files(path)
        partition = "partition" in files.manifest.attributes
        told.append(describe(path) if partition else _describe_dataset(files, public(path)))
    typer.echo("\n\n".join(told))


def verify(paths: Paths) -> None:
    """Check every byte of a dataset or a partition."""
    from shardmill.partitioning import stored
    from shardmill.store.opening import open_files

    for path in paths:
        files = open_files(path)
        (stored.verify if "partition" in files.manifest.attributes else _verify_dataset)(files)
        typer.echo(f"{public(path)} is intact.")


def _verify_dataset(files: "Files") -> None:
    from shardmill.base.threads import cores, pool

    def fault(name: str) -> str | None:
        try:
            files.check(name)
        except ShardmillError as error:
            return str(error)
        return None

    faults = [found for found in pool("verify", cores()).map(fault, files.manifest.files) if found]
    if faults:
        more = [f"And {len(faults) - 5:,} more files."] if len(faults) > 5 else []
        raise ShardmillError("\n".join(faults[:5] + more))


def _describe_dataset(files: "Files", path: str) -> str:
    from rich.filesize import decimal

    from shardmill.looking.schema import type_of

    manifest = files.manifest
    size = decimal(sum(file.size for file in manifest.files.values()))
    packing = "uncompressed" if manifest.compression == "none" else manifest.compression
    splits = [
        (split, f"{manifest.rows(split):,}", f"{len(shards):,}")
        for split, shards in manifest.splits.items()
    ]
    columns = [
        (name, type_of(column), column.role, "yes" if column.served else "if asked")
        for name, column in manifest.columns.items()
    ]
    lines = [
        f"{path}: {manifest.format}, {packing}, {size}, checksum {manifest.checksum}",
        *table(("split", "rows", "shards"), splits),
        *_class_table(files),
        *table(("column", "type", "role", "in batches"), columns),
        "",
    ]
    if manifest.classes:
        lines.append(f"{len(manifest.classes):,} classes: {_listed(manifest.classes)}")
    if any(column.role == "multilabel" for column in manifest.columns.values()):
        lines.append("a row has any number of them, and batches mark each with 0 or 1")
    for split in manifest.splits:
        if absent := [name for name in manifest.columns if name not in manifest.columns_of(split)]:
            lines.append(f"{split} has no labels: it lacks {_listed(absent)}")
    for name, stats in manifest.stats.items():
        mean, std = ([f"{value:.4g}" for value in values] for values in (stats.mean, stats.std))
        lines.append(f"{name} in train: mean {_listed(mean)}; std {_listed(std)}")
    if windows := manifest.attributes.get("windows"):
        lines.append(
            f"served as windows, with stride {windows['stride']}: {_listed(windows['cuts'])}"
        )
    lines += [f"{what}: {count:,}" for what, count in manifest.counts.items()]
    return "\n".join(map(printable, lines)).rstrip()


def _class_table(files: "Files") -> list[str]:
    from shardmill.looking.tallies import class_counts

    try:
        counts = class_counts(files)
    except ShardmillError as error:  # The rest needs only the manifest.
        return ["", f"The classes were not counted. {error}"]
    names = list(next(iter(counts.values()), ()))
    rows = [(name, *(f"{own[name]:,}" for own in counts.values())) for name in names[:_MOST_LISTED]]
    more = [f"and {len(names) - len(rows):,} more"] * (len(names) > len(rows))
    return table(("class", *counts), rows) + more if rows else []


def _listed(values: list[object] | list[str]) -> str:
    shown = list(map(str, values))
    return ", ".join(shown[:_MOST_LISTED] + ["…"] * (len(shown) > _MOST_LISTED))
