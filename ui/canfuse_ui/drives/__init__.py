"""The Library page: the drives and their import."""
