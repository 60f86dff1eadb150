"""Vectors of doubles and raw memory, for numba code.

numba's own loops do not vectorise well at the short lengths that occur here. A vector has 8 lanes
on every processor; LLVM splits it where registers hold 4 or 2. An *address* is an integer that
counts doubles, so that `address + k` is the k-th double after it.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 8

builtin: Callable[..., Any] = intrinsic
"""numba's `intrinsic`, whose own annotation counts the typing context as an argument."""

Address = int
Vector = Any

_DOUBLE, _INT, _INT32 = ir.DoubleType(), ir.IntType(64), ir.IntType(32)
_VECTOR = ir.VectorType(_DOUBLE, LANES)
_VECTOR_BITS = ir.VectorType(_INT, LANES)


class _VectorType(types.Type):
    pass


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


_vector, _real, _whole = _VectorType("Vector"), types.float64, types.int64


def _primitive(result: Any, *arguments: Any) -> Callable[[Callable[..., Any]], Any]:
    """Turn a function that emits LLVM instructions into one that numba code can call."""

    def decorate(emit: Callable[..., Any]) -> Any:
        def stub(*_: Any) -> Any:
            raise TypeError(f"{emit.__name__} exists only in compiled code")

        def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            value = emit(builder, *values)
            return context.get_dummy_value() if result is types.none else value

        typers = (lambda a: result(*arguments), lambda a, b: result(*arguments))
        typer = (*typers, lambda a, b, c: result(*arguments))[len(arguments) - 1]
        type_callable(stub)(lambda context: typer)
        lower_builtin(stub, *arguments)(lower)
        return stub

    return decorate


def _pointer(builder: Any, address: Any, kind: Any) -> Any:
    return builder.inttoptr(builder.shl(address, _INT(3)), kind.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(_VECTOR(ir.Undefined), value, _INT32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_INT32, LANES)(None))


def _llvm(builder: Any, name: str, result: Any, *values: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f64")
    return builder.call(function, values, **options)


@_primitive(_real, _whole)
def get(builder: Any, address: Any) -> Any:
    return builder.load(_pointer(builder, address, _DOUBLE))


@_primitive(_whole, _whole)
def get_integer(builder: Any, address: Any) -> Any:
    return builder.load(_pointer(builder, address, _INT))


@_primitive(types.none, _whole, _real)
def put(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, _pointer(builder, address, _DOUBLE))


@_primitive(_vector, _whole)
def load(builder: Any, address: Any) -> Any:
    return builder.load(_pointer(builder, address, _VECTOR), align=8)


@_primitive(types.none, _whole, _vector)
def store(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, _pointer(builder, address, _VECTOR), align=8)


@_primitive(_vector, _real)
def spread(builder: Any, value: Any) -> Any:
    return _spread(builder, value)


@_primitive(_vector, _vector, _real)
def with_first(builder: Any, vector: Any, value: Any) -> Any:
    return builder.insert_element(vector, value, _INT32(0))


@_primitive(_vector, _whole)
def counting(builder: Any, start: Any) -> Any:
    """`start, start + 1, ...`"""
    return builder.fadd(_spread(builder, builder.sitofp(start, _DOUBLE)), _VECTOR([*range(LANES)]))


@_primitive(_vector, _vector)
def magnitude(builder: Any, vector: Any) -> Any:
    return _llvm(builder, "fabs", _VECTOR, vector)


@_primitive(_vector, _vector, _vector, _vector)
def where_positive(builder: Any, test: Any, chosen: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", test, _VECTOR(None)), chosen, otherwise)


@_primitive(_real, _vector)
def total(builder: Any, vector: Any) -> Any:
    return _llvm(builder, "vector.reduce.fadd", _DOUBLE, _DOUBLE(0), vector, fastmath=["reassoc"])


@_primitive(_vector, _vector)
def low_bits_as_exponent(builder: Any, vector: Any) -> Any:
    """`2**k`, where the low bits of each lane hold `k + 1023`."""
    bits = builder.shl(builder.bitcast(vector, _VECTOR_BITS), _VECTOR_BITS([52] * LANES))
    return builder.bitcast(bits, _VECTOR)


@_primitive(_real, _real, _real)
def rough_power(builder: Any, base: Any, exponent: Any) -> Any:
    """`base**exponent` within 6%, for a small exponent: a double's bits are nearly its log."""
    one = _DOUBLE(1023.0 * 2**52)
    logarithm = builder.fsub(builder.sitofp(builder.bitcast(base, _INT), _DOUBLE), one)
    bits = builder.fptosi(builder.fadd(builder.fmul(logarithm, exponent), one), _INT)
    return builder.bitcast(bits, _DOUBLE)


@builtin
def call(typing_context: Any, function: Any, arguments: Any) -> Any:
    """Call machine code that takes a tuple of 64-bit integers and returns nothing."""
    integers = types.UniTuple(_whole, len(arguments))

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.VoidType(), [_INT] * len(arguments)).as_pointer()
        builder.call(builder.inttoptr(values[0], kind), cgutils.unpack_tuple(builder, values[1]))
        return context.get_dummy_value()

    return types.none(_whole, integers), lower


@builtin
def invoke(typing_context: Any, function: Any, record: Any, first: Any, second: Any) -> Any:
    """Call machine code that takes a record and two doubles, and returns a double."""

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.FunctionType(_DOUBLE, [value.type for value in values[1:]]).as_pointer()
        return builder.call(builder.inttoptr(values[0], kind), values[1:])

    return _real(_whole, record, _real, _real), lower


def _arithmetic(operation: Any, instruction: str) -> None:
    def typer(left: Any, right: Any) -> Any:
        return _vector if _vector in (left, right) and {left, right} <= {_vector, _real} else None

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        left, right = (_spread(builder, value) for value in values)
        return getattr(builder, instruction)(left, right, flags=["contract"])

    type_callable(operation)(lambda context: typer)
    for pair in ((_vector, _vector), (_vector, _real), (_real, _vector)):
        lower_builtin(operation, *pair)(lower)


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")
_arithmetic(operator.truediv, "fdiv")
