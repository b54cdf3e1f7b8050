"""JSON Lines, and JSON arrays of objects, a block at a time."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from shardmill.base.errors import ShardmillError
from shardmill.readers.tables.cells import Cells, folded, texts, typed_cells
from shardmill.readers.tables.layout import Needs
from shardmill.readers.tables.lines import BLOCK, MOST_ROW_CHARACTERS, read_line
from shardmill.readers.text_files import open_text

MOST_DEPTH = 32
MOST_KEYS = 2_000

_ARRAY = re.compile(r'\s*(\{\s*"[^"]{0,100}"\s*:\s*)?\[(?(1)(?=\s*\{))')
_BETWEEN = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder()


def read_json(path: Path, file: str, needs: Needs, encoding: str) -> Iterator[Cells]:
    """Objects one after another or in an array, or a file's one object that holds a table."""
    with open_text(path, encoding=encoding) as stream:
        text = stream.read(BLOCK)
        opening = _ARRAY.match(text)
        in_lines = re.search(r"\.(jsonl|ndjson)", file.lower()) or re.match(r".*\}\s*\n\{", text)
        if not in_lines and not opening and text.lstrip().startswith("{"):
            text += stream.read(MOST_ROW_CHARACTERS)
            if rows := _table_in(text, needs.names):
                yield _cells(rows, file, list(range(1, len(rows) + 1)))
                return
        if opening and not (in_lines and opening[1]):
            line, closing = 1 + opening[0].count("\n"), "]}" if opening[1] else "]"
            yield from _objects(text[opening.end() :], stream, file, line, closing)
            return
        line = 1
        while text := text + read_line(stream, file):
            lines = text.count("\n") + (not text.endswith("\n"))
            if (table := _typed(text, needs)) is not None and len(table) == lines:
                yield typed_cells(table, file, np.arange(line, line + lines))
                line += lines
            else:
                line = yield from _objects(text, stream, file, line, "")
            text = stream.read(BLOCK)


def _table_in(text: str, wanted: Sequence[str]) -> list[dict[str, Any]]:
    """The rows of an object with one list of them, or with a list or a mapping for each column."""
    try:
        whole = json.loads(text)
    except (ValueError, RecursionError):  # Read as rows, it will fail at its line.
        return []
    parts = list(whole.values())
    lists = [x for x in parts if isinstance(x, list) and x and all(type(y) is dict for y in x)]
    if len(lists) == 1 and not {folded(x) for x in wanted} & set(map(folded, whole)):
        return lists[0]
    if all(isinstance(x, dict) and x.keys() == parts[0].keys() for x in parts):  # From pandas.
        parts = [[x[key] for key in parts[0]] if all(map(str.isdecimal, x)) else x for x in parts]
    if all(isinstance(x, list) and len(x) == len(parts[0]) for x in parts):
        return [dict(zip(whole, row, strict=True)) for row in zip(*parts, strict=True)]
    return []


def _typed(text: str, needs: Needs) -> pa.Table | None:
    """Lines that all fit the types of the first. Left to itself, Arrow turns text into dates."""
    # Arrow ends the process on a line that is just `null`.
    if not text.startswith("{") or re.search(r"\n[^{]", text):
        return None
    with suppress(ValueError, TypeError, OverflowError, RecursionError, pa.ArrowException):
        top = text.split("\n", 50)[:50]
        rows = [json.loads(line) for line in top if line]
        keys = set(re.findall(r'(?<=")[^"]*+(?="\s*:)', "".join(top)))
        if len(keys) > MOST_KEYS or _depth(rows) > MOST_DEPTH + 1:
            return None
        fields, wanted = list(pa.array(rows).type), set(map(folded, needs.names))
        picked = [field for field in fields if folded(field.name) in wanted]
        only, data = needs.only and len(picked) >= len(wanted), text.encode()
        table = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_json.ParseOptions(
                explicit_schema=pa.schema(picked if only else fields),
                unexpected_field_behavior="ignore" if only else "error",
            ),
        )
        table.validate(full=True)
        return table
    return None


