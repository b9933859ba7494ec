"""Camera sources, the video writer and the live preview."""
