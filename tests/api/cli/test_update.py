"""``coresift update``."""

import numpy as np

import coresift as cs


def test_the_model_is_updated_in_place_or_not_at_all(run, write, tmp_path):
    path, today = tmp_path / "model.npz", write("user,item,plays\n2,jam,1\n3,pie,4\n")
    model = cs.ImplicitALS(2).fit(cs.Ratings.from_arrays([1, 1, 2], ["tea", "jam", "tea"]))
    model.save(path)
    status, _, error = run("update", path, today, "-o", today)
    assert (status, "would be overwritten" in error) == (1, True)
    status, _, error = run("update", path, today, "-o", path)
    assert (status, "2 more ratings, 1 new users and 1 new items" in error) == (0, True)
    np.testing.assert_array_equal(cs.load_model(path).item_factors, model.update(cs.read_ratings(today)).item_factors)
