import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

TRAIN = pd.DataFrame({"name": list("abcde"), "x": [0, 0, 5, 5.1, 9], "y": [1, 1, 2, 2, 3]})


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    TRAIN.to_csv("train.csv", index=False)


def test_equal_rows_go_by_default_and_near_ones_by_the_radius(run):
    status, _, notes = run("dedup", "train.csv", "-o", "kept.csv")
    assert status == 0
    assert "kept 4, and found 1 within 0 (exact)" in notes
    run("dedup", "train.csv", "--radius", 0.2, "-o", "kept.csv")
    assert pd.read_csv("kept.csv")["name"].tolist() == list("ace")


def test_the_duplicates_name_their_originals(run):
    run("dedup", "train.csv", "--radius", 0.2, "--id", "name", "--duplicates", "-o", "copies.csv")
    table = pd.read_csv("copies.csv")[["name", "duplicate_of", "duplicate_of_id"]]
    assert table.to_numpy().tolist() == [["b", 0, "a"], ["d", 2, "c"]]


def test_a_references_columns_go_by_name(run):
    TRAIN[["y", "x"]][4:].to_csv("test.csv", index=False)
    run("dedup", "train.csv", "--against", "test.csv", "-o", "kept.csv")
    assert pd.read_csv("kept.csv")["name"].tolist() == list("abcd")
    TRAIN.rename(columns={"y": "z"}).to_csv("other.csv", index=False)
    assert "has the columns x, z" in run("dedup", "train.csv", "--against", "other.csv")[2]
    assert "would be overwritten" in run("dedup", "train.csv", "--against", "test.csv", "-o", "test.csv")[2]


@pytest.mark.parametrize(
    ("reference", "options"),
    [
        (TRAIN[["y", "x"]][4:], ["--id", "name"]),
        (TRAIN[4:].assign(note=np.nan, score=0.5), []),
        (np.array([[9.0, 3]]), ["--columns", "x,y"]),
        (np.array([9.0, 3]), []),
    ],
    ids=["without the id", "with more columns", "without names", "one flat row"],
)
def test_a_reference_needs_only_the_columns_that_are_compared(run, reference, options):
    name = "test.npy" if isinstance(reference, np.ndarray) else "test.csv"
    np.save(name, reference) if name == "test.npy" else reference.to_csv(name, index=False)
    assert run("dedup", "train.csv", "--against", name, *options, "-o", "kept.csv")[0] == 0
    assert pd.read_csv("kept.csv")["name"].tolist() == list("abcd")


def test_files_without_names_have_their_ids_in_the_same_place(run):
    np.save("train.npy", [[7, 0.0], [8, 5]])
    np.save("test.npy", [[1, 5.0]])
    assert "kept 1, and found 1" in run("dedup", "train.npy", "--id", 0, "--against", "test.npy")[2]
    np.save("wide.npy", np.ones((2, 3)))
    assert "wide.npy: has 3 columns, but train.npy has 2" in run("dedup", "train.npy", "--against", "wide.npy")[2]


def test_coordinates_may_have_other_names_in_the_reference(run):
    TRAIN.rename(columns={"x": "lon", "y": "lat"}).to_csv("towns.csv", index=False)
    pd.DataFrame({"latitude": [3], "longitude": [9]}).to_csv("test.csv", index=False)
    assert "kept 4, and found 1" in run("dedup", "towns.csv", "--metric", "haversine", "--against", "test.csv")[2]


def test_a_sparse_matrixs_entries_are_not_taken_for_rows(run):
    scipy.io.mmwrite("words.mtx", scipy.sparse.eye_array(3, format="csr"))
    scipy.sparse.save_npz("words.npz", scipy.sparse.eye_array(3, format="csr"))
    assert "scipy.io.mmread" in run("dedup", "words.mtx")[2]
    assert "scipy.sparse.load_npz" in run("dedup", "words.npz")[2]
