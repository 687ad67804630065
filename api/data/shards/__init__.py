"""Graphs and ratings on disk, in intervals of vertices (GraphChi: Kyrola, Blelloch and Guestrin, OSDI 2012)."""
