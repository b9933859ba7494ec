"""Field boundaries on the RAV4's powertrain bus, scored against its DBC, beside READ.

READ is by Marchetti and Stabili (IEEE TIFS 14(4), 2019). It splits a big-endian payload wherever
the order of magnitude of the bit-flip rate falls.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import LowerBound, get_public_data_path
from canfuse.bus.dbc import load_dbc
from canfuse.bus.specs import SignalSpec
from canfuse.discovery.segmentation.fields import Payloads
from canfuse.discovery.segmentation.messages import segment_message
from canfuse.drive.raw_frames import open_raw_frames
from canfuse.importing.importer import import_files

TARGETS = {"discover_field_f1_over_read": LowerBound(1)}


def run_benchmark(_seed: int) -> dict[str, float]:
    """A field is right if it has exactly the varying bits of a DBC signal.

    Constant bits carry no evidence of a boundary. Counters, checksums and the bits that the DBC
    does not describe are not scored.
    """
    directory = get_public_data_path("drives/rav4-highway")
    dbc = load_dbc(directory / "powertrain.dbc")
    counts = {"discover": np.zeros(3), "read": np.zeros(3)}
    with tempfile.TemporaryDirectory() as temporary:
        drive = import_files(Path(temporary) / "drive", directory / "can.log", link=True).drive
        for key, frames in open_raw_frames(drive.inputs).items():
            message = dbc.find_message(key.can_id)
            if key.bus != "can0" or not message or len(frames) < 50:
                continue
            flip_rates = _compute_flip_rates(frames.data)
            varying = frozenset(np.flatnonzero(flip_rates).tolist())
            expected = {
                varying.intersection(SignalSpec.from_layout(layout).bits)
                for layout in message.signals
                if not any(word in layout.name for word in ("CHECKSUM", "COUNTER"))
            } - {frozenset()}
            described = frozenset().union(*expected)
            predictions = {
                "discover": [field.bit_range.bits for field in segment_message(key, frames)],
                "read": _split_as_read(flip_rates),
            }
            for name, fields in predictions.items():
                actual = {varying.intersection(bits) for bits in fields if described & set(bits)}
                counts[name] += len(actual & expected), len(actual), len(expected)
    scores = {name: 2 * right / (found + total) for name, (right, found, total) in counts.items()}
    return {
        "discover_field_count": counts["discover"][2],
        "discover_field_f1": scores["discover"],
        "discover_field_f1_read": scores["read"],
        "discover_field_f1_over_read": scores["discover"] / scores["read"],
    }


def _compute_flip_rates(payloads: Payloads) -> np.ndarray:
    flips = np.unpackbits(payloads[1:] ^ payloads[:-1], axis=1, bitorder="little")
    return np.asarray(flips.mean(axis=0))


def _split_as_read(flip_rates: np.ndarray) -> list[list[int]]:
    order = np.arange(len(flip_rates)) ^ 7  # Most significant bit first.
    magnitudes = np.ceil(np.log10(np.maximum(flip_rates[order], 1e-12)))
    return [part.tolist() for part in np.split(order, np.flatnonzero(np.diff(magnitudes) < 0) + 1)]
