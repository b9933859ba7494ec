"""The coarse search for the offset between video and log."""
