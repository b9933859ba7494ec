"""OBD-II mode 01 polling. These read requests are the only frames that canfuse transmits."""

from collections.abc import Collection, Iterator
from itertools import cycle

from canfuse.bus.obd import get_decoded_pids, is_reply
from canfuse.logs.frames import ERROR, EXTENDED
from canfuse.recording.interfaces.config import Frame, TransmittingInterface
from canfuse.recording.source_monitor import SourceMonitor

REQUEST_IDS = (0x7DF, EXTENDED | 0x18DB33F1)  # The functional (broadcast) request ids.
SPEED_PID = 0x0D

_MODE = 0x01
_REPLY_MODE = 0x41
_PIDS_PER_BITMAP = 0x20
_REQUEST_PERIOD_S = 0.05  # Some ECUs malfunction at a shorter period.
_BITMAP_TIMEOUT_S = 0.25  # ECUs must answer in 50 ms; the rest is for slow adapters.
_INITIAL_DELAY_S = 0.3
_RETRY_DELAY_S = 1.0
_REPLY_TIMEOUT_S = 3.0


class ObdPoller:
    """Wraps an interface: queries the supported PIDs, and then polls them in a cycle."""

    def __init__(self, interface: TransmittingInterface, monitor: SourceMonitor) -> None:
        self._interface = interface
        self._monitor = monitor
        self._supported_pids: set[int] = set()
        self._last_reply_s = 0.0
        self._due_s = monitor.clock.get_time_s() + _INITIAL_DELAY_S
        self._requests = self._generate_requests()
        self._read_s = 0.0  # All earlier frames have been read, even after a stall.

    def read(self) -> list[Frame]:
        clock = self._monitor.clock
        if self._interface.is_ready and self._read_s >= self._due_s:
            can_id, pid, delay_s = next(self._requests)
            self._interface.send(can_id, bytes((2, _MODE, pid, 0, 0, 0, 0, 0)))
            self._due_s = clock.get_time_s() + delay_s
        self._read_s = clock.get_time_s()
        frames = self._interface.read()
        for _, _, can_id, flags, data in frames:
            if not flags & ERROR and is_single_frame_reply(can_id, data):
                self._last_reply_s = clock.get_time_s()
                self._supported_pids.update(parse_supported_pids(data))
        if frames and all(frame[3] & ERROR for frame in frames):
            # At the wrong bit rate, a request would destroy the car's own frames.
            self._due_s = clock.get_time_s() + _RETRY_DELAY_S
        return frames

    def close(self) -> None:
        self._interface.close()

    def _generate_requests(self) -> Iterator[tuple[int, int, float]]:
        """Yield each request's CAN id and PID, and the delay after it."""
        for attempt, can_id in enumerate(cycle(REQUEST_IDS)):
            self._supported_pids.clear()
            requested_s = self._monitor.clock.get_time_s()
            yield can_id, 0, _BITMAP_TIMEOUT_S if attempt < len(REQUEST_IDS) else _RETRY_DELAY_S
            if self._last_reply_s < requested_s:
                continue
            for bitmap_pid in range(_PIDS_PER_BITMAP, 0x100, _PIDS_PER_BITMAP):
                if bitmap_pid in self._supported_pids:
                    yield can_id, bitmap_pid, _BITMAP_TIMEOUT_S
            if SPEED_PID not in self._supported_pids:
                self._monitor.add_warning("This car does not report its speed over OBD-II.")
            for pid in cycle(build_polling_schedule(self._supported_pids & get_decoded_pids())):
                if self._monitor.clock.get_time_s() - self._last_reply_s > _REPLY_TIMEOUT_S:
                    break  # The ignition is off.
                yield can_id, pid, _REQUEST_PERIOD_S if pid else _RETRY_DELAY_S


def parse_supported_pids(data: bytes) -> list[int]:
    """Return the PIDs in a reply to PID 00, 20, 40... The bitmap's MSB is the next PID."""
    bitmap = data[3 : 1 + data[0]][: _PIDS_PER_BITMAP // 8]
    if data[2] % _PIDS_PER_BITMAP or 8 * len(bitmap) < _PIDS_PER_BITMAP:
        return []
    bits = int.from_bytes(bitmap)
    return [
        data[2] + offset for offset in range(1, _PIDS_PER_BITMAP + 1) if bits >> (32 - offset) & 1
    ]


def build_polling_schedule(pids: Collection[int]) -> list[int]:
    """Return one cycle of PIDs. Every second one is speed, which sync and training require."""
    speed = [SPEED_PID] if SPEED_PID in pids else []
    other_pids = sorted(pid for pid in pids if pid != SPEED_PID and pid % _PIDS_PER_BITMAP)
    return [pid for other_pid in other_pids for pid in (*speed, other_pid)] or speed or [0]


def is_single_frame_reply(can_id: int, data: bytes) -> bool:
    """Return whether this is a single-frame mode 01 reply, as those to all polled PIDs are."""
    return is_reply(can_id) and len(data) >= 3 and 2 <= data[0] <= 7 and data[1] == _REPLY_MODE
