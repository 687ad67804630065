"""`aggregate_messages` and `pregel` (Malewicz et al., SIGMOD 2010): rounds of triplets over the dispatcher."""

import contextlib
import warnings
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.data import arrays
from coresift.data.graph import Weight
from coresift.data.ids import to_host
from coresift.data.labels import aligned, is_labelled
from coresift.data.partitions.edges import Direction
from coresift.dispatch import executor
from coresift.dispatch.settings import Settings, current, positive_integer
from coresift.dispatch.verbs import Exchange, RoundResult, SerialExecutor
from coresift.graph.overflow import widened
from coresift.graph.passes import Passes
from coresift.graph.triplets import Counters, Program, Send, Share, Triplets
from coresift.graph.updates import Rule, Update, Updater
from coresift.kernels.edges import REDUCTIONS, Reduction
from coresift.kernels.hardware import Hardware
from coresift.kernels.types import I64Array

if TYPE_CHECKING:
    from distributed import Client

VERTEX_BYTES, VALUE_COPIES = 48, 6
ALIGNING_BYTES = 48  # for each vertex, while a Series is put in their order
ARC_SECONDS = 1e-8
LIKELY_ROUNDS = 10
NOBODY = np.empty(0, np.int64)
SPARE_ROUNDS = 10_000  # without max_rounds, beside the 2 n in which news can cross any graph and come back
FIRST_SNAPSHOT = 64  # a round. Most runs end sooner, and pay nothing for the search for cycles


class _Share(NamedTuple):
    share: Share
    rule: Rule

    @property
    def nbytes(self) -> int:
        return self.share.nbytes


class _Vertices(Triplets):
    """A part's triplets, with what updates its values, and one earlier state to find a cycle by (Brent, BIT 1980)."""

    def __init__(self, given: _Share, hardware: Hardware) -> None:
        super().__init__(given.share, hardware)
        self.updater = Updater(given.rule)
        self._snapshot: tuple[I64Array, NDArray[Any]] | None = None

    def repeats(self, changed: I64Array, number: int) -> bool:
        """Return whether, after the round of this `number`, the active vertices and the values are the snapshot's."""
        if self._snapshot is not None:
            active, values = self._snapshot
            repeats = np.array_equal(active, changed) and np.array_equal(values, self.values, equal_nan=True)
        else:
            repeats = False
        if number >= FIRST_SNAPSHOT and number.bit_count() == 1:
            self._snapshot = changed, self.values.copy()
        return repeats


class _News(NamedTuple):
    """For one part, of the vertices that it mirrors."""

    active: I64Array
    changed: I64Array
    values: NDArray[Any]


def _request(home: Triplets, run: SerialExecutor, kept: None, inbox: list[Any]) -> RoundResult:
    return RoundResult(None, None, home.requests())


def _among(vertices: I64Array, route: I64Array) -> I64Array:
    """Intersect two ascending arrays, in time that follows the first."""
    return vertices[route.take(route.searchsorted(vertices), mode="clip") == vertices] if len(route) else route


def _published(home: Triplets, active: I64Array, changed: I64Array | None, result: Any) -> RoundResult:
    """Tell the other parts of the vertices that they mirror. A `changed` of None is all."""
    outbox = []
    for route in home.routes:
        news = _among(active, route)
        sent = NOBODY if not home.program.uses_source else route if changed is None else news
        outbox.append(_News(news, sent, home.values[sent - home.first]))
        home.counters.mirrored += len(sent)
    return RoundResult(result, active, outbox)


def _begin(home: Triplets, run: SerialExecutor, kept: None, inbox: list[Any], active: I64Array) -> RoundResult:
    home.routes = inbox
    return _published(home, active[(active >= home.first) & (active < home.last)], None, None)


def _gathered(
    home: Triplets, run: SerialExecutor, own: I64Array, inbox: list[_News], when: str
) -> tuple[I64Array, NDArray[Any]]:
    for news in inbox:
        home.learn(news.changed, news.values)
    senders = None if when == "always" else np.concatenate([own, *(news.active for news in inbox)])
    return home.gather(senders, own if when == "either" else NOBODY, run)


def _aggregate(home: Triplets, run: SerialExecutor, kept: I64Array, inbox: list[Any]) -> RoundResult:
    receivers, messages = _gathered(home, run, kept, inbox, "always")
    return RoundResult(
        (receivers, messages if len(receivers) else home.blank(), home.counters), None, [None] * len(inbox)
    )


