"""Builds a `Hierarchy`: `dissection` orders the vertices, `contraction` adds shortcuts, and `customization` lengths."""
