"""Cached machine code is used for as long as what it was made from is the same, and no longer."""

import subprocess
import sys

KERNELS = """
import helpers
from constants import OFFSET
from shardmill.jit import kernel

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
from shardmill.jit import inline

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
        command = [sys.executable, "-B", tmp_path / "kernels.py"]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    assert run(2, 1) == "20 compiled\n11 compiled\n10 compiled\n"
    assert run(3, 5) == "30 compiled\n15 compiled\n10 cached\n"
    assert run(3, 5) == "30 cached\n15 cached\n10 cached\n"
