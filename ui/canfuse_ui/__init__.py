"""Qt views over canfuse."""
