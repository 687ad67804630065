"""Steps on the host that prepare a graph for either twin."""
