"""Running public functions in a subprocess, with progress and cancellation."""
