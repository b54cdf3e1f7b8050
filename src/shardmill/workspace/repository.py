"""A workspace as DVC sees it, in this process. For one thread at a time."""

import logging
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any

from dvc.api import DVCFileSystem
from dvc.exceptions import DvcException
from dvc.repo import Repo, lock_repo
from dvc.repo.reproduce import get_active_graph, plan_repro
from dvc_data.hashfile.hash import hash_file
from scmrepo.exceptions import SCMError

from shardmill.errors import ShardmillError
from shardmill.workspace import outputs
from shardmill.workspace.layout import FOLDERS


@contextmanager
def opened(root: Path) -> Iterator[Repo]:
    """The DVC repository, locked against other DVC commands. Its errors become ours."""
    logging.getLogger("dvc").setLevel(logging.ERROR)
    try:
        # DVC names stages from the current folder.
        with chdir(root), Repo(str(root), _wait_for_lock=True) as repo, lock_repo(repo):
            yield repo
    except (DvcException, SCMError) as error:
        causes = [error, getattr(error, "exc", None) or error.__cause__]
        told = ": ".join(dict.fromkeys(str(cause) for cause in causes if cause))
        raise ShardmillError(f"DVC stopped in {root}: {told}") from error


def ordered_stages(repo: Repo, targets: list[Any] | None = None) -> dict[Any, list[Any]]:
    """Stages in the order of `dvc repro`, each with those that it needs.

    These are the targets, by default all of `dvc.yaml`, and everything upstream of them.
    """
    graph = get_active_graph(repo.index.graph)
    targets = repo.stage.collect("dvc.yaml") if targets is None else targets
    order = plan_repro(graph, targets) if targets else []
    return {stage: list(graph.successors(stage)) for stage in order}


def removed_outputs(stage: Any) -> list[Any]:
    """The outputs that running a stage removes or replaces."""
    if stage.frozen or not (stage.cmd or stage.is_import):
        return []
    ours = entry_of(stage.addressing)
    return [out for out in stage.outs if out.protocol == "local" and (ours or not out.persist)]


def clear_to_remove(root: Path, stage: Any) -> None:
    """Raise if the stage would delete a file of the user's. Else note what it may delete."""
    strangers = []
    for out in removed_outputs(stage):
        folder = Path(out.fs_path)
        for file, recorded in _unrecorded(root, out).items():
            if recorded and outputs.is_sealed(root, folder):
                outputs.set_aside(root, file)
            else:
                strangers.append(file)
    outputs.refuse(root, strangers)
    for out in removed_outputs(stage):
        outputs.note(root, Path(out.fs_path))


def _unrecorded(root: Path, out: Any) -> dict[Path, bool]:
    """The files that neither a stage nor DVC put in an output, each with whether its name is."""
    folder = Path(out.fs_path)
    unnoted = outputs.unnoted(root, folder)
    if not unnoted:
        return {}
    recorded = {".": out.hash_info.value} if out.hash_info else {}
    if out.is_dir_checksum:
        listing = out.get_obj() if out.use_cache else None
        if listing is None and not out.workspace_status():
            return {}
        recorded = {"/".join(key): info.value for key, _, info in listing or ()}
    found = {}
    for name, noted in unnoted.items():
        file, known = folder / name, noted or name in recorded
        if file.is_file():
            md5 = hash_file(str(file), out.fs, out.hash_name, out.repo.state)[1].value
            copy = Path(out.cache.oid_to_path(md5))
            # The last case is another version's file, as after `git checkout`.
            if md5 == recorded.get(name) or (copy.exists() and (known or copy.samefile(file))):
                continue
        found[file] = known
    return found


def read_at(root: Path, tag: str, place: str) -> bytes | None:
    """A file of an output as it was at a tag, from the cache or the remote; None if it had none."""
    logging.getLogger("dvc").setLevel(logging.CRITICAL)
    try:
        version = DVCFileSystem(str(root), rev=f"refs/tags/{tag}")
        path = Path("/", root.resolve().relative_to(version.repo.scm.root_dir), place)
        return version.cat_file(str(path)) if version.exists(str(path.parent)) else None
    except Exception as error:  # Each kind of remote has errors of its own.
        raise ShardmillError(f"Cannot read {place} at {tag}.") from error


def entry_of(address: str) -> tuple[str, str] | None:
    """The section and name of one of our stages; None for a stage of the user's own."""
    section, _, name = address.partition("@")
    return (section, name) if section in FOLDERS and name else None
