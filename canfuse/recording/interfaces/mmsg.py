"""Batched SocketCAN reads through `recvmmsg`, which Python's socket module lacks."""

import ctypes
import errno
import os
import socket

import numpy as np

from canfuse.arrays import Floats

# struct canfd_frame. A classic frame is its first 16 bytes.
FRAME = np.dtype(
    [("id", "u4"), ("length", "u1"), ("flags", "u1"), ("spare", "u2"), ("data", "V64")]
)
CLASSIC_BYTES = 16
# struct cmsghdr, and the timespec of SO_TIMESTAMPNS. A C long is 32 bits on older Pis.
_CMSG_TIMESTAMP = np.dtype([("size", "L"), ("level", "i"), ("type", "i"), ("s", "L"), ("ns", "l")])
_IOVEC = np.dtype([("base", "P"), ("size", "L")])
_MSGHDR = np.dtype(
    [
        ("name", "P"),
        ("name_size", "I"),
        ("vectors", "P"),
        ("vector_count", "L"),
        ("control", "P"),
        ("control_size", "L"),
        ("flags", "i"),
    ],
    align=True,
)
_MMSGHDR = np.dtype([("header", _MSGHDR), ("size", "I")], align=True)


class FrameBuffers:
    """Buffers for `count` frames, with the `mmsghdr` array that points to them."""

    def __init__(self, count: int) -> None:
        self.frames = np.zeros(count, FRAME)
        self.messages = np.zeros(count, _MMSGHDR)
        self.vectors = np.zeros(count, _IOVEC)
        self._timestamps = np.zeros(count, _CMSG_TIMESTAMP)
        self.vectors["base"], self.vectors["size"] = (
            _get_element_addresses(self.frames),
            FRAME.itemsize,
        )
        header = self.messages["header"]
        header["vectors"], header["vector_count"] = _get_element_addresses(self.vectors), 1
        header["control"] = _get_element_addresses(self._timestamps)
        self._address = ctypes.c_void_p(self.messages.ctypes.data)
        self._recvmmsg = ctypes.CDLL(None, use_errno=True).recvmmsg

    def receive(self, source: socket.socket) -> tuple[np.ndarray, np.ndarray, Floats]:
        """Return the queued frames, a CAN FD mask and wall-clock timestamps, without blocking."""
        self.messages["header"]["control_size"] = _CMSG_TIMESTAMP.itemsize
        count = self._recvmmsg(
            source.fileno(), self._address, len(self.frames), socket.MSG_DONTWAIT, None
        )
        if count < 0 and (code := ctypes.get_errno()) not in (errno.EAGAIN, errno.EINTR):
            raise OSError(code, os.strerror(code))
        rows = slice(max(count, 0))
        timestamps = self._timestamps[rows]
        is_fd = self.messages["size"][rows] > CLASSIC_BYTES
        return self.frames[rows].copy(), is_fd, timestamps["s"] + 1e-9 * timestamps["ns"]


def _get_element_addresses(array: np.ndarray) -> np.ndarray:
    return array.ctypes.data + array.itemsize * np.arange(len(array), dtype=np.uintp)
