"""Reads the formats that state a graph's size and number its vertices from 1: METIS, Matrix Market, DIMACS and PACE.

A reader reads the header at once, and the rest a passage at a time. What only the end shows is refused there.
"""

from coresift.io.numbered.dimacs import DIMACS_PROBLEM, read_dimacs
from coresift.io.numbered.matrix_market import MATRIX_BANNER, Matrix, read_matrix, read_matrix_market
from coresift.io.numbered.metis import read_metis
from coresift.io.numbered.runs import Numbered

__all__ = ["DIMACS_PROBLEM", "MATRIX_BANNER", "READERS", "Matrix", "Numbered", "read_matrix"]

READERS = {"metis": read_metis, "mtx": read_matrix_market, "dimacs": read_dimacs}
