"""`params.yaml`: one section for each stage, one named entry for each thing to build."""

import re
from datetime import date
from importlib import import_module
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError

from shardmill.base.errors import ShardmillError, suggest
from shardmill.params.parsing import Place

SECTIONS = ("download", "tokenize", "materialize", "partition")

# DVC makes no stage of a numeric key and cannot look up one with `.` or `@`.
_NAME = re.compile(r"[^\W\d][\w-]{0,99}")

MOST_BYTES, MOST_VALUES = 1 << 20, 200_000

Params = dict[str, dict[str, Any]]
"""The entries of each section by name."""


def load(path: Path) -> Params:
    """Read and check the whole file."""
    document = read(path)
    _refuse_dates(Place(path, document), document)
    return {
        section: {
            name: parse_entry(section, raw, Place(path, document, (section, name)))
            for name, raw in entries.items()
        }
        for section, entries in sections(path, document).items()
    }


def parse_entry(section: str, raw: Any, place: Place) -> Any:
    """One entry, as the `Entry` of the section's module."""
    if not isinstance(raw, dict):
        raise place.error("An entry is a mapping of options, such as {key: value}.")
    return import_module(f"shardmill.params.{section}").parse_entry(raw, place)


def read(path: Path) -> Any:
    """The document with its line numbers and comments, parsed as DVC parses it (YAML 1.2)."""
    try:
        if path.stat().st_size > MOST_BYTES:
            raise _too_large(path)
        return _bounded(YAML().load(path.read_text(encoding="utf-8-sig")), path)
    except FileNotFoundError:
        raise ShardmillError(
            f"There is no {path.absolute()}. Go to a workspace, or make one with `shardmill init`."
        ) from None
    except UnicodeError as error:
        raise ShardmillError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except RecursionError:
        raise ShardmillError(f"{path} is nested too deeply. Entries need three levels.") from None
    except (YAMLError, ValueError) as error:
        problem = getattr(error, "problem", None) or error
        mark = getattr(error, "problem_mark", None)
        where = f", line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        raise ShardmillError(f"{path}{where}: this is not valid YAML: {problem}.") from error


def _bounded(document: Any, path: Path) -> Any:
    """Aliases can make a short file stand for any number of values."""
    waiting, visited = [document], 0
    while waiting:
        value, visited = waiting.pop(), visited + 1
        if isinstance(value, dict | list):
            waiting.extend(value.values() if isinstance(value, dict) else value)
        if visited + len(waiting) > MOST_VALUES:
            raise _too_large(path)
    return document


def _refuse_dates(top: Place, document: Any) -> None:
    """DVC fails on any value that YAML takes for a date."""
    waiting = [(top, document)]
    while waiting:
        place, value = waiting.pop()
        if isinstance(value, date):
            raise place.error(f'DVC takes a date only as text. Put it in quotes: "{value}".')
        if isinstance(value, dict | list):
            items = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += [(place / key, item) for key, item in items]


def _too_large(path: Path) -> ShardmillError:
    return ShardmillError(
        f"{path} may have 1 MiB and {MOST_VALUES:,} values, its aliases written out. Put row "
        "numbers in a file for the scheme `indices`, or use several workspaces."
    )


def sections(path: Path, document: Any) -> dict[str, dict[str, Any]]:
    """The raw entries by section, with their names checked.

    Other top-level keys are the user's own, unless they look like a misspelt section.
    """
    top = Place(path, document, ())
    if not isinstance(document, dict):
        raise top.error(f"The file must have the sections {', '.join(SECTIONS)}.")
    absent = [section for section in SECTIONS if section not in document]
    for key in document:
        if key not in SECTIONS and (hint := suggest(key, SECTIONS)).startswith("Did"):
            raise (top / key).error(f"There is no such section. {hint}")
    if absent:
        raise top.error(f"A section is missing. Add the line `{absent[0]}: {{}}`.")
    for section in SECTIONS:
        if not isinstance(document[section], dict):
            raise (top / section).error("A section maps names to entries; an empty one is `{}`.")
        folded: set[str] = set()
        for name in document[section]:
            if not isinstance(name, str) or not _NAME.fullmatch(name):
                raise (top / section / name).error(
                    "A name starts with a letter and has only letters, digits, `-` and `_`."
                )
            if name.casefold() in folded:
                raise (top / section / name).error("Two names differ only in case. Rename one.")
            folded.add(name.casefold())
    return {section: document[section] for section in SECTIONS}
