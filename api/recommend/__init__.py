"""Recommendations: ratings, the ALS models, and their scores on held-out ratings."""
