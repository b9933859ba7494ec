"""Temporal alignment of video and log: coarse search, Gauss-Newton fit and verification."""
