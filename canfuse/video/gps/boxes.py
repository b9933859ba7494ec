"""Finding the vendor boxes of an MP4 file, which FFmpeg does not expose."""

import io
from typing import BinaryIO

_MAX_BOX_COUNT = 10_000
_MAX_CONTENT_BYTES = 16 << 20


def read_box(file: BinaryIO, parent_type: bytes, box_type: bytes) -> bytes:
    """Return the content of the first `box_type` in a top-level `parent_type`, or no bytes."""
    for parent_range in _find_boxes(file, 0, file.seek(0, io.SEEK_END), parent_type):
        for start, end in _find_boxes(file, *parent_range, box_type):
            file.seek(start)
            return file.read(min(end - start, _MAX_CONTENT_BYTES))
    return b""


def _find_boxes(file: BinaryIO, start: int, end: int, box_type: bytes) -> list[tuple[int, int]]:
    """Return the byte range of the content of each `box_type` from `start` to `end`."""
    ranges = []
    for _ in range(_MAX_BOX_COUNT):
        file.seek(start)
        header = file.read(16)
        size_bytes, header_bytes = int.from_bytes(header[:4]), 8
        if size_bytes == 1:
            size_bytes, header_bytes = int.from_bytes(header[8:]), 16
        if size_bytes < header_bytes or start + size_bytes > end:
            break
        if header[4:8] == box_type:
            ranges.append((start + header_bytes, start + size_bytes))
        start += size_bytes
    return ranges
