"""Architectures of steering models."""
