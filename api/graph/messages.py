"""`aggregate_messages` and `pregel` (Malewicz et al., SIGMOD 2010): the user's own algorithms, as messages on edges.

This file checks the arguments and joins the results. `supersteps` and `best_first` have the loops of a partition.
"""

import dataclasses
import warnings
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.graph_arguments import Weight
from coresift.data.ids import to_host
from coresift.data.labels import aligned, is_labelled
from coresift.data.partitions.edges import Direction
from coresift.data.partitions.parts import GraphPartition
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph import best_first, orders, supersteps
from coresift.graph.joins import sides_read
from coresift.graph.overflow import widen
from coresift.graph.passes import EdgeSource
from coresift.graph.supersteps import Outcome, Schedule
from coresift.graph.triplets import Counters, MessageProgram, Send, check_counters
from coresift.graph.updates import Reduce, Update, UpdateRule
from coresift.kernels.edges import REDUCTIONS

if TYPE_CHECKING:
    from distributed import Client

SIDES = {"both": (True, True), "source": (True, False), "target": (False, True), "none": (False, False)}
VERTEX_BYTES = 48  # of memory for each vertex, beside its values
VALUE_COPIES = 6  # that may be alive at once, messages and results included
ALIGNING_BYTES = 48  # for each vertex, while a Series is put in their order
ARC_SECONDS = 1e-8  # of one core, for each number that is sent
LIKELY_ROUNDS = 10  # a guess, for the choice of device and workers
SPARE_ROUNDS = 10_000  # without max_rounds, beside the 2 n in which a change can cross any graph and come back


def _as_values(values: Any, graph: EdgeSource, are_read: bool) -> NDArray[Any]:
    """Return `values` as an array with a number or a row for each vertex."""
    if is_labelled(values):
        graph.reserve(ALIGNING_BYTES * graph.n, "matching labels")
        values = aligned(values, graph.g.labels, "values", "vertex of g")
    if values is None and not are_read:
        return np.zeros(graph.n, np.bool_)
    array = np.asarray(to_host(values))
    if array.dtype.kind not in "biuf":
        found = "None, unless send reads neither end" if values is None else array.dtype
        raise TypeError(f"values must be numbers, not {found}")
    if array.shape[:1] != (graph.n,) or array.ndim > 2 or 0 in array.shape[1:]:
        wanted = f"a number or a row for each of the {graph.n:,} vertices"
        raise ValueError(f"values must have {wanted}, but has shape {array.shape}")
    return array


class _Loop(NamedTuple):
    """A partition's loop with its arguments: one broadcast, since each takes a few trips to the workers."""

    function: Callable[..., Any]
    values: NDArray[Any]
    arguments: dict[str, Any]

    @property
    def nbytes(self) -> int:
        return self.values.nbytes


def _rank(partition: GraphPartition, executor: SerialExecutor, comm: Communicator, loop: _Loop) -> Any:
    return loop.function(partition, executor, comm, values=loop.values, **loop.arguments)


class _Job:
    """The arguments that both calls take, checked."""

    def __init__(
        self, g: Any, values: Any, send: Any, reduce: Any, uses: Any, direction: Any, weight: Weight, settings: Settings
    ) -> None:
        if not callable(send):
            raise TypeError(f"send must be a function of source values, target values and weights, not {send!r}")
        sides = SIDES.get(arrays.choice(uses, "uses", ("auto", *SIDES))) or sides_read(send)
        arrays.choice(reduce, "reduce", (*REDUCTIONS, "mode"))
        arrays.choice(direction, "direction", ("in", "out", "both"))
        if np.ma.is_masked(values):
            raise ValueError("values has masked entries; fill them in")
        self._direction: Direction = direction
        self.graph = EdgeSource(g, settings, VERTEX_BYTES, weight)
        self.values = _as_values(values, self.graph, any(sides))
        self._value_bytes = 8 * self.values[:1].size  # messages, and integer values, have 64 bits
        self.graph.reserve(VALUE_COPIES * self._value_bytes * self.graph.n, "holding values")
        self.program = MessageProgram(send, reduce, *sides, saturates=False)

    def run(self, loop: Callable[..., Any], rounds: int, total: int, parts: int | None, **arguments: Any) -> list[Any]:
        """Return each partition's result of a loop of about so many `rounds`. Its bar counts up to `total`."""
        graph, is_async = self.graph, loop is best_first.iterate
        if is_async:  # a shuffle would have to be repeated by all after the loss of one
            graph.cut_here_if_small()
        seconds = rounds * graph.n_edges * ARC_SECONDS * max(self._value_bytes / 8, 1)
        with graph.executor(seconds) as executor, executor.progress(total):
            count, n_concurrent = graph.count_partitions(executor, parts, seconds, rounds + 2, self._value_bytes)
            partitions = graph.partitions(executor, self._direction, count, n_concurrent)
            shared = executor.broadcast(_Loop(loop, widen(self.values), arguments))
            return executor.group(_rank, partitions, resumes_alone=is_async, loop=shared).collect()


