"""Cells that a tokenizer takes in the place of plain text: chats, and ids that were made elsewhere.

A chat becomes the JSON text of its messages, spelt as transformers' templates want them.
"""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from shardmill.base.errors import ShardmillError
from shardmill.ingest.arrow import is_ragged, is_text, to_arrow
from shardmill.readers.tables.cells import Cells, Column, as_text, folded, holds_numbers, matches

USER, ASSISTANT = "user", "assistant"
_ROLES = {
    **dict.fromkeys([USER, "human", "prompter"], USER),
    **dict.fromkeys([ASSISTANT, "gpt", "chatgpt", "bot", "model", "bing", "bard"], ASSISTANT),
    **{role: role for role in ("system", "developer", "tool", "function", "ipython")},
}
_NUMBERS = r"\[[\d\s,.-]*\]"

Message = dict[str, Any]


def chat_ends(head: Cells, columns: list[Column]) -> list[Column]:
    """The columns that end a chat: one, or the two of a preference pair. One before is a prompt."""
    if len(columns) == 2:
        first, second = map(head.name, columns)
        chats = (_messages(head, first, n, x, USER) for n, x in enumerate(head[first].to_pylist()))
        if next((chat[-1]["role"] for chat in chats if chat), USER) == ASSISTANT:
            return columns
        if folded(second) == "rejected":
            raise ShardmillError(
                f"{head.place(0)} has no chat that ends with the assistant in {first!r}. Give it "
                f"lists of messages, or name a prompt too: `chat: [PROMPT, {first}, {second}]`."
            )
    return columns[1:] or columns


def chats(cells: Cells, end: Column, prompt: Column | None = None) -> pa.Array:
    """The whole chats of one of `chat_ends`."""

    def read(column: Column, role: str | None) -> list[list[Message]]:
        array, name = cells[column], cells.name(column)
        values = enumerate((as_text(array) if holds_numbers(array.type) else array).to_pylist())
        return [_messages(cells, name, row, value, role) for row, value in values]

    rows = read(end, None if prompt is None else ASSISTANT)
    if prompt is not None:
        rows = list(map(_joined, read(prompt, USER), rows))
    return to_arrow([json.dumps(row, ensure_ascii=False, default=str) for row in rows])


def _joined(prompt: list[Message], rest: list[Message]) -> list[Message]:
    if rest and rest[0]["role"] != ASSISTANT and rest[-1]["role"] == ASSISTANT:
        said = [message.get("content") for message in rest]
        if all(message.get("content") in said for message in prompt):
            # Many sets repeat the prompt in the answer's column, with its earlier answers.
            answers = [n for n, message in enumerate(rest[:-1]) if message["role"] == ASSISTANT]
            earlier = answers[: sum(message["role"] == ASSISTANT for message in prompt)]
            return [m | {"weight": 0} if n in earlier else m for n, m in enumerate(rest)]
    return [m | {"weight": 0} if m["role"] == ASSISTANT else m for m in prompt] + rest


def _messages(cells: Cells, name: str, row: int, value: Any, role: str | None) -> list[Message]:
    """A cell's messages. Plain text is one message of `role`, where there is one."""

    def refusal(fault: str) -> ShardmillError:
        return ShardmillError(f"{cells.place(row)} has {fault}")

    if isinstance(value, str) and value.lstrip().startswith("["):
        with suppress(ValueError, RecursionError):  # A CSV file holds a list as JSON.
            parsed = json.loads(value)
            if _are_messages(parsed, may_be_text=role is not None):
                json.dumps(parsed, ensure_ascii=False).encode()  # Half a surrogate pair is no text.
                value = parsed
    if role and isinstance(value, str | int | float):
        return [{"role": role, "content": str(value)}]
    if not isinstance(value, list) or not all(isinstance(message, dict) for message in value):
        raise refusal(
            f'no messages in {name!r}. Give it a list such as [{{"role": "user", "content": '
            '"Hi"}, …], or name two columns of text: `chat: [PROMPT, COMPLETION]`.'
        )
    messages = []
    for given in map(_present, value):
        speaker = given.pop("role", None) or given.pop("from", None)
        if (known := _ROLES.get(str(speaker).strip().lower())) is None:
            raise refusal(
                f"a message with the role {speaker!r} in {name!r}. Give it the `role` system, "
                "user, assistant or tool."
            )
        if isinstance(given.get("tool_calls"), str):
            with suppress(ValueError, RecursionError):
                calls = _present(json.loads(given["tool_calls"]))
                json.dumps(calls, ensure_ascii=False).encode()
                given["tool_calls"] = calls
        content = given.pop("content") if "content" in given else given.pop("value", None)
        if isinstance(content, list):
            with suppress(KeyError, TypeError):
                content = "".join(part["text"] for part in content)
        if not isinstance(content, str) and not (content is None and given.get("tool_calls")):
            raise refusal(f"a message with no text in {name!r}. Give it text as its `content`.")
        messages.append({"role": known, "content": content or "", **dict(sorted(given.items()))})
    return messages


def _are_messages(parsed: list[Any], may_be_text: bool) -> bool:
    """An answer such as `[{"from": "Paris", "to": "Rome"}]` is text that the model is to write."""
    if not parsed or not all(isinstance(m, dict) and {"role", "from"} & set(m) for m in parsed):
        return False
    return not may_be_text or any(
        str(m.get("role") or m.get("from")).strip().lower() in _ROLES
        and {"content", "value", "tool_calls"} & set(m)
        for m in parsed
    )


def _present(value: Any) -> Any:
    """Arrow gives each object the keys of all the others, as nulls."""
    if isinstance(value, dict):
        return {key: _present(item) for key, item in value.items() if item is not None}
    return list(map(_present, value)) if isinstance(value, list) else value


def holds_ids(head: Cells, column: Column) -> bool:
    """Whether a column has lists of numbers, as such or as a CSV file spells them."""
    top = as_text(_counted(head, column)[:200]).drop_null()
    return bool(matches(top, _NUMBERS).all() and matches(top, r"(?s).*\d.*").any())


def ids(cells: Cells, column: Column) -> pa.Array:
    """A column that `holds_ids`, as lists of int64."""
    array = _counted(cells, column)
    fault = (
        f"has no list of whole numbers in {cells.name(column)!r}. Give it one, or remove the row."
    )
    typed = is_ragged(array.type) and pa.types.is_integer(array.type.value_type)
    if typed and not array.null_count and not array.flatten().null_count:
        return array.cast(pa.list_(pa.int64()))
    array = array if is_text(array.type) else as_text(array)
    number = r"-?\d{1,18}(?:\.0)?"  # One real number in a block makes all the others real.
    whole = rf"\[\s*(?:{number}(?:[\s,]+{number})*)?\s*\]"
    cells.refuse(~matches(array.fill_null(""), whole), fault)
    rows = [re.findall(r"(-?\d+)(?:\.0)?", text) for text in array.to_pylist()]
    return pa.array([np.array(row, np.int64) for row in rows], pa.list_(pa.int64()))


def _counted(cells: Cells, column: Column) -> pa.Array:
    """A column, with 1 and 0 if it is an attention mask of true and false."""
    array = cells[column]
    mask = column == "attention_mask" and is_ragged(array.type)
    mask = mask and pa.types.is_boolean(array.type.value_type)
    return array.cast(pa.list_(pa.int64())) if mask else array
