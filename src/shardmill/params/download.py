"""An entry of the `download` section."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

from pydantic import ByteSize, Field

from shardmill.base.errors import ShardmillError, suggest
from shardmill.catalog import CATALOG
from shardmill.catalog.entry import Remote
from shardmill.params.parsing import Place, choice, parse
from shardmill.remote.bucket import Bucket, is_address

_DIGITS = {"sha256": 64, "md5": 32}
_STORE_ONLY = {"revision", "include", "exclude", "storage_options"}


@dataclass(frozen=True, kw_only=True)
class FromUrl:
    """One file from an address."""

    url: str
    """An `http` or `https` address. A password belongs in `~/.netrc`, and a token in an environment
    variable that the query names, as in `?token=$FEED_TOKEN`."""
    sha256: str | None = None
    """The file's SHA-256. An entry needs this, `md5` or `refresh`."""
    md5: str | None = None
    """The file's MD5, where the publisher gives no better checksum."""
    mirrors: list[str] = field(default_factory=list)
    """Other addresses of the same file, tried in order after `url`."""
    filename: str | None = None
    """The name to save the file under. By default, the last part of the address."""
    refresh: bool = False
    """The file changes over time: each flow run asks the server, and fetches it again if so."""
    unpack: bool = True
    """Replace a zip or tar archive, known by its suffix, with its contents."""


@dataclass(frozen=True, kw_only=True)
class FromStore:
    """The objects below a prefix, or one object."""

    url: str
    """An `s3://`, `gs://`, `az://` or `hf://` address, or a web address that ends with `/` and has
    an index page."""
    revision: str | None = None
    """On the Hub, a branch, tag or commit, where the address gives none after `@`."""
    include: str | list[str] = field(default_factory=list)
    """Patterns of the files or folders to fetch, such as `train/*.parquet`. By default, all."""
    exclude: str | list[str] = field(default_factory=list)
    """Patterns of those to leave out."""
    storage_options: dict[str, Any] = field(default_factory=dict)
    """How to reach the store. A value such as `$TOKEN` comes from the environment."""
    refresh: bool = False
    """Each flow run lists the objects, fetches those that changed and removes those that went."""
    sha256: str | None = None
    """For one object, its SHA-256."""
    md5: str | None = None
    """For one object, its MD5."""
    unpack: bool = True
    """For one object, replace a zip or tar archive with its contents."""


@dataclass(frozen=True, kw_only=True)
class FromCatalog:
    """The files of a public data set."""

    catalog: str
    """A name that `shardmill add` lists."""
    mirrors: list[str] = field(default_factory=list)
    """Addresses of folders that hold the same files. They are used instead of the publisher's."""
    checksums: dict[str, str] = field(default_factory=dict)
    """By file name, `sha256:…` or `md5:…` to expect instead of the catalog's checksum."""


@dataclass(frozen=True, kw_only=True)
class Limits:
    """When a download gives up."""

    max_size: Annotated[ByteSize, Field(gt=0)] = ByteSize(32 << 30)
    """The most that a file, the contents of an archive or the objects of a prefix may take,
    such as `100GiB`."""
    retries: Annotated[int, Field(ge=0, le=20)] = 4
    """Further tries after a passing fault, with waits of 1, 2, 4, … and at most 60 seconds."""
    timeout: Annotated[float, Field(gt=0, le=3600)] = 60
    """The seconds that a server may stay silent."""


@dataclass(frozen=True)
class Entry:
    sources: tuple[Remote, ...] = ()
    limits: Limits = Limits()
    refresh: bool = False
    unpack: bool = True
    store: FromStore | None = None
    """With `sources` too, the address is a folder only if it gives a web page."""
    generator: str | None = None
    options: Any = None
    """The generator's own `Options`."""


@dataclass(frozen=True, kw_only=True)
class _Generated:
    catalog: str


