"""A Gibbs sweep that reads the ratings once for a block's strip, and then draws its features from sums by row.

Let o be the strip's factors of a rating's two other rows, added, and e its error. A row with n ratings keeps

    its slope      c = mean(o) + q          its error       g = Σ e
    its scatter    C = Σ d dᵀ               its gradient    Σ e d + C c,     where d = o − mean(o)

Feature j, with the value x in that row, moves a prediction by x (d + h)·Δv + x Δw, where h = c − x vⱼ. So its normal
equations are sums over its rows, and a draw changes only their slopes and errors. The last term of the gradient makes
it constant: Σ e d is always the gradient less C c.
"""

import math
from typing import NamedTuple

import numpy as np

from coresift.kernels import draws
from coresift.kernels import vectors as v
from coresift.kernels.fm import BLOCKS, STRIP, Embeddings
from coresift.kernels.fm.cpu.embeddings import predict, rows_of
from coresift.kernels.fm.host import SEGMENT, SLOT
from coresift.kernels.jit import kernel, step
from coresift.kernels.sparse import CSR
from coresift.kernels.types import F32Array, F64Array, I64Array, U32Array

SQUARE = (True,) * STRIP  # the lines of a matrix, as a `jit.Count`
GRADIENT = STRIP * STRIP  # where it is in a slot, after the scatter
AHEAD = 12  # ratings whose rows are on their way from memory

# One feature's scratch has the matrix of its factors' equations, and then these lines. `CROSS` is the weight's row.
RIGHT, CROSS, STEP, DIAGONAL = (GRADIENT + line * STRIP for line in range(4))
SCRATCH = DIAGONAL + STRIP


class Cases(NamedTuple):
    """The ratings, as in `Design`."""

    rows: U32Array
    targets: F32Array
    intercept: np.float32


class Sums(NamedTuple):
    """What the rows of one block keep, for one strip."""

    counts: F32Array
    errors: F32Array
    slopes: F32Array
    slots: U32Array
    scatters: F32Array
    """A scatter and a gradient for each slot."""


class Prior(NamedTuple):
    """One field's rows of the `Priors`."""

    means: F32Array
    precisions: F32Array
    noise_precision: np.float32


@kernel
def sum_rows(cases: Cases, ratings: CSR, embedded: Embeddings, strip: int, out: Sums, first: int, last: int) -> None:
    """Fill in the sums of the rows from `first` up to `last`. `strip` is its first column."""
    factors = embedded.factors
    width, final = factors.shape[1], len(ratings.columns) - 1
    for row in range(first, last):
        begin, end = ratings.offsets[row], ratings.offsets[row + 1]
        origin, mean, gradient, error = v.zeros(factors), v.zeros(factors), v.zeros(factors), np.float32(0)
        scatter = v.as_rows(mean)
        for entry in range(begin, end):
            coming = v.one(ratings.columns, min(entry + AHEAD, final))
            v.prefetch(cases.rows, coming * BLOCKS)
            v.prefetch(cases.targets, coming)
            rating = v.one(ratings.columns, entry)
            user, item, context = rows_of(cases.rows, rating)
            e = v.one(cases.targets, rating) - cases.intercept - predict(embedded, user, item, context)
            slope = v.line(factors, user * width + strip) + v.line(factors, item * width + strip)
            slope = slope + v.line(factors, context * width + strip)
            if entry == begin:  # sums about one of the values lose less to cancellation
                origin = slope
            d = slope - origin
            mean, gradient, error = mean + d, v.add_product(gradient, d, e), error + e
            scatter = v.add_product(scatter, v.as_columns(d), v.as_rows(d))
        count = np.float32(end - begin)
        mean = mean / max(count, np.float32(1))
        out.errors[row] = error
        v.store(out.slopes, row * STRIP, origin + mean)
        slot = v.one(out.slots, row) * SLOT
        if slot > 0:
            scatter = v.subtract_product(scatter, v.as_columns(mean), v.as_rows(mean * count))
            v.store(out.scatters, slot, scatter)
            gradient = v.subtract_product(gradient, mean, error) + v.products(scatter, v.as_columns(origin + mean))
            v.store(out.scatters, slot + GRADIENT, gradient)


