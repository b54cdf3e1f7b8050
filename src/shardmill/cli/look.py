"""`shardmill inspect` and `shardmill diff`."""

import json
import os
import re
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError
from shardmill.base.terminal import printable, table

if TYPE_CHECKING:
    from shardmill.looking.sides import Side

Json = Annotated[bool, typer.Option("--json", help="Print the figures and rows as JSON.")]
_WHERE = "A dataset or partition: a folder, an address, or PATH@REV for a committed version."


def inspect(
    path: Annotated[str, typer.Argument(metavar="PATH", help=_WHERE)],
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.html",
            dir_okay=False,
            help="Default: NAME-report.html, or none with --json.",
        ),
    ] = None,
    as_json: Json = False,
    limit: Annotated[
        int, typer.Option(min=0, help="How many repeats of each kind to list for each split.")
    ] = 100,
) -> None:
    """Write a page with a dataset's samples, classes, lengths, repeats and leaks."""
    from shardmill.base.atomic import replace_file
    from shardmill.looking import page
    from shardmill.looking.findings import KINDS, examine

    name = re.sub(r"[^\w@.-]", "-", Path(os.path.normpath(Path(public(path)).absolute())).name)
    out = out or (None if as_json else Path(f"{name}-report.html"))
    with ExitStack() as stack:
        side = _opened(path, stack)
        side.fetch(list(side.files.manifest.files))
        found = examine(side.files, limit, thorough=True)
        if out:
            html = page.page(found, public(path), side.plan)
            replace_file(out, html.encode(errors="backslashreplace"))
        if as_json:
            typer.echo(json.dumps(page.content(found), indent=1))
            return
    rows = [
        (printable(split), f"{size:,}", *(f"{found.counts(k).get(split, 0):,}" for k in KINDS))
        for split, size in found.figures()["rows"].items()
    ]
    typer.echo("\n".join([*table(("split", "rows", *KINDS), rows)[1:], f"\nWrote {out}."]))


def diff(
    old: Annotated[str, typer.Argument(metavar="OLD", help=_WHERE)],
    new: Annotated[str, typer.Argument(metavar="NEW", help="The same.")],
    as_json: Json = False,
    limit: Annotated[
        int | None,
        typer.Option(min=0, help="Rows to list for each change. Default: 5, or 100 with --json."),
    ] = None,
) -> None:
    """Compare two versions of a dataset or a partition, row by row."""
    from shardmill.looking.difference import difference

    with ExitStack() as stack:
        before, after = _opened(old, stack), _opened(new, stack)
        if bool(before.plan) != bool(after.plan):
            kinds = (old, new) if before.plan else (new, old)
            raise ShardmillError(
                "{} is a partition and {} a dataset. Give two of a kind.".format(*kinds)
            )
        found = difference(before, after, (100 if as_json else 5) if limit is None else limit)
    if as_json:
        typer.echo(json.dumps(found.content(), indent=1))
    else:
        typer.echo("\n".join(found.summary() + found.examples()) or "No row has changed.")


def _opened(where: str, stack: ExitStack) -> "Side":
    from shardmill.looking.sides import Side
    from shardmill.store.opening import open_files

    versioned = re.fullmatch(r"(.+)@(?!\{)(.+)", where)
    if not versioned or "://" in where or Path(where).exists():
        return Side.of(open_files(where))

    from shardmill.workspace.dvc.remote import Commit
    from shardmill.workspace.history import output_at

    path = Path(os.path.normpath(Path(versioned[1]).expanduser().absolute()))
    if not (root := next((above for above in path.parents if (above / ".dvc").is_dir()), None)):
        raise ShardmillError(f"There is no {where}, and no workspace with versions of {path}.")
    place = path.relative_to(root).as_posix()
    return stack.enter_context(output_at(Commit(root, versioned[2]), place))
