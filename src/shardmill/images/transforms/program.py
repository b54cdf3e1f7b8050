"""Run steps on a chunk of rows in one call that needs no GIL.

Each row goes through all steps before the next one starts, so the images between steps stay in the
CPU's cache. Kernels are called through pointers, so only those that a pipeline uses are compiled.
"""

import struct
from collections.abc import Callable
from functools import cache
from math import prod
from typing import Any

import numpy as np
from llvmlite import ir
from numba import typeof, types

from shardmill.base.errors import ShardmillError
from shardmill.base.jit import BYTES, callback, copy_bytes, instruction, kernel, pointer, prefetch
from shardmill.base.keys import derive
from shardmill.images.transforms.draws import unit
from shardmill.images.transforms.machine import STRIP
from shardmill.images.transforms.steps import PASS, Entry, Gate, Sieve
from shardmill.store.buffers import allocate

Numbered = list[tuple[int, Entry]]
"""Entries with the number of the transform that each came from, which its draws depend on."""

_ENTRY = np.dtype(
    [(name, np.int64) for name in ("number", "code", "settings", "values", "scratch", "span")]
    + [("draw", np.int64), ("low", np.float64), ("high", np.float64)]
)
_LINE = 64
_SPILL = 4 * STRIP
_ROWS_AHEAD = 2
_MOST_BYTES = 1 << 30


class Program:
    """Called with the address and the key of each row, gives the transformed rows."""

    def __init__(self, entries: Numbered, shape: tuple[int, ...], dtype: np.dtype) -> None:
        self.entries, self.source = entries, (shape, dtype)
        self._stored_bytes = prod(shape) * dtype.itemsize
        table: list[tuple[float, ...]] = []
        constants, scratch, largest = b"", 0, 0
        for number, entry in entries:
            entry = PASS if isinstance(entry, Sieve) else entry
            if isinstance(entry, Gate):
                table.append((number, 0, 0, 0, 0, entry.span, entry.draw, entry.low, entry.high))
                continue
            after = entry.after
            kind: Any = type(entry.settings)
            code, layout = _compiled(entry.kernel, kind, entry.before.uint8, after.uint8)
            start = len(constants)
            table.append((number, code.address, start, start + layout.size, scratch, 0, 0, 0, 0))
            values = np.array(entry.values, np.float32).tobytes()
            constants += layout.pack(*entry.settings) + values + bytes(len(values) % 8)
            scratch += _lines(entry.scratch + 1)
            largest = max(largest, after.bytes)
            shape, dtype = after[:3], np.dtype(np.uint8 if after.uint8 else np.float32)
        if largest > _MOST_BYTES or scratch > 8 * _MOST_BYTES:
            raise ShardmillError("transform= makes images of over 1 GiB. Check its sizes.")
        self._table = np.array(table, _ENTRY)
        self._constants = np.frombuffer(constants, np.uint8)
        self._image_bytes = _lines(largest + _SPILL)
        self._work_bytes = _LINE + 2 * self._image_bytes + scratch
        self.shape, self.dtype = shape, dtype
        """Of a row of the result."""
        self.row_bytes = prod(shape) * dtype.itemsize

    def __call__(
        self, addresses: np.ndarray, keys: np.ndarray, out: np.ndarray | None = None
    ) -> np.ndarray:
        """`out` is contiguous memory for just these rows. Nothing is written past its end."""
        size = len(addresses) * self.row_bytes
        out = (
            allocate((size + _SPILL,), np.uint8) if out is None else out.reshape(-1).view(np.uint8)
        )
        work = allocate((self._work_bytes,), np.uint8)
        sizes = self._stored_bytes, self._image_bytes, self.row_bytes
        _run(self._table, self._constants, addresses, keys, sizes, work, out)
        return out[:size].view(self.dtype).reshape(len(addresses), *self.shape)

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self.entries, *self.source)  # Another process has other addresses.


def _lines(size: int) -> int:
    return -(-size // _LINE) * _LINE


@cache
def _compiled(
    function: Callable[..., None], settings: Any, uint8_source: bool, uint8_target: bool
) -> tuple[Any, struct.Struct]:
    """A kernel for these pixel types, and the layout of its settings in memory."""
    kinds = settings.__annotations__.values()
    source, target = (
        types.CPointer(types.uint8 if uint8 else types.float32)
        for uint8 in (uint8_source, uint8_target)
    )
    record = types.CPointer(typeof(settings(*(kind() for kind in kinds))))
    values = types.CPointer(types.float32)
    layout = struct.Struct("".join("q" if kind is int else "d" for kind in kinds))
    return callback(function, source, target, record, values, types.uint64, source), layout


@instruction(lambda code, places, *_: types.void(code, places, types.uint64, types.int64))
def _call(builder: Any, code: Any, places: Any, key: Any, scratch: Any) -> None:
    given = [builder.inttoptr(builder.extract_value(places, i), BYTES) for i in range(4)]
    given += [key, builder.inttoptr(scratch, BYTES)]
    kind = ir.FunctionType(ir.VoidType(), [value.type for value in given])
    builder.call(builder.inttoptr(code, kind.as_pointer()), given)


@kernel
def _run(
    table: np.ndarray,
    constants: np.ndarray,
    addresses: np.ndarray,
    keys: np.ndarray,
    sizes: tuple[int, int, int],
    work: np.ndarray,
    out: np.ndarray,
) -> None:
    stored_bytes, image_bytes, row_bytes = sizes
    base = np.int64(constants.ctypes.data)
    images = (np.int64(work.ctypes.data) + _LINE - 1) & -_LINE
    scratch = images + 2 * image_bytes
    for at in range(len(table)):
        if table[at].code:
            header = pointer(scratch + table[at].scratch)
            for byte in range(_LINE):
                header[byte] = 0
    for row in range(len(addresses)):
        prefetch(addresses[min(row + _ROWS_AHEAD, len(addresses) - 1)], stored_bytes)
        source, final = addresses[row], np.int64(out.ctypes.data) + row * row_bytes
        # A step runs only once the next one is known, so that the last can write to `out`.
        waiting, at, roomy = -1, 0, (row + 1) * row_bytes + _SPILL <= len(out)
        while at <= len(table):
            if at < len(table) and not table[at].code:
                gate = table[at]
                if not gate.low <= unit(derive(keys[row], gate.number), gate.draw) < gate.high:
                    at += gate.span
            else:
                if waiting >= 0:
                    step = table[waiting]
                    spare = images + image_bytes * (source == images)
                    target = final if roomy and at == len(table) else spare
                    places = source, target, base + step.settings, base + step.values
                    _call(step.code, places, derive(keys[row], step.number), scratch + step.scratch)
                    source = target
                waiting = at
            at += 1
        if source != final:
            copy_bytes(final, source, row_bytes)
