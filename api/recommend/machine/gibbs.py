"""Gibbs sampling of a factorization machine (Freudenthaler, Schmidt-Thieme and Rendle, NIPS workshop 2011).

In each field, the weights are normal, and so is each factor, with a mean and a precision that have a Normal-Gamma
prior. The errors' precision has a Gamma prior. So all penalties are drawn, and none is tuned. One feature
cannot tell its own prior, so all columns of numbers in a block are one field to the kernels.

A prediction should be the mean over all samples, but those would be a hundred times the size of one. The factors turn
only slowly, so the samples of a *run* of sweeps are averaged, and the runs' factors stand side by side.
"""

import itertools
from typing import NamedTuple

import numpy as np

from coresift import dispatch
from coresift.data.rating_parts import row_of_each_entry
from coresift.data.ratings import RatingsBase, as_ratings
from coresift.dispatch.costs import Profile
from coresift.dispatch.settings import Settings
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import fm
from coresift.kernels.als import MAX_FACTORS
from coresift.kernels.draws import stream_of
from coresift.kernels.fm import BLOCKS, STRIP, Design, Embeddings, Priors, padded_width
from coresift.kernels.fm.host import DRAW_SECONDS, FEATURE_SECONDS, SLOT, SUM_SECONDS
from coresift.kernels.sparse import CSR, sorts
from coresift.kernels.types import F32Array, F64Array, I64Array
from coresift.recommend.machine.columns import unit_length
from coresift.recommend.machine.problem import (
    HISTORY_FIELDS,
    Field,
    Problem,
    Solution,
    Task,
    are_numbers,
    by_field,
    embed,
    pose,
    side_by_side,
    write_start,
)
from coresift.recommend.rating_rows import check_not_empty, stack_rows
from coresift.recommend.sides import ITEMS, USERS

MAX_RUNS = 8
BURN_IN = 0.05  # the share of the sweeps whose samples are dropped
START_DEVIATION = 0.1  # of the random first factors
PRIOR_SQUARES = 1.0
MAX_CONTEXT_RATINGS = 2**12  # in one row, which one thread or one block of a GPU adds up in float32
ONE_BLOCK_COST = 10  # an estimate of how much slower than a core a GPU draws features that wait for each other

ENTRY_BYTES = 56  # for a feature of a row: in its field, in the design, by feature, and in temporary copies
CASE_BYTES = 96  # for a rating, likewise
ID_BYTES = 96  # for a row or a feature, beside its factors


class _Job(NamedTuple):
    design: Design
    start: Embeddings
    n_used: I64Array
    """For each field, how many of its features some rating has."""
    runs: list[int]
    """The sweep with which each run begins, and the number of sweeps."""
    seed: int


class _Samples(NamedTuple):
    """Means over the kept samples, and the last one."""

    parameters: F32Array
    """The runs' factors side by side, and the weights."""
    biases: F32Array
    """Of the rows."""
    variances: F64Array
    """Of each field's parameters, in units of the errors' variance."""
    last: Embeddings
    losses: list[float]


def draw_priors(
    moments: F64Array, means: F32Array, counts: I64Array, rng: np.random.Generator
) -> tuple[F64Array, F64Array]:
    """Draw each field's means and precisions, given the `Chain.moments` of its `counts` features about the old means.

    The prior of a mean is that of one feature at 0.
    """
    count = counts[:, None]
    sums = moments[0] + count * means
    squares = moments[1] + means * (moments[0] + sums)
    scatter = np.maximum(squares - sums**2 / (count + 1), 0)
    precisions = rng.chisquare(count + 1, means.shape) / (PRIOR_SQUARES + scatter)
    return sums / (count + 1) + rng.standard_normal(means.shape) / np.sqrt((count + 1) * precisions), precisions


def _run_chain(_: tuple[()], executor: SerialExecutor, job: _Job) -> _Samples:
    design, hardware = job.design, executor.device.open()
    chain = fm.get_backend(hardware).chain(hardware, design, job.start, executor)
    rng = np.random.default_rng(job.seed)
    factors, n_cases, n_runs, n_kept = (
        design.factors,
        len(design.targets),
        len(job.runs) - 1,
        job.runs[-1] - job.runs[0],
    )
    means = np.zeros((len(job.n_used), padded_width(factors) + 1), np.float32)
    parameters = np.zeros((len(job.start.biases), n_runs * factors + 1), np.float32)
    biases, variances, losses = np.zeros(design.features.n, np.float32), np.zeros(means.shape), []

    for sweep in range(job.runs[-1]):
        if design.binary:
            chain.draw_targets(stream_of(job.seed, sweep, 1), executor)
            noise_precision = 1.0
        else:
            squared_error = chain.squared_error(executor)
            noise_precision = rng.chisquare(n_cases + 1) / (1 + squared_error)
            losses.append(squared_error / n_cases)
        drawn, precisions = draw_priors(chain.moments(means, executor), means, job.n_used, rng)
        means = drawn.astype(np.float32)
        means[:, factors:-1] = 0
        chain.sweep(Priors(means, precisions.astype(np.float32), noise_precision), stream_of(job.seed, sweep), executor)
        executor.tick(1)
        if sweep < job.runs[0]:
            continue
        chain.keep()
        variances += noise_precision / precisions / n_kept
        if sweep + 1 in job.runs:
            run = job.runs.index(sweep + 1) - 1
            sums, bias_sums = chain.take_sums()
            scale = np.float32((n_kept * (sweep + 1 - job.runs[run])) ** -0.5)  # products are weighted by runs' lengths
            parameters[:, run * factors : (run + 1) * factors] = sums.factors[:, :factors] * scale
            parameters[:, -1] += sums.biases / np.float32(n_kept)
            biases += bias_sums / np.float32(n_kept)
    return _Samples(parameters, biases, variances, chain.parameters(), losses)


