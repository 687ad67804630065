"""With workers, commands leave a folder to them, and print what they print without."""

import re

import numpy as np
import pandas as pd
import pytest

import coresift as cs

dd = pytest.importorskip("dask.dataframe")


@pytest.fixture
def folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pairs = np.random.default_rng(0).integers(0, 30, (200, 2))
    for name, columns in [("edges", ["from", "to"]), ("plays", ["user", "item"])]:
        dd.from_pandas(pd.DataFrame(pairs, columns=columns), npartitions=2).to_parquet(name)


def printed(result):
    status, out, notes = result
    return status, out, re.sub(r"[0-9.]+ s\b", "", notes)


@pytest.mark.parametrize(
    "command",
    [
        "pagerank edges --restart 3",
        "components edges",
        "triangles edges",
        "follow edges --user 3",
        "closeness edges",
        "shard edges edges.shards",
        "similar plays --to 3",
        "train plays -o model.npz --factors 2 --iterations 1",
        "train plays -o model.npz --factors 2 --iterations 1 --trials 2",
    ],
)
def test_a_command_prints_the_same(run, client, folders, monkeypatch, command):
    expected = printed(run(*command.split()))
    monkeypatch.setattr("coresift.data.records.in_threads", None)  # the client converts no rows
    assert printed(run(*command.split(), "--scheduler", client.scheduler.address)) == expected
    assert expected[0] == 0


def test_all_lists_go_to_a_folder(run, client, folders):
    cs.ImplicitALS(factors=2, iterations=1).fit(cs.read_ratings("plays")).save("model.npz")
    run("recommend", "model.npz", "--all", "-o", "lists.parquet")
    status, _, notes = run("recommend", "model.npz", "--all", "-o", "lists", "--scheduler", client.scheduler.address)
    assert (status, notes) == (0, "lists: wrote the lists of 30 users\n")
    assert cs.read_table("lists").to_pydict() == cs.read_table("lists.parquet").drop(["known_user"]).to_pydict()


@pytest.fixture
def points(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    x, y, w = np.random.default_rng(0).random((3, 90))
    frame = pd.DataFrame({"name": [f"p{i}" for i in range(90)], "x": x, "y": y, "w": w})
    dd.from_pandas(frame, npartitions=3).to_parquet("points")
    return frame


@pytest.mark.parametrize(
    "command",
    [
        "diversify points -k 5 --id name --selected p7 --columns x,y --method coreset --parts 2",
        "cluster points -k 3 --weight w --method coreset --parts 2 --restarts 1 -o out",
        "select points -k 4 --id name --weight w --on-workers -o out.csv",
    ],
)
def test_a_command_on_rows_prints_and_writes_the_same(run, client, points, monkeypatch, command):
    def outcome(*more):
        result = printed(run(*command.split(), *more))
        return result, "-o" in command.split() and cs.read_table(command.split()[-1]).to_pydict()

    expected = outcome()
    with monkeypatch.context() as patched:
        patched.setattr("coresift.io.datasets.whole_table", None)  # the client reads no whole table
        assert outcome("--scheduler", client.scheduler.address) == expected
    assert expected[0][0] == 0


def test_a_bad_cell_is_found_in_its_file(run, client, points):
    many = pd.concat([points] * 2, ignore_index=True)
    many.assign(x=many.x.where(many.index != 150)).to_parquet("points/part.3.parquet", index=False)
    points.to_parquet("points/part.4.parquet", index=False)
    arguments = "cluster", "points/part.3.parquet", "points/part.4.parquet", "-k", 2, "--on-workers"
    status, _, error = run(*arguments, "--scheduler", client.scheduler.address)
    assert status
    assert "part.3.parquet: row 150: column 'x'" in error
