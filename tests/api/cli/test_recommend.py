"""``coresift train`` and ``coresift recommend``."""

import json

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import coresift as cs

RNG = np.random.default_rng(0)
PAIRS = RNG.choice(30 * 20, 300, replace=False)
STARS = pd.DataFrame(
    {"user": PAIRS // 20, "item": PAIRS % 20, "rating": RNG.integers(1, 6, 300), "time": RNG.permutation(300)}
)


@pytest.fixture
def stars(tmp_path):
    STARS.to_csv(tmp_path / "stars.csv", index=False)
    return tmp_path / "stars.csv"


@pytest.fixture
def model(tmp_path):
    return tmp_path / "model.npz"


@pytest.mark.parametrize(
    ("arguments", "name", "settings"),
    [
        ("--regularization 0.5", "ExplicitALS", {"regularization": 0.5}),
        ("--kind IMPLICIT --alpha 3", "ImplicitALS", {"alpha": 3}),
    ],
)
@pytest.mark.parametrize("split", ["random", "time", "last"])
def test_the_scores_are_held_out_but_the_model_has_all_ratings(run, stars, model, arguments, name, settings, split):
    options = f"{arguments} --factors 3 --iterations 2 --seed 5 --holdout 0.3 --split {split}"
    status, out, err = run("train", stars, "-o", model, *options.split())
    assert status == 0
    assert "fitted again on all 300 ratings" in err

    ratings, settings = cs.read_ratings(stars), settings | {"factors": 3, "iterations": 2, "random_state": 5}
    np.testing.assert_array_equal(
        cs.load_model(model).item_factors, getattr(cs, name)(**settings).fit(ratings).item_factors
    )
    train, test = cs.split(ratings, 0.3, method=split, random_state=5)
    fitted = getattr(cs, name)(**settings).fit(train)
    own, baseline = cs.evaluate(fitted, test), cs.evaluate(fitted, test, baseline=True)
    printed = {line.split()[0].removesuffix("@10"): line.split()[1:3] for line in out.splitlines()[1:]}
    assert printed == {score: [f"{own[score]:.4f}", f"{baseline[score]:.4f}"] for score in own}


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([0.5, 4, 5, 3], "explicit"),
        ([0, 10, 7, 8], "explicit"),
        ([-1, 1, 1, 1], "explicit"),
        ([70, 95, 40, 100], "explicit"),
        ([1, 1, 1, 3], "implicit"),
        ([2, 1, 5, 60], "implicit"),
        ([13883, 200, 9000, 10000], "implicit"),
        ([0, 1, 1, 0], "implicit"),
        ([""] * 4, "implicit"),
    ],
)
def test_the_kind_follows_the_values(run, write, model, values, kind):
    path = write("".join(f"{5 + i % 2} {i} {value}\n" for i, value in enumerate(values)))
    status, out, err = run("train", path, "-o", model, "--holdout", 0, "--factors", 2)
    assert (status, out, type(cs.load_model(model)).__name__) == (0, "", f"{kind.title()}ALS")
    assert f"kind: {kind}, because" in err


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        *((name, [1, 8, 5, 6], "implicit") for name in ["plays", "count", "Clicks", "weight", "rating_count"]),
        *((name, [1, 1, 1, 5], "explicit") for name in ["rating", "stars", "Book-Rating"]),
        ("rating", [1, 1, 1, 1], "implicit"),
        ("discount", [1, 8, 5, 6], "explicit"),
    ],
)
def test_a_telling_name_decides_the_kind(run, write, model, name, values, kind):
    path = write(f"user,item,{name}\n" + "".join(f"{i % 2},{i},{value}\n" for i, value in enumerate(values)))
    assert f"kind: {kind}" in run("train", path, "-o", model, "--value", 2, "--holdout", 0, "--factors", 2)[2]


@pytest.mark.parametrize(("kind", "ndcg", "hints"), [("explicit", 0.1, 1), ("explicit", 0.3, 0), ("implicit", 0.1, 0)])
def test_lists_that_lose_to_the_popular_items_get_a_hint(run, stars, model, monkeypatch, kind, ndcg, hints):
    evaluate = cs.evaluate
    monkeypatch.setattr(cs, "evaluate", lambda *a, baseline: evaluate(*a) | {"ndcg": 0.2 if baseline else ndcg})
    status, _, err = run("train", stars, "-o", model, "--kind", kind, "--factors", 2)
    assert (status, err.count("try --kind implicit")) == (0, hints)


