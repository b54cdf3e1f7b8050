"""`shardmill add`: list the catalog, or write a data set's entries into `params.yaml`."""

from pathlib import Path
from typing import Annotated

import typer


def add(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Data sets of the catalog.")
    ] = None,
) -> None:
    """Add public data sets to params.yaml. With no name, list them."""
    from shardmill.catalog import CATALOG, lookup

    if not names:
        width = max(map(len, CATALOG))
        for name, entry in CATALOG.items():
            typer.echo(f"{name:{width}}  {entry.summary}\n{'':{width}}  licence: {entry.licence}")
        return

    from shardmill.workspace.adding import add_entries

    for name, entry in [(name, lookup(name)) for name in names]:
        if sections := add_entries(Path("params.yaml"), name, entry.params(name)):
            typer.echo(f"Added {name} to params.yaml, under {', '.join(sections)}.")
        else:
            typer.echo(f"params.yaml has {name} already.")
        typer.echo(f"  Licence: {entry.licence}\n  Cite: {entry.citation}")
    typer.echo(f"Next: shardmill build {' '.join(names)}")
