"""The README's table: some usual jobs, between the best and the worst ratio of the whole run."""

import re
from typing import NamedTuple

from bench.report.run import table, text

TITLES = ["work", "coresift", "fastest peer", "ratio"]
USUAL = [
    ("email-Enron", "coresift"),
    ("NY roads", "coresift"),
    ("equal sizes, letter", "coresift"),
    ("farthest points, clustered, 100,000 × 128", "coresift"),
    ("facility location, sqeuclidean", "coresift"),
    ("coverage, k = 1000", "coresift, from Python sets"),  # which is what submodlib starts from
    ("fit, generated-20m, 64 factors", "coresift"),
    ("PageRank, web-NotreDame, directed", "coresift"),
]
DESCRIPTIONS = {
    "web-NotreDame": "exact closeness, web-NotreDame (325,729 vertices)",
    "email-Enron": "exact closeness, email-Enron (36,692 vertices)",
    "NY roads": "exact closeness, NY roads (264,346 vertices)",
    "closeness, all of NY with integer lengths": "exact closeness, NY roads with generated lengths",
    "equal sizes, letter": "25 clusters of equal size, letter (20,000 × 16)",
    "farthest points, clustered, 100,000 × 128": "500 farthest points, 100,000 × 128",
    "facility location, sqeuclidean": "500 picks by facility location, letter",
    "coverage, k = 1000": "1,000 picks by coverage, retail (88,162 Python sets)",
    "fit, generated-20m, 64 factors": "implicit ALS, 20 million ratings, 64 factors",
    "PageRank, web-NotreDame, directed": "PageRank, web-NotreDame (1.5 million links)",
    "maximize, GraphCut, usual on AVX2": "10 picks by graph cut from a given matrix, on AVX2",
}
GENERATED = re.compile(
    r"generated|clustered|Gaussian|uniform|like embeddings|birch1|^duplicates|^rerank|, (usual|large|usual on AVX2)$"
)
LEFT_OUT = re.compile(r", tiny$|^PublicPrivate")  # fixed costs, and queries on an index that is built beforehand
ONE_THREAD = re.compile(r"fpsample|submodlib|RDKit|Surprise|myfm|networkx", re.IGNORECASE)
AGAINST = re.compile(r"(?P<variant>(?!peak)[^:]*, |)against (?P<peer>.+)")  # the name of a figure that is a speed-up


class Race(NamedTuple):
    """One of our calls against the fastest peer. `seconds` is None if only the ratio was recorded."""

    work: str
    seconds: float | None
    peer: str
    ratio: float
    extrapolated: bool = False

    def title(self):
        return DESCRIPTIONS.get(self.work, self.work) + ", generated data" * bool(GENERATED.search(self.work))

    def peer_text(self):
        time = "" if self.seconds is None else f"{text(self.seconds * self.ratio, 's')}, "
        notes = " (extrapolated)" * self.extrapolated + " (one thread)" * bool(ONE_THREAD.match(self.peer))
        return time + self.peer + notes


def timed_race(run, work, contender):
    peer, seconds = run.fastest_peer(work), run.timings[work][contender]["median"]
    return Race(work, seconds, peer["contender"], run.ratio(work, contender), peer["extrapolated"])


def _default_races(run):
    return [
        timed_race(run, work, "coresift")
        for work, own in run.timings.items()
        if "coresift" in own and run.has_peer(work)
    ]


def _figure_races(run):
    """Yield the comparisons that a benchmark timed by itself, and recorded as ratios."""
    for (work, name), figure in run.figures.items():
        if figure["unit"] == "×" and not LEFT_OUT.search(work) and (match := AGAINST.fullmatch(name)):
            seconds = run.figures.get((work, f"{match['variant']}time"), {}).get("value")
            yield Race(work, seconds, match["peer"], figure["value"])


def _front_races(run):
    """Return the usual jobs and the two extremes, best first."""
    every = sorted([*_default_races(run), *_figure_races(run)], key=lambda race: race.ratio)
    races = {every[0], every[-1], *(timed_race(run, work, contender) for work, contender in USUAL)}
    return sorted(races, key=lambda race: -race.ratio)


def ratios(run):
    """Return the ratios of the README's table or, if the run lacks some of its jobs, of all that were timed."""
    try:
        return {race.title(): race.ratio for race in _front_races(run)}
    except (KeyError, IndexError):
        return {race.work: race.ratio for race in _default_races(run)}


def front_table(run):
    rows = [
        [race.title(), "" if race.seconds is None else text(race.seconds, "s"), race.peer_text(), text(race.ratio, "×")]
        for race in _front_races(run)
    ]
    rows[0][0] = f"**our best:** {rows[0][0]}"
    rows[-1][0] = f"**our worst:** {rows[-1][0]}"
    return table(TITLES, rows, [1, 3])
