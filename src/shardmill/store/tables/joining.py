"""One table of the rows of several."""

from collections.abc import Sequence

from shardmill.base.errors import ShardmillError
from shardmill.store.columns import CATEGORIES
from shardmill.store.manifest import ASSETS
from shardmill.store.table import Table


def join_tables(tables: Sequence[Table]) -> tuple[Table, list[int]]:
    """The joined table, and where each table starts in it.

    It has the first one's statistics, and labels only if all of the tables have them.
    """
    distinct = list({table.identity: table for table in tables}.values())
    if len(distinct) > 1 and not all(table.joinable for table in distinct):
        raise ShardmillError(
            "Packed or mixed rows cannot be joined to others. Use concat before `packed`, or "
            "blend the splits with shardmill.mix."
        )
    first, starts, rows = distinct[0], {}, 0
    expected = _meaning(first)
    for table in distinct:
        for what, value in _meaning(table).items():
            if value != expected[what]:
                raise ShardmillError(
                    f"{first.files.folder} and {table.files.folder} differ in their {what}, so "
                    "their rows cannot share a batch. Build both with the same settings."
                )
        starts[table.identity], rows = rows, rows + table.rows
    parts = [part for table in distinct for part in table.parts]
    joined = first.over(parts) if len(distinct) > 1 else first
    return joined, [starts[table.identity] for table in tables]


def _meaning(table: Table) -> dict[str, object]:
    manifest = table.manifest
    vocabulary = manifest.attributes.get("vocab_size") and {
        name: file for name, file in manifest.files.items() if name.startswith(f"{ASSETS}/")
    }
    return {
        "columns": {name: column for name, column in manifest.columns.items() if column.served},
        "classes": manifest.classes,
        "vocabulary": vocabulary,
        "channels": manifest.attributes.get("channels"),
        "categories": manifest.attributes.get(CATEGORIES),
        "missing values": manifest.attributes.get("missing"),
        "windows": table.making,
    }
