import itertools
import json
import re
import signal
import subprocess
import sys
import time

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

import coresift as cs
from coresift.cli import plots
from tests.graphs import grid_edges


@pytest.fixture
def karate(tmp_path):
    nx.write_edgelist(nx.karate_club_graph(), tmp_path / "karate.txt", data=False)
    return tmp_path / "karate.txt"


def rows(table):
    return [line.split() for line in table.splitlines()]


@pytest.mark.parametrize(
    ("options", "table"),
    [
        ([], "rank vertex closeness\n1 b 0.500000\n2 a 0.333333\n3 c 0.333333\n4 x 0.250000\n5 y 0.250000"),
        (["--top", 1, "--measure", "HARMONIC"], "rank vertex harmonic\n1 b 2.000000"),
        (["--top", 2, "--measure", "farness"], "rank vertex farness reached\n1 b 2 2\n2 a 3 2"),
        (["--top", 1, "--directed"], "rank vertex closeness\n1 c 0.333333"),
        (["--top", 1, "--directed", "--direction", "out"], "rank vertex closeness\n1 a 0.333333"),
        (["--top", 1, "--directed", "--source", "to", "--target", 0], "rank vertex closeness\n1 a 0.333333"),
    ],
)
def test_the_table(run, write, options, table):
    status, out, err = run("closeness", write("from,to\na,b\nb,c\nx,y\n"), *options)
    assert (status, rows(out)) == (0, rows(table))
    assert "5 vertices, 3 edges" in err


@pytest.mark.parametrize(
    ("name", "read"), [("o.CSV", pd.read_csv), ("o.json", pd.read_json), ("o.parquet", pd.read_parquet)]
)
def test_output_holds_every_vertex_unless_top_is_given(run, karate, tmp_path, monkeypatch, name, read):
    monkeypatch.setattr("coresift.io.output.ROWS_AT_ONCE", 10)
    assert len(rows(run("closeness", karate, "--output", tmp_path / name)[1])) == 11
    table = read(tmp_path / name)
    assert dict(zip(table.vertex, table.closeness, strict=True)) == pytest.approx(
        nx.closeness_centrality(nx.karate_club_graph())
    )
    assert table.closeness.is_monotonic_decreasing
    run("closeness", karate, "-o", tmp_path / name, "--top", 3)
    assert read(tmp_path / name)["rank"].tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("options", "best"),
    [
        (["--weighted"], "1 b 0.500000"),
        (["--weight", "km"], "1 b 0.100000"),
        (["--weight", 2, "--measure", "farness"], "1 b 20.000000 2"),
    ],
)
def test_weights_are_lengths(run, write, options, best):
    status, out, err = run("closeness", write("from,to,km,weight\na,b,5,1\nb,c,15,3\n"), "--top", 1, *options)
    assert (status, rows(out)[1]) == (0, best.split())
    assert "weighted" in err


def test_tiny_scores_keep_their_digits(run, write):
    _, out, _ = run("closeness", write("from,to,length\na,b,4000000\nb,c,2000000\n"), "--weighted")
    assert [row[2] for row in rows(out)[1:]] == ["3.33333e-07", "2.50000e-07", "2.00000e-07"]


def test_samples_follow_the_seed(run, karate):
    _, out, err = run("closeness", karate, "--samples", 5, "--seed", 3)
    assert rows(out)[1][2] == f"{cs.closeness(cs.read_graph(karate), samples=5, random_state=3).max():.6f}"
    assert "estimated from 5 samples" in err


def test_a_cutoff_reaches_every_measure(run, karate):
    g = cs.read_graph(karate)
    _, out, err = run("closeness", karate, "--cutoff", 2)
    assert rows(out)[1][2] == f"{cs.closeness(g, cutoff=2).max():.6f}" != f"{cs.closeness(g).max():.6f}"
    assert "within a distance of 2" in err
    assert rows(run("closeness", karate, "--cutoff", 1, "--measure", "harmonic")[1])[1][2] == "17.000000"
    sampled = cs.closeness(g, samples=9, cutoff=1)
    assert rows(run("closeness", karate, "--cutoff", 1, "--samples", 9)[1])[1][2] == f"{sampled.max():.6f}"
    assert run("closeness", karate, "--cutoff", "nan")[0] != 0