def _superstep(
    home: _Vertices, run: SerialExecutor, kept: I64Array, inbox: list[Any], when: str, number: int
) -> RoundResult:
    """Report how many values changed, and whether the part is as it was in an earlier round."""
    changed, messages = _gathered(home, run, kept, inbox, when)
    if len(changed):
        own = changed - home.first
        old, new = home.values[own], home.updater.updated(home.values, own, messages)
        differs = ((new != old) & ((new == new) | (old == old))).reshape(len(old), -1).any(axis=1)
        changed, new = changed[differs], new[differs]
        home.values[changed - home.first] = new
        home.learn(changed, new)
    return _published(home, changed, changed, (len(changed), home.repeats(changed, number)))


def _finish(home: Triplets, run: SerialExecutor, kept: I64Array, inbox: list[Any]) -> RoundResult:
    return RoundResult((home.values, home.counters), None, [None] * len(inbox))


class _Job:
    """A call's checked arguments."""

    def __init__(
        self, g: Any, values: Any, send: Any, reduce: Any, uses: Any, direction: Any, weight: Weight, settings: Settings
    ) -> None:
        if not callable(send):
            raise TypeError(f"send must be a function of source values, target values and weights, not {send!r}")
        uses = arrays.choice(uses, "uses", ("both", "source", "target", "none"))
        arrays.choice(reduce, "reduce", REDUCTIONS)
        arrays.choice(direction, "direction", ("in", "out", "both"))
        self._way: Direction = direction
        if np.ma.is_masked(values):
            raise ValueError("values has masked entries")
        self.graph = Passes(g, settings, VERTEX_BYTES, weight)
        if is_labelled(values):
            self.graph.reserve(ALIGNING_BYTES * self.graph.n, "matching labels")
            values = aligned(values, self.graph.g.labels, "values", "vertex of g")
        absent = values is None and uses == "none"
        self.values = np.zeros(self.graph.n, np.bool_) if absent else np.asarray(to_host(values))
        if self.values.dtype.kind not in "biuf":
            found = "None, unless uses is 'none'" if values is None else self.values.dtype
            raise TypeError(f"values must be numbers, not {found}")
        if self.values.shape[:1] != (self.graph.n,) or self.values.ndim > 2 or 0 in self.values.shape[1:]:
            wanted = f"a number or a row for each of the {self.graph.n:,} vertices"
            raise ValueError(f"values must have {wanted}, but has shape {self.values.shape}")
        self._width = 8 * self.values[:1].size  # as messages, and integers also as values
        self.graph.reserve(VALUE_COPIES * self._width * self.graph.n, "holding values")
        sides = uses in ("both", "source"), uses in ("both", "target")
        self._program = Program(send, reduce, *sides, np.array(self.graph.extremes), saturates=False)

    @contextlib.contextmanager
    def started(
        self, active: I64Array, rounds: int, parts: int | None, most: int | None, update: Update | None, saturates: bool
    ) -> Generator[tuple[Exchange, Callable[[int], None]], None, None]:
        """Yield the parts, for about so many `rounds`, and what moves a bar that ends at the `most`."""
        seconds = rounds * len(self.graph.edges) * ARC_SECONDS * max(self._width / 8, 1)
        with (
            executor(self.graph.for_edges, seconds, self.graph.gpu_bytes, ("edges",)) as run,
            run.progress(most or 1) as advance,
        ):
            cut = self.graph.parts(run, self._way, parts, seconds, rounds + 2, self._width)
            program, shares = self._program._replace(saturates=saturates), []
            values = widened(self.values)
            for part in cut:
                labels = None if update is None else self.graph.g.labels[part.own]
                rule = Rule(update, program.reduce, self.values.dtype, labels)
                shares.append(run.replicate(_Share(Share(part, program, values[part.own]), rule), _Vertices))
            with contextlib.closing(run.exchange(shares, mail=len(shares) > 1)) as homes:
                homes.round(_request)
                homes.round(_begin, active=active)
                yield homes, advance


def _count(counters: Counters | None, rounds: int, *of_parts: Counters) -> None:
    if not isinstance(counters, Counters | None):
        raise TypeError(f"counters must be a coresift.Counters, not {counters!r}")
    for some in (Counters(rounds), *of_parts) if counters else ():
        counters._add(some)  # type: ignore[union-attr]


def _nothing(reduce: Reduction, kind: np.dtype[Any]) -> Any:
    lowest, highest = (-np.inf, np.inf) if kind.kind == "f" else (np.iinfo(kind).min, np.iinfo(kind).max)
    return {"sum": 0, "min": highest, "max": lowest}[reduce]


