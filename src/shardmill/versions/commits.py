"""Ask git which commit a version is, and what that commit's small files hold."""

import os
import posixpath
import re
import subprocess
import warnings
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import xxhash

from shardmill.base.cache import cache_folder, recall, remember
from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError, suggest

NOT_PUSHED = "Check that its author ran `dvc push`, and that you can read the DVC remote."

_PATIENCE = 10
"""The seconds to wait for a repository whose last answer is in the cache."""
_SILENCE = 120
"""The seconds to wait for any other."""


class _Unreachable(Exception):
    pass


class Output(NamedTuple):
    """An output of a repository at a commit."""

    repo: str
    """A git address, or an absolute path."""
    path: str
    """From the root of `repo`."""
    commit: str
    rev: str
    home: Path
    """The repository's folder in the cache."""

    def __str__(self) -> str:
        return public(f"{self.path} at {self.rev} of {self.repo}")


def find(
    path: str | os.PathLike[str], repo: str | os.PathLike[str] | None, rev: str | None
) -> Output:
    """`repo` is a git address or a folder; by default it is the workspace that holds `path`.

    `rev` is a tag, branch or commit; by default, the repository's HEAD.
    """
    repo, inside = _locate(path, repo)
    home, rev = cache_folder() / "versions" / key(public(repo)), "HEAD" if rev is None else str(rev)
    return Output(repo, inside, _resolve(repo, rev, home), rev, home)


def committed(output: Output, names: list[str]) -> dict[str, str]:
    """The text of each of these files that the commit has."""
    with TemporaryDirectory() as clone:
        try:
            folder = output.repo if Path(output.repo).is_absolute() else clone
            if folder == clone:
                _git("init", "-q", "--bare", clone)
                _git("-C", clone, "fetch", "-q", "--depth=1", "--", output.repo, output.commit)
            git = ["--literal-pathspecs", "-C", folder]
            listing = _git(*git, "ls-tree", "-z", output.commit, "--", *names).split("\0")[:-1]
            entries = [line.replace("\t", " ", 1).split(" ", 3) for line in listing]
            blobs = {name: blob for _, kind, blob, name in entries if kind == "blob"}
            return {name: _git(*git, "cat-file", "blob", blob) for name, blob in blobs.items()}
        except _Unreachable as error:
            raise ShardmillError(public(f"Cannot read {output}: {error}")) from None


def relative_remote(name: str) -> ShardmillError:
    return ShardmillError(
        f"its DVC remote {name!r} is a relative path, which only the workspace can follow. "
        f"Give that workspace's folder as `repo`, or there run `dvc remote modify {name} url "
        "/FULL/PATH` and publish again."
    )


def _locate(path: str | os.PathLike[str], repo: str | os.PathLike[str] | None) -> tuple[str, str]:
    if repo is None:
        full = Path(os.path.normpath(Path(path).absolute()))
        repo = next((folder for folder in full.parents if (folder / ".dvc").is_dir()), None)
        if repo is None:
            raise ShardmillError(
                f"{full} is in no workspace. Say whose version it is with `repo=`."
            )
        path = full.relative_to(repo)
    inside = posixpath.normpath(os.fspath(path))
    if re.match(r"/|\.\.?(/|$)", inside):
        raise ShardmillError(
            f"With `repo=`, give a path from its root, such as data/shards/NAME, not {str(path)!r}."
        )
    repo = os.fspath(repo)
    # Git's own rule: a colon before any slash makes an address.
    return repo if re.match(r"[^/]+:", repo) else str(Path(repo).expanduser().resolve()), inside


def _resolve(repo: str, rev: str, home: Path) -> str:
    """The commit that `rev` names now or, where the repository does not answer, last named."""
    note = home / "revisions" / key(rev)
    known, _, kind = (recall(note) or "").partition(" ")
    if re.fullmatch("[0-9a-f]{7,64}", rev) and known.startswith(rev):
        return known
    try:
        commit, is_tag = _ask(repo, rev, _PATIENCE if known else _SILENCE)
    except _Unreachable as error:
        if re.fullmatch("[0-9a-f]{40}", rev) and (home / rev).is_dir():
            return rev
        if not known:
            raise ShardmillError(
                public(f"Cannot reach the repository {repo}, and {rev!r} is not cached: {error}")
            ) from None
        if kind != "tag":
            message = f"{public(repo)} does not answer. Using {rev} as last seen: {known[:12]}."
            warnings.warn(message, stacklevel=5)
        return known
    if commit != known:
        with suppress(ShardmillError):  # Streaming needs no cache.
            remember(note, f"{commit} tag" if is_tag else commit)
    return commit


def _ask(repo: str, rev: str, timeout: float) -> tuple[str, bool]:
    """The commit, and whether a tag names it."""
    local = Path(repo).is_absolute()
    listing = ["-C", repo, "show-ref", "--head", "-d"] if local else ["ls-remote", "--", repo]
    refs = dict(line.split(None, 1)[::-1] for line in _git(*listing, timeout=timeout).splitlines())
    for name in (rev, f"refs/tags/{rev}", f"refs/heads/{rev}"):
        if commit := refs.get(f"{name}^{{}}", refs.get(name)):
            return commit, name.startswith("refs/tags/")
    # Only a copy of the history can expand a short hash, or `main~2`.
    with TemporaryDirectory() as clone:
        if not local:
            _git("clone", "-q", "--bare", "--filter=tree:0", "--", repo, clone)
        try:
            expand = ["rev-parse", "--verify", "--end-of-options", f"{rev}^{{commit}}"]
            return _git("-C", repo if local else clone, *expand).strip(), False
        except _Unreachable:
            names = [m[2] for ref in refs if (m := re.fullmatch(r"refs/(tags|heads)/([^^]+)", ref))]
            raise ShardmillError(
                f"{public(repo)} has no tag, branch or commit {rev!r}. {suggest(rev, names)}"
            ) from None


def _git(*arguments: str, timeout: float | None = None) -> str:
    try:
        done = run(["git", *arguments], "", timeout)
    except subprocess.TimeoutExpired:
        raise _Unreachable(f"no answer came in {timeout:g} s.") from None
    except (OSError, ValueError) as error:
        raise _Unreachable(f"git did not run to its end ({type(error).__name__}).") from None
    if done.returncode:
        raise _Unreachable(done.stderr.strip() or "it has no commits.")
    return done.stdout


def run(
    command: list[str], given: str, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    # Eight ranks cannot share one password prompt.
    quiet = {"GIT_TERMINAL_PROMPT": "0", "DVC_NO_ANALYTICS": "1"}
    # By itself, git waits for ever for a web server that has fallen silent.
    stalls = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": str(_SILENCE)}
    return subprocess.run(
        command,
        input=given,
        capture_output=True,
        errors="replace",
        timeout=timeout,
        env=quiet | stalls | dict(os.environ),
    )


def key(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(text))
