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
