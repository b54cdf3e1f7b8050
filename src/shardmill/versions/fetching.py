"""Local copies of a repository's outputs as they were at a commit.

For each repository the cache has `objects/MD5`, so versions share the files that they have in
common, and `COMMIT/PATH`, made of hard links to those. DVC runs in a process of its own, and only
when something is missing.
"""

import json
import os
import posixpath
import re
import subprocess
import sys
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import xxhash

from shardmill.base.cache import cache_folder, recall, remember, turn
from shardmill.base.cache.entries import Hold
from shardmill.base.cache.space import Limit, chosen_limit
from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError, suggest

_PATIENCE = 10
"""The seconds to wait for a repository whose last answer is in the cache."""


class _Unreachable(Exception):
    pass


def fetch(
    path: str | os.PathLike[str],
    repo: str | os.PathLike[str] | None,
    rev: str | None,
    cache_limit: Limit = None,
) -> Hold:
    """A hold on a read-only copy of `path` at `rev`, fetched once however many processes ask.

    `repo` is a git address or a folder; by default it is the workspace that holds `path`. `rev` is
    a tag, branch or commit; by default, the repository's HEAD. Two paths from one commit keep their
    relative places.
    """
    repo, inside = _locate(path, repo)
    home = cache_folder() / "versions" / _key(public(repo))
    commit = _resolve(repo, "HEAD" if rev is None else str(rev), home)
    target, done = home / commit / inside, home / "fetched" / f"{commit}-{_key(inside)}"
    held, limit = Hold(target), chosen_limit(cache_limit)
    if not (done.exists() and target.exists()):
        # One turn for the whole repository, because its versions share files.
        with turn(home):
            if not (done.exists() and target.exists()):
                done.unlink(missing_ok=True)
                _copy(repo, commit, inside, home, rev, limit)
                remember(done, inside)
    return held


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
    note = home / "revisions" / _key(rev)
    known, _, kind = (recall(note) or "").partition(" ")
    if re.fullmatch("[0-9a-f]{7,64}", rev) and known.startswith(rev):
        return known
    try:
        commit, is_tag = _ask(repo, rev, _PATIENCE if known else None)
    except _Unreachable as error:
        if re.fullmatch("[0-9a-f]{40}", rev) and (home / rev).is_dir():
            return rev
        if not known:
            raise ShardmillError(
                public(f"Cannot reach the repository {repo}, and {rev!r} is not cached: {error}")
            ) from None
        if kind != "tag":
            message = f"{public(repo)} does not answer. Using {rev} as last seen: {known[:12]}."
            warnings.warn(message, stacklevel=4)
        return known
    if commit != known:
        remember(note, f"{commit} tag" if is_tag else commit)
    return commit


def _ask(repo: str, rev: str, timeout: float | None) -> tuple[str, bool]:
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
        done = _run(["git", *arguments], "", timeout)
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise _Unreachable(f"git did not run to its end ({type(error).__name__}).") from None
    if done.returncode:
        raise _Unreachable(done.stderr.strip() or "it has no commits.")
    return done.stdout


def _copy(
    repo: str, commit: str, inside: str, home: Path, rev: str | None, limit: int | None
) -> None:
    job = {"repo": repo, "commit": commit, "path": inside, "home": str(home), "limit": limit}
    # -P: a `dvc.py` or `json.py` in the user's folder must not stand in for the library.
    done = _run([sys.executable, "-P", "-m", f"{__package__}.copying"], json.dumps(job))
    if done.returncode:
        reason = done.stdout.strip() or done.stderr.strip()[-500:] or "the process was killed."
        raise ShardmillError(
            public(f"Cannot fetch {inside} at {rev or 'HEAD'} of {repo}: {reason}")
        )


def _run(
    command: list[str], given: str, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    # Eight ranks cannot share one password prompt.
    quiet = {"GIT_TERMINAL_PROMPT": "0", "DVC_NO_ANALYTICS": "1"}
    return subprocess.run(
        command,
        input=given,
        capture_output=True,
        errors="replace",
        timeout=timeout,
        env=quiet | dict(os.environ),
    )


def _key(text: str) -> str:
    return xxhash.xxh3_64_hexdigest(os.fsencode(text))
