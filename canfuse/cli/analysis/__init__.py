"""Commands that derive alignments and signals from the logs and the video."""
