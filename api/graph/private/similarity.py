"""The vertices most similar to a user, as a query of a sparse product whose lists are all public.

The lists are each vertex's neighbours or its PageRank vector, and after those a singleton for each vertex. What a
private edge adds to one vertex's score, the query adds through that singleton.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from coresift.graph.private.vectors import Vectors, count_steps
from coresift.kernels.edges import NO_WEIGHTS, UNIT, Queries
from coresift.kernels.edges.host.egos import Egos, are_public, count_arrivals, list_members
from coresift.kernels.sparse import COO, CSR, sorts
from coresift.kernels.types import F64Array, I64Array, Vertices

ARRIVALS_LEFT = 0.02  # the share of walks that stay on private edges for longer than they are followed


class PrivateArcs(NamedTuple):
    """The arcs that a batch of users add to the public graph, each once. A *member* is a user, or an end of its arc."""

    owners: I64Array
    """For each member, the position of its user in the batch."""
    vertices: I64Array
    """For each member."""
    bounds: I64Array
    """Of each user's members. The user is the first of them."""
    tails: I64Array
    heads: I64Array
    """Both are indices of members."""

    @property
    def users(self) -> I64Array:
        return self.bounds[:-1]

    def leave_user(self) -> NDArray[np.bool_]:
        return np.asarray(self.tails == self.users[self.owners[self.tails]])


def private_arcs(egos: Egos, public: CSR, directed: bool, marks: Vertices) -> PrivateArcs:
    """Drop the loops, the repeats and what is public anyway, and make two arcs of an undirected edge."""
    n_users, n_edges = len(egos.users), len(egos.heads)
    bounds, members, keys = (np.empty(size, np.int64) for size in (n_users + 1, n_users + n_edges, 2 * n_edges))
    keys = keys[: list_members(egos[:], public, directed, marks, bounds, members, keys)]
    keys.sort()
    keys = np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])
    owners = np.arange(n_users).repeat(bounds[1:] - bounds[:-1])
    return PrivateArcs(owners, members[: bounds[-1]], bounds, keys >> 32, keys & 0xFFFFFFFF)


Entries = tuple[I64Array, NDArray[np.integer], F64Array]
"""Of a query's rows: the user's position, the list and its weight."""


def _rows_of(n_users: int, *entries: Entries) -> CSR:
    owners, columns, values = map(np.concatenate, zip(*entries, strict=True))
    return sorts.from_coo([[COO(owners.astype(np.uint32), columns.astype(np.uint32), values)]], 0, n_users)


def _public_neighbors(arcs: PrivateArcs, public: CSR) -> Entries:
    rows = sorts.take_rows(public, arcs.vertices[arcs.users])
    return np.arange(rows.n).repeat(rows.counts), rows.columns, NO_WEIGHTS


def _heads(arcs: PrivateArcs, chosen: NDArray[np.bool_], first_list: int = 0) -> Entries:
    heads = arcs.heads[chosen]
    return arcs.owners[heads], first_list + arcs.vertices[heads], NO_WEIGHTS


def excluded(arcs: PrivateArcs, public: CSR, with_neighbors: bool) -> CSR:
    """Return a row for each user: itself, and perhaps its neighbours."""
    n_users = len(arcs.users)
    if not with_neighbors:
        return CSR(np.arange(n_users + 1), arcs.vertices[arcs.users].astype(np.uint32), NO_WEIGHTS)
    selves = np.arange(n_users), arcs.vertices[arcs.users], NO_WEIGHTS
    return _rows_of(n_users, selves, _public_neighbors(arcs, public), _heads(arcs, arcs.leave_user()))


def common_neighbors(arcs: PrivateArcs, public: CSR, left_out: CSR) -> Queries:
    """Count the paths of two arcs: the public lists of the user's neighbours, and their private arcs one by one."""
    leave_user = arcs.leave_user()
    is_neighbor = np.empty(len(arcs.vertices), np.bool_)
    are_public(public, arcs.vertices[arcs.users[arcs.owners]], arcs.vertices, is_neighbor)
    is_neighbor[arcs.heads[leave_user]] = True
    entries = _public_neighbors(arcs, public), _heads(arcs, leave_user), _heads(arcs, is_neighbor[arcs.tails], public.n)
    return Queries(_rows_of(len(arcs.users), *entries), np.ones(len(arcs.users)), left_out)


def _mix(arcs: PrivateArcs, degrees: I64Array, vectors: Vectors) -> tuple[F64Array, F64Array]:
    """Return how often a walk from the user arrives at each member, and the weight of the member's public vector.

    It arrives at the start, and by private arcs. The vector is for the walks that go on by a public arc. Some of those
    return, as the vector's own entry tells, and may then take a private one. Those that come to *other* members by
    public arcs stay on public arcs: that, and the cut of the vectors, is the whole error.
    """
    n_members, damping = len(arcs.vertices), vectors.damping
    n_private = np.bincount(arcs.tails, minlength=n_members)
    all_degrees = np.maximum(degrees + n_private, 1)
    private_share = n_private / all_degrees
    returns = np.maximum(vectors.own[arcs.vertices] / np.float64(1 - damping) - 1, 0)
    rates = (damping * (1 + returns) / (1 + private_share * returns) / all_degrees)[arcs.tails]
    arrivals, n_steps = np.empty(n_members), count_steps(damping, ARRIVALS_LEFT)
    count_arrivals(arcs.users, arcs.tails, arcs.heads, rates, n_steps, np.empty(len(rates)), arrivals)
    return arrivals, arrivals * (1 - private_share) / (1 + private_share * returns)


def pagerank(arcs: PrivateArcs, public: CSR, vectors: Vectors, left_out: CSR, looks_further: bool) -> Queries:
    """Add up the members' public vectors, each by the walks that go on from there along public arcs.

    If it `looks_further` than the user's neighbours, which may fill the user's own vector, theirs take its place.
    """
    n_users, damping = len(arcs.users), vectors.damping
    degrees = public.offsets[arcs.vertices + 1] - public.offsets[arcs.vertices]
    arrivals, departures = _mix(arcs, degrees, vectors)
    stays = (arrivals - departures) * (1 - damping)
    masses = np.bincount(arcs.owners, departures * vectors.masses[arcs.vertices] + stays, n_users)
    units = (UNIT / masses)[arcs.owners]
    lists, weights = np.empty((len(units), 2), np.uint32), np.empty((len(units), 2))
    lists[:, 0], weights[:, 0] = arcs.vertices, departures * units
    lists[:, 1], weights[:, 1] = public.n + arcs.vertices, stays * units
    rows = CSR(2 * arcs.bounds, lists.ravel(), weights.ravel())
    if looks_further:
        owners, neighbors, _ = _public_neighbors(arcs, public)
        users = arcs.users[owners]
        shares = damping * weights[users, 0] / degrees[users]
        weights[arcs.users, 0] = 0
        rows = _rows_of(n_users, (owners, neighbors, shares), (arcs.owners.repeat(2), lists.ravel(), weights.ravel()))
    return Queries(rows, np.full(n_users, 1 / UNIT), left_out)
