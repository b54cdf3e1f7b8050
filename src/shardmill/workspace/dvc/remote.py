"""A workspace's DVC remote. Each kind of remote has exceptions of its own."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dvc.api import DVCFileSystem
from dvc.config import Config, NoRemoteError
from dvc.fs import GitFileSystem
from dvc.repo import Repo
from dvc.scm import SCM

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


class Commit:
    """A workspace's outputs as they were at a revision, from DVC's cache or else its remote."""

    def __init__(self, root: Path, rev: str) -> None:
        self.root, self.rev = root, rev.removeprefix("refs/tags/")
        logging.getLogger("dvc").setLevel(logging.CRITICAL)
        with _reading(f"{root} at {self.rev}", "Name a tag, branch or commit that it has."):
            git, now = SCM(str(root)), Config(str(root / ".dvc"))
            top = Path("/", root.resolve().relative_to(git.root_dir))  # Git may start above.
            # DVC would resolve a relative path in the commit's own config against that top.
            config = {section: now[section] for section in ("core", "remote", "cache")}
            repo = Repo(str(top), fs=GitFileSystem(scm=git, rev=rev), scm=git, config=config)
            self._files = DVCFileSystem(repo=repo)

    def names(self, folder: str) -> list[str]:
        """The outputs in a folder."""
        with _reading(f"{folder} at {self.rev}"):
            path = f"/{folder}"
            places = self._files.ls(path, detail=False) if self._files.exists(path) else []
        return sorted(name for place in places if (name := Path(place).name) != ".gitignore")

    def read(self, place: str) -> bytes | None:
        """A file of an output; None if there was no such output."""
        with _reading(f"{place} at {self.rev}"):
            path = Path("/", place)
            return self._files.cat_file(str(path)) if self._files.exists(str(path.parent)) else None

    def copy(self, place: str, folder: Path, names: list[str]) -> None:
        """Have `folder` hold these files of an output."""
        for name in names:
            if not (target := folder / name).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                with _reading(f"{place}/{name} at {self.rev}"):
                    self._files.get_file(f"/{place}/{name}", str(target))


@contextmanager
def _reading(what: str, remedy: str = "Check that DVC's cache or remote has it.") -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise ShardmillError(f"Cannot read {what}. {remedy}") from error
