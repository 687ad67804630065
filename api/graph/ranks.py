"""PageRank (Page, Brin, Motwani and Winograd, 1999), by power iteration. Each step is a pass over the edges.

A step G shrinks L1 distances by the damping d, so any x is within |G(x) − x| / (1 − d) of the limit: that ends the
iteration. An undirected graph has real eigenvalues, and Chebyshev's recurrence (Golub and Varga, 1961) then needs about
a third of the steps. In a directed one, the slowest errors are those trapped in loops and pairs, with eigenvalues ±d,
and one extrapolation removes them (Haveliwala et al., 2003). Both take the form of *momentum*: the new ranks move on by
a multiple of their distance from those of two steps ago.
"""

import copy
import math
import numbers
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.errors import InputError, Option
from coresift.data.graph_arguments import Weight
from coresift.data.ids import as_ids, to_host
from coresift.data.labels import is_labelled
from coresift.data.partitions.edges import MemoryEdges
from coresift.data.partitions.parts import DeviceGraphPartition, GraphPartition
from coresift.data.vertices import is_one_label
from coresift.dispatch.communicator import Communicator
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.passes import EdgeSource, check_strengths
from coresift.kernels.edges import UNIT, PageRankInputs, get_backend
from coresift.kernels.types import F64Array

if TYPE_CHECKING:
    from distributed import Client

VERTEX_BYTES = 96  # of memory for each vertex
HELD_BYTES = 24  # for each arc that is held, and twice that with weights: it is copied once
ARC_SECONDS = 1e-9  # of one core, in each step
MAX_OVERSHOOT = 4  # × damping^steps, twice what plain steps guarantee. After a larger change, momentum is dropped
TRAPPED_RATE = 0.95  # × damping. If the change falls more slowly than this, trapped errors dominate it
MAX_EXTRAPOLATION = 0.1  # the extrapolation waits until the change times its momentum is smaller than this
MIN_TOLERANCE = 1e-20  # a smaller one is lost in rounding, and would only add steps
DIRECTED_STEPS = 0.7  # the likely share of the guaranteed number of steps, for the progress bar and the dispatcher


class Distributions(NamedTuple):
    """As in `PageRankInputs`, for the whole graph."""

    restart: F64Array
    dangling: F64Array
    start: F64Array

    @property
    def nbytes(self) -> int:
        return sum(values.nbytes for values in self)


class Schedule(Protocol):
    """Chooses each step's momentum, and ends the iteration. Each rank has its own copy."""

    steps: int
    """How many were taken."""
    momentum: float
    """For the next one."""
    returns_newest: bool
    """Whether the result is the ranks after the last step, or those before it."""

    def ends_after(self, change: float) -> bool:
        """Take note of a step that changed the ranks by so much."""
        ...


AnySchedule = TypeVar("AnySchedule", bound=Schedule)


class PlainSchedule:
    """Steps without momentum, until the change is below the `goal`, or at most `max_steps`."""

    momentum = 0.0
    returns_newest = True

    def __init__(self, goal: float, max_steps: int) -> None:
        self._goal, self._max_steps = goal, max_steps
        self.steps = 0
        self.has_converged = False

    def ends_after(self, change: float) -> bool:
        self.steps += 1
        self.has_converged = change < self._goal
        return self.has_converged or self.steps >= self._max_steps


class _AcceleratedSchedule:
    """Steps until the change is within the goal, or so many plain steps in a row were taken that it must be.

    So the iteration ends even if rounding keeps the measured change above the goal.
    """

    returns_newest = False  # the last change bounds the error of the ranks before it

    def __init__(self, damping: float, goal: float, symmetric: bool) -> None:
        self._damping, self._goal = damping, goal
        self._chebyshev = symmetric
        self._omega = 2.0  # Chebyshev's weight
        self._extrapolation = damping**2 / (1 - damping**2)  # it cancels the eigenvalues ±d, and is used once
        self._previous_change = math.inf
        self._steps_left = _guaranteed_steps(damping, goal)
        self.steps = 0
        self.momentum = 0.0

    def ends_after(self, change: float) -> bool:
        damping = self._damping
        self._steps_left = _guaranteed_steps(damping, self._goal) if self.momentum else self._steps_left - 1
        self._chebyshev &= change <= MAX_OVERSHOOT * damping**self.steps
        self._omega = 1 / (1 - damping**2 * self._omega / 4)
        is_trapped = change > TRAPPED_RATE * damping * self._previous_change
        if self._chebyshev:
            self.momentum = self._omega - 1
        elif is_trapped and change * self._extrapolation < MAX_EXTRAPOLATION:
            self.momentum, self._extrapolation = self._extrapolation, 0.0
        else:
            self.momentum = 0.0
        self._previous_change = change
        self.steps += 1
        return change <= self._goal or self._steps_left <= 0


