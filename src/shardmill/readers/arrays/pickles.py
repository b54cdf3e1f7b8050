"""Read the plain data and NumPy arrays in a pickle. Nothing that it names is imported or called."""

import io
import pickle
import pickletools
import re
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

_MOST_TUPLES = 100


def load(data: bytes) -> dict[str, Any]:
    """A pickled dict. Python 2's strings come as bytes, but for keys. Faults are `ValueError`s."""
    try:
        _refuse_bombs(data)
        content = _Unpickler(data).load()
        return {
            text(key): value.values if isinstance(value, _Array) else value
            for key, value in content.items()
        }
    except (pickle.PickleError, AttributeError, LookupError, OverflowError, TypeError) as error:
        raise ValueError("its parts do not fit together") from error


def text(value: str | bytes) -> str:
    return value if isinstance(value, str) else value.decode("latin-1")


class _Unpickler(pickle.Unpickler):
    """NumPy's own constructors would take raw bytes for pointers, so stand-ins are called."""

    def __init__(self, data: bytes) -> None:
        super().__init__(io.BytesIO(data), encoding="bytes")
        self._allowed: dict[str, Callable[..., Any]] = {
            "numpy.dtype": _Type,
            "numpy.ndarray": _Array,
            "numpy._reconstruct": _Array,
            "numpy._frombuffer": _array,
            "numpy.scalar": lambda kind, data: _array(data, kind, (), "C").item(),
            "_codecs.encode": cache(lambda string, _: str.encode(string, "latin-1")),
        }

    def find_class(self, module: str, name: str) -> Any:
        if found := self._allowed.get(f"{module.partition('.')[0]}.{name}"):
            return lambda *arguments: found(*arguments)  # A pickle can alter what it is given.
        raise ValueError(f"it asks to run {module[:50]}.{name[:50]}, and only plain data is read")


class _Type:
    def __init__(self, code: str | bytes, *_: Any) -> None:
        self.code = text(code[:3])

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.order = text(state[1][:2])


class _Array:
    def __init__(self, *_: Any) -> None:
        self.values: np.ndarray | None = None

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        _, shape, kind, fortran, data = state
        self.values = _array(data, kind, shape, "F" if fortran else "C")


def _array(data: bytes, kind: _Type, shape: tuple[int, ...], order: Any) -> np.ndarray:
    if not re.fullmatch("[<>|][iuf][1248]", kind.order + kind.code):
        raise ValueError("it has an array that does not hold numbers")
    return np.frombuffer(data, kind.order + kind.code).reshape(shape, order=order)


def _refuse_bombs(data: bytes) -> None:
    """The unpickler allocates for any memo number, and hashes nested tuples without a limit."""
    holds_tuple: dict[Any, bool] = {}
    last, tuples = "", 0
    for operation, slot, _ in pickletools.genops(data):
        name = operation.name
        if name.endswith("PUT") or name == "MEMOIZE":
            holds_tuple[len(holds_tuple) if slot is None else slot] = "TUPLE" in last
            odd = int(slot or 0) > len(holds_tuple)
        else:
            tuples += "TUPLE" in last and name not in ("REDUCE", "FRAME")
            odd = name == "DUP" or (name.endswith("GET") and holds_tuple.get(slot, False))
            last = name
        if odd or tuples > _MOST_TUPLES:
            raise ValueError("it is not laid out as plain data is")
