"""The benchmarks' report, on the published run."""

import json
from pathlib import Path

import pytest

from bench.report import comparison, headlines, page, scaling, targets
from bench.report.__main__ import added, joined, main
from bench.report.run import Run

ROOT = Path(__file__).parent.parent
PUBLISHED = ROOT / "docs" / "figures" / "run.json"


@pytest.fixture
def changed(tmp_path):
    """Returns a function that writes the published run after a change to its JSON."""

    def changed(change):
        change(facts := json.loads(PUBLISHED.read_text(encoding="utf-8")))
        (tmp_path / "run.json").write_text(json.dumps(facts))
        return tmp_path / "run.json"

    return changed


def test_the_manual_s_figures_are_those_of_the_published_run():
    assert (ROOT / "docs" / "figures.md").read_text(encoding="utf-8") == page.page(Run(PUBLISHED), "benchmarks.md")
    assert headlines.front_table(Run(PUBLISHED)) in (ROOT / "README.md").read_text(encoding="utf-8")


def test_the_published_run_has_a_figure_for_every_target():
    assert [target.work for target, value, _ in targets.verdicts(Run(PUBLISHED)) if value is None] == []


def slow_down(facts):
    for entry in facts["timings"]:
        if (entry["work"], entry["contender"]) == ("email-Enron", "coresift"):
            entry.update({name: 100 * entry[name] for name in ("min", "median", "max")})


def test_the_targets_are_in_the_report_and_not_in_the_manual():
    assert "## Targets" in page.report(Run(PUBLISHED), "")
    assert "## Targets" not in page.page(Run(PUBLISHED), "")


@pytest.mark.parametrize(
    ("figure", "last_row"),
    [
        (
            "exact, against fpsample",
            "| **our worst:** uniform rows, generated data | 2 s | 2 ms, fpsample (one thread) | 0.001× |",
        ),
        ("against faiss", "| **our worst:** uniform rows, generated data |  | faiss | 0.001× |"),
    ],
)
def test_the_readme_s_table_ends_with_the_worst_ratio_of_the_run(changed, figure, last_row):
    figures = [(figure, 0.001, "×"), ("exact, time", 2, "s"), ("peak, against that", 0.0001, "×")]
    entries = [{"family": "diverse", "work": "uniform rows", "name": n, "value": v, "unit": u} for n, v, u in figures]
    run = Run(changed(lambda facts: facts["figures"].extend(entries)))
    assert headlines.front_table(run).splitlines()[-1] == last_row


def test_what_got_slower_is_flagged_and_misses_its_target(changed, capsys):
    path = changed(slow_down)
    assert main([str(path), "--against", str(PUBLISHED)]) == 1
    assert list(comparison.slower(Run(PUBLISHED), Run(path))) == [("email-Enron", "coresift")]
    assert not comparison.slower(Run(path), Run(PUBLISHED))
    assert "| 100× |" in capsys.readouterr().out
    assert "**missed**" in next(
        line for line in path.with_suffix(".md").read_text("utf-8").splitlines() if "at least 60×" in line
    )
    assert len(list(path.parent.glob("figures/*.svg"))) == 3


def test_what_was_not_measured_has_no_number(changed):
    run = Run(changed(lambda facts: facts.update(figures=[], timings=facts["timings"][:20])))
    rows = [line for line in page.report(run, "").splitlines() if "H100" in line or "2 workers against" in line]
    assert len(rows) == len(targets.ON_AN_H100) + 13
    assert all("not measured" in row for row in rows)


def test_runs_of_different_sizes_are_neither_compared_nor_published(changed):
    path = changed(lambda facts: facts.update(size="quick"))
    for options in (["--against", str(PUBLISHED)], ["--publish"]):
        with pytest.raises(SystemExit):
            main([str(path), *options])


def test_the_model_is_amdahl_s_law_where_nothing_else_costs():
    """A tenth of the job is the client's, and the rest is the workers' hosts'."""

    def run(work, name):
        size = 1 if "a share" in name else 2
        seconds = 10 * size if "1 worker" in name else 5.5 * size
        figures = {"time": seconds, "workers' processor time": 9 * size}
        figures |= dict.fromkeys(["client's processor time", "caller's processor time"], size)
        return size if name.startswith("size") else figures.get(name.partition(": ")[2], 0)

    assert scaling.modelled(run, "k-means", 8) == (pytest.approx(1 / (0.1 + 0.9 / 8)), "the client")


@pytest.mark.parametrize(
    ("card", "rehearsal", "shown"),
    [
        ("NVIDIA H100", False, "61 ms | **missed**"),
        ("NVIDIA T4", False, "not measured"),
        ("NVIDIA H100", True, "not measured"),
    ],
)
def test_only_an_h100_s_figures_meet_its_targets(changed, card, rehearsal, shown):
    path = changed(lambda facts: None)
    figures = [{"work": "closeness, web-NotreDame", "name": "whole call", "value": 0.061, "unit": "s"}]
    stages = {"first": {"passed": True, "figures": figures}, "repeat": {"passed": False, "figures": []}}
    results = {"card": {"name": card}, "rehearsal": rehearsal, "date": "2027-01-01", "stages": stages}
    path.with_name("gpu.json").write_text(json.dumps(results))
    written = page.report(Run(path), "")
    assert f"| on an H100: closeness, web-NotreDame: whole call | at most 50 ms | {shown} |" in written
    assert ("| repeat | **failed** |" in written) == (not rehearsal)


def test_a_partial_run_replaces_its_own_works_and_says_so():
    published = Run(PUBLISHED).facts
    entry = {"family": "closeness", "work": "email-Enron", "contender": "coresift", "median": 9.0}
    machine = {"cpu": "another CPU", "versions": {"coresift": "9.9"}}
    facts = added(published, {"timings": [entry], "figures": [], "machine": machine})
    assert [own for own in facts["timings"] if own["work"] == "email-Enron"] == [entry]
    assert facts["figures"] == [own for own in published["figures"] if own["work"] != "email-Enron"]
    assert facts["later"][-1] == {"cpu": "another CPU", "version": "9.9", "works": ["email-Enron"]}


def test_stages_from_several_runs_on_a_gpu_join_unless_the_source_changed():
    old = {"source": "a", "card": {"name": "H100"}, "stages": {"first": 1, "api": 1}}
    assert joined(old, old | {"stages": {"api": 2}})["stages"] == {"first": 1, "api": 2}
    assert joined(old, old | {"stages": {"api": 2}, "source": "b"})["stages"] == {"api": 2}
