"""Checks of options and arguments, for training code, which has no pydantic to do them."""

from collections.abc import Iterable
from dataclasses import dataclass, fields
from numbers import Integral
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from shardmill.base.errors import ShardmillError, suggest

_KINDS = {bool: "true or false", str: "text", dict: "a mapping"}


def whole(name: str, value: Any, least: int | None, most: int | None = None) -> int:
    """`value` as a Python integer."""
    integer = type(value) is int or (isinstance(value, Integral) and not isinstance(value, bool))
    if integer and (least is None or value >= least) and (most is None or value <= most):
        return int(value)
    limit = "" if least is None else f" of at least {least}"
    limit = limit if most is None else f" from {least} to {most:,}"
    raise ShardmillError(f"{name} must be a whole number{limit}, and is {value!r:.60}.")


def one_of(name: str, value: Any, choices: Iterable[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ShardmillError(f"{name} cannot be {value!r:.60}. {suggest(value, choices)}")


@dataclass(frozen=True)
class Within:
    """In `Annotated`, the range of every number in a value."""

    least: Any
    most: Any = None


_NOT_NEGATIVE = Within(0)


class Checked:
    """A dataclass whose values must fit their annotations. Lists must not be empty."""

    def __post_init__(self: Any) -> None:
        for field in fields(self):
            if (value := getattr(self, field.name)) is not field.default:
                _check(f"`{field.name}`", value, field.type)


def _check(name: str, value: Any, kind: Any, within: Within = _NOT_NEGATIVE) -> None:
    outer, inner = get_origin(kind) or kind, get_args(kind)
    if outer is Annotated:
        _check(name, value, *inner)
    elif outer in (Union, UnionType):
        meant = [member for member in inner if (get_origin(member) or member) is type(value)]
        _check(name, value, (meant or inner)[0], within)
    elif outer is Literal:
        one_of(name, value, inner)
    elif outer is int:
        whole(name, value, within.least, within.most)
    elif outer is float:
        most = 1e15 if within.most is None else within.most
        if type(value) not in (int, float) or not within.least <= value <= most:
            limit = f"from {within.least:g} to {most:g}"
            raise ShardmillError(f"{name} must be a number {limit}, and is {value!r:.60}.")
    elif outer is list and not (value and isinstance(value, list)):
        raise ShardmillError(f"{name} must be a list that is not empty, and is {value!r:.60}.")
    elif outer in _KINDS and not isinstance(value, outer):
        raise ShardmillError(f"{name} must be {_KINDS[outer]}, and is {value!r:.60}.")
    elif outer in (list, dict):
        for item in value if outer is list else value.values():
            _check(name, item, inner[-1], within)
