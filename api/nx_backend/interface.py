"""What NetworkX calls. It takes any name here for the function of that name, so the module holds nothing else."""

from coresift.nx_backend.centrality import closeness_centrality, harmonic_centrality
from coresift.nx_backend.conversion import convert_from_nx, convert_to_nx
from coresift.nx_backend.passes import connected_components, number_connected_components, pagerank, triangles
from coresift.nx_backend.paths import betweenness_centrality, eccentricity, edge_betweenness_centrality
from coresift.nx_backend.structure import (
    asyn_lpa_communities,
    core_number,
    maximum_spanning_tree,
    minimum_spanning_tree,
    number_strongly_connected_components,
    strongly_connected_components,
)

weakly_connected_components = connected_components
number_weakly_connected_components = number_connected_components

__all__ = [
    "asyn_lpa_communities",
    "betweenness_centrality",
    "closeness_centrality",
    "connected_components",
    "convert_from_nx",
    "convert_to_nx",
    "core_number",
    "eccentricity",
    "edge_betweenness_centrality",
    "harmonic_centrality",
    "maximum_spanning_tree",
    "minimum_spanning_tree",
    "number_connected_components",
    "number_strongly_connected_components",
    "number_weakly_connected_components",
    "pagerank",
    "strongly_connected_components",
    "triangles",
    "weakly_connected_components",
]
