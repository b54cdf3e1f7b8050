"""A version's DVC remote, from DVC's own settings. To start DVC would take a second or two."""

import base64
import hashlib
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import platformdirs
from configobj import ConfigObj, ConfigObjError

from shardmill.base.errors import ShardmillError
from shardmill.remote.bucket import Bucket, is_address
from shardmill.remote.faults import Changed, Missing
from shardmill.versions.commits import NOT_PUSHED, relative_remote

_FETCH = "Open it without `stream=True`, and DVC fetches it."
_WEB = "ssl_verify read_timeout"
_READING = {
    "s3": f"{_WEB} region profile credentialpath configpath endpointurl access_key_id "
    "secret_access_key session_token allow_anonymous_login",
    "gs": "credentialpath endpointurl allow_anonymous_login",
    "azure": "connection_string sas_token account_name account_key tenant_id client_id "
    "client_secret allow_anonymous_login read_timeout",
    "http": _WEB,
    "https": _WEB,
}
"""By kind of remote, the settings that bear on reading. `Bucket` knows them by these names."""


class Remote:
    """The objects of a DVC remote, in a bucket or a folder. One that is read whole is checked."""

    def __init__(self, place: Bucket | Path) -> None:
        self._place = place

    def read(self, name: str, start: int = 0, stop: int | None = None) -> memoryview:
        if isinstance(self._place, Bucket):
            data = self._place.read(name, start, stop)
        else:
            data = _read_file(self._place / name, start, stop)
        if stop is None and not name.startswith(object_of(hashlib.md5(data).hexdigest())):
            raise ShardmillError(f"{self._place}/{name} is damaged: its MD5 is not its name.")
        return data


def object_of(md5: str) -> str:
    return f"files/md5/{md5[:2]}/{md5[2:]}"


def open_remote(
    config: str, workspace: Path | None, name: str | None, options: Mapping[str, Any] | None
) -> Remote:
    """The remote `name`, or the default, of a version whose `.dvc/config` is `config`.

    `workspace` is its `.dvc` folder, if that is on this machine. `options` outrank DVC's settings.
    """
    sections = _sections(config, workspace)
    name = (name or sections.get("core", {}).get("remote", "")).lower()
    settings = _settings(sections, name)
    if not is_address(url := settings["url"]):
        if not Path(url).is_absolute():
            raise relative_remote(name)
        return Remote(Path(url))
    if (kind := url.partition("://")[0]) not in _READING:
        raise ShardmillError(f"its DVC remote {name!r} is of the kind {kind!r}. {_FETCH}")
    plain = settings.get("auth", "").lower() != "digest" and "sse_customer_key" not in settings
    if not plain:
        raise ShardmillError(
            f"its DVC remote {name!r} needs a digest or a key of its own. {_FETCH}"
        )
    own = {key: _typed(key, settings[key]) for key in _READING[kind].split() if key in settings}
    if headers := _headers(settings):
        own["headers"] = headers
    if isinstance(options, Mapping | None):  # `Bucket` refuses any other.
        options = own | dict(options or {})
    return Remote(Bucket(url, options))


def _sections(config: str, workspace: Path | None) -> dict[str, dict[str, Any]]:
    """DVC's four levels of settings, merged, with paths that count from their own files."""
    system = os.environ.get("DVC_SYSTEM_CONFIG_DIR") or platformdirs.site_config_dir("dvc")
    user = os.environ.get("DVC_GLOBAL_CONFIG_DIR") or platformdirs.user_config_dir("dvc")
    levels: list[tuple[Path | None, str | list[str]]] = [
        (Path(system).absolute(), f"{system}/config"),
        (Path(user).absolute(), f"{user}/config"),
        (workspace, config.splitlines()),
        (workspace, f"{workspace}/config.local" if workspace else []),
    ]
    merged: dict[str, dict[str, Any]] = {}
    for folder, source in levels:
        try:
            parsed = ConfigObj(source, encoding="utf-8").dict()
        except (ConfigObjError, OSError, UnicodeError):  # Its message may quote a password.
            file = source if isinstance(source, str) else "its .dvc/config"
            raise ShardmillError(f"{file} cannot be read as DVC's settings.") from None
        for section, values in parsed.items():
            for key, value in values.items() if isinstance(values, dict) else ():
                if key.lower() in ("url", "credentialpath", "configpath") and not is_address(value):
                    value = str((folder or Path()) / Path(value).expanduser())
                title = re.sub(r'^\s*remote\s*"(.*)"\s*$', r"remote \1", section.lower())
                merged.setdefault(title, {})[key.lower()] = value
    return merged


def _settings(sections: dict[str, dict[str, Any]], name: str) -> dict[str, Any]:
    """One remote's settings. With the address `remote://OTHER/PATH` it extends another."""
    settings = sections.pop(f"remote {name}", {})
    if "url" not in settings:
        which = f"remote {name!r}" if name else "default remote"
        raise ShardmillError(f"DVC's settings have no {which} to stream from. {_FETCH}")
    if match := re.fullmatch("remote://([^/]+)(.*)", settings["url"]):
        base = _settings(sections, match[1].lower())
        return base | settings | {"url": base["url"].rstrip("/") + match[2]}
    return settings


def _typed(key: str, value: str) -> Any:
    if key == "read_timeout" and re.fullmatch(r"\d+\.?\d*", value):
        return float(value)
    flag = key in ("ssl_verify", "allow_anonymous_login")
    return {"true": True, "false": False}.get(value.lower(), value) if flag else value


def _headers(settings: dict[str, Any]) -> dict[str, str]:
    """How a web server wants its password. With none here, `storage_options` may have it."""
    auth, password = settings.get("auth", "").lower(), settings.get("password")
    if password and auth == "custom":
        return {settings.get("custom_auth_header", "Authorization"): password}
    if password and auth == "basic":
        pair = f"{settings.get('user', '')}:{password}".encode()
        return {"Authorization": f"Basic {base64.b64encode(pair).decode()}"}
    return {}


def _read_file(path: Path, start: int, stop: int | None) -> memoryview:
    try:
        with path.open("rb") as file:
            file.seek(start)
            data = file.read(-1 if stop is None else stop - start)
    except FileNotFoundError:
        raise Missing(f"{path} is missing. {NOT_PUSHED}") from None
    except OSError as error:
        raise ShardmillError(f"Cannot read {path}: {error.strerror}.") from error
    if stop is not None and len(data) < stop - start:
        raise Changed(f"{path} is cut short.")
    return memoryview(data)
