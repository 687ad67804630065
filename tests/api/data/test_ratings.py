import datetime

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from tests.factors import random_ratings

events = st.lists(
    st.tuples(st.integers(-2, 5), st.sampled_from("abcde"), st.integers(-2, 3), st.integers(0, 6)), min_size=1
)


def entries(r, repeats):
    matrix = r.to_sparse(repeats=repeats).tocoo()
    assert r.to_sparse(repeats=repeats).has_canonical_format
    return {(r.user_ids[u], r.item_ids[i]): v for u, i, v in zip(*matrix.coords, matrix.data, strict=True)}


def listed(r):
    return list(zip(*(column.tolist() for column in r.to_arrays() if column is not None), strict=True))


@given(events, st.booleans())
def test_repeats_add_or_the_latest_holds(rows, timed):
    sums, latest = {}, {}
    for user, item, value, _ in sorted(rows, key=lambda row: row[3] * timed):
        sums[user, item], latest[user, item] = sums.get((user, item), 0) + value, value
    r = cs.Ratings.from_arrays(*list(zip(*rows, strict=True))[: 3 + timed])
    assert entries(r, "sum") == {pair: value for pair, value in sums.items() if value}
    assert entries(r, "latest") == latest
    assert listed(r) == sorted((row[: 3 + timed] for row in rows), key=lambda row: row[0])


def test_series_are_matched_by_their_index():
    frame = pd.DataFrame({"u": [1, 2, 3], "i": list("abc"), "v": [5, 6, 7], "t": [10, 20, 30]}, index=[7, 0, 4])
    expected = [(1, "a", 5, 10), (2, "b", 6, 20), (3, "c", 7, 30)]
    assert listed(cs.Ratings.from_arrays(frame.u, frame.i[::-1], frame.v.sort_index(), frame.t[::-1])) == expected
    assert listed(cs.Ratings.from_arrays([1, 2, 3], frame.i, frame.v[::-1], [10, 20, 30])) == expected
    assert listed(cs.Ratings.from_arrays(*(frame.set_axis([0, 0, 1])[name] for name in frame))) == expected
    for users, items in [(frame.u, frame.i.reset_index(drop=True)), (frame.u[:2], frame.i)]:
        with pytest.raises(
            ValueError, match=r"items\.to_numpy\(\) if it goes by position|users has 2 ids, but items has 3"
        ):
            cs.Ratings.from_arrays(users, items)


def test_ids_1_and_1000_are_two_users():
    assert cs.Ratings.from_arrays([1000, 1], ["007", "7"]).to_sparse().toarray().tolist() == [[0, 1], [1, 0]]


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, np.int32, np.uint64])
def test_long_columns_are_numbered_in_pieces(dtype):
    users = np.random.default_rng(0).choice([-100 if dtype == np.int8 else 3, 7, 120], 300_000).astype(dtype)
    r = cs.Ratings.from_arrays(users, np.arange(len(users)))
    np.testing.assert_array_equal(r.user_ids, np.unique(users))
    found, places = r.to_arrays()[:2]
    np.testing.assert_array_equal(found, users[places])


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "lil", "dok", "bsr", "dia"])
@pytest.mark.parametrize("kind", [scipy.sparse.csr_matrix, scipy.sparse.csr_array])
def test_any_sparse_format(kind, form):
    matrix = kind(random_ratings(12, 8, 0.4))
    assert entries(cs.Ratings.from_sparse(matrix.asformat(form)), "latest") == dict(matrix.todok())


def test_a_matrix_keeps_its_zeros_and_repeats_and_is_not_shared():
    given_ = scipy.sparse.coo_array(([4.0, 0.0, 1.0], ([0, 1, 0], [1, 1, 1])), (3, 2))
    assert entries(cs.Ratings.from_sparse(given_), "latest") == {(0, 1): 1, (1, 1): 0}
    r = cs.Ratings.from_sparse(matrix := random_ratings(5, 5, 0.9))
    before, matrix.data[:], matrix.indices[:] = listed(r), 0, 0
    assert listed(r) == before


