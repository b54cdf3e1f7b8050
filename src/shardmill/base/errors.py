"""The errors that a user can cause."""

from collections.abc import Iterable
from difflib import get_close_matches
from importlib.util import find_spec


class ShardmillError(Exception):
    """Something that the user can put right. The message gives the place and the remedy."""


class UnknownName(ShardmillError, KeyError):
    """A look-up by a name that does not exist."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes.


class OutOfRange(ShardmillError, IndexError):
    """A look-up by a number past the end."""


def not_installed(purpose: str, module: str | None) -> ShardmillError:
    """The error for a library that a light install leaves out."""
    return ShardmillError(
        f"{purpose} needs {str(module).partition('.')[0]}, which is not installed. "
        "`pip install shardmill` adds every library that this installation lacks."
    )


def require(module: str, purpose: str) -> None:
    """Raise unless a library is installed. It is not imported."""
    if find_spec(module) is None:
        raise not_installed(purpose, module)


def suggest(name: object, choices: Iterable[object]) -> str:
    """A sentence that gives the choice nearest to `name`, or else lists the choices."""
    known = {str(choice).lower(): str(choice) for choice in choices}
    if near := get_close_matches(str(name).lower(), known, n=1):
        return f"Did you mean {known[near[0]]!r}?"
    listed = ", ".join(list(known.values())[:30]) + (", …" if len(known) > 30 else "")
    return f"Choose from: {listed}." if known else "There are none."


def unknown(kind: str, name: object, choices: Iterable[object]) -> UnknownName:
    """The error for a `kind` of thing that was asked for by a wrong name."""
    return UnknownName(f"There is no {kind} {name!r}. {suggest(name, choices)}")
