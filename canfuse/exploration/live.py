"""The recent frames of a live bus, grouped by message like those of a stored drive."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import override

import numpy as np

from canfuse.bus.dbc import FrameLengthHistograms
from canfuse.logs.frames import Frames, MessageKey

WINDOW_S = 120.0
_MAX_MESSAGE_KEYS = 1024
_MAX_CHUNK_COUNT = 50  # Per message that is not being read.


class LiveFrames(Mapping[MessageKey, Frames]):
    """The last `WINDOW_S` of each message's frames, sorted by time. Not thread-safe."""

    def __init__(self) -> None:
        self.histograms: FrameLengthHistograms = {}
        self._chunks: dict[MessageKey, list[Frames]] = {}

    def add_frames(self, frames: Frames) -> None:
        for key, rows in frames.group_by_message():
            if key in self._chunks or len(self._chunks) < _MAX_MESSAGE_KEYS:
                self.histograms.setdefault(key, Counter()).update(frames.length[rows].tolist())
                self._chunks.setdefault(key, []).append(frames.select_rows(rows))
                if len(self._chunks[key]) > _MAX_CHUNK_COUNT:
                    self._merge_chunks(key)

    @override
    def __getitem__(self, key: MessageKey) -> Frames:
        if len(self._chunks[key]) > 1:
            self._merge_chunks(key)
        return self._chunks[key][0]

    @override
    def __iter__(self) -> Iterator[MessageKey]:
        return iter(sorted(self._chunks))

    @override
    def __len__(self) -> int:
        return len(self._chunks)

    def _merge_chunks(self, key: MessageKey) -> None:
        chunks = self._chunks[key]
        time_s = np.concatenate([chunk.time_s for chunk in chunks])
        data = np.zeros((len(time_s), 8 * -(-max(self.histograms[key]) // 8) or 8), np.uint8)
        row = 0
        for chunk in chunks:
            width = min(data.shape[1], chunk.data.shape[1])
            data[row : row + len(chunk), :width] = chunk.data[:, :width]
            row += len(chunk)
        merged = Frames(
            np.maximum.accumulate(time_s),  # A reconnected adapter may report an earlier time.
            np.zeros(len(time_s), np.uint8),
            np.full(len(time_s), key.can_id, np.uint32),
            np.concatenate([chunk.flags for chunk in chunks]),
            np.concatenate([chunk.length for chunk in chunks]),
            data,
            (key.bus,),
        )
        start = np.searchsorted(merged.time_s, merged.time_s[-1] - WINDOW_S)
        self._chunks[key] = [merged.select_rows(slice(start, None))]
