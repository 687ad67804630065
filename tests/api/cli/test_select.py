import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import coresift as cs

X = np.random.default_rng(0).uniform(0, 50, (30, 2)).round(3)
FRAME = pd.DataFrame(
    {
        "code": [f"{i:03}" for i in range(30)],
        "lat": X[:, 0],
        "lon": X[:, 1],
        "kind": ["a", "b", "c"] * 10,
        "price": np.arange(30) % 4 + 1,
    }
)


@pytest.fixture
def shops(tmp_path):
    FRAME.to_csv(tmp_path / "shops.csv", index=False)
    return tmp_path / "shops.csv"


@pytest.fixture
def picks(run, tmp_path):
    def picks(*arguments):
        status, _, err = run("select", *arguments, "-o", tmp_path / "o.json")
        assert status == 0, err
        return json.loads((tmp_path / "o.json").read_text())

    return picks


def test_the_terminal_shows_the_picks_and_what_was_read(run, write):
    status, out, err = run("select", write("id,x,name\n4,0,a\n5,1,b\n6,2,c\n7,3,d\n8,20,\x1b[2J\n"), "-k", 2)
    rows = [line.split() for line in out.splitlines()]
    assert (status, rows[0]) == (0, ["rank", "row", "gain", "id", "x", "name"])
    assert (rows[1][:2], rows[2]) == (["1", "2"], ["2", "4", "18", "8", "20", r"\x1b[2J"])
    assert "columns used: x; left out: id, name" in err
    assert "5 rows, 1 columns; chose 2 by facility-location" in err
    assert "remaining cost 4," in err


@pytest.mark.parametrize(
    ("options", "function", "limits"),
    [
        ("", lambda: cs.FacilityLocation(X), {}),
        ("--metric Manhattan --max-distance 9", lambda: cs.FacilityLocation(X, "manhattan", max_distance=9), {}),
        ("--weight price", lambda: cs.FacilityLocation(X, weights=FRAME.price), {}),
        ("--objective feature-based", lambda: cs.FeatureBased(X), {}),
        ("--objective graph-cut", lambda: cs.GraphCut(X, "euclidean"), {}),
        ("--objective log-det", lambda: cs.LogDet(X), {}),
        ("--method stochastic --seed 3", lambda: cs.FacilityLocation(X), {"method": "stochastic", "random_state": 3}),
        ("--method coreset --parts 2", lambda: cs.FacilityLocation(X), {"method": "coreset", "parts": 2}),
        ("--group kind --quota 2", lambda: cs.FacilityLocation(X), {"groups": FRAME.kind, "quotas": 2}),
        ("--cost price --budget 3", lambda: cs.FacilityLocation(X), {"costs": FRAME.price, "budget": 3}),
        ("--selected 7,2", lambda: cs.FacilityLocation(X), {"selected": [7, 2]}),
        ("--id code --selected 007,002", lambda: cs.FacilityLocation(X), {"selected": [7, 2]}),
    ],
)
def test_options_reach_the_library(picks, shops, options, function, limits):
    expected = cs.maximize(function(), 4, **limits)
    rows = picks(shops, "-k", 4, "--columns", "lat,lon", *options.split())
    assert [row.pop("row") for row in rows] == expected.indices.tolist()
    assert [row.pop("gain") for row in rows] == pytest.approx(expected.gains)
    assert [row.pop("rank") for row in rows] == list(range(1, len(rows) + 1))
    assert rows == FRAME.iloc[expected.indices].to_dict("records")


def test_a_budget_needs_no_k_and_its_column_is_no_feature(picks, shops):
    expected = cs.maximize(cs.FacilityLocation(X), None, costs=FRAME.price, budget=6)
    assert [row["row"] for row in picks(shops, "--cost", "price", "--budget", 6)] == expected.indices.tolist()


def test_every_format_gives_the_same_picks(picks, shops, tmp_path):
    FRAME.to_parquet(tmp_path / "t.parquet"), np.save(tmp_path / "t.npy", X)
    expected = cs.maximize(cs.FacilityLocation(X, "haversine"), 3).indices.tolist()
    for path in (shops, tmp_path / "t.parquet", tmp_path / "t.npy"):
        assert [row["row"] for row in picks(path, "-k", 3, "--metric", "haversine")] == expected


@pytest.mark.parametrize("options", [[], ["--objective", "coverage"], ["--format", "sets"]])
def test_sets(picks, write, options):
    assert picks(write("1 2\n2 3 4\n5\n"), "-k", 2, *options) == [
        {"rank": 1, "row": 1, "gain": 3, "items": "2 3 4"},
        {"rank": 2, "row": 0, "gain": 1, "items": "1 2"},
    ]


@pytest.fixture
def figures(monkeypatch):
    """The figures that have been saved."""
    saved, save = [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda self, *a, **k: (saved.append(self), save(self, *a, **k)))
    return saved


@pytest.mark.parametrize(
    ("metric", "axes", "order"), [("euclidean", ("lat", "lon"), 1), ("haversine", ("longitude", "latitude"), -1)]
)
def test_coordinates_get_a_map(picks, figures, tmp_path, metric, axes, order):
    FRAME[["lat", "lon"]].to_csv(path := tmp_path / "t.csv", index=False)
    rows = picks(path, "-k", 3, "--selected", 7, "--metric", metric, "--plot", tmp_path / "p.png")
    on_map, each, _ = figures[0].axes
    everything, picked = (dots.get_offsets().tolist() for dots in on_map.collections)
    assert (on_map.get_xlabel(), on_map.get_ylabel()) == axes
    assert everything == X[:, ::order].tolist()
    assert picked == X[[7, *(row["row"] for row in rows)], ::order].tolist()
    assert each.lines[0].get_ydata().tolist() == pytest.approx([row["gain"] for row in rows])