class PowerIteration(DeviceGraphPartition):
    """A partition with its ranks. Its arcs are held if they fit, and otherwise read again in each step.

    Shares and routing tables stay on the device, so only a few numbers pass through the host in a step.
    """

    def __init__(
        self, partition: GraphPartition, executor: SerialExecutor, comm: Communicator, inputs: PageRankInputs
    ) -> None:
        """`inputs` has no strengths yet if the partition is not counted."""
        super().__init__(partition, comm)
        self._executor, self._comm = executor, comm
        edges, is_counted = partition.edges, len(partition.counts) > 0
        n_arcs = int(partition.counts.sum()) if is_counted else len(edges) * len(edges.orientations("in"))
        arc_bytes = 2 * HELD_BYTES if edges.weighted else HELD_BYTES
        self._holds_arcs = n_arcs * arc_bytes <= self.free_bytes
        if not is_counted:
            inputs = self._with_strengths(inputs, cast(MemoryEdges, edges))
        self.state = get_backend(self.hardware).pagerank_state(self.hardware, edges.n, inputs)
        self._routes = [self.hardware.upload(route) if len(route) else None for route in self.routes]
        self._mirror = [self.hardware.upload(used) if len(used) else None for used in self.mirror]
        if self._holds_arcs and inputs.sorted_arcs is None:
            self.state.hold(self.arcs())
        self._trade_shares(0)

    def _with_strengths(self, inputs: PageRankInputs, edges: MemoryEdges) -> PageRankInputs:
        """Count a whole graph: on the device if that can hold its arcs, and otherwise on the host."""
        backend = get_backend(self.hardware)
        if self._holds_arcs and (graph := backend.sorted_graph(self.hardware, edges.n, edges.stored, edges.directed)):
            return inputs._replace(strengths=graph.strengths, sorted_arcs=graph.arcs)
        return inputs._replace(strengths=edges.degrees.strengths)

    def _trade_shares(self, change: int) -> int:
        """Bring all mirrors up to date. The same collective adds up the dangling rank, and `change`."""
        hardware, state = self.hardware, self.state
        outgoing = [None if route is None else hardware.take(state.shares, route) for route in self._routes]
        arrived = self._comm.all_to_all([(change, state.dangling_rank, shares) for shares in outgoing])
        changes, dangling_ranks, incoming = zip(*arrived, strict=True)
        for used, shares in zip(self._mirror, incoming, strict=True):
            if used is not None:
                hardware.put(state.shares, used, shares)
        self._dangling_rank = sum(dangling_ranks)
        return int(sum(changes))

    def step(self, damping: float, momentum: float) -> float:
        """Take a step together with the other partitions, and return |G(x) − x| for the ranks x before it."""
        streamed = () if self._holds_arcs else self.arcs()
        change = self.state.step(streamed, damping, self._dangling_rank, momentum, self._executor)
        return self._trade_shares(change) / UNIT