@step
def _add_equations(
    rows: CSR, begin: int, end: int, own: v.Vector, sums: Sums, scratch: F32Array
) -> tuple[float, float]:
    """Add some rows to a feature's equations in `scratch`. Return their part of the weight's two sides."""
    right, cross, skew = v.zeros(scratch), v.zeros(scratch), v.zeros(scratch)
    matrix, weight, error = v.as_rows(right), np.float32(0), np.float32(0)
    for entry in range(begin, end):
        row, x = v.one(rows.columns, entry), v.one(rows.values, entry)
        slot, slope = v.one(sums.slots, row) * SLOT, v.line(sums.slopes, row * STRIP)
        scatter, slopes = v.lines(sums.scatters, slot, SQUARE), v.as_columns(slope)
        h = v.subtract_product(slope, own, x)
        count, g = x * x * v.one(sums.counts, row), x * v.one(sums.errors, row)
        # h hᵀ is c hᵀ here, whose columns are at hand, less x v hᵀ at the end.
        matrix = v.add_product(v.add_product(matrix, scatter, x * x), slopes, v.as_rows(h * count))
        gradient = v.line(sums.scatters, slot + GRADIENT) - v.products(scatter, slopes)
        right = v.add_product(v.add_product(right, h, g), gradient, x)
        cross, skew = v.add_product(cross, h, count), v.add_product(skew, h, count * x)
        weight, error = weight + count, error + g
    v.store(scratch, 0, v.lines(scratch, 0, SQUARE) + v.subtract_product(matrix, v.as_columns(own), v.as_rows(skew)))
    v.store(scratch, RIGHT, v.line(scratch, RIGHT) + right)
    v.store(scratch, CROSS, v.line(scratch, CROSS) + cross)
    return float(weight), float(error)


@step
def _step_factors(own: v.Vector, prior: Prior, strip: int, live: int, scratch: F32Array) -> v.Vector:
    """Draw the first `live` factors in turn, and return their change. `scratch` has equations, and noise as `STEP`."""
    for lane in range(STRIP):
        scratch[DIAGONAL + lane] = max(scratch[lane * (STRIP + 1)], np.float32(0))
    alpha, precisions = prior.noise_precision, v.line(prior.precisions, strip)
    variance = np.float32(1) / v.add_product(precisions, v.line(scratch, DIAGONAL), alpha)
    pull = v.line(scratch, RIGHT) * alpha - precisions * (own - v.line(prior.means, strip))
    steps, gain = v.add_product(pull * variance, v.line(scratch, STEP), v.sqrt(variance)), variance * alpha
    v.store(scratch, STEP, v.zeros(scratch))
    for lane in range(live):
        v.store(scratch, RIGHT, steps)
        scratch[STEP + lane] = taken = v.one(scratch, RIGHT + lane)
        steps = v.subtract_product(steps, v.line(scratch, lane * STRIP) * gain, taken)
    return v.line(scratch, STEP)


