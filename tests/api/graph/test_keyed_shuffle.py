import datetime
import operator
import os
import pickle
import subprocess
import sys
from collections import Counter, UserString, namedtuple
from decimal import Decimal
from fractions import Fraction
from http import HTTPMethod, HTTPStatus
from pathlib import PurePath

import dask
import dask.bag
import numpy as np
import pytest

import coresift as cs
from coresift.graph import keyed
from coresift.graph import keyed_shuffle as shuffle
from coresift.graph.keyed import reduce_by_key
from tests.dispatch.waiting import eventually, leftovers

Point = namedtuple("Point", "x y")


class Caseless(str):
    def __eq__(self, other):
        return self.lower() == other.lower()

    def __hash__(self):
        return hash(self.lower())


EQUAL_KEYS = [
    [1, 1.0, True, np.int64(1), np.float32(1), np.True_, Fraction(1), 1 + 0j],
    [2.5, Decimal("2.5")],
    [0.0, -0.0, False],
    [200, HTTPStatus.OK],
    ["GET", np.str_("GET"), HTTPMethod.GET],
    [b"word", np.bytes_(b"word")],
    [(1, ("a", None)), (1.0, (np.str_("a"), None)), Point(True, Point("a", None))],
    [frozenset(["a", "b", 2]), frozenset([2.0, "b", "a"])],
    [datetime.timedelta(seconds=5), np.timedelta64(5, "s")],
    [PurePath("a/b"), PurePath("a", "b")],
    [Caseless("Word"), Caseless("wORD")],
    ["\udc80"],
]


def ones(words):
    return ((word, 1) for word in words)


def nothing_is_left(client):
    return eventually(lambda: not any(client.run(leftovers).values()))


def test_equal_keys_have_one_hash():
    for keys in EQUAL_KEYS:
        assert len(set(map(shuffle.stable_hash, keys))) == 1, keys


def test_the_hash_is_the_same_in_another_process():
    keys = [keys[0] for keys in EQUAL_KEYS if type(keys[0]) is not Caseless]
    code = "import pickle, sys; from coresift.graph.keyed_shuffle import stable_hash as h; "
    code += "print([h(key) for key in pickle.load(sys.stdin.buffer)])"
    salted = os.environ | {"PYTHONHASHSEED": "123"}  # Dask gives the workers of one machine the same salt
    output = subprocess.check_output([sys.executable, "-c", code], input=pickle.dumps(keys), env=salted)
    assert output.decode().strip() == str([shuffle.stable_hash(key) for key in keys])


@pytest.mark.parametrize("key", [str, lambda i: 64 * i, lambda i: (None, i)])
def test_keys_spread_over_the_reducers(key):
    assert max(len(piece.table) for piece in shuffle.split(dict.fromkeys(map(key, range(1600))), 16)) < 220


def test_equal_keys_that_missed_each_other_are_refused():
    tables = shuffle.split({"a": 1}, 16), shuffle.split({UserString("a"): 1}, 16)
    pieces = [shuffle.merge(dict.update, own) for own in zip(*tables, strict=True)]
    with pytest.raises(TypeError, match=r"\(str\) and 'a' \(UserString\) are equal"):
        shuffle.join(pieces)


def test_classes_that_only_the_client_has_may_be_keys(client):
    Pair = namedtuple("Pair", "left right")
    counts = reduce_by_key(range(4), lambda part: {Pair(i, part % 2): 1 for i in range(3)}, "sum", client=client)
    assert list(counts.items()) == [(Pair(i, odd), 2) for odd in range(2) for i in range(3)]
    assert set(map(type, counts)) == {Pair}


def test_workers_give_the_local_bits_in_the_local_order_and_keep_nothing(client, monkeypatch):
    monkeypatch.setattr(keyed, "BLOCKS", 7)
    rng, keys = np.random.default_rng(0), [key for keys in EQUAL_KEYS for key in keys if type(key) is not Caseless]
    parts = [[(keys[i], rng.lognormal(0, 9)) for i in rng.integers(len(keys), size=20)] for _ in range(30)]
    for reduce in ("sum", lambda a, b: f"({a} {b})"):
        assert repr(reduce_by_key(parts, iter, reduce, client=client)) == repr(reduce_by_key(parts, iter, reduce))
    assert nothing_is_left(client)


def test_few_parts_and_parts_that_look_like_tasks(client):
    with cs.config(client=client):
        assert reduce_by_key([], ones, "sum") == reduce_by_key([[], []], ones, "sum") == {}
        assert reduce_by_key([(int, "a")], ones, "sum") == {int: 1, "a": 1}


def test_dask_values_are_computed_on_the_workers(client):
    bag = dask.bag.from_sequence(range(6), npartitions=3).map(lambda _: [os.getpid()])
    for parts in (bag, [dask.delayed(lambda: [os.getpid()])() for _ in range(6)]):
        counts = reduce_by_key(parts, ones, "sum", client=client)
        assert sum(counts.values()) == 6
        assert os.getpid() not in counts


class Logged:
    """A count that logs each process where it is unpickled."""

    def __init__(self, count, log, arrived=False):
        self.count, self.log = count, log
        if arrived:
            with log.open("a") as file:
                print(os.getpid(), file=file)

    def __add__(self, other):
        return Logged(self.count + other.count, self.log)

    def __reduce__(self):
        return Logged, (self.count, self.log, True)


def test_only_combined_pairs_travel_and_only_reduced_ones_come_back(client, tmp_path):
    log = tmp_path / "arrivals"
    counts = reduce_by_key(range(4), lambda _: ((i % 10, Logged(1, log)) for i in range(1000)), "sum", client=client)
    assert [value.count for value in counts.values()] == [400] * 10
    arrivals = Counter(map(int, log.read_text().split()))
    assert arrivals.pop(os.getpid()) == 10
    assert arrivals.total() <= 4 * 10 * 4  # a table's pairs pass few hands, and there were 4,000 before combining


@pytest.mark.parametrize("functions", [(lambda part: {0: 1 / part}, "sum"), (lambda _: {0: 0}, operator.truediv)])
def test_an_error_comes_back_and_leaves_nothing(client, functions):
    with pytest.raises(ZeroDivisionError) as caught:
        reduce_by_key(range(4), *functions, client=client)
    assert nothing_is_left(client), caught


def test_a_lost_reducer_does_not_change_the_answer(client, tmp_path):
    def extend_or_die(earlier, later):
        earlier += later
        if later == [3] and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os._exit(1)
        return earlier

    merged = reduce_by_key(range(6), lambda part: {key: [part] for key in range(20)}, extend_or_die, client=client)
    assert (tmp_path / "died").exists()
    assert list(merged.items()) == [(key, [0, 1, 2, 3, 4, 5]) for key in range(20)]