def _objects(text: str, stream: TextIO, file: str, line: int, closing: str) -> Any:
    """Yield the objects up to `closing`, or with none to the end of `text`. Returns the line."""
    rows: list[dict[str, Any]] = []
    lines: list[int] = []
    at = counted = 0
    while True:
        at = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, at), at
        if text.startswith("]", at) and closing:
            if re.sub(r"\s", "", text[at:] + stream.read(BLOCK)) != closing:
                raise ShardmillError(
                    f"{file}, line {line}: more follows the array of rows. Save the rows alone."
                )
            break
        if at == len(text) and not closing:
            break
        try:
            row, at = _DECODER.raw_decode(text, at)
        except RecursionError:
            raise _too_deep(file, line) from None
        except ValueError as error:
            fault = getattr(error, "pos", at)
            if (cut := text.find("\n", fault) < 0) and len(text) - at >= MOST_ROW_CHARACTERS:
                raise ShardmillError(
                    f"{file}, line {line} starts a row of over {MOST_ROW_CHARACTERS:,} characters. "
                    "Save the table as JSON Lines, with an object for each row."
                ) from None
            if not cut or not (more := stream.read(max(BLOCK, len(text) - at))):
                line += text.count("\n", at, fault)
                raise ShardmillError(
                    f"{file}, line {line} is not valid JSON: {getattr(error, 'msg', error)}, near "
                    f"{text[max(at, fault - 20) : fault + 20]!r}. Correct the line."
                ) from None
            if rows:
                yield _cells(rows, file, lines)
            text = text[at:] + more + ("" if closing else read_line(stream, file))
            rows, lines, at, counted = [], [], 0, 0
            continue
        if not isinstance(row, dict):
            raise ShardmillError(
                f"{file}, line {line} holds {json.dumps(row)[:40]}. Each row must be an object, "
                'such as {"text": "…"}.'
            )
        rows.append(row)
        lines.append(line)
    if rows:
        yield _cells(rows, file, lines)
    return line


def _cells(rows: list[dict[str, Any]], file: str, lines: list[int]) -> Cells:
    columns: dict[str, pa.Array] = {}

    def add(objects: Sequence[dict[str, Any]], prefix: str, depth: int) -> None:
        keys = dict.fromkeys(chain.from_iterable(objects))
        if len(columns) + len(keys) > MOST_KEYS:
            raise ShardmillError(
                f"{file} has over {MOST_KEYS:,} different keys from line {lines[0]} on. Each row "
                "must be an object with the columns' names as its keys."
            )
        for key in keys:
            values = [row.get(key) for row in objects]
            kinds = set(map(type, values)) - {type(None)}
            if kinds & {dict, list}:
                for value, line in zip(values, lines, strict=True):
                    if _depth(value) + depth > MOST_DEPTH:
                        raise _too_deep(file, line)
            if kinds == {dict}:
                add([value or {} for value in values], f"{prefix}{key}.", depth + 1)
            else:
                columns[prefix + key] = _array(values, kinds)

    try:
        add(rows, "", 1)
        return typed_cells(pa.table(columns), file, np.array(lines, np.int64))
    except UnicodeError:
        broken = (re.search("[\ud800-\udfff]", json.dumps(x, ensure_ascii=False)) for x in rows)
        line = next(line for line, found in zip(lines, broken, strict=True) if found)
        raise ShardmillError(
            f"{file}, line {line} has half of a surrogate pair, which is not text. Remove it."
        ) from None


def _array(values: list[Any], kinds: set[type]) -> pa.Array:
    if len(kinds) <= 1 or kinds == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    return texts(values)


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level := [item for item in level if isinstance(item, dict | list)]:
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
        depth += 1
    return depth


def _too_deep(file: str, line: int) -> ShardmillError:
    return ShardmillError(f"{file}, line {line} is nested over {MOST_DEPTH} deep. Flatten it.")