def test_the_best_few_come_from_the_pruned_search(run, karate, tmp_path, monkeypatch):
    whole = run("closeness", karate, "-o", tmp_path / "o.csv")[1]
    monkeypatch.setattr(cs, "farness", None, raising=False)
    assert run("closeness", karate)[:2] == (0, whole)


def test_ids_stay_text_everywhere(run, write, tmp_path):
    ids = ["=1+1", "@a", "-5", "$\\nope{$", "\x1b[2J", "007"]
    path = write("from,to\n" + "".join(f"hub,{name}\n" for name in ids))
    status, out, _ = run("closeness", path, "-o", tmp_path / "o.csv", "--plot", tmp_path / "o.svg")
    assert status == 0
    assert "\x1b" not in out
    assert set(pd.read_csv(tmp_path / "o.csv").vertex) == {"hub", "'=1+1", "'@a", *ids[2:]}
    run("closeness", path, "-o", tmp_path / "o.json")
    assert {row["vertex"] for row in json.loads((tmp_path / "o.json").read_text())} == {"hub", *ids}


def test_the_labels_of_a_plot_do_not_overlap(monkeypatch, tmp_path):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    plots.plot_ranking(None, tmp_path / "p.png", "roads", "closeness", [1, 2], np.linspace(0.048, 0.029, 3000))
    figures[0].draw_without_rendering()
    for axes in figures[0].axes:
        boxes = [label.get_window_extent() for label in axes.get_xticklabels()]
        assert all(left.x1 + 10 < right.x0 for left, right in itertools.pairwise(boxes))


@pytest.mark.parametrize(
    ("scores", "scale", "counted", "title"),
    [
        (1 / np.arange(1, 1001), "log", 1000, "All 1,000 vertices"),
        (1000 // np.arange(1, 1201), "log", 1000, "1,000 vertices; 200 more score 0"),
        (np.linspace(0.5, 0, 1000), "linear", 1000, "All 1,000 vertices"),
        (np.zeros(5), "linear", 5, "All 5 vertices"),
    ],
)
def test_only_a_heavy_tail_gets_a_log_scale(monkeypatch, tmp_path, scores, scale, counted, title):
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    plots.plot_ranking(None, tmp_path / "p.png", "web", "pagerank", [1, 2], scores)
    spread = figures[0].axes[1]
    assert (spread.get_xscale(), spread.get_yscale(), spread.get_title()) == (scale, scale, title)
    assert sum(bar.get_height() for bar in spread.patches) == counted


@pytest.mark.parametrize(("name", "start"), [("p.png", b"\x89PNG"), ("p.pdf", b"%PDF"), ("p.svg", b"<?xml")])
def test_plot(run, karate, tmp_path, name, start):
    run("closeness", karate, "--plot", tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["none.txt"], "none.txt: No such file"),
        (["."], "cannot tell which of bad.csv, g.csv"),
        (["bad.csv"], "bad.csv, line 3"),
        (["empty.txt"], "has no edges"),
        (["g.csv", "-o", "o.xlsx"], "must end in"),
        (["g.csv", "-o", "none/o.csv"], "folder does not exist"),
        (["g.csv", "-o", "g.csv"], "is the input"),
        (["g.csv", "--top", "0"], "--top"),
        (["g.csv", "--samples", "1", "--measure", "harmonic"], "--samples estimates closeness"),
        (["g.csv", "--device", "cuda"], "cuda13"),
        (["g.csv", "--memory-limit", "lots"], "memory_limit"),
        (["g.csv", "--workers", "1", "--scheduler", "tcp://127.0.0.1:1"], "not both"),
        ([], "Missing argument"),
    ],
)
def test_an_error_is_one_line(run, write, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "cupy", None)
    write("1,2\n", "g.csv"), write("1,2\n2,3\n4\n", "bad.csv"), write("", "empty.txt")
    status, out, err = run("closeness", *arguments)
    assert status != 0
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