def _side_fields(problem: Problem, axis: int) -> list[Field]:
    fields, rows = problem.own_fields(axis), problem.rows[axis]
    if problem.options.histories:
        offsets = np.pad(rows.offsets, (1, problem.sizes[axis] - rows.n), "edge")
        fields.append(Field(HISTORY_FIELDS[axis], problem.sizes[1 - axis], unit_length(rows._replace(offsets=offsets))))
    return fields


def _context_rows(fields: list[Field], contexts: I64Array) -> tuple[list[Field], I64Array]:
    """Return the `distinct_contexts`, with several equal rows for one that has many ratings."""
    counts = np.bincount(contexts)
    if not fields or counts.max() <= MAX_CONTEXT_RATINGS:
        return fields, contexts
    copies = -(-counts // MAX_CONTEXT_RATINGS)
    originals = np.repeat(np.arange(len(counts)), copies)
    rows = np.empty_like(contexts)
    ranks = np.arange(len(contexts)) - np.repeat(np.cumsum(counts) - counts, counts)
    rows[np.argsort(contexts, kind="stable")] = ranks // MAX_CONTEXT_RATINGS
    rows += (np.cumsum(copies) - copies)[contexts]
    return [field._replace(rows=sorts.take_rows(field.rows, originals)) for field in fields], rows


def _sizes_by_prior(block: list[Field]) -> list[int]:
    """Return how many features share each prior of a block whose columns of numbers come last."""
    n_numbers = sum(field.is_number for field in block)
    return [field.size for field in block if not field.is_number] + [n_numbers] * bool(n_numbers)


def _design(problem: Problem) -> tuple[Design, list[Field]]:
    by_user, events = problem.rows[USERS], problem.events
    users, items, values = events[:3] if events else (row_of_each_entry(by_user.offsets), *by_user[1:])
    context_fields, contexts = _context_rows(*problem.contexts) if events else ([], np.zeros(len(values), np.int64))
    blocks = [_side_fields(problem, USERS), _side_fields(problem, ITEMS), context_fields]
    blocks = [sorted(block, key=lambda field: field.is_number) for block in blocks]
    sizes = [problem.sizes[USERS] + 1, problem.sizes[ITEMS] + 1, int(contexts.max()) + 1]
    fields, priors = [field for block in blocks for field in block], list(map(_sizes_by_prior, blocks))
    block_rows, block_fields = np.cumsum([0, *sizes]), np.cumsum([0, *map(len, priors)])
    field_features = np.cumsum([0, *itertools.chain(*priors)])
    features = stack_rows([side_by_side(blocks[b], sizes[b], field_features[block_fields[b]]) for b in range(BLOCKS)])
    rating_rows = np.column_stack([users + 1, items + 1, contexts]) + block_rows[:-1]
    mean, deviation = np.float64(problem.scale.mean), problem.scale.deviation
    targets = np.where(values > 0, 1, -1) if problem.options.binary else (values - mean) / deviation
    cases = rating_rows.astype(np.uint32), targets.astype(np.float32), problem.options.binary, problem.intercept
    return Design(features, block_rows, block_fields, field_features, *cases, problem.options.factors), fields


def _job(problem: Problem, design: Design, fields: list[Field], runs: list[int]) -> _Job:
    features, factors = design.features, problem.options.factors
    is_rated = np.bincount(design.rating_rows.ravel(), minlength=features.n) > 0
    is_used = np.zeros(design.field_features[-1], np.bool_)
    is_used[features.columns[np.repeat(is_rated, features.counts) & (features.values != 0)]] = True
    start = np.zeros((len(is_used), factors + 1), np.float32)
    rng = np.random.default_rng([problem.options.seed, 1])
    start[:, :-1] = rng.standard_normal((len(start), factors), np.float32) * np.float32(START_DEVIATION)
    is_number = are_numbers(fields)
    start[is_number] /= np.float32(max(is_number.sum(), 1) ** 0.5)  # a rating has them all
    write_start(start, fields, problem.start)
    start[~is_used] = 0  # the first means, so that they add nothing to the moments
    padded = np.pad(start[:, :-1], [(0, 0), (0, padded_width(factors) - factors)])
    n_used = np.diff(np.searchsorted(np.flatnonzero(is_used), design.field_features))
    return _Job(design, Embeddings(padded, start[:, -1].copy()), n_used, runs, problem.options.seed)


def _runs(iterations: int, factors: int) -> list[int]:
    dropped = int(BURN_IN * iterations)
    n_runs = min(MAX_RUNS, MAX_FACTORS // factors, iterations - dropped)
    return [dropped + (iterations - dropped) * run // n_runs for run in range(n_runs + 1)]


def _cost(problem: Problem, task: Task, n_runs: int) -> tuple[float, int, Profile]:
    """Estimate one core's seconds, and the bytes of a fit."""
    n_ids, n_cases, width = sum(problem.sizes), problem.n_cases, padded_width(problem.options.factors)
    in_histories = 2 * len(problem.rows[USERS].values) * problem.options.histories
    n_entries = n_ids + in_histories + task.n_entries
    n_features = n_ids * (1 + problem.options.histories) + task.n_features
    n_rows = n_ids + int(problem.contexts[1].max(initial=0)) + 1
    n_slots = min(max(*problem.sizes, n_rows - n_ids), n_cases // 2)
    factor_bytes = 4 * (5 * width * n_features + (width + STRIP) * n_rows + SLOT * n_slots)
    factor_bytes += 4 * n_runs * problem.options.factors * 2 * (n_features + n_rows)
    needed = factor_bytes + ENTRY_BYTES * n_entries + CASE_BYTES * n_cases + ID_BYTES * (n_rows + n_features)
    strip_seconds = BLOCKS * SUM_SECONDS * n_cases + DRAW_SECONDS * n_entries + FEATURE_SECONDS * n_features
    # One block of a GPU draws a history's features in turn, and a column has too few features for many blocks.
    in_contexts = sum(len(field.rows.columns) for field in problem.contexts[0])
    n_waiting = in_histories + in_contexts + sum(table.n_entries for table in problem.features)
    waiting_seconds = DRAW_SECONDS * n_waiting + FEATURE_SECONDS * n_ids * problem.options.histories
    profile = Profile(host_share=float(np.clip(ONE_BLOCK_COST * waiting_seconds / strip_seconds, 0.1, 1)))
    return problem.options.iterations * width // STRIP * strip_seconds, needed, profile


def _lend_mean_history(embedded: F32Array, history: CSR, parameters: F32Array) -> None:
    """Give the rows that have only features the history of the mean rating. An empty one would say "unpopular"."""
    counts = history.counts
    mean = np.einsum("i,ij->j", counts / counts.sum(), embed(history, parameters)).astype(np.float32)
    unrated = (counts == 0) & (embedded != embedded[0]).any(axis=1)  # one with empty cells stays like the unknown id
    embedded[unrated, -1] += np.einsum("ij,j->i", embedded[unrated, :-1], mean[:-1])
    embedded[unrated] += mean


def solve(ratings: RatingsBase, task: Task, settings: Settings) -> tuple[Problem, Solution]:
    """Sample on one device. Ratings in shards or on workers are loaded, if they fit."""
    rated = as_ratings(ratings, "r")._sides(adding=False)
    check_not_empty(rated[USERS], 0)
    problem = pose(rated, task)
    runs = _runs(problem.options.iterations, problem.options.factors)
    seconds, needed, profile = _cost(problem, task, len(runs) - 1)
    settings.require(needed, f"sampling {problem.options.factors:,} factors from {problem.n_cases:,} ratings")
    design, fields = _design(problem)
    job = _job(problem, design, fields, runs)
    with (
        dispatch.executor(settings, seconds, needed, ("fm",), profile=profile) as executor,
        executor.progress(runs[-1]),
    ):
        (samples,) = executor.map(_run_chain, [()], all_threads=True, job=executor.broadcast(job)).collect()
    served = by_field(samples.parameters, fields)

    def embeddings(axis: int) -> F32Array:
        first, last = design.block_rows[axis : axis + 2]
        rows: CSR = design.features.run(first, last)
        embedded = embed(rows, samples.parameters)
        embedded[:, -1] = samples.biases[first:last]  # the mean of a product is not that of the means
        if problem.options.histories and problem.features[axis].columns:
            history = next(field for field in fields if field.name == HISTORY_FIELDS[axis])
            _lend_mean_history(embedded, history.rows, served[history.name])
        return embedded

    def ridges(axis: int) -> list[float]:
        variances = samples.variances[design.block_fields[axis]]  # the ids come first
        return [1 / float(variances[: problem.options.factors].mean()), 1 / float(variances[-1]), 0.0]

    state = np.column_stack([samples.last.factors[:, : problem.options.factors], samples.last.biases])
    rows = embeddings(USERS), embeddings(ITEMS)
    return problem, Solution(rows, served, [ridges(USERS), ridges(ITEMS)], by_field(state, fields), samples.losses)
