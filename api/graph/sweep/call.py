"""`sweep`: the user's own algorithm, as a function that updates one vertex and its edges."""

import contextlib
import dataclasses
import inspect
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba.core.errors import NumbaError, UnsupportedBytecodeError
from numpy.typing import NDArray

from coresift.data import frames
from coresift.data.graph import Graph
from coresift.data.graph_arguments import Weight
from coresift.data.ids import read_only, to_host
from coresift.data.labels import aligned, is_labelled
from coresift.data.partitions.edges import Edges, MemoryEdges
from coresift.dispatch.progress import progress_bar
from coresift.dispatch.settings import positive_integer
from coresift.graph.messages import ALIGNING_BYTES, SPARE_ROUNDS
from coresift.graph.sweep.checkpoint import Checkpoint, State
from coresift.graph.sweep.digests import digest_of
from coresift.graph.sweep.passes import HostGraph, Sweeper, sweeper_of
from coresift.graph.sweep.working_copy import EdgeTable, row_bytes
from coresift.kernels import disk
from coresift.kernels.sweep import VertexState
from coresift.kernels.sweep.program import compile_program

MAX_NEW_EDGES = 1024  # that one update may add, by default
NEW_EDGE_BYTES = 20  # in a thread's buffer, beside its value


@dataclasses.dataclass(frozen=True, eq=False)
class SweepResult:
    """What `sweep` returns. Its docstring describes the attributes."""

    vertex_values: NDArray[Any]
    edge_values: NDArray[Any] | None
    graph: Any
    passes: int
    converged: bool

    def to_frame(self, library: frames.FrameLibrary = "pandas") -> Any:
        """Return a table of ``vertex`` and ``value``. Records and rows have a column for each number."""
        values = self.vertex_values
        columns = {name: values[name] for name in values.dtype.names} if values.dtype.names else {"value": values}
        flat: dict[str, Any] = {}
        for name, column in columns.items():
            rows = column.reshape(len(column), -1).T if column.ndim > 1 else ()
            flat |= {f"{name}_{i}": each for i, each in enumerate(rows)} or {name: column}
        return frames.to_frame({"vertex": self.graph.labels} | flat, library)


def _is_numeric(dtype: np.dtype[Any]) -> bool:
    """Return whether Numba can compute with a type: numbers, or records of numbers and of arrays of them."""
    if dtype.names:
        return all(_is_numeric(dtype[name].base) for name in dtype.names)
    return dtype.isnative and dtype.kind in "biufc" and dtype.char not in "egG"


def _as_values(values: Any, size: int, name: str, owners: str) -> NDArray[Any]:
    """Return a value or a row for each of so many vertices or edges. A single value is broadcast."""
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked entries; fill them in")
    array = np.asarray(values if isinstance(values, np.void) else to_host(values))
    if not _is_numeric(array.dtype) or not array.itemsize:
        raise TypeError(f"{name} must be numbers or records of numbers, not {array.dtype}")
    if not array.ndim:
        return np.broadcast_to(array, size)
    if len(array) != size or array.ndim > 2 or 0 in array.shape[1:]:
        wanted = f"be one value, or have a value or a row for each of the {size:,} {owners}"
        raise ValueError(f"{name} must {wanted}, but has shape {array.shape}")
    return array


def _as_arguments(args: Any) -> tuple[Any, ...]:
    """Return the program's further arguments. Its threads share them, so arrays cannot be written."""
    if not isinstance(args, tuple | list):
        raise TypeError(f"args must be a tuple of numbers and arrays, not {type(args).__name__}")
    converted = [np.asarray(to_host(each)) for each in args]
    for i, array in enumerate(converted):
        if not _is_numeric(array.dtype):
            raise TypeError(f"args[{i}] must be a number or an array of numbers, not {args[i]!r:.60}")
    return tuple(read_only(array) if array.ndim else array[()] for array in converted)


def _as_function(update: Any, n_args: int) -> Callable[..., None]:
    function = getattr(update, "py_func", update)  # Numba's own options would check no index
    if not inspect.isfunction(function) or inspect.isgeneratorfunction(function):
        raise TypeError(f"update must be a plain function of a vertex, not {update!r:.60}")
    try:
        inspect.signature(function).bind(*range(1 + n_args))
    except TypeError as error:
        raise TypeError(f"update must take a vertex and the {n_args} value(s) of args: {error}") from None
    return function


