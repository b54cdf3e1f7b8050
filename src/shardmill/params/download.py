"""An entry of the `download` section."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Annotated, Any
from urllib.parse import quote, urlsplit

from pydantic import ByteSize, Field

from shardmill.base.errors import suggest
from shardmill.catalog import CATALOG
from shardmill.catalog.entry import Remote
from shardmill.params.parsing import Place, choice, parse

_DIGITS = {"sha256": 64, "md5": 32}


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
    """The most that a file, or the contents of an archive, may take, such as `100GiB`."""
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
        raw = {**raw, "url": _address(raw["url"], place / "url")}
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
