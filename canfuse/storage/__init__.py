"""Atomic writes, versioned JSON documents, the home directory and the content-keyed cache."""
