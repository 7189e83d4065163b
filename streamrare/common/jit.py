"""Decorators that compile kernels with numba, and primitives for use inside kernels."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from streamrare.common.jit_cache import compile_cached

JIT_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a `function` that allocates no array, without reference counting.

    Counting references to the arrays in a named tuple costs more than most of these loops do.
    """
    return cast(F, compile_cached(function, _nrt=False, forceinline=True, **JIT_OPTIONS))


def allocating_kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a `function` that allocates arrays."""
    return cast(F, compile_cached(function, _nrt=True, **JIT_OPTIONS))


def _popcount(context: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, args: builder.ctpop(args[0])


popcount: Callable[[Any], int] = intrinsic(_popcount)
"""Return the number of set bits in a uint64, in one instruction. Only for use inside kernels."""


@allocating_kernel
def ensure_capacity[A: NDArray[Any]](array: A, length: int) -> A:
    """Return `array` if it has `length` rows, else a copy with `2 * length`, the new ones unset."""
    if length <= len(array):
        return array
    grown: Any = np.empty((2 * length, *array.shape[1:]), array.dtype)
    old_elements, new_elements = array.reshape(-1), grown.reshape(-1)
    for index in range(len(old_elements)):
        new_elements[index] = old_elements[index]
    return grown  # type: ignore[no-any-return]


@kernel
def bisect_left(values: NDArray[Any], value: int) -> int:
    """Return the index of the first of the sorted `values` that is at least `value`."""
    low, high = 0, len(values)
    while low < high:
        middle = (low + high) >> 1
        low, high = (middle + 1, high) if values[middle] < value else (low, middle)
    return low


def _prefetch(context: Any, rows: Any, row: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, args: Any) -> None:
        array = context.make_array(rows)(context, builder, args[0])
        stride = builder.extract_value(array.strides, 0)
        first_byte = builder.mul(args[1], stride)
        last_byte = builder.add(first_byte, builder.sub(stride, stride.type(1)))
        read_access, locality, data_cache = map(cgutils.int32_t, (0, 3, 1))
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        llvm_prefetch = cgutils.get_or_insert_function(
            builder.module, function_type, "llvm.prefetch.p0"
        )
        for offset in (first_byte, last_byte)[: rows.ndim]:
            address = builder.gep(builder.bitcast(array.data, cgutils.voidptr_t), [offset])
            builder.call(llvm_prefetch, [address, read_access, locality, data_cache])

    return types.void(rows, types.int64), generate_code


prefetch: Callable[[Any, int], None] = intrinsic(_prefetch)
"""Prefetch element `row` of a 1-D array, or both ends of a 2-D array's row. Only for kernels."""


class TypePinnedKernel:
    """Calls a kernel as compiled for the argument types of the first call, with no type check.

    For named tuples of arrays, numba's dispatch takes longer than scoring an event does.
    """

    def __init__(self, kernel: Any) -> None:
        self._kernel = kernel
        # With NUMBA_DISABLE_JIT a kernel is a plain function.
        self._compiled: Callable[..., Any] | None = None if hasattr(kernel, "compile") else kernel

    def __call__(self, *arguments: Any) -> Any:
        if self._compiled is None:
            self._compiled = self._kernel.compile(tuple(map(typeof, arguments)))
        return self._compiled(*arguments)
