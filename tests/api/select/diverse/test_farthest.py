import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from coresift.kernels.distance import cpu
from coresift.kernels.gpu import Gpu
from tests import subsets


def check(found, matrix, given, k):
    picks, gaps = subsets.farthest(matrix, k, given)
    assert found.indices.tolist()[len(found) - k :] == picks
    everyone = [*given, *picks]
    radii = [matrix[everyone[: i + 1]].min(axis=0).max() for i in range(len(everyone))][-len(found) :]
    np.testing.assert_allclose(found.radii, radii, 1e-12, 1e-14, equal_nan=False)
    np.testing.assert_allclose(found.gains[len(found) - k :], gaps, 1e-12, 1e-14, equal_nan=False)
    assert found.value == pytest.approx(subsets.dispersion(matrix, everyone, "max_min"), 1e-12, 1e-14)


@pytest.mark.parametrize("name", subsets.ALL_METRICS)
@pytest.mark.parametrize("columns", [2, 9])
def test_picks_are_gonzalezs(device, name, columns):
    rows, metric, matrix = subsets.points_case(name, 60, columns)
    check(cs.farthest_points(rows, 9, metric, start=4, device=device), matrix, [4], 8)
    check(cs.farthest_points(rows, 4, metric, selected=[7, 2, 30], device=device), matrix, [2, 7, 30], 4)


@pytest.mark.parametrize("name", ["euclidean", "sqeuclidean", "manhattan", "cosine", "haversine", "jaccard"])
@pytest.mark.parametrize("columns", [3, 20])
def test_thousands_of_rows_under_any_threads(name, columns):
    rows, metric, matrix = subsets.points_case(name, 2500, columns)
    found = []
    for threads in (1, 3):
        with cs.config(device="cpu", threads=threads):
            found.append(cs.farthest_points(rows, 300, metric))
    check(found[0], matrix, [0], 299)
    assert found[0].radii.tolist() == found[1].radii.tolist()


@given(st.integers(0, 10**6), st.integers(1, 400), st.sampled_from([1, 2, 7]), st.sampled_from([2, 512]))
def test_heavy_ties_go_to_the_lowest_index(seed, n, columns, pool):
    rows = np.random.default_rng(seed).integers(0, 3 + 8 // columns, (n, columns)) * 0.1
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cpu, "POOL", pool)
        found = cs.farthest_points(rows, n, "manhattan")
    assert found.indices.tolist() == [0, *subsets.farthest(subsets.distances(rows, rows, "manhattan"), n - 1, [0])[0]]


def test_small_cases(device):
    with cs.config(device=device):
        assert cs.farthest_points([0, 0, 1, 1], 4).indices.tolist() == [0, 2, 1, 3]
        assert cs.farthest_points(np.ones((5, 8)), 4).indices.tolist() == [0, 1, 2, 3]
        alone = cs.farthest_points([[3]], 1)
        assert (alone.indices.tolist(), alone.radii.tolist(), alone.value) == ([0], [0], np.inf)
        assert cs.farthest_points([0, 1, 5], 2, selected=["a"], ids=list("abc")).ids.tolist() == ["c", "b"]
        line = np.arange(10) * 103 / 1024
        assert len({tuple(cs.farthest_points(x, 7).indices) for x in (line, line + 5e6, line * 1e-20)}) == 1


@pytest.mark.parametrize("columns", [2, 9])
def test_a_radius_stops_the_picks(device, columns):
    rows, _, matrix = subsets.points_case("euclidean", 50, columns)
    whole = cs.farthest_points(rows, 12)
    for radius, count in [(whole.radii[6] * (1 + 1e-12), 7), (whole.radii[6] * 0.9999, 8), (1e9, 1)]:
        check(found := cs.farthest_points(rows, radius=radius, device=device), matrix, [0], count - 1)
        assert len(found) == count
    assert len(cs.farthest_points(rows, 3, radius=0, device=device)) == 3
    assert len(cs.farthest_points(rows, radius=1e9, selected=[1], device=device)) == 0
    assert len(cs.farthest_points(rows[[0, 1, 1, 0, 2]], radius=0, device=device)) == 3


@pytest.mark.parametrize("radius", [None, 2.0])
@pytest.mark.parametrize("sizes", [(9, 9, 9), (5, 700, 31)])
def test_a_batch_is_its_clouds_in_turn(device, sizes, radius):
    clouds = [subsets.rows_for("", n, 3, seed) for seed, n in enumerate(sizes)]
    batch = np.stack(clouds) if len(set(sizes)) == 1 else clouds
    found = cs.farthest_points(batch, 5, start=[0, 3, 1], radius=radius, device=device)
    for picks, cloud, start in zip(found, clouds, [0, 3, 1], strict=True):
        alone = cs.farthest_points(cloud, 5, start=start, radius=radius)
        assert (picks.indices.tolist(), picks.radii) == (alone.indices.tolist(), pytest.approx(alone.radii))


@pytest.mark.parametrize("where", ["shim", pytest.param("real_gpu", marks=pytest.mark.gpu)])
def test_rows_on_a_gpu(request, where):
    request.getfixturevalue(where)
    rows = subsets.rows_for("", 40).astype(np.float32)
    for call in (cs.farthest_points, cs.diversify):
        assert call(Gpu().upload(rows), 5).indices.tolist() == call(rows, 5).indices.tolist()
    assert cs.farthest_points(Gpu().upload(rows.reshape(2, 20, 5)), 3)[1].indices.tolist() == (
        cs.farthest_points(rows[20:], 3).indices.tolist()
    )


@pytest.mark.parametrize("name", ["euclidean", "sqeuclidean", "cosine", "haversine", "jaccard"])
def test_brute_force_confirms_the_factor_and_the_bound(name):
    rows, metric, matrix = subsets.points_case(name, 13, 2)
    found, best = cs.farthest_points(rows, 4, metric), subsets.max_dispersion(matrix, 4, "max_min")
    assert found.upper_bound >= best >= found.value * (1 - 1e-12)
    assert found.upper_bound <= (4.001 if name in ("sqeuclidean", "cosine") else 2.001) * found.value


@pytest.mark.parametrize(
    ("rows", "options", "problem"),
    [
        ([[0, 1], [np.nan, 2]], {}, "NaN in row 1"),
        ([[0, 1], [120, 30]], {"metric": "haversine"}, "row 1.*may be swapped"),
        (np.ones((2, 3)), {"metric": "precomputed"}, "square"),
        ([[0, 1], [2, 0]], {"metric": "precomputed"}, "symmetric"),
        ([[0, -1], [-1, 0]], {"metric": "precomputed"}, "negative"),
        ([1e-170, 2e-170], {}, "scale them up"),
        ([1, 2], {"start": 1.5}, "one row number"),
        ([1], {}, "k is 2, but there are only 1"),
        ([1, 2], {"k": None}, "k is needed"),
        ([1, 2], {"start": 2}, "start has 2"),
        ([1, 2, 3], {"start": 1, "selected": [0]}, "start cannot go with selected"),
        ([1, 2], {"radius": -1}, "radius"),
        ([np.ones((2, 2)), np.ones((2, 3))], {}, "same columns"),
        ([np.ones((2, 2)), np.ones((1, 2))], {}, "cloud 1 has only 1"),
        ([np.ones((2, 1)), np.array([[1], [np.inf]])], {}, r"X\[1\] has infinity in row 1"),
    ],
)
def test_bad_input_says_what_is_wrong(rows, options, problem):
    with pytest.raises((ValueError, TypeError), match=problem):
        cs.farthest_points(rows, **{"k": 2} | options)
