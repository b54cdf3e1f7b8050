"""A workspace's DVC remote. Each kind of remote has exceptions of its own."""

import logging
from pathlib import Path
from typing import Any

from dvc.api import DVCFileSystem
from dvc.config import NoRemoteError

from shardmill.base.errors import ShardmillError


def require_remote(repo: Any) -> None:
    """Raise unless there is a default remote that keeps files by their checksums."""
    try:
        remote = repo.cloud.get_remote()
    except NoRemoteError:
        raise ShardmillError(
            "There is no DVC remote to publish to. Add one: dvc remote add -d storage URL"
        ) from None
    if remote.worktree or remote.fs.version_aware:
        option = "worktree" if remote.worktree else "version_aware"
        raise ShardmillError(
            f"The DVC remote {remote.name!r} has `{option}`, and so keeps files by name and "
            "not by checksum. Publishing needs a plain remote, in any bucket: run `dvc remote "
            f"modify --unset {remote.name} {option}`, or add another with `dvc remote add -d`."
        )


def push(repo: Any, targets: list[str]) -> None:
    """`dvc push` trusts its notes of earlier uploads, so ask the remote for every file."""
    try:
        repo.push(targets)
        # Imported data, which has another key, stays on the remote that it came from.
        wanted = {info.value for info in repo.used_objs(targets, push=True).get(None, ())}
        remote = repo.cloud.get_remote_odb()
        if lost := wanted - set(remote.list_oids_exists(wanted)):
            cache = repo.cache.local
            remote.add([cache.oid_to_path(oid) for oid in lost], cache.fs, list(lost))
            lost -= set(remote.list_oids_exists(lost))
        if lost:
            raise FileNotFoundError(f"{len(lost)} files are not there")
    except Exception as error:
        raise ShardmillError(
            f"Nothing was published, because the data did not reach the DVC remote: {error}. "
            "`dvc push -v` tells more."
        ) from error


def read_at(root: Path, tag: str, place: str) -> bytes | None:
    """A file of an output as it was at a tag, from the cache or the remote; None if it had none."""
    logging.getLogger("dvc").setLevel(logging.CRITICAL)
    try:
        version = DVCFileSystem(str(root), rev=f"refs/tags/{tag}")
        path = Path("/", root.resolve().relative_to(version.repo.scm.root_dir), place)
        return version.cat_file(str(path)) if version.exists(str(path.parent)) else None
    except Exception as error:
        raise ShardmillError(f"Cannot read {place} at {tag}.") from error
