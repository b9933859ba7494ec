"""Splitting messages into fields, from the statistics of their bits alone."""
