"""Copy the objects of a prefix into a folder, fetching only those that have changed."""

import hashlib
import json
import os
import re
import shutil
import threading
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import suppress
from pathlib import Path

import xxhash

from shardmill.base.errors import ShardmillError
from shardmill.downloading import RECEIPT
from shardmill.downloading.archives import is_archive, unpack
from shardmill.downloading.listing import choose, open_prefix
from shardmill.downloading.transfer import progress_bar
from shardmill.params.download import FromStore, Limits
from shardmill.remote.bucket import Bucket
from shardmill.remote.faults import Changed, Missing
from shardmill.remote.links import Stored
from shardmill.remote.pool import submit

PART = 4 << 20
_AT_ONCE = 32
_LISTINGS = 3


def differs(options: FromStore, limits: Limits, out: Path) -> bool:
    """Whether the store lists other objects than `out` was made from."""
    bucket, objects = choose(open_prefix(options, limits), options, limits)
    return not all(each.version for each in objects) or set(objects) != _received(bucket, out)


def mirror(options: FromStore, limits: Limits, old: Path, new: Path, spool: Path) -> str:
    """Fill the empty folder `new`, with links to the files of `old` that still hold.

    Objects wait in `spool` until all have come, so a run that fails or is killed loses none.
    """
    prefix = open_prefix(options, limits)
    for listing in range(1, _LISTINGS + 1):
        bucket, objects = choose(prefix, options, limits)
        alone = bucket is not prefix
        packed = alone and options.unpack and is_archive(objects[0].name)
        received = set() if packed else _received(bucket, old)
        sources = {
            each: f"{old}/{each.name}"
            for each in objects
            if each.version and each in received and _size(f"{old}/{each.name}") == each.size
        }
        due = {each: _spooled(bucket, each, spool) for each in objects if each not in sources}
        try:
            _fetch(bucket, due, spool)
            break
        except (Changed, Missing):  # Someone is writing to the store.
            if listing == _LISTINGS:
                raise
    if options.sha256 or options.md5:
        _check(options, bucket, Path((sources | due)[objects[0]]))
    if packed:
        archive = Path(due[objects[0]]).rename(spool / objects[0].name)
        unpack(archive, new, limits.max_size)
    else:
        _place(bucket, sources | due, new)
    receipt = {"from": _origin(bucket), "objects": objects}
    (new / RECEIPT).write_text(json.dumps(receipt, separators=(",", ":")))
    shutil.rmtree(spool)
    return f"; objects fetched: {len(due):,}"


def _origin(bucket: Bucket) -> str:
    """On the Hub a file's version is its content, whatever the revision."""
    return re.sub("^(hf://[^@]*)@[^/]*", r"\1", bucket.address)


def _received(bucket: Bucket, out: Path) -> set[Stored]:
    with suppress(OSError, KeyError, TypeError, ValueError):
        receipt = json.loads((out / RECEIPT).read_bytes())
        if receipt["from"] == _origin(bucket):
            return set(map(Stored._make, receipt["objects"]))
    return set()


def _spooled(bucket: Bucket, each: Stored, spool: Path) -> str:
    identity = (bucket.address, *each, each.version or os.urandom(8))
    return f"{spool}/{xxhash.xxh3_128_hexdigest(repr(identity).encode())}"


def _size(file: str) -> int | None:
    try:
        return os.stat(file).st_size  # noqa: PTH116
    except (FileNotFoundError, NotADirectoryError):
        return None


def _fetch(bucket: Bucket, files: dict[Stored, str], spool: Path) -> None:
    """Write each object to its file, where that is not whole already."""
    spool.mkdir(parents=True, exist_ok=True)
    present = {f"{spool}/{name}" for name in os.listdir(spool)}  # noqa: PTH208
    for stale in present.difference(files.values()):
        Path(stale).unlink()
    due = [each for each, file in files.items() if file not in present or _size(file) != each.size]
    left = {each: each.size for each in due}
    parts: Iterator[tuple[Stored, int]] = (
        (each, start) for each in due for start in range(0, each.size or 1, PART)
    )
    lock, stopped, arrived = threading.Lock(), threading.Event(), 0

    def work() -> None:
        nonlocal arrived
        while not stopped.is_set():
            with lock:
                if not (part := next(parts, None)):
                    return
            each, start = part
            # A file of one part is whole if it has its size. Others are named once they are.
            file = files[each] + ".part" * (each.size > PART)
            count = _fetch_part(bucket, each, start, file)
            with lock:
                arrived += count
                left[each] -= count
                if file != files[each] and not left[each]:
                    Path(file).rename(files[each])

    total = sum(left.values())
    workers = {submit(work) for _ in range(min(_AT_ONCE, len(due) + total // PART))}
    try:
        with progress_bar(str(bucket), total) as show:
            while workers:
                ended, workers = wait(workers, 0.2, FIRST_EXCEPTION)
                show(arrived)
                for worker in ended:
                    worker.result()
    except (Changed, Missing):
        stopped.set()
        wait(workers)  # The next listing's workers write the same files.
        raise
    finally:
        stopped.set()


def _fetch_part(bucket: Bucket, each: Stored, start: int, file: str) -> int:
    stop = min(each.size, start + PART) if each.size > PART else None
    try:
        data = bucket.read(each.name, start, stop, each.version)
    except Missing:
        if each.size:
            raise
        return 0  # The marker of an empty folder, which is listed without its last slash.
    if (count := len(data)) != (stop or each.size) - start:
        raise Changed(f"{bucket}/{each.name} has another size than its listing gives.")
    descriptor = os.open(file, os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        while data:
            data = data[os.pwrite(descriptor, data, start + count - len(data)) :]
    finally:
        os.close(descriptor)
    return count


def _check(options: FromStore, bucket: Bucket, file: Path) -> None:
    algorithm, expected = ("sha256", options.sha256) if options.sha256 else ("md5", options.md5)
    with file.open("rb") as stream:
        digest = hashlib.file_digest(stream, lambda: hashlib.new(algorithm, usedforsecurity=False))
    if digest.hexdigest() != expected:
        raise ShardmillError(
            f"The object in {bucket} has the {algorithm} {digest.hexdigest()}, not {expected}. It "
            "has changed or is damaged. If you trust it, update the checksum."
        )


def _place(bucket: Bucket, sources: dict[Stored, str], folder: Path) -> None:
    made = {""}
    for each, source in sources.items():
        if not each.size and _size(source) is None:
            continue
        target, parent = f"{folder}/{each.name}", each.name.rpartition("/")[0]
        try:
            if parent not in made:
                (folder / parent).mkdir(parents=True, exist_ok=True)
                made.add(parent)
            os.link(source, target)
        except (FileExistsError, NotADirectoryError):
            raise ShardmillError(
                f"{bucket} has {each.name!r} and another name that this disk takes for the same, "
                "as by ignoring case. Rename one, or leave it out with `exclude`."
            ) from None
        except OSError:  # Another disk, or one without links.
            with Path(source).open("rb") as stream, Path(target).open("xb") as copy:
                shutil.copyfileobj(stream, copy)
