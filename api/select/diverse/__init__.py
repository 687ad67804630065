"""Picking rows that are far apart, by their least distance ("max_min") or by the sum of their distances ("max_sum")."""
