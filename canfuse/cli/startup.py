"""Start-up optimizations that change process-wide state, so only the command line uses them."""

import atexit
import gc
import os
import sys
from importlib import import_module


def disable_blas_threads() -> None:
    """Call before numpy loads. OpenBLAS's threads would spin beside canfuse's own workers."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


def reduce_gc_frequency() -> None:
    """Raise the GC threshold, since imports create no garbage, and skip the collection at exit."""
    gc.set_threshold(50_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    # Triton's bindings, which torch's optimizers import, report uncollected objects as leaks.
    if "triton" not in sys.modules:
        gc.freeze()


def import_can_without_asammdf() -> None:
    """Import python-can without its optional asammdf import, which takes about a second.

    canfuse reads MF4 through asammdf itself, so python-can does not need it.
    """
    if "asammdf" in sys.modules:
        return
    sys.modules["asammdf"] = None  # type: ignore[assignment]
    try:
        import_module("can")
    finally:
        del sys.modules["asammdf"]
