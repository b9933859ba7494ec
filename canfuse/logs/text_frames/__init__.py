"""The reader of text frame logs in any dialect, which it infers from the lines."""
