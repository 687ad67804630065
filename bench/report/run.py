"""A run's results, and their text."""

import json
from pathlib import Path

from coresift.kernels.memory import size_text

NOT_MEASURED = "not measured"


class GpuRun:
    """The results of ``gpu_check.py``, if there are any. Asking for something that was not measured raises `KeyError`.

    A rehearsal has measured nothing.
    """

    def __init__(self, path):
        facts = json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
        self.facts = facts if facts.get("card") and not facts["rehearsal"] else {}
        self.card, self.stages = self.facts.get("card", {}).get("name", ""), self.facts.get("stages", {})
        self.figures = {(own["work"], own["name"]): own for stage in self.stages.values() for own in stage["figures"]}

    def __call__(self, work, name):
        return self.figures[work, name]["value"]

    def share_passed(self, names):
        return sum(self.stages[name]["passed"] for name in names) / len(names)


class Run:
    """Asking for something that the run did not measure raises `KeyError`. `gpu` is the gpu.json beside it."""

    def __init__(self, path):
        self.facts = json.loads(Path(path).read_text(encoding="utf-8"))
        self.gpu = GpuRun(Path(path).with_name("gpu.json"))
        self.figures = {(entry["work"], entry["name"]): entry for entry in self.facts["figures"]}
        self.timings = {}
        for entry in self.facts["timings"]:
            self.timings.setdefault(entry["work"], {})[entry["contender"]] = entry

    def __call__(self, work, name):
        return self.figures[work, name]["value"]

    def works(self, family):
        entries = self.facts["timings"] + self.facts["figures"]
        return list(dict.fromkeys(entry["work"] for entry in entries if entry["family"] == family))

    def has_peer(self, work):
        return not all(name.startswith("coresift") for name in self.timings[work])

    def fastest_peer(self, work, among=""):
        peers = [own for name, own in self.timings[work].items() if not name.startswith("coresift") and among in name]
        if not peers:
            raise KeyError(work)
        return min(peers, key=lambda own: own["median"])

    def ratio(self, work, contender="coresift", among=""):
        return self.fastest_peer(work, among)["median"] / self.timings[work][contender]["median"]


def json_text(facts):
    """An entry has a line of its own, so that two runs can be compared by eye."""
    return json.dumps(facts, ensure_ascii=False).replace("}, {", "},\n{") + "\n"


def number(value, digits=3):
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def text(value, unit=""):
    if unit == "s":
        return f"{number(value)} s" if value >= 1 else f"{number(value * 1000)} ms"
    if unit == "%":
        return (
            f"{100 * value:.{5 if 0.999 < value < 1 else 3 if abs(value) < 10 else 6}g}%" if abs(value) > 1e-9 else "0%"
        )
    if unit == "bytes":
        return size_text(value)
    return f"{number(value)}×" if unit == "×" else f"{value:.4g}" if abs(value) >= 1e9 else number(value, 4)


def shown(compute, unit=""):
    try:
        return text(compute(), unit)
    except KeyError:
        return NOT_MEASURED


def table(titles, rows, numeric=()):
    """Return Markdown. The `numeric` columns stand to the right."""
    rule = ["--:" if i in numeric else "---" for i in range(len(titles))]
    return "\n".join("| " + " | ".join(row) + " |" for row in [titles, rule, *rows]) if rows else "Not measured."
