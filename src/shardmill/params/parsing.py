"""Turn an entry's options into dataclasses, with errors that give the place."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError
from ruamel.yaml import CommentedMap

from shardmill.base.errors import ShardmillError, suggest


@dataclass(frozen=True)
class Place:
    """A position in a YAML document, or among the arguments of a call."""

    file: Path | str
    document: Any = None
    keys: tuple[Any, ...] = ()

    def __truediv__(self, key: Any) -> "Place":
        return Place(self.file, self.document, (*self.keys, key))

    def error(self, message: str) -> ShardmillError:
        node: Any = self.document
        line = ""
        for key in self.keys:
            if not isinstance(node, dict) or key not in node:
                break
            if isinstance(node, CommentedMap) and key in (node.lc.data or ()):
                line = f", line {node.lc.key(key)[0] + 1}"
            node = node[key]
        path = f", {'.'.join(map(str, self.keys))}" if self.keys else ""
        return ShardmillError(f"{self.file}{line}{path}: {message}")


def choice(raw: Mapping[str, Any], key: str, names: Collection[str], place: Place) -> str:
    """The value of the option that decides which other options an entry has."""
    if key not in raw:
        near = [other for other in raw if suggest(other, [key]).startswith("Did")]
        if near:
            raise (place / near[0]).error(f"There is no such option. Did you mean {key!r}?")
        raise place.error(f"Add `{key}`, one of: {', '.join(names)}.")
    if not isinstance(raw[key], str) or raw[key] not in names:
        raise (place / key).error(f"There is no {key} {raw[key]!r}. {suggest(raw[key], names)}")
    return str(raw[key])


def parse(raw: Mapping[str, Any], place: Place, *kinds: type) -> list[Any]:
    """One instance of each dataclass, from a flat mapping of all their options.

    An option goes to every dataclass that has it. A `ShardmillError` from `__post_init__` gains
    the place.
    """
    known = [field.name for kind in kinds for field in fields(kind)]
    for key in raw:
        if key not in known:
            raise (place / key).error(f"There is no such option. {suggest(key, known)}")
    made = []
    for kind in kinds:
        options = {
            field.name: plain(raw[field.name]) for field in fields(kind) if field.name in raw
        }
        try:
            made.append(_adapter(kind).validate_python([options])[0])
        except ValidationError as error:
            raise _explain(error, kind, options, place) from None
        except ShardmillError as error:
            raise place.error(str(error)) from None
    return made


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    # A dataclass takes its settings from the type around it.
    return TypeAdapter(tuple[kind], config=ConfigDict(extra="forbid", allow_inf_nan=False))


def plain(value: Any) -> Any:
    """YAML's subclasses of the basic types, as the types themselves."""
    if isinstance(value, Mapping):
        return {plain(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Path):
        return str(value)
    return next((kind(value) for kind in (bool, int, float, str) if isinstance(value, kind)), value)


def _explain(error: ValidationError, kind: type, options: Any, place: Place) -> ShardmillError:
    # A union reports a fault for each of its members: the deepest is the one that the user meant.
    fault = max(
        error.errors(), key=lambda fault: ("unexpected" in fault["type"], len(fault["loc"]))
    )
    first = fault["loc"][1] if len(fault["loc"]) > 1 else ""
    for key in fault["loc"][1:]:
        if isinstance(options, dict) and key in options:
            place, options = place / key, options[key]
    if fault["type"] == "missing":
        return place.error(f"Add the option `{fault['loc'][-1]}`.")
    within = list(_types_in(get_type_hints(kind).get(str(first))))
    if "unexpected" in fault["type"]:
        names = [field.name for inner in within if is_dataclass(inner) for field in fields(inner)]
        return place.error(f"There is no such option. {suggest(fault['loc'][-1], names)}")
    values = [
        value for inner in within if get_origin(inner) is Literal for value in get_args(inner)
    ]
    if fault["type"] == "literal_error":
        return place.error(f"{fault['input']!r} is not valid. {suggest(fault['input'], values)}")
    return place.error(f"{fault['input']!r} is not valid. {fault['msg']}.")


def _types_in(hint: Any) -> Iterator[Any]:
    yield hint
    if get_origin(hint) is not Literal:
        for inner in get_type_hints(hint).values() if is_dataclass(hint) else get_args(hint):
            yield from _types_in(inner)
