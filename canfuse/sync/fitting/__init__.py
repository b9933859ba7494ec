"""Gauss-Newton refinement of the offset and drift of each clip."""