def test_times_of_any_kind():
    days = [datetime.date(2024, 1, 2), datetime.date(2023, 5, 5)]
    for times in (
        days,
        pd.Series(pd.to_datetime(days, utc=True)),
        np.array(days, "M8[D]"),
        np.float32([2.5, 1]),
        [9, 3],
    ):
        assert entries(cs.Ratings.from_arrays([1, 1], [2, 2], [5, 1], times), "latest") == {(1, 2): 5}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1]), "users has 2 ids, but items has 1"),
        (([1, None], [1, 2]), "users has no id at position 1"),
        (([1, 2], [1, 2], [1, np.nan]), "values has nan at position 1"),
        (([1, 2], [1, 2], [1, 1e31]), "at position 1"),
        (([1, 2], [1, 2], [1, "x"]), "row 1 is text"),
        (([1, 2], [1, 2], [1]), "one for each rating"),
        (([1, 2], [1, 2], None, [1, None]), "no time at position 1"),
        (([1, 2], [1, 2], None, ["today", "then"]), "numbers or dates"),
    ],
)
def test_bad_columns_are_named(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        cs.Ratings.from_arrays(*arguments)


def test_bad_matrices_are_named():
    with pytest.raises(ValueError, match="nan in row 1, column 0"):
        cs.Ratings.from_sparse(scipy.sparse.csr_array([[1, 0], [np.nan, 2]]))
    broken = scipy.sparse.csr_array(np.eye(2))
    broken.indices[0] = 99
    with pytest.raises(ValueError, match="not a valid sparse matrix"):
        cs.ImplicitALS().fit(broken)
    with pytest.raises(cs.MemoryLimitError):
        cs.Ratings.from_sparse(scipy.sparse.coo_array((2, 10**12)))


@given(events, st.sampled_from(["random", "time", "last"]), st.floats(0.05, 0.95))
def test_a_split_loses_nothing_and_leaks_nothing(rows, method, share):
    r = cs.Ratings.from_arrays(*zip(*rows, strict=True))
    train, test = map(listed, cs.split(r, share, method=method))
    assert sorted(train + test) == sorted(rows)
    assert train
    if method == "time":
        assert max(row[3] for row in train) < min((row[3] for row in test), default=9)
    else:
        assert not {row[:2] for row in train} & {row[:2] for row in test}
    if method == "last":
        latest_first = sorted(rows, key=lambda row: row[3])[::-1]
        for size in (share, None):
            test = listed(cs.split(r, size, method="last")[1])
            for user in {row[0] for row in rows}:
                items = list(dict.fromkeys(row[1] for row in latest_first if row[0] == user))
                count = min(max(round((size or 0) * len(items)), 1), len(items) - 1)
                assert {row[1] for row in test if row[0] == user} == set(items[:count])


def test_a_random_split_has_its_size_and_ignores_the_order_of_lines(monkeypatch):
    columns = cs.Ratings.from_sparse(random_ratings(50, 40)).to_arrays()[:3]
    order = np.random.default_rng(0).permutation(len(columns[0]))
    test = cs.split(cs.Ratings.from_arrays(*columns), 0.25)[1]
    assert test.n_ratings == round(len(order) / 4)
    monkeypatch.setattr("coresift.data.ratings.RATINGS_AT_ONCE", 7)
    shuffled = cs.Ratings.from_arrays(*(column[order] for column in columns))
    assert (
        sorted(listed(cs.split(shuffled, 0.25)[1]))
        == listed(test)
        != listed(cs.split(shuffled, 0.25, random_state=1)[1])
    )


def test_a_split_by_time_takes_the_latest_share():
    r = cs.Ratings.from_arrays(range(10), range(10), None, range(10, 0, -1))
    assert cs.split(r, 0.3, method="time")[1].to_arrays()[0].tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="needs ratings with times"):
        cs.split(cs.Ratings.from_arrays([1], [1]), method="time")
