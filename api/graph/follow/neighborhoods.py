"""Scores of whom to follow that look two or three edges away, and the choice between them.

- *Common neighbours* counts the paths of two edges from the user.
- *Resource allocation* (Zhou, Lü and Zhang, 2009) divides each path by the degree of its middle vertex.
- *SALSA* (Gupta et al., WWW 2013) walks forwards and backwards in turn: to whom the user follows, back to their other
  followers, and on to whom those follow. Only the followers in the user's *circle of trust* take the last step.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coresift.dispatch.verbs import SerialExecutor
from coresift.graph.follow.products import StepGraph, as_shares, owners
from coresift.kernels.edges import NO_WEIGHTS, Queries
from coresift.kernels.rankings import decode_keys
from coresift.kernels.sparse import CSR
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import F64Array, I64Array, Vertices

# On validation edges of wiki-Vote, 100 to 200 were best. A circle by personalised PageRank, as in the paper, found a
# third fewer edges: it holds those whom the user looks up to, who often follow nobody, and not those like the user.
CIRCLE_SIZE = 200
TRIAL_USERS, TRIAL_K = 512, 10  # recalls then have an error of 0.02, and a smaller difference hardly matters
ENTRY_BYTES = 96  # for a vertex that a user follows or trusts, or a slot in its list, with the temporary copies
MAX_BATCH_BYTES = 2**26  # where the graph is held, larger batches of users gain nothing


class Batch(NamedTuple):
    """Some users, with a row each of whom they follow."""

    users: Vertices
    followed: CSR

    def itself(self) -> CSR:
        return CSR(np.arange(len(self.users) + 1), self.users, NO_WEIGHTS)

    def known(self) -> CSR:
        """Return the vertices that are no news to each user: itself, and those that it follows."""
        offsets, columns, _ = self.followed
        return CSR(offsets + np.arange(len(offsets)), np.insert(columns, offsets[:-1], self.users), NO_WEIGHTS)


Score = Callable[[StepGraph, Batch, int], I64Array]
"""Returns k `rankings` keys for each user."""


def _common_neighbors(graph: StepGraph, batch: Batch, k: int) -> I64Array:
    return graph.best(Queries(batch.followed, np.ones(len(batch.users)), batch.known()), "out", k)


def _resource_allocation(graph: StepGraph, batch: Batch, k: int) -> I64Array:
    """A user has a unit for each vertex that it follows. It shares them out, and each of those shares its own."""
    units = graph.totals("out").degrees[batch.users].astype(np.float64)
    return graph.best(graph.stepping(as_shares(batch.followed), "out", units, batch.known()), "out", k)


def _circle_of_trust(graph: StepGraph, batch: Batch) -> CSR:
    """Return the others who follow most like each user, with the chance that the walk goes back to each.

    They are ranked by that chance over the square root of their degree, since one who follows all is like nobody.
    """
    back = graph.stepping(as_shares(batch.followed), "in", np.ones(len(batch.users)), batch.itself())
    found, likeness = decode_keys(graph.best(back, "in", min(CIRCLE_SIZE, graph.n), damps_hubs=True))
    is_found = found >= 0
    hubs = found[is_found].astype(np.uint32)
    chances = likeness[is_found] * np.sqrt(graph.totals("out").degrees[hubs])
    return as_shares(CSR(np.append(0, np.cumsum(is_found.sum(axis=1))), hubs, chances))


def _salsa(graph: StepGraph, batch: Batch, k: int) -> I64Array:
    forward = graph.stepping(_circle_of_trust(graph, batch), "out", np.ones(len(batch.users)), batch.known())
    return graph.best(forward, "out", k)


SCORES: dict[str, Score] = {
    "salsa": _salsa,
    "resource_allocation": _resource_allocation,
    "common_neighbors": _common_neighbors,
}


def _in_batches(
    graph: StepGraph, users: Vertices, slots: int, work: Callable[[Batch, int], I64Array]
) -> list[I64Array]:
    """Return ``work(batch, first)`` for batches that fit, of users who each fill so many `slots` of lists.

    `first` is the batch's position among the users. If memory runs out, only those that are left are tried again.
    """
    done: list[I64Array] = []

    def attempt(free_bytes: int) -> None:
        n_done = sum(map(len, done))
        batch_bytes = free_bytes // 3 if graph.is_streamed else min(free_bytes // 3, MAX_BATCH_BYTES)
        for first, last in cut_blocks(graph.out_counts[users[n_done:]] + slots, batch_bytes // ENTRY_BYTES, n_done):
            done.append(work(Batch(users[first:last], graph.followed(users[first:last])), first))

    graph.budget.retry_on_oom(attempt, forget=graph.fit_memory)
    return done


def best_by(method: str, graph: StepGraph, users: Vertices, k: int, executor: SerialExecutor) -> I64Array:
    """Return `k` `rankings` keys for each user, by one of the `SCORES`."""

    def work(batch: Batch, _: int) -> I64Array:
        keys = SCORES[method](graph, batch, k)
        executor.tick(len(keys))
        return keys

    slots = k + (min(CIRCLE_SIZE, graph.n) if method == "salsa" else 0)
    return np.concatenate([np.empty((0, k), np.int64), *_in_batches(graph, users, slots, work)])


def _hide_one(batch: Batch, draws: F64Array) -> tuple[Batch, Vertices]:
    """Take a vertex from each user's row, by a draw in [0, 1), and return those. The user itself fills the gap."""
    rows = batch.followed
    hidden = rows.columns[rows.offsets[:-1] + (draws * rows.counts).astype(np.int64)]
    owner = owners(rows)
    is_hidden = rows.columns == hidden[owner]
    columns, values = np.where(is_hidden, batch.users[owner], rows.columns), np.where(is_hidden, 0, rows.values)
    return Batch(batch.users, CSR(rows.offsets, columns, values)), hidden


def suited_method(graph: StepGraph) -> str:
    """Hide one edge of each of some users, and return the method that finds more of them again.

    Such an edge lies on no path that either method takes from its user, so the graph can stay as it is. The draws are
    fixed, and so the choice depends on the graph alone.
    """
    rng = np.random.default_rng(0)
    degrees = graph.budget.retry_on_oom(lambda _: graph.totals("out").degrees, forget=graph.fit_memory)
    eligible = np.flatnonzero(degrees > 1)
    users = rng.choice(eligible, min(TRIAL_USERS, len(eligible)), replace=False).astype(np.uint32)
    draws = rng.random(len(users))

    def lead_of_salsa(batch: Batch, first: int) -> I64Array:
        rest, hidden = _hide_one(batch, draws[first : first + len(batch.users)])
        by_salsa, by_allocation = (
            (decode_keys(score(graph, rest, TRIAL_K))[0] == hidden[:, None]).sum(axis=1)
            for score in (_salsa, _resource_allocation)
        )
        return np.asarray(by_salsa - by_allocation)

    leads = _in_batches(graph, users, TRIAL_K + min(CIRCLE_SIZE, graph.n), lead_of_salsa)
    return "salsa" if sum(map(np.sum, leads)) > 0 else "resource_allocation"
