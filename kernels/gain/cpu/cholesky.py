"""For `LogDet`: how much of each candidate's variance the picks explain.

Forward substitution completes the candidates' rows of the Cholesky factor. Each lane of a vector has one candidate, so
a *team* of them shares every load of the picks' factor. An entry's sum runs in the order of the columns, so a row has
the same bits whatever its team, and whether it is made at once or a few entries at a time.
"""

import math
from typing import NamedTuple

import numpy as np

from coresift.kernels import vectors as v
from coresift.kernels.distance.cpu.exact import ScaledRows, distance
from coresift.kernels.gain import SLAB, KeptRows
from coresift.kernels.jit import Integer, kernel, step
from coresift.kernels.types import F64Array, I64Array
from coresift.kernels.vectors import SQUARE, Vector

LINES = (True,) * max(v.SINGLES // 32, 1)  # in a vector: four running sums then fill eight registers
TEAM = len(LINES) * v.DOUBLES
MIN_EXPONENT = -100.0  # a smaller kernel value changes no residual, and its products would underflow
LN2_HIGH = 0.693145751953125  # short enough that its multiples are exact
LN2_LOW = 1.4286068203094173e-06
TAYLOR = tuple(1 / math.factorial(power) for power in range(13, 0, -1))


class Team(NamedTuple):
    """Scratch for some candidates."""

    members: I64Array
    known: F64Array
    """How many entries of each one's row were kept."""
    entries: F64Array
    """``(columns, TEAM)``, in whole slabs."""
    square: F64Array


def new_team(columns: int) -> Team:
    entries, square = v.aligned((columns, TEAM), np.float64), v.aligned((SQUARE, SQUARE), np.float64)
    return Team(np.empty(TEAM, np.int64), np.empty(TEAM), entries, square)


@step
def _exp(x: Vector) -> Vector:
    """Return e to the power of numbers up to 0."""
    inside = v.minimum(v.maximum(x, MIN_EXPONENT), 0.0)
    twos = v.rounded(inside * (1 / math.log(2)))
    rest = inside - twos * LN2_HIGH - twos * LN2_LOW
    series = rest * 0.0
    for coefficient in TAYLOR:
        series = (series + coefficient) * rest
    return v.where(x < MIN_EXPONENT, 0.0, (series + 1.0) * v.power_of_two(twos))


@step
def _column(team: Team, column: Integer) -> Vector:
    return v.lines(team.entries, column * TEAM, LINES)


@step
def _kept_at(kept: KeptRows, candidate: Integer, column: Integer) -> Integer:
    return (column // SLAB * kept.entries.shape[1] + candidate) * SLAB + column % SLAB


@step
def _load_kept(kept: KeptRows, last: int, team: Team) -> None:
    for column in range(0, last, SQUARE):
        for top in range(0, TEAM, SQUARE):
            for i in range(SQUARE):
                at = _kept_at(kept, v.one(team.members, top + i), column)
                v.store(team.square, i * SQUARE, v.line(kept.entries, at))
                v.prefetch(kept.entries, _kept_at(kept, v.one(team.members, top + i), column + 4 * SQUARE))
            v.transpose(team.square, 0, SQUARE, team.entries, column * TEAM + top, TEAM)


@step
def _keep(team: Team, first: int, last: int, kept: KeptRows) -> None:
    for column in range(first - first % SQUARE, last, SQUARE):
        for top in range(0, TEAM, SQUARE):
            v.transpose(team.entries, column * TEAM + top, TEAM, team.square, 0, SQUARE)
            for i in range(SQUARE):
                v.store(
                    kept.entries, _kept_at(kept, v.one(team.members, top + i), column), v.line(team.square, i * SQUARE)
                )
    for member in team.members:
        kept.lengths[member] = last


@step
def _finish_entry(factor: F64Array, decay: float, top: int, column: int, total: Vector, team: Team) -> None:
    """Turn a column's distances into entries, given their sums up to `top`. Kept entries stay."""
    for earlier in range(top, column):
        total = v.add_product(total, _column(team, earlier), v.one(factor, column * len(factor) + earlier))
    given = _column(team, column)
    values = _exp(given * -decay) if decay else given
    entries = (values - total) * v.one(factor, column * len(factor) + column)
    v.store(team.entries, column * TEAM, v.where(column < v.lines(team.known, 0, LINES), given, entries))


@step
def _substitute(factor: F64Array, decay: float, first: int, last: int, team: Team) -> None:
    stride = len(factor)
    for top in range(first - first % 4, last, 4):
        s0 = s1 = s2 = s3 = v.lines(team.known, 0, LINES) * 0.0
        for column in range(top):
            entries, at = _column(team, column), top * stride + column
            s0 = v.add_product(s0, entries, v.one(factor, at))
            s1 = v.add_product(s1, entries, v.one(factor, at + stride))
            s2 = v.add_product(s2, entries, v.one(factor, at + 2 * stride))
            s3 = v.add_product(s3, entries, v.one(factor, at + 3 * stride))
        sums = s0, s1, s2, s3
        for column in range(max(top, first), min(top + 4, last)):
            _finish_entry(factor, decay, top, column, sums[column - top], team)


@step
def _squared_lengths(team: Team, size: int) -> Vector:
    even = odd = v.lines(team.known, 0, LINES) * 0.0
    for column in range(size):
        even, odd = odd, v.add_product(even, _column(team, column), _column(team, column))
    return even + odd


@kernel
def explained_variances(
    metric: int,
    points: ScaledRows,
    decay: float,
    picks: I64Array,
    factor: F64Array,
    kept: KeptRows,
    candidates: I64Array,
    team: Team,
    out: F64Array,
) -> None:
    """`Backend.explained_variances`. It is fastest if neighbouring candidates have kept about as many entries."""
    size, n_slabs = len(picks), len(kept.entries)
    for top in range(0, len(candidates), TEAM):
        least, most = size, 0
        for lane in range(TEAM):  # copies of the last candidate fill up its team
            member = team.members[lane] = candidates[min(top + lane, len(candidates) - 1)]
            known = v.one(kept.lengths, member) if n_slabs else 0
            team.known[lane], least, most = known, min(least, known), max(most, known)
        _load_kept(kept, most, team)
        for column in range(np.uint64(least), np.uint64(size)):
            pick = np.uint64(picks[column])
            for lane in range(np.uint64(TEAM)):
                if team.known[lane] <= column:
                    team.entries[column, lane] = distance(
                        metric, 0, points, pick, points, np.uint64(team.members[lane])
                    )
        _substitute(factor, decay, least, size, team)
        if n_slabs:
            _keep(team, least, min(size, n_slabs * SLAB), kept)
        v.store(team.known, 0, _squared_lengths(team, size))
        for lane in range(min(TEAM, len(candidates) - top)):
            out[top + lane] = team.known[lane]
