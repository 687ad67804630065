"""Demands that leave no room to spare, and loads that are passed in the wrong place."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import coresift as cs
from coresift.kernels.distance.host import network, transport
from tests.api.cluster import exact_fits

ROWS = np.reshape(
    [44, 23, 15, 87, 67, 75, 28, 7, 68, 12, 97, 13, 44, 98, 78, 17, 84, 27, 12, 65, 96, 98, 9, 9], (12, 2)
)
DEMANDS = [23, 17, 19, 5, 12, 3, 26, 28, 23, 3, 2, 23]


def test_an_exact_fit_without_a_packing_ends_after_few_paths(monkeypatch):
    """The bound on paths is only a last resort: the solver must not come near it."""
    advance, left = transport._advance, []

    def counted(net, moves, *rest):
        outcome = advance(net, moves, *rest)
        left.append(moves.state[network.PATHS] / (transport.MAX_PATHS * len(net.flows)))
        return outcome

    monkeypatch.setattr(transport, "_advance", counted)
    with pytest.raises(ValueError, match="no packing"):
        cs.BalancedClustering(4, capacity=46).fit(ROWS, demand=DEMANDS)
    assert min(left) > 0.9


@settings(max_examples=100)
@given(st.integers(0, 2**32))
def test_exact_fits_are_packed_whenever_first_fit_decreasing_packs(seed):
    x, demands, capacities = exact_fits.problem(seed)
    packed = exact_fits.is_packed(seed, x, demands, capacities, n_init=1)
    assert packed or not exact_fits.first_fit_decreasing_packs(demands, capacities)


@pytest.mark.parametrize("method", ["direct", "coreset"])
@pytest.mark.parametrize("cut", ["coresift.cluster.packer.MAX_ATTEMPTS", f"{transport.__name__}.MAX_PATHS"])
def test_that_holds_even_if_a_search_gives_up_at_once(monkeypatch, method, cut):
    monkeypatch.setattr(cut, 0)
    problems = {seed: exact_fits.problem(seed) for seed in range(60)}
    packable = [seed for seed, own in problems.items() if exact_fits.first_fit_decreasing_packs(*own[1:])]
    assert len(packable) > 10
    assert all(exact_fits.is_packed(seed, *problems[seed], n_init=1, method=method) for seed in packable)


@pytest.mark.parametrize("call", ["fit", "fit_predict"])
@pytest.mark.parametrize("argument", ["y", "sample_weight"])
def test_loads_in_another_argument_are_refused(call, argument):
    with pytest.raises(ValueError, match=r"as demand, .* by size_max"):
        getattr(cs.BalancedClustering(4, capacity=60), call)(ROWS, **{argument: DEMANDS})


def test_weights_and_targets_go_with_demands():
    labels = cs.BalancedClustering(4, capacity=60).fit_predict(ROWS, range(12), sample_weight=DEMANDS, demand=DEMANDS)
    assert np.bincount(labels, DEMANDS).max() <= 60
