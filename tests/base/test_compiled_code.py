"""Cached machine code, and what `shardmill.base.jit` assumes of numba's undocumented parts."""

import subprocess
import sys

import numpy as np

from shardmill.base import jit

KERNELS = """
import helpers
from constants import OFFSET
from shardmill.base.jit import kernel

@kernel
def by_function(x):
    return helpers.outer(x)

@kernel
def by_constant(x):
    return x + OFFSET

@kernel
def by_nothing(x):
    return x

if __name__ == "__main__":
    for function in by_function, by_constant, by_nothing:
        print(function(10), "cached" if function.stats.cache_hits else "compiled")
"""
HELPERS = """
from shardmill.base.jit import inline

@inline
def inner(x):
    return x * {factor}

@inline
def outer(x):
    return inner(x)
"""


def test_a_kernel_is_compiled_again_when_what_it_takes_from_another_file_changes(tmp_path):
    (tmp_path / "kernels.py").write_text(KERNELS)

    def run(factor, offset):
        (tmp_path / "helpers.py").write_text(HELPERS.format(factor=factor))
        (tmp_path / "constants.py").write_text(f"OFFSET = {offset}")
        return output(tmp_path / "kernels.py")

    assert run(2, 1) == "20 compiled\n11 compiled\n10 compiled\n"
    assert run(3, 5) == "30 compiled\n15 compiled\n10 cached\n"
    assert run(3, 5) == "30 cached\n15 cached\n10 cached\n"


CALLBACK = """
import sys
from numba import types
from shardmill.base.jit import callback, instruction

@instruction(lambda x: types.int64(types.int64))
def added(builder, x):
    return builder.add(x, x.type(STEP))

def change(cell):
    cell[0] = added(cell[0])

if __name__ == "__main__":
    import ctypes

    STEP, cell = int(sys.argv[1]), ctypes.c_int64(10)
    compiled = callback(change, types.CPointer(types.int64))
    ctypes.CFUNCTYPE(None, ctypes.c_void_p)(compiled.address)(ctypes.byref(cell))
    print(cell.value, compiled.cache_hits)
"""


def output(file, *arguments):
    command = [sys.executable, "-B", file, *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def test_a_callback_is_cached_until_one_of_its_instructions_changes(tmp_path):
    (file := tmp_path / "callbacks.py").write_text(CALLBACK)
    assert [output(file, step) for step in "112"] == ["11 0\n", "11 1\n", "12 0\n"]


ALLOCATING = """
import sys, numpy as np
from shardmill.base.jit import kernel

@kernel
def count(stop):
    return np.arange(stop)

print(count(3), "numba.np.linalg" in sys.modules)
"""


def test_cached_code_can_allocate_though_the_compiler_is_not_imported(tmp_path):
    (file := tmp_path / "allocating.py").write_text(ALLOCATING)
    assert [output(file), output(file)] == ["[0 1 2] True\n", "[0 1 2] False\n"]


@jit.instruction(lambda count: count(count))
def _bits_set_below(builder, count):
    total = jit.emit_variable(builder, count.type(0))
    with jit.emit_loop(builder, count) as loop:
        bits = jit.emit_call(builder, "llvm.ctpop.i64", count.type, loop.index)
        builder.store(builder.add(builder.load(total), bits), total)
    return builder.load(total)


@jit.part
def _mark(address, count):
    jit.pointer(address)[0] = _bits_set_below(count)


@jit.kernel
def _copy_and_mark(target, source):
    jit.prefetch(source.ctypes.data, len(source))
    jit.copy_bytes(target.ctypes.data + 1, source.ctypes.data, len(source))
    _mark(target.ctypes.data, 8)


def test_instructions_reach_memory_by_address():
    target = np.zeros(5, np.uint8)
    _copy_and_mark(target, np.array([7, 8, 9], np.uint8))
    assert target.tolist() == [12, 7, 8, 9, 0]
