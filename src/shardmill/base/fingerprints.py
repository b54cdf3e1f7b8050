"""Tell whether a kernel's machine code is out of date.

numba compares the kernel's own file alone, though it compiles in the functions and constants that
the kernel takes from other files.
"""

from collections.abc import Callable, Iterator
from numbers import Number
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import xxhash


def fingerprint(function: FunctionType, unwrap: Callable[[Any], FunctionType | None]) -> str:
    """A digest of `function` and all that it uses. `unwrap` gives a compiled function's source."""
    seen: set[Any] = set()
    packages = {"shardmill", function.__module__.partition(".")[0]}

    def of_function(function: FunctionType) -> Iterator[object]:
        if function not in seen:
            seen.add(function)
            yield function.__defaults__
            for cell in function.__closure__ or ():
                yield from of_value(cell.cell_contents)
            yield from of_code(function.__code__, function.__globals__)

    def of_code(code: CodeType, scope: dict[str, Any]) -> Iterator[object]:
        yield code.co_code, code.co_names
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from of_code(constant, scope)
            else:
                yield sorted(constant, key=repr) if isinstance(constant, frozenset) else constant
        modules = [scope[n] for n in code.co_names if isinstance(scope.get(n), ModuleType)]
        for names in (scope, *map(vars, modules)):
            for name in filter(names.__contains__, code.co_names):
                yield from of_value(names[name])

    def of_value(value: Any) -> Iterator[object]:
        if source := unwrap(value):
            yield from of_function(source)
        elif isinstance(value, FunctionType) and value.__module__.partition(".")[0] in packages:
            yield from of_function(value)
        elif isinstance(value, np.ndarray):
            yield value.dtype, value.shape, value.tobytes()
        elif isinstance(value, Number | str | tuple):
            yield value

    return xxhash.xxh3_128_hexdigest(repr(list(of_function(function))).encode())
