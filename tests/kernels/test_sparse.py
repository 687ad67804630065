"""The sorts, row operations and cuts of sparse matrices, against SciPy and NumPy's stable sort."""

import itertools
import weakref

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

from coresift.dispatch.devices import Device
from coresift.dispatch.verbs import SerialExecutor
from coresift.kernels.edges import Arcs
from coresift.kernels.edges.host import arcs
from coresift.kernels.sparse import COO, CSR, CSRBlock, sorts
from coresift.kernels.sparse.cuts import MIN_BLOCK_ENTRIES, cut_blocks, even_cuts
from coresift.kernels.sparse.rows import count_products, cumsum_rows, normalize_rows, stack_blocks

N = 9
FIRSTS = st.sampled_from([0, 5, 2**32 - N])
NO_VALUES = np.empty(0)


@st.composite
def entries(draw, dtype=np.float64):
    """Entries of an N × N matrix, with repeats and zeros. The values are small integers, so that sums are exact."""
    index = st.integers(0, N - 1)
    triples = np.array(draw(st.lists(st.tuples(index, index, st.integers(-2, 2)), max_size=60))).reshape(-1, 3)
    return COO(triples[:, 0].astype(np.uint32), triples[:, 1].astype(np.uint32), triples[:, 2].astype(dtype))


def stably_sorted(coo, first=0, n=N):
    order = np.argsort(coo.rows, kind="stable")
    offsets = coo.rows[order].astype(np.int64).searchsorted(np.arange(first, first + n + 1))
    return CSR(offsets, coo.columns[order], coo.values[order] if len(coo.values) else coo.values)


def fully_sorted(coo):
    order = np.argsort(coo.columns, kind="stable")
    return stably_sorted(COO(*(array[order] for array in coo)))


def as_scipy(rows):
    return scipy.sparse.csr_array((rows.values, rows.columns, rows.offsets), (rows.n, N), copy=True)


def assert_same(found, expected):
    for ours, theirs in zip(found, expected, strict=True):
        np.testing.assert_array_equal(ours, theirs)


def both_ways(coo):
    """Each entry, and then its mirror image."""
    rows, columns, values = coo
    return COO(np.column_stack([rows, columns]).ravel(), np.column_stack([columns, rows]).ravel(), values.repeat(2))