def _add_counts(counters: Counters | None, rounds: int, of_partitions: Iterable[Counters]) -> None:
    if counters is not None:
        for counted in (Counters(rounds=rounds), *of_partitions):
            counters._add(counted)


def _identity(reduce: Reduce, dtype: np.dtype[Any]) -> Any:
    """Return what no messages combine to."""
    lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return {"sum": 0, "min": highest, "max": lowest, "mode": np.nan if dtype.kind == "f" else lowest}[reduce]


def aggregate_messages(
    g: Any,
    values: Any,
    send: Send,
    reduce: Reduce,
    uses: str = "auto",
    *,
    direction: str = "in",
    weight: Weight = "auto",
    counters: Counters | None = None,
    parts: int | None = None,
    device: str | None = None,
    client: "Client | None" = None,
) -> NDArray[Any]:
    """Send a message along each edge, from its source to its target, and combine the messages at each vertex.

    An undirected edge carries one each way, and an undirected loop one.

    Parameters
    ----------
    g : Graph, shards, SciPy sparse matrix or NetworkX graph
    values : array, mapping, Series or DataFrame
        A number or a row for each of ``g.labels``: by label if they have labels, and otherwise in that order. It may be
        None if `send` reads neither end.
    send : callable
        ``send(source_values, target_values, weights)`` gets columns for many edges, as NumPy arrays or, on a GPU, as
        CuPy arrays, which take the same operators and NumPy functions. Without weights, each edge weighs 1.0. It
        returns a number or a row for each edge, which must depend on that edge alone. Several threads may
        call it at once. It gets integers as int64, and is also tried on their extremes, so that none wraps around.
    reduce : {"sum", "min", "max", "mode"}
        The mode is the most frequent message, or the least of those that tie.
    uses : {"auto", "both", "source", "target", "none"}, default "auto"
        The values that `send` reads. It gets None for the others, which saves gathering and sending them. By default,
        they are found from the code of a plain function or method.
    direction : {"in", "out", "both"}, default "in"
        Whether a vertex hears along its edges in, out or both. The "source" is always the end that sends.
    weight : "auto", None, True or str, default "auto"
        The weights that `send` gets, as in `pagerank`.
    counters : Counters, optional
    parts : int, optional
        The number of partitions of the edges: by default, one for each worker if that is faster. Results are the same.
    device, client : optional
        As in `config`, for this call.

    Returns
    -------
    numpy.ndarray
        float64 or int64. A vertex without messages has 0 for a sum; for a minimum, inf or the largest integer; for a
        maximum, −inf or the smallest; and for a mode, NaN or the smallest. An integer beyond int64 is a ValueError.

    Examples
    --------
    >>> import coresift as cs
    >>> g, ages = cs.Graph.from_edges(["ana", "bo"], ["cy", "cy"], directed=True), [30, 50, 40]
    >>> cs.aggregate_messages(g, ages, lambda source, target, _: source > target, "sum")  # older followers
    array([0, 0, 1])
    """
    job = _Job(g, values, send, reduce, uses, direction, weight, current(device=device, client=client))
    check_counters(counters)
    if not job.graph.n:
        return np.empty(job.values.shape)
    results = job.run(supersteps.aggregate, rounds=1, total=1, parts=parts, program=job.program)
    receivers, messages, counted = zip(*results, strict=True)
    combined = np.concatenate(messages)
    out = np.full((job.graph.n, *combined.shape[1:]), _identity(reduce, combined.dtype), combined.dtype)
    out[np.concatenate(receivers)] = combined
    _add_counts(counters, 1, counted)
    return out


