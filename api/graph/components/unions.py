"""Weak components without barriers: one union-find forest, of which each rank keeps an interval.

A rank joins trees as far as its interval reaches, and sends what is left of a link to the owner of its tail, which is
always a lower rank. A rank whose vertices have a parent elsewhere *watches* that parent: its owner answers once it is
no root any more, with the parent's parent. So when no message is left, every parent is a root.

Unlike labels that spread along edges, this needs no message for each hop of a long path. A parent is always a lower
vertex of the same component. So any earlier state will do after a loss, when all ranks send their edges again.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coresift.data.parked import Parked
from coresift.graph import barrier_free
from coresift.graph.components.buckets import Shuffler, Table, cut_at, drained, even_bounds
from coresift.graph.components.forests import contract
from coresift.kernels.edges.host import links
from coresift.kernels.edges.host.links import Links
from coresift.kernels.memory import require
from coresift.kernels.sparse.integers import ranked_integers
from coresift.kernels.types import Vertices

VERTEX_BYTES = 64  # of memory for each vertex of a rank's interval, at the peak of a step
LINK_BYTES = 24  # for each of a rank's share of the links: at worst, all wait in mailboxes
NO_VERTICES = np.empty(0, np.uint32)


class _Join(NamedTuple):
    links: Links


class _Watch(NamedTuple):
    vertices: Vertices


class _Moved(NamedTuple):
    """Watched vertices that are no roots."""

    vertices: Vertices
    parents: Vertices


class _Drained(NamedTuple):
    """The sender has no links left, and nor had any rank above it. Some may still be on their way."""


Batch = _Join | _Watch | _Moved | _Drained
Batches = Iterator[tuple[int, Batch]]


class _Forest:
    """A `barrier_free.Program`. Links go first, since each may overturn what a watch would have learnt.

    So word that they are drained follows them down the ranks, and watching starts when it has reached the first.
    """

    def __init__(self, shuffler: Shuffler, table: Table, contracted: list[Parked[Links]]) -> None:
        comm = shuffler.comm
        self._shuffler, self._bounds, self._rank = shuffler, table.bounds, comm.rank
        self._first = table.first(comm.rank)
        self.parents: Vertices = table.vertices(comm.rank) if comm.resumed is None else comm.resumed
        self._unsent = contracted
        self._links: list[Parked[Links]] = []
        self._moved: list[_Moved] = []
        self._watched = np.zeros(self._first // 64 + 1, np.uint64)
        """A bit for each vertex of the lower ranks: whether this one watches it."""
        self._watches: dict[int, Vertices] = {}
        """Here, by each other rank."""
        self._has_new_parents = True
        self._has_new_watches = False
        self._owes_drained = comm.rank == comm.size - 1
        self._is_watching = False

    @property
    def is_idle(self) -> bool:
        has_news = self._moved or self._has_new_parents or self._has_new_watches
        return not (self._unsent or self._links or self._owes_drained or (self._is_watching and has_news))

    def state(self) -> Vertices:
        return self.parents.copy()

    def receive(self, sender: int, batch: Batch) -> None:
        if isinstance(batch, _Join):
            self._links.append(self._shuffler.budget.park(batch.links))
        elif isinstance(batch, _Moved):
            self._moved.append(batch)
        elif isinstance(batch, _Drained):
            self._owes_drained |= sender > 0
            self._is_watching |= sender == 0
        else:
            self._watches[sender] = np.append(self._watches.get(sender, NO_VERTICES), batch.vertices)
            self._has_new_watches = True

    def work(self) -> Batches:
        for rank, batch in self._next_step():
            if rank == self._rank:
                self.receive(rank, batch)
            else:
                self._shuffler.n_sent += 0 if isinstance(batch, _Drained) else len(batch[0])
                yield rank, batch

    def _next_step(self) -> Batches:
        if self._unsent:
            yield from self._dealt(self._unsent.pop().load())
        elif self._links:
            self._has_new_parents = True
            for batch in self._shuffler.joined(self._links):
                left = links.unite(self.parents, self._first, batch)
                yield from self._dealt(contract(*links.ends_of(left), self._shuffler.executor))
        elif self._owes_drained:
            self._owes_drained = False
            receivers = [self._rank - 1] if self._rank else range(self._shuffler.comm.size)
            yield from ((rank, _Drained()) for rank in receivers)
        else:
            if self._has_new_parents or self._moved:
                yield from self._follow_parents()
            yield from self._answer_watches()

    def _dealt(self, sorted_links: Links) -> Batches:
        pieces = cut_at(sorted_links, self._bounds.astype(np.uint64) << links.HALF)
        return ((rank, _Join(piece)) for rank, piece in enumerate(pieces) if len(piece))

    def _follow_parents(self) -> Batches:
        """Replace the parents that have moved, and watch those elsewhere that are new."""
        links.flatten(self.parents, self._first)
        moved, new_parents = map(
            np.concatenate, zip(_Moved(NO_VERTICES, NO_VERTICES), *drained(self._moved), strict=True)
        )
        links.set_marks(self._watched, moved.copy(), False)
        rows = np.empty(len(self.parents), np.uint32)
        rows = rows[: links.unmarked_parents(self.parents, self._first, self._watched, rows)]
        distinct, indices = ranked_integers(np.concatenate([moved, self.parents.take(rows)]))
        distinct[indices[: len(moved)]] = new_parents
        parents = self.parents[rows] = distinct.take(indices[len(moved) :])
        new = np.sort(parents[: links.set_marks(self._watched, parents, True)])
        self._has_new_parents = False
        return ((rank, _Watch(piece)) for rank, piece in enumerate(cut_at(new, self._bounds)) if len(piece))

    def _answer_watches(self) -> Batches:
        self._has_new_watches = False
        for rank, vertices in self._watches.items():
            parents = self.parents.take(vertices - np.uint32(self._first))
            if (has_moved := parents != vertices).any():
                self._watches[rank] = vertices[~has_moved]
                yield rank, _Moved(vertices[has_moved], parents[has_moved])


def find_roots(shuffler: Shuffler, n: int, contracted: list[Parked[Links]]) -> Table:
    """Return each vertex's root. `contracted` has this rank's edges, and is emptied."""
    comm = shuffler.comm
    needed = VERTEX_BYTES * n // comm.size + n // 8 + LINK_BYTES * sum(batch.length for batch in contracted)
    purpose = f"unless method is 'stars' or 'stars_table', each of {comm.size:,} part(s) of {n:,} vertices"
    require(needed, shuffler.budget.free_bytes, purpose)
    roots = Table(shuffler, even_bounds(n, comm.size))
    forest = _Forest(shuffler, roots, contracted)
    barrier_free.run(forest, shuffler.executor, comm)
    roots[comm.rank] = forest.parents
    return roots
