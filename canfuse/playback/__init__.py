"""Playback and review state and frame rendering, independent of Qt."""
