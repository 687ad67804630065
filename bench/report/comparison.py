"""Two runs side by side."""

from bench.report.run import table, text

SLOWER = 1.15  # and by more than the spread of the rounds
SHORTEST = 0.002  # seconds: a smaller difference is noise


def _times(run):
    """Return the least, the median and the most seconds of each of coresift's timings."""
    found = {
        (work, contender): (own["min"], own["median"], own["max"])
        for work, contenders in run.timings.items()
        for contender, own in contenders.items()
        if contender.startswith("coresift")
    }
    return found | {key: (own["value"],) * 3 for key, own in run.figures.items() if own["unit"] == "s"}


def slower(old, new):
    """Return each timing that got slower, with its old and new seconds."""
    before, after = _times(old), _times(new)
    return {
        key: (before[key][1], median)
        for key, (least, median, _) in after.items()
        if key in before and median > max(SLOWER * before[key][1], before[key][1] + SHORTEST) and least > before[key][2]
    }


def section(old, new):
    if differing := [name for name in ("size", "real data", "threads") if old.facts[name] != new.facts[name]]:
        raise ValueError(f"the two runs differ in {', '.join(differing)}, so their times cannot be compared")
    rows = [[*key, text(a, "s"), text(b, "s"), text(b / a, "×")] for key, (a, b) in slower(old, new).items()]
    summary = f"{len(rows)} of the {len(_times(old).keys() & _times(new).keys())} timings in both runs got slower."
    return summary + ("\n\n" + table(["work", "what", "before", "now", "slower"], rows, [2, 3, 4])) * bool(rows)
