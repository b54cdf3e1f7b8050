"""Ask DVC what a build has to do."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardmill import params
from shardmill.base import scans
from shardmill.base.errors import ShardmillError, unknown
from shardmill.base.locks import locked
from shardmill.params.parsing import Place
from shardmill.tasks import download
from shardmill.tasks.layout import FOLDERS, PARAMS, STATE, output
from shardmill.workspace import inputs, recovery
from shardmill.workspace.create import complete
from shardmill.workspace.dvc import checksums, repository
from shardmill.workspace.dvc.repository import opened, ordered_stages
from shardmill.workspace.git import recover_commit
from shardmill.workspace.layout import READING, entry_of
from shardmill.workspace.stage import drop_unused_caches


@dataclass
class Job:
    """What a build does about one DVC stage."""

    address: str
    needs: list[str]
    due: bool
    """It is stale, or something upstream is. DVC decides again when its turn comes."""
    force: bool
    source: str | None
    """The path that it stands for, if it is an input under `dvc add`."""
    problem: str | None
    """Why it cannot run."""
    outputs: list[Path]
    """What running it removes."""


@contextmanager
def exclusive(root: Path) -> Iterator[int]:
    """The workspace for this build alone, set up and cleared of what a killed build left."""
    params.read(root / PARAMS)  # Set nothing up in a folder that is no workspace.
    with locked(root / STATE / "lock", "Waiting for another build of this workspace.") as lock:
        complete(root)
        recover_commit(root)
        recovery.recover(root)
        drop_unused_caches(root)
        yield lock


def make_plan(root: Path, names: Sequence[str] = (), force: bool = False) -> list[Job]:
    """The named entries, or all, and what they need, each after its needs; none if none is due.

    `params.yaml` is checked in full unless nothing is due: then a build has checked it already.
    """
    sections = inputs.entries(root)
    refreshed = [
        name
        for name, raw in sections["download"].items()
        if isinstance(raw, dict) and raw.get("refresh")
    ]
    try:
        with opened(root) as repo, scans.remembering():
            _require_stages(repo, root, sections)
            if not (names or force or refreshed) and _settled(repo, root, sections):
                return []
            jobs = _jobs(repo, root, sections, names, force)
    except Exception:
        _validate(root)  # What DVC says of a faulty entry is no help.
        raise
    due: set[str] = set()
    for job in jobs:
        section, name = entry_of(job.address)
        if section == "download" and name in refreshed:
            _probe(job, root, name)
        if job.due or due.intersection(job.needs):
            job.due = True
            due.add(job.address)
    if not due:
        return []
    _validate(root)
    with opened(root) as repo:
        for stage in repo.index.stages:
            if stage.addressing in due:
                repository.clear_to_remove(root, stage)
    return jobs


def _validate(root: Path) -> None:
    """Check every entry and the place of its input, and that each partition names a dataset."""
    path = root / PARAMS
    params.load(path)
    document = params.read(path)
    for section in READING:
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
    """Whether no stage is stale. This needs no graph, which takes as long as all the rest."""
    stages = repo.index.stages
    return not any(_problem(root, stage, sections) or repository.changes(stage) for stage in stages)


def _jobs(repo: Any, root: Path, sections: Any, names: Sequence[str], force: bool) -> list[Job]:
    everything = ordered_stages(repo)
    known = {stage.addressing: stage for stage in everything}
    targets = [stage for name in names for stage in _named(name, known)]
    jobs = []
    for stage, needs in (ordered_stages(repo, targets) if names else everything).items():
        section, _ = entry_of(stage.addressing)
        problem = None if needs else _problem(root, stage, sections)
        changes = set() if problem else repository.changes(stage)
        forced = force and bool(stage.cmd) and (not names or stage in targets)
        if section and (forced or repository.OUTPUTS in changes):
            repository.evict_damaged(stage)
        # DVC's run cache does not serve an output marked `persist`.
        if section == "download" and changes == {repository.OUTPUTS} and not forced:
            repository.restore(root, stage)
            changes = repository.changes(stage)
        added = stage.is_data_source and not stage.is_import
        jobs.append(
            Job(
                address=stage.addressing,
                needs=[need.addressing for need in needs],
                due=bool(problem or changes or forced),
                force=forced,
                source=stage.outs[0].fs_path if added else None,
                problem=problem,
                outputs=list(repository.removed_outputs(stage)),
            )
        )
    return jobs


def _named(name: str, known: dict[str, Any]) -> list[Any]:
    """The stages that a name means: one by its address, or all the entries of that name."""
    short = {address: entry_of(address)[1] for address in known}
    if found := [known[address] for address in known if name in (address, short[address])]:
        return found
    raise unknown("entry", name, known if "@" in name else short.values())


def _problem(root: Path, stage: Any, sections: Any) -> str | None:
    """What is wrong with a local input. DVC may find such a stage up to date."""
    section, name = entry_of(stage.addressing)
    path = inputs.input_of(section, sections.get(section, {}).get(name))
    if path is None or stage.frozen:
        return None
    if problem := inputs.problem(root, section, sections[section][name]):
        return problem
    # Readers do not know `.dvcignore`, so what it hides could change unnoticed.
    if hidden := checksums.first_ignored(stage.repo, root / path):
        return (
            f"DVC ignores {hidden} and would miss a change to it. Take it out of .dvcignore, or "
            "out of the input."
        )
    return None


def _probe(job: Job, root: Path, name: str) -> None:
    """Force a download whose server has a newer file."""
    entry = inputs.load_entry(root, "download", name)
    try:
        # A stale one is forced too, or DVC's run cache could answer with an old copy.
        if entry.refresh and (job.due or download.changed(entry, output(root, "download", name))):
            job.due = job.force = True
    except ShardmillError as error:
        job.due, job.problem = True, str(error)