def aggregate_messages(
    g: Any,
    values: Any,
    send: Send,
    reduce: Reduction,
    uses: str = "both",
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
        None if `uses` is ``"none"``.
    send : callable
        ``send(source_values, target_values, weights)`` gets columns for many edges, as NumPy arrays or, on a GPU, as
        CuPy arrays, which take the same operators and NumPy functions. Without weights, each edge weighs 1.0. It
        returns a number or a row for each edge, which must depend on that edge alone. Several threads may
        call it at once. It gets integers as int64, and is also tried on their extremes, so that none wraps around.
    reduce : {"sum", "min", "max"}
    uses : {"both", "source", "target", "none"}, default "both"
        The values that `send` reads. It gets None for the others, which saves gathering and sending them.
    direction : {"in", "out", "both"}, default "in"
        Whether a vertex hears along its edges in, out or both. The "source" is always the end that sends.
    weight : "auto", None, True or str, default "auto"
        The weights that `send` gets, as in `pagerank`.
    counters : Counters, optional
    parts : int, optional
        How many parts share the edges. By default, one for each worker if that pays. Results are the same.
    device, client : optional
        As in `config`, for this call.

    Returns
    -------
    numpy.ndarray
        float64 or int64. A vertex without messages has 0 for a sum; for a minimum, inf or the largest integer; and for
        a maximum, −inf or the smallest. An integer that does not fit int64 is a ValueError.

    Examples
    --------
    >>> import coresift as cs
    >>> g, ages = cs.Graph.from_edges(["ana", "bo"], ["cy", "cy"], directed=True), [30, 50, 40]
    >>> cs.aggregate_messages(g, ages, lambda source, target, _: source > target, "sum")  # older followers
    array([0, 0, 1])
    """
    job = _Job(g, values, send, reduce, uses, direction, weight, current(device=device, client=client))
    _count(counters, 0)
    if not job.graph.n:
        return np.empty(job.values.shape)
    with job.started(NOBODY, 1, parts, 1, update=None, saturates=False) as (homes, _):
        receivers, messages, counted = zip(*homes.round(_aggregate), strict=True)
    combined = np.concatenate(messages)
    out = np.full((job.graph.n, *combined.shape[1:]), _nothing(reduce, combined.dtype), combined.dtype)
    out[np.concatenate(receivers)] = combined
    _count(counters, 1, *counted)
    return out


def pregel(
    g: Any,
    values: Any,
    send: Send,
    reduce: Reduction,
    update: Update | None = None,
    *,
    active: Any = None,
    when: str = "source",
    max_rounds: int | None = None,
    uses: str = "both",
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
        is `reduce`, of the value and the message. Like `send`, it must depend on each row alone.
    active : label, sequence of labels, or mapping or Series of booleans, optional
        The vertices that are active in the first round. By default, all.
    when : {"source", "either", "always"}, default "source"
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
    job = _Job(g, values, send, reduce, uses, direction, weight, current(device=device, client=client))
    when, most = (
        arrays.choice(when, "when", ("source", "either", "always")),
        None if max_rounds is None else positive_integer(max_rounds, "max_rounds"),
    )
    if update is not None and not callable(update):
        raise TypeError(f"update must be a function of values and messages, not {update!r}")
    _count(counters, 0)
    first = NOBODY if active is None else np.unique(job.graph.g._indices(active, "active")).astype(np.int64)
    if not job.graph.n:
        return job.values.copy()
    likely, last = min(most or LIKELY_ROUNDS, LIKELY_ROUNDS), most or 2 * job.graph.n + SPARE_ROUNDS
    with job.started(first, likely, parts, most, update, saturates=update is None) as (homes, advance):
        for rounds in range(1, last + 1):
            scan = "always" if rounds == 1 and active is None else when
            changes, repeats = zip(*homes.round(_superstep, when=scan, number=rounds), strict=True)
            if not (changed := sum(changes)):
                break
            if most is None and (all(repeats) or rounds == last):
                fault = "go round in a cycle" if all(repeats) else "still change"
                raise ValueError(f"the values {fault} after {rounds:,} rounds; pass max_rounds to stop at some round")
            advance(most is not None)  # or else it shows only the time so far
        found, counted = zip(*homes.round(_finish), strict=True)
    _count(counters, rounds, *counted)
    if changed:
        message = f"max_rounds={most} ended pregel, while {changed:,} vertices still changed in the last round"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return np.concatenate(found, dtype=job.values.dtype, casting="unsafe")  # each update was checked to fit
