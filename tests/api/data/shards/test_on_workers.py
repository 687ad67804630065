"""The workers write the same shards as one process, byte for byte."""

import json

import numpy as np
import pandas as pd
import pytest

import coresift as cs
from coresift.data import worker_parts
from coresift.data.shards import sorting

dd = pytest.importorskip("dask.dataframe")

RANDOM = np.random.default_rng(0)
EDGES = pd.DataFrame(
    {name: RANDOM.integers(0, 90, 1500) * 3 for name in ("src", "dst")} | {"weight": RANDOM.random(1500)}
)
RATINGS = EDGES.set_axis(["user", "item", "time"], axis=1).assign(rating=RANDOM.integers(0, 4, 1500))
SORTED = RATINGS[["user", "item"]].drop_duplicates().sort_values(["user", "item"])


def contents(shards):
    manifest = json.loads((shards.folder / "shards.json").read_text())
    token = manifest.pop("token")
    del manifest["crc32"], manifest["files"]["vertices.npz"]
    with np.load(shards.folder / f"{token}.vertices.npz") as vertices:
        arrays = {name: array.tobytes() for name, array in vertices.items()}
    assert len(list(shards.folder.iterdir())) == len(manifest["files"]) + 2
    return manifest, arrays


@pytest.mark.parametrize(
    ("frame", "from_files", "options"),
    [
        (EDGES, False, {"weight": True, "shards": 2}),
        (EDGES, True, {"directed": True, "text_ids": True, "shards": 3}),
        (EDGES[:0], False, {}),
        (RATINGS, False, {"kind": "ratings", "shards": 3}),
        (SORTED, True, {"kind": "ratings"}),
        (SORTED.assign(user=np.nan), False, {"kind": "ratings", "skip_missing": True}),
    ],
    ids=["weighted", "files", "no edges", "repeats and times", "sorted files", "no ratings"],
)
def test_the_files_are_those_of_a_local_run(client, tmp_path, monkeypatch, frame, from_files, options):
    given = dd.from_pandas(frame.reset_index(drop=True), npartitions=3)
    if from_files:
        given.to_csv(tmp_path / "in" / "part-*.csv", index=False)
    expected = cs.shard(frame, tmp_path / "here", **options)
    monkeypatch.setattr(sorting, "_read", None)  # the client reads no records to sort them
    monkeypatch.setattr("coresift.data.shards.layout.MAX_RECORDS", 256)
    with cs.config(client=client):
        found = cs.shard(tmp_path / "in" if from_files else given, tmp_path / "there", **options)
    assert contents(found) == contents(expected)


def test_a_dask_frame_needs_no_client(tmp_path):
    found = cs.shard(dd.from_pandas(RATINGS, npartitions=2), tmp_path / "a", "ratings")
    assert contents(found) == contents(cs.shard(RATINGS, tmp_path / "b", "ratings"))


def test_a_folder_that_workers_cannot_see_is_refused_and_leaves_nothing(client, tmp_path, monkeypatch):
    monkeypatch.setattr(worker_parts, "_sizes", lambda paths: [-1] * len(paths))  # only the client's view
    with cs.config(client=client), pytest.raises(cs.InputError, match="shards: a worker cannot see this folder"):
        cs.shard(dd.from_pandas(EDGES, npartitions=2), tmp_path / "shards")
    assert not list(tmp_path.iterdir())
