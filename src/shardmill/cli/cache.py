"""`shardmill cache`: what the cache holds, and clearing it."""

import json
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer


def cache(
    action: Annotated[
        Literal["show", "clear"], typer.Argument(help="`clear` removes all that is not in use.")
    ] = "show",
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, sizes in bytes.")] = False,
) -> None:
    """Show or clear the cache of streamed blocks, fetched versions and prepared datasets."""
    from rich.filesize import decimal

    from shardmill.base.cache import cache_folder, entries, space
    from shardmill.base.terminal import printable

    root, limit = cache_folder(), space.chosen_limit()
    freed = space.clear(root) if action == "clear" else None
    found, total = entries.survey(root)
    limit = space.default_limit(root, total) if limit is None else limit
    sizes = Counter(blocks=0, versions=0, prepared=0)
    for entry in found:
        sizes[entry.kind] += entry.size
    folders: list[dict[str, Any]] = [
        {
            "path": str(Path(entry.path).relative_to(root)),
            "size": entry.size,
            "last_used": f"{datetime.fromtimestamp(entry.used):%Y-%m-%d %H:%M}",
            "in_use": entries.in_use(entry),
        }
        for entry in reversed(found)
        if entry.kind != "blocks"
    ]
    if as_json:
        facts = {"folder": str(root), "limit": limit, "size": sizes.total(), **sizes}
        typer.echo(json.dumps(facts | {"folders": folders}, indent=1))
        return
    lines = [] if freed is None else [f"Removed {decimal(freed)}."]
    lines.append(f"{root} holds {decimal(sizes.total())}, and its limit is {decimal(limit)}.")
    lines += [f"{decimal(size):>10}  {kind}" for kind, size in sizes.items()]
    lines += [""] * bool(folders)
    for folder in folders:
        used = "in use" if folder["in_use"] else folder["last_used"]
        lines.append(f"{decimal(folder['size']):>10}  {used:<16}  {folder['path']}")
    typer.echo("\n".join(map(printable, lines)))
