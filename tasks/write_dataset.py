"""Store rows that a Python program holds, with no workspace."""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardmill.api.dataset import Dataset
from shardmill.api.opening import open_dataset
from shardmill.base.errors import ShardmillError, unknown
from shardmill.base.terminal import printable
from shardmill.ingest.building import building
from shardmill.ingest.drafts import Storage
from shardmill.ingest.executor import on_this_machine
from shardmill.ingest.own.roles import Roles
from shardmill.ingest.own.steps import Steps
from shardmill.ingest.writing import summary
from shardmill.params.materialize import Entry, Reading
from shardmill.params.parsing import Place, parse
from shardmill.readers import memory
from shardmill.readers.containers import container
from shardmill.store.manifest import MANIFEST, read_manifest
from shardmill.tasks.figures import warn_of_leaks
from shardmill.tasks.materialize import store_rows
from shardmill.tasks.reading import passes_over

_PLACE = Place("write_dataset()")


def write_dataset(
    path: str | os.PathLike[str],
    splits: Mapping[str, Any],
    *,
    steps: Sequence[Callable[[dict[str, Any]], Any]] = (),
    **options: Any,
) -> Dataset:
    """Store the rows of each split as a dataset at `path`, in bounded memory, and open it.

    A split's rows are a dict of arrays or lists, any sequence or iterable of dicts or of
    `(image, label)` pairs, a torchvision or Hugging Face dataset, or a pandas or Arrow table. Each
    of `steps` takes a row and gives a row, a list of rows or None. The options are those of a
    `materialize` entry with an own reader, such as `format`, `split`, `dedupe` and `roles`.

    An earlier dataset at `path` is replaced once the new one is whole; any other folder is refused.
    If anything was dropped, cut or filled, the summary is printed to standard error, and so
    is a warning if train has the inputs of held-out rows.
    """
    out = Path(path).expanduser().resolve()
    _require_replaceable(out)
    if not isinstance(steps, list | tuple) or not all(map(callable, steps)):
        raise _PLACE.error(f"`steps` is a list of functions, and is {steps!r:.80}.")
    if stray := options.keys() & {"input", "reader"}:
        raise _PLACE.error(f"There is no option {stray.pop()!r}. prepare() reads files.")
    splits = splits if isinstance(splits, Mapping) else {"train": splits}
    if not all(isinstance(name, str) and name for name in splits):
        raise _PLACE.error(f"Splits need names such as 'train', and have {list(splits)}.")
    plain = {key: v.tolist() if hasattr(v, "tolist") else v for key, v in options.items()}
    raw = {"input": str(out), "reader": "rows", **plain}
    reading, storage, roles = parse(raw, _PLACE, Reading, Storage, Roles)
    containers = {name: container(rows, name) for name, rows in splits.items()}
    for found in containers.values():
        chosen = "class" in roles.roles.values()
        implied = {
            name: role for name, role in found.roles.items() if role != "class" or not chosen
        }
        roles = replace(roles, roles=implied | roles.roles)

    with (
        on_this_machine(),
        building(out) as site,
        memory.read(containers, roles, Steps(steps)) as source,
    ):
        passes = passes_over(source, reading, site)
        if "pad_id" in options:
            source.attributes["pad_id"] = roles.pad_id
        passes.processes = memory.can_fork(containers)
        manifest = store_rows(passes, Entry(reading, storage, roles), site)
        for name in options.get("roles") or ():
            if roles.stored_name(name) not in manifest.columns:
                raise unknown("column (in `roles`)", name, manifest.columns)
        _require_replaceable(out)
    if manifest.counts:
        print(printable(f"shardmill: {path}: {summary(manifest)}"), file=sys.stderr)
    warn_of_leaks(out, path)
    return open_dataset(out)


def _require_replaceable(out: Path) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise ShardmillError(f"{out} is a file, and a dataset is a folder. Choose another path.")
    try:
        own = {MANIFEST, *read_manifest(out).files}
    except ShardmillError:
        own = set()
    for folder, folders, files in os.walk(out):
        links = [name for name in folders if Path(folder, name).is_symlink()]
        for name in (*files, *links, *(() if own else folders)):
            found = Path(folder, name).relative_to(out).as_posix()
            if found not in own and name not in (".DS_Store", "Thumbs.db"):
                raise ShardmillError(
                    f"{out} holds {found}, which is not part of a dataset, so it was not replaced. "
                    "Choose another path, or move that away."
                )