def parse_entry(raw: Mapping[str, Any], place: Place) -> Entry:
    if "catalog" in raw and "url" in raw:
        raise place.error("Give `catalog` or `url`, not both.")
    # Checked first, because other messages repeat the value, which may hold a password.
    if "mirrors" in raw:
        mirrors = raw["mirrors"] if isinstance(raw["mirrors"], list | tuple) else [raw["mirrors"]]
        raw = {**raw, "mirrors": [_address(mirror, place / "mirrors") for mirror in mirrors]}
    if "url" in raw:
        url = str(raw["url"]).strip()
        if is_address(url) and not url.lower().startswith(("http:", "https:", "file:")):
            return _from_store({**raw, "url": url}, place)
        raw = {**raw, "url": _address(url, place / "url")}
        if urlsplit(url).path.endswith("/") and not raw.keys() & {*_DIGITS, "filename", "mirrors"}:
            folder = _from_store(raw, place)
            if raw.get("refresh") and Remote(url).filename and not raw.keys() & _STORE_ONLY:
                return replace(_from_url(raw, place), store=folder.store)
            return folder
        return _from_url(raw, place)
    if "catalog" not in raw:
        for key in raw:
            if (hint := suggest(key, ["catalog", "url"])).startswith("Did"):
                raise (place / key).error(f"There is no such option. {hint}")
        raise place.error("Add `url`, or `catalog` with a name that `shardmill add` lists.")
    listed = CATALOG[choice(raw, "catalog", CATALOG, place)]
    if listed.generator:
        _, options = parse(raw, place, _Generated, import_module(listed.generator).Options)
        return Entry(generator=listed.generator, options=options)
    return _from_catalog(raw, place, listed.sources)


def _from_url(raw: Mapping[str, Any], place: Place) -> Entry:
    given = [name for name in _DIGITS if raw.get(name) is not None]
    # YAML reads a checksum such as 1234e567… as a number.
    checksums = [_checksum(f"{name}:{raw[name]}", place / name) for name in given]
    options, limits = parse(raw, place, FromUrl, Limits)
    if len(checksums) + options.refresh != 1:
        raise place.error(
            "Give one of `sha256` (run `sha256sum FILE` on a good copy), `md5`, or "
            "`refresh: true` for a file that changes over time."
        )
    checksum = next(iter(checksums), None)
    source = Remote(options.url, checksum, tuple(options.mirrors), options.filename)
    # Readers pass over names that start with a dot.
    if not re.fullmatch(r"[^./\\\0][^/\\\0]{0,199}", source.filename):
        raise (place / "filename").error("Give the file a plain name, as in `filename: data.csv`.")
    return Entry((source,), limits, options.refresh, options.unpack)


def _from_store(raw: Mapping[str, Any], place: Place) -> Entry:
    raw = dict(raw)
    given = [name for name in _DIGITS if raw.get(name) is not None]
    for name in given:
        raw[name] = _checksum(f"{name}:{raw[name]}", place / name).partition(":")[2]
    # Checked first, because other messages repeat the value, which may hold a secret.
    if not isinstance(raw.get("storage_options", {}), Mapping):
        raise (place / "storage_options").error("Give a mapping, as in `{anon: true}`.")
    try:
        address = Bucket(raw["url"]).address
    except ShardmillError as error:
        raise (place / "url").error(str(error)) from None
    options, limits = parse(raw, place, FromStore, Limits)
    if options.revision and (not address.startswith("hf:") or "@" in address):
        raise (place / "revision").error("This is for an `hf://` address that has no `@`.")
    if given and (len(given) + options.refresh > 1 or options.include or raw["url"].endswith("/")):
        raise place.error("Only one object that is not refreshed can have a checksum.")
    return Entry(limits=limits, refresh=options.refresh, store=options)


def _from_catalog(raw: Mapping[str, Any], place: Place, listed: tuple[Remote, ...]) -> Entry:
    options, limits = parse(raw, place, FromCatalog, Limits)
    sources = {source.filename: source for source in listed}
    for name, checksum in options.checksums.items():
        here = place / "checksums" / name
        if name not in sources:
            raise here.error(f"The data set has no such file. {suggest(name, sources)}")
        sources[name] = replace(sources[name], checksum=_checksum(checksum, here))
    folders = [urlsplit(mirror) for mirror in options.mirrors]
    for name, source in sources.items() if folders else ():
        url, *mirrors = (
            folder._replace(path=f"{folder.path.rstrip('/')}/{quote(name)}").geturl()
            for folder in folders
        )
        sources[name] = Remote(url, source.checksum, tuple(mirrors), name)
    return Entry(tuple(sources.values()), limits)


def _checksum(text: str, place: Place) -> str:
    algorithm, _, digits = (part.strip() for part in text.lower().partition(":"))
    if algorithm not in _DIGITS:
        raise place.error("Write the checksum as `sha256:…` or `md5:…`.")
    if not re.fullmatch(f"[0-9a-f]{{{_DIGITS[algorithm]}}}", digits):
        raise place.error(f"Give {_DIGITS[algorithm]} hexadecimal digits, in quotes.")
    return f"{algorithm}:{digits}"


def _address(url: Any, place: Place) -> str:
    with suppress(ValueError):
        parts = urlsplit(url := str(url).strip())
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    raise place.error(
        "Give an address such as https://host/file. A local file needs no download: "
        "name it as an `input`."
    )
