"""Rows that are far apart."""
