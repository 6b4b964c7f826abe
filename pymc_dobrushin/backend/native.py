"""Pointers and other machine-level pieces that Numba lacks.

Every kernel is `int64 kernel(int64 *args, int64 lo, int64 hi)`, where `args[0]` is its own address
and the rest are addresses, integers and the bits of floats. It returns zero or a failure code.
Plain pointers keep reference counts and index checks out of the loops, and compile several times
faster than arrays.
"""

from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

SIGNATURE = types.int64(types.CPointer(types.int64), types.int64, types.int64)
# Never `nnan` or `ninf`, since infinities have meaning; `reassoc` only where `add_freely` asks.
OPTIONS: dict[str, Any] = {"fastmath": {"contract"}, "error_model": "numpy"}

helper = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)
inlined = numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **OPTIONS)
# Numba optimises a function's callees again with it, so a thin wrapper is merged into its caller first.
merged = numba.njit(inline="always", **OPTIONS)

_INT, _FLOAT = ir.IntType(64), ir.DoubleType()


def _pointer_to(element: Any) -> Any:
    @intrinsic
    def cast(_: Any, address: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), build

    return cast


floats, longs, ints, singles = map(_pointer_to, (types.float64, types.int64, types.int32, types.float32))


@intrinsic
def address(_: Any, pointer: Any) -> Any:
    return types.int64(pointer), lambda context, builder, signature, args: builder.ptrtoint(args[0], _INT)


@intrinsic
def shifted(_: Any, pointer: Any, count: Any) -> Any:
    return pointer(pointer, types.int64), lambda context, builder, signature, args: builder.gep(
        args[0], [args[1]]
    )


@intrinsic
def as_float(_: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda context, builder, signature, args: builder.bitcast(
        args[0], _FLOAT
    )


@intrinsic
def as_bits(_: Any, number: Any) -> Any:
    return types.int64(types.float64), lambda context, builder, signature, args: builder.bitcast(
        args[0], _INT
    )


@intrinsic
def add_freely(_: Any, a: Any, b: Any) -> Any:
    """A sum that the compiler may reorder, so that a loop of them vectorises."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=("reassoc", "contract", "nsz"))

    return types.float64(types.float64, types.float64), build


@intrinsic
def select(_: Any, test: Any, yes: Any, no: Any) -> Any:
    """A choice with no branch."""
    is_whole = isinstance(yes, types.Integer) and isinstance(no, types.Integer)
    kind = types.int64 if is_whole else types.float32 if yes == no == types.float32 else types.float64
    return kind(types.boolean, kind, kind), lambda context, builder, signature, args: builder.select(*args)


@intrinsic
def spread_four(_: Any, places: Any, values: Any) -> Any:
    """Store four values at every second place. The mask leaves the places between, and after, untouched."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = ir.Constant(ir.VectorType(ir.IntType(32), 8), [0, 0, 1, 1, 2, 2, 3, 3])
        mask = ir.Constant(ir.VectorType(ir.IntType(1), 8), [1, 0] * 4)
        four = builder.load(builder.bitcast(args[1], ir.VectorType(_FLOAT, 4).as_pointer()), align=8)
        operands = [builder.shuffle_vector(four, four, lanes), args[0], ir.IntType(32)(8), mask]
        kind = ir.FunctionType(ir.VoidType(), [operand.type for operand in operands])
        builder.call(
            cgutils.get_or_insert_function(builder.module, kind, "llvm.masked.store.v8f64.p0"), operands
        )
        return context.get_dummy_value()

    return types.none(places, values), build


@intrinsic(prefer_literal=True)
def scratch(_: Any, size: Any) -> Any:
    """A constant number of floats on the stack."""
    if not isinstance(size, types.IntegerLiteral):
        return None

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        memory = cgutils.alloca_once(builder, _FLOAT, size=size.literal_value)
        memory.align = 64
        return memory

    return types.CPointer(types.float64)(size), build


@intrinsic
def invoke(_: Any, table: Any, lo: Any, hi: Any) -> Any:
    """Call the kernel whose arguments are at this address."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pointer = builder.inttoptr(args[0], _INT.as_pointer())
        function = ir.FunctionType(_INT, [pointer.type, _INT, _INT]).as_pointer()
        return builder.call(builder.inttoptr(builder.load(pointer), function), [pointer, *args[1:]])

    return types.int64(types.int64, types.int64, types.int64), build
