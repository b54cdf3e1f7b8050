"""The command line. Commands import what they need when they run, so that `--help` is quick."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError, not_installed
from shardmill.cli.add import add
from shardmill.cli.cache import cache
from shardmill.cli.compare import compare
from shardmill.cli.export import export
from shardmill.cli.look import diff, inspect
from shardmill.cli.pipeline import build, init, serve, stage
from shardmill.cli.show import show, verify

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    init,
    add,
    build,
    serve,
    stage,
    show,
    inspect,
    diff,
    verify,
    export,
    compare,
    cache,
):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"shardmill {version('shardmill')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn raw data into versioned HDF5 or Zarr shards and federated partitions."""


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command and exit. What the user can put right is told without a traceback."""
    try:
        app(arguments, prog_name="shardmill")
    except ModuleNotFoundError as error:
        print(f"Error: {not_installed('This command', error.name)}", file=sys.stderr)
        sys.exit(1)
    except (ShardmillError, OSError) as error:
        print(public(f"Error: {error}"), file=sys.stderr)
        sys.exit(1)
