"""Make a `Link` from `storage_options`, by the names of fsspec, obstore or a DVC remote."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from shardmill.base.errors import ShardmillError, suggest
from shardmill.remote.faults import Failure
from shardmill.remote.links import MALFORMED, Learnt, Link, Objects

_NESTED = ("client_kwargs", "config_kwargs", "config")
_NAMES = {
    "anon": "skip_signature",
    "allow_anonymous_login": "skip_signature",
    "endpoint_url": "endpoint",
    "endpointurl": "endpoint",
    "ssl_verify": "verify",
    "read_timeout": "timeout",
    "key": "access_key_id",
    "secret": "secret_access_key",
    "region_name": "region",
    "requester_pays": "request_payer",
    "credentialpath": "credentials_file",
    "sas_token": "sas_key",
}
_KEYS = ("access_key_id", "secret_access_key", "session_token")
# These tune other libraries, or name who pays for what needs no payment.
_IGNORED = {"use_ssl", "project", "projectname", "signature_version", "max_pool_connections"}


def normalized(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options in one flat mapping, by one name each."""
    flat: dict[str, Any] = {}
    for name, value in options.items():
        name = str(name).lower().removeprefix("aws_")
        if name in _NESTED:
            if not isinstance(value, Mapping | None):
                raise ShardmillError(f"In `storage_options`, `{name}` must be a dict.")
            flat |= normalized(value or {})
        elif value is not None and name not in _IGNORED:
            # A key that was read from a file often ends with a line break.
            is_text = isinstance(value, str | Path)
            flat[_NAMES.get(name, name)] = str(value).strip() if is_text else value
    if isinstance(flat.get("skip_signature"), str):
        flat["skip_signature"] = flat["skip_signature"].lower() == "true"
    return flat


def connect(root: str, timeout: float, options: Mapping[str, Any], learnt: Learnt) -> Link:
    """A link to a bucket, a host or a repository, with the credentials that are current now."""
    scheme, _, bucket = root.partition("://")
    options = dict(options) | _present({"region": learnt.region})
    options.pop("allow_http", None)
    try:
        client = dict(options.pop("client_options", {}))
        if (verify := options.get("verify", True)) is False:
            client["allow_invalid_certificates"] = True
        elif isinstance(verify, str):
            client["root_certificate"] = Path(verify).read_bytes()
        if scheme in _CLOUDS:
            options.pop("verify", None)
            kind, configure = _CLOUDS[scheme]
            return Objects(kind, bucket, timeout, client, **configure(options))
        from shardmill.remote.sites import Hub, Site

        if scheme == "hf":
            _only(options, "token", "endpoint", "revision", "skip_signature", "verify")
            return Hub(root, timeout, options, learnt)
        _only(options, "headers", "skip_signature", "verify")
        return Site(root, timeout, client, options)
    except OSError:
        raise Failure("a file of credentials or certificates cannot be read.") from None
    except (AttributeError, TypeError, ValueError):  # Their messages may quote a secret.
        raise Failure(MALFORMED) from None


def _only(options: Mapping[str, Any], *known: str) -> None:
    for name in options.keys() - known:
        hint = suggest(name, [*known, "retries", "timeout"])
        raise Failure(f"`storage_options` has no option {name!r} for this store. {hint}")


def _s3(options: dict[str, Any]) -> dict[str, Any]:
    if "token" in options:
        options["session_token"] = options.pop("token")
    if style := options.pop("s3", {}).get("addressing_style"):
        options["virtual_hosted_style_request"] = style == "virtual" and "endpoint" not in options
    if "credential_provider" in options:
        return options
    profile, file = options.pop("profile", None), options.pop("credentials_file", None)
    config = options.pop("configpath", None)
    # botocore takes longer to start than all else before the first batch.
    if "access_key_id" in options and not options.get("skip_signature"):
        keys = (options.pop(name, None) for name in _KEYS)
        options["credential_provider"] = _Keys(*keys)
    has_files = profile or file or config or _aws_files()
    given = "credential_provider" in options or options.get("skip_signature")
    if not has_files and (given or os.environ.get("AWS_ACCESS_KEY_ID")):
        return options
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import Session

    try:
        session = Session(profile=profile)
        for name, value in {"credentials_file": file, "config_file": config}.items():
            if value:
                session.set_config_variable(name, value)
        found = {
            "region": os.environ.get("AWS_REGION") or session.get_config_variable("region"),
            "endpoint": os.environ.get("AWS_ENDPOINT_URL")
            or session.get_scoped_config().get("endpoint_url"),
        }
        if not given and (credentials := session.get_credentials()):
            options["credential_provider"] = _Keys(*credentials.get_frozen_credentials()[:3])
            given = True
    except (BotoCoreError, ClientError) as error:
        raise Failure(
            f"the AWS profile gives no credentials ({type(error).__name__}). Check its name, or "
            "sign in again.",
            status=401,
        ) from None
    return _present(found) | {"skip_signature": not given} | options


def _aws_files() -> bool:
    places = {"AWS_CONFIG_FILE": "config", "AWS_SHARED_CREDENTIALS_FILE": "credentials"}
    files = [Path(os.environ.get(v, f"~/.aws/{name}")).expanduser() for v, name in places.items()]
    return "AWS_PROFILE" in os.environ or any(f.is_file() and f.stat().st_size for f in files)


class _Keys:
    """Unlike keys among obstore's options, these are never mixed with the environment's token."""

    def __init__(self, key: Any, secret: Any, token: Any) -> None:
        if not secret:
            raise Failure("`storage_options` has a `key` and no `secret`.")
        self._keys = {"access_key_id": str(key), "secret_access_key": str(secret), "token": token}

    def __call__(self) -> dict[str, Any]:
        return self._keys | {"expires_at": None}


def _google(options: dict[str, Any]) -> dict[str, Any]:
    emulator = options.pop("endpoint", None) or os.environ.get("STORAGE_EMULATOR_HOST")
    if emulator:
        options["base_url"] = emulator if "://" in emulator else f"http://{emulator}"
    token = options.pop("token", None) or options.pop("credentials_file", None)
    if isinstance(token, Mapping):
        options["service_account_key"] = json.dumps(dict(token))
    elif token == "anon" or (emulator and not token and options.keys() == {"base_url"}):
        options["skip_signature"] = True
    elif token not in (None, "google_default", "cloud"):
        is_file = str(token).endswith(".json") or os.path.isfile(str(token))  # noqa: PTH113
        options["application_credentials" if is_file else "bearer_token"] = token
    return options


def _azure(options: dict[str, Any]) -> dict[str, Any]:
    text = options.pop("connection_string", None) or os.environ.get(
        "AZURE_STORAGE_CONNECTION_STRING", ""
    )
    fields = dict(field.partition("=")[::2] for field in text.split(";"))
    found = {
        "account_name": fields.get("AccountName") or os.environ.get("AZURE_STORAGE_ACCOUNT"),
        "account_key": fields.get("AccountKey") or os.environ.get("AZURE_STORAGE_KEY"),
        "sas_key": fields.get("SharedAccessSignature"),
        "endpoint": fields.get("BlobEndpoint"),
    }
    if options.keys() & {"account_key", "sas_key", "token", "client_secret", "credential_provider"}:
        found["account_key"] = found["sas_key"] = None
    return _present(found) | options


def _present(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


_CLOUDS = {"s3": ("S3Store", _s3), "gs": ("GCSStore", _google), "az": ("AzureStore", _azure)}
