"""Each query's best rows by inner product, over the dispatcher."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coresift.dispatch import executor
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import als
from coresift.kernels.als import Catalogue, Ranker, Rows, Singles
from coresift.kernels.distance import Cloud, Indices
from coresift.kernels.hardware import Hardware
from coresift.kernels.rankings import decoded

SECONDS_PER_PRODUCT = 1e-11
ROUND_SECONDS = 2.0  # of one core's work between moves of the progress bar
ROUND_QUERIES = 2**15  # at least, for each worker: a GPU needs that many
ROUND_BYTES = 2**29  # at most
PLACE_BYTES, SEEN_BYTES = 48, 400  # for a place in a list, with the copies on its way; and for a typical user's history

Ask = Callable[[Indices], tuple[Cloud, Rows]]
"""Gives some queries' rows, and what each must not get."""


@dataclass(frozen=True)
class _Batch:
    queries: Cloud
    seen: Rows

    def __len__(self) -> int:
        return len(self.queries)


def _ranker(catalogue: Catalogue, hardware: Hardware) -> Ranker:
    return als.twin_of(hardware).ranker(catalogue, hardware)


def _best(batch: _Batch, run: SerialExecutor, ranker: Ranker, size: int) -> Indices:
    return ranker.best(batch.queries, batch.seen, size, run)


def rank(ask: Ask, queries: Indices, catalogue: Catalogue, size: int, settings: Settings) -> tuple[Indices, Singles]:
    """Return `size` places and scores for each query, best first, padded with −1 and −inf. The lower wins a tie."""
    places, scores = np.full((len(queries), size), -1), np.full((len(queries), size), -np.inf, np.float32)
    if not (size := min(size, len(catalogue.among))) or not len(queries):
        return places, scores
    each, room = (
        len(catalogue.among) * (catalogue.items.width + 10) * SECONDS_PER_PRODUCT,
        settings.memory_limit or ROUND_BYTES,
    )
    fitting = min(room // 4, ROUND_BYTES) // (4 * catalogue.items.width + PLACE_BYTES * size + SEEN_BYTES)
    height = max(min(max(ROUND_QUERIES, int(ROUND_SECONDS / each)), fitting), 1)
    with (
        executor(settings, each * len(queries), 2 * catalogue.nbytes, ("als",)) as run,
        run.progress(len(queries)) as advance,
    ):
        ranker, workers = run.replicate(catalogue, _ranker), run.shards(each * len(queries), 1 + len(queries) // height)
        for top in range(0, len(queries), height * workers):
            some = slice(top, top + height * workers)
            batches = [_Batch(*ask(own)) for own in np.array_split(queries[some], workers) if len(own)]
            keys = np.concatenate(run.each(_best, batches, ranker=ranker, size=size))
            places[some, :size], scores[some, :size] = decoded(keys)
            advance(len(keys))
    return places, scores
