import pandas as pd
import pytest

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
