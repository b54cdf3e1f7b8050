"""JSON Lines, and JSON arrays of objects, a block at a time."""

import io
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import chain
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import to_arrow
from shardmill.readers.stretches import (
    MOST_RECORD_BYTES,
    Bytes,
    Cuts,
    Part,
    count_lines,
    mapped,
    stretches,
)
from shardmill.readers.tables.blocks import Blocks, open_blocks
from shardmill.readers.tables.cells import Cells, folded, texts, typed_cells
from shardmill.readers.tables.layout import Needs
from shardmill.readers.tables.lines import BLOCK, MOST_ROW_CHARACTERS

MOST_DEPTH = 32
MOST_KEYS = 2_000

_ARRAY = re.compile(r'\s*(\{\s*"[^"]{0,100}"\s*:\s*)?\[(?(1)(?=\s*\{))')
_BETWEEN = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder()
# Nowhere but between two rows can an object follow another with no comma.
_BORDER = re.compile(rb"\}\s*\n(?=[ \t]*\{)")
_TOP_BYTES = 1 << 15
_SCALARS = {
    frozenset[type](): pa.null(),
    frozenset([str]): pa.string(),
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
}


def read_json(
    part: Part, needs: Needs, encoding: str, mapper: Callable[..., Any]
) -> Iterator[Cells]:
    """Objects one after another or in an array, or a file's one object that holds a table."""
    file = part.name
    if not part.stretch:
        with part.text(encoding) as stream:
            text = stream.read(min(BLOCK, _TOP_BYTES))
            opening = _ARRAY.match(text)
            named = re.search(r"\.(jsonl|ndjson)", file.lower())
            in_lines = named or re.match(r".*\}\s*\n\{", text)
            if not in_lines and not opening and text.lstrip().startswith("{"):
                text += stream.read(MOST_ROW_CHARACTERS)
                if rows := _table_in(text, needs.names):
                    yield _cells(rows, file, list(range(1, len(rows) + 1)), needs)
                    return
                if len(text) > MOST_ROW_CHARACTERS and not _BORDER.search(text.encode()):
                    raise _too_large(file, 1)
            if opening and not (in_lines and opening[1]):
                line, closing = 1 + opening[0].count("\n"), "]}" if opening[1] else "]"
                text = text[opening.end() :] + stream.read(BLOCK)
                yield from _objects(text, stream, file, line, closing, needs)
                return
    with open_blocks(part, encoding) as blocks:
        found = _blocks(blocks, file, part.stretch.line if part.stretch else 1)
        for cells in mapper(lambda block: _lines(block[0], block[1], file, needs), found):
            yield from cells


def _blocks(blocks: Blocks, file: str, line: int) -> Iterator[tuple[bytes, int]]:
    """Runs of whole rows, each with its first line."""
    while True:
        data, last = blocks.ahead(BLOCK + _TOP_BYTES)
        while not (border := _BORDER.search(data, BLOCK)) and not last:
            if len(data) > BLOCK + MOST_ROW_CHARACTERS:
                raise _too_large(file, line)
            data, last = blocks.ahead(2 * len(data))
        yield (block := bytes(data[: border.end()] if border else data)), line
        if not border:
            return
        blocks.position, line = blocks.position + len(block), line + count_lines(block)


def cut_json(part: Part, encoding: str, unit_size: int) -> Cuts:
    """The stretches of a file whose rows follow one another. An array has none."""
    data = mapped(part.path, encoding)
    if data is None or not (top := re.match(rb"(\xef\xbb\xbf)?\s*\{\s*\"", data)):
        return []
    cuts = stretches(data, unit_size, _record_end, max(top.end(1), 0))
    return cuts if len(cuts) > 1 else []


def _record_end(data: Bytes, start: int, at: int) -> int | None:
    found = _BORDER.search(data, at, at + MOST_RECORD_BYTES)
    return found.end() if found else None


def _lines(data: bytes, line: int, file: str, needs: Needs) -> list[Cells]:
    if (table := _typed(data, needs)) is not None:
        return [typed_cells(table, file, np.arange(line, line + len(table)))]
    text = data.decode().replace("\r\n", "\n").replace("\r", "\n")
    return list(_objects(text, io.StringIO(), file, line, "", needs))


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


