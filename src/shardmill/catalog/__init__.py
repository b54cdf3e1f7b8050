"""Public data sets by name."""

from shardmill.base.errors import unknown
from shardmill.catalog import images, sequences, text
from shardmill.catalog.entry import CatalogEntry

CATALOG: dict[str, CatalogEntry] = images.ENTRIES | text.ENTRIES | sequences.ENTRIES


def lookup(name: str) -> CatalogEntry:
    """The entry of that name, or an error that gives the nearest name."""
    if name not in CATALOG:
        raise unknown("catalog data set", name, CATALOG)
    return CATALOG[name]