@pytest.mark.parametrize("failure", [OSError("disk full"), KeyboardInterrupt()])
def test_a_failure_while_writing_leaves_old_files_as_they_were(run, karate, write, tmp_path, monkeypatch, failure):
    def fail(file, *_):
        file.write(b"half")
        raise failure

    monkeypatch.setattr(plots, "plot_ranking", fail)
    old = [write("old", "o.csv"), write("old", "o.png")]
    assert run("closeness", karate, "-o", old[0], "--plot", old[1])[0] != 0
    assert [path.read_text() for path in old] == ["old", "old"]
    assert set(tmp_path.iterdir()) == {karate, *old}


def test_a_replaced_file_keeps_its_permissions_and_links(run, karate, write, tmp_path):
    (private := write("old", "o.csv")).chmod(0o600)
    (tmp_path / "link.csv").symlink_to(private)
    run("closeness", karate, "-o", tmp_path / "link.csv")
    assert (private.stat().st_mode & 0o777, len(pd.read_csv(private))) == (0o600, 34)


@pytest.mark.parametrize(("threads", "is_swept"), [("2", False), ("1", True)])
def test_ctrl_c_stops_a_long_run(write, tmp_path, threads, is_swept):
    edges = grid_edges(200, 2000) if is_swept else np.random.default_rng(0).integers(300_000, size=(2, 600_000))
    np.savetxt(tmp_path / "edges.txt", edges.T, fmt="%d")  # many seconds of work
    old = write("old", "o.csv")
    code = "import logging, sys, coresift.cli as c; logging.basicConfig(level='INFO'); sys.exit(c.main())"
    options = ["closeness", tmp_path / "edges.txt", "-o", old, "--device", "cpu", "--threads", threads]
    with subprocess.Popen([sys.executable, "-c", code, *options], stderr=subprocess.PIPE, text=True) as process:
        try:
            assert not is_swept or "sweeping" in process.stderr.readline()
            assert any("running on cpu" in line for line in process.stderr)
            time.sleep(1)
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 130
        finally:
            process.kill()
        assert "Traceback" not in process.stderr.read()
    assert old.read_text() == "old"


def test_workers(run, karate):
    assert run("closeness", karate, "--workers", 1, "--device", "cpu")[:2] == run("closeness", karate)[:2]


def test_doctor_says_what_to_install(run, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    status, out, _ = run("doctor")
    assert status == 0
    assert run("doctor", "--require-gpu")[0] == 1
    assert re.search(rf"numpy +{np.__version__}.*cpu .*self-check passed.*pip install '.\[cuda13\]'", out, re.DOTALL)


def test_doctor_asks_for_nccl_where_several_gpus_lack_it(run, make_shim, monkeypatch, tmp_path):
    monkeypatch.setattr(sys.modules["coresift.cli.doctor"], "_check_families", lambda _: "not checked")
    for cards, folder, is_advised in [(2, None, True), (2, tmp_path, False), (1, None, False)]:
        make_shim(cards=cards, nccl_folder=folder)
        assert ("pip install nvidia-nccl" in run("doctor")[1]) == is_advised


def test_doctor_checks_each_gpu_and_fails_on_a_wrong_answer(run, make_shim, monkeypatch):
    make_shim(name="Shim at the doctor's")
    assert re.search(r"cuda:0 +Shim.*self-check passed", run("doctor")[1])
    monkeypatch.setattr("coresift.kernels.bfs.cuda.Searcher._search", lambda *_: 0)
    status, out, _ = run("doctor")
    assert status == 1
    assert re.search(r"cuda:0 .*FAILED: its bfs kernels differ from the CPU's in sums of hops", out)
