"""Concatenating a reader's blocks of frames, since each block has a fixed cost per message."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from canfuse.logs.frames import Frames, index_buses
from canfuse.logs.source import LogSource

_MIN_PAYLOAD_BYTES = 4 << 20  # Half a million classic frames.


def iter_coalesced_blocks(
    source: LogSource, blocks: Iterable[Frames], min_bytes: int = _MIN_PAYLOAD_BYTES
) -> Iterator[Frames]:
    """Yield the frames of `blocks` in order, in blocks of at least `min_bytes` of payload."""
    pending: list[Frames] = []
    frame_count = width = 0
    for frames in blocks:
        pending.append(frames)
        frame_count, width = frame_count + len(frames), max(width, frames.data.shape[1])
        if frame_count * width >= min_bytes:
            yield _concatenate_frames(source, pending)
            pending, frame_count, width = [], 0, 0
    if frame_count:
        yield _concatenate_frames(source, pending)


def _concatenate_frames(source: LogSource, blocks: Sequence[Frames]) -> Frames:
    if len(blocks) == 1:
        return blocks[0]
    buses, bus_indices = index_buses(source, (bus for frames in blocks for bus in frames.buses))
    width = max(frames.data.shape[1] for frames in blocks)

    def convert_bus_indices(frames: Frames) -> np.ndarray:
        if frames.buses == buses:
            return frames.bus
        return np.array([bus_indices[bus] for bus in frames.buses], np.uint8)[frames.bus]

    def pad_payloads(frames: Frames) -> np.ndarray:
        pad_width = width - frames.data.shape[1]
        return np.pad(frames.data, ((0, 0), (0, pad_width))) if pad_width else frames.data

    return Frames(
        np.concatenate([frames.time_s for frames in blocks]),
        np.concatenate(list(map(convert_bus_indices, blocks))),
        np.concatenate([frames.can_id for frames in blocks]),
        np.concatenate([frames.flags for frames in blocks]),
        np.concatenate([frames.length for frames in blocks]),
        np.concatenate(list(map(pad_payloads, blocks))),
        buses,
    )
