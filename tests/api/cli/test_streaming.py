"""The commands on rows that come through a pipe or do not fit in memory."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import coresift as cs

N = 3000
RNG = np.random.default_rng(0)
ROWS = (RNG.normal(size=(N, 2)) + np.sort(RNG.choice(3, N, p=[0.6, 0.3, 0.1]))[:, None] * 9).round(3)
FRAME = pd.DataFrame({"name": [f"n{i}" for i in range(N)], "x": ROWS[:, 0], "y": ROWS[:, 1]})
SETS = [RNG.choice(400, RNG.integers(1, 12), replace=False).tolist() for _ in range(N)]


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("select.streams.selection", "select.diverse.stream", "cluster.stream"):
        monkeypatch.setattr(f"coresift.{module}.MIN_SLICE", 1)
        monkeypatch.setattr(f"coresift.{module}.MIN_KEPT", 40)
    monkeypatch.setattr("coresift.io.text.BLOCK_BYTES", 5000)
    monkeypatch.setattr("coresift.io.streamed_dataset.MAPPED_BYTES", 5000)
    FRAME.to_csv("rows.csv", index=False)


def write(form):
    """Save the rows in another form, and return the file's name."""
    if form == "npy":
        np.save("rows.npy", ROWS)
    elif form == "parquet":
        FRAME.to_parquet("rows.parquet", row_group_size=700)
    elif form == "embedded.csv":
        FRAME[["name"]].assign(vector=list(map(json.dumps, ROWS.tolist()))).to_csv(f"rows.{form}", index=False)
    return f"rows.{form}"


@pytest.mark.parametrize("form", ["csv", "npy", "parquet", "embedded.csv"])
@pytest.mark.parametrize(("command", "stream"), [("select", cs.SelectionStream), ("diversify", cs.CoresetStream)])
def test_the_picks_are_the_streams_and_keep_their_columns(run, form, command, stream):
    status, _, notes = run(command, write(form), "-k", 4, "--method", "stream", "-o", "picks.csv")
    assert status == 0
    assert "3,000 rows, 2 columns" in notes
    picks, expected = pd.read_csv("picks.csv"), stream(4).update(ROWS).result().indices
    assert picks["row"].tolist() == expected.tolist()
    if form == "npy":
        np.testing.assert_array_equal(picks[["0", "1"]], ROWS[expected])
    else:
        assert picks["name"].tolist() == FRAME["name"][expected].tolist()


@pytest.mark.parametrize("form", ["lines", "column"])
def test_sets_keep_their_items_from_block_to_block(run, tmp_path, form):
    lines = [" ".join(map(str, items)) for items in SETS]
    (tmp_path / "sets.txt").write_text("\n".join(lines))
    pd.DataFrame({"name": FRAME["name"], "tags": lines}).to_csv("sets.csv", index=False)
    source = ["sets.txt"] if form == "lines" else ["sets.csv", "--columns", "tags"]
    assert run("select", *source, "-k", 5, "--objective", "coverage", "--method", "stream", "-o", "picks.csv")[0] == 0
    picks = pd.read_csv("picks.csv")
    assert picks["row"].tolist() == cs.SelectionStream(5, "coverage").update(SETS).result().indices.tolist()
    assert picks.iloc[:, -1].tolist() == [lines[row] for row in picks["row"]]


@pytest.mark.parametrize("objective", ["kmeans", "kmedian"])
@pytest.mark.parametrize("suffix", ["csv", "json", "parquet"])
def test_every_row_gets_a_cluster_within_the_bounds(run, objective, suffix):
    codes = [*map(str, range(N - 2)), "1.5", "A7"]
    FRAME.assign(code=codes, part=[*range(N - 1), 0.5]).to_csv("rows.csv", index=False, float_format="%.10g")
    options = "--objective", objective, "--id", "name", "--columns", "x,y", "-k", 3
    assert run("cluster", "rows.csv", *options, "--method", "stream", "-o", f"out.{suffix}")[0] == 0
    out = getattr(pd, f"read_{suffix}")(f"out.{suffix}")
    assert out["name"].tolist() == FRAME["name"].tolist()
    assert (out["code"].tolist(), out["part"].iloc[-1]) == (codes, 0.5)
    assert out["cluster"].value_counts().tolist() == [1000] * 3

    def spread(labels):
        return FRAME[["x", "y"]].groupby(np.asarray(labels)).var().to_numpy().sum()

    assert spread(out["cluster"]) < 1.1 * spread(cs.BalancedClustering(3, objective).fit_predict(ROWS))
    if objective == "kmedian":
        assert out.groupby("cluster")["medoid"].nunique().tolist() == [1] * 3
        assert set(out["medoid"]) <= set(FRAME["name"])