def pregel(
    g: Any,
    values: Any,
    send: Send,
    reduce: Reduce,
    update: Update | None = None,
    *,
    mode: str = "rounds",
    active: Any = None,
    when: str | None = None,
    max_rounds: int | None = None,
    uses: str = "auto",
    direction: str = "in",
    weight: Weight = "auto",
    counters: Counters | None = None,
    parts: int | None = None,
    device: str | None = None,
    client: "Client | None" = None,
) -> NDArray[Any]:
    """Repeat rounds of messages until no value changes, and return the values.

    In a round, the edges of active vertices send, and each vertex that gets messages is updated. Those whose values
    changed are active in the next round.

    Parameters
    ----------
    g, values, send, reduce
        As in `aggregate_messages`. The values keep their type.
    update : callable, optional
        ``update(values, messages)`` gets NumPy arrays for some vertices, and returns their new values. By default it
        is `reduce` of the value and the message, and a mode replaces the value. It must depend on each row alone.
    mode : {"rounds", "async"}, default "rounds"
        ``"async"`` gives the same values without rounds: each part sends from its best vertices first, and waits for
        no other. That is faster on a deep graph, such as roads. It refuses a program whose result could depend on the
        order: it takes only "min" or "max", no `update`, `when` or `max_rounds`, and a `send` that ignores the target
        and does not fall as the source's value rises. Each part's arcs must fit in memory.
    active : label, sequence of labels, or mapping or Series of booleans, optional
        The vertices that are active in the first round. By default, all.
    when : {"source", "either", "always"}, default "source", or for a mode "always"
        An edge sends when its source is active, when either end is, or in every round. A sum over all of a vertex's
        edges, as in PageRank, needs ``"always"``.
    max_rounds : int, optional
        Stop after so many rounds, with a RuntimeWarning if values still changed in the last. Without it, a run that
        goes round in a cycle, or takes over 2 n + 10,000 rounds, is a ValueError.
    uses, direction, weight, counters, parts, device, client
        As in `aggregate_messages`.

    Examples
    --------
    >>> import coresift as cs, math
    >>> roads = cs.Graph.from_edges([0, 1, 0], [1, 2, 2], [1.5, 1.0, 4.0])
    >>> cs.pregel(roads, [0, math.inf, math.inf], lambda near, _, km: near + km, "min", active=0)  # shortest paths
    array([0. , 1.5, 2.5])
    """
    settings = current(device=device, client=client)
    is_async = arrays.choice(mode, "mode", ("rounds", "async")) == "async"
    if is_async and settings.device == "auto":  # its steps are too small for a GPU to gain
        settings = dataclasses.replace(settings, device="cpu")
    job = _Job(g, values, send, reduce, uses, direction, weight, settings)
    if when is None:
        when = "always" if reduce == "mode" else "source"
    when = arrays.choice(when, "when", ("source", "either", "always"))
    if max_rounds is not None:
        max_rounds = positive_integer(max_rounds, "max_rounds")
    if update is not None and not callable(update):
        raise TypeError(f"update must be a function of values and messages, not {update!r}")
    check_counters(counters)
    if is_async:
        orders.check_options(job.program, job.values, update, when, max_rounds)
    seeds = None if active is None else np.unique(job.graph.g._indices(active, "active")).astype(np.int64)
    if not job.graph.n:
        return job.values.copy()

    likely_rounds = min(max_rounds or LIKELY_ROUNDS, LIKELY_ROUNDS)
    schedule = Schedule(when, seeds, max_rounds or 2 * job.graph.n + SPARE_ROUNDS, is_open_ended=max_rounds is None)
    # With the default update, a message counts only if it beats its vertex's value.
    program = job.program._replace(saturates=update is None and reduce != "mode")
    rule = UpdateRule(update, reduce, job.values.dtype, None if update is None else job.graph.g.labels)
    loop = best_first.iterate if is_async else supersteps.iterate
    outcomes: list[Outcome] = job.run(
        loop, likely_rounds, max_rounds or 1, parts, program=program, rule=rule, schedule=schedule
    )

    _, _, rounds, n_changed, is_cycle = outcomes[0]
    if n_changed and max_rounds is None:
        fault = "go round in a cycle" if is_cycle else "still change"
        raise ValueError(f"the values {fault} after {rounds:,} rounds; pass max_rounds to stop at some round")
    _add_counts(counters, rounds, (outcome.counters for outcome in outcomes))
    if n_changed:
        message = f"max_rounds={max_rounds} ended pregel, while {n_changed:,} vertices still changed in the last round"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    final_values = [outcome.values for outcome in outcomes]
    return np.concatenate(final_values, dtype=job.values.dtype, casting="unsafe")  # each update was checked to fit
