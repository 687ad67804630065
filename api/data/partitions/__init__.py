"""Edges in intervals of vertices, with routing tables (Gonzalez et al., OSDI 2014).

An interval holds the edges into its vertices, sorted by source. It sees the sources through its *mirror*: the ascending
list of those that its edges use. Since the sources lie in intervals too, a mirror is the messages from those intervals,
one after the other. An interval that does not fit in memory passes through it in blocks.
"""
