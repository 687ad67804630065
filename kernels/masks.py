"""A 512-bit mask as a value in Numba kernels, with ``&``, ``|``, ``^`` and ``~``.

It is an LLVM vector, so it takes one AVX-512 register, two AVX2 ones or four NEON ones. Left to itself, LLVM would
vectorise a loop over words at half that width on Intel CPUs, or not at all.
"""

import operator
from collections.abc import Callable
from typing import Any, Protocol, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

WORDS = 8
LANES = 64 * WORDS
BYTES = 8 * WORDS

Masks = NDArray[np.int64]
"""An array of masks from `zero_masks`. Its last axis holds the `WORDS` words of one mask."""


class Mask(Protocol):
    """One bit for each of `LANES` lanes. It exists in compiled code only."""

    def __and__(self, other: "Mask") -> "Mask": ...
    def __or__(self, other: "Mask") -> "Mask": ...
    def __xor__(self, other: "Mask") -> "Mask": ...
    def __invert__(self) -> "Mask": ...


def zero_masks(*shape: int) -> Masks:
    """Return an array of empty masks, each on a cache line of its own. `load` and `store` rely on that alignment."""
    size = int(np.prod(shape)) * WORDS
    words = np.zeros(size + WORDS, np.int64)
    skip = -words.ctypes.data % BYTES // 8
    return words[skip : skip + size].reshape(*shape, WORDS)


class _MaskType(types.Type):  # type: ignore[misc]
    """Numba's type for a `Mask`."""


_MASK = _MaskType("Mask")
_WORD = ir.IntType(64)
_VECTOR = ir.VectorType(_WORD, WORDS)
register_model(_MaskType)(lambda manager, mask_type: models.PrimitiveModel(manager, mask_type, _VECTOR))


def _define_operator(symbol: Callable[..., Any], instruction: str, typer: Callable[..., Any]) -> None:
    """Make a Python operator on masks compile to one LLVM instruction. `typer` gives the type of its result."""
    type_callable(symbol)(lambda context: typer)
    lower_builtin(symbol, *[_MaskType] * typer.__code__.co_argcount)(
        lambda context, builder, signature, args: getattr(builder, instruction)(*args)
    )


for _symbol, _instruction in [(operator.and_, "and_"), (operator.or_, "or_"), (operator.xor, "xor")]:
    _define_operator(_symbol, _instruction, lambda a, b: _MASK if a == b == _MASK else None)
_define_operator(operator.invert, "not_", lambda a: _MASK if a == _MASK else None)


# Each function below defines a Numba intrinsic: it takes the arguments' types, and returns a signature and a function
# that emits LLVM code. The end of the file names them, and says what they do.


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    """Emit the address of a mask, where `args` starts with an array and a row."""
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.gep(builder.bitcast(data, _VECTOR.as_pointer()), [args[1]])


def _load(typing: Any, masks: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=BYTES)

    return _MASK(masks, types.int64), emit


def _store(typing: Any, masks: Any, row: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, signature, args), align=BYTES)

    return types.void(masks, types.int64, _MASK), emit


def _empty(typing: Any) -> Any:
    return _MASK(), lambda *_: ir.Constant(_VECTOR, None)


def _any_lane(typing: Any, mask: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.bitcast(builder.icmp_unsigned("!=", args[0], ir.Constant(_VECTOR, None)), ir.IntType(WORDS))
        return builder.zext(builder.icmp_unsigned("!=", flags, flags.type(0)), _WORD)

    return types.int64(_MASK), emit


def _lowest_bit(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.cttz(args[0], ir.IntType(1)(1))


load = cast(Callable[[Masks, Any], Mask], intrinsic(_load))
"""``load(masks, row)`` reads a mask. Rows count through all leading axes."""
store = cast(Callable[[Masks, Any, Mask], None], intrinsic(_store))
"""``store(masks, row, mask)`` writes one."""
empty = cast(Callable[[], Mask], intrinsic(_empty))
"""The mask with no lane set."""
any_lane = cast(Callable[[Mask], int], intrinsic(_any_lane))
"""1 if a lane is set, else 0: a number, for code that must not branch."""
lowest_bit = cast(Callable[[Any], int], intrinsic(_lowest_bit))
"""The position of the lowest set bit of a word that is not 0."""
