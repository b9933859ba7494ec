"""The DBCs and vehicle profiles that ship with canfuse."""
