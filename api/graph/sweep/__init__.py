"""Asynchronous vertex programs, in memory or by parallel sliding windows (Kyrola, Blelloch and Guestrin, OSDI 2012).

`call` checks the user's arguments, and `passes` has the loop. A program never touches the stored graph: `working_copy`
has the edges in memory, and `windows` on disk. `changes` adds and removes edges between passes, and `checkpoint` saves
the last whole one.
"""
