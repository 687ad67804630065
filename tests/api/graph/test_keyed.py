import functools
import itertools
import operator
import runpy
import sys
import threading
import time
import weakref
from collections import Counter
from pathlib import Path

import dask
import dask.bag
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.graph import keyed
from coresift.graph.keyed import reduce_by_key

TEXTS = [" ".join(f"w{i}" for i in np.random.default_rng(seed).zipf(1.5, 40)) for seed in range(300)]


def ones(text):
    return ((word, 1) for word in text.split())


def plain_fold(parts, reduce):
    values = {}
    for part in parts:
        for key, value in part:
            values.setdefault(key, []).append(value)
    return {key: functools.reduce(reduce, each) for key, each in values.items()}


@pytest.mark.parametrize(
    "count", [ones, lambda text: Counter(text.split()), lambda text: [[word, 1] for word in text.split()]]
)
def test_words_are_counted_in_order_of_appearance(count):
    counts = reduce_by_key(iter(TEXTS), count, "sum")
    assert type(counts) is dict
    assert list(counts.items()) == list(Counter(" ".join(TEXTS).split()).items())


def test_a_series_counts_as_a_mapping():
    assert reduce_by_key([["a", "b"], ["a"]], lambda part: pd.Series(part).value_counts(), "sum") == {"a": 2, "b": 1}


KEYS = st.sampled_from([0, 1, 1.0, True, "a", b"b", None, (1, "a"), (1.0, "a"), frozenset([1, 2]), int])


@given(
    st.lists(st.lists(st.tuples(KEYS, st.text("xyz", max_size=2)), max_size=6), max_size=12),
    st.sampled_from([("sum", operator.add), ("min", min), ("max", max), (lambda _, last: last,) * 2]),
    st.integers(1, 3),
    st.integers(1, 8),
)
def test_any_pairs_give_what_a_plain_fold_gives(parts, reduces, threads, blocks):
    with cs.config(threads=threads), pytest.MonkeyPatch.context() as patch:
        patch.setattr(keyed, "BLOCKS", blocks)
        assert repr(reduce_by_key(parts, iter, reduces[0])) == repr(plain_fold(parts, reduces[1]))


def test_float_sums_do_not_depend_on_threads():
    parts, sums = np.random.default_rng(0).lognormal(0, 9, (500, 4)), set()
    for threads in (1, 2, 5):
        with cs.config(threads=threads, progress=True):
            sums.add(tuple(reduce_by_key(parts, enumerate, "sum").values()))
    assert len(sums) == 1
    np.testing.assert_allclose(sums.pop(), parts.sum(axis=0))


def test_nothing_gives_an_empty_dict():
    assert reduce_by_key([], ones, "sum") == reduce_by_key(["", ""], ones, "sum") == {}


def test_a_reduce_in_place_leaves_the_input_alone():
    parts = [{"list": [i], "array": np.full(2, i)} for i in range(3)]
    before, merged = repr(parts), reduce_by_key(parts, lambda part: part, operator.iadd)
    assert (merged["list"], merged["array"].tolist(), repr(parts)) == ([0, 1, 2], [3, 3], before)


def test_dask_values_need_no_client():
    texts = TEXTS[:5]
    for parts in (dask.bag.from_sequence(texts, npartitions=2), [texts[0], *map(dask.delayed(str), texts[1:])]):
        assert reduce_by_key(parts, ones, "sum") == Counter(" ".join(texts).split())


def test_few_tables_wait_behind_a_slow_part():
    class Value:
        pass

    alive, counts = weakref.WeakSet(), []

    def pairs(part):
        time.sleep(0.1 * (part == 0))
        alive.add(value := Value())
        counts.append(len(alive))
        return [("key", value)]

    with cs.config(threads=2):
        reduce_by_key(range(100), pairs, lambda first, _: first)
    assert max(counts) < 10


