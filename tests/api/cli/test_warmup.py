import subprocess
import sys

import numpy as np

import coresift as cs

SERVER = """
import sys
import numba.core.event
import coresift as cs

model = cs.load_model(sys.argv[1])
with numba.core.event.install_recorder("numba:compile") as compiled:
    for user in model.user_ids[:3]:
        model.recommend(user), model.similar_items(model.item_ids[5]), model.recommend_for(model.item_ids[:2])
assert not compiled.buffer, [event.data["dispatcher"] for _, event in compiled.buffer]
"""


def test_a_server_compiles_nothing_after_it(run, tmp_path):
    ratings = cs.Ratings.from_arrays(*np.random.default_rng(0).integers(90, size=(2, 900)))
    cs.ImplicitALS(3, iterations=1).fit(ratings).save(tmp_path / "model.npz")
    status, _, notes = run("warmup", "--model", tmp_path / "model.npz")
    assert (status, notes.split(":")[0]) == (0, "serving")
    subprocess.run([sys.executable, "-c", SERVER, tmp_path / "model.npz"], check=True)


def test_only_what_is_asked_for_runs(run):
    status, _, notes = run("warmup", "rows", "--metric", "jaccard")
    assert (status, [line.split(":")[0] for line in notes.splitlines()]) == (
        0,
        ["rows under jaccard", "sets, features and loads"],
    )
    assert "--model takes no" in run("warmup", "rows", "--model", "m.npz")[2]
