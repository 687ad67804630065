import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.select import methods
from tests import subsets

RNG = np.random.default_rng(0)
ROWS = subsets.rows_for("euclidean", 1000, 6)
GROUPS, COSTS = RNG.integers(5, size=1000), RNG.uniform(1, 3, 1000)


def both(f, k=None, **options):
    return (cs.maximize(f, k, method=method, **options) for method in ("greedy", "neighbors"))


@pytest.mark.parametrize("metric", subsets.METRICS)
@pytest.mark.parametrize(("share", "margin"), [(0.3, 1.01), (0.1, 1.02), (0.02, 1.05)])
def test_the_cost_is_near_greedys_and_truly_reported(metric, share, margin):
    rows, weights = subsets.rows_for(metric, 1000), RNG.uniform(0.5, 2, 1000)
    f = cs.FacilityLocation(rows, metric, weights=weights)
    greedy, picks = both(f, share)
    assert len(set(picks.indices)) == 1000 * share
    assert picks.cost <= margin * greedy.cost
    assert picks.cost == pytest.approx(weights @ subsets.distances(rows, rows[picks.indices], metric).min(axis=1))
    assert picks.value == pytest.approx(f.value(picks.indices)) == picks.gains.sum()


def test_tight_far_groups_each_get_a_pick():
    rows = np.vstack([ROWS, np.repeat(50 * RNG.normal(size=(8, 6)), 125, axis=0) + 1e-3 * RNG.normal(size=(1000, 6))])
    greedy, picks = both(cs.FacilityLocation(rows), 200)
    assert picks.cost <= 1.02 * greedy.cost


@pytest.mark.parametrize("k", [10, 100])
def test_quotas_selected_rows_and_other_candidates(k):
    f = cs.FacilityLocation(ROWS[::2] + 0.1, candidates=ROWS, max_distance=4)
    greedy, picks = both(f, k, groups=GROUPS, quotas=k // 5, selected=range(9))
    assert np.bincount(GROUPS[picks.indices]).tolist() == [k // 5] * 5
    assert picks.indices.min() >= 9
    assert picks.value == pytest.approx(f.value([*range(9), *picks.indices]))
    assert picks.value >= 0.96 * greedy.value


def test_a_budget_holds():
    greedy, picks = both(cs.FacilityLocation(ROWS), costs=COSTS, budget=150)
    assert 149 < COSTS[picks.indices].sum() <= 150
    assert picks.cost <= 1.02 * greedy.cost


@given(st.lists(st.integers(0, 5), min_size=1, max_size=50), st.data(), st.booleans())
def test_picks_stop_where_greedys_do(values, data, fill):
    k = data.draw(st.integers(1, len(values)))
    greedy, picks = both(cs.FacilityLocation(np.array(values)[:, None]), k, fill=fill)
    assert len(set(picks.indices)) == len(greedy)
    assert (picks.cost == 0) == (greedy.cost == 0)


def test_devices_agree(device):
    f = cs.FacilityLocation(ROWS[:150])
    found, expected = (cs.maximize(f, 15, method="neighbors", device=each) for each in (device, "cpu"))
    np.testing.assert_array_equal(found.indices, expected.indices)


def test_auto_leaves_greedy_only_for_slow_facility_location(monkeypatch):
    f = cs.FacilityLocation(ROWS)
    assert cs.maximize(f, 5, method="auto").method == "greedy"
    monkeypatch.setattr(methods, "MAX_EXACT_SECONDS", 0)
    monkeypatch.setattr(methods, "MAX_SAMPLED_PICKS", 9)
    assert [cs.maximize(f, k, method="auto").method for k in (5, 50)] == ["sample", "neighbors"]
    assert cs.maximize(cs.Modular(COSTS), 50, method="auto").method == "greedy"


def test_other_objectives_and_a_bound_are_refused():
    with pytest.raises(ValueError, match="is for facility location on rows"):
        cs.maximize(cs.LogDet(ROWS), 5, method="neighbors")
    with pytest.raises(ValueError, match="bound cannot go with"):
        cs.maximize(cs.FacilityLocation(ROWS), 5, method="neighbors", bound=True)
