import csv
import json
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import coresift as cs
from tests import subsets

RNG = np.random.default_rng(0)
X = (RNG.normal(size=(30, 2)) + np.repeat([[30, -100], [40, -80], [45, -120]], [18, 8, 4], axis=0)).round(2)
FRAME = pd.DataFrame({"lat": X[:, 0], "lon": X[:, 1], "code": [f"{i:03}" for i in range(30)]})
ORDERS = RNG.integers(1, 9, 30)


@pytest.fixture
def shops(tmp_path):
    FRAME.assign(orders=ORDERS).to_csv(tmp_path / "shops.csv", index=False, sep=";")
    return tmp_path / "shops.csv"


def balanced(sample_weight=None, demand=None, **options):
    return cs.BalancedClustering(3, n_init=1, **options).fit(X, sample_weight=sample_weight, demand=demand)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--columns lat,lon --seed 5", lambda: balanced(random_state=5)),
        ("--metric haversine", lambda: balanced(metric="haversine")),
        ("--columns 0-1 --size-min 6 --size-max 7,12,14", lambda: balanced(size_min=6, size_max=[7, 12, 14])),
        ("--columns 0-1 --objective KCENTER", lambda: balanced(objective="kcenter")),
        ("--columns 0-1 --metric manhattan", lambda: balanced(objective="kmedian", metric="manhattan")),
        ("--columns 0-1 --method coreset --parts 2", lambda: balanced(method="coreset", parts=2)),
        ("--weight orders", lambda: balanced(ORDERS)),
        ("--capacity 60 --demand orders", lambda: balanced(demand=ORDERS, capacity=60)),
        ("--unbalanced --weight orders", lambda: cs.KMeans(3).fit(X, sample_weight=ORDERS)),
        ("--unbalanced --metric haversine", lambda: balanced(metric="haversine", size_max=30)),
        ("--unbalanced --columns 0-1 --objective kmedian", lambda: balanced(objective="kmedian", size_max=30)),
    ],
)
def test_options_reach_the_library(run, shops, tmp_path, arguments, expected):
    status, out, err = run("cluster", shops, "-k", 3, "--restarts", 1, *arguments.split(), "-o", tmp_path / "o.json")
    assert status == 0, err
    rows, model = json.loads((tmp_path / "o.json").read_text()), expected()
    assert [row["cluster"] for row in rows] == model.labels_.tolist()
    assert [int(line.split()[1]) for line in out.splitlines()[1:]] == np.bincount(model.labels_).tolist()
    assert f"cost {model.inertia_:.10g}" in err
    assert "columns used: lat, lon" in err


def test_sizes_are_equal_by_default_and_centres_are_printed(run, write):
    status, out, err = run("cluster", write("size,centre\n0,0\n1,0\n2,4\n100,4\n", "t.csv"), "-k", 2)
    assert (status, out.split()[:3]) == (0, ["cluster", "size", "centre"])
    assert sorted(line.split()[1:] for line in out.splitlines()[1:]) == [["2", "0.5,", "0"], ["2", "51,", "4"]]
    assert "cost 4802.5 (sum of squared distances)" in err


def test_loads_and_medoids_are_printed(run, write):
    path = write("x,name,load\n0,a,1\n1,\x1b[2J,2\n2,c,3\n50,d,6\n", "t.csv")
    options = "-k 2 --objective kmedian --id name --capacity 6 --demand load"
    status, out, _ = run("cluster", path, *options.split())
    assert (status, out.splitlines()[0]) == (0, "cluster  size  load  medoid row  medoid id")
    rows = sorted(line.split()[1:] for line in out.splitlines()[1:])
    assert rows == [["1", "6", "3", "d"], ["3", "6", "1", r"\x1b[2J"]]


def test_the_table_comes_back_in_its_own_order_and_a_clash_loses_nothing(run, write, tmp_path):
    text = 'x,cluster,zip,cluster_1,note\n9.10,b,007,p,"a, ""b"""\n1.50,a,010,q,\n9.00,b,002,r,NA\n1.0,c,001,s,é\n'
    status, _, err = run("cluster", write(text, "t.csv"), "-k", 2, "--id", "zip", "-o", tmp_path / "o.csv")
    header, *rows = csv.reader((tmp_path / "o.csv").read_text("utf-8").splitlines())
    assert (status, header) == (0, ["x", "cluster_2", "zip", "cluster_1", "note", "cluster"])
    assert [row[:-1] for row in rows] == list(csv.reader(text.splitlines()))[1:]
    assert rows[0][-1] == rows[2][-1] != rows[1][-1] == rows[3][-1]
    assert "column cluster is written as cluster_2" in err