def _iterate_partition(
    partition: GraphPartition,
    executor: SerialExecutor,
    comm: Communicator,
    distributions: Distributions,
    damping: float,
    schedule: Schedule,
    likely_steps: int,
) -> tuple[F64Array, Schedule]:
    """Return a partition's ranks, and the schedule as it ended."""
    check_strengths(partition.weight_range)
    vertices = partition.vertices
    restart, dangling, start = (values if len(values) == 1 else values[vertices] for values in distributions)
    schedule, start, previous = comm.resumed or (copy.copy(schedule), start, None)
    weighted, strengths = partition.edges.weighted, partition.strengths
    inputs = PageRankInputs(vertices.start, weighted, strengths, restart, dangling, start, previous)
    power = PowerIteration(partition, executor, comm, inputs)

    def checkpoint() -> tuple[Schedule, F64Array, F64Array]:
        return copy.copy(schedule), power.state.ranks(newest=True).copy(), power.state.ranks(newest=False).copy()

    while not schedule.ends_after(power.step(damping, schedule.momentum)):
        executor.tick(int(schedule.steps <= likely_steps))  # if more steps are needed, the bar waits at its end
        comm.checkpoint(checkpoint)
    return power.state.ranks(schedule.returns_newest), schedule


def iterate(
    graph: EdgeSource,
    distributions: Distributions,
    damping: float,
    schedule: AnySchedule,
    likely_steps: int,
    parts: int | None = None,
) -> tuple[F64Array, AnySchedule]:
    """Run a power iteration to the end of its schedule. Return the ranks, and the schedule as it ended."""
    n_arcs = graph.n_edges if graph.directed else 2 * graph.n_edges
    seconds = likely_steps * (n_arcs + graph.n) * ARC_SECONDS
    with graph.executor(seconds) as executor, executor.progress(likely_steps):
        count, n_concurrent = graph.count_partitions(executor, parts, seconds, likely_steps, value_bytes=8)
        results = executor.group(
            _iterate_partition,
            graph.partitions_with_strengths(executor, count, n_concurrent),
            distributions=executor.broadcast(distributions),
            damping=damping,
            schedule=schedule,
            likely_steps=likely_steps,
        ).collect()
    ranks, schedules = zip(*results, strict=True)
    return np.concatenate(ranks), schedules[0]


def _guaranteed_steps(damping: float, goal: float) -> int:
    """Return how many plain steps bring the change within the goal, even after an overshoot."""
    if not damping:
        return 2
    return math.ceil(math.log(min(goal / (8 * MAX_OVERSHOOT), 0.5), damping))


def _are_weights(graph: EdgeSource, given: Any) -> bool:
    """Return whether a `personalization` without labels of its own is a weight for each vertex, or names vertices."""
    if is_one_label(graph.g._index, given):
        return False
    if isinstance(given, list | tuple) and not all(isinstance(value, numbers.Real | np.bool_) for value in given):
        return False
    values = np.asarray(given)
    if values.ndim != 1 or values.dtype.kind not in "biuf" or not len(values):
        return False
    if len(values) != graph.n:  # floats are then weights of the wrong length, unless some labels are floats
        return values.dtype.kind == "f" and not any(isinstance(label, float) for label in graph.g.labels)
    if values.dtype.kind in "iu" and len(np.unique(values)) == graph.n and graph.g._index.find(values).min() >= 0:
        if graph.n == 1:
            return False  # the only vertex gets all, either way
        raise ValueError(
            "personalization names every vertex once, so it could be labels or weights; pass a set of labels, or"
            " weights as floats"
        )
    return True


def _restart(graph: EdgeSource, given: Any) -> F64Array:
    """Return the distribution that a `personalization` stands for. A uniform one is a single number."""
    if given is None:
        return np.array([1 / graph.n])
    given = to_host(given)
    restart: NDArray[Any]
    if is_labelled(given) and np.ndim(given) == 2:
        raise TypeError("personalization must be one column, not a frame")
    # A Series of text names vertices, and any other maps them to weights.
    if isinstance(given, Mapping) or (
        is_labelled(given) and not any(isinstance(value, str) for value in given.iloc[:1])
    ):
        labels, weights = zip(*given.items(), strict=True) if len(given) else ((), ())
        shares = arrays.as_column(list(weights), "personalization", None, "vertex")
        restart = np.bincount(graph.g._indices(list(labels), "personalization"), shares, graph.n)
    elif _are_weights(graph, given):
        restart = arrays.as_column(given, "personalization", graph.n, "vertex")
    else:
        restart = np.bincount(graph.g._indices(given, "personalization"), minlength=graph.n).clip(max=1)
    if not restart.any():
        raise ValueError("personalization must give some vertex a positive weight")
    return np.asarray(restart / restart.sum(), np.float64)


