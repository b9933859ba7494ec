"""Frames, windows and samples for steering models."""