def _start(graph: HostGraph, vertex_values: Any, edge_values: Any, active: Any) -> State:
    if is_labelled(vertex_values):
        graph.reserve(ALIGNING_BYTES * graph.n, "matching labels")
        vertex_values = aligned(vertex_values, graph.g.labels, "vertex_values", "vertex of g")
    vertex_values = _as_values(vertex_values, graph.n, "vertex_values", "vertices")
    graph.reserve(2 * row_bytes(vertex_values) * graph.n, "holding vertex_values")
    if edge_values is not None:
        edge_values = _as_values(edge_values, graph.n_edges, "edge_values", "edges")
    scheduled = np.full(graph.n, active is None)
    if active is not None:
        scheduled[graph.g._indices(active, "active")] = True
    return State(0, np.array(vertex_values, order="C"), scheduled, graph.table._replace(values=edge_values))


def _essence(report: str) -> str:
    """Cut Numba's report down to the cause, and the first line of the user's source that it shows."""
    report = re.sub(r"\x1b\[[0-9;]*m|Failed in nopython mode.*", "", report)
    own = re.search(r"TypingError: (.*)\n *raised from .*sweep.vertex\.py", report)
    cause = own[1] if own else re.split(r"\n(?:File \"|During: |There are \d+ candidate)", report)[0].strip()
    place = re.search(r'^File "(?![^"]*sweep.program\.py).*?\^', report, re.MULTILINE | re.DOTALL)
    return f"{cause}\n{place[0]}" if place else cause


@contextlib.contextmanager
def _explaining_errors(sweeper: Sweeper, labels: NDArray[Any], passes: Callable[[], int]) -> Iterator[None]:
    """Say where a program failed, or why it cannot be compiled."""
    try:
        yield
    except (NumbaError, UnsupportedBytecodeError, NotImplementedError) as error:
        if sweeper.failed_at is not None:
            raise
        raise TypeError(f"Numba cannot compile update: {_essence(str(error))}") from error
    except Exception as error:
        if sweeper.failed_at is not None:
            error.add_note(f"in the update of the vertex {labels.item(sweeper.failed_at)!r}, in pass {passes()}")
        raise


def _changed_graph(labels: NDArray[Any], edges: Edges) -> Graph:
    assert isinstance(edges, MemoryEdges)
    g = Graph(labels, edges.stored.tails, edges.stored.heads, None, edges.directed)
    g._weights = edges.stored.weights if edges.weighted else None  # they are checked, and may be too many to copy
    return g


def _own_values(table: EdgeTable, start: EdgeTable, free_bytes: int) -> NDArray[Any] | None:
    """Return the edges' last values. If no pass has run, those are still the caller's, and are copied."""
    if table.values is None or table.values is not start.values:
        return table.values
    zeros: Any = np.zeros if table.fits(len(table.edges), free_bytes) else disk.mapped
    values: NDArray[Any] = zeros(table.values.shape, table.values.dtype)
    values[...] = table.values
    return values


