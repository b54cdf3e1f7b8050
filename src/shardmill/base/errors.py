"""The errors that a user can cause."""

from collections.abc import Iterable
from difflib import get_close_matches


class ShardmillError(Exception):
    """Something that the user can put right. The message gives the place and the remedy."""


class UnknownName(ShardmillError, KeyError):
    """A look-up by a name that does not exist."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes.


class OutOfRange(ShardmillError, IndexError):
    """A look-up by a number past the end."""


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
