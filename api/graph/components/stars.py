"""Weak components when no rank can hold all vertices, by large-star and small-star (Kiveris et al., SoCC 2014).

An edge is kept with its higher end. That vertex's least neighbour, m(u), is its *parent* in a table, and its edges to
other lower neighbours are *spare* links. Large-star moves the lower end of every edge to that end's parent: a look-up.
Small-star links a vertex and its lower neighbours to the least of them: a shuffle. Both keep the components, and
neither adds an edge. Once nothing changes, each component is a star around its lowest vertex.

No hub curses its rank. A batch asks for a hub's parent once, however many of its edges end there. And a batch is
contracted before it is sent, so that it gives a hub at most one link.
"""

import itertools
from typing import NamedTuple

import numpy as np

from coresift.data.parked import Parked
from coresift.graph.components.buckets import Shuffler, Table, cut_at, drained, even_bounds
from coresift.graph.components.forests import contract
from coresift.kernels.edges.host import links
from coresift.kernels.edges.host.links import Links
from coresift.kernels.types import U32Array

PLAIN_ROUNDS = 1  # before pointers are followed. It shortens the chains for less than following them costs
CHECKPOINT_SHARE = 1 / 8  # of a rank's memory. A larger state is not offered: the client would hold all ranks' pickles


class _Spare(NamedTuple):
    """A batch of spare links, whose tails are in one bucket."""

    bucket: int
    links: Parked[Links]


class _Checkpoint(NamedTuple):
    rounds: int
    n_sent: int
    parents: dict[int, Parked[U32Array]]
    spare: list[_Spare]


def _hook(parents: Table, sorted_links: list[Parked[Links]]) -> list[_Spare]:
    """Send links to their tails, where they become parents or are spare."""
    shuffler, bounds = parents.shuffler, parents.bounds.astype(np.uint64) << links.HALF
    spare = []
    inbox = shuffler.deal(sorted_links, lambda batch: cut_at(batch, bounds))
    for bucket in inbox.by_bucket:
        own = parents[bucket]
        for batch in map(inbox.joined, inbox.batches(bucket, shuffler.budget.batch)):
            if len(left := links.hook(own, parents.first(bucket), batch)):
                spare.append(_Spare(bucket, shuffler.budget.park(left)))
        parents[bucket] = own
    return spare


def _star_round(parents: Table, spare: list[_Spare], moving: list[int]) -> tuple[list[int], list[Parked[Links]]]:
    """Run large-star on the spare links and on the parents in the `moving` buckets, and then small-star.

    Return the buckets in which large-star changed a parent, and the links that small-star made for other vertices.
    """
    shuffler = parents.shuffler
    heads = (batch.links.load().astype(np.uint32) for batch in spare)
    moved = parents.look_up(itertools.chain((parents[bucket] for bucket in moving), heads))
    changed = []
    for bucket, own in zip(moving, moved, strict=False):
        if not np.array_equal(own, parents[bucket]):
            changed.append(bucket)
            parents[bucket] = own
    made = []
    for (bucket, batch), new_heads in zip(drained(spare), moved, strict=True):
        own = parents[bucket]
        edges = links.small_star(own, parents.first(bucket), links.ends_of(batch.load())[0], new_heads)
        parents[bucket] = own
        made.append(shuffler.budget.park(contract(*edges, shuffler.executor)))
    return changed, made


def _follow_pointers(parents: Table) -> None:
    """Make each vertex's root its parent, by pointer jumping: every look-up halves the longest chain.

    Once the buckets are flattened, a chain is no longer than their number.
    """
    moving = list(parents.own)
    for bucket in moving:
        own = parents[bucket]
        links.flatten(own, parents.first(bucket))
        parents[bucket] = own
    longest = len(parents.bounds) - 1
    is_moving = longest > 1
    while is_moving:
        moving, _ = _star_round(parents, [], moving)  # a bucket without a change has only roots as parents
        longest = -(-longest // 2)
        is_moving = longest > 1 and parents.shuffler.comm.all_reduce(len(moving)) > 0


def _finish(parents: Table, made: list[Parked[Links]]) -> None:
    """Contract the last links on the first rank. They join the roots of stars, so one large-star does the rest."""
    shuffler = parents.shuffler
    inbox = shuffler.deal(made, lambda batch: [batch])
    batches = map(inbox.joined, inbox.by_bucket.values())
    _hook(parents, [shuffler.budget.park(contract(*links.ends_of(batch), shuffler.executor)) for batch in batches])
    _star_round(parents, [], list(parents.own))


def find_roots(shuffler: Shuffler, n: int, contracted: list[Parked[Links]], with_table: bool) -> tuple[Table, int]:
    """Return each vertex's root, and the number of rounds. `contracted` has this rank's edges, and is emptied.

    `with_table`, large-star soon moves each lower end all the way to its root. What then links the roots is finished
    by union-find, as soon as it is no more than one rank's share of the edges, and fits a batch.
    """
    comm, budget = shuffler.comm, shuffler.budget
    parents = Table(shuffler, even_bounds(n, shuffler.count_buckets(n)))
    n_links = comm.all_reduce(sum(batch.length for batch in contracted))
    if comm.resumed:
        contracted.clear()
        rounds, shuffler.n_sent, parents.parked, spare = comm.resumed
    else:
        for bucket in parents.own:
            parents[bucket] = parents.vertices(bucket)
        rounds, spare = 0, _hook(parents, contracted)

    while True:
        rounds += 1
        follows_pointers = with_table and rounds > PLAIN_ROUNDS
        if follows_pointers:
            _follow_pointers(parents)
        n_spare = len(spare)
        changed, made = _star_round(parents, spare, [] if follows_pointers else list(parents.own))
        n_changes, n_made = comm.all_reduce((len(changed) + n_spare, sum(batch.length for batch in made)))
        if not (n_made if follows_pointers else n_changes):
            return parents, rounds
        if follows_pointers and n_made <= min(n_links // comm.size, budget.batch):
            _finish(parents, made)
            return parents, rounds + 1
        spare = _hook(parents, made) if n_made else []
        if 4 * n + 8 * n_links <= CHECKPOINT_SHARE * budget.free_bytes:
            comm.checkpoint(lambda: _Checkpoint(rounds, shuffler.n_sent, parents.parked, spare))  # noqa: B023
