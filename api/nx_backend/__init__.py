"""The NetworkX backend. Every ``import networkx`` loads this file, so it imports nothing."""

_LENGTHS = "Lengths are read as float64. A negative or NaN length is a ValueError."
_TREES = "Weights are read as float64. Every algorithm gives the tree that NetworkX's kruskal gives."


def get_info() -> dict[str, object]:
    """Tell NetworkX which functions `interface` has, and what to add to their docstrings."""
    return {
        "backend_name": "coresift",
        "project": "coresift",
        "package": "coresift",
        "short_summary": "Runs on CPU cores, a GPU or a Dask cluster, as ``coresift.config`` says.",
        "functions": {
            "asyn_lpa_communities": {
                "additional_docs": "Directed graphs are left to NetworkX. A seed gives other communities than there."
            },
            "betweenness_centrality": {"additional_docs": "Lengths of 0 are left to NetworkX."},
            "closeness_centrality": {"additional_docs": _LENGTHS},
            "connected_components": {},
            "core_number": {},
            "eccentricity": {"additional_docs": _LENGTHS},
            "edge_betweenness_centrality": {"additional_docs": "Lengths of 0 are left to NetworkX."},
            "harmonic_centrality": {"additional_docs": _LENGTHS},
            "maximum_spanning_tree": {"additional_docs": _TREES},
            "minimum_spanning_tree": {"additional_docs": _TREES},
            "number_connected_components": {},
            "number_strongly_connected_components": {},
            "number_weakly_connected_components": {},
            "pagerank": {"additional_docs": "Negative weights, and an alpha outside 0 to 1, are left to NetworkX."},
            "strongly_connected_components": {},
            "triangles": {},
            "weakly_connected_components": {},
        },
    }
