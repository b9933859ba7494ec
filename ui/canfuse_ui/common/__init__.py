"""Widgets, plots and background jobs that several pages use."""
