"""The raw frames and DBC bindings that a recorder publishes for a live bus view."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
import numpy as np

from canfuse.bus.dbc import Dbc, load_dbc
from canfuse.drive.decoding.buses import BusBinding
from canfuse.errors import InputError
from canfuse.logs.frames import Frames
from canfuse.recording.ipc import FRAMES_TOPIC, RecorderIpc

_MAX_BATCH_COUNT = 20  # About 2 s. A client that stalls for longer misses frames.


class _Batch(msgspec.Struct, array_like=True):
    index: int
    columns: list[bytes]
    buses: tuple[str, ...]


class _Binding(msgspec.Struct, array_like=True):
    bus: str
    dbc_paths: list[str]
    is_profile_dbc: bool


_Packet = tuple[list[_Batch], list[_Binding]]


class FramePublisher:
    """Publishes the latest batches, while a `FrameSubscriber` reads them."""

    def __init__(self, ipc: RecorderIpc) -> None:
        self._ipc = ipc
        self._batches: deque[_Batch] = deque(maxlen=_MAX_BATCH_COUNT)

    def publish_frames(self, frames: Frames, bindings: Sequence[BusBinding]) -> None:
        if not (len(frames) and self._ipc.has_subscriber(FRAMES_TOPIC)):
            return
        columns = (
            frames.time_s,
            frames.bus,
            frames.can_id,
            frames.flags,
            frames.length,
            frames.data,
        )
        index = self._batches[-1].index + 1 if self._batches else 0
        self._batches.append(_Batch(index, [column.tobytes() for column in columns], frames.buses))
        sources = [
            _Binding(
                item.bus, [str(dbc.paths[-1].absolute()) for dbc in item.dbcs], item.is_profile_dbc
            )
            for item in bindings
        ]
        self._ipc.publish_frames(msgspec.msgpack.encode((list(self._batches), sources)))


class FrameSubscriber:
    """Reads each batch of the recorder in `directory` once."""

    def __init__(self, directory: Path) -> None:
        self.bindings: list[BusBinding] = []  # Replaced, never modified, when they change.
        self._ipc = RecorderIpc(directory)
        self._last_index = -1
        self._sources: list[_Binding] = []
        self._dbcs: dict[str, Dbc] = {}

    def read(self) -> list[Frames]:
        """Return the batches since the last call, and update `bindings`."""
        if not (content := self._ipc.read_frames()):
            return []
        batches, sources = msgspec.msgpack.decode(content, type=_Packet)
        if sources != self._sources:
            self._sources = sources
            self.bindings = [
                BusBinding(item.bus, self._load_dbcs(item.dbc_paths), item.is_profile_dbc)
                for item in sources
            ]
        batches = [batch for batch in batches if batch.index > self._last_index]
        self._last_index = batches[-1].index if batches else self._last_index
        return [_decode_batch(batch) for batch in batches]

    def _load_dbcs(self, paths: list[str]) -> list[Dbc]:
        for path in set(paths) - self._dbcs.keys():
            with suppress(
                OSError, InputError
            ):  # It may have been moved since the recorder read it.
                self._dbcs[path] = load_dbc(Path(path))
        return [self._dbcs[path] for path in paths if path in self._dbcs]


def _decode_batch(batch: _Batch) -> Frames:
    time_s, bus, can_id, flags, length, data = batch.columns
    return Frames(
        np.frombuffer(time_s, np.float64),
        np.frombuffer(bus, np.uint8),
        np.frombuffer(can_id, np.uint32),
        np.frombuffer(flags, np.uint8),
        np.frombuffer(length, np.uint8),
        np.frombuffer(data, np.uint8).reshape(len(length), -1),
        batch.buses,
    )
