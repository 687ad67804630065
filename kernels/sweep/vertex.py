"""What a vertex program can do with a vertex and its edges. `coresift.sweep` documents each attribute and method.

Every index that comes from the program is checked. As Numba's overloads do, each function here gets the types of its
arguments, and returns the function to compile for them.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import ir, rewrites
from numba.core.errors import TypingError
from numba.extending import lower_setattr, overload, overload_attribute, overload_method

from coresift.kernels.jit import Integer, step
from coresift.kernels.sweep import HAS_REMOVED, N_ADDED
from coresift.kernels.sweep.handles import (
    EdgeListType,
    EdgeType,
    HandleType,
    VertexType,
    frame_of,
    make_edge,
    make_edge_list,
    make_vertex,
)
from coresift.kernels.sweep.read_only import read_only

_OPTIONS = {"_nrt": False, "forceinline": True, "boundscheck": False}
_WITH_HEAP = _OPTIONS | {"_nrt": True}
"""For the functions that may return a row, or copy one. They get their arrays in tuples, from code without the heap."""
_OMITTED = (types.NoneType, types.Omitted, type(None))


def _attribute(kind: type[HandleType], name: str, getter: Callable[[Any], Any], options: Any = _OPTIONS) -> None:
    def typed(handle):  # type: ignore[no-untyped-def]
        if (kind, name) == (EdgeType, "value"):
            _require_edge_values(handle)
        return getter

    overload_attribute(kind, name, jit_options=options, strict=False)(typed)


def _method(kind: type[HandleType], name: str, options: Any = _OPTIONS) -> Callable[[Any], Any]:
    return overload_method(kind, name, jit_options=options, strict=False)  # type: ignore[no-any-return]


def _require_edge_values(handle: Any) -> None:
    edges = handle.frame[handle.frame.fields.index("edges")]
    if edges[edges.fields.index("values")] == types.none:
        raise TypingError("the edges have no values; pass edge_values")


def _require_index(kind: Any) -> None:
    if not isinstance(kind, types.Integer):
        raise TypingError(f"an index must be an integer, not {kind}")


@step
def vertex_at(handle: Any, v: Integer) -> Any:
    """Return a vertex of the interval."""
    edges = frame_of(handle).edges
    row = np.uint64(2 * (v - edges.first))
    return make_vertex(handle, v, edges.offsets[row], edges.offsets[row + np.uint64(2)])


@step
def _one_side(v: Any, is_out: bool) -> Any:
    frame = frame_of(v)
    if not frame.directed:
        return make_edge_list(v, v._vertex, v._begin, v._end)
    middle = frame.edges.offsets[np.uint64(2 * (v._vertex - frame.edges.first) + 1)]
    return make_edge_list(v, v._vertex, middle if is_out else v._begin, v._end if is_out else middle)


@step
def _slot(edge: Any) -> Integer:
    return frame_of(edge).edges.slots[np.uint64(edge._begin)]


@step
def _neighbor(edge: Any) -> Integer:
    return frame_of(edge).edges.neighbors[np.uint64(edge._begin)]


@step
def _vertex_value(handle: Any, index: Integer) -> tuple[Any]:
    return (frame_of(handle).vertices.values[np.uint64(index)],)


@step
def _edge_value(edge: Any) -> tuple[Any]:
    return (frame_of(edge).edges.values[_slot(edge)],)  # type: ignore[index]


@step
def _added_values(v: Any) -> tuple[Any]:
    return (frame_of(v).added.values,)


def _weight(edge: Any) -> Any:
    weights = frame_of(edge).edges.weights
    return weights[_slot(edge)] if len(weights) else 1.0


_attribute(VertexType, "index", lambda v: v._vertex)
_attribute(VertexType, "value", lambda v: _vertex_value(v, v._vertex)[0], _WITH_HEAP)
_attribute(VertexType, "edges", lambda v: make_edge_list(v, v._vertex, v._begin, v._end))
_attribute(VertexType, "in_edges", lambda v: _one_side(v, False))
_attribute(VertexType, "out_edges", lambda v: _one_side(v, True))
_attribute(VertexType, "n_vertices", lambda v: len(frame_of(v).vertices.now))
_attribute(VertexType, "pass_number", lambda v: frame_of(v).pass_number)
_attribute(EdgeType, "neighbor", lambda edge: np.int64(_neighbor(edge)))
_attribute(EdgeType, "neighbor_value", lambda edge: read_only(_vertex_value(edge, _neighbor(edge))[0]), _WITH_HEAP)
_attribute(EdgeType, "value", lambda edge: _edge_value(edge)[0], _WITH_HEAP)
_attribute(EdgeType, "weight", _weight)


@step
def _set_vertex_value(v: Any, value: Any) -> None:
    frame_of(v).vertices.values[np.uint64(v._vertex)] = value


@step
def _set_edge_value(edge: Any, value: Any) -> None:
    frame_of(edge).edges.values[_slot(edge)] = value  # type: ignore[index]


@numba.njit(**_WITH_HEAP)  # type: ignore[untyped-decorator]
def _set_row(handle: Any, row: Any) -> None:
    handle.value[:] = row


def _setter(kind: type[HandleType], function: Any) -> None:
    """Let a program assign to ``value``. Numba has no overload for that, so the call of `function` is emitted."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        typing = context.typing_context
        is_row = isinstance(typing.resolve_getattr(signature.args[0], "value"), types.Array)
        if isinstance(signature.args[1], types.Array) and not is_row:
            raise TypingError("an array cannot be assigned to a value that is not a row")
        typed = typing.resolve_value_type(_set_row if is_row else function)
        call = typing.resolve_function_type(typed, signature.args, {})
        return context.get_function(typed, call)(builder, args)

    lower_setattr(kind, "value")(emit)