def _start(graph: EdgeSource, given: Any) -> F64Array:
    """Return the distribution that `start` stands for."""
    if is_labelled(given):
        labels, values = zip(*given.items(), strict=True) if len(given) else ((), ())
        indices = graph.g._index.find(as_ids(labels, "start"))
        shares = arrays.as_column(list(values), "start", None, "vertex")
        start: NDArray[Any] = np.bincount(indices[indices >= 0], shares[indices >= 0], graph.n)
    else:
        start = arrays.as_column(given, "start", graph.n, "vertex")
    if not start.any():
        raise ValueError("start must give some vertex a positive rank")
    start = start / start.max()  # so that the sum cannot overflow
    return np.asarray(start / start.sum(), np.float64)


def as_damping(damping: Any) -> float:
    """Return `damping` as a float from 0 to below 1."""
    checked = arrays.number(damping, "damping")
    if checked >= 1:
        raise InputError(Option("damping"), f" must be below 1, not {damping}")
    return checked


def pagerank(
    g: Any,
    *,
    damping: float = 0.85,
    personalization: Any = None,
    weight: Weight = "auto",
    tol: float = 1e-6,
    start: Any = None,
    parts: int | None = None,
    device: str | None = None,
    client: "Client | None" = None,
) -> F64Array:
    """Return each vertex's share of the time of a random surfer, as NetworkX defines it.

    With probability `damping` the surfer follows an edge, in proportion to the weights; repeats add. Otherwise, and
    always at a dead end, it restarts.

    Parameters
    ----------
    g : Graph, shards, SciPy sparse matrix or NetworkX graph
    damping : float, default 0.85
        From 0 to below 1.
    personalization : label, labels, mapping, Series or array, optional
        Where to restart: at some vertices alike, or by weights. A mapping or a Series has those of some labels. As many
        numbers as there are vertices, of any type, are those of ``g.labels``. A set always holds labels. By default,
        anywhere.
    weight : "auto", None, True or str, default "auto"
        The strengths of the edges. None ignores them, True demands them, and a name takes that attribute of a NetworkX
        graph. By default they are a Graph's weights, a matrix's entries or the attribute ``"weight"``, if it has any.
    tol : float, default 1e-6
        A bound on the sum of all errors. Rounding adds at most 2e-18 × (edges + vertices) / (1 − damping) to it.
    start : array, mapping or Series, optional
        Ranks to start from, such as those from before a few edges changed. That saves steps, and the result is within
        `tol` all the same. An array follows ``g.labels``. Of a mapping or a Series, other labels are ignored.
    parts : int, optional
        The number of partitions of the edges: by default, one for each worker if that is faster. Results are the same.
    device, client : optional
        As in `config`, for this call.

    Returns
    -------
    numpy.ndarray
        It follows ``g.labels``, and sums to 1.

    Examples
    --------
    >>> import coresift as cs
    >>> cs.pagerank(cs.Graph.from_edges([0], [1], directed=True), personalization=0).round(4)
    array([0.5405, 0.4595])
    """
    damping = as_damping(damping)
    tol = arrays.number(tol, "tol", positive=True)
    graph = EdgeSource(g, current(device=device, client=client), VERTEX_BYTES, weight)
    if not graph.n:
        return np.empty(0)
    restart = _restart(graph, personalization)
    distributions = Distributions(restart, restart, restart if start is None else _start(graph, start))
    symmetric = not graph.directed
    goal = max(tol, MIN_TOLERANCE) * (1 - damping)
    likely_share = math.sqrt(1 - damping) if symmetric else DIRECTED_STEPS
    likely_steps = math.ceil(_guaranteed_steps(damping, goal) * likely_share)
    schedule = _AcceleratedSchedule(damping, goal, symmetric)
    ranks, _ = iterate(graph, distributions, damping, schedule, likely_steps, parts)
    # Momentum can leave negative ranks. Clipping them gains as much accuracy as scaling back to 1 can then lose.
    np.maximum(ranks, 0, out=ranks)
    ranks /= ranks.sum()
    return ranks
