"""Short float64 SIMD vectors for Numba, which by itself vectorises loops but not stencils.

A `Vector` takes `+`, `-` and `*` with another or with a number. LLVM maps any width to the
machine's registers. Widths are given as tuples, because a tuple's length is part of its type.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import models, register_model

from .launch import implements, inline, intrinsic

_DOUBLE, _INT = ir.DoubleType(), ir.IntType(32)


class Vector(types.Type):
    def __init__(self, width: int) -> None:
        self.width = width
        self.llvm = ir.VectorType(_DOUBLE, width)
        super().__init__(f"Vector({width})")


@register_model(Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, kind.llvm)


def _shuffle(builder: Any, vector: Any, picks: Any) -> Any:
    mask = ir.Constant(ir.VectorType(_INT, len(picks)), list(picks))
    return builder.shuffle_vector(vector, vector, mask)


def _spread(context: Any, builder: Any, value: Any, given: Any, kind: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    number = context.cast(builder, value, given, types.float64)
    first = builder.insert_element(ir.Constant(kind.llvm, ir.Undefined), number, _INT(0))
    return _shuffle(builder, first, [0] * kind.width)


def _choice(test: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(test, a, b), a, b)


def _arithmetic(name: str) -> Callable[..., Any]:
    return lambda builder, a, b: getattr(builder, name)(a, b, flags=["contract"])


def _elementwise(emit: Callable[..., Any]) -> Any:
    def apply(_: Any, a: Any, b: Any) -> Any:
        kind = a if isinstance(a, Vector) else b

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            pairs = zip(values, (a, b), strict=True)
            return emit(builder, *(_spread(context, builder, *pair, kind) for pair in pairs))

        return kind(a, b), generate

    return intrinsic(apply)


def _reduction(emit: Callable[..., Any]) -> Any:
    def apply(_: Any, kind: Vector) -> Any:
        def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
            vector, width = values[0], kind.width
            while width > 1:
                low = _shuffle(builder, vector, range(width // 2))
                high = _shuffle(builder, vector, range(width // 2, width))
                vector, width = emit(builder, low, high), width // 2
            return builder.extract_element(vector, _INT(0))

        return types.float64(kind), generate

    return intrinsic(apply)


def _operator(symbol: Callable[..., Any], name: str) -> None:
    apply = _elementwise(_arithmetic(name))

    @implements(symbol)
    def _(a: Any, b: Any) -> Any:
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: apply(a, b)
        return None


_operator(operator.add, "fadd")
_operator(operator.sub, "fsub")
_operator(operator.mul, "fmul")
maximum, minimum = _elementwise(_choice(">")), _elementwise(_choice("<"))
total = _reduction(_arithmetic("fadd"))  # reductions need a width that is a power of two
largest = _reduction(_choice(">"))


@intrinsic
def pointer(_: Any, array: Any) -> Any:
    """The data of a contiguous array, to index with no reference counting or negative indices."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return context.make_array(array)(context, builder, values[0]).data

    return types.CPointer(array.dtype)(array), generate


@intrinsic
def hold(_: Any, arrays: Any) -> Any:
    """Keep arrays alive up to here. Numba frees one after its last use, and a pointer is none."""
    return types.none(arrays), lambda context, *_: context.get_dummy_value()


@intrinsic
def on_stack(_: Any, lines: Any, count: Any) -> Any:
    """Room for `count` float64 numbers per item of the tuple `lines`, until the return."""
    if not isinstance(count, types.IntegerLiteral):
        return None

    def generate(_: Any, builder: Any, *__: Any) -> Any:
        return cgutils.alloca_once(builder, _DOUBLE, len(lines) * count.literal_value)

    return types.CPointer(types.float64)(lines, count), generate


@intrinsic
def as_integers(_: Any, data: Any) -> Any:
    """The same memory, to hold int64 numbers."""
    address = ir.IntType(64).as_pointer()
    return types.CPointer(types.int64)(data), lambda _, builder, __, v: builder.bitcast(*v, address)


@intrinsic
def prefetch(_: Any, data: Any, at: Any) -> Any:
    """Start to bring `data[at]` into the cache. It may lie past the end."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, _INT, _INT, _INT])
        hint = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        address = builder.bitcast(builder.gep(values[0], [values[1]]), cgutils.voidptr_t)
        builder.call(hint, [address, _INT(0), _INT(3), _INT(1)])  # to read, to keep, as data
        return context.get_dummy_value()

    return types.none(data, types.intp), generate


@intrinsic
def load(_: Any, data: Any, at: Any, width: Any) -> Any:
    """`len(width)` float32 or float64 numbers from `data[at:]`."""
    kind = Vector(len(width))

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(data.dtype), kind.width)
        address = builder.bitcast(builder.gep(values[0], [values[1]]), stored.as_pointer())
        vector = builder.load(address, align=4)
        return vector if data.dtype == types.float64 else builder.fpext(vector, kind.llvm)

    return kind(data, types.intp, width), generate


@intrinsic
def store(_: Any, data: Any, at: Any, kind: Any) -> Any:
    """Write a vector to `data[at:]`."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        stored = ir.VectorType(context.get_data_type(data.dtype), kind.width)
        address = builder.bitcast(builder.gep(values[0], [values[1]]), stored.as_pointer())
        wide = data.dtype == types.float64
        builder.store(values[2] if wide else builder.fptrunc(values[2], stored), address, align=4)
        return context.get_dummy_value()

    return types.none(data, types.intp, kind), generate


@intrinsic
def zeros(_: Any, width: Any) -> Any:
    kind = Vector(len(width))
    return kind(width), lambda *_: ir.Constant(kind.llvm, None)


@intrinsic
def lane(_: Any, kind: Any, which: Any) -> Any:
    return types.float64(kind, types.intp), lambda _, builder, __, v: builder.extract_element(*v)


@intrinsic
def rounded(_: Any, kind: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        signature = ir.FunctionType(kind.llvm, [kind.llvm])
        name = f"llvm.rint.v{kind.width}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), values)

    return kind(kind), generate


@intrinsic
def _power_of_two(_: Any, kind: Any) -> Any:
    """2ⁿ for whole n in [−1023, 1023], by writing n into the exponent. The lowest gives 0."""

    def generate(_: Any, builder: Any, __: Any, values: Any) -> Any:
        words = ir.VectorType(ir.IntType(64), kind.width)
        biased = builder.fadd(values[0], ir.Constant(kind.llvm, [2.0**52 + 1023] * kind.width))
        bits = builder.shl(builder.bitcast(biased, words), ir.Constant(words, [52] * kind.width))
        return builder.bitcast(bits, kind.llvm)

    return kind(kind), generate


@inline
def exp(x: Any) -> Any:
    """eˣ for x ≤ 0, to a relative 1e-14. It stops at e⁻³⁰⁰, as subnormal products are slow."""
    x = maximum(x, -300.0)
    n = rounded(x * 1.4426950408889634)
    r = x - n * 0.6931471805599453
    series = (((r * (1 / 39916800) + 1 / 3628800) * r + 1 / 362880) * r + 1 / 40320) * r + 1 / 5040
    series = (((series * r + 1 / 720) * r + 1 / 120) * r + 1 / 24) * r + 1 / 6
    return (((series * r + 0.5) * r + 1.0) * r + 1.0) * _power_of_two(n)
