"""The script for a real card is run here as far as it can be."""

import os
import subprocess
import sys

from bench import gpu_check, gpu_closeness, gpu_cluster, gpu_edges, gpu_recommend, gpu_selection


def test_timings_run_and_verify_on_the_shim(shim, capsys, monkeypatch):
    monkeypatch.setattr(gpu_closeness, "COPIES", 1)
    gpu_closeness.report(None, scale=0.003, rounds=1)
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()[3:]] == ["social"] * 2 + ["web"] * 2 + [
        "roads"
    ] * 2
    gpu_closeness.lengths_and_updates(scale=0.001, rounds=0)
    assert min(shim.launches["expand"], shim.launches["relax"]) > 0


def test_selection_timings_run_and_verify_on_the_shim(shim, capsys):
    gpu_selection.report(None, 1e12, scale=0.0002, rounds=0)
    assert [line.split(",")[0] for line in capsys.readouterr().out.splitlines()] == [
        "all gains",
        *["greedy"] * 3,
        "sample",
    ]
    gpu_selection.diversity(scale=0.0002, rounds=0)
    assert capsys.readouterr().out.count("data on the card") == 3
    assert min(shim.launches["screen"], shim.launches["steps"]) > 0


def test_recommendation_timings_run_and_verify_on_the_shim(shim, capsys):
    gpu_recommend.report(shape=(12, 30, 60), factors=8, iterations=2)
    assert [line.split(",")[0] for line in capsys.readouterr().out.splitlines()][:3] == [
        "implicit",
        "top 10",
        "explicit",
    ]
    assert min(shim.launches["warp_rows"], shim.launches["cholesky"], shim.launches["mark"]) > 0


def test_cluster_timings_run_and_verify_on_the_shim(shim, capsys):
    gpu_cluster.report(200, 9, 4, steps=2, rounds=0)
    assert [line.split(",")[0] for line in capsys.readouterr().out.splitlines()] == ["k-means", "equal sizes"]
    assert min(shim.launches["assign"], shim.launches["find_arcs"]) > 0


def test_edge_timings_run_and_verify_on_the_shim(shim, capsys):
    gpu_edges.report(scale=0, rounds=0)
    assert len(capsys.readouterr().out.splitlines()) == 5
    assert min(shim.launches[name] for name in ("flow", "unite", "close_triangles", "advance", "match_rows")) > 0


def test_it_runs_from_a_bare_checkout_and_fails_without_a_gpu():
    command = [sys.executable, gpu_check.__file__, "doctor", "dask-cuda"]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert [line.split()[-1] for line in done.stdout.splitlines()[-2:]] == ["passed", "FAILED"]
    assert "no GPU is usable" in done.stdout
    assert done.returncode == 1


def test_the_stages_are_cut_off_within_eight_minutes():
    assert sum(seconds for seconds, _ in gpu_check.stages(None).values()) < 8 * 60
    assert gpu_check.run([sys.executable, "-c", "import time; time.sleep(60)"], 0.1, None) == "FAILED: out of time"
