"""Metrics, text tables and HTML reports."""
