import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure

import coresift as cs
from tests import subsets
from tests.api.cli.test_select import FRAME, X


@pytest.fixture
def shops(tmp_path):
    FRAME.assign(price=FRAME.price - 2).to_csv(tmp_path / "shops.csv", index=False, sep=";")
    return tmp_path / "shops.csv"


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        ("--columns lat,lon", {}),
        ("--metric haversine --effort 0", {"metric": "haversine", "effort": 0}),
        ("--objective MAX_SUM --relevance price", {"objective": "max_sum", "relevance": FRAME.price - 2}),
        ("--columns 1-2 --group kind --quota 2", {"groups": FRAME.kind, "quotas": 2}),
        ("--columns 1-2 --id code --selected 007,012", {"selected": [7, 12]}),
        ("--columns 1-2 --method coreset --parts 3", {"method": "coreset", "parts": 3}),
    ],
)
def test_options_reach_the_library_and_rows_come_back_whole(run, shops, tmp_path, arguments, options):
    status, _, err = run("diversify", shops, "-k", 5, *arguments.split(), "-o", tmp_path / "o.json")
    rows, expected = json.loads((tmp_path / "o.json").read_text()), cs.diversify(X, 5, **options)
    assert (status, [row["row"] for row in rows]) == (0, expected.indices.tolist())
    assert [row["code"] for row in rows] == FRAME.code[expected.indices].tolist()
    assert f"{expected.value:.10g}" in err


@pytest.mark.parametrize("kind", ["two", "one", "wide", "haversine", "precomputed", "sets"])
def test_the_plot_marks_the_picks_among_the_rows(run, write, tmp_path, monkeypatch, kind):
    path, figures, save = tmp_path / "rows.npy", [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda figure, *a, **k: (figures.append(figure), save(figure, *a, **k)))
    np.save(
        path, {"one": X[:, :1], "wide": np.tile(X, 3), "precomputed": subsets.distances(X, X, "euclidean")}.get(kind, X)
    )
    if kind == "sets":
        path = write("".join(" ".join(map(str, range(i, i + 1 + i % 5))) + "\n" for i in range(30)), "sets.dat")
    options = {"sets": ["--format", "sets"], "haversine": ["--metric", kind], "precomputed": ["--metric", kind]}
    assert run("diversify", path, "-k", 4, "--plot", tmp_path / "p.png", *options.get(kind, []))[0] == 0
    dots, picks = (np.asarray(each.get_offsets()) for each in figures[0].axes[0].collections)
    assert (len(dots), len(picks), (tmp_path / "p.png").read_bytes()[1:4]) == (30, 4, b"PNG")
    assert subsets.distances(picks, dots, "euclidean").min(axis=1).max() < 1e-9
    if kind == "haversine":
        np.testing.assert_array_equal(dots, X[:, ::-1])


@pytest.mark.parametrize(
    ("text", "arguments", "problem"),
    [
        ("a,b\n1,2\n", "-k 2", "k is 2, but there are only 1"),
        ("lat,lon\n1,2\n120,3\n", "-k 2 --metric haversine", "line 3"),
        ("a,b\n1,2\n", "-k 1 --relevance a", "--relevance needs --objective max-sum"),
        ("a,b\n1,2\n", "-k 1 --quota 1", "need each other"),
        ("a,b\n1,2\n", "-k 1 --parts 1", "--parts needs --method coreset"),
        ("a,b\n1,2\n", "-k 1 --objective most", "max-min or max-sum"),
    ],
)
def test_an_error_is_one_line(run, write, text, arguments, problem):
    status, out, err = run("diversify", write(text, "t.csv"), *arguments.split())
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert problem in err


def test_the_example_spreads_cities_further_than_greedy(capsys, monkeypatch):
    monkeypatch.setattr("sys.argv", ["cities.py"])
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "cities.py"), run_name="__main__")
    greedy, searched = (
        int(line.split("least ")[1].split()[0].replace(",", "")) for line in capsys.readouterr().out.splitlines()
    )
    assert 5000 < greedy < searched
