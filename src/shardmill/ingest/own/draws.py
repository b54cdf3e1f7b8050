"""Seed the global generators of `random`, NumPy and torch from a row, so that its draws repeat."""

import builtins
import dis
import math
import random
import re
import string
import sys
import unicodedata
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import CodeType, FunctionType
from typing import Any

import numpy as np
import xxhash
from PIL import Image

from shardmill.ingest.own.images import unread_file
from shardmill.store.columns import LABEL_FILE, SOURCE_FILE, SOURCE_LINE

_PLACES = (SOURCE_FILE, SOURCE_LINE, LABEL_FILE)
"""These move when other rows come and go."""
_SCALARS = (str, bytes, int, float, bool, type(None), re.Pattern)
_NO_DRAWS = {math, re, string, unicodedata}
_RUN_CODE = {"eval", "exec", "globals", "__import__"}


class Draws:
    """The generators' state for users' code, kept apart from that of the rest of the program."""

    def __init__(self) -> None:
        self._state: list[Any] = []

    @contextmanager
    def drawing(self) -> Iterator[None]:
        """Within the block the generators go on from where the last one left them."""
        outer = _state()
        _restore(self._state)
        try:
            yield
        finally:
            self._state = _state()
            _restore(outer)


def seed(number: int) -> None:
    random.seed(number)
    np.random.seed(number & 0xFFFF_FFFF)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(number >> 32)


def _state() -> list[Any]:
    """Each generator's setter with its state."""
    torch = sys.modules.get("torch")
    return [
        (random.setstate, random.getstate()),
        (np.random.set_state, np.random.get_state(legacy=False)),
        *([(torch.set_rng_state, torch.get_rng_state())] if torch else []),
    ]


def _restore(state: list[Any]) -> None:
    for setter, value in state:
        setter(value)


def seed_of(row: Mapping[str, Any]) -> int:
    """A hash of a row's values."""
    hasher = xxhash.xxh3_64()
    for name, value in row.items():
        if name not in _PLACES:
            _add(hasher, value)
    return hasher.intdigest()


def _add(hasher: Any, value: Any) -> None:
    if isinstance(value, str):
        hasher.update(value.encode(errors="surrogatepass"))
    elif isinstance(value, bytes):
        hasher.update(value)
    elif isinstance(value, Image.Image):
        hasher.update(unread_file(value) or value.tobytes())
    elif isinstance(value, dict):
        _add(hasher, list(value.values()))
    elif isinstance(value, list | tuple) and not set(map(type, value)).issubset(_SCALARS):
        for item in value:
            _add(hasher, item)
    elif hasattr(value, "__array__"):
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        _add(hasher, array.tolist() if array.dtype.hasobject else array.tobytes())
    else:  # An address differs from run to run.
        hasher.update(re.sub(r" at 0x\w+", "", repr(value)).encode())
    hasher.update(b"\0")


def may_draw(value: Any, seen: tuple[Any, ...] = ()) -> bool:
    """False only for a function that plainly cannot reach a generator, and needs no seed.

    Seeding takes several times as long as a simple filter.
    """
    if isinstance(value, _SCALARS) or any(value is other for other in (*seen, *_NO_DRAWS)):
        return False
    if type(value) in (list, tuple, set, frozenset, dict):
        items = value.items() if isinstance(value, dict) else value
        return len(value) > 1000 or any(may_draw(item, (*seen, value)) for item in items)
    if not isinstance(value, FunctionType):
        return True
    names = set(_global_names(value.__code__))
    if not names <= (value.__globals__.keys() | vars(builtins).keys()) - _RUN_CODE:
        return True
    reached = [value.__globals__.get(name) for name in names]
    reached += [cell.cell_contents for cell in value.__closure__ or ()]
    reached += [value.__defaults__, value.__kwdefaults__]
    return any(may_draw(item, (*seen, value)) for item in reached)


def _global_names(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
            yield instruction.argval
        elif instruction.opname == "IMPORT_NAME":
            yield "__import__"
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)
