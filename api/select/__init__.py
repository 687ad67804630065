"""Submodular selection."""
