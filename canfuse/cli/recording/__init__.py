"""The recording commands, and the processes that they start."""
