"""`SelectionStream` and `ClusterStream`, with slices of a few rows."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import coresift as cs
from tests import subsets

RNG = np.random.default_rng(0)
ROWS = subsets.rows_for("euclidean", 900, 3)
ROWS = ROWS[ROWS[:, 0].argsort()]  # so that no start of the stream is like the whole
SETS = [set(RNG.integers(300, size=RNG.integers(0, 14)).tolist()) for _ in range(900)]
FEATURES = scipy.sparse.random_array((900, 60), density=0.1, rng=RNG, format="csr")
SELECTIONS = {
    "facility_location": (ROWS, cs.FacilityLocation, {"samples": 400}),
    "coverage": (SETS, cs.Coverage, {}),
    "feature_based": (FEATURES, cs.FeatureBased, {}),
    "log_det": (ROWS, lambda rows: cs.LogDet(rows, bandwidth=3), {"bandwidth": 3}),
}
OBJECTIVES = ["kmeans", "kmedian", "kcenter"]


@pytest.fixture(autouse=True, scope="module")
def short_slices():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("coresift.select.streams.selection.MIN_SLICE", 1)
        patch.setattr("coresift.cluster.stream.MIN_SLICE", 1)
        yield


def make(name):
    if name in SELECTIONS:
        return cs.SelectionStream(8, name, size=16, **SELECTIONS[name][2]), SELECTIONS[name][0]
    return cs.ClusterStream(4, name, size=24), ROWS


def outcome(stream):
    found = stream.result()
    return (found.indices, found.gains) if isinstance(found, cs.Selection) else (found.cluster_centers_, found.inertia_)


def cost(objective, centres):
    distances = subsets.distances(ROWS, centres, "euclidean").min(axis=1)
    return {"kmeans": (distances**2).sum(), "kmedian": distances.sum(), "kcenter": distances.max()}[objective]


@pytest.mark.parametrize("name", SELECTIONS)
@pytest.mark.parametrize("merged", [False, True])
def test_the_picks_come_near_greedys(name, merged):
    (stream, data), f = make(name), SELECTIONS[name][1](SELECTIONS[name][0])
    stream = stream.update(data[:500]).merge(make(name)[0].update(data[500:])) if merged else stream.update(data)
    picks, greedy = stream.result(), cs.maximize(f, 8)
    assert f.value(picks.indices) >= 0.96 * greedy.value
    if name == "facility_location":
        assert f.cost(picks.indices) <= 1.1 * greedy.cost
        assert picks.cost == pytest.approx(f.cost(picks.indices), rel=0.1)
        np.testing.assert_array_equal(picks.rows, ROWS[picks.indices])
    else:
        assert picks.value == pytest.approx(f.value(picks.indices))
    assert sum(piece.n for piece in stream._state.kept) < (420 if name == "facility_location" else 100)


@given(st.lists(st.sets(st.integers(0, 25), max_size=9), min_size=1, max_size=40), st.integers(1, 2))
def test_a_sieve_alone_has_half_of_the_optimum(sets, k):
    stream = cs.SelectionStream(k, "coverage", size=k).update(sets)

    def value(picks, among=sets):
        return len(set().union(*(among[i] for i in picks)))

    assert value(stream.result().indices) >= 0.4 * subsets.optimum(value, len(sets), k)
    if stream._state.kept:
        best = max(
            (value(picks, stream._state.kept[0].rows) for _, picks in stream._state.summary["sieves"]), default=0
        )
        assert best >= 0.4 * subsets.optimum(value, len(sets) // (8 * k) * 8 * k, k)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("merged", [False, True])
def test_the_clusters_come_near_a_fit_of_all_rows(objective, merged):
    stream = make(objective)[0]
    stream = stream.update(ROWS[:500]).merge(make(objective)[0].update(ROWS[500:])) if merged else stream.update(ROWS)
    model, whole = stream.result(), cs.BalancedClustering(4, objective, size_max=900).fit(ROWS)
    assert cost(objective, model.cluster_centers_) <= min(1.35 * whole.inertia_, model.inertia_ * (1 + 1e-9))
    assert objective == "kcenter" or cost(objective, model.cluster_centers_) <= 1.1 * whole.inertia_
    np.testing.assert_array_equal(
        model.predict(ROWS), subsets.distances(ROWS, model.cluster_centers_, "euclidean").argmin(axis=1)
    )
    if objective != "kmeans":
        np.testing.assert_array_equal(model.cluster_centers_, ROWS[model.medoid_indices_])


@given(st.lists(st.sets(st.integers(0, 40), min_size=1, max_size=15), min_size=8, max_size=60), st.integers(1, 6))
def test_a_sieve_takes_the_sets_that_reach_its_threshold(sets, k):
    stream = cs.SelectionStream(k, "coverage", size=k).update(sets)
    seen = sets[: len(sets) // (8 * k) * 8 * k]
    for level, picks in stream._state.summary["sieves"]:
        covered = set()
        for own in stream._state.kept[0].rows[picks]:
            assert len(set(own) - covered) >= 1.1**level
            covered.update(own)
        assert len(picks) == k or all(len(own - covered) < 1.1**level for own in seen[-8 * k :])


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_bounds_count_all_rows_seen(objective):
    stream = make(objective)[0].update(ROWS)
    assert stream.result(equal_sizes=True).sizes_.tolist() == [225] * 4
    sizes = stream.result(size_min=200, size_max=[200, 300, 300, 300]).sizes_
    assert (sizes.sum(), sizes.min(), sizes[0]) == (900, 200, 200)
    with pytest.raises(ValueError, match="size_max cannot be met"):
        stream.result(size_max=200)


@pytest.mark.parametrize("metric", subsets.METRICS)
def test_each_metric_with_labelled_rows(metric):
    rows = subsets.rows_for(metric, 300)
    frame = pd.DataFrame(rows, index=[f"row {i}" for i in range(300)])
    picks = cs.SelectionStream(3, metric=metric, size=8).update(frame).result()
    model = cs.ClusterStream(3, "kmedian", metric, size=12).update(frame).result()
    assert picks.ids.tolist() == frame.index[picks.indices].tolist()
    assert model.medoid_ids_.tolist() == frame.index[model.medoid_indices_].tolist()
    assert model.predict(frame.iloc[model.medoid_indices_]).tolist() == [0, 1, 2]


@pytest.mark.parametrize("name", [*SELECTIONS, *OBJECTIVES])
def test_neither_batches_nor_a_file_change_the_result(name, tmp_path):
    whole, data = make(name)
    stream = make(name)[0]
    for first, last in [(0, 0), (0, 1), (1, 333), (333, 900)]:
        stream.update(data[first:last]).save(tmp_path / "stream.npz")
        stream = type(stream).load(tmp_path / "stream.npz")
    np.testing.assert_equal(outcome(stream), outcome(whole.update(data)))


@pytest.mark.parametrize("name", ["facility_location", "feature_based", "log_det", "kmeans"])
@pytest.mark.parametrize("fault", ["width", "nan"])
def test_a_bad_batch_is_refused_and_changes_nothing(name, fault):
    stream, data = make(name)
    before = outcome(stream.update(data[:200]))
    batch = np.ones((300, data.shape[1] + (fault == "width")))
    batch[-1, 0] = np.nan if fault == "nan" else 1
    with pytest.raises(ValueError, match=r"columns, but the stream has|row 299"):
        stream.update(batch)
    np.testing.assert_equal(outcome(stream), before)


def test_too_few_rows_and_empty_sets():
    assert cs.SelectionStream(5).update(ROWS[:2]).result().indices.tolist() in ([0, 1], [1, 0])
    assert len(cs.SelectionStream(2, "coverage", size=2).update([set()] * 40).result()) == 0
    assert cs.SelectionStream(1, "coverage").update({"ann": ["x"], "bo": ["x", "y"]}).result().ids.tolist() == ["bo"]
    with pytest.raises(ValueError, match="only 2 rows"):
        cs.ClusterStream(5).update(ROWS[:2]).result()
    with pytest.raises(ValueError, match="no rows yet"):
        cs.SelectionStream(5).result()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cs.SelectionStream(2, epsilon=0.1), "is not for"),
        (lambda: cs.SelectionStream(2, "coverage", epsilon=0.7), "epsilon"),
        (lambda: cs.SelectionStream(2, "log_det", "jaccard"), "metric"),
        (lambda: cs.ClusterStream(2, metric="manhattan"), "needs means"),
        (lambda: cs.SelectionStream(2).merge(cs.SelectionStream(3)), "same k"),
    ],
)
def test_bad_options_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_a_second_pass_labels_the_rows(objective):
    stream, batches = make(objective)[0].update(ROWS), np.array_split(ROWS, 7)
    free = stream.result(batches=batches)
    assert free.labels_.tolist() == free.predict(ROWS).tolist()
    assert free.sizes_.tolist() == np.bincount(free.labels_).tolist()
    bounded = stream.result(size_max=[100, 200, 300, 300], batches=iter(batches))
    assert np.bincount(bounded.labels_).tolist() == [100, 200, 300, 300]
    with pytest.raises(ValueError, match="batches has 129 rows, but the stream has seen 900"):
        stream.result(equal_sizes=True, batches=batches[:1])


@pytest.mark.parametrize("bounds", [{}, {"equal_sizes": True}])
def test_a_second_pass_takes_the_batches_of_the_first(bounds):
    frame = pd.DataFrame(ROWS, columns=list("xyz")).assign(name=[f"n{i}" for i in range(len(ROWS))])
    stream, batches = cs.ClusterStream(3), [frame[:400], frame[:0], frame[400:]]
    for batch in batches:
        stream.update(batch, ids="name")
    expected = cs.ClusterStream(3).update(ROWS).result(batches=[ROWS], **bounds).labels_.tolist()
    assert stream.result(batches=batches, **bounds).labels_.tolist() == expected
    assert stream.result(batches=frame, **bounds).labels_.tolist() == expected


def test_longitude_may_come_first_also_after_a_merge_or_a_save(tmp_path):
    towns = pd.DataFrame({"lon": [100.0, 101, 150, 151], "lat": [1.0, 2, 3, 4]})
    cs.ClusterStream(2, metric="haversine").update(towns).save(tmp_path / "zones.npz")
    stream = cs.ClusterStream(2, metric="haversine").merge(cs.ClusterStream.load(tmp_path / "zones.npz"))
    model = stream.result(batches=[towns])
    assert model.predict(towns).tolist() == model.labels_.tolist() in ([0, 0, 1, 1], [1, 1, 0, 0])
    with pytest.raises(ValueError, match="longitude first"):
        stream.update(towns.to_numpy())
