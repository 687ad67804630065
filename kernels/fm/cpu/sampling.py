"""`Chain` on the CPU. Rows are divided among the threads, and so are the features of a disjoint field."""

import functools

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.fm import STRIP, Design, Embeddings, Priors
from coresift.kernels.fm.cpu import gibbs
from coresift.kernels.fm.cpu.embeddings import ENTRY_SECONDS, Work, aligned_copy, embed
from coresift.kernels.fm.host import DRAW_SECONDS, FEATURE_SECONDS, SEGMENT, SLOT, SUM_SECONDS, Field, layout_of
from coresift.kernels.hardware import Hardware, ThreadPool
from coresift.kernels.jobs import spread_range
from coresift.kernels.types import F32Array, F64Array

TARGET_SECONDS = 3e-8  # of one core, to draw a binary target
ROW_SECONDS = 2e-8  # to store a row's sums


class Chain:
    """Implements `fm.Chain`."""

    def __init__(self, hardware: Hardware, design: Design, start: Embeddings, thread_pool: ThreadPool) -> None:
        self._design = design
        self._layout = layout = layout_of(design)
        n_rows, width = design.features.n, start.factors.shape[1]
        targets = design.targets.copy() if design.binary else design.targets
        self._cases = gibbs.Cases(design.rating_rows, targets, np.float32(design.intercept))
        self._parameters = start.mapped(aligned_copy)
        self._embedded = Embeddings(v.aligned((n_rows, width), np.float32), np.empty(n_rows, np.float32))
        self._kept = [np.zeros_like(array) for array in self._to_keep()]
        self._sums = gibbs.Sums(
            layout.ratings.counts.astype(np.float32),
            np.empty(n_rows, np.float32),
            v.aligned((n_rows, STRIP), np.float32),
            layout.slots,
            v.aligned_zeros((int(layout.slots.max()) + 1, SLOT), np.float32),
        )
        self._embedding = Work(design.features, ENTRY_SECONDS * width / STRIP, ENTRY_SECONDS * width / STRIP)
        self._summing = Work(layout.ratings, SUM_SECONDS, ROW_SECONDS)
        self._drawing = Work(layout.rows, DRAW_SECONDS, FEATURE_SECONDS)
        self._embed(0, n_rows, thread_pool)

    def _embed(self, first: int, last: int, thread_pool: ThreadPool) -> None:
        job = functools.partial(embed, self._design.features, self._parameters, self._embedded)
        self._embedding.spread(thread_pool, first, last, job)

    def squared_error(self, thread_pool: ThreadPool) -> float:
        count = len(self._cases.targets)
        sums = np.empty(-(-count // SEGMENT))
        job = functools.partial(gibbs.square_errors, self._cases, self._embedded, sums)
        spread_range(thread_pool, len(sums), ENTRY_SECONDS * count, job)
        return float(sums.sum())

    def draw_targets(self, stream: np.uint64, thread_pool: ThreadPool) -> None:
        count = len(self._cases.targets)
        job = functools.partial(gibbs.draw_targets, self._cases, self._embedded, stream)
        spread_range(thread_pool, count, TARGET_SECONDS * count, job)

    def moments(self, means: F32Array, thread_pool: ThreadPool) -> F64Array:
        segments, fields = self._layout.segments, self._layout.segment_fields
        sums = np.empty((len(fields), 2, means.shape[1]))
        job = functools.partial(gibbs.sum_moments, self._parameters, means, segments, fields, sums)
        spread_range(thread_pool, len(fields), ENTRY_SECONDS * self._parameters.factors.size / STRIP, job)
        return self._layout.by_field(sums)

    def sweep(self, priors: Priors, stream: np.uint64, thread_pool: ThreadPool) -> None:
        for block in self._layout.blocks:
            for strip in range(0, self._design.factors, STRIP):
                arguments = self._cases, self._layout.ratings, self._embedded, strip, self._sums
                self._summing.spread(
                    thread_pool, block.first, block.last, functools.partial(gibbs.sum_rows, *arguments)
                )
                for field in block.fields:
                    self._draw(field, priors, stream, strip, thread_pool)
                self._embed(block.first, block.last, thread_pool)

    def _draw(self, field: Field, priors: Priors, stream: np.uint64, strip: int, thread_pool: ThreadPool) -> None:
        prior = gibbs.Prior(
            priors.means[field.number], priors.precisions[field.number], np.float32(priors.noise_precision)
        )
        live = min(self._design.factors - strip, STRIP)

        def job(first: int, last: int) -> None:
            scratch = v.aligned((gibbs.SCRATCH,), np.float32)
            rows = self._layout.rows
            gibbs.draw_features(rows, self._sums, prior, stream, strip, live, self._parameters, scratch, first, last)

        (self._drawing.spread if field.is_disjoint else self._drawing.in_order)(
            thread_pool, field.first, field.last, job
        )

    def _to_keep(self) -> list[F32Array]:
        return [*self._parameters, self._embedded.biases]

    def keep(self) -> None:
        for total, values in zip(self._kept, self._to_keep(), strict=True):
            total += values

    def take_sums(self) -> tuple[Embeddings, F32Array]:
        factors, weights, biases = self._kept
        self._kept = [np.zeros_like(array) for array in self._kept]
        return Embeddings(factors, weights), biases

    def parameters(self) -> Embeddings:
        return self._parameters.mapped(np.copy)
