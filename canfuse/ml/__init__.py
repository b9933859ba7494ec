"""Steering and trajectory models: datasets, networks, training, evaluation and inference."""

import os
import sys

# An idle OpenMP thread spins for milliseconds by default, on a core that a concurrent training
# needs to reach its own barrier. The runtimes read these variables once, when torch is imported.
_HAS_WAIT_POLICY = bool({"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys())
HAS_DEFAULT_SPIN_COUNT = "torch" in sys.modules and not _HAS_WAIT_POLICY
if not _HAS_WAIT_POLICY:
    os.environ["GOMP_SPINCOUNT"] = "2000"  # GNU's runtime, in iterations.
    os.environ.setdefault("KMP_BLOCKTIME", "0")  # Intel's and LLVM's, in milliseconds.
