"""The decorator for compiled kernels, and their access to memory by address."""

from pathlib import Path
from typing import Any

import xxhash
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys

from shardmill.fingerprints import fingerprint

inline: Any = njit(inline="always", error_model="numpy")
"""Compile a function into the kernels that call it."""

_UNWRAPPED: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
part: Any = njit(error_model="numpy", **_UNWRAPPED)
"""Compile a function that only kernels call."""

intrinsic: Any = extending.intrinsic

_BYTES = ir.IntType(8).as_pointer()
_OPTIONS = xxhash.xxh3_64_hexdigest(Path(__file__).read_bytes())
"""This file decides how everything is compiled."""


class _Cache(FunctionCache):
    """Loads machine code without first importing numba's whole compiler, which takes 0.6 s.

    The code is good only while nothing that was compiled into it has changed.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._cache_file._source_stamp = _OPTIONS, fingerprint(self._py_func, _source)
        rtsys.initialize(target_context)
        return self._load_overload(sig, target_context)


def _source(value: Any) -> Any:
    """The Python function of a compiled function or an intrinsic, or else None."""
    if isinstance(value, extending._Intrinsic):
        return value._defn
    return value.py_func if extending.is_jitted(value) else None


def kernel(function: Any) -> Any:
    """Compile a function once per machine; it runs without the GIL and checks no bounds."""
    compiled: Any = njit(nogil=True, error_model="numpy")(function)
    compiled._cache = _Cache(function)
    return compiled


def callback(function: Any, *arguments: Any) -> Any:
    """Like `kernel`, for a function with no result that kernels call by its `address`."""
    compiled: Any = CFunc(function, (arguments, types.void), {}, {"error_model": "numpy"})
    compiled._cache = _Cache(function)
    compiled.compile()
    return compiled


@intrinsic
def pointer(typing_context: Any, address: Any) -> Any:
    """An integer address as a pointer for `numba.carray`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], _BYTES)

    return types.voidptr(types.int64), generate


@intrinsic
def copy_bytes(typing_context: Any, target: Any, source: Any, size: Any) -> Any:
    """`memcpy` between integer addresses."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (builder.inttoptr(address, _BYTES) for address in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], 1)

    return types.void(types.int64, types.int64, types.int64), generate


@intrinsic
def _prefetch_line(typing_context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        flag = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [_BYTES, flag, flag, flag])
        call = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(call, [builder.inttoptr(arguments[0], _BYTES), flag(0), flag(3), flag(1)])

    return types.void(types.int64), generate


@inline
def prefetch(address: int, size: int) -> None:
    """Ask for the start of a row that is needed soon: shuffled rows are never in the cache."""
    for offset in range(0, min(size, 4096), 64):
        _prefetch_line(address + offset)
