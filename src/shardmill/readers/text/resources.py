"""Side resources: files with a line or a JSON value for each row of a split."""

import json
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.batch_steps import extended
from shardmill.ingest.source import Source
from shardmill.ingest.splits import split_named
from shardmill.ingest.units import Batches
from shardmill.readers.tables.files import format_suffix
from shardmill.readers.text import line_files
from shardmill.readers.text.nli import matching
from shardmill.readers.text_files import COMPRESSED_SUFFIXES, open_text
from shardmill.store.columns import Traits

Kind = Literal["text", "list", "map"]


@dataclass(frozen=True)
class Resource:
    path: Path
    name: str
    kind: Kind
    values: dict[int, str]
    """By the example's number. JSON values are JSON text with sorted keys."""

    def column(self, examples: Iterable[int]) -> pa.Array:
        try:
            return pa.array([self.values[number] for number in examples], pa.string())
        except KeyError as error:
            number = error.args[0]
            place = f"line {number + 1}" if self.kind == "text" else f'key "{number}"'
            raise ShardmillError(
                f"{self.path} has no {place}, though the data has that row. Give each row a value."
            ) from None


def read_resource(path: Path, encoding: str) -> Resource:
    """A text file takes its name from the second-last dotted part of its own."""
    if format_suffix(path.name) != ".json":
        plain = path.with_suffix("") if path.suffix.lower() in COMPRESSED_SUFFIXES else path
        lines = dict(enumerate(line_files.lines(path, encoding)))
        return Resource(path, plain.stem.rpartition(".")[2], "text", lines)
    with open_text(path, encoding=encoding) as file:
        text = file.read()
    try:
        body = json.loads(text)
        kind, ((name, values),) = body.pop("type"), body.items()
        if kind not in ("list", "map"):
            raise ValueError(f"its type is {kind!r}")
        values = {int(key): json.dumps(value, sort_keys=True) for key, value in values.items()}
        return Resource(path, name.encode().decode(), kind, values)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ShardmillError(
            f"{path} is not a resource file ({error}). Write it as "
            '{"type": "list" or "map", NAME: {"0": VALUE, "1": VALUE, …}}.'
        ) from error


def write_resource(stem: Path, name: str, kind: Kind, values: dict[int, str]) -> None:
    """Write the file `STEM.NAME.txt` or `.json` that `read_resource` reads."""
    if kind == "text":
        text = "".join(values.get(number, "") + "\n" for number in range(max(values) + 1))
    else:
        rows = {number: json.loads(values[number]) for number in sorted(values)}
        text = json.dumps({"type": kind, name: rows})
    suffix = "txt" if kind == "text" else "json"
    stem.with_name(f"{stem.name}.{name.replace('/', '_')}.{suffix}").write_bytes(text.encode())


def declare(source: Source, resources: Iterable[Resource]) -> None:
    """Have loaders serve the resources' columns, and let an export find them."""
    for resource in resources:
        source.traits[resource.name] = Traits(served=True)
        source.attributes.setdefault("resources", {})[resource.name] = resource.kind


def with_values(
    batch: pa.RecordBatch, resources: Sequence[Resource], split: str, examples: Sequence[int]
) -> pa.RecordBatch:
    """Add a column for each resource to the rows that are these `examples` of their split."""
    return extended(batch, {r.name: r.column(examples) for r in _for_split(resources, split)})


def _for_split(resources: Sequence[Resource], split: str) -> list[Resource]:
    """One file of each name: the one whose name speaks of `split`, or of none for `train`."""

    def spoken(resource: Resource) -> bool:
        name = resource.path.name
        return (split_named(name) or "train") + matching(name) == split

    chosen = []
    for name in dict.fromkeys(resource.name for resource in resources):
        found = [resource for resource in resources if resource.name == name and spoken(resource)]
        if len(found) != 1:
            raise ShardmillError(
                f"The resource {name!r} has {len(found)} files for the {split} split. Give it one, "
                f"named as in {split}.{name}.txt."
            )
        chosen += found
    return chosen


def attach(batches: Batches, resources: Sequence[Resource]) -> Batches:
    """Add a column for each resource, whose values follow the rows of their split."""
    seen: Counter[str] = Counter()
    for split, batch in batches:
        rows = range(seen[split], seen[split] + len(batch))
        seen[split] += len(batch)
        yield split, with_values(batch, resources, split, rows)
    for split, total in seen.items():
        for resource in _for_split(resources, split):
            if any(value.strip() for number, value in resource.values.items() if number >= total):
                raise ShardmillError(
                    f"{resource.path} has {len(resource.values):,} values for the {total:,} rows "
                    f"of the {split} split. Leave out those of rows that have no label."
                )
