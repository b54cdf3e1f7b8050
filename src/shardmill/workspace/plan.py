"""Ask DVC what a build has to do."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from shardmill import params
from shardmill.errors import ShardmillError, unknown
from shardmill.params.parsing import Place
from shardmill.workspace import inputs, recovery
from shardmill.workspace.create import complete
from shardmill.workspace.git import recover_commit
from shardmill.workspace.layout import FOLDERS, PARAMS, STATE, output
from shardmill.workspace.processes import locked
from shardmill.workspace.repository import (
    clear_to_remove,
    entry_of,
    opened,
    ordered_stages,
    removed_outputs,
)
from shardmill.workspace.stage import load_entry


@dataclass(frozen=True)
class Step:
    """One DVC stage."""

    address: str
    needs: tuple[str, ...]
    due: bool
    """It is stale, or something upstream is. DVC decides again when its turn comes."""
    force: bool = False
    source: str | None = None
    """The path that it stands for, if it is an input under `dvc add`."""
    problem: str | None = None
    """Why it cannot run."""
    outputs: tuple[Path, ...] = ()
    """What running it removes."""


@contextmanager
def exclusive(root: Path) -> Iterator[int]:
    """The workspace for this build alone, set up and cleared of what a killed build left."""
    params.read(root / PARAMS)  # Set nothing up in a folder that is no workspace.
    with locked(root / STATE / "lock", "Waiting for another build of this workspace.") as lock:
        complete(root)
        recover_commit(root)
        recovery.recover(root)
        yield lock


def make_plan(root: Path, names: Sequence[str] = (), force: bool = False) -> list[Step]:
    """The named entries, or all, and what they need, each after its needs; none if none is due.

    `params.yaml` is checked in full unless nothing is due: then a build has checked it already.
    """
    sections = params.sections(root / PARAMS, params.read(root / PARAMS))
    try:
        with opened(root) as repo:
            _require_stages(repo, root, sections)
            if not names and not force and _settled(repo, root, sections):
                return []
            steps = _steps(repo, root, sections, names, force)
    except Exception:
        validate(root)  # What DVC says of a faulty entry is no help.
        raise
    due: set[str] = set()
    for number, step in enumerate(steps):
        step = _probed(step, root, sections)
        if step.due or due.intersection(step.needs):
            due.add(step.address)
        steps[number] = replace(step, due=step.address in due)
    if not due:
        return []
    validate(root)
    with opened(root) as repo:
        for stage in repo.index.stages:
            if stage.addressing in due:
                clear_to_remove(root, stage)
    return steps


def validate(root: Path) -> None:
    """Check every entry and the place of its input, and that each partition names a dataset."""
    path = root / PARAMS
    params.load(path)
    document = params.read(path)
    for section in ("tokenize", "materialize"):
        for name, raw in document[section].items():
            if problem := inputs.unfit(root, raw["input"]):
                raise Place(path, document, (section, name, "input")).error(problem)
    built = document["materialize"]
    for name, raw in document["partition"].items():
        dataset = raw["dataset"]
        if dataset not in built and not output(root, "materialize", dataset).exists():
            place = Place(path, document, ("partition", name, "dataset"))
            raise place.error(str(unknown("materialize entry", dataset, built)))


def _require_stages(repo: Any, root: Path, sections: Any) -> None:
    try:
        known = {stage.addressing for stage in repo.index.stages}
    except TypeError as error:  # DVC's answer to a date.
        raise ShardmillError(
            f"DVC cannot read {root / PARAMS}: {error}. Put it in quotes."
        ) from error
    for address in (f"{section}@{name}" for section in FOLDERS for name in sections[section]):
        if address not in known:
            raise ShardmillError(
                f"{root / 'dvc.yaml'} makes no stage {address}. Move it aside, run `shardmill "
                "init` for a new one, and copy any stages of your own into that."
            )


def _settled(repo: Any, root: Path, sections: Any) -> bool:
    """Whether nothing can be due. This needs no graph, which takes as long as all the rest."""
    return not any(map(_refreshes, sections["download"].values())) and not any(
        _problem(repo, root, stage, sections) or stage.status() for stage in repo.index.stages
    )


def _steps(repo: Any, root: Path, sections: Any, names: Sequence[str], force: bool) -> list[Step]:
    everything = ordered_stages(repo)
    known = {stage.addressing: stage for stage in everything}
    targets = [stage for name in names for stage in _named(name, known)]
    steps = []
    for stage, needs in (ordered_stages(repo, targets) if names else everything).items():
        ours = entry_of(stage.addressing)
        problem = None if needs else _problem(repo, root, stage, sections)
        status = [] if problem else stage.status().get(stage.addressing, [])
        forced = force and bool(stage.cmd) and (not names or stage in targets)
        if ours and (forced or any("changed outs" in change for change in status)):
            recovery.evict_damaged(stage)
        # DVC's run cache does not serve an output marked `persist`.
        if ours and ours[0] == "download" and _only_outputs(status) and not forced:
            recovery.restore(root, stage)
            status = stage.status().get(stage.addressing, [])
        added = stage.is_data_source and not stage.is_import
        steps.append(
            Step(
                address=stage.addressing,
                needs=tuple(need.addressing for need in needs),
                due=bool(problem or status or forced),
                force=forced,
                source=stage.outs[0].fs_path if added else None,
                problem=problem,
                outputs=tuple(Path(out.fs_path) for out in removed_outputs(stage)),
            )
        )
    return steps


def _only_outputs(status: list[Any]) -> bool:
    return len(status) == 1 and "changed outs" in status[0]


def _named(name: str, known: dict[str, Any]) -> list[Any]:
    """The stages that a name means: one by its address, or all the entries of that name."""
    short = {address: (entry_of(address) or (None, address))[1] for address in known}
    if found := [known[address] for address in known if name in (address, short[address])]:
        return found
    raise unknown("entry", name, known if "@" in name else short.values())


def _problem(repo: Any, root: Path, stage: Any, sections: Any) -> str | None:
    """What is wrong with a local input. DVC may find such a stage up to date."""
    section, name = entry_of(stage.addressing) or ("", "")
    raw = sections[section].get(name) if section else None
    path = inputs.input_of(section, raw) if isinstance(raw, dict) else None
    if path is None or stage.frozen:
        return None
    try:
        inputs.check_input(root, path)
    except ShardmillError as error:
        return str(error)
    return _ignored(repo, root, root / path)


def _ignored(repo: Any, root: Path, folder: Path) -> str | None:
    """Readers do not know `.dvcignore`, so what it hides could change unnoticed."""
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        visible = {*folders, *(name for name in files if not name.startswith("."))}
        seen_folders, seen_files = repo.dvcignore(parent, list(folders), files)
        if hidden := visible - {*seen_folders, *seen_files}:
            return (
                f"DVC ignores {os.path.relpath(Path(parent, min(hidden)), root)} and would miss "
                "a change to it. Take it out of .dvcignore, or out of the input."
            )
    return None


def _probed(step: Step, root: Path, sections: Any) -> Step:
    """`step`, forced if it is a download whose server has a newer file."""
    section, name = entry_of(step.address) or ("", "")
    if section != "download" or not _refreshes(sections[section].get(name)):
        return step
    from shardmill.tasks.download import changed

    entry, _ = load_entry(root, section, name)
    try:
        # A stale one is forced too, or DVC's run cache could answer with an old copy.
        force = entry.refresh and (step.due or changed(entry, output(root, section, name)))
    except ShardmillError as error:
        return replace(step, due=True, problem=str(error))
    return replace(step, due=True, force=True) if force else step


def _refreshes(raw: Any) -> bool:
    return isinstance(raw, dict) and bool(raw.get("refresh"))
