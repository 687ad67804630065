"""Closeness that stays exact while edges come and go."""
