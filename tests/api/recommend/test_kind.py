"""`guess_kind`. The tests of ``coresift train`` try more values and names."""

import numpy as np
import pytest

import coresift as cs


def ratings_of(values):
    return cs.Ratings.from_arrays(np.arange(len(values)) % 2, np.arange(len(values)), values)


@pytest.mark.parametrize(
    ("values", "name", "kind", "reason"),
    [
        ([1, 1], "rating", "implicit", "there are no values"),
        ([4, 4], "rating", "implicit", "every value is 4"),
        ([0, 1, 1], "rating", "implicit", "the values are only 0 and 1"),
        ([1, 8, 5], "plays", "implicit", "the values are named 'plays'"),
        ([1, 1, 500], "stars", "explicit", "the values are named 'stars'"),
        ([1, 1, 1, 3], None, "implicit", "the values, from 1 to 3, look like counts"),
        ([1, 1, 2, 10], "value", "explicit", "the values, from 1 to 10, look like ratings"),
        ([2, 1, 5, 60], None, "implicit", "the values, from 1 to 60, look like counts"),
        ([2, -1, 5, 60], None, "explicit", "the values, from -1 to 60, look like ratings"),
        ([70, 95, 100], None, "explicit", "the values, from 70 to 100, look like ratings"),
        ([70, 95, 101], None, "implicit", "the values, from 70 to 101, look like counts"),
    ],
)
def test_the_first_rule_that_applies_decides(values, name, kind, reason):
    assert cs.guess_kind(ratings_of(values), name=name) == (kind, reason)


def test_matrices_and_shards_get_the_same_guess(tmp_path):
    r = ratings_of([1, 8, 5, 6])
    assert cs.guess_kind(r.to_sparse()) == cs.guess_kind(cs.shard(r, tmp_path / "shards")) == cs.guess_kind(r)


def test_bad_input():
    with pytest.raises(ValueError, match="r has no ratings"):
        cs.guess_kind(ratings_of([]))
    with pytest.raises(TypeError, match="r must be"):
        cs.guess_kind([1, 2, 3])
    with pytest.raises(TypeError, match="name must be"):
        cs.guess_kind(ratings_of([1, 2]), name=2)
