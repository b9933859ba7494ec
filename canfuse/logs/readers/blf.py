"""Vector's BLF format: a sequence of objects that may span zlib-compressed containers.

python-can is not used, as it accepts a truncated file silently and parses frame by frame.
"""

import struct
import zlib
from collections.abc import Iterator
from datetime import UTC, datetime

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from canfuse.arrays import Bools, Ints
from canfuse.logs.frames import (
    BITRATE_SWITCH,
    ERROR,
    EXTENDED,
    FD,
    MAX_EXTENDED_ID,
    REMOTE,
    Frames,
    build_frames,
)
from canfuse.logs.source import BLOCK_BYTES, LogSource

_FILE_HEADER = struct.Struct("<4sI8xQ16x8H")  # Header size, file size and start time.
_CONTAINER_HEADER = struct.Struct(
    "<4s4xIIH6xI4x"
)  # Object size, type, compression method and raw size.
_OBJECT_SIGNATURE = b"LOBJ"
_CONTAINER_TYPE = 10
_MAX_CONTAINER_BYTES = 64 << 20
_CLASSIC_TYPES, _ERROR_TYPES, _FD_TYPE, _FD_64_TYPE = (1, 86), (2, 73), 100, 101
_MAX_READ_AHEAD_BYTES = 256  # Bounds every read past the start of an object.


def is_blf(source: LogSource) -> bool:
    return source.head.startswith(b"LOGG") and len(source.head) >= _FILE_HEADER.size


def read_blf(source: LogSource) -> Iterator[Frames]:
    _, header_bytes, file_bytes, year, month, _, day, *clock = _FILE_HEADER.unpack_from(source.head)
    try:
        hour, minute, second, millis = clock
        start_s = datetime(year, month, day, hour, minute, second, 1000 * millis, UTC).timestamp()
    except ValueError:
        start_s = 0.0
    if file_bytes <= header_bytes:
        source.add_warning(
            "it was not finalized, so its start time and last frames may be missing."
        )
    pending = bytearray()

    def flush_frames() -> Iterator[Frames]:
        objects = _ObjectBuffer(bytes(pending))
        del pending[: objects.used_bytes]
        if len(frames := objects.parse_frames(source, start_s)):
            yield frames

    for content in _iter_containers(source, header_bytes, file_bytes):
        pending += content or b""
        if content is None or len(pending) > BLOCK_BYTES:
            yield from flush_frames()
        if content is None or len(pending) > _MAX_CONTAINER_BYTES:
            pending.clear()
    yield from flush_frames()


def _iter_containers(source: LogSource, offset: int, file_bytes: int) -> Iterator[bytes | None]:
    """Yield the content of each container from byte `offset` on, and None where data is lost."""
    buffer, buffer_offset, corrupt_offsets = b"", 0, []
    for block in source.iter_blocks():
        consumed_bytes = min(offset, len(buffer))
        buffer, buffer_offset, offset = (
            buffer[consumed_bytes:] + block,
            buffer_offset + consumed_bytes,
            offset - consumed_bytes,
        )
        while (
            match_offset := buffer.find(_OBJECT_SIGNATURE, offset)
        ) >= 0 and match_offset + _CONTAINER_HEADER.size <= len(buffer):
            if match_offset - offset > 3:  # More than padding.
                corrupt_offsets.append(buffer_offset + offset)
                yield None
            offset = match_offset
            _, size, object_type, _, _ = _CONTAINER_HEADER.unpack_from(buffer, offset)
            if not 16 <= size <= _MAX_CONTAINER_BYTES:
                size = len(_OBJECT_SIGNATURE)
            elif offset + size > len(buffer):
                break
            elif object_type != _CONTAINER_TYPE:
                yield buffer[offset : offset + size]
            elif (content := _decompress_container(buffer[offset : offset + size])) is None:
                corrupt_offsets.append(buffer_offset + offset)
                yield None
            else:
                yield content
            offset += size
        if match_offset < 0 and len(buffer) - offset > _CONTAINER_HEADER.size:
            corrupt_offsets.append(buffer_offset + offset)
            offset = len(buffer) - len(_OBJECT_SIGNATURE)
    if corrupt_offsets:
        source.add_warning(
            f"it is corrupt at byte {corrupt_offsets[0]:,}, and frames there were skipped."
        )
    if (
        len(buffer) - offset > len(_OBJECT_SIGNATURE)
        or buffer_offset + len(buffer) + 3 < file_bytes
    ):
        source.add_warning(
            f"it is truncated at byte {buffer_offset + len(buffer):,}. Earlier frames were read."
        )
        if buffer.startswith(_OBJECT_SIGNATURE, offset):
            yield _decompress_container(buffer[offset:])


