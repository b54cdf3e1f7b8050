"""Keep passwords and tokens out of the files that publishing commits."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from shardmill import params
from shardmill.base.credentials import find_secret, secret_options
from shardmill.base.errors import ShardmillError
from shardmill.tasks.layout import PARAMS
from shardmill.workspace.layout import LOCK

_CONFIG = ".dvc/config"
# A line that is commented out is committed all the same.
_CONFIG_SECRET = re.compile(
    r"""^[\s#"']*(?!ask_)(\w*(?:password|passphrase|secret|secret_access_key|token|account_key"""
    r"""|connection_string|sse_customer_key))["']?[ \t]*=[ \t]*(?!""|'')\S""",
    re.IGNORECASE,
)
_OWN_SECRET = re.compile(
    r"(password|passwd|passphrase|secret|(api|access|secret|private)_?key"
    r"|(^|(api|access|auth|bearer|hf|hub|github|session)_?)token)$",
    re.IGNORECASE,
)
_LOCAL = (
    "and set it with `dvc config --local` or `dvc remote modify --local`, which write to "
    ".dvc/config.local"
)
_BY_NAME = (
    "Put it in an environment variable, name that in params.yaml, as in `secret: $LAB_KEY`, "
    "and build the entry again"
)
_ELSEWHERE = (
    "Put a password in ~/.netrc. Put a token in an environment variable, and name that in a "
    "download's address, as in `?token=$FEED_TOKEN`"
)


def refuse_secrets(root: Path, files: Iterable[str]) -> None:
    """Raise if one of these text files holds a secret. The message does not repeat it."""
    for file in files:
        if not (root / file).is_file():
            continue
        text = (root / file).read_text(errors="replace")
        if found := find_secret(text):
            remedy = f"Delete it there, {_LOCAL}" if file == _CONFIG else _ELSEWHERE
            raise _refusal(file, f"an address with {found[1]}, in line {found[0]}", remedy)
        if file in (PARAMS, LOCK) and "storage_options" in text:
            tree = YAML(typ="safe").load(text) if file == LOCK else params.read(root / file)
            if name := next(_in_storage_options(tree), None):
                raise _refusal(file, f"`{name}` in `storage_options`", _BY_NAME)
        if file == _CONFIG:
            for line in text.splitlines():
                if option := _CONFIG_SECRET.match(line):
                    raise _refusal(file, f"`{option[1]}`", f"Delete that line, {_LOCAL}")
        elif file == PARAMS:
            document = params.read(root / PARAMS)
            own = {key: value for key, value in document.items() if key not in params.SECTIONS}
            if key := next(_secret_keys(own), None):
                raise _refusal(file, f"`{key}`", "Keep it in an environment variable")


def _in_storage_options(node: Any) -> Iterator[str]:
    for key, value in node.items() if isinstance(node, dict) else ():
        yield from secret_options(value) if key == "storage_options" else _in_storage_options(value)


def _secret_keys(node: Any) -> Iterator[str]:
    if isinstance(node, dict):
        for key, value in node.items():
            given = isinstance(value, str) and value and not value.startswith("$")
            if given and _OWN_SECRET.search(str(key).replace("-", "_")):
                yield key
            yield from _secret_keys(value)
    elif isinstance(node, list):
        for value in node:
            yield from _secret_keys(value)


def _refusal(file: str, what: str, remedy: str) -> ShardmillError:
    return ShardmillError(
        f"Nothing was published, because that commits {file}, which holds {what}. {remedy}."
    )
