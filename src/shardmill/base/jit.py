"""The decorators for compiled code, and its access to memory by address.

Only this module uses what numba does not document. `pyproject.toml` allows the releases of numba
for which `tests/base/test_compiled_code.py` has shown that to hold.
"""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import xxhash
from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc
from numba.core.runtime import rtsys

from shardmill.base.fingerprints import fingerprint

inline: Any = njit(inline="always", error_model="numpy")
"""Compile a function into the kernels that call it."""

_UNWRAPPED: Any = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
part: Any = njit(error_model="numpy", **_UNWRAPPED)
"""Compile a function that only kernels call."""

emit_loop, emit_variable = cgutils.for_range, cgutils.alloca_once_value

BYTES = ir.IntType(8).as_pointer()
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
    """The Python function of a compiled function or an instruction, or else None."""
    if isinstance(value, extending._Intrinsic):
        return value._defn
    return value.py_func if extending.is_jitted(value) else None


def kernel(function: Any, **options: Any) -> Any:
    """Compile a function once per machine; it runs without the GIL and checks no bounds."""
    compiled: Any = njit(nogil=True, error_model="numpy", **options)(function)
    compiled._cache = _Cache(function)
    return compiled


def lean_kernel(function: Any) -> Any:
    """A kernel that makes no array, nor do its parts. It is spared the counting of references,
    which takes most of the time of small functions that are given arrays."""
    return kernel(function, _nrt=False)


def callback(function: Any, *arguments: Any) -> Any:
    """Like `kernel`, for a function with no result that kernels call by its `address`."""
    compiled: Any = CFunc(function, (arguments, types.void), {}, {"error_model": "numpy"})
    compiled._cache = _Cache(function)
    compiled.compile()
    return compiled


def instruction(signature: Callable[..., Any]) -> Callable[[Any], Any]:
    """Let kernels call a function that writes LLVM code, given a builder and the arguments.

    `signature` gives its numba signature for the types that it is called with.
    """

    def decorate(emit: Any) -> Any:
        def generate(context: Any, builder: Any, called: Any, arguments: Any) -> Any:
            value, kind = emit(builder, *arguments), context.get_value_type(called.return_type)
            return None if called.return_type == types.void else builder.bitcast(value, kind)

        return extending.intrinsic(wraps(emit)(lambda _, *given: (signature(*given), generate)))

    return decorate


def emit_call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's own functions."""
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


@instruction(lambda address: types.CPointer(types.uint8)(types.int64))
def pointer(builder: Any, address: Any) -> Any:
    """An integer address as a pointer to bytes."""
    return builder.inttoptr(address, BYTES)


@instruction(lambda address: types.int64(types.int64))
def load_word(builder: Any, address: Any) -> Any:
    """The 8 bytes at any address, as an integer."""
    return builder.load(builder.inttoptr(address, ir.IntType(64).as_pointer()), align=1)


@instruction(lambda word: types.int64(types.int64))
def trailing_zeros(builder: Any, word: Any) -> Any:
    """The bits below the lowest that is set: 64 for 0."""
    return builder.cttz(word, ir.IntType(1)(0))


@instruction(lambda *_: types.void(types.int64, types.int64, types.int64))
def copy_bytes(builder: Any, target: Any, source: Any, size: Any) -> None:
    """`memcpy` between integer addresses."""
    target, source = builder.inttoptr(target, BYTES), builder.inttoptr(source, BYTES)
    cgutils.raw_memcpy(builder, target, source, size, 1)


@instruction(lambda address: types.void(types.int64))
def _prefetch_line(builder: Any, address: Any) -> None:
    flags = map(ir.IntType(32), (0, 3, 1))  # To read, into all levels of the cache, as data.
    emit_call(builder, "llvm.prefetch.p0", ir.VoidType(), builder.inttoptr(address, BYTES), *flags)


@inline
def prefetch(address: int, size: int) -> None:
    """Ask for the start of a row that is needed soon: shuffled rows are never in the cache."""
    for offset in range(0, min(size, 4096), 64):
        _prefetch_line(address + offset)