@pytest.mark.parametrize("kind", ["two", "one", "wide", "haversine", "precomputed", "sets"])
def test_the_plot_gives_each_cluster_a_colour_and_a_number(run, write, tmp_path, monkeypatch, kind):
    path, figures, save = tmp_path / "$rows^$.npy", [], Figure.savefig
    monkeypatch.setattr(Figure, "savefig", lambda figure, *a, **k: (figures.append(figure), save(figure, *a, **k)))
    np.save(
        path, {"one": X[:, :1], "wide": np.tile(X, 4), "precomputed": subsets.distances(X, X, "euclidean")}.get(kind, X)
    )
    if kind == "sets":
        path = write("".join(" ".join(map(str, range(i, i + 1 + i % 5))) + "\n" for i in range(30)), "sets.dat")
    options = {"sets": ["--format", "sets"], "haversine": ["--metric", kind], "precomputed": ["--metric", kind]}
    files = ["--plot", tmp_path / "p.png", "-o", tmp_path / "o.parquet"]
    status, _, err = run("cluster", path, "-k", 3, "--restarts", 1, *files, *options.get(kind, []))
    assert status == 0, err
    axes, labels = figures[0].axes[0], pd.read_parquet(tmp_path / "o.parquet").cluster
    colours = list(map(tuple, axes.collections[0].get_facecolors()))
    assert len(set(colours)) == len(set(zip(colours, labels, strict=True))) == 3
    assert ([text.get_text() for text in axes.texts], axes.get_title()) == (["0", "1", "2"], "3 clusters of 10 rows")
    if kind == "haversine":
        np.testing.assert_array_equal(axes.collections[0].get_offsets(), X[:, ::-1])


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ("-k 4", "-k is 4, but there are only 3 rows"),
        ("-k 4 --unbalanced", "-k is 4, but there are only 3 rows"),
        ("-k 2 --metric haversine", "line 4"),
        ("-k 2 --size-max 1", "--size-max cannot be met: 2 clusters × 1 < 3 rows"),
        ("-k 2 --size-min 1,1,1", "one for each of the 2 clusters, not 3"),
        ("-k 2 --size-max 1,000", "write thousands without them"),
        ("-k 2 --size-max 1,500", "is ambiguous"),
        ("-k 2 --size-max 1.5", "whole numbers from 0 up, not '1.5'"),
        ("-k 2 --capacity nan --demand w", "numbers from 0 up, not 'nan'"),
        ("-k 2 --capacity 4 --demand w", "line 3: --demand has 5"),
        ("-k 2 --capacity 7 --demand w", "--capacity cannot be met"),
        ("-k 2 --weight lon", "line 3: column 'lon': expected a number from 0 up"),
        ("-k 2 --weight w --columns 0-2", "--columns must leave it out"),
        ("-k 2 --weight w --objective kcenter", "--weight has no meaning for --objective kcenter"),
        ("-k 2 --objective kmeans --metric manhattan", "which --metric manhattan lacks"),
        ("-k 2 --capacity 9", "needs --demand"),
        ("-k 2 --unbalanced --size-min 0", "--unbalanced takes no"),
        ("-k 2 --parts 2", "--parts needs --method coreset"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(run, write, tmp_path, arguments, problem):
    path = write("lat,lon,w\n1,2,4\n3,-4,5\n120,3,4\n", "t.csv")
    status, out, err = run("cluster", path, *arguments.split(), "-o", tmp_path / "o.csv")
    assert (status, out, err.count("\n"), (tmp_path / "o.csv").exists()) == (1, "", 1, False)
    assert problem in err


@pytest.mark.parametrize(
    ("option", "name", "problem"),
    [("-o", "t.csv", "is the input"), ("-o", "no/o.csv", "its folder"), ("--plot", "p.gif", "must end in")],
)
def test_paths_are_checked_before_the_file_is_read(run, write, tmp_path, option, name, problem):
    status, _, err = run("cluster", path := write("a,b\n", "t.csv"), "-k", 2, option, tmp_path / name)
    assert (status, problem in err, path.read_text()) == (1, True, "a,b\n")


def test_importing_the_commands_does_not_load_scikit_learn():
    subprocess.run([sys.executable, "-c", "import sys, coresift.cli; assert 'sklearn' not in sys.modules"], check=True)


def test_the_example_cuts_equal_territories(capsys, monkeypatch, tmp_path):
    cities = pd.DataFrame({"STATE_CODE": np.repeat(["TX", "PA", "OR"], [18, 8, 4]), "LATITUDE": X[:, 0]})
    cities.assign(LONGITUDE=X[:, 1]).to_csv(tmp_path / "cities.csv", index=False)
    monkeypatch.setattr("sys.argv", ["territories.py", str(tmp_path / "cities.csv"), "3"])
    runpy.run_path(str(Path(__file__).parents[3] / "examples" / "territories.py"), run_name="__main__")
    assert capsys.readouterr().out.count(": 10 cities around") == 3


def test_depots_equal_loads_and_named_medoids(run, tmp_path):
    (tmp_path / "shops.csv").write_text("name,x,boxes\na,0,3\nb,1,1\nc,8,1\nd,9,1\ne,10,2\n")
    (tmp_path / "depots.csv").write_text("x\n-1\n")
    options = "-k", 2, "--id", "name", "--demand", "boxes", "--objective", "kmedian", "-o", tmp_path / "zones.csv"
    assert run("cluster", tmp_path / "shops.csv", "--fixed", tmp_path / "depots.csv", *options)[0] == 0
    zones = pd.read_csv(tmp_path / "zones.csv")
    assert zones[["medoid", "cluster"]].to_numpy().tolist() == [["(fixed)", 0]] * 2 + [["d", 1]] * 3


def test_a_matrix_of_distances_to_sites(run, tmp_path):
    (tmp_path / "minutes.csv").write_text("shop,north,middle,south\na,2,5,9\nb,3,5,8\nc,9,5,1\nd,9,5,2\n")
    run("cluster", tmp_path / "minutes.csv", "-k", 2, "--metric", "precomputed", "-o", tmp_path / "zones.csv")
    assert pd.read_csv(tmp_path / "zones.csv")["medoid"].tolist() == ["north", "north", "south", "south"]
