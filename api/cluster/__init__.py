"""Clusters: k-means, and clusters of bounded size or load."""
