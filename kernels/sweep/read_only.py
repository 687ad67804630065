"""Lets a vertex program read a neighbour's row or record where it lies, but not write it.

Such a write would race with other threads. Numba has read-only arrays, but no read-only records, so this adds them.
"""

from collections.abc import Callable
from typing import Any, cast

from numba import types
from numba.core.errors import TypingError
from numba.core.imputils import impl_ret_borrowed
from numba.core.typeconv import Conversion
from numba.extending import intrinsic, lower_cast, lower_setattr_generic, models, register_model


class _ReadOnlyField(types.NestedArray):  # type: ignore[misc]
    mutable = False


class _ReadOnlyRecord(types.Record):  # type: ignore[misc]
    def __init__(self, record: Any) -> None:
        fields = [(name, each._asdict() | {"type": _read_only(each.type)}) for name, each in record.fields.items()]
        super().__init__(fields, record.size, record.aligned)
        self.writable = record

    def can_convert_to(self, context: Any, other: Any) -> Any:
        """So that it can be copied into a record, or share a variable with one."""
        return Conversion.safe if other == self.writable else None

    def unify(self, context: Any, other: Any) -> Any:
        return self if other == self.writable else None


def _read_only(kind: Any) -> Any:
    if isinstance(kind, types.Record):
        return _ReadOnlyRecord(kind)
    if isinstance(kind, types.NestedArray):
        return _ReadOnlyField(kind.dtype, kind.shape)
    return kind.copy(readonly=True) if isinstance(kind, types.Array) else kind


register_model(_ReadOnlyField)(models.NestedArrayModel)
register_model(_ReadOnlyRecord)(models.RecordModel)


@lower_cast(types.Record, _ReadOnlyRecord)  # type: ignore[untyped-decorator]
@lower_cast(_ReadOnlyRecord, types.Record)  # type: ignore[untyped-decorator]
def _same_address(context: Any, builder: Any, given: Any, wanted: Any, value: Any) -> Any:
    return value


@lower_setattr_generic(_ReadOnlyRecord)  # type: ignore[untyped-decorator]
def _refuse_write(context: Any, builder: Any, signature: Any, args: Any, name: str) -> None:
    raise TypingError(
        f"the field {name!r} of neighbor_value is read-only; pass data to a neighbour in the edge's value"
    )


def _as_read_only(typing: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return impl_ret_borrowed(context, builder, signature.return_type, args[0])

    return _read_only(value)(value), emit


read_only = cast(Callable[[Any], Any], intrinsic(_as_read_only))
"""Returns a number as it is, and a row or a record in a type that cannot be written."""
