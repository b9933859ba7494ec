"""Linux SocketCAN, read directly: python-can can neither batch its reads nor count drops."""

import errno
import select
import socket
import struct
import time
from itertools import repeat

import numpy as np

from canfuse.logs.frames import (
    BITRATE_SWITCH,
    ERROR,
    ERROR_ID_BIT,
    EXTENDED,
    FD,
    MAX_EXTENDED_ID,
    REMOTE,
)
from canfuse.recording.clock import SystemTimestampMapper
from canfuse.recording.interfaces.config import Frame, InterfaceConfig
from canfuse.recording.interfaces.mmsg import FrameBuffers
from canfuse.recording.interfaces.netdev import read_netdev, read_overrun_count, validate_netdev

# From the kernel's headers; Python's socket module has no names for these.
_SO_RCVBUFFORCE = 33
_SO_TIMESTAMPNS = 35
_SO_MEMINFO = 55
_MEMINFO_DROPS = struct.Struct("32xI")
_CAN_RAW_ERR_FILTER = 2
_REMOTE_ID_BIT = 1 << 30

_QUEUE_BYTES = 16 << 20  # About 40,000 frames. Without root, net.core.rmem_max caps it.
_BATCH_SIZE = 1024
_MAX_BATCHES = 64
# This delay accumulates a batch. Even the default queue holds 50 ms of a saturated bus.
_BATCH_DELAY_S = 0.01


class SocketCanInterface:
    is_ready = True

    def __init__(self, config: InterfaceConfig) -> None:
        validate_netdev(read_netdev(config.channel), config)
        self._config = config
        self._clock = config.monitor.clock
        self._timestamp_mapper = SystemTimestampMapper(self._clock)
        self._buffers = FrameBuffers(_BATCH_SIZE)
        self._drained_s = self._counted_s = self._clock.get_time_s()
        self._queue_drops, self._overruns = 0, read_overrun_count(config.channel)
        self._error: OSError | None = None
        self._socket = _open_socket(config.channel)

    def read(self) -> list[Frame]:
        if self._error:
            raise self._error
        if select.select([self._socket], [], [], self._config.read_timeout_s)[0]:
            time.sleep(max(self._drained_s + _BATCH_DELAY_S - self._clock.get_time_s(), 0))
        since_s, batches = self._drained_s, []
        for _ in range(_MAX_BATCHES):
            polled_s = self._clock.get_time_s()
            try:
                batches.append(self._buffers.receive(self._socket))
            except OSError as error:
                self._error = error  # The kernel reports it before the queued frames.
                continue
            if len(batches[-1][0]) < _BATCH_SIZE:
                self._drained_s = polled_s
                break
        if self._drained_s - self._counted_s > 0.5:
            self._count_drops()
        raw, is_fd, timestamps_s = map(np.concatenate, zip(*batches, strict=True))
        return _to_frames(
            self._timestamp_mapper.to_log_times_s(timestamps_s, since_s),
            self._config.bus,
            raw,
            is_fd,
        )

    def send(self, can_id: int, data: bytes) -> None:
        try:
            self._socket.send(struct.pack("IB3x8s", can_id, len(data), data))
        except OSError as error:
            # With the ignition off nothing acknowledges a frame, and the queue stays full.
            if error.errno not in (errno.ENOBUFS, errno.EAGAIN):
                raise

    def close(self) -> None:
        with self._socket:
            self._count_drops()

    def _count_drops(self) -> None:
        meminfo = self._socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, _MEMINFO_DROPS.size)
        (drops,), overruns = (
            _MEMINFO_DROPS.unpack(meminfo),
            read_overrun_count(self._config.channel),
        )
        monitor = self._config.monitor
        monitor.record_drops(
            drops - self._queue_drops, "the kernel's queue was full (raise net.core.rmem_max)"
        )
        monitor.count_overflows(max(overruns - self._overruns, 0))
        self._queue_drops, self._overruns, self._counted_s = drops, overruns, self._drained_s


def _open_socket(channel: str) -> socket.socket:
    can_socket = socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW)
    try:
        try:
            can_socket.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, _QUEUE_BYTES)
        except PermissionError:
            can_socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _QUEUE_BYTES)
        can_socket.setsockopt(socket.SOL_SOCKET, _SO_TIMESTAMPNS, 1)
        can_socket.setsockopt(socket.SOL_CAN_RAW, socket.CAN_RAW_FD_FRAMES, 1)
        can_socket.setsockopt(socket.SOL_CAN_RAW, _CAN_RAW_ERR_FILTER, MAX_EXTENDED_ID)
        can_socket.setblocking(False)
        can_socket.bind((channel,))
    except OSError:
        can_socket.close()
        raise
    return can_socket


def _to_frames(time_s: np.ndarray, bus: str, raw: np.ndarray, is_fd: np.ndarray) -> list[Frame]:
    is_remote = raw["id"] & _REMOTE_ID_BIT != 0
    flags = is_fd * (FD | BITRATE_SWITCH * (raw["flags"] & 1))
    flags = flags | REMOTE * is_remote | ERROR * (raw["id"] & ERROR_ID_BIT != 0)
    lengths = (raw["length"] * ~is_remote).tolist()
    payloads = [data[:length] for data, length in zip(raw["data"].tolist(), lengths, strict=True)]
    can_ids = (raw["id"] & (EXTENDED | MAX_EXTENDED_ID)).tolist()
    return list(zip(time_s.tolist(), repeat(bus), can_ids, flags.tolist(), payloads))
