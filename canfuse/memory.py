"""Returning freed memory to the operating system."""

import ctypes
import sys


def release_free_memory() -> None:
    """Trim glibc's heaps, whose free pages would add to the peak of the next large allocation."""
    if sys.platform == "linux" and (malloc_trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        malloc_trim(0)
