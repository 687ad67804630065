"""Graphs, and the measures on them."""
