"""What NetworkX calls. It takes any name here for the function of that name, so the module holds nothing else."""

from coresift.nx_backend.centrality import closeness_centrality, harmonic_centrality
from coresift.nx_backend.conversion import convert_from_nx, convert_to_nx

__all__ = ["closeness_centrality", "convert_from_nx", "convert_to_nx", "harmonic_centrality"]