def test_a_map_may_have_no_pick(run, figures, tmp_path):
    FRAME[["lat", "lon", "price"]].to_csv(path := tmp_path / "t.csv", index=False)
    assert run("select", path, "--cost", "price", "--budget", 0.5, "--plot", tmp_path / "p.png")[0] == 0
    assert [len(dots.get_offsets()) for dots in figures[0].axes[0].collections] == [30, 0]


@pytest.mark.parametrize("options", [["--columns", "lat,lon,price"], ["--columns", "lat,lon", "--method", "stream"]])
def test_wider_rows_and_streams_get_no_map(run, figures, tmp_path, options):
    FRAME.to_csv(path := tmp_path / "t.csv", index=False)
    assert run("select", path, "-k", 3, *options, "--plot", tmp_path / "p.png")[0] == 0
    assert [axes.get_title() for axes in figures[0].axes] == ["Gain of each pick", "Value so far"]


def test_the_plot_shows_gains_and_their_sum(run, write, tmp_path, figures):
    path = write(" ".join(map(str, range(50))) + "\n50 51\n52\n", "$\\nope{$.txt")
    assert run("select", path, "-k", 3, "--plot", tmp_path / "p.png")[0] == 0
    each, total = figures[0].axes
    assert (each.lines[0].get_ydata().tolist(), each.get_yscale()) == ([50, 2, 1], "log")
    assert total.lines[0].get_ydata().tolist() == [50, 52, 53]
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("t.csv", "give -k"),
        ("t.csv -k 0", "-k"),
        ("t.csv -k 9", "9"),
        ("none.npy -k 1", "none.npy: No such file"),
        ("t.csv -k 1 -o t.csv", "is the input"),
        ("t.csv -k 1 --columns name", "line 2: column 'name': expected a finite number"),
        ("t.csv -k 1 --id name", "line 4: column 'name': 'a' is also the id of line 2"),
        ("t.csv -k 1 --id note", "line 3: column 'note': expected a label"),
        ("t.csv -k 1 --weight y", "line 2: column 'y': expected a number from 0 up"),
        ("t.csv -k 1 --selected 3", "'3' is not a row number from 0 to 2"),
        ("t.csv -k 1 --id x --selected 01", "'01' is not among the ids"),
        ("t.csv -k 1 --group name", "--group needs --quota"),
        ("t.csv --budget 1", "--budget needs --cost"),
        ("t.csv -k 1 --parts 2", "--parts needs --method coreset"),
        ("t.csv -k 1 --objective log-det --metric cosine", "--metric applies to"),
        ("t.csv -k 1 --objective graph-cut --weight x", "--weight applies to"),
        ("t.csv -k 1 --metric haversine --columns x,y", "t.csv, line 4: "),
        ("t.csv -k 1 --metric precomputed", "square matrix, not 3 by 2"),
        ("sets.txt -k 1 --max-distance 1", "not to coverage"),
    ],
)
def test_an_error_is_one_line(run, write, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    write("name,x,y,note\na,1,-2,p\nb,3,4,\na,95,6,q\n", "t.csv"), write("1 2\n2 3 4\n5\n", "sets.txt")
    status, out, err = run("select", *arguments.split())
    assert status != 0
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_help_loads_nothing_heavy():
    code = "import sys, coresift.cli as c; c.main(['select', '--help']); print(*sys.modules)"
    words = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "--columns" in words
    assert not words & {"numpy", "numba", "scipy", "pyarrow", "matplotlib"}


def test_a_share_of_the_rows_and_a_faster_method_that_is_named(run, shops, monkeypatch):
    _, _, notes = run("select", shops, "-k", 0.1)
    assert "chose 3 by" in notes
    assert "--method" not in notes
    monkeypatch.setattr("coresift.select.methods.MAX_EXACT_SECONDS", 0)
    assert "took --method sample" in run("select", shops, "-k", 3)[2]
    assert "-k must be a number of rows, or a share" in run("select", shops, "-k", 1.5)[2]


def test_shares_minimums_counts_and_rows_like_others(run, shops, tmp_path):
    def picks(*options):
        assert run("select", shops, "--columns", "lat,lon", "-o", tmp_path / "picks.csv", *options)[0] == 0
        return pd.read_csv(tmp_path / "picks.csv")

    for limit in (["--quota", "Equal"], ["--min-quota", 2]):
        assert picks("-k", 6, "--group", "kind", *limit)["kind"].value_counts().tolist() == [2, 2, 2]
    assert picks("-k", 4, "--counts")["count"].sum() == 30
    FRAME[7:8].to_csv(tmp_path / "wanted.csv", index=False)
    nearest = np.linalg.norm(X - X[7], axis=1).argsort()[:3]
    assert picks("-k", 3, "--like", tmp_path / "wanted.csv")["row"].tolist() == nearest.tolist()


SECOND_PROCESS = """
import sys
import numba.core.event
from coresift.cli import main

with numba.core.event.install_recorder("numba:compile") as compiled:
    assert main() == 0
print(len(compiled.buffer), "pandas" in sys.modules)
"""


def test_a_second_process_compiles_nothing_and_loads_no_pandas(tmp_path):
    np.savetxt(tmp_path / "rows.csv", np.random.default_rng(0).normal(size=(900, 12)), delimiter=",")
    command = [sys.executable, "-c", SECOND_PROCESS, "select", tmp_path / "rows.csv", "-k", "5"]
    _, second = (subprocess.run(command, capture_output=True, text=True, check=True) for _ in range(2))
    assert second.stdout.splitlines()[-1] == "0 False"