@kernel
def draw_features(
    rows: CSR,
    sums: Sums,
    prior: Prior,
    stream: np.uint64,
    strip: int,
    live: int,
    parameters: Embeddings,
    scratch: F32Array,
    first: int,
    last: int,
) -> None:
    """Draw the weights of the features from `first` up to `last`, and the `live` factors from column `strip` on."""
    width = parameters.factors.shape[1]
    for feature in range(first, last):
        begin, end = rows.offsets[feature], rows.offsets[feature + 1]
        own = v.line(parameters.factors, feature * width + strip)
        for at in range(0, STEP, STRIP):
            v.store(scratch, at, v.zeros(scratch))
        weight = error = 0.0
        for at in range(begin, end, SEGMENT):
            more_weight, more_error = _add_equations(rows, at, min(at + SEGMENT, end), own, sums, scratch)
            weight, error = weight + more_weight, error + more_error
        if weight == 0:
            v.store(parameters.factors, feature * width + strip, v.line(prior.means, strip))
            parameters.biases[feature] = prior.means[width]
            continue

        noise, number = draws.random_bits(stream, feature), strip // STRIP * (STRIP + 1)
        for lane in range(STRIP):
            scratch[STEP + lane] = draws.normal(noise, number + lane)
        variance = 1 / (prior.noise_precision * weight + prior.precisions[width])
        pull = prior.noise_precision * error - prior.precisions[width] * (
            parameters.biases[feature] - prior.means[width]
        )
        shift = np.float32(pull * variance + draws.normal(noise, number + STRIP) * math.sqrt(variance))
        v.store(scratch, RIGHT, v.subtract_product(v.line(scratch, RIGHT), v.line(scratch, CROSS), shift))
        change = _step_factors(own, prior, strip, live, scratch)
        parameters.biases[feature] += shift
        v.store(parameters.factors, feature * width + strip, own + change)

        for entry in range(begin, end):
            row, x = v.one(rows.columns, entry), v.one(rows.values, entry)
            slope = v.line(sums.slopes, row * STRIP)
            moved = v.total(v.subtract_product(slope, own, x) * change) + shift
            sums.errors[np.uint64(row)] -= v.one(sums.counts, row) * x * moved
            v.store(sums.slopes, row * STRIP, v.add_product(slope, change, x))


@kernel
def square_errors(cases: Cases, embedded: Embeddings, out: F64Array, first: int, last: int) -> None:
    """Sum the squared errors of each segment of ratings from `first` up to `last`."""
    for segment in range(first, last):
        total = 0.0
        for rating in range(segment * SEGMENT, min((segment + 1) * SEGMENT, len(cases.targets))):
            user, item, context = rows_of(cases.rows, rating)
            error = v.one(cases.targets, rating) - cases.intercept - predict(embedded, user, item, context)
            total += float(error * error)
        out[segment] = total


@step
def _excess(stream: np.uint64, bound: float) -> float:
    """Return by how much a standard normal draw exceeds `bound`, given that it does (Robert, Stat. Comput. 1995)."""
    rate = (bound + math.sqrt(bound * bound + 4)) / 2
    number = 0
    while True:  # each attempt succeeds at least half the time. Both tests accept NaN, so that the loop ends.
        if bound < 0:
            excess = float(draws.normal(stream, number)) - bound
            if not excess <= 0:
                return excess
        else:
            excess = -math.log(1 - draws.uniform(stream, number)) / rate
            if not draws.uniform(stream, number + 1) > math.exp(-((bound + excess - rate) ** 2) / 2):
                return excess
        number += 2


@kernel
def draw_targets(cases: Cases, embedded: Embeddings, stream: np.uint64, first: int, last: int) -> None:
    """A target keeps its sign, even as a zero."""
    for rating in range(first, last):
        user, item, context = rows_of(cases.rows, rating)
        sign = math.copysign(1.0, cases.targets[rating])
        bound = -sign * float(cases.intercept + predict(embedded, user, item, context))
        cases.targets[rating] = sign * _excess(draws.random_bits(stream, rating), bound)


@kernel
def sum_moments(
    parameters: Embeddings, means: F32Array, segments: I64Array, fields: I64Array, out: F64Array, first: int, last: int
) -> None:
    """Sum the moments of each segment of features from `first` up to `last`."""
    width = parameters.factors.shape[1]
    for segment in range(first, last):
        mean, sums = means[fields[segment]], out[segment]
        for column in range(0, width, v.DOUBLES):
            centre = v.doubles(mean, column)
            linear = square = v.zeros(out)
            for feature in range(segments[segment], segments[segment + 1]):
                d = v.doubles(parameters.factors, feature * width + column) - centre
                linear, square = linear + d, v.add_product(square, d, d)
            v.store(sums, column, linear)
            v.store(sums, width + 1 + column, square)
        total = squares = np.float64(0)
        for feature in range(segments[segment], segments[segment + 1]):
            offset = np.float64(parameters.biases[feature]) - mean[width]
            total, squares = total + offset, squares + offset * offset
        sums[0, width], sums[1, width] = total, squares
