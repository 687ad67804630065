"""Steps that run on the host, whichever device made the matrix."""
