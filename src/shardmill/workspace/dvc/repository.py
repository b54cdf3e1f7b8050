"""A workspace as DVC sees it, in this process. For one thread at a time."""

import logging
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from dvc.config import Config
from dvc.exceptions import DvcException
from dvc.repo import Repo, lock_repo
from dvc.repo.reproduce import get_active_graph, plan_repro
from dvc_data.hashfile.hash import file_md5, hash_file
from scmrepo.exceptions import SCMError

from shardmill.base.errors import ShardmillError
from shardmill.workspace import outputs
from shardmill.workspace.dvc.checksums import Ignore, pin_inputs
from shardmill.workspace.layout import entry_of

OUTPUTS, ALWAYS = "changed outs", "always changed"
"""Two of the reasons that `changes` gives."""


class Repository(Repo):
    @cached_property
    def dvcignore(self) -> Ignore:
        return Ignore(self.fs, self.root_dir)


@contextmanager
def opened(root: Path) -> Iterator[Repo]:
    """The DVC repository, locked against other DVC commands. Its errors become ours."""
    logging.getLogger("dvc").setLevel(logging.ERROR)
    try:
        # DVC names stages from the current folder.
        with chdir(root), Repository(str(root), _wait_for_lock=True) as repo, lock_repo(repo):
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


def changes(stage: Any) -> set[str]:
    """Why a stage is stale, in the words of `dvc status`."""
    if entry_of(stage.addressing)[0]:
        pin_inputs(stage)
    reasons = stage.status().get(stage.addressing, [])
    return {reason if isinstance(reason, str) else next(iter(reason)) for reason in reasons}


def users_settings() -> dict[str, Any]:
    """By section, the settings that the user has chosen for all repositories."""
    return Config(validate=False)


def removed_outputs(stage: Any) -> dict[Path, Any]:
    """By path, the outputs that running a stage removes or replaces."""
    if stage.frozen or not (stage.cmd or stage.is_import):
        return {}
    ours = entry_of(stage.addressing)[0]
    local = [out for out in stage.outs if out.protocol == "local"]
    return {Path(out.fs_path): out for out in local if ours or not out.persist}


def clear_to_remove(root: Path, stage: Any) -> None:
    """Raise if the stage would delete a file of the user's. Else note what it may delete."""
    for folder, out in removed_outputs(stage).items():
        strangers = []
        for file, known in _unrecorded(root, out).items():
            if known and outputs.is_sealed(root, folder):
                outputs.set_aside(root, file)
            else:
                strangers.append(file)
        outputs.refuse(root, strangers)
        outputs.note(root, folder)


def restore(root: Path, stage: Any) -> None:
    """Put back the outputs that `dvc.lock` records for a stage, where the cache has them."""
    clear_to_remove(root, stage)
    for out in removed_outputs(stage).values():
        if not out.changed_cache():
            if out.workspace_status():
                out.remove()  # A checkout over the top would mix two versions for a moment.
            out.checkout(force=True, relink=True)


def evict_damaged(stage: Any) -> None:
    """Remove a stage's damaged files from the cache.

    An output is a hard link into the cache, so damage to one is damage to both, and DVC would
    link the damaged file in again after every rebuild.
    """
    for out in stage.outs:
        for md5 in _recorded(out).values() if out.use_cache else ():
            file = Path(out.cache.oid_to_path(md5))
            if file.exists() and file_md5(str(file)) != md5:
                file.unlink()


def _recorded(out: Any) -> dict[str, str]:
    """The MD5 of each file of an output by its path there, as far as the cache knows them."""
    if not out.is_dir_checksum:
        return {".": out.hash_info.value} if out.hash_info else {}
    listing = out.get_obj() if out.use_cache else None
    return {"/".join(key): info.value for key, _, info in listing or ()}


def _unrecorded(root: Path, out: Any) -> dict[Path, bool]:
    """The files that neither a stage nor DVC put in an output, each with whether its name is."""
    folder = Path(out.fs_path)
    unnoted = outputs.unnoted(root, folder)
    recorded = _recorded(out) if unnoted else {}
    if not unnoted or (not recorded and not out.workspace_status()):
        return {}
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
