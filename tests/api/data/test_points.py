"""Rows are read as their own library would read them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse

import coresift as cs
from coresift.cli import main
from coresift.data import points

BERLIN_AND_PARIS = {"lat": [52.52, 48.8566], "lon": [13.405, 2.3522]}
EMBEDDINGS = np.random.default_rng(0).normal(size=(30, 4))
FRAMES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.table])


@FRAMES
@pytest.mark.parametrize(
    "names", [{"longitude": "lon", "latitude": "lat"}, {"Lat": "lat", "Lng": "lon"}, {"shop_lon": "lon", "b": "lat"}]
)
def test_a_frame_s_names_say_which_column_is_latitude(frame, names):
    cities = frame({name: BERLIN_AND_PARIS[own] for name, own in names.items()})
    assert cs.diversity(cities, [0, 1], metric="haversine") == pytest.approx(877.5, abs=1)


@FRAMES
def test_a_frame_s_only_column_may_hold_embeddings(frame):
    expected = cs.farthest_points(EMBEDDINGS, 4).indices.tolist()
    assert cs.farthest_points(frame({"embedding": EMBEDDINGS.tolist()}), 4).indices.tolist() == expected
    with pytest.raises(TypeError, match=r"column 'embedding' is a list; .* pass it alone"):
        cs.farthest_points(frame({"embedding": EMBEDDINGS.tolist(), "n": range(30)}), 4)


@pytest.mark.parametrize(
    "table", [lambda t: t[:, None], lambda t: pd.DataFrame({"t": t, "x": 0.5}), lambda t: pa.table({"t": t})]
)
def test_integers_that_float64_would_blur_are_refused_and_others_are_not(table):
    with pytest.raises(ValueError, match="float64 cannot tell apart; subtract"):
        cs.farthest_points(table(17 * 10**17 + np.array([0, 1, 100, 50])), 3)
    for step in (1024, 10**13 + 1):  # exact in float64, and too far apart for its rounding to matter
        found = cs.farthest_points(table(17 * 10**17 + step * np.array([0, 1, 100, 50])), 3)
        assert found.indices.tolist() == [0, 2, 3]


def test_a_tensor_whose_dlpack_takes_no_device_is_read():
    class Tensor:
        """As PyTorch 2.8 on the CPU."""

        dtype, shape = "torch.float64", EMBEDDINGS.shape
        detach = cpu = lambda self: self

        def __dlpack_device__(self):
            return 1, 0

        def __dlpack__(self, stream=None):
            return EMBEDDINGS.__dlpack__()

    assert cs.farthest_points(Tensor(), 4).indices.tolist() == cs.farthest_points(EMBEDDINGS, 4).indices.tolist()


@pytest.mark.parametrize("metric", ["cosine", "haversine", "hamming", "manhattan"])
def test_checking_in_small_batches_changes_nothing_and_names_the_right_row(metric):
    rows = np.random.default_rng(0).integers(1, 9, (300, 2)).astype(float)
    rows = rows % 2 if metric == "hamming" else rows
    _, _, (whole,) = points.as_points(metric, X=rows)
    with cs.config(memory_limit=10_000):
        _, _, (cut,) = points.as_points(metric, X=rows)
        np.testing.assert_equal((cut.rows, cut.scale), (whole.rows, whole.scale))
        rows[250] = np.nan
        with pytest.raises(ValueError, match="NaN in row 250"):
            points.as_points(metric, X=rows)


def test_a_copy_that_cannot_fit_is_refused():
    with cs.config(memory_limit=10_000), pytest.raises(cs.MemoryLimitError, match="converting X to contiguous float32"):
        points.as_points("euclidean", X=np.zeros((100, 50), np.uint8))


def test_a_command_takes_a_column_of_embeddings_alone(tmp_path, capsys):
    columns = {"text": ["a"] * 30, "label": np.arange(30) % 2, "n_chars": np.arange(30) ** 2, "e": EMBEDDINGS.tolist()}
    pq.write_table(pa.table(columns), tmp_path / "rows.parquet")
    assert main(["select", str(tmp_path / "rows.parquet"), "-k", "3", "--output", str(tmp_path / "out.parquet")]) == 0
    expected = EMBEDDINGS[cs.maximize(cs.FacilityLocation(EMBEDDINGS), 3).indices]
    assert pq.read_table(tmp_path / "out.parquet")["e"].to_pylist() == expected.tolist()
    pq.write_table(pa.table(columns | {"f": columns["e"]}), tmp_path / "rows.parquet")
    assert main(["select", str(tmp_path / "rows.parquet"), "-k", "3"]) == 1
    assert "several columns hold lists of numbers, ['e', 'f']; choose with --columns" in capsys.readouterr().err


def test_a_command_leaves_a_class_label_out(write, capsys):
    assert main(["select", str(write("x,y,Label\n0,1,7\n2,5,9\n4,4,7\n", "rows.csv")), "-k", "1"]) == 0
    assert "columns used: x, y; left out: Label" in "".join(capsys.readouterr())


@FRAMES
def test_columns_of_mixed_types_are_numbers_and_times_are_not(frame):
    columns = {"flag": [True, False, True], "x": np.float32([0, 3, 0.5]), "n": [0, 4, 0]}
    assert cs.diversity(frame(columns), [0, 1]) == pytest.approx(26**0.5)
    with pytest.raises(TypeError, match="column 'when'"):
        cs.diversity(frame(columns | {"when": np.arange(3).astype("datetime64[ns]")}), [0, 1])


def test_an_array_is_not_compared_with_a_frame_whose_longitude_comes_first():
    cities = pd.DataFrame(BERLIN_AND_PARIS)[["lon", "lat"]]
    stream = cs.CoresetStream(1, metric="haversine").update(cities)
    for call in [
        lambda: cs.diverse_neighbors(cities, cities.to_numpy(), 1, metric="haversine"),
        lambda: cs.FacilityLocation(cities, "haversine", candidates=cities.to_numpy()),
        lambda: stream.update(cities.to_numpy()),
    ]:
        with pytest.raises(ValueError, match="has longitude first"):
            call()
    assert stream.update(cities[["lat", "lon"]]).n_seen == 4


def test_record_batches_and_dok_matrices_are_tables():
    rows = np.abs(EMBEDDINGS)
    for objective, dense in [(cs.FacilityLocation, rows), (cs.FeatureBased, rows), (cs.Coverage, 1.0 * (rows > 1))]:
        expected = cs.maximize(objective(dense), 2).ids.tolist()
        assert cs.maximize(objective(scipy.sparse.dok_array(dense)), 2).ids.tolist() == expected
    batch = pa.record_batch(list(rows.T.copy()), list("abcd"))
    assert cs.farthest_points(batch, 3).ids.tolist() == cs.farthest_points(rows, 3).ids.tolist()
