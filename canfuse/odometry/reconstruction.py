"""The feature tracks of a chunk with their adjusted motion and depths, cached for calibration."""

from dataclasses import asdict, dataclass, fields
from pathlib import Path

import numpy as np

from canfuse.arrays import Floats, Numbers
from canfuse.odometry.flow import SparseFlow
from canfuse.storage.atomic import write_file_atomically


@dataclass(frozen=True)
class Reconstruction:
    """The input and result of bundle adjustment, under the assumed focal length of `flow`."""

    flow: SparseFlow  # Outliers are not valid.
    time_s: Floats  # (steps + 1,): the video time of each tracked frame.
    motion: Floats  # (steps, 6): yaw, pitch, roll, forward translation, and sideslip in x and y.
    focus_of_expansion: Floats
    inverse_depth: Numbers  # (steps, features): at the midpoint of each track.


def write_reconstruction(path: Path, reconstruction: Reconstruction) -> None:
    """Store the per-feature arrays in half precision, which is finer than the tracking noise."""
    arrays = asdict(reconstruction)
    arrays |= arrays.pop("flow")
    for name, array in arrays.items():
        if np.asarray(array).dtype == np.float32:
            arrays[name] = array.astype(np.float16)
    with write_file_atomically(path, durable=False) as temporary_path:
        np.savez(temporary_path, **arrays)


def read_reconstruction(path: Path) -> Reconstruction:
    with np.load(path) as file:
        arrays = {
            name: array.astype(np.float32) if array.dtype == np.float16 else array
            for name, array in file.items()
        }
    focal_px = float(arrays.pop("focal_px"))
    flow = SparseFlow(focal_px, *(arrays.pop(field.name) for field in fields(SparseFlow)[1:]))
    return Reconstruction(flow, **arrays)
