"""Edges cut into intervals of vertices, with routing tables between them (Gonzalez et al., OSDI 2014).

An *interval* is a range of consecutive vertices. Its partition holds the edges into them, sorted by source. It sees the
sources through its *mirror*: the ascending list of those that its edges use. Since the sources lie in intervals too, a
mirror is the messages from those intervals, one after the other. A partition that does not fit in memory is streamed
through it in blocks.

`edges` reads a graph's edges, `masks` some of them, `parts` partitions a graph, and `shuffled` does so on the workers.
`rows` partitions ratings, and `streaming` sizes and prefetches what is streamed.
"""