@pytest.mark.parametrize("kind", ["implicit", "explicit"])
def test_one_rating_is_enough(run, write, model, kind):
    status, _, err = run("train", write("1,2,3\n"), "-o", model, "--kind", kind)
    assert (status, "no scores" in err) == (0, True)
    status, out, err = run("recommend", model, "--user", 1)
    assert (status, out.split(), err) == (0, ["user", "rank", "item", "score"], "user '1': no unseen item is left\n")
    assert run("recommend", model, "--item", 2)[:2] == (0, "item  rank  similar  score\n")


def test_column_options_and_a_folder(run, write, tmp_path, model):
    write("a;b;c;d\n1;x;soon;2,5\n2;y;late;4\n", "part-0.csv")
    options = ["--user", "b", "--item", 0, "--no-value", "--no-time", "--text-ids", "--factors", 2]
    status, _, err = run("train", tmp_path, "-o", model, *options)
    fitted = cs.load_model(model)
    assert (status, fitted.user_ids.tolist(), fitted.item_ids.tolist()) == (0, ["x", "y"], ["1", "2"])
    assert "read part-0.csv" in err
    assert "there are no values" in err


def test_the_plot_shows_the_loss_of_the_saved_fit(run, stars, model, tmp_path, monkeypatch):
    figures, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda figure, *a, **k: (figures.append(figure), save(figure, *a, **k)))
    options = ["--iterations", 4, "--plot", tmp_path / "p.png", "--checkpoint", tmp_path / "so-far.npz"]
    expected = cs.ExplicitALS(iterations=4, calculate_training_loss=True).fit(cs.read_ratings(stars)).losses
    for _ in ("fresh", "over the checkpoint"):
        assert run("train", stars, "-o", model, *options)[0] == 0
        np.testing.assert_allclose(figures.pop().axes[0].lines[0].get_ydata(), expected)
    assert (tmp_path / "p.png").read_bytes()[1:4] == b"PNG"


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("train stars.csv -o stars.csv", "is the input"),
        ("train . -o m.npz --checkpoint stars.csv", "is the input"),
        ("train stars.csv -o m.npz --checkpoint ./m.npz", "different files"),
        ("train stars.csv -o absent/m.npz", "folder does not exist"),
        ("train stars.csv -o m.npz --plot p.gif", "must end in"),
        ("train stars.csv -o m.npz --holdout 20", "--holdout must be"),
        ("train stars.csv -o m.npz --alpha 2", "--kind implicit"),
        ("train stars.csv -o m.npz --value 2 --no-value", "not both"),
        ("train stars.csv -o m.npz --value stars", "the columns are"),
        ("train stars.csv -o m.npz --factors 100000", "factors"),
        ("train stars.csv -o m.npz --no-time --split time", "needs a column of times"),
        ("train prices.csv -o m.npz", "or --no-value"),
        ("train absent.csv -o m.npz", "absent.csv"),
        ("recommend stars.csv --user 1", "stars.csv"),
        ("recommend stars.csv --user 1 -o stars.csv", "is the input"),
        ("recommend m.npz", "give one of"),
        ("recommend m.npz --all --item 1", "give one of"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(run, write, stars, tmp_path, monkeypatch, arguments, problem):
    write("user,item,price\n1,2,3\n", "prices.csv")
    monkeypatch.chdir(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, out, err = run(*arguments.split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert problem in err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


@pytest.fixture
def fitted(stars, model):
    fitted = cs.ImplicitALS(factors=3, iterations=2).fit(cs.read_ratings(stars))
    fitted.save(model)
    return fitted


def test_known_users_get_their_items_and_others_the_popular_ones(run, fitted, model, tmp_path):
    users = ["--user", 7, "--user", "ana", "--user", 10**30]
    status, out, err = run("recommend", model, *users, "-n", 3, "-o", tmp_path / "o.json")
    rows = pd.DataFrame(json.loads((tmp_path / "o.json").read_text()))
    own, popular = fitted.recommend([7, -5], N=3)[0].tolist()
    assert (status, len(out.splitlines()), rows["item"].tolist()) == (0, 10, own + popular * 2)
    assert (rows["rank"].tolist(), rows.known_user.tolist()) == ([1, 2, 3] * 3, [True] * 3 + [False] * 6)
    assert err == f"users 'ana', '{10**30}': unknown to the model; these are the popular items\n"


def test_all_users_get_every_unseen_item_and_no_padding(run, fitted, model, tmp_path):
    assert run("recommend", model, "--all", "-n", 10**12, "-o", tmp_path / "o.parquet")[0] == 0
    rows = pd.read_parquet(tmp_path / "o.parquet")
    assert sorted(rows["user"] * 20 + rows["item"]) == sorted(set(range(600)) - set(PAIRS))


def test_the_commands_write_the_frames_of_the_python_calls(run, fitted, model, stars, tmp_path):
    def written(*arguments):
        assert run(*arguments, "-o", tmp_path / "o.parquet")[0] == 0
        return pd.read_parquet(tmp_path / "o.parquet")

    neighbors = cs.item_similarity(cs.read_ratings(stars))
    tuned = cs.item_similarity(
        cs.read_ratings(stars), 20, "rp3beta", weighting="log", shrinkage=3, min_overlap=2, beta=1
    )
    flags = ["--measure", "rp3beta", "--weighting", "log", "--shrinkage", "3", "--min-overlap", "2", "--beta", "1"]
    for frame, ranked in [
        (written("similar", stars, "--for", 7, *flags), tuned.recommend(7)),
        (written("recommend", model, "--all").drop(columns="known_user"), fitted.recommend(fitted.user_ids)),
        (written("recommend", model, "--item", 4, "--item", 2), fitted.similar_items([4, 2], include_self=False)),
        (written("similar", stars), neighbors.similar_items(neighbors.item_ids)),
        (written("similar", stars, "--for", 7), neighbors.recommend(7)),
    ]:
        pd.testing.assert_frame_equal(frame, ranked.to_frame())


def test_similar_items_leave_out_the_item_itself(run, fitted, model):
    status, out, _ = run("recommend", model, "--item", 4, "-n", 3)
    found = [int(line.split()[2]) for line in out.splitlines()[1:]]
    assert (status, found) == (0, fitted.similar_items([4], N=4)[0][0, 1:].tolist())
    status, out, err = run("recommend", model, "--item", "tea")
    assert (status, out, err.count("\n"), "tea" in err) == (1, "", 1, True)


@pytest.mark.parametrize("n", [1, 2, 9])
def test_an_item_that_loses_a_tie_is_still_left_out(run, write, model, n):
    path = write("user,item\na,x\na,y\nb,x\nb,y\nc,z\nc,w\n")
    assert run("train", path, "-o", model, "--factors", 1, "--holdout", 0)[0] == 0
    for item in "wxyz":
        lines = [line.split() for line in run("recommend", model, "--item", item, "-n", n)[1].splitlines()[1:]]
        assert [int(line[1]) for line in lines] == [1, 2, 3][:n]
        assert item not in [line[2] for line in lines]


def test_text_stays_text(run, write, model, tmp_path):
    path = write("user,item\n007,=1+1\n007,a\x1b[2J\n7,tea\n")
    assert run("train", path, "-o", model, "--factors", 2)[0] == 0
    status, out, err = run("recommend", model, "--user", 7, "-o", tmp_path / "o.csv")
    assert (status, err, "\x1b" in out, "tea" in out) == (0, "", False, False)
    assert '"\'=1+1"' in (tmp_path / "o.csv").read_text()


@pytest.mark.parametrize(
    "text",
    [
        'movieId,title,score\n1,"Tea, hot",9\n2,=Jam,8\n77,Pie,7\n',
        "Our films\n\ntitle;ITEM;score\nTea, hot;1;9\n\n=Jam;2;8\n=Jam;2;8\n",
    ],
)
def test_titles_join_the_lists(run, write, model, tmp_path, text):
    cs.ImplicitALS(2).fit(cs.Ratings.from_arrays([5, 6, 7], [1, 2, 3])).save(model)
    assert run("recommend", model, "--all", "--titles", write(text, "t.csv"), "-o", tmp_path / "l.parquet")[0] == 0
    lists = pd.read_parquet(tmp_path / "l.parquet").fillna("")
    assert len(lists) == 6
    assert lists["title"].tolist() == [{1: "Tea, hot", 2: "=Jam", 3: ""}[item] for item in lists["item"]]
    assert "item_score" in lists
    assert "Tea, hot" in run("recommend", model, "--item", 2, "--titles", tmp_path / "t.csv")[1]


@pytest.mark.parametrize(
    ("text", "problem"), [("id,title\n8,Tea\n", "names none"), ("id,title\n1,Tea\n1,Jam\n", "different rows")]
)
def test_titles_that_do_not_fit_are_refused(run, write, model, text, problem):
    cs.ImplicitALS(2).fit(cs.Ratings.from_arrays([5, 6], [1, 2])).save(model)
    status, _, err = run("recommend", model, "--all", "--titles", write(text, "t.csv"))
    assert status
    assert problem in err
