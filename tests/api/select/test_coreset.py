import itertools

import numpy as np
import pytest

import coresift as cs
from coresift.select.coreset import pseudo_starts, random_parts
from tests import subsets


def parts_of(n, parts, replication=1, seed=0):
    return random_parts(np.arange(n), parts, replication, np.random.default_rng(seed))


def test_each_row_goes_to_distinct_parts_that_are_equally_likely():
    member = np.array([np.bincount(part, minlength=20_000) for part in parts_of(20_000, 5, 3)])
    assert (member.max(), set(member.sum(axis=0))) == (1, {3})
    np.testing.assert_allclose(member @ member.T / 20_000, 0.3 + 0.3 * np.eye(5), atol=0.015)


@pytest.mark.parametrize("name", ["facility-euclidean", "coverage-lists", "cut-graph", "logdet-rbf", "sum"])
@pytest.mark.parametrize(("size", "replication"), [(4, 1), (2, 1), (7, 2)])
def test_two_rounds_are_the_papers(name, size, replication):
    f, value = subsets.case(name, 45)
    coresets = [subsets.greedy(value, 45, size, among=part) for part in parts_of(45, 4, replication)]
    merged = subsets.greedy(value, 45, 4, among=set(itertools.chain(*coresets)))
    own = [picks[:4] for picks in coresets if len(picks) >= 4 or not f.monotone]
    found = cs.maximize(f, 4, method="coreset", parts=4, coreset_size=size, replication=replication)
    assert found.indices.tolist() == max([merged, *own], key=value)


def test_a_parts_own_answer_wins_where_greedy_is_misled():
    f = cs.Coverage([[0, 1, 2], [3, 4, 5], [1, 2, 3, 4]])
    seed = next(seed for seed in range(99) if [0, 1] in [part.tolist() for part in parts_of(3, 2, seed=seed)])
    assert (cs.maximize(f, 2).value, cs.maximize(f, 2, method="coreset", parts=2, random_state=seed).value) == (5, 6)


def pseudo_greedy(value, n, k, coresets):
    union = set(itertools.chain(*coresets))
    yield subsets.greedy(value, n, k, among=union)
    for k2 in range(1, k + 1):
        length = -(-k2 // 4)
        for chosen in itertools.product([False, True], repeat=8):
            start = [c for i in np.flatnonzero(chosen) for c in coresets[0][i * length : (i + 1) * length]]
            if (count := k - k2 + (4 - sum(chosen)) * length) >= 0:
                yield [*start, *subsets.greedy(value, n, count, start, among=union)][:k]


def test_full_pseudo_greedy_is_the_papers_and_can_beat_greedy():
    f, value = subsets.case("coverage-bits", 30, seed=1)
    coresets = [subsets.greedy(value, 30, 12, among=part) for part in parts_of(30, 2)]
    options = {"method": "coreset", "parts": 2, "coreset_size": 12}
    found = cs.maximize(f, 3, last_round="full_pseudo_greedy", **options)
    assert found.value == value(found.indices) == max(map(value, pseudo_greedy(value, 30, 3, coresets)))
    assert cs.maximize(f, 3, **options).value < found.value


def test_the_default_grid_is_a_part_of_the_full_one():
    grid, full = ({tuple(start) for start in pseudo_starts(np.arange(400), 100, each)} for each in (False, True))
    assert grid < full
    assert len(grid) < len(full) / 3


def test_pseudo_greedy_on_each_device(device):
    f, _ = subsets.case("coverage-lists", 24)
    options = {"method": "coreset", "parts": 2, "last_round": "pseudo_greedy", "selected": [5]}
    found = [cs.maximize(f, 2, device=each, **options).indices.tolist() for each in (device, "cpu")]
    assert found[0] == found[1]
    assert 5 not in found[0]


def test_the_default_keeps_its_guarantee_on_small_inputs():
    for name in ("facility-separate", "coverage-lists", "features-sqrt"):
        f, value = subsets.case(name, 14)
        found = [cs.maximize(f, 3, method="coreset", parts=3, random_state=seed).value for seed in range(5)]
        assert np.mean(found) >= 0.27 * subsets.optimum(value, 14, 3)
