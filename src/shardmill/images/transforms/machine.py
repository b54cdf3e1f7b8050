"""What the kernels need and numba lacks: pointer arithmetic and operations on short vectors.

The vectors are LLVM's portable ones, which it maps to the SIMD registers that the CPU has. They
serve lines of a few dozen pixels, which are too short for its loop vectoriser.
"""

from typing import Any

from llvmlite import ir
from numba import types

from shardmill.base.jit import BYTES, emit_call, emit_loop, emit_variable, instruction

BLOCK = 16
"""The number of pixels that `move_block` and `mirror_block` take, and the side of a square."""

STRIP = 32
"""The number of pixels that `weigh_strip` makes."""

_I16, _I32 = ir.IntType(16), ir.IntType(32)


@instruction(lambda start, count: start(start, types.int64))
def ahead(builder: Any, start: Any, count: Any) -> Any:
    """The pointer that lies `count` items after `start`."""
    return builder.gep(start, [count])


@instruction(lambda start, kind: types.CPointer(kind.instance_type)(start, kind))
def viewed(builder: Any, start: Any, kind: Any) -> Any:
    """A pointer to the same place, for items of a NumPy scalar type."""
    return start


@instruction(lambda *_: types.float32(types.float32, types.float32, types.float32))
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` in float32, rounded once on a CPU that can, as in torch's own kernels."""
    return emit_call(builder, "llvm.fmuladd.f32", ir.FloatType(), a, b, c)


@instruction(lambda *_: types.float64(types.float64, types.float64))
def add_in_any_order(builder: Any, total: Any, term: Any) -> Any:
    """A step of a float64 sum that may be split over the lanes of a vector."""
    return builder.fadd(total, term, flags=["reassoc"])


@instruction(types.void)
def move_block(builder: Any, target: Any, source: Any) -> None:
    _store(builder, target, _load(builder, source, BLOCK))


@instruction(types.void)
def mirror_block(builder: Any, target: Any, source: Any) -> None:
    block = _load(builder, source, BLOCK)
    _store(builder, target, _pick(builder, block, block, list(range(BLOCK))[::-1]))


@instruction(lambda target, _, source, __: types.void(target, types.int64, source, types.int64))
def transpose_square(builder: Any, target: Any, step: Any, source: Any, stride: Any) -> None:
    """Lines lie `stride` apart in the source, and `step` apart in the target."""

    def line(start: Any, apart: Any, number: int) -> Any:
        return builder.gep(start, [builder.mul(apart, apart.type(number))])

    half = BLOCK // 2
    zipped = [lane + side for lane in range(BLOCK) for side in (0, BLOCK)]
    lines = [_load(builder, line(source, stride, number), BLOCK) for number in range(BLOCK)]
    for _ in range(half.bit_length()):  # Each round turns a pixel's index by one bit.
        lines = [
            _pick(builder, upper, lower, lanes)
            for upper, lower in zip(lines[:half], lines[half:], strict=True)
            for lanes in (zipped[:BLOCK], zipped[BLOCK:])
        ]
    for number, pixels in enumerate(lines):
        _store(builder, line(target, step, number), pixels)


_WEIGHTS = types.CPointer(types.int32), types.int64, types.int32, types.boolean


@instruction(lambda target, source, *_: types.void(target, source, types.int64, *_WEIGHTS))
def weigh_strip(
    builder: Any,
    target: Any,
    source: Any,
    stride: Any,
    weights: Any,
    taps: Any,
    bits: Any,
    wide: Any,
) -> None:
    """Store the weighted sum of `taps` lines that lie `stride` apart.

    For uint8 the weights are in fixed point, with `bits` after the point and, unless `wide`, within
    the range of int16. The sum is rounded and clamped. For float32 they are float32.
    """
    uint8 = isinstance(source.type.pointee, ir.IntType)
    kind = ir.VectorType(_I32 if uint8 else ir.FloatType(), STRIP)
    weights = builder.bitcast(weights, kind.element.as_pointer())
    half = _spread(builder, builder.lshr(builder.shl(_I32(1), bits), _I32(1)))
    total = emit_variable(builder, half if uint8 else kind(None))
    with emit_loop(builder, taps) as tap:
        line = _load(builder, builder.gep(source, [builder.mul(tap.index, stride)]), STRIP)
        weight = builder.load(builder.gep(weights, [tap.index]))
        if uint8:  # Known to be narrow, the product takes a cheaper instruction.
            weight = builder.select(wide, weight, builder.sext(builder.trunc(weight, _I16), _I32))
            term = builder.mul(builder.zext(line, kind), _spread(builder, weight))
            builder.store(builder.add(builder.load(total), term), total)
        else:
            term = builder.fmul(line, _spread(builder, weight))
            builder.store(builder.fadd(builder.load(total), term), total)
    result = builder.load(total)
    if uint8:
        result = _bytes(builder, builder.ashr(result, _spread(builder, bits)))
    _store(builder, target, result)


@instruction(lambda pixels, _, weights, __: types.int32(pixels, types.int64, weights, types.int64))
def weigh_square(builder: Any, pixels: Any, stride: Any, weights: Any, apart: Any) -> Any:
    """The weighted sum of 4×4 pixels, each an int32 of four bytes that are summed on their own.

    Lines lie `stride` apart. The float32 weights lie `apart` apart: four for the columns, then four
    for the lines. A sum is clamped and cut off, as Pillow does it.
    """

    def nth(start: Any, step: Any, number: int) -> Any:
        return builder.gep(start, [builder.mul(step, step.type(number))])

    def add_weighted(total: Any, term: Any, number: int) -> Any:
        weight = _spread(builder, builder.load(nth(weights, apart, number)), term.type.count)
        term = builder.fmul(term, weight, flags=["contract"])
        return term if total is None else builder.fadd(total, term, flags=["contract"])

    columns, floats = None, ir.VectorType(ir.FloatType(), 4)
    for y in range(4):
        line = _load(builder, builder.bitcast(nth(pixels, stride, y), BYTES), 16)
        columns = add_weighted(
            columns, builder.uitofp(line, ir.VectorType(ir.FloatType(), 16)), 4 + y
        )
    total = floats([2.0**-10] * 4)  # Else rounding could take a flat area down a level.
    for x in range(4):
        total = add_weighted(total, _pick(builder, columns, columns, [*range(4 * x, 4 * x + 4)]), x)
    levels = builder.fptosi(total, ir.VectorType(_I32, 4))
    return _bytes(builder, levels)


def _bytes(builder: Any, levels: Any) -> Any:
    """A vector of int32, clamped to bytes."""
    kind = levels.type
    for relation, bound in ("<", kind([0] * kind.count)), (">", kind([255] * kind.count)):
        levels = builder.select(builder.icmp_signed(relation, levels, bound), bound, levels)
    return builder.trunc(levels, ir.VectorType(ir.IntType(8), kind.count))


def _load(builder: Any, start: Any, count: int) -> Any:
    kind = ir.VectorType(start.type.pointee, count)
    return builder.load(builder.bitcast(start, kind.as_pointer()), align=1)


def _store(builder: Any, start: Any, vector: Any) -> None:
    builder.store(vector, builder.bitcast(start, vector.type.as_pointer()), align=1)


def _pick(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(lanes))(lanes))


def _spread(builder: Any, value: Any, lanes: int = STRIP) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _I32(0))
    return _pick(builder, vector, vector, [0] * lanes)
