"""PageRank (Page, Brin, Motwani and Winograd, 1999), by passes over the edges.

A step G shrinks L1 distances by the damping d, so any x is within |G(x) − x| / (1 − d) of the limit: that ends the
iteration. An undirected graph has real eigenvalues, and Chebyshev's recurrence (Golub and Varga, 1961) then needs about
a third of the steps. In a directed one, the slowest errors are those trapped in loops and pairs, with eigenvalues ±d,
and one extrapolation removes them (Haveliwala et al., 2003).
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
from coresift.data.graph import Weight, is_one_label
from coresift.data.ids import to_host
from coresift.data.labels import is_labelled
from coresift.data.partitions.parts import Home, Part
from coresift.dispatch import executor
from coresift.dispatch.settings import current
from coresift.dispatch.verbs import Exchange, RoundResult, SerialExecutor
from coresift.graph.passes import Passes
from coresift.kernels import edges
from coresift.kernels.edges import UNIT, Surfing
from coresift.kernels.hardware import Hardware
from coresift.kernels.types import F64Array

if TYPE_CHECKING:
    from distributed import Client

VERTEX_BYTES = 96
ARC_SECONDS = 1e-9
HELD_BYTES = 24  # of room for each arc that is kept, and twice that with weights: it is copied once
LONGEST_OVERSHOOT = 4  # × damping^steps, twice what plain steps guarantee. Past that, momentum is dropped
TRAPPED = 0.95  # of the slowest rate at which the change can fall
LONGEST_LEAP = 0.1
FINEST = 1e-20  # a smaller tolerance is lost in rounding, and would only add steps


class _Share(NamedTuple):
    part: Part
    surfing: Surfing

    @property
    def nbytes(self) -> int:
        return self.part.nbytes + self.surfing.strengths.nbytes


class _Home(Home):
    def __init__(self, share: _Share, hardware: Hardware) -> None:
        super().__init__(share.part, hardware)
        self.surfer = edges.get_backend(hardware).surfer(hardware, self.part.edges.n, share.surfing)
        self.holds = self.n_arcs * HELD_BYTES * (1 + self.part.edges.weighted) <= self.room
        if self.holds:
            self.surfer.hold(self.arcs())

    def outbox(self) -> list[F64Array]:
        return [self.hardware.download(self.hardware.take(self.surfer.shares, route)) for route in self.routes]


def _request(home: _Home, run: SerialExecutor, kept: None, inbox: list[Any]) -> RoundResult:
    return RoundResult(None, None, home.requests())


def _begin(home: _Home, run: SerialExecutor, kept: None, inbox: list[Any]) -> RoundResult:
    home.routes = inbox
    return RoundResult(home.surfer.lost, None, home.outbox())


def _step(home: _Home, run: SerialExecutor, kept: None, inbox: list[Any], **orders: Any) -> RoundResult:
    for mirror, shares in zip(home.mirror, inbox, strict=True):
        home.hardware.put(home.surfer.shares, mirror, shares)
    change = home.surfer.step(() if home.holds else home.arcs(), thread_pool=run, **orders)
    return RoundResult((change, home.surfer.lost), None, home.outbox())


def _ranks(home: _Home, run: SerialExecutor, kept: None, inbox: list[Any], newest: bool) -> RoundResult:
    return RoundResult(home.surfer.ranks(newest), None, [None] * len(inbox))


class Iteration:
    """Ranks on their workers."""

    def __init__(self, homes: Exchange, damping: float) -> None:
        homes.round(_request)
        self._homes, self._damping, self._lost = homes, damping, sum(homes.round(_begin))

    def step(self, momentum: float = 0.0) -> float:
        """Return |G(x) − x| for the ranks x before this step."""
        reports = self._homes.round(_step, damping=self._damping, lost=self._lost, momentum=momentum)
        change, self._lost = map(sum, zip(*reports, strict=True))
        return float(change / UNIT)

    def ranks(self, newest: bool = True) -> F64Array:
        return np.concatenate(self._homes.round(_ranks, newest=newest))


@contextlib.contextmanager
def iteration(
    graph: Passes, spread: tuple[F64Array, ...], damping: float, steps: int, parts: int | None
) -> Generator[tuple[Iteration, Any], None, None]:
    """Yield an iteration of about so many `steps`, and what moves its progress bar. `spread` is as in `Surfing`."""
    graph.check_strengths()
    seconds = steps * (len(graph.edges) * (2 - graph.edges.directed) + graph.n) * ARC_SECONDS

    def share(part: Part) -> _Share:
        own = (values if len(values) == 1 else values[part.own] for values in spread)
        return _Share(part, Surfing(part.own.start, graph.edges.weighted, graph.degrees.strengths[part.own], *own))

    with executor(graph.for_edges, seconds, graph.gpu_bytes, ("edges",)) as run, run.progress(steps) as advance:
        shares = [run.replicate(share(part), _Home) for part in graph.parts(run, "in", parts, seconds, steps, 8)]
        with contextlib.closing(run.exchange(shares, mail=len(shares) > 1)) as homes:
            yield Iteration(homes, damping), advance


def _converge(ranks: Iteration, damping: float, goal: float, symmetric: bool, advance: Callable[[], None]) -> None:
    """Step until the change is within the goal. Plain steps get there in a known number, whatever rounding shows."""
    weight, momentum, leap, before, left = 2.0, 0.0, damping**2 / (1 - damping**2), math.inf, _enough(damping, goal)
    for steps in itertools.count():
        change, left = ranks.step(momentum), _enough(damping, goal) if momentum else left - 1
        if change <= goal or left <= 0:
            return
        advance()
        symmetric &= change <= LONGEST_OVERSHOOT * damping**steps
        weight, momentum = 1 / (1 - damping**2 * weight / 4), 0.0
        if symmetric:
            momentum = weight - 1
        elif change > TRAPPED * damping * before and change * leap < LONGEST_LEAP:
            momentum, leap = leap, 0.0
        before = change


def _enough(damping: float, goal: float) -> int:
    return math.ceil(math.log(min(goal / (8 * LONGEST_OVERSHOOT), 0.5), damping)) if damping else 2


def _are_weights(graph: Passes, given: Any) -> bool:
    """Tell a weight for each vertex from a sequence of labels."""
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


def _restart(graph: Passes, given: Any) -> F64Array:
    if given is None:
        return np.array([1 / graph.n])
    given = to_host(given)
    restart: NDArray[Any]
    if is_labelled(given) and np.ndim(given) == 2:
        raise TypeError("personalization must be one column, not a frame")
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
    if (checked := arrays.number(damping, "damping")) >= 1:
        raise ValueError(f"damping must be below 1, not {damping}")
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
        How many parts share the edges. By default, one for each worker if that pays. Results are the same.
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
    damping, tol = as_damping(damping), arrays.number(tol, "tol", positive=True)
    settings = current(device=device, client=client)
    if not (graph := Passes(g, settings, VERTEX_BYTES, weight)).n:
        return np.empty(0)
    restart, symmetric = _restart(graph, personalization), not graph.edges.directed
    # Momentum can leave negative ranks. Cutting them off gains as much as scaling back to 1 can then lose.
    goal = max(tol, FINEST) * (1 - damping)
    likely = math.ceil(_enough(damping, goal) * (math.sqrt(1 - damping) if symmetric else 0.7))
    with iteration(graph, (restart,) * 3, damping, likely, parts) as (ranks, advance):
        ticks = itertools.repeat(1, likely)
        _converge(ranks, damping, goal, symmetric, lambda: advance(next(ticks, 0)))
        found = ranks.ranks(newest=False)
    found /= np.maximum(found, 0, out=found).sum()
    return found
