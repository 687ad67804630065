"""`Chain` on a GPU. A sweep is a launch for each field and two for each block. Only sums come back to the host."""

import functools
from typing import Any, NamedTuple

import numpy as np

from coresift.kernels.fm import STRIP, Design, Embeddings, Priors
from coresift.kernels.fm.host import SEGMENT, SLOT, Field, layout_of
from coresift.kernels.gpu import DeviceArray, Gpu
from coresift.kernels.hardware import ThreadPool
from coresift.kernels.pace import PRODUCTS_PER_WAIT, Pace
from coresift.kernels.program import Program, read_sources
from coresift.kernels.sparse.cuts import cut_blocks
from coresift.kernels.types import F32Array, F64Array, I64Array

WARP, THREADS = 32, 256
MIN_SHARED_ENTRIES = 32  # in the mean row or feature, for which a whole block is better than one warp
MAX_WARP_ENTRIES = 2**13  # in the longest one. If one warp took more, all others would wait for it
# In the products of a `Pace`: a feature of a row, where many blocks run; and where one warp waits for its gathers.
ENTRY_PRODUCTS, WAITING_PRODUCTS = 2**12, 2**22
FEATURE_ENTRIES = 4  # a feature's own draws take as long as so many entries


@functools.cache
def _program(threads: int) -> Program:
    text = read_sources("draws.cuh", "fm/cuda/sampling.cu")
    return Program(text, THREADS=threads, STRIP=STRIP, SLOT=SLOT, SEGMENT=SEGMENT)


def programs() -> list[Program]:
    return [_program(WARP), _program(THREADS)]


def _threads_for(counts: I64Array) -> int:
    return THREADS if counts.mean() >= MIN_SHARED_ENTRIES or counts.max() > MAX_WARP_ENTRIES else WARP


class _Launch(NamedTuple):
    """It draws the features from `first` up to `last`."""

    first: int
    last: int
    n_blocks: int
    threads: int
    products: int


