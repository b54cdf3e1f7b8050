"""`shardmill show` and `shardmill verify`, for a dataset or a partition."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shardmill.base.errors import ShardmillError
from shardmill.base.terminal import printable, table

if TYPE_CHECKING:
    from shardmill.store.columns import Column

Paths = Annotated[
    list[Path], typer.Argument(metavar="PATH...", help="Folders of datasets or partitions.")
]

_MOST_LISTED = 20


def show(paths: Paths) -> None:
    """Describe a dataset or a partition."""
    from shardmill.partitioning.stored import describe, is_partition

    told = [describe(path) if is_partition(path) else _describe_dataset(path) for path in paths]
    typer.echo("\n\n".join(told))


def verify(paths: Paths) -> None:
    """Check every byte of a dataset or a partition."""
    from shardmill.partitioning import stored

    for path in paths:
        (stored.verify if stored.is_partition(path) else _verify_dataset)(path)
        typer.echo(f"{path} is intact.")


def _verify_dataset(path: Path) -> None:
    from shardmill.base.threads import cores, pool
    from shardmill.store.files import Files

    files = Files(path)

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


def _describe_dataset(path: Path) -> str:
    from rich.filesize import decimal

    from shardmill.store.manifest import read_manifest

    manifest = read_manifest(path)
    size = decimal(sum(file.size for file in manifest.files.values()))
    packing = "uncompressed" if manifest.compression == "none" else manifest.compression
    splits = [
        (split, f"{manifest.rows(split):,}", f"{len(shards):,}")
        for split, shards in manifest.splits.items()
    ]
    columns = [
        (name, _type(column), column.role, "yes" if column.served else "if asked")
        for name, column in manifest.columns.items()
    ]
    lines = [
        f"{path}: {manifest.format}, {packing}, {size}, checksum {manifest.checksum}",
        *table(("split", "rows", "shards"), splits),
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


def _type(column: "Column") -> str:
    if column.kind == "string":
        return "string"
    shape = (["length"] if column.kind == "ragged" else []) + list(map(str, column.shape))
    return f"{column.dtype} [{', '.join(shape)}]" if shape else column.dtype


def _listed(values: list[object] | list[str]) -> str:
    shown = list(map(str, values))
    return ", ".join(shown[:_MOST_LISTED] + ["…"] * (len(shown) > _MOST_LISTED))
