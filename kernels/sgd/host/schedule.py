"""The schedule of SGD: which rows a round has, in which order the rounds come, and how long their steps are.

Rows are cut into *blocks* of consecutive rows with about equally many entries, which are dealt out to the rounds. So a
round can be read from disk in a few pieces, and every interval of the rows has its share of each round.

Invariant: the schedule depends on the rows' counts and the seed alone.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coresift.kernels.sparse.cuts import even_cuts
from coresift.kernels.types import I64Array

# A round ends with a pass over all shared rows, so rounds are fewer where those are many for the entries.
MIN_ROUNDS, MAX_ROUNDS = 4, 16
ENTRIES_PER_SHARED_ROW = 4  # in a round
# More blocks mix sorted rows better, and divide more evenly among workers, but each is a read from disk.
MIN_BLOCKS, MAX_BLOCKS = 8, 256  # in a round
BLOCK_ENTRIES = 2**12


class Schedule(NamedTuple):
    bounds: I64Array
    """The bounds of the blocks. Some may be empty."""
    blocks: I64Array
    """Each row lists the blocks of one round, in ascending order."""
    epochs: int
    seed: int

    @classmethod
    def plan(cls, counts: I64Array, n_shared: int, epochs: int, seed: int) -> "Schedule":
        """Plan for rows with `counts` entries, and `n_shared` rows of shared weights."""
        entries = int(counts.sum())
        n_rounds = int(np.clip(entries // (ENTRIES_PER_SHARED_ROW * max(n_shared, 1)), MIN_ROUNDS, MAX_ROUNDS))
        per_round = int(np.clip(entries // (n_rounds * BLOCK_ENTRIES), MIN_BLOCKS, MAX_BLOCKS))
        in_order = np.arange(per_round * n_rounds).reshape(per_round, n_rounds)
        dealt = np.random.default_rng(seed).permuted(in_order, axis=1)
        return cls(even_cuts(counts, in_order.size), dealt.T, epochs, seed)

    @property
    def n_rounds(self) -> int:
        return len(self.blocks)

    def within(self, first: int, last: int) -> "Schedule":
        """Return the schedule of the rows from `first` up to `last`, numbered from 0."""
        return self._replace(bounds=np.clip(self.bounds, first, last) - first)

    def rows(self, round_: int) -> I64Array:
        """Return a round's rows, in ascending order."""
        blocks = self.blocks[round_]
        return np.concatenate([np.arange(self.bounds[block], self.bounds[block + 1]) for block in blocks])

    def rounds(self, epoch: int) -> Iterator[tuple[int, float]]:
        """Yield each round of an epoch with its share of the learning rate, which falls from 1 towards 0 over a fit."""
        order = np.random.default_rng([self.seed, epoch]).permutation(self.n_rounds)
        for done, round_ in enumerate(order.tolist(), epoch * self.n_rounds):
            yield round_, 1 - done / (self.epochs * self.n_rounds)