def sweep(
    g: Any,
    update: Callable[..., None],
    vertex_values: Any,
    edge_values: Any = None,
    max_passes: int | None = None,
    *,
    args: tuple[Any, ...] = (),
    active: Any = None,
    weight: Weight = "auto",
    checkpoint: str | os.PathLike[str] | None = None,
    max_new_edges: int = MAX_NEW_EDGES,
) -> SweepResult:
    """Call `update` for each scheduled vertex in the order of ``g.labels``, pass after pass, until none is scheduled.

    An update sees at once what earlier ones wrote. The result is that of serial passes, on any number of threads and
    under any memory limit. Programs run on the CPU threads of this process, whatever device or client is set.

    Parameters
    ----------
    g : Graph, shards, SciPy sparse matrix or NetworkX graph
        It is never changed. Edges that do not fit the memory limit get a working copy in the temporary folder.
    update : function
        ``update(v, *args)``, which Numba compiles. The vertex has ``value``, ``index``, ``edges``, ``in_edges``,
        ``out_edges``, ``n_vertices``, ``pass_number``, ``schedule(index=None)`` and ``add_edge(source, target,
        value=None, weight=1.0)``. An edge has ``value``, ``weight``, ``neighbor``, ``neighbor_value``, ``schedule()``
        and ``remove()``. Only the two ``value`` attributes may be written. Edges come and go between passes.
    vertex_values : number, array, mapping or Series
        One value for all vertices, or a number, row or record for each. The values keep their type.
    edge_values : number or array, optional
        The same, in the order of ``g.edges()``, or for shards of ``g.load().edges()``. Both ends see an edge's value.
    max_passes : int, optional
        Without it, a run of over 2 n + 10,000 passes is a ValueError.
    args : tuple of numbers and arrays, optional
        Further arguments of `update`, which it can only read. Other values of the same types need no new compilation.
    active : label, sequence of labels, or mapping or Series of booleans, optional
        The vertices that are scheduled for the first pass. By default, all.
    weight : "auto", None, True or str, default "auto"
        The weights that the edges show, as in `pagerank`. Without any, each weighs 1.0.
    checkpoint : path, optional
        A file that is replaced after each pass. If it exists, the same call goes on from there.
    max_new_edges : int, default 1024
        The most edges that one call of `update` may add.

    Returns
    -------
    SweepResult
        ``vertex_values`` and ``edge_values``; ``graph``, which is a new Graph if edges were added or removed, and whose
        edges ``edge_values`` follow; the number of ``passes``; ``converged``, which says that no vertex is still
        scheduled; and ``to_frame()``.

    Examples
    --------
    >>> import coresift as cs, math
    >>> def relax(v):  # shortest paths
    ...     for edge in v.edges:
    ...         v.value = min(v.value, edge.neighbor_value + edge.weight)
    ...     for edge in v.edges:
    ...         if v.value + edge.weight < edge.neighbor_value:
    ...             edge.schedule()
    >>> roads = cs.Graph.from_edges([0, 1, 0], [1, 2, 2], [1.5, 1.0, 4.0])
    >>> cs.sweep(roads, relax, [0, math.inf, math.inf], active=0).vertex_values
    array([0. , 1.5, 2.5])
    """
    args = _as_arguments(args)
    update = _as_function(update, len(args))
    max_new_edges = positive_integer(max_new_edges, "max_new_edges")
    graph = HostGraph(g, 0, weight)
    limit = 2 * graph.n + SPARE_ROUNDS if max_passes is None else positive_integer(max_passes, "max_passes")
    start = _start(graph, vertex_values, edge_values, active)
    buffer_bytes = 2 * max_new_edges * (NEW_EDGE_BYTES + row_bytes(start.table.values))
    graph.reserve(graph.settings.thread_count * buffer_bytes, "holding max_new_edges for each thread")
    file = None if checkpoint is None else Checkpoint(checkpoint, graph, update, args, start)
    done, values, scheduled, table = file.resume() if file else start
    if done > limit:
        raise ValueError(f"{checkpoint}: has {done:,} passes, but max_passes is {limit:,}")

    vertices = VertexState(values, np.zeros(graph.n, np.bool_), scheduled)
    with (
        sweeper_of(graph, table, directed=graph.directed) as sweeper,
        _explaining_errors(sweeper, graph.g.labels, lambda: done),
        progress_bar(limit - done, max_passes is not None and graph.settings.progress) as advance,
    ):
        del table
        loop = compile_program(update, False, digest_of(update))
        passes = sweeper.passes(loop, vertices, args, done, max_new_edges)
        while done < limit and next(passes, None):
            done += 1
            if file:
                file.save(State(done, values, scheduled, sweeper.table()))
            advance(1)
        if max_passes is None and scheduled.any():
            raise ValueError(
                f"vertices are still scheduled after {done:,} passes; pass max_passes to stop at some pass"
            )
        table = sweeper.table()
    final = graph.g if table.edges is start.table.edges else _changed_graph(graph.g._labels, table.edges)
    return SweepResult(values, _own_values(table, start.table, graph.free_bytes), final, done, not scheduled.any())