_setter(VertexType, _set_vertex_value)
_setter(EdgeType, _set_edge_value)


@rewrites.register_rewrite("after-inference")
class _AssignWithoutCast(rewrites.Rewrite):  # type: ignore[misc]
    """Gives a setter the array that is assigned, or whatever is assigned to a row, in its own type.

    Numba would cast it to the type of ``value`` unchecked, and so read a column as if it were contiguous.
    """

    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        self._block, self._calltypes, self._signatures = block, calltypes, {}
        for statement in block.find_insts(ir.SetAttr):
            if not isinstance(typemap[statement.target.name], HandleType):
                continue
            (target, wanted), given = calltypes[statement].args, typemap[statement.value.name]
            has_array = isinstance(wanted, types.Array) or (isinstance(given, types.Array) and given.ndim)
            if has_array and given != wanted:
                self._signatures[statement] = types.void(target, given)
        return bool(self._signatures)

    def apply(self) -> Any:
        for statement, signature in self._signatures.items():
            del self._calltypes[statement]  # it takes no second value for a key
            self._calltypes[statement] = signature
        return self._block


@overload(len, jit_options=_OPTIONS, strict=False)  # type: ignore[untyped-decorator]
def _count_edges(edges: Any) -> Any:
    return (lambda edges: edges._end - edges._begin) if isinstance(edges, EdgeListType) else None


@overload(operator.getitem, jit_options=_OPTIONS, strict=False)  # type: ignore[untyped-decorator]
def _edge_by_index(edges: Any, index: Any) -> Any:
    def get(edges: Any, index: Integer) -> Any:
        position = np.int64(index) + (edges._end if index < 0 else edges._begin)
        if not edges._begin <= position < edges._end:
            raise IndexError("the vertex has no edge with that index")
        return make_edge(edges, edges._vertex, position, edges._end)

    return get if isinstance(edges, EdgeListType) and isinstance(index, types.Integer) else None


@_method(VertexType, "schedule")
def _schedule_vertex(v: Any, index: Any = None) -> Any:
    def itself(v: Any, index: Any = None) -> None:
        frame_of(v).vertices.later[np.uint64(v._vertex)] = True

    def other(v: Any, index: Any = None) -> None:
        later = frame_of(v).vertices.later
        if not 0 <= index < len(later):
            raise IndexError("schedule got an index that no vertex has")
        later[index] = True

    if isinstance(index, _OMITTED):
        return itself
    _require_index(index)
    return other


@_method(EdgeType, "schedule")
def _schedule_neighbor(edge: Any) -> Any:
    def schedule(edge: Any) -> None:
        vertices, neighbor = frame_of(edge).vertices, _neighbor(edge)
        flags = vertices.now if neighbor > edge._vertex else vertices.later
        if not flags[neighbor]:  # a needless write would take the cache line from the other threads
            flags[neighbor] = True

    return schedule


@_method(EdgeType, "remove")
def _remove_edge(edge: Any) -> Any:
    def remove(edge: Any) -> None:
        frame = frame_of(edge)
        frame.edges.removed[_slot(edge)] = True
        frame.notes[HAS_REMOVED] = 1

    return remove


@step
def _append_edge(v: Any, source: Integer, target: Integer, weight: float) -> Integer:
    """Enter an edge in the thread's buffer, and return its row there."""
    frame = frame_of(v)
    added, row, n = frame.added, frame.notes[N_ADDED], len(frame.vertices.now)
    if not (0 <= source < n and 0 <= target < n):
        raise IndexError("add_edge got an index that no vertex has")
    if not np.isfinite(weight) or (weight != 1 and not frame.weighted):
        raise ValueError("add_edge needs a finite weight, and takes none if the graph has no weights")
    most = len(added.adders) // 2
    if row >= most and added.adders[row - most] == v._vertex:
        raise ValueError("one update adds more than max_new_edges edges; raise that option")
    added.adders[row], added.sources[row], added.targets[row], added.weights[row] = v._vertex, source, target, weight
    frame.notes[N_ADDED] = row + 1
    return row


@_method(VertexType, "add_edge", _WITH_HEAP)
def _add_edge(v: Any, source: Any, target: Any, value: Any = None, weight: Any = 1.0) -> Any:
    def with_zero(v: Any, source: Any, target: Any, value: Any = None, weight: Any = 1.0) -> None:
        _append_edge(v, source, target, weight)

    def with_value(v: Any, source: Any, target: Any, value: Any = None, weight: Any = 1.0) -> None:
        _added_values(v)[0][_append_edge(v, source, target, weight)] = value

    _require_index(source)
    _require_index(target)
    if isinstance(value, _OMITTED):
        return with_zero
    _require_edge_values(v)
    return with_value
