"""Both backends of ALS against dense float64 algebra."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coresift.dispatch.devices import Device
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels import als
from coresift.kernels.als import Catalogue, NormalEquations
from coresift.kernels.als.starts import uniform_start
from coresift.kernels.distance import Points
from coresift.kernels.rankings import decode_keys
from coresift.kernels.sparse import CSR
from coresift.recommend.sides import padded
from tests import factors as oracle
from tests.draws import normals

THREAD_POOL = SerialExecutor(Device(None), lambda _: None)


def rows_of(lengths, n, rng, values=(-2, 0.25, 1, 3, 7)):
    columns = [np.sort(rng.choice(n, length, replace=False)) for length in lengths]
    offsets = np.cumsum([0, *lengths])
    return CSR(offsets, np.concatenate([[], *columns]).astype(np.uint32), rng.choice(values, offsets[-1]).astype("f4"))


def problem(factors, implicit, steps, lengths, side=0):
    rng = np.random.default_rng(factors)
    n, columns = max([*lengths, 40]), factors + 2 * (not implicit)
    y, start = (rng.normal(size=(size, columns)).astype(np.float32) / factors**0.5 for size in (n, len(lengths)))
    equations = NormalEquations(columns, True, steps, 0.0, 2.0, 0.5)
    if not implicit:
        equations = NormalEquations(columns, False, steps, 1.5, 0.5, 0.7, 0.05, factors + 1 - side, factors + side, 3.0)
        y[:, equations.bias] = start[:, equations.pinned] = 1
    return rows_of(lengths, n, rng), equations, y, start


def solved(hardware, rows, equations, y, start, gram=None):
    if gram is None:
        gram = y.astype(float).T @ y if equations.implicit else np.empty((0, 0))
    other, before = (hardware.upload(padded(array, equations)) for array in (y, start))
    found = hardware.download(
        als.get_backend(hardware).solver(hardware, rows, equations).solve(gram, other, before, THREAD_POOL)
    )
    np.testing.assert_array_equal(hardware.download(before)[:, : equations.columns], start)
    assert not found[:, equations.columns :].any()
    return found[:, : equations.columns]


def expected(rows, equations, y, start):
    out, y, free = np.zeros(start.shape), y.astype(float), np.arange(equations.columns) != equations.pinned
    out[:, ~free] = 1
    for i in np.flatnonzero(rows.counts):
        _, columns, values = rows.run(i, i + 1)
        if equations.implicit:
            a, b = oracle.implicit_equations(y, columns, values, equations.scale, equations.ridge)
        else:
            a, b = dense_equations(rows, equations, y, i)
        out[i, free] = (
            oracle.conjugate_gradient(a, b, start[i, free], equations.cg_steps)
            if equations.cg_steps
            else np.linalg.solve(a, b)
        )
    return out


def check(hardware, *given):
    want, tolerance = expected(*given), 2e-4 if given[1].cg_steps else 3e-7
    error = np.abs(solved(hardware, *given) - want)
    assert (error <= tolerance * np.abs(want).max(axis=1, keepdims=True, initial=0) + 1e-12).all()


@pytest.mark.parametrize("steps", [0, 3], ids=["cholesky", "cg"])
@pytest.mark.parametrize("implicit", [True, False], ids=["implicit", "explicit"])
@pytest.mark.parametrize("factors", [1, 7, 16, 25, 27, 33, 65, 128])
def test_rows_of_awkward_lengths(hardware, factors, implicit, steps):
    lengths = [0, 1, 2, 3, 4, 5, 9, 31, 0, 33, 49, 128, 129, 300] if factors < 60 else [0, 1, 13, 70, 131]
    check(hardware, *problem(factors, implicit, steps, lengths, side=factors % 2))


@pytest.mark.parametrize(
    ("factors", "implicit", "steps"),
    [(200, True, 2), (400, False, 2), (1024, True, 1), (1024, False, 3), (259, False, 0)],
)
def test_many_factors(hardware, factors, implicit, steps):
    check(hardware, *problem(factors, implicit, steps, [3, 0, 150]))


@pytest.mark.parametrize("implicit", [True, False])
def test_the_most_factors_by_cholesky_on_the_cpu(implicit):
    check(Device(None).open(), *problem(1024, implicit, 0, [1, 400, 600]))


@pytest.mark.parametrize("steps", [0, 3], ids=["cholesky", "cg"])
@pytest.mark.parametrize("implicit", [True, False], ids=["implicit", "explicit"])
def test_split_rows_do_not_depend_on_their_company(hardware, implicit, steps):
    rows, equations, y, start = problem(10, implicit, steps, [5, 8193, 0, 200, 8500])
    check(hardware, rows, equations, y, start)
    whole = solved(hardware, rows, equations, y, start)
    np.testing.assert_array_equal(solved(hardware, rows.run(3, 5), equations, y, start[3:]), whole[3:])


def test_more_long_rows_than_a_batch_on_the_cpu():
    check(Device(None).open(), *problem(200, True, 3, [700, 1, 630, 631] * 6))


@pytest.mark.parametrize("steps", [0, 3])
def test_no_rows_and_no_entries(hardware, steps):
    assert solved(hardware, *problem(5, True, steps, [])).shape == (0, 5)
    assert not solved(hardware, *problem(5, True, steps, [0, 0])).any()


def test_play_counts_stay_well_conditioned(hardware):
    _, equations, y, start = problem(24, True, 0, [1, 5, 50])
    rows = rows_of([1, 5, 50], len(y), np.random.default_rng(0), values=(1, 40, 352_698))
    check(hardware, rows, equations._replace(ridge=0.01, scale=40.0), y, start)


def dense_equations(rows, equations, y, row):
    _, columns, values = rows.run(row, row + 1)
    y, ratings = y[columns].astype(float), (values - equations.shift) * equations.scale
    ridge = equations.ridge + equations.ridge_per_entry * len(values)
    return oracle.explicit_equations(y[:, :-2], y[:, equations.pinned], ratings, ridge, equations.bias_ridge)


VARIANTS = [(1, [1, 0, 4]), (7, [0, 1, 2, 9, 60, 8300]), (20, [1, 13, 70]), (33, [2, 50]), (70, [90])]


@pytest.mark.parametrize(("factors", "lengths"), VARIANTS)
def test_a_sample_is_the_posterior_mean_plus_shaped_noise(hardware, factors, lengths):
    rows, equations, y, noise = problem(factors, False, 0, lengths, side=factors % 2)
    equations, free = equations._replace(sampled=True), np.arange(factors + 2) != equations.pinned
    prior = np.cov(np.random.default_rng(0).normal(size=(factors + 2, factors + 9)))
    found = solved(hardware, rows, equations, y, noise, prior)
    assert (found[:, ~free] == 1).all()
    assert not found[rows.counts == 0][:, free].any()
    for row in np.flatnonzero(rows.counts):
        a, b = dense_equations(rows, equations, y, row)
        want = oracle.posterior_draw(a + prior[free][:, free], b - prior[equations.pinned, free], noise[row, free])
        np.testing.assert_allclose(found[row, free], want, atol=3e-7 * np.abs(want).max())


@pytest.mark.parametrize(("factors", "lengths"), VARIANTS[1:])
def test_hard_thresholding_solves_again_for_the_largest_factors(hardware, factors, lengths):
    rows, equations, y, start = problem(factors, False, 0, lengths, side=factors % 2)
    equations, free = equations._replace(zeros=2 * factors // 3), np.arange(factors + 2) != equations.pinned
    found = solved(hardware, rows, equations, y, start)
    for row in np.flatnonzero(rows.counts):
        want = oracle.hard_thresholded(*dense_equations(rows, equations, y, row), equations.zeros)
        np.testing.assert_array_equal(found[row, free] == 0, want == 0)
        np.testing.assert_allclose(found[row, free], want, atol=3e-7 * np.abs(want).max())


def noise_of(hardware, noise, n):
    out = hardware.upload(np.full((n, 16), 9, np.float32))
    als.get_backend(hardware).fill_noise(hardware, noise, out, THREAD_POOL)
    found = hardware.download(out)
    assert (found[:, noise.columns :] == 9).all()
    return found[:, : noise.columns]


@pytest.mark.parametrize("columns", [3, 16])
def test_noise_is_keyed_by_row_and_column(hardware, columns):
    noise = als.Noise(2**64 - 5, 2**31, columns, 0.5)
    found = noise_of(hardware, noise, 70)
    np.testing.assert_allclose(
        found.ravel(), 0.5 * normals(noise.stream, 2**31 * columns + np.arange(found.size)), 1e-5
    )
    np.testing.assert_array_equal(noise_of(hardware, noise._replace(first_row=2**31 + 61), 9), found[61:])


def test_the_identity_of_equations_gains_a_new_field_only_where_it_is_used():
    equations = NormalEquations(4, False, 0, 0.0, 1.0, 0.5)
    assert equations.identity == [4, False, 0, 0.0, 1.0, 0.5, 0.0, -1, -1, 0.0, 1.0]
    assert equations._replace(zeros=2).identity == [*equations.identity, 2]


def test_a_singular_system_gets_one_of_its_solutions(hardware):
    rows, equations, y, start = problem(12, False, 0, [1, 3, 5])
    found = solved(hardware, rows, equations._replace(ridge=0.0, ridge_per_entry=0.0, bias_ridge=0.0), y, start)
    scores = (np.repeat(found, rows.counts, axis=0) * y[rows.columns]).sum(axis=1)
    np.testing.assert_allclose(scores, (rows.values - equations.shift) * equations.scale, atol=1e-4)


@pytest.mark.parametrize(
    ("columns", "bounds"), [(1, [0, 0]), (16, [3, 4, 4, 60, 99]), (27, [0, 50, 99]), (90, [0, 9, 299])]
)
@pytest.mark.parametrize(("cg_steps", "error"), [(0, 1e-14), (3, 1e-6)])
def test_gram_by_definition(hardware, columns, bounds, cg_steps, error):
    _, equations, y, _ = problem(columns, True, cg_steps, [299])
    found = als.get_backend(hardware).gram(
        hardware,
        hardware.upload(padded(y, equations)),
        equations,
        als.Blocks.upload(np.array(bounds), hardware),
        THREAD_POOL,
    )
    some = y[bounds[0] : bounds[-1]].astype(float)
    np.testing.assert_allclose(hardware.download(found), some.T @ some, 0, error * (some**2).sum(axis=0).max())


@pytest.mark.parametrize("implicit", [True, False])
@pytest.mark.parametrize("factors", [5, 40])
def test_losses_by_definition(hardware, factors, implicit):
    rows, equations, y, x = problem(factors, implicit, 3, [0, 1, 200])
    solver, owners = als.get_backend(hardware).solver(hardware, rows, equations), np.repeat(np.arange(3), rows.counts)
    own, other = (hardware.upload(padded(array, equations)) for array in (x, y))
    x, c = x.astype(float), (rows.values - equations.shift) * equations.scale
    scores = (x[owners] * y[rows.columns]).sum(axis=1)
    errors = np.abs(c) * ((c > 0) - scores) ** 2 - scores**2 if implicit else (c - scores) ** 2
    penalties = (equations.ridge + equations.ridge_per_entry * rows.counts) * (x[:, :factors] ** 2).sum(axis=1)
    penalties += equations.bias_ridge * x[:, equations.bias] ** 2
    np.testing.assert_allclose(solver.losses(own, None, THREAD_POOL), penalties, rtol=1e-12)
    np.testing.assert_allclose(
        solver.losses(own, other, THREAD_POOL), penalties + np.bincount(owners, errors), rtol=1e-10
    )


def check_ranking(hardware, x, y, size, rng, scaled=False):
    queries, items = (
        Points(a.astype("f4"), rng.uniform(0.5, 2, len(a)) if scaled else np.ones(len(a))) for a in (x, y)
    )
    candidates = rng.permutation(len(y))[: len(y) - len(y) // 10]
    seen = rows_of(rng.integers(0, len(y) + 1, len(x)) * (rng.random(len(x)) < 0.5), len(y), rng)
    allowed = np.tile(np.isin(np.arange(len(y)), candidates), (len(x), 1))
    allowed[np.repeat(np.arange(len(x)), seen.counts), seen.columns] = False
    scores = queries.rows.astype(float) @ items.rows.T * np.outer(queries.scale, items.scale)
    ranker = als.get_backend(hardware).ranker(Catalogue(items, candidates), hardware)
    np.testing.assert_array_equal(
        decode_keys(ranker.best(queries, seen, size, THREAD_POOL)), oracle.top(scores, allowed, size)
    )


@pytest.mark.parametrize(
    ("queries", "items", "columns", "size"),
    [(1, 1, 1, 1), (3, 33, 17, 40), (13, 143, 8, 5), (129, 300, 20, 1), (14, 2500, 3, 10)],
)
def test_rankings_of_awkward_sizes(hardware, queries, items, columns, size):
    rng = np.random.default_rng(items)
    y = rng.normal(size=(items, columns)) * rng.lognormal(0, 1, (items, 1))
    check_ranking(hardware, rng.normal(size=(queries, columns)), y, size, rng, scaled=size > 1)


@pytest.mark.parametrize("unit", [1e-17, 1.0, 1e14])
def test_scores_that_float32_sums_cannot_tell_apart(hardware, unit):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(2, 400, 6))
    x[:, :2], y[:, 0], y[:, -1], x[:, -1] = 3000, 3000, -3000, 3000
    y[:, 1] = 0
    check_ranking(hardware, x[:15] * unit, y * unit, 7, rng)


def test_ties_go_to_the_lower_row(hardware):
    rng = np.random.default_rng(2)
    check_ranking(hardware, rng.integers(-1, 2, (20, 2)), rng.integers(-2, 3, (400, 2)), 30, rng)


@settings(max_examples=40)
@given(st.integers(1, 40), st.booleans(), st.integers(0, 2), st.lists(st.integers(0, 70), max_size=20))
def test_any_rows_on_the_cpu(factors, implicit, steps, lengths):
    check(Device(None).open(), *problem(factors, implicit, steps, lengths))


@settings(max_examples=40)
@given(st.integers(1, 120), st.integers(1, 400), st.integers(1, 20), st.integers(1, 50))
def test_any_ranking_on_the_cpu(queries, items, columns, size):
    rng = np.random.default_rng(size)
    y = rng.normal(size=(items, columns)) * rng.lognormal(0, 2, (items, 1))
    check_ranking(Device(None).open(), rng.normal(size=(queries, columns)), y, size, rng)


@pytest.mark.parametrize(("shape", "rows"), [((130, 7), slice(None)), ((9, 3), slice(3, 8)), ((4, 16), slice(2, 2))])
def test_random_factors_are_those_that_numpy_draws(hardware, shape, rows):
    ours, theirs = np.random.default_rng(5), np.random.default_rng(5)
    start, expected = uniform_start(ours, shape, 0.01), theirs.random(shape, np.float32) * np.float32(0.01)
    found = hardware.download(als.get_backend(hardware).random_factors(hardware, start[rows], 16))
    np.testing.assert_array_equal(found, np.pad(expected[rows], [(0, 0), (0, 16 - shape[1])]))
    np.testing.assert_array_equal(uniform_start(ours, (3, 3), 1.0), theirs.random((3, 3), np.float32))


def test_random_factors_far_into_the_stream(hardware):
    start = uniform_start(np.random.default_rng(1), (2**31, 1023), 1.0)[2**31 - 2 :]
    skipped = np.random.PCG64(1).advance((2**31 - 2) * 1023 // 2)
    found = hardware.download(als.get_backend(hardware).random_factors(hardware, start, 1023))
    np.testing.assert_array_equal(found, np.random.Generator(skipped).random((2, 1023), np.float32))


def test_a_generator_that_cannot_jump_draws_at_once():
    ours, theirs = (np.random.Generator(np.random.MT19937(0)) for _ in range(2))
    np.testing.assert_array_equal(uniform_start(ours, (3, 3), 1.0), theirs.random((3, 3), np.float32))
