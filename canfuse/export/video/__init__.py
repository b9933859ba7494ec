"""Exporting an MP4: a copy of the clips, or a rendering of what the player shows."""
