"""Write a report beside a run's JSON: python -m bench.report RUN.json [--against OLD.json] [--publish | --add]"""

import argparse
import json
import os
import re
import sys
from pathlib import Path

from bench.report import comparison, headlines, page, plots
from bench.report.run import GpuRun, Run, json_text

ROOT = Path(__file__).resolve().parents[2]
HEADLINES = re.compile(r"\| work \| coresift \| fastest peer \| ratio \|\n(\|.*\n)+")


def added(published, part):
    """Return the published facts with the works of a partial run in the place of their own."""
    works = list(dict.fromkeys(entry["work"] for kind in ("timings", "figures") for entry in part[kind]))
    entries = {
        kind: [entry for entry in published[kind] if entry["work"] not in works] + part[kind]
        for kind in ("timings", "figures")
    }
    others = [own | {"works": [w for w in own["works"] if w not in works]} for own in published.get("later", [])]
    note = {"cpu": part["machine"]["cpu"], "version": part["machine"]["versions"]["coresift"], "works": works}
    return published | entries | {"later": [own for own in [*others, note] if own["works"]]}


def joined(published, new):
    """Return the results of a check on a GPU, with the published stages of the same source on the same kind of card."""
    same = all(published.get(name) == new[name] for name in ("source", "card"))
    return new | {"stages": published["stages"] | new["stages"]} if same else new


def publish(path, partial=False):
    """Make a run the manual's: its JSON, its page, its pictures and the README's table."""
    folder, readme = ROOT / "docs" / "figures", ROOT / "README.md"
    if path.name != "gpu.json":
        facts = Run(path).facts
        facts = added(Run(folder / "run.json").facts, facts) if partial else facts
        (folder / "run.json").write_text(json_text(facts), encoding="utf-8")
    if (new := GpuRun(path.with_name("gpu.json"))).stages:
        facts = joined(GpuRun(folder / "gpu.json").facts, new.facts)
        (folder / "gpu.json").write_text(json.dumps(facts, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    run = Run(folder / "run.json")
    plots.draw(run, folder)
    (ROOT / "docs" / "figures.md").write_text(page.page(run, "benchmarks.md"), encoding="utf-8")
    front = HEADLINES.sub(lambda _: headlines.front_table(run) + "\n", readme.read_text(encoding="utf-8"))
    readme.write_text(front, encoding="utf-8")


def main(arguments=None):
    """The status is 1 if something got slower."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--against", type=Path, help="an earlier run, to flag what got slower")
    parser.add_argument("--publish", action="store_true", help="also replace the figures of the manual")
    parser.add_argument("--add", action="store_true", help="also replace those of them that this run measured")
    options = parser.parse_args(arguments)
    if options.run.name == "gpu.json":
        if not (options.publish and GpuRun(options.run).stages):
            parser.error("gpu.json is read with the run beside it. Alone, it needs --publish and results from a card")
        publish(options.run)
        return 0
    run, report, old = Run(options.run), options.run.with_suffix(".md"), options.against and Run(options.against)
    if (options.publish or options.add) and not (run.facts["size"] == "full" and run.facts["real data"]):
        parser.error("only a full run on the real data can be published")
    try:
        changes = f"\n## Against {options.against.name}\n\n{comparison.section(old, run)}\n" if old else ""
    except ValueError as error:
        parser.error(str(error))
    plots.draw(run, report.parent / "figures")
    method = os.path.relpath(ROOT / "docs" / "benchmarks.md", report.parent)
    report.write_text(page.report(run, method) + changes, encoding="utf-8")
    if options.publish or options.add:
        publish(options.run, options.add)
    print(f"{changes}report: {report}")
    return int(bool(old and comparison.slower(old, run)))


if __name__ == "__main__":
    sys.exit(main())
