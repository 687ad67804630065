"""Each query's best rows by inner product, over the dispatcher."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coresift.data.partitions.streaming import blocks
from coresift.dispatch import executor
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import als
from coresift.kernels.als import Catalogue, Ranker
from coresift.kernels.distance import Points
from coresift.kernels.hardware import Hardware
from coresift.kernels.rankings import decoded
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, I64Array

SECONDS_PER_PRODUCT = 1e-11
ROUND_SECONDS = 2.0  # of one core's work between moves of the progress bar
ROUND_QUERIES = 2**15  # at least, for each worker: a GPU needs that many
ROUND_BYTES = 2**29  # at most
QUERY_BYTES, PLACE_BYTES, SEEN_BYTES = 128, 48, 12  # for a query, a place in its list and a seen item, with copies
PACKED_BYTES = 64  # for an item in a ranker, beside its factors

Ask = Callable[[I64Array], tuple[Points, CSR]]
"""Gives some queries' rows, and what each must not get."""


@dataclass(frozen=True)
class _Batch:
    queries: Points
    seen: CSR

    def __len__(self) -> int:
        return len(self.queries)


def _ranker(catalogue: Catalogue, hardware: Hardware) -> Ranker:
    return als.get_backend(hardware).ranker(catalogue, hardware)


def _best(batch: _Batch, run: SerialExecutor, ranker: Ranker, size: int) -> I64Array:
    return ranker.best(batch.queries, batch.seen, size, run)


def rank(
    ask: Ask, queries: I64Array, seen_counts: I64Array | int, catalogue: Catalogue, size: int, settings: Settings
) -> tuple[I64Array, F32Array]:
    """Return `size` places and scores for each query, best first, padded with −1 and −inf. The lower wins a tie.

    `seen_counts` are the lengths of the rows that `ask` gives.
    """
    places, scores = np.full((len(queries), size), -1), np.full((len(queries), size), -np.inf, np.float32)
    if not (size := min(size, len(catalogue.among))) or not len(queries):
        return places, scores
    width, room = catalogue.items.width, min((settings.memory_limit or ROUND_BYTES) // 4, ROUND_BYTES)
    each = len(catalogue.among) * (width + 10) * SECONDS_PER_PRODUCT
    least = max(QUERY_BYTES + 8 * width + PLACE_BYTES * size, room // max(ROUND_QUERIES, int(ROUND_SECONDS / each)))
    sizes = np.full(len(queries), least) + SEEN_BYTES * seen_counts
    # A ranker packs a copy of its rows. Under a limit, it takes one slice of the catalogue at a time.
    packed = len(catalogue.among) * (4 * width + PACKED_BYTES)
    slices = min(-(-packed // room), len(catalogue.among)) if settings.memory_limit and packed > 2 * room else 1
    with (
        executor(settings, each * len(queries), 2 * catalogue.nbytes, ("als",)) as run,
        run.progress(len(queries) * slices) as advance,
    ):
        workers = run.shards(each * len(queries), 1 + (total := int(sizes.sum())) // room)
        rounds = [slice(*block) for block in blocks(sizes, room * workers)] if total > room else [slice(None)]
        for number in range(slices):
            among = np.ascontiguousarray(catalogue.among[number::slices])
            ranker = run.replicate(catalogue._replace(among=among), _ranker)
            for some in rounds:
                batches = [_Batch(*ask(own)) for own in np.array_split(queries[some], workers) if len(own)]
                keys = np.concatenate(run.each(_best, batches, ranker=ranker, size=size))
                if number:  # until the last slice, `places` holds the best keys so far
                    keys = np.sort(np.hstack([keys, places[some, :size]]))[:, size:]
                if number < slices - 1:
                    places[some, :size] = keys
                else:
                    places[some, :size], scores[some, :size] = decoded(keys)
                advance(len(keys))
    return places, scores