def _decompress_container(container: bytes) -> bytes | None:
    if len(container) < _CONTAINER_HEADER.size:
        return None
    _, _, _, method, _ = _CONTAINER_HEADER.unpack_from(container)
    payload = container[_CONTAINER_HEADER.size :]
    try:
        return zlib.decompressobj().decompress(payload, _MAX_CONTAINER_BYTES) if method else payload
    except zlib.error:
        return None


class _ObjectBuffer:
    """The complete objects in a buffer of decompressed bytes."""

    def __init__(self, content: bytes) -> None:
        self._bytes = np.frombuffer(content + bytes(2 * _MAX_READ_AHEAD_BYTES), np.uint8)
        starts = np.flatnonzero(self._bytes == _OBJECT_SIGNATURE[0])
        starts = starts[
            self._read_integers(starts, 4) == int.from_bytes(_OBJECT_SIGNATURE, "little")
        ]
        ends = starts + np.maximum(self._read_integers(starts + 8, 4), 16)
        next_indices = np.searchsorted(starts, ends)
        if (next_indices != np.arange(len(starts)) + 1).any():  # A payload contains LOBJ.
            chain, successors = [0], next_indices.tolist()
            while successors[chain[-1]] < len(successors):
                chain.append(successors[chain[-1]])
            starts, ends = starts[chain], ends[chain]
        is_complete = ends <= len(content)
        self._starts, self._ends = starts[is_complete], ends[is_complete]
        self.used_bytes = int(self._ends.max(initial=0))

    def parse_frames(self, source: LogSource, start_s: float) -> Frames:
        read_integers = self._read_integers
        object_types = read_integers(self._starts + 12, 4)
        header_bytes = read_integers(self._starts + 4, 2)
        is_frame = np.isin(
            object_types, (*_CLASSIC_TYPES, *_ERROR_TYPES, _FD_TYPE, _FD_64_TYPE)
        ) & (header_bytes <= 64)
        starts, ends, object_types = (
            self._starts[is_frame],
            self._ends[is_frame],
            object_types[is_frame],
        )
        body_offsets = starts + header_bytes[is_frame]
        ticks_per_s = np.where(read_integers(starts + 16, 4) == 1, 1e5, 1e9)
        time_s = start_s + read_integers(starts + 24, 8) / ticks_per_s

        def has_bit(values: Ints, mask: int) -> Bools:
            return values & mask != 0

        channel, can_id, data_offsets = (
            read_integers(body_offsets, 2),
            read_integers(body_offsets + 4, 4),
            body_offsets + 8,
        )
        length = np.minimum(read_integers(body_offsets + 3, 1), 8)
        flags = REMOTE * has_bit(read_integers(body_offsets + 2, 1), 0x80)
        rows = object_types == _FD_TYPE
        fd_flags = read_integers(body_offsets[rows] + 13, 1)
        flags[rows] |= FD * has_bit(fd_flags, 1) | BITRATE_SWITCH * has_bit(fd_flags, 2)
        length[rows], data_offsets[rows] = (
            read_integers(body_offsets[rows] + 14, 1),
            body_offsets[rows] + 20,
        )
        rows = object_types == _FD_64_TYPE
        fd_flags, extension_offsets = (
            read_integers(body_offsets[rows] + 12, 4),
            read_integers(body_offsets[rows] + 35, 1),
        )
        flags[rows] = REMOTE * has_bit(fd_flags, 0x10) | FD * has_bit(fd_flags, 0x1000)
        flags[rows] |= BITRATE_SWITCH * has_bit(fd_flags, 0x2000)
        channel[rows] &= 0xFF
        length[rows], data_offsets[rows] = (
            read_integers(body_offsets[rows] + 2, 1),
            body_offsets[rows] + 40,
        )
        extension_starts: Ints = starts[rows] + extension_offsets
        object_ends: Ints = ends[rows]
        data_ends: Ints = np.where(extension_offsets, extension_starts, object_ends)
        ends[rows] = data_ends
        rows = np.isin(object_types, _ERROR_TYPES)
        flags[rows], can_id[rows], length[rows] = ERROR, 0, 0

        width = int(np.clip(length.max(initial=0), 8, 64))
        data = sliding_window_view(self._bytes, width)[data_offsets]
        # An object may store fewer bytes than it states. Vector's own tools read zeros there.
        data *= np.arange(width) < (ends - data_offsets)[:, None]
        can_id &= EXTENDED | MAX_EXTENDED_ID
        return build_frames(source, time_s, channel, can_id, flags, length, data)

    def _read_integers(self, offsets: Ints, size_bytes: int) -> Ints:
        """Return the unsigned little-endian integer of `size_bytes` at each byte offset."""
        unaligned = np.ndarray(
            len(self._bytes) - size_bytes, f"<u{size_bytes}", self._bytes, strides=(1,)
        )
        return unaligned[offsets].astype(np.int64)
