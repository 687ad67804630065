"""Nearest neighbours and duplicates, and the Lloyd loop that their cells and `KMeans` share."""
