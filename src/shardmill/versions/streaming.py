"""A published version's files, read in place from its DVC remote.

The commit's `dvc.lock` gives the MD5 of an output's list of files, and that list the MD5 of each.
"""

import json
import os
import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from ruamel.yaml import YAML, YAMLError

from shardmill.base.cache.blocks import BlockCache
from shardmill.base.cache.space import Limit
from shardmill.base.credentials import find_secret, public
from shardmill.base.errors import ShardmillError, suggest
from shardmill.remote.faults import Missing
from shardmill.store.manifest import MANIFEST
from shardmill.store.remote import RemoteFiles
from shardmill.versions.commits import NOT_PUSHED, Output, committed, find, key
from shardmill.versions.remotes import object_of, open_remote

_SECRET = re.compile(r"(?i)(password|secret|token|_key|connection_string)\w*\s*=")


class VersionFiles(RemoteFiles):
    _remedy = NOT_PUSHED


class _Recorded(NamedTuple):
    """An output as DVC recorded it."""

    path: PurePosixPath
    md5: str
    remote: str | None
    imported: bool


def stream(
    path: str | os.PathLike[str],
    repo: str | os.PathLike[str] | None,
    rev: str | None,
    cache_limit: Limit,
    storage_options: Mapping[str, Any] | None,
) -> RemoteFiles:
    """The files of `path` at `rev`, of which only the manifest has been read."""
    cache, output = BlockCache(cache_limit), find(path, repo, rev)
    wanted = PurePosixPath(output.path)
    texts = _dvc_files(output, cache)
    try:
        recorded = _recorded(wanted, texts)
        top = next((up for up in recorded.path.parents if str(up / ".dvc/config") in texts), Path())
        here = Path(output.repo, top, ".dvc")
        config = texts.get(str(top / ".dvc/config"), "")
        workspace = here if here.is_absolute() and here.is_dir() else None
        remote = open_remote(config, workspace, recorded.remote, storage_options)
        listing = json.loads(bytes(remote.read(object_of(recorded.md5))))
        files = {recorded.path / file["relpath"]: file["md5"] for file in listing}
    except Missing:
        reason = f"its list of files is not in the remote. {NOT_PUSHED}"
        raise ShardmillError(f"Cannot stream {output}: {reason}") from None
    except (YAMLError, LookupError, TypeError, ValueError, AttributeError):
        raise ShardmillError(f"Cannot stream {output}: DVC's record of it is malformed.") from None
    except ShardmillError as error:
        raise ShardmillError(public(f"Cannot stream {output}: {error}")) from None
    keys = {
        str(name.relative_to(wanted)): object_of(md5)
        for name, md5 in files.items()
        if name.is_relative_to(wanted) and re.fullmatch("[0-9a-f]{32}", str(md5))
    }
    if MANIFEST not in keys:
        raise ShardmillError(
            f"{output} is neither a dataset nor a partition: it has no {MANIFEST}."
        )
    return VersionFiles(remote, cache, keys, str(output))


def _dvc_files(output: Output, cache: BlockCache) -> dict[str, str]:
    """The committed files that may describe the output. A later call needs no repository."""
    name = f"{output.commit}-{key(public(output.repo) + output.path)}"
    if (known := cache.get(name)) is not None:
        return dict(json.loads(known.tobytes()))
    path = PurePosixPath(output.path)
    names = [str(up / file) for up in path.parents for file in ("dvc.lock", ".dvc/config")]
    texts = committed(output, names + [f"{up}.dvc" for up in (path, *path.parents[:-1])])
    if not any(_SECRET.search(text) or find_secret(text) for text in texts.values()):
        cache.put(name, json.dumps(texts).encode())
    return texts


def _recorded(wanted: PurePosixPath, texts: dict[str, str]) -> _Recorded:
    outputs = list(_outputs(texts))
    found = next((each for each in outputs if wanted.is_relative_to(each.path)), None)
    if found is None:
        others = [each.path.name for each in outputs if each.path.parent == wanted.parent]
        raise ShardmillError(f"that version has no such output. {suggest(wanted.name, others)}")
    if found.imported:
        raise ShardmillError(
            "it was imported, so its files are in another remote. Give the repository that it came "
            "from, or open it without `stream=True`."
        )
    if not re.fullmatch(r"[0-9a-f]{32}\.dir", found.md5):
        raise ShardmillError("DVC does not keep it as a folder of files by their checksums.")
    return found


def _outputs(texts: dict[str, str]) -> Iterator[_Recorded]:
    """Those of pipelines, and those of `dvc add` and `dvc import`."""
    for name, text in texts.items():
        if not name.endswith(".dvc/config"):
            body = YAML(typ="base").load(text) or {}
            for stage in body["stages"].values() if name.endswith(".lock") else [body]:
                imported = any("repo" in dependency for dependency in stage.get("deps", ()))
                for out in stage.get("outs", ()):
                    path = PurePosixPath(posixpath.normpath(Path(name).parent / out["path"]))
                    yield _Recorded(path, out.get("md5", ""), out.get("remote"), imported)
