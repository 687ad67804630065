"""Distinct integers and their map, against Python's dict."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from coresift.kernels.sparse.integers import IntegerIndex, IntegerMap, distinct_integers

LOWEST, HIGHEST = -(2**63), 2**63 - 1
RANGES = [(-5, 40), (LOWEST, LOWEST + 30), (HIGHEST - 30, HIGHEST), (LOWEST, HIGHEST)]
KEYS = st.sampled_from(RANGES).map(lambda ends: st.lists(st.integers(*ends), min_size=1, max_size=40))


@given(KEYS.flatmap(lambda keys: st.lists(keys, min_size=1, max_size=4)))
def test_distinct_integers_go_by_first_appearance(pieces):
    found = distinct_integers([np.array(piece) for piece in pieces])
    assert found.tolist() == list(dict.fromkeys(key for piece in pieces for key in piece))


@given(KEYS.flatmap(lambda keys: keys), KEYS.flatmap(lambda keys: keys))
def test_a_map_finds_its_keys_and_no_others(keys, others):
    expected = {key: value for value, key in enumerate(keys)}
    found = IntegerMap(np.array(list(expected)), np.array(list(expected.values()), np.uint32))[np.array(keys + others)]
    assert found.tolist() == [expected.get(key, IntegerMap.MISSING) for key in keys + others]


@pytest.mark.parametrize("stride", [1, 1000, 2**32, 2**32 + 1])
def test_a_table_grows(stride):
    keys = np.random.default_rng(0).integers(5000, size=20_000) * stride
    found = distinct_integers([keys[:3], keys[3:]])
    assert found.tolist() == list(dict.fromkeys(keys.tolist()))
    assert np.array_equal(found[IntegerMap(found, np.arange(len(found), dtype=np.uint32))[keys]], keys)


def test_an_index_numbers_keys_through_its_changes_between_table_and_hashing():
    index, expected, forms = IntegerIndex(), {}, []
    for new in ([3, 0], [500], range(4, 100), [900], [10**5], range(1000, 20_000), [-1], [2**63 - 1]):
        index.add(np.array(new))
        expected |= {key: len(expected) + i for i, key in enumerate(new)}
        asked = [*expected, 1, 501, 10**5 + 1, -2, -(2**63)]
        assert index.keys.tolist() == list(expected)
        assert index.find(np.array(asked)).tolist() == [expected.get(key, -1) for key in asked]
        assert [index.find_one(key) for key in [*asked[-9:], 2**70]] == [*index.find(np.array(asked[-9:])), -1]
        forms.append(bool(index._hashed))
    assert forms == [False, True, False, False, True, False, True, True]
