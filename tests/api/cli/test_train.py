"""How ``coresift train`` chooses a model. `test_recommend` has its files, its scores and its single fits."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import coresift as cs
from coresift.cli.models import ModelName
from coresift.data.archive import ArchiveFormat
from coresift.recommend import checkpoint
from coresift.recommend.model_file import MODULES
from tests.api.recommend.test_tuning import STARS, lists


def as_file(r, path):
    pd.DataFrame(dict(zip(["user", "item", "rating"], r.to_arrays(), strict=False))).to_csv(path, index=False)


@pytest.fixture
def train(run, tmp_path, monkeypatch):
    """Returns a function that runs the command, and returns the saved model and what was printed."""
    monkeypatch.chdir(tmp_path)
    as_file(STARS, "stars.csv")

    def train(arguments="", source="stars.csv"):
        status, out, err = run("train", source, "-o", "model.npz", *arguments.split())
        assert status == 0, err
        return cs.load_model("model.npz"), out, err

    return train


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("", {}),
        ("--trials 3 --kind explicit", {"trials": 3, "metric": "rmse"}),
        ("--trials 2 --model svdpp --seed 3", {"trials": 2, "metric": "rmse", "models": [cs.SVDpp], "random_state": 3}),
        ("--trials 3 --model EASE --kind explicit", {"trials": 3, "models": [cs.EASE]}),
        ("--trials 2 --metric map --kind explicit", {"trials": 2, "metric": "map"}),
        (
            "--trials 2 --factors 3 --holdout 0.3 --split last",
            {"trials": 2, "models": [cs.ImplicitALS(3)], "test_size": 0.3, "method": "last"},
        ),
    ],
)
def test_it_prints_the_trials_of_tune_and_saves_its_model(train, arguments, options):
    model, out, err = train(arguments)
    expected = cs.tune(cs.read_ratings("stars.csv"), **options)
    trials, scores = ([line.split(None, 2) for line in table.splitlines()] for table in out.split("\n\n"))
    assert trials[1:] == [[str(trial.round), f"{trial.score:.4f}", trial.call] for trial in expected.trials]
    assert [trials[0][1], trials[1][1]] in [line[:2] for line in scores]
    assert (type(model), lists(model)) == (type(expected), lists(expected))
    assert ("give --kind explicit" in err) == ("--kind" not in arguments and "svdpp" not in arguments)


def test_a_setting_holds_even_if_it_is_the_default(train):
    _, out, _ = train("--kind explicit --factors 20 --iterations 1 --trials 24")
    assert out.count("factors=20") == out.count("ExplicitALS(") == 24


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--no-tune", cs.ExplicitALS(ranking="rating")),
        ("--no-tune --kind implicit", cs.ImplicitALS(100, 0.01, 1)),
        ("--no-tune --model implicitals", cs.ImplicitALS()),
        ("--alpha 2 --kind implicit", cs.ImplicitALS(100, 0.01, 2)),
        ("--regularization 0.2", cs.ExplicitALS(regularization=0.2)),
        ("--holdout 0 --kind implicit", cs.ImplicitALS()),
        ("--holdout 0.05", cs.ExplicitALS()),
        ("--checkpoint fit.npz", cs.ExplicitALS()),
    ],
)
def test_a_single_fit_says_why(train, arguments, expected):
    model, out, err = train(arguments)
    assert ("round" in out, "not tuned, because" in err) == (False, True)
    assert model.get_params() == expected.get_params()


def test_every_model_has_a_name():
    assert set(ModelName) == set(MODULES)


def test_shards_are_tuned_on_request(train):
    cs.shard(STARS, "shards")
    assert "round" not in train("--iterations 1", "shards")[1]
    assert "round" in train("--trials 2", "shards")[1]


def test_a_search_that_is_impossible_is_left_out_unless_it_was_asked_for(train, run):
    users, items, values, _ = STARS.to_arrays()
    as_file(cs.Ratings.from_arrays(users, items, -values), "pans.csv")
    model, _, err = train("", "pans.csv")
    assert (type(model), "not tuned: none of the held-out ratings" in err) == (cs.ExplicitALS, True)
    assert run("train", "pans.csv", "-o", "other.npz", "--tune")[0] == 1


def test_a_tuned_fit_resumes(train):
    first, *_ = train("--trials 2 --checkpoint fit.npz")
    written = Path("fit.npz").stat().st_mtime_ns
    again, *_ = train("--trials 2 --checkpoint fit.npz")
    assert (type(again), lists(again), Path("fit.npz").stat().st_mtime_ns) == (cs.ImplicitALS, lists(first), written)


def test_a_checkpoint_of_version_1_keeps_the_loss_of_its_time(train):
    """Such a file has only a hash of its settings, which were implicit's unless the program gave others."""
    ratings, former = cs.read_ratings("stars.csv"), cs.ImplicitALS(3, alpha=1, iterations=2)
    former.clone(iterations=1).fit(ratings, checkpoint="fit.npz")
    with checkpoint.FORMAT.reading("fit.npz") as (header, archive):
        fields = {name: header[name] for name in ("fit", "seed", "done", "losses")}
        factors = {name: np.array(archive[name]) for name in ("users", "items")}
    ArchiveFormat("coresift_checkpoint_format", 1, "").write("fit.npz", fields, **factors)
    model, *_ = train("--kind implicit --factors 3 --iterations 2 --checkpoint fit.npz")
    np.testing.assert_array_equal(model.item_factors, former.fit(ratings).item_factors)


@pytest.mark.parametrize(("name", "panels"), [("ImplicitALS", ["iteration", "ndcg"]), ("EASE", ["ndcg"])])
def test_the_plot_has_the_trials_and_any_loss(train, monkeypatch, name, panels):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    train(f"--trials 2 --model {name} --plot p.png")
    assert all(word in axes.get_xlabel() for word, axes in zip(panels, figures[0].axes, strict=True))
    assert len(figures[0].axes[-1].lines[0].get_xdata()) == 2


def test_a_fit_with_nothing_to_plot_is_still_saved(train):
    assert "no plot" in train("--model EASE --no-tune --plot p.png")[2]
    assert not Path("p.png").exists()


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("--no-tune --trials 3", "cannot go with --no-tune"),
        ("--tune --holdout 0", "cannot go with --holdout 0"),
        ("--model EASE --factors 3", "--factors does not apply to EASE"),
        ("--model EASE --checkpoint fit.npz", "--checkpoint applies only"),
        ("--model EASE --metric rmse", "--metric rmse needs models that predict ratings"),
        ("--model forest", "forest"),
    ],
)
def test_options_that_clash(train, run, arguments, problem):
    status, out, err = run("train", "stars.csv", "-o", "model.npz", *arguments.split())
    assert (bool(status), out, err.count("\n"), problem in err) == (True, "", 1, True)
