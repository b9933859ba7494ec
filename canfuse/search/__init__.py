"""Searching drives by a condition on signals and tags, and using the matches."""

from canfuse.search.actions import export_matches, label_matches
from canfuse.search.matching import search_drives

__all__ = ["export_matches", "label_matches", "search_drives"]
