"""Serial steps that prepare a graph for either twin."""
