"""The NetworkX backend. Every ``import networkx`` loads this file, so it imports nothing."""

_LENGTHS = "Lengths are read as float64. A negative or NaN length is a ValueError."


def get_info() -> dict[str, object]:
    """Tell NetworkX which functions `interface` has, and what to add to their docstrings."""
    return {
        "backend_name": "coresift",
        "project": "coresift",
        "package": "coresift",
        "short_summary": "Runs on CPU cores, a GPU or a Dask cluster, as ``coresift.config`` says.",
        "functions": {
            "betweenness_centrality": {"additional_docs": "Lengths of 0 are left to NetworkX."},
            "closeness_centrality": {"additional_docs": _LENGTHS},
            "connected_components": {},
            "eccentricity": {"additional_docs": _LENGTHS},
            "edge_betweenness_centrality": {"additional_docs": "Lengths of 0 are left to NetworkX."},
            "harmonic_centrality": {"additional_docs": _LENGTHS},
            "number_connected_components": {},
            "number_weakly_connected_components": {},
            "pagerank": {"additional_docs": "Negative weights, and an alpha outside 0 to 1, are left to NetworkX."},
            "triangles": {},
            "weakly_connected_components": {},
        },
    }
