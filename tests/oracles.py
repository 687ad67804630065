"""Plain NumPy versions of what the kernels compute. They share no code with the product."""

import numpy as np


def distances(n, source, target, directed, start):
    """Hops from `start` to every vertex, or -1."""
    if not directed:
        source, target = np.append(source, target), np.append(target, source)
    distance, level = np.full(n, -1), 0
    distance[start] = 0
    while True:
        found = target[(distance[source] == level) & (distance[target] < 0)]
        if not len(found):
            return distance
        level += 1
        distance[found] = level


def level_sums(n, source, target, directed, weight, starts, unit):
    sums, known = np.zeros((3, len(starts)), np.int64), {}
    for i, start in enumerate(starts):
        if start not in known:
            distance = distances(n, source, target, directed, start)
            d, w = distance[distance > 0], weight[distance > 0].astype(np.int64)
            known[start] = w.sum(), (w * d).sum(), (w * (unit // d)).sum()
        sums[:, i] = known[start]
    return sums
