"""One pass over rows in bounded memory: what all streams share, and `SelectionStream`."""
