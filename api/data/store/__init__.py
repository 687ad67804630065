"""A graph database in a folder: a log-structured merge tree of edges (GraphChi-DB: Kyrola and Guestrin, 2014).

A write is a *batch*. It goes to the log, and then to the *buffer* in memory. A full buffer is sorted into a *run*,
whose files never change, and runs are merged in the background. A newer run hides what older ones say of the same edge.
``docs/store-format.md`` describes the files.

- The parts: `vertices`, `edge_types`, `properties`, `batches`, `runs`, `stack` (runs read as one), `catalog` (SQLite)
  and `clock`.
- The tree: `tree` for every reader, and `writer` and `merging` for the one writer.
- For users: `database` (`GraphStore`), `edits`, `reading`, `search`, `listing`, `snapshots` and `changes`.
"""
