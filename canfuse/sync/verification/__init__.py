"""Verification of a clock mapping along the whole clip."""