def test_unbalanced_clusters_report_their_sizes_without_a_second_pass(run):
    _, table, _ = run("cluster", "rows.csv", "-k", 3, "--unbalanced", "--method", "stream")
    sizes = sorted(int(line.split()[1]) for line in table.splitlines()[1:])
    assert sizes == sorted(np.bincount((ROWS.sum(axis=1) / 18).round().astype(int)))


def test_rows_that_do_not_fit_are_streamed_and_the_command_says_so(run):
    FRAME.assign(text="words " * 500).to_csv("long.csv", index=False)
    status, _, notes = run("diversify", "long.csv", "-k", 3, "--memory-limit", "12MB")
    assert (status, "took --method stream" in notes) == (0, True)
    status, _, notes = run("diversify", "long.csv", "-k", 3, "--memory-limit", "12MB", "--selected", 0)
    assert (status, "without --selected, the rows could be streamed" in notes) == (1, True)
    assert run("diversify", "long.csv", "-k", 3, "--memory-limit", "12MB", "--method", "direct")[0] == 1


def test_standard_input_is_streamed_unless_an_option_needs_all_rows():
    code = "import sys; from coresift.cli import main; sys.exit(main())"
    for options, is_streamed in [([], True), (["--counts"], False)]:
        command = [sys.executable, "-c", code, "select", "-", "-k", "3", "-o", "picks.csv", *options]
        notes = subprocess.run(command, input=FRAME.to_csv(index=False), text=True, capture_output=True, check=True)
        assert ("took --method stream" in notes.stderr) == is_streamed
        assert pd.read_csv("picks.csv")["row"].tolist() == cs.maximize(cs.FacilityLocation(ROWS), 3).indices.tolist()


@pytest.mark.parametrize(
    ("form", "cell", "options", "message"),
    [
        ("csv", "n2500,1,oops", [], "line 2502: column 'y': expected a finite number"),
        ("csv", "n2500,0,0", ["--metric", "cosine"], "line 2502"),
        ("embedded.csv", 'n2500,"[1, 2, 3]"', [], "line 2502"),
        ("embedded.csv", 'n2500,"[1, 2"', [], "line 2502"),
        ("csv", "n2500,1,1", ["--fill"], "--fill needs all rows at once"),
    ],
)
def test_a_fault_far_down_names_its_line(run, tmp_path, form, cell, options, message):
    path = tmp_path / write(form)
    lines = path.read_text().splitlines()
    path.write_text("\n".join([*lines[:2501], cell, *lines[2502:]]))
    status, _, notes = run("select", path, "-k", 3, "--method", "stream", *options)
    assert status == 1
    assert message in notes


@pytest.mark.parametrize("command", ["select", "cluster"])
def test_a_mapped_file_is_streamed_if_the_work_on_it_does_not_fit(run, monkeypatch, command):
    monkeypatch.setattr("coresift.io.streamed_dataset.MAPPED_BYTES", 2**18)
    monkeypatch.setattr("coresift.select.streams.selection.MIN_SLICE", 4000)
    monkeypatch.setattr("coresift.cluster.stream.MIN_SLICE", 4000)
    np.save("many.npy", np.tile(ROWS, (20, 1)))
    status, _, notes = run(command, "many.npy", "-k", 3, "--memory-limit", "8MB")
    assert (status, "took --method stream" in notes, "60,000 rows" in notes) == (0, True, True)