@pytest.mark.parametrize("threads", [1, 2])
def test_errors_of_the_users_functions_come_back_as_they_are(threads):
    error, before = TypeError("mine"), set(threading.enumerate())

    def fail(*_):
        raise error

    for functions in [(fail, "sum"), (lambda text: map(fail, text), "sum"), (ones, fail)]:
        with cs.config(threads=threads), pytest.raises(TypeError) as caught:
            reduce_by_key(TEXTS, *functions)
        assert caught.value is error
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("to be", ones, "sum"), TypeError, "parts must"),
        ((Path("book.txt"), ones, "sum"), TypeError, "parts must"),
        ((dask.delayed(TEXTS[:2]), ones, "sum"), TypeError, "parts may"),
        (([], None, "sum"), TypeError, "map must"),
        (([], ones, "mean"), ValueError, "reduce must"),
        (([], ones, [min]), TypeError, "reduce must"),
        ((["a"], lambda _: None, "sum"), TypeError, "map must give .* not None"),
        ((["to be"], str.split, "sum"), TypeError, "map must give .* 'to'"),
        (([[(1, 2, 3)]], iter, "sum"), TypeError, "map must give"),
        (([(np.arange(2), np.ones(2))], iter, "sum"), TypeError, "map must give"),
        (([[([], 1)]], iter, "sum"), TypeError, "map must give keys that a dict can hold"),
        (([[(object(), 1)]], iter, "sum"), TypeError, "map must give keys that compare by value"),
        (([[((1, float("nan")), 1)]], iter, "sum"), ValueError, "map gave nan"),
        (([[(np.float32("nan"), 1)]], iter, "sum"), ValueError, "not equal to itself"),
    ],
)
def test_bad_input_is_refused_by_name(arguments, error, message):
    with pytest.raises(error, match=message):
        reduce_by_key(*arguments)


def test_the_example_counts_the_words_of_its_files(write, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["words.py", str(write("To be,\nor", "a.txt")), str(write("not to be", "b.txt"))])
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "words.py"), run_name="__main__")
    assert " ".join(capsys.readouterr().out.split()) == "6 words, 4 distinct 2 to 2 be 1 or 1 not"


def values_of(values):
    return [("key", value) for value in values]


@pytest.mark.parametrize("reduce", ["sum", operator.add, np.add, lambda a, b: a + b])
@pytest.mark.parametrize("parts", [1, 3])
def test_numpy_s_integers_do_not_wrap(reduce, parts):
    assert cs.reduce_by_key(np.full((parts, 3 // parts), 200, np.uint8), values_of, reduce) == {"key": 600}


@pytest.mark.parametrize(
    ("value", "total"),
    [(np.int64(2**62), 3000 * 2**62), (np.True_, 3000), (np.float16(1), 3000), (np.full(2, 200, np.uint8), 600_000)],
)
def test_a_sum_is_wide_enough(value, total):
    assert np.all(cs.reduce_by_key([[value] * 3000], values_of, "sum")["key"] == total)


def test_integers_in_a_tuple_do_not_wrap_and_arrays_are_refused_if_they_would():
    totals = cs.reduce_by_key([[(np.uint8(200), 1)] * 3], values_of, lambda a, b: (a[0] + b[0], a[1] + b[1]))
    assert totals == {"key": (600, 3)}
    with pytest.raises(ValueError, match="does not fit int64"):
        cs.reduce_by_key([[np.array([2**62])] * 2], values_of, "sum")


def test_the_limit_bounds_the_tables_and_not_the_pairs():
    with cs.config(memory_limit="1MB"):
        assert cs.reduce_by_key([50_000] * 4, lambda n: ((i % 100, 1) for i in range(n)), "sum")[0] == 2000
        for endless in (lambda _: ((i, 1) for i in itertools.count()), lambda _: itertools.repeat((0, "text" * 99))):
            with pytest.raises(cs.MemoryLimitError):
                cs.reduce_by_key([0], endless, "sum")


def test_slow_parts_go_to_threads_also_after_quick_ones():
    def thread_of(part):
        time.sleep(0.002 * (part >= 20))
        return [(threading.get_ident(), 1)]

    with cs.config(threads=2):
        counts = reduce_by_key(range(40), thread_of, "sum")
    assert sum(counts.values()) == 40
    assert counts[threading.get_ident()] <= 21
