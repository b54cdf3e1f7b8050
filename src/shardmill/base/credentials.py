"""Passwords and tokens in addresses and options: find them, and keep them out of messages."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from shardmill.base.errors import ShardmillError

VARIABLE = re.compile(r"(?<=[?&=])\$([A-Z_][A-Z0-9_]*)(?=&|$)")
"""In a download's query, a value that the environment supplies: `?token=$FEED_TOKEN`."""

# Spaces and quotes end an address, except within a password.
_SIGN_IN = r"""[^\s"'<>/:\[]*:(?!\s|\d+[\s"'.,:;)])[^\n/@]{1,200}@"""
_ADDRESS = re.compile(
    rf"""(?P<scheme>\b[a-zA-Z][\w+.-]{{0,30}})://(?P<rest>(?:{_SIGN_IN})?[^\s"'<>]+)"""
)
# A password may hold an unescaped `/`, `?` or `#`. What follows a host's colon is a port.
_USER = re.compile(r"[^/?#]*@|[^/?#:\[]*:(?!\d*(?:[/?#]|$)).*@")
_SECRET_NAME = re.compile(
    r"(token|secret|password|passwd|passphrase|pwd|signature|credentials?|auth|authorization|jwt"
    r"|hmac|(api|app|access|auth|private|subscription|rl)key|appid|sessionid"
    r"|(\b|_)(key|sig|pass|pw|sas))$",
    re.IGNORECASE,
)
_SECRET_OPTION = re.compile(r"connection_string|cookie|key_base64", re.IGNORECASE)
_NAMED = re.compile(r"(\w+ )?\$([A-Z_][A-Z0-9_]*)")
# Google's `token` may be a way to sign in, or a file's name.
_HARMLESS = re.compile(rf"{_NAMED.pattern}|anon|cloud|google_default|.*\.json|true|false|")
_KNOWN_TOKEN = re.compile(r"(hf_|gh[opsu]_|github_pat_|glpat-|eyJ)[\w.-]{16}")


def find_secret(text: str) -> tuple[int, str] | None:
    """The line number of the first address that holds a secret, and what kind of secret it is."""
    for match in _ADDRESS.finditer(text):
        if kind := _secret(match["scheme"].lower(), match["rest"].rstrip(",;)]}")):
            return text.count("\n", 0, match.start()) + 1, kind
    return None


def public(text: str) -> str:
    """The text, with each address in it stripped of its user, password and query."""

    def stripped(match: re.Match[str]) -> str:
        rest = match["rest"]
        if user := _USER.match(rest):
            rest = rest[user.end() :]
        return f"{match['scheme']}://" + re.sub(r"\?.*[^.,:;)]", "", rest)

    return _ADDRESS.sub(stripped, text)


def from_environment(option: Any) -> Any:
    """`storage_options`, with each value such as `$TOKEN` taken from the environment."""
    if isinstance(option, Mapping):
        return {name: from_environment(value) for name, value in option.items()}
    if not (isinstance(option, str) and (named := _NAMED.fullmatch(option))):
        return option
    if not os.environ.get(named[2]):
        raise ShardmillError(
            f"`storage_options` needs the environment variable {named[2]}. Set it."
        )
    return (named[1] or "") + os.environ[named[2]]


def secret_options(options: Any) -> Iterator[str]:
    """The names in `storage_options` whose secrets are written out."""
    for name, value in options.items() if isinstance(options, Mapping) else ():
        yield from secret_options(value)
        plain = str(name).replace("-", "_")
        is_secret = _SECRET_NAME.search(plain) or _SECRET_OPTION.search(plain)
        given = isinstance(value, str | int) and not isinstance(value, bool)
        if is_secret and given and not _HARMLESS.fullmatch(str(value)):
            yield str(name)


def _secret(scheme: str, rest: str) -> str | None:
    user = _USER.match(rest)
    # Over HTTP, a user's name with no password is how many services take a token.
    if user and (":" in user[0] or scheme.startswith("http")):
        return "a password"
    query = VARIABLE.sub("", rest.partition("#")[0]).partition("?")[2]
    for field in re.split("[&;]", query):
        name, _, value = field.partition("=")
        if (value and _SECRET_NAME.search(name)) or _KNOWN_TOKEN.match(value or name):
            return "a token"
    return None
