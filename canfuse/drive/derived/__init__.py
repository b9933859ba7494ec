"""Signals that canfuse computes: stored estimates, and formulas."""
