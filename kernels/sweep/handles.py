"""Numba's types for what a vertex program is given: a vertex, a list of its edges, and an edge.

Each is a *handle*: the address of the `Frame`, a vertex, and a range of positions in its rows. A handle holds no array,
so a program that uses Numba's heap counts no references for it. Once a program is inlined, nothing is left of it.
"""

from collections.abc import Callable
from typing import Any, cast

from numba import types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.extending import intrinsic, lower_builtin, make_attribute_wrapper, models, register_model

from coresift.kernels.jit import Integer
from coresift.kernels.sweep import Frame

_NUMBERS = ("vertex", "begin", "end")  # compiled code reads them with a leading underscore


class HandleType(types.Type):  # type: ignore[misc]
    def __init__(self, frame: Any) -> None:
        self.frame = frame
        super().__init__(type(self).__name__.removesuffix("Type"))

    @property
    def key(self) -> Any:
        return self.frame


class VertexType(HandleType):
    """Its range has all of its edges."""


class EdgeType(HandleType):
    """It is at the position `_begin`."""


class EdgeListType(HandleType, types.IterableType):  # type: ignore[misc]
    @property
    def iterator_type(self) -> Any:
        return _IteratorType(self.frame)


class _IteratorType(HandleType, types.IteratorType):  # type: ignore[misc]
    @property
    def yield_type(self) -> Any:
        return EdgeType(self.frame)


class _HandleModel(models.StructModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        cursor = [("cursor", types.EphemeralPointer(types.int64))] if isinstance(kind, _IteratorType) else []
        super().__init__(
            manager, kind, [("frame", types.voidptr), *((name, types.int64) for name in _NUMBERS), *cursor]
        )


for _kind in (VertexType, EdgeType, EdgeListType, _IteratorType):
    register_model(_kind)(_HandleModel)
for _kind in (VertexType, EdgeType, EdgeListType):
    for _name in _NUMBERS:
        make_attribute_wrapper(_kind, _name, f"_{_name}")


def _fields(context: Any, builder: Any, kind: Any, value: Any) -> list[Any]:
    """Emit the frame's address and the three numbers of a handle."""
    handle = context.make_helper(builder, kind, value)
    return [handle[i] for i in range(1 + len(_NUMBERS))]


def _make(context: Any, builder: Any, kind: Any, fields: list[Any]) -> Any:
    handle = context.make_helper(builder, kind)
    for i, field in enumerate(fields):
        handle[i] = field
    return handle._getvalue()


@lower_builtin("getiter", EdgeListType)  # type: ignore[untyped-decorator]
def _iterate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    frame, vertex, begin, end = _fields(context, builder, signature.args[0], args[0])
    cursor = cgutils.alloca_once_value(builder, begin)
    return _make(context, builder, signature.return_type, [frame, vertex, begin, end, cursor])


@lower_builtin("iternext", _IteratorType)  # type: ignore[untyped-decorator]
@iternext_impl(RefType.UNTRACKED)  # type: ignore[untyped-decorator]
def _next_edge(context: Any, builder: Any, signature: Any, args: Any, result: Any) -> None:
    (kind,) = signature.args
    frame, vertex, _, end = _fields(context, builder, kind, args[0])
    cursor = context.make_helper(builder, kind, args[0]).cursor
    position = builder.load(cursor)
    has_edge = builder.icmp_signed("<", position, end)
    result.set_valid(has_edge)
    with builder.if_then(has_edge):
        result.yield_(_make(context, builder, kind.yield_type, [frame, vertex, position, end]))
        builder.store(builder.add(position, position.type(1)), cursor)


# Each function below defines a Numba intrinsic: it takes the arguments' types, and returns a signature and a function
# that emits LLVM code.


def _pinned(typing: Any, frame: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = builder.bitcast(cgutils.alloca_once_value(builder, args[0]), cgutils.voidptr_t)
        return _make(context, builder, signature.return_type, [address])

    return VertexType(frame)(frame), emit


def _frame_of(typing: Any, handle: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address, *_ = _fields(context, builder, handle, args[0])
        return builder.load(builder.bitcast(address, context.get_value_type(handle.frame).as_pointer()))

    return handle.frame(handle), emit


def _maker(kind: type[HandleType]) -> Callable[[Any, Integer, Integer, Integer], Any]:
    def make(typing: Any, other: Any, vertex: Any, begin: Any, end: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            address, *_ = _fields(context, builder, other, args[0])
            return _make(context, builder, signature.return_type, [address, *args[1:]])

        return kind(other.frame)(other, types.int64, types.int64, types.int64), emit

    return cast(Callable[[Any, Integer, Integer, Integer], Any], intrinsic(make))


pinned = cast(Callable[[Frame], Any], intrinsic(_pinned))
"""Copies a frame to the caller's stack, and returns a handle from which others can be made."""
frame_of = cast(Callable[[Any], Frame], intrinsic(_frame_of))
"""The frame of a handle. Only code that counts no references may call it."""
make_vertex, make_edge, make_edge_list = _maker(VertexType), _maker(EdgeType), _maker(EdgeListType)
"""``make_vertex(other, vertex, begin, end)`` is a handle in the frame of another."""
