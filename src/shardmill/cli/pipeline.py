"""The commands that make and build a workspace: `init`, `build`, `serve` and `stage`."""

import gc
import os
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from shardmill.base.errors import ShardmillError

if TYPE_CHECKING:
    from shardmill.flows.notifying import Notifier


class Event(StrEnum):
    FAILURE = "failure"
    VERSION = "version"


Names = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[NAME]...",
        help="Entries of params.yaml, or stages such as materialize@NAME. Default: all.",
    ),
]
Scheduler = Annotated[
    str | None,
    typer.Option(
        metavar="ADDRESS",
        envvar="SHARDMILL_SCHEDULER",
        help="A Dask scheduler whose workers tokenize and materialize.",
    ),
]
Publish = Annotated[
    bool, typer.Option("--publish", help="Push to the DVC remote, then commit and tag.")
]
TrackInputs = Annotated[
    bool, typer.Option("--track-inputs", help="With --publish, version the local inputs too.")
]
Notify = Annotated[
    list[str] | None,
    typer.Option(
        metavar="TYPE/NAME",
        help="A Prefect notification block to tell of failures and new versions. A webhook's "
        "address goes in the variable SHARDMILL_NOTIFY.",
    ),
]
NotifyOn = Annotated[Event | None, typer.Option(help="Tell of this alone. Default: both.")]


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", show_default=False)] = Path(),
) -> None:
    """Make a workspace that builds offline. Existing files are kept."""
    import shlex

    from shardmill.workspace.create import complete

    complete(folder.absolute())
    go = "" if folder.samefile(".") else f"cd {shlex.quote(str(folder))} && "
    typer.echo(f"The workspace {folder.absolute()} is ready. Next: {go}shardmill build")


def build(
    names: Names = None,
    force: Annotated[
        bool, typer.Option("--force", help="Build the named entries even if they are up to date.")
    ] = False,
    scheduler: Scheduler = None,
    publish: Publish = False,
    tag: Annotated[
        str | None, typer.Option(help="With --publish, the tag. Default: data-v1, data-v2, …")
    ] = None,
    track_inputs: TrackInputs = False,
    notify: Notify = None,
    notify_on: NotifyOn = None,
) -> None:
    """Build what has changed, as a Prefect flow."""
    _require_publish(publish, tag or track_inputs)
    notifier = _notifier(notify, notify_on)
    with notifier.failures("a build failed"):
        told = _build(notifier, names, force, scheduler, publish, tag, track_inputs)
    notifier.finished(told)


def _build(
    notifier: "Notifier",
    names: list[str] | None,
    force: bool,
    scheduler: str | None,
    publish: bool,
    tag: str | None,
    track_inputs: bool,
) -> str:
    from shardmill.workspace import publish as publishing
    from shardmill.workspace.plan import exclusive, make_plan

    root = Path.cwd()
    # Prefect takes seconds to start. So first see whether it has anything to run, and then start
    # the stages along with it.
    with exclusive(root) as lock, ExitStack() as stack:
        if publish:
            publishing.check_publishable(root, tag)
        jobs = make_plan(root, names or (), force)
        if not (due := [job.address for job in jobs if job.due]):
            told = publishing.publish(root, tag, track_inputs) if publish else "Nothing to do."
            typer.echo(told)
            return told
        typer.echo(f"Starting the flow for {', '.join(due)}.")
        # The build prints its own lines; the full log goes to Prefect's server.
        os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "CRITICAL")
        from shardmill.flows.launching import launched
        from shardmill.workspace.processes import stopping_in_order
        from shardmill.workspace.running import Build

        stack.enter_context(stopping_in_order())
        configured = os.environ.get("PREFECT_API_URL")
        launch = None if configured else stack.enter_context(launched(root, None))
        begun = stack.enter_context(Build(root, lock, jobs, scheduler))
        gc.disable()  # Searching Prefect's modules for garbage slows the start and the exit.
        try:
            from shardmill.flows.pipeline import adopting, pipeline
            from shardmill.flows.server import connected
        finally:
            gc.freeze()
            gc.enable()

        with connected(root, launch=launch), adopting(begun):
            notifier.load_blocks(required=False)
            options = names, force, scheduler, publish, tag, track_inputs
            state = pipeline(str(root), *options, return_state=True)
            if not state.is_completed():
                state.result()  # Raises what ended the run.
            return state.message or ""


def serve(
    names: Names = None,
    cron: Annotated[
        str | None, typer.Option(metavar="EXPR", help="When to run, as in '0 3 * * *'.")
    ] = None,
    interval: Annotated[
        str | None, typer.Option(metavar="TIME", help="How often to run: 90s, 15m, 6h, 1d.")
    ] = None,
    timezone: Annotated[str, typer.Option(metavar="ZONE", help="The zone of --cron.")] = "UTC",
    port: Annotated[
        int,
        typer.Option(min=0, max=65535, help="For the local Prefect server; 0 takes a free one."),
    ] = 4200,
    scheduler: Scheduler = None,
    publish: Publish = False,
    track_inputs: TrackInputs = False,
    notify: Notify = None,
    notify_on: NotifyOn = None,
) -> None:
    """Run the flow on a schedule until stopped."""
    _require_publish(publish, track_inputs)
    notifier = _notifier(notify, notify_on)
    os.environ.setdefault("PREFECT_LOGGING_HANDLERS_CONSOLE_LEVEL", "WARNING")
    from shardmill.flows.schedule import parse_schedule, serve_workspace
    from shardmill.workspace.plan import exclusive, make_plan
    from shardmill.workspace.publish import check_publishable

    root, schedule = Path.cwd(), parse_schedule(cron, interval, timezone)
    with exclusive(root):  # Tell of a mistake now, not at three in the morning.
        make_plan(root, names or ())
        if publish:
            check_publishable(root)
    options = {"scheduler": scheduler, "publish": publish, "track_inputs": track_inputs}
    serve_workspace(root, schedule, port, {"names": names, **options}, notifier)


def stage(
    section: Annotated[str, typer.Argument(help="download, tokenize, materialize or partition.")],
    name: Annotated[str, typer.Argument(help="An entry of that section.")],
) -> None:
    """Run one stage in this process, as dvc.yaml does."""
    from shardmill.workspace.stage import run_stage

    typer.echo(run_stage(Path.cwd(), section, name))


def _notifier(blocks: list[str] | None, event: Event | None) -> "Notifier":
    from shardmill.flows.notifying import Notifier

    return Notifier(Path.cwd(), blocks or (), [event] if event else list(Event))


def _require_publish(publish: bool, needed: object) -> None:
    if needed and not publish:
        raise ShardmillError("--tag and --track-inputs say how to publish. Add --publish.")
