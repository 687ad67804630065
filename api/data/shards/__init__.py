"""Graphs and ratings on disk, in intervals of vertices (GraphChi: Kyrola, Blelloch and Guestrin, OSDI 2012).

A *shard* holds the edges of one interval. A folder has a file for each column, with its shards one after the other, and
a manifest with their checksums.

- To read: `column` (one file), `folder` (the manifest), `graph` and `ratings`.
- To number ids that do not fit in memory: `spill`, `integers` and `numbering`.
- To write: `sorting` (an external sort), `layout` (the files), `on_workers` (the same on a cluster), `draft`
  and `locks` (all or nothing).
"""
