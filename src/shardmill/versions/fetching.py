"""Local copies of a repository's outputs as they were at a commit.

For each repository the cache has `objects/MD5`, so versions share the files that they have in
common, and `COMMIT/PATH`, made of hard links to those. DVC runs in a process of its own, and only
when something is missing.
"""

import json
import os
import sys

from shardmill.base.cache import remember, turn
from shardmill.base.cache.entries import Hold
from shardmill.base.cache.space import Limit, chosen_limit
from shardmill.base.credentials import public
from shardmill.base.errors import ShardmillError, require
from shardmill.versions.commits import Output, find, key, run


def fetch(
    path: str | os.PathLike[str],
    repo: str | os.PathLike[str] | None,
    rev: str | None,
    cache_limit: Limit = None,
) -> Hold:
    """A hold on a read-only copy of `path` at `rev`, fetched once however many processes ask.

    Two paths from one commit keep their relative places.
    """
    limit, output = chosen_limit(cache_limit), find(path, repo, rev)
    held = Hold(target := output.home / output.commit / output.path)
    done = output.home / "fetched" / f"{output.commit}-{key(output.path)}"
    if not (done.exists() and target.exists()):
        # One turn for the whole repository, because its versions share files.
        with turn(output.home):
            if not (done.exists() and target.exists()):
                done.unlink(missing_ok=True)
                _copy(output, limit)
                remember(done, output.path)
    return held


def _copy(output: Output, limit: int | None) -> None:
    require("dvc", "Fetching a version without stream=True")
    job = json.dumps([output.repo, output.commit, output.path, str(output.home), limit])
    # -P: a `dvc.py` or `json.py` in the user's folder must not stand in for the library.
    done = run([sys.executable, "-P", "-m", f"{__package__}.copying"], job)
    if done.returncode:
        reason = done.stdout.strip() or done.stderr.strip()[-500:] or "the process was killed."
        raise ShardmillError(public(f"Cannot fetch {output}: {reason}"))
