"""Choose the objects of a prefix that become files. Their keys are not trusted."""

import os
import re
from fnmatch import translate
from itertools import islice

from shardmill.base.credentials import from_environment, public
from shardmill.base.errors import ShardmillError
from shardmill.downloading import RECEIPT
from shardmill.downloading.archives import CONTROL_NAMES, MOST_DEPTH, MOST_MEMBERS
from shardmill.downloading.attempts import filled
from shardmill.params.download import FromStore, Limits
from shardmill.remote.bucket import Bucket
from shardmill.remote.faults import Failure, Missing
from shardmill.remote.links import Stored

_QUICK_RETRIES = 4
_LEFT_OUT = CONTROL_NAMES | {RECEIPT}


def open_prefix(options: FromStore, limits: Limits) -> Bucket:
    try:
        url = filled(options.url)
    except Failure as failure:
        raise ShardmillError(f"Cannot read {public(options.url)}: {failure}") from None
    settings = {
        "retries": limits.retries and limits.retries + _QUICK_RETRIES,
        "timeout": limits.timeout,
        "revision": options.revision,
    }
    return Bucket(url, settings | from_environment(options.storage_options))


def choose(prefix: Bucket, options: FromStore, limits: Limits) -> tuple[Bucket, list[Stored]]:
    """The folder and its wanted objects, by name. An address of one object gives that object."""
    found: list[Stored] = []
    fault: ShardmillError | None = None
    try:
        if not (options.sha256 or options.md5):
            found = _wanted(prefix, options)
    except ShardmillError as error:
        # Many buckets let anyone read an object, and few list them.
        if not (isinstance(error, Missing) or "answers 403" in str(error)):
            raise
        fault = error
    if not found and prefix.name and not options.url.endswith("/") and not options.include:
        try:
            prefix, found = prefix.at(".."), [prefix.at("..").stat(prefix.name)]
        except Missing:
            pass
        except ShardmillError as error:
            fault = fault or error
    if not found:
        chosen = " that `include` and `exclude` choose" * bool(options.include or options.exclude)
        raise fault or ShardmillError(f"{prefix} has no objects{chosen}. Check the entry.")
    if (size := sum(each.size for each in found)) > limits.max_size:
        raise ShardmillError(
            f"The objects of {prefix} take {size:,} bytes. Raise `max_size`, or choose fewer with "
            "`include`."
        )
    return prefix, found


def _wanted(prefix: Bucket, options: FromStore) -> list[Stored]:
    include, exclude = _matcher(options.include or "*"), _matcher(options.exclude)
    listed = (
        each for each in prefix.list() if include.match(each.name) and not exclude.match(each.name)
    )
    objects = sorted(islice(listed, MOST_MEMBERS + 1))
    if len(objects) > MOST_MEMBERS:
        raise ShardmillError(f"{prefix} has over {MOST_MEMBERS:,} objects. Split it into entries.")
    folders = {each.name.rpartition("/")[0] for each in objects}
    folders |= {name[: slash.start()] for name in folders for slash in re.finditer("/", name)}
    kept = {}
    for each in objects:
        # Consoles and Hadoop stand an empty object in for a folder.
        is_marker = not each.size and (each.name in folders or each.name.endswith("_$folder$"))
        if is_marker or not _LEFT_OUT.isdisjoint(each.name.lower().split("/")):
            continue
        if fault := "is a folder too" if each.name in folders else _unfit(each.name):
            raise ShardmillError(
                f"The object {each.name[:300]!r} of {prefix} cannot be a file: its name {fault}. "
                "Rename it, or leave it out with `exclude`."
            )
        kept[each.name] = each
    return list(kept.values())


def _unfit(name: str) -> str | None:
    parts = re.split(r"[/\\]", name)
    if not {"", ".", ".."}.isdisjoint(parts) or "\0" in name:
        return "has an empty part, `.`, `..` or a null character"
    if len(parts) > MOST_DEPTH or max(len(os.fsencode(part)) for part in parts) > 255:
        return f"has over {MOST_DEPTH} parts, or one of over 255 bytes"
    return None


def _matcher(patterns: str | list[str]) -> re.Pattern[str]:
    """A pattern takes a file, or all within a folder. `**/` may stand for no folder."""
    given = [patterns] if isinstance(patterns, str) else patterns
    forms = {form.strip("/") for each in given for form in (each, each.replace("**/", ""))}
    either = [translate(form + within) for form in forms for within in ("", "/*")]
    return re.compile("|".join(either) or "(?!)")
