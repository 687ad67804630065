"""Nearest centres, and the Lloyd loop that finds them."""
