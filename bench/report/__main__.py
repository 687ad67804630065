"""Write a report beside a run's JSON: python -m bench.report RUN.json [--against OLD.json] [--publish]"""

import argparse
import os
import re
import sys
from pathlib import Path

from bench.report import comparison, page, plots
from bench.report.run import Run

ROOT = Path(__file__).resolve().parents[2]
HEADLINES = re.compile(r"\| work \| coresift \| fastest peer \| ratio \|\n(\|.*\n)+")


def publish(path):
    """Make a run the manual's: its JSON, its page, its pictures and the README's table."""
    run, docs, readme = Run(path), ROOT / "docs", ROOT / "README.md"
    front = HEADLINES.sub(lambda _: page.headlines(run) + "\n", readme.read_text(encoding="utf-8"))
    plots.draw(run, docs / "figures")
    (docs / "figures" / "run.json").write_bytes(path.read_bytes())
    (docs / "figures.md").write_text(page.page(run, "benchmarks.md"), encoding="utf-8")
    readme.write_text(front, encoding="utf-8")


def main(arguments=None):
    """The status is 1 if something got slower."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path)
    parser.add_argument("--against", type=Path, help="an earlier run, to flag what got slower")
    parser.add_argument("--publish", action="store_true", help="also replace the figures of the manual")
    options = parser.parse_args(arguments)
    run, report, old = Run(options.run), options.run.with_suffix(".md"), options.against and Run(options.against)
    if options.publish and not (run.facts["size"] == "full" and run.facts["real data"]):
        parser.error("only a full run on the real data can be published")
    try:
        changes = f"\n## Against {options.against.name}\n\n{comparison.section(old, run)}\n" if old else ""
    except ValueError as error:
        parser.error(str(error))
    plots.draw(run, report.parent / "figures")
    method = os.path.relpath(ROOT / "docs" / "benchmarks.md", report.parent)
    report.write_text(page.page(run, method) + changes, encoding="utf-8")
    if options.publish:
        publish(options.run)
    print(f"{changes}report: {report}")
    return int(bool(old and comparison.slower(old, run)))


if __name__ == "__main__":
    sys.exit(main())
