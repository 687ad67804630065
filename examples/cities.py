"""Picks spread-out cities by great-circle distance: python examples/cities.py [K]

For a table of your own: coresift diversify cities.csv -k 8 --metric haversine --plot map.png
"""

import sys

import coresift as cs

CITIES = {  # latitude and longitude, to a tenth of a degree
    "Anchorage": (61.2, -149.9),
    "Auckland": (-36.8, 174.8),
    "Beijing": (39.9, 116.4),
    "Bogotá": (4.7, -74.1),
    "Buenos Aires": (-34.6, -58.4),
    "Cairo": (30.0, 31.2),
    "Cape Town": (-33.9, 18.4),
    "Dakar": (14.7, -17.5),
    "Delhi": (28.6, 77.2),
    "Honolulu": (21.3, -157.9),
    "Jakarta": (-6.2, 106.8),
    "Lagos": (6.5, 3.4),
    "Lima": (-12.0, -77.0),
    "London": (51.5, -0.1),
    "Los Angeles": (34.1, -118.2),
    "Mexico City": (19.4, -99.1),
    "Moscow": (55.8, 37.6),
    "Nairobi": (-1.3, 36.8),
    "New York": (40.7, -74.0),
    "Perth": (-32.0, 115.9),
    "Reykjavík": (64.1, -21.9),
    "São Paulo": (-23.6, -46.6),
    "Sydney": (-33.9, 151.2),
    "Tokyo": (35.7, 139.7),
}

if __name__ == "__main__":
    k, names, places = int(sys.argv[1]) if len(sys.argv) > 1 else 8, list(CITIES), list(CITIES.values())
    for title, picks in [
        ("Farthest points", cs.farthest_points(places, k, "haversine", ids=names)),
        ("After search", cs.diversify(places, k, metric="haversine", ids=names)),
    ]:
        print(f"{title}, at least {picks.value:,.0f} km apart: {', '.join(picks.ids)}")
