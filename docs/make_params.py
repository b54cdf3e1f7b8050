"""Write `params.md` from the option classes: `python docs/make_params.py`."""

import ast
import inspect
import json
from collections.abc import Iterator
from dataclasses import MISSING, Field, fields, is_dataclass
from itertools import pairwise
from pathlib import Path
from textwrap import dedent
from typing import Any, Literal, get_args, get_origin

from pydantic import ByteSize

from shardmill.catalog import synthetic
from shardmill.ingest.holdout import Holdout
from shardmill.loading.settings import Settings
from shardmill.params import download, materialize, partition
from shardmill.partitioning.options import Common
from shardmill.partitioning.schemes import SCHEMES, scheme_module
from shardmill.readers import READERS, own, reader
from shardmill.text.options import Embed, Fitted, Pretrained, Tokenizing

PAGE = Path(__file__).with_name("params.md")

HEAD = """# Every option

`params.yaml` has the sections `download`, `tokenize`, `materialize` and `partition`, each with
named entries; an empty section is `{}`. An entry takes the options of its section and those of its
reader or scheme. The file is UTF-8 and YAML 1.2, of at most 1 MiB and 200,000 values. A name starts
with a letter and has only letters, digits, `-` and `_`.

`python docs/make_params.py` writes this page from the code, and a test keeps the two equal.
"""


def page() -> str:
    readers = {name: reader(name).Options for name in READERS}
    readers["your own"] = own.Options
    schemes = {name: scheme_module(name).Options for name in SCHEMES}
    vocabularies = [Pretrained, Embed, Fitted]
    parts = [
        HEAD,
        "## download\n",
        *map(_table, [download.FromUrl, download.FromStore, download.FromCatalog]),
        *map(_table, [synthetic.Options, download.Limits]),
        "## tokenize and materialize\n",
        *map(_table, [materialize.Reading, Holdout]),
        "## tokenize\n",
        *map(_table, [Tokenizing, *vocabularies]),
        "## materialize\n",
        _table(materialize.Storage),
        "## partition\n",
        *map(_table, [partition.Subject, Common]),
        "## Readers\n",
        *_family(readers),
        "## Schemes\n",
        *_family(schemes),
        "## Loader options\n",
        _table(Settings),
    ]
    return "\n".join(parts)


def _family(members: dict[str, type]) -> Iterator[str]:
    """Each member's options. Those that several inherit stand once, at the end."""
    users: dict[type, list[str]] = {}
    for name, options in members.items():
        for base in _bases(options):
            users.setdefault(base, []).append(name)
    shared = [base for base, names in users.items() if len(names) > 1 and _described(base)]
    for name, options in members.items():
        yield f"### {name}\n"
        inherited = [base for base in _bases(options) if base in shared]
        names = {key for base in inherited for key in _described(base)} - {*_described(options)}
        yield _table(options, [field for field in fields(options) if field.name not in names])
        if names:
            listed = ", ".join(
                f"`{field.name}`" for field in fields(options) if field.name in names
            )
            yield f"Also, as described below: {listed}.\n"
    for base in shared:
        yield f"### Shared by {', '.join(users[base])}\n"
        yield _table(base, [field for field in fields(base) if field.name in _described(base)])


def _table(options: type, chosen: list[Field[Any]] | None = None) -> str:
    meanings: dict[str, str] = {}
    for base in reversed(_bases(options)):
        meanings |= _described(base)
    rows = [
        f"| `{field.name}` | {_default(field)} | {_meaning(field, meanings[field.name])} |\n"
        for field in (fields(options) if chosen is None else chosen)
    ]
    about = ast.get_docstring(_tree(options))
    head = "| option | default | meaning |\n| --- | --- | --- |\n" if rows else ""
    return "\n".join(filter(None, [about and f"{about}\n", head + "".join(rows)]))


def _bases(options: type) -> list[type]:
    return [base for base in options.__mro__ if is_dataclass(base)]


def _tree(options: type) -> Any:
    return ast.parse(dedent(inspect.getsource(options))).body[0]


def _described(options: type) -> dict[str, str]:
    return {
        field.target.id: " ".join(text.value.value.split())
        for field, text in pairwise(_tree(options).body)
        if isinstance(field, ast.AnnAssign) and isinstance(text, ast.Expr)
    }


def _default(field: Field[Any]) -> str:
    if field.default is field.default_factory is MISSING:
        return "required"
    if isinstance(field.default, ByteSize):
        return f"`{field.default.human_readable().replace('.0', '')}`"
    if field.default in (None, MISSING, ()):
        return ""
    return f"`{json.dumps(field.default, ensure_ascii=False).strip(chr(34))}`"


def _meaning(field: Field[Any], text: str) -> str:
    if any(f"`{choice}`" not in text for choice in _choices(field.type)):
        text += f" Choices: {', '.join(f'`{choice}`' for choice in _choices(field.type))}."
    return text.replace("|", "\\|")


def _choices(kind: Any) -> list[Any]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [choice for part in get_args(kind) for choice in _choices(part)]


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