def _typed(data: bytes, needs: Needs) -> pa.Table | None:
    """Lines that all fit the types of the first. Left to itself, Arrow turns text into dates."""
    codes = np.frombuffer(data, np.uint8)
    starts = np.concatenate([[0], np.flatnonzero(codes[:-1] == ord("\n")) + 1])
    if (codes[starts] != ord("{")).any():  # Arrow ends the process on a line that is just `null`.
        return None
    if needs.chats and b'"tool_calls"' in data:
        return None
    with suppress(ValueError, KeyError, RecursionError, pa.ArrowException):
        count = min(50, int(starts.searchsorted(_TOP_BYTES)))
        top = data[: starts[count]] if count < len(starts) else data
        fields = list(_kind([json.loads(line) for line in top.splitlines()], 1, set()))
        wanted = set(map(folded, needs.names))
        picked = [field for field in fields if folded(field.name) in wanted]
        # Arrow would also ignore a message's key that the first lines lack, such as `weight`.
        only = needs.only and len(picked) >= len(wanted) and not needs.chats
        table = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_json.ParseOptions(
                explicit_schema=pa.schema(picked if only else fields),
                unexpected_field_behavior="ignore" if only else "error",
            ),
        )
        table.validate(full=True)
        return table if len(table) == len(starts) else None
    return None


def _kind(values: list[Any], depth: int, keys: set[str]) -> pa.DataType:
    """The type of all `values`. `keys` gathers those of their objects."""
    values = [value for value in values if value is not None]
    kinds = frozenset(map(type, values))
    if kinds not in ({dict}, {list}):
        return _SCALARS[kinds]
    items = list(chain.from_iterable(values))
    keys.update(items if kinds == {dict} else ())
    if depth > MOST_DEPTH or len(keys) > MOST_KEYS:
        raise ValueError("past a limit")
    if kinds == {list}:
        return pa.list_(_kind(items, depth + 1, keys))
    columns = {key: [value.get(key) for value in values] for key in dict.fromkeys(items)}
    return pa.struct([(key, _kind(column, depth + 1, keys)) for key, column in columns.items()])


def _objects(
    text: str, stream: TextIO, file: str, line: int, closing: str, needs: Needs
) -> Iterator[Cells]:
    """The objects up to `closing`, or with none to the end of `text`."""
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
                raise _too_large(file, line) from None
            if not cut or not (more := stream.read(max(BLOCK, len(text) - at))):
                line += text.count("\n", at, fault)
                raise ShardmillError(
                    f"{file}, line {line} is not valid JSON: {getattr(error, 'msg', error)}, near "
                    f"{text[max(at, fault - 20) : fault + 20]!r}. Correct the line."
                ) from None
            if rows:
                yield _cells(rows, file, lines, needs)
            text = text[at:] + more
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
        yield _cells(rows, file, lines, needs)


def _cells(rows: list[dict[str, Any]], file: str, lines: list[int], needs: Needs) -> Cells:
    columns: dict[str, pa.Array] = {}
    chats = set(map(folded, needs.chats))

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
                continue
            if chats and folded(prefix + key) in chats:
                _spell_calls(values)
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


def _spell_calls(chats: list[Any]) -> None:
    """Make tool calls JSON text. Arrow would give all arguments one order, and turn 1 into 1.0."""
    for message in chain.from_iterable(chat for chat in chats if isinstance(chat, list)):
        if isinstance(message, dict) and isinstance(message.get("tool_calls"), list):
            message["tool_calls"] = json.dumps(message["tool_calls"], ensure_ascii=False)


def _array(values: list[Any], kinds: set[type]) -> pa.Array:
    if len(kinds) <= 1 or kinds == {int, float}:
        with suppress(pa.ArrowException, OverflowError):
            return to_arrow(values)
    return texts(values)


def _depth(value: Any) -> int:
    level, depth = [value], 0
    while level := [item for item in level if isinstance(item, dict | list)]:
        level = [x for item in level for x in (item.values() if isinstance(item, dict) else item)]
        depth += 1
    return depth


def _too_deep(file: str, line: int) -> ShardmillError:
    return ShardmillError(f"{file}, line {line} is nested over {MOST_DEPTH} deep. Flatten it.")


def _too_large(file: str, line: int) -> ShardmillError:
    return ShardmillError(
        f"{file}, line {line} starts a row of over {MOST_ROW_CHARACTERS:,} characters. "
        "Save the table as JSON Lines, with an object for each row."
    )
