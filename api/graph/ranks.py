"""PageRank (Page, Brin, Motwani and Winograd, 1999), by power iteration. Each step is a pass over the edges.

A step G shrinks L1 distances by the damping d, so any x is within |G(x) − x| / (1 − d) of the limit: that ends the
iteration. An undirected graph has real eigenvalues, and Chebyshev's recurrence (Golub and Varga, 1961) then needs about
a third of the steps. In a directed one, the slowest errors are those trapped in loops and pairs, with eigenvalues ±d,
and one extrapolation removes them (Haveliwala et al., 2003). Both take the form of *momentum*: the new ranks move on by
a multiple of their distance from those of two steps ago.
"""

import contextlib
import itertools
import math
import numbers
from collections.abc import Callable, Generator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.errors import InputError, Option
from coresift.data.graph_arguments import Weight
from coresift.data.ids import to_host
from coresift.data.labels import is_labelled
from coresift.data.partitions.parts import DeviceGraphPartition, GraphPartition
from coresift.data.vertices import is_one_label
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import Exchange, RoundResult, SerialExecutor
from coresift.graph.passes import EdgeSource
from coresift.kernels.edges import UNIT, PageRankInputs, get_backend
from coresift.kernels.hardware import Hardware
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


class _PartitionInput(NamedTuple):
    """What a worker is sent in order to build a `_RankedPartition`."""

    partition: GraphPartition
    inputs: PageRankInputs

    @property
    def nbytes(self) -> int:
        return self.partition.nbytes + self.inputs.strengths.nbytes


class _RankedPartition(DeviceGraphPartition):
    """A partition with its ranks. Its arcs are held if they fit, and otherwise read again in each step."""

    def __init__(self, given: _PartitionInput, hardware: Hardware) -> None:
        partition, inputs = given
        super().__init__(partition, hardware)
        self.state = get_backend(hardware).pagerank_state(hardware, partition.edges.n, inputs)
        arc_bytes = 2 * HELD_BYTES if partition.edges.weighted else HELD_BYTES
        self.holds_arcs = int(partition.counts.sum()) * arc_bytes <= self.free_bytes
        if self.holds_arcs:
            self.state.hold(self.arcs())

    def outbox(self) -> list[F64Array]:
        """Return, for each partition, the shares of the vertices that it mirrors."""
        return [self.hardware.download(self.hardware.take(self.state.shares, route)) for route in self.routes]


def _find_mirrors(own: _RankedPartition, executor: SerialExecutor, kept: None, inbox: list[Any]) -> RoundResult:
    return RoundResult(None, None, own.find_mirror())


def _start(own: _RankedPartition, executor: SerialExecutor, kept: None, inbox: list[Any]) -> RoundResult:
    own.routes = inbox
    return RoundResult(own.state.dangling_rank, None, own.outbox())


def _step(own: _RankedPartition, executor: SerialExecutor, kept: None, inbox: list[Any], **params: Any) -> RoundResult:
    for mirror, shares in zip(own.mirror, inbox, strict=True):
        own.hardware.put(own.state.shares, mirror, shares)
    change = own.state.step(() if own.holds_arcs else own.arcs(), thread_pool=executor, **params)
    return RoundResult((change, own.state.dangling_rank), None, own.outbox())


def _ranks(own: _RankedPartition, executor: SerialExecutor, kept: None, inbox: list[Any], newest: bool) -> RoundResult:
    return RoundResult(own.state.ranks(newest), None, [None] * len(inbox))


class PowerIteration:
    """A power iteration whose ranks stay on the workers. Each method is a round of the tasks above."""

    def __init__(self, exchange: Exchange, damping: float) -> None:
        self._exchange = exchange
        self._damping = damping
        exchange.round(_find_mirrors)
        self._dangling_rank = sum(exchange.round(_start))

    def step(self, momentum: float = 0.0) -> float:
        """Take a step, and return |G(x) − x| for the ranks x before it."""
        reports = self._exchange.round(
            _step, damping=self._damping, dangling_rank=self._dangling_rank, momentum=momentum
        )
        change, self._dangling_rank = map(sum, zip(*reports, strict=True))
        return float(change / UNIT)

    def ranks(self, newest: bool = True) -> F64Array:
        """Return the ranks after the last step, or those before it."""
        return np.concatenate(self._exchange.round(_ranks, newest=newest))


