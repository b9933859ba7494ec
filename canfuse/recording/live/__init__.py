"""Decoding frames during a recording, for display and live models."""
