"""The recording's monotonic clock, the mapping of other clocks onto it, and timed waits.

`wait_until` is the recorder's only timed wait, since a step of the system clock cannot extend
it. On Python builds without `sem_clockwait`, every lock timeout is a CLOCK_REALTIME deadline.
That includes `Event.wait`, `Queue.get`, `Thread.join` and futures. `time.sleep` is monotonic on
Linux, macOS and Windows, and so is a wait without a timeout.
"""

import math
import sys
import time
from collections.abc import Callable

import numpy as np

from canfuse.arrays import Floats

_MAX_DRIFT = 200e-6  # Crystal oscillators are accurate to about 100 ppm.
_MIN_CLOCK_STEP_S = 0.001
_MAX_DELIVERY_DELAY_S = 0.05  # From the kernel's timestamp until the frame can be read.
_MAX_REORDER_S = 0.5  # Of video frames.


def get_monotonic_time_s() -> float:
    """Return a monotonic time that all processes share, and that advances during suspend."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    if sys.platform == "darwin":
        return time.clock_gettime(time.CLOCK_MONOTONIC)
    return time.perf_counter()


class RecordingClock:
    """Log time: the wall-clock time at construction plus the monotonic time since then."""

    def __init__(self) -> None:
        self.origin_s = time.time() - get_monotonic_time_s()

    def get_time_s(self) -> float:
        return self.origin_s + get_monotonic_time_s()

    def get_wall_offset_s(self) -> float:
        """Return log time minus wall-clock time, which changes only when the latter is stepped."""
        while True:
            before_s, wall_s, after_s = self.get_time_s(), time.time(), self.get_time_s()
            if after_s - before_s < _MIN_CLOCK_STEP_S / 2:  # Otherwise this thread was preempted.
                return (before_s + after_s) / 2 - wall_s


class SystemTimestampMapper:
    """Maps wall-clock timestamps to log time. NTP or GPS may step them while frames are queued."""

    def __init__(self, clock: RecordingClock) -> None:
        self._clock = clock
        self._offset_s = clock.get_wall_offset_s()
        self._latest_s = -math.inf

    def to_log_times_s(self, timestamps_s: Floats, since_s: float) -> Floats:
        """Return non-decreasing log times for frames that arrived between `since_s` and now."""
        first_s, last_s = (
            max(since_s - _MAX_DELIVERY_DELAY_S, self._latest_s),
            self._clock.get_time_s(),
        )
        time_s = timestamps_s + self._offset_s
        if abs((offset_s := self._clock.get_wall_offset_s()) - self._offset_s) > _MIN_CLOCK_STEP_S:
            is_before_step = (time_s >= first_s) & (time_s <= last_s)
            time_s = np.where(is_before_step, time_s, timestamps_s + offset_s)
            self._offset_s = offset_s
        time_s = np.maximum.accumulate(np.clip(time_s, first_s, last_s))
        self._latest_s = float(time_s.max(initial=self._latest_s))
        return time_s


class DeviceClockOffsetEstimator:
    """Minimum-delay filter for the offset of a device clock, which drifts and may restart.

    Delivery delay is non-negative, so the timestamp with the least delay bounds the offset.
    """

    def __init__(self) -> None:
        self.offset_s = math.inf  # Log time minus the device's time.
        self._timestamp_s = -math.inf
        self._arrival_s = 0.0

    def update(self, timestamp_s: float, arrival_s: float, earliest_s: float) -> None:
        """Add a timestamp. One that maps to a log time before `earliest_s` indicates a restart."""
        max_offset_s = self.offset_s + _MAX_DRIFT * (arrival_s - self._arrival_s)
        has_restarted = (
            timestamp_s + max_offset_s < earliest_s
            or timestamp_s < self._timestamp_s - _MAX_REORDER_S
        )
        self.offset_s = min(math.inf if has_restarted else max_offset_s, arrival_s - timestamp_s)
        self._timestamp_s, self._arrival_s = timestamp_s, arrival_s


DEVICE_POLL_INTERVAL_S = 0.002  # Bounds the error of a timestamp that is taken on arrival.


def wait_until[Result](
    poll: Callable[[], Result], timeout_s: float, interval_s: float = 0.01
) -> Result:
    """Call `poll` until its result is true or `timeout_s` elapses, and return the last result."""
    deadline_s = time.monotonic() + timeout_s
    while not (result := poll()) and (remaining_s := deadline_s - time.monotonic()) > 0:
        time.sleep(min(interval_s, remaining_s))
    return result