def as_jobs(coo, cuts, n_jobs):
    runs = [COO(*(array[a:b] for array in coo)) for a, b in itertools.pairwise([0, *sorted(cuts), None])]
    return [runs[len(runs) * job // n_jobs : len(runs) * (job + 1) // n_jobs] for job in range(n_jobs)]


@pytest.fixture(scope="module")
def thread_pool():
    thread_pool = SerialExecutor(Device(None), lambda _: None, 3)
    yield thread_pool
    thread_pool.close()


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("has_values", [False, True])
@given(coo=entries(), first=FIRSTS, cuts=st.lists(st.integers(0, 60), max_size=5), n_jobs=st.integers(1, 4))
def test_entries_sort_stably_however_they_are_shared_out(thread_pool, symmetric, has_values, coo, first, cuts, n_jobs):
    coo = COO(coo.rows + np.uint32(first), coo.columns + np.uint32(first), coo.values if has_values else NO_VALUES)
    found = sorts.from_coo(as_jobs(coo, cuts, n_jobs), first, first + N, symmetric, thread_pool)
    assert_same(found, stably_sorted(both_ways(coo) if symmetric else coo, first))


@pytest.mark.parametrize("symmetric", [False, True])
def test_a_sort_that_is_large_enough_to_prefetch_is_the_same(thread_pool, symmetric):
    rng = np.random.default_rng(0)
    size = sorts.MIN_PREFETCHED_ENTRIES + 1
    coo = COO(*rng.integers(70, 1070, (2, size), np.uint32), rng.random(size))
    found = sorts.from_coo(as_jobs(coo, [0, 3, size // 2], 3), 70, 1070, symmetric, thread_pool)
    assert_same(found, stably_sorted(both_ways(coo) if symmetric else coo, 70, 1000))


def test_a_sort_lets_go_of_its_runs():
    jobs = [[COO(np.zeros(3, np.uint32), np.zeros(3, np.uint32), NO_VALUES)]]
    columns = weakref.ref(jobs[0][0].columns)
    sorts.from_coo(jobs, 0, 1)
    assert columns() is None


@given(entries(), st.sampled_from(["f4", "i8", "M8[s]"]))
def test_a_column_of_any_type_groups_stably(coo, dtype):
    column = np.arange(len(coo.rows)).astype(dtype)
    column.flags.writeable = False
    offsets = sorts.offsets_of(coo.rows, N)
    found = sorts.group_by_key(coo.rows, offsets, column)
    np.testing.assert_array_equal(offsets, stably_sorted(coo).offsets)
    np.testing.assert_array_equal(found, column[np.argsort(coo.rows, kind="stable")], strict=True)


@given(entries(np.float32))
def test_the_transpose_is_scipys(coo):
    rows = stably_sorted(coo)
    expected = as_scipy(rows).tocsc()
    found = sorts.transposed(rows, N)
    assert_same(found, (expected.indptr, expected.indices, expected.data))
    assert found.values.dtype == np.float32


@given(entries(), FIRSTS, FIRSTS, st.booleans())
def test_a_block_transposes_wherever_it_lies(coo, first_row, first_column, has_values):
    rows = stably_sorted(coo)
    expected = as_scipy(rows).tocsc()
    shifted = CSR(rows.offsets, rows.columns + np.uint32(first_column), rows.values if has_values else NO_VALUES)
    found = sorts.transpose_block(CSRBlock(first_row, shifted), first_column, first_column + N)
    assert found.first == first_column
    columns = expected.indices.astype(np.int64) + first_row
    assert_same(found.rows, (expected.indptr, columns, expected.data if has_values else NO_VALUES))


@given(entries(np.float32))
def test_repeats_add_up_as_in_scipy(coo):
    expected = as_scipy(fully_sorted(coo))
    assert sorts.ascends(*fully_sorted(coo)[:2]) == expected.has_canonical_format
    expected.sum_duplicates()
    assert_same(sorts.drop_repeats(fully_sorted(coo))[:2], (expected.indptr, expected.indices))
    expected.eliminate_zeros()
    assert_same(sorts.merge_repeats(fully_sorted(coo), True), (expected.indptr, expected.indices, expected.data))


@given(entries(np.float32))
def test_otherwise_the_last_repeat_wins(coo):
    last = {(row, column): value for row, column, value in zip(*coo, strict=True)}
    found = sorts.merge_repeats(fully_sorted(coo), False)
    pairs = zip(np.repeat(np.arange(N), found.counts), found.columns, strict=True)
    assert list(zip(pairs, found.values, strict=True)) == sorted(last.items())


@given(entries(np.float32), st.lists(st.integers(-1, N - 1), max_size=12))
def test_rows_are_taken_as_in_scipy(coo, indices):
    rows, indices = stably_sorted(coo), np.array(indices, np.int64)
    with_empty_last_row = rows._replace(offsets=np.append(rows.offsets, rows.offsets[-1]))
    expected = as_scipy(with_empty_last_row)[indices]
    assert_same(sorts.take_rows(rows, indices), (expected.indptr, expected.indices, expected.data))
    offsets, chosen = sorts.entries_of(rows, indices)
    assert_same((offsets, rows.columns[chosen]), (expected.indptr, expected.indices))


@given(entries(), st.lists(st.integers(0, N), max_size=3))
def test_stacking_undoes_cutting(coo, cuts):
    rows = stably_sorted(coo)
    whole = stack_blocks([CSRBlock(7 + a, rows.run(a, b)) for a, b in itertools.pairwise([0, *sorted(cuts), N])])
    assert whole.first == 7
    assert_same(whole.rows, rows)


@given(entries(), entries())
def test_products_are_counted_as_scipy_makes_them(left, right):
    left, right = (stably_sorted(coo._replace(values=np.ones(len(coo.rows)))) for coo in (left, right))
    np.testing.assert_array_equal(count_products(left, right.offsets), (as_scipy(left) @ as_scipy(right)).sum(axis=1))


def test_rough_normalization_rounds_no_value():
    rows = CSR(np.array([0, 2, 3, 4]), np.zeros(4, np.uint32), np.float32([3, -4, 0, 2.0**127]))
    assert normalize_rows(rows, 2.0, roughly=True).tolist() == [5, 0, 2.0**127]
    assert rows.values.tolist() == [0.75, -1, 0, 1]


@given(entries())
def test_each_row_is_normalized_and_summed_by_itself(coo):
    rows = stably_sorted(coo._replace(values=coo.values + 3))
    each = np.split(rows.values.copy(), rows.offsets[1:-1])
    normalized = rows._replace(values=rows.values.copy())
    np.testing.assert_allclose(normalize_rows(normalized, 2.0), [np.linalg.norm(values) for values in each])
    np.testing.assert_allclose(normalized.values, np.concatenate([2 * own / np.linalg.norm(own) for own in each]))
    cumsum_rows(rows)
    np.testing.assert_array_equal(rows.values, np.concatenate([values.cumsum() for values in each]))


@given(st.lists(st.integers(0, 700), max_size=30), st.integers(0, 1500), st.integers(0, 9))
def test_blocks_cover_the_rows_and_are_as_full_as_they_may_be(counts, max_entries, first):
    blocks = [(a - first, b - first) for a, b in cut_blocks(np.array(counts, np.int64), max_entries, first)]
    assert [row for a, b in blocks for row in range(a, b)] == list(range(len(counts)))
    limit = max(max_entries, MIN_BLOCK_ENTRIES)
    for a, b in blocks:
        assert b == a + 1 or sum(counts[a:b]) <= limit
        assert b == len(counts) or sum(counts[a : b + 1]) > limit


@given(st.lists(st.integers(0, 100), min_size=1, max_size=30), st.integers(1, 8))
def test_even_cuts_miss_their_marks_by_at_most_half_a_row(work, n_blocks):
    bounds = even_cuts(np.array(work, np.float64), n_blocks)
    assert (len(bounds), bounds[0], bounds[-1]) == (n_blocks + 1, 0, len(work))
    assert (np.diff(bounds) >= 0).all()
    for i, bound in enumerate(bounds):
        assert abs(sum(work[:bound]) - sum(work) * i / n_blocks) <= max(work) / 2 + 1e-9


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(2, 5)), min_size=1, max_size=30), st.booleans())
def test_arcs_are_sorted_by_head_alike_whether_or_not_they_come_in_order(pairs, in_order):
    pairs = sorted(pairs) if in_order else pairs
    given_arcs = Arcs(*np.array(pairs, np.uint32).T.copy(), np.arange(len(pairs), dtype=float))
    _, found = arcs.sort_by_head([given_arcs.run(0, 3), given_arcs.run(3, 30)], 2, 6)
    order = sorted(range(len(pairs)), key=lambda i: pairs[i][::-1])
    assert found.values.tolist() == order
    assert found.columns.tolist() == [pairs[i][0] for i in order]
    assert found.counts.tolist() == [sum(head == own for _, head in pairs) for own in range(2, 6)]