def _launches(field: Field, counts: I64Array) -> list[_Launch]:
    """Cut a field by its features' `counts` of rows. Popular ones tend to be neighbours, so a mean would not do."""
    threads = _threads_for(counts)
    if field.is_disjoint:
        products = ENTRY_PRODUCTS * (counts + FEATURE_ENTRIES)
    else:
        products = WAITING_PRODUCTS * (counts * WARP // threads + FEATURE_ENTRIES)
    return [
        _Launch(field.first + a, field.first + b, b - a if field.is_disjoint else 1, threads, int(products[a:b].sum()))
        for a, b in cut_blocks(products, PRODUCTS_PER_WAIT)
    ]


class Chain:
    """Implements `fm.Chain`."""

    def __init__(self, gpu: Gpu, design: Design, start: Embeddings, _: ThreadPool) -> None:
        self._gpu, self._design = gpu, design
        self._layout = layout = layout_of(design)
        n_rows, self._width = design.features.n, start.factors.shape[1]
        self._features, self._ratings = design.features.mapped(gpu.upload), layout.ratings.mapped(gpu.upload)
        self._rows = layout.rows.mapped(gpu.upload)
        n_ratings, n_uses = layout.ratings.counts, layout.rows.counts
        self._row_threads = [_threads_for(n_ratings[first:last]) for first, last, _ in layout.blocks]
        fields = [field for block in layout.blocks for field in block.fields]
        self._launches = {field: _launches(field, n_uses[field.first : field.last]) for field in fields}
        self._segments = gpu.upload(layout.segments), gpu.upload(layout.segment_fields)
        self._parameter_arrays = [gpu.upload(array.ravel()) for array in start]
        embedded = [gpu.allocate(size, np.float32) for size in (n_rows * self._width, n_rows)]
        self._to_keep = [*self._parameter_arrays, embedded[1]]
        self._kept = self._zero_sums()

        struct = functools.partial(gpu.struct, _program(WARP))
        self._parameters, self._embedded = (
            struct("Embeddings", factors=factors, biases=biases, width=self._width)
            for factors, biases in (self._parameter_arrays, embedded)
        )
        rows, targets = gpu.upload(design.rating_rows), gpu.upload(design.targets)
        self._cases = struct("Cases", rows=rows, targets=targets, count=len(design.targets), intercept=design.intercept)
        self._sums = struct(
            "Sums",
            counts=gpu.upload(n_ratings.astype(np.float32)),
            errors=gpu.allocate(n_rows, np.float32),
            slopes=gpu.allocate(n_rows * STRIP, np.float32),
            slots=gpu.upload(layout.slots),
            scatters=gpu.zeros((int(layout.slots.max()) + 1) * SLOT, np.float32),
        )
        self._embed(0, n_rows)

    def _launch(self, name: str, n_threads: int, *arguments: Any) -> None:
        """Launch a kernel whose warps work apart."""
        self._gpu.launch(_program(THREADS), name, (-(-n_threads // THREADS),), THREADS, *arguments)

    def _embed(self, first: int, last: int) -> None:
        self._launch("embed", (last - first) * WARP, *self._features, self._parameters, self._embedded, first, last)

    def squared_error(self, _: ThreadPool) -> float:
        count = -(-len(self._design.targets) // SEGMENT)
        sums = self._gpu.allocate(count, np.float64)
        self._launch("square_errors", count * WARP, self._cases, self._embedded, sums)
        return float(self._gpu.download(sums).sum())

    def draw_targets(self, stream: np.uint64, _: ThreadPool) -> None:
        self._launch("draw_targets", len(self._design.targets), self._cases, self._embedded, stream)

    def moments(self, means: F32Array, _: ThreadPool) -> F64Array:
        gpu, count, columns = self._gpu, len(self._layout.segment_fields), means.shape[1]
        sums = gpu.allocate((count, 2, columns), np.float64)
        self._launch("sum_moments", count * columns, self._parameters, gpu.upload(means), *self._segments, count, sums)
        return self._layout.by_field(gpu.download(sums))

    def sweep(self, priors: Priors, stream: np.uint64, thread_pool: ThreadPool) -> None:
        gpu, pace = self._gpu, Pace(self._gpu, thread_pool)
        tables = gpu.upload(priors.means), gpu.upload(priors.precisions)
        for (first, last, fields), threads in zip(self._layout.blocks, self._row_threads, strict=True):
            for strip in range(0, self._design.factors, STRIP):
                arguments = self._cases, *self._ratings[:2], self._embedded, strip, self._sums, first
                gpu.launch(_program(threads), "sum_rows", (last - first,), threads, *arguments)
                pace.add(ENTRY_PRODUCTS * len(self._design.targets))
                for field in fields:
                    prior = [gpu.take(table, slice(field.number, field.number + 1)) for table in tables]
                    self._draw(field, [*prior, float(priors.noise_precision), stream], strip, pace)
                self._embed(first, last)

    def _draw(self, field: Field, prior_and_stream: list[Any], strip: int, pace: Pace) -> None:
        live = min(self._design.factors - strip, STRIP)
        arguments = *self._rows, self._sums, *prior_and_stream, strip, live, self._parameters
        for first, last, n_blocks, threads, products in self._launches[field]:
            self._gpu.launch(_program(threads), "draw_features", (n_blocks,), threads, *arguments, first, last)
            pace.add(products)

    def _zero_sums(self) -> list[DeviceArray]:
        return [self._gpu.zeros(array.shape[0], np.float32) for array in self._to_keep]

    def keep(self) -> None:
        for total, values in zip(self._kept, self._to_keep, strict=True):
            self._launch("accumulate", values.shape[0], total, values, values.shape[0])

    def take_sums(self) -> tuple[Embeddings, F32Array]:
        factors, weights, biases = map(self._gpu.download, self._kept)
        self._kept = self._zero_sums()
        return Embeddings(factors.reshape(-1, self._width), weights), biases

    def parameters(self) -> Embeddings:
        factors, weights = map(self._gpu.download, self._parameter_arrays)
        return Embeddings(factors.reshape(-1, self._width), weights)
