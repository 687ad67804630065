"""Cuts cities into territories with equal numbers of them: python examples/territories.py us_cities.csv [K]

The file is a CSV with the columns STATE_CODE, LATITUDE and LONGITUDE, the last two in degrees.

From the command line: coresift cluster us_cities.csv -k 12 --metric haversine -o territories.csv --plot map.png
"""

import csv
import sys
from collections import Counter
from pathlib import Path

import numpy as np

import coresift as cs

if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    k = int(sys.argv[2]) if len(sys.argv) > 2 else 12
    with Path(sys.argv[1]).open(newline="", encoding="utf-8-sig") as file:
        cities = list(csv.DictReader(file))
    places = np.array([(city["LATITUDE"], city["LONGITUDE"]) for city in cities], float)
    states = np.array([city["STATE_CODE"] for city in cities])

    model = cs.BalancedClustering(k, metric="haversine").fit(places)

    for territory, (latitude, longitude) in enumerate(model.cluster_centers_):
        counts = Counter(states[model.labels_ == territory].tolist())
        leading = ", ".join(state for state, _ in counts.most_common(3))
        print(f"{territory}: {counts.total():,} cities around ({latitude:.1f}, {longitude:.1f}), most in {leading}")
    print(f"A city is {np.sqrt(model.inertia_ / len(cities)):,.0f} km from its centre (root mean square).")