@contextlib.contextmanager
def iteration(
    graph: EdgeSource, distributions: tuple[F64Array, ...], damping: float, steps: int, parts: int | None
) -> Generator[tuple[PowerIteration, Callable[[int], None]], None, None]:
    """Yield an iteration of about so many `steps`, and a function that moves its progress bar.

    The `distributions` are ``restart``, ``dangling`` and ``start`` of `PageRankInputs`, for the whole graph.
    """
    graph.check_strengths()
    n_arcs = len(graph.edges) if graph.edges.directed else 2 * len(graph.edges)
    seconds = steps * (n_arcs + graph.n) * ARC_SECONDS

    def input_of(partition: GraphPartition) -> _PartitionInput:
        vertices = partition.vertices
        own = (values if len(values) == 1 else values[vertices] for values in distributions)
        inputs = PageRankInputs(vertices.start, graph.edges.weighted, graph.degrees.strengths[vertices], *own)
        return _PartitionInput(partition, inputs)

    with graph.executor(seconds) as executor, executor.progress(steps) as advance:
        replicas = [
            executor.broadcast(input_of(partition), _RankedPartition)
            for partition in graph.partition(executor, "in", parts, seconds, steps, value_bytes=8)
        ]
        with contextlib.closing(executor.exchange(replicas, mail=len(replicas) > 1)) as exchange:
            yield PowerIteration(exchange, damping), advance


def _converge(ranks: PowerIteration, damping: float, goal: float, symmetric: bool, advance: Callable[[], None]) -> None:
    """Step until the change is within the goal, or so many plain steps in a row were taken that it must be.

    So the iteration ends even if rounding keeps the measured change above the goal.
    """
    chebyshev = symmetric
    omega = 2.0  # Chebyshev's weight
    extrapolation = damping**2 / (1 - damping**2)  # the momentum that cancels the eigenvalues ±d. It is used once
    momentum = 0.0
    previous_change = math.inf
    steps_left = _guaranteed_steps(damping, goal)
    for steps in itertools.count():
        change = ranks.step(momentum)
        steps_left = _guaranteed_steps(damping, goal) if momentum else steps_left - 1
        if change <= goal or steps_left <= 0:
            return
        advance()
        chebyshev &= change <= MAX_OVERSHOOT * damping**steps
        omega = 1 / (1 - damping**2 * omega / 4)
        if chebyshev:
            momentum = omega - 1
        elif change > TRAPPED_RATE * damping * previous_change and change * extrapolation < MAX_EXTRAPOLATION:
            momentum, extrapolation = extrapolation, 0.0
        else:
            momentum = 0.0
        previous_change = change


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
    symmetric = not graph.edges.directed
    goal = max(tol, MIN_TOLERANCE) * (1 - damping)
    likely_share = math.sqrt(1 - damping) if symmetric else DIRECTED_STEPS
    likely_steps = math.ceil(_guaranteed_steps(damping, goal) * likely_share)
    with iteration(graph, (restart, restart, restart), damping, likely_steps, parts) as (power, advance):
        ticks = itertools.repeat(1, likely_steps)  # if more steps are needed, the bar waits at its end
        _converge(power, damping, goal, symmetric, lambda: advance(next(ticks, 0)))
        ranks = power.ranks(newest=False)  # the last change bounds the error of these
    # Momentum can leave negative ranks. Clipping them gains as much accuracy as scaling back to 1 can then lose.
    np.maximum(ranks, 0, out=ranks)
    ranks /= ranks.sum()
    return ranks
