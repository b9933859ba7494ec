"""Virtual buses: log replay and the simulator."""

import time
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path

from canfuse.drive.decoding.parsed_log import iter_corrected_frames
from canfuse.errors import InputError
from canfuse.hints import Command
from canfuse.logs.formats import FORMATS, FrameFormat, detect_format
from canfuse.logs.frames import Frames
from canfuse.logs.source import LogSource
from canfuse.progress import Progress
from canfuse.recording.clock import RecordingClock
from canfuse.recording.interfaces.config import Frame
from canfuse.recording.source_thread import READ_TIMEOUT_S, EndOfSourceError
from canfuse.simulation.bus import generate_bus_frames
from canfuse.simulation.driver import simulate_trip
from canfuse.simulation.road import build_road
from canfuse.simulation.scenario import MAX_SECONDS, Scenario

SIMULATED_S = 600.0  # The duration without `RecordSettings.seconds`.

_MIN_SLEEP_S = 0.01
_CHUNK_ROW_COUNT = 4096


class ReplayBus:
    """Returns `frames` in real time. Their timestamps are relative to log time `start_s`."""

    def __init__(self, frames: Iterator[Frame], clock: RecordingClock, start_s: float) -> None:
        self._frames = frames
        self._next = next(frames, None)
        self._clock = clock
        self._start_s = start_s

    def read(self) -> list[Frame]:
        if self._next is None:
            raise EndOfSourceError
        remaining_s = self._start_s + self._next[0] - self._clock.get_time_s()
        time.sleep(min(max(remaining_s, _MIN_SLEEP_S), READ_TIMEOUT_S))
        due: list[Frame] = []
        until_s = self._clock.get_time_s() - self._start_s
        while self._next and self._next[0] <= until_s and len(due) < 16 * _CHUNK_ROW_COUNT:
            due.append((self._start_s + self._next[0], *self._next[1:]))
            self._next = next(self._frames, None)
        return due

    def close(self) -> None:
        self._next = None


def iter_log_frames(
    path: Path, on_warning: Callable[[str], None] = lambda _: None
) -> Iterator[Frame]:
    """Return the frames of a log, with import's clock correction and the first frame at time 0."""
    if not path.is_file():
        raise InputError(f"There is no log {path} to replay.", hint="Check the name.")
    source = LogSource(path)
    log_format = FORMATS.get(detect_format(source) or "")
    blocks: Iterator[Frames] = iter(())
    if isinstance(log_format, FrameFormat):
        blocks = iter_corrected_frames(source, log_format)
    try:
        first_block = next(blocks, None)
    except InputError as error:
        raise InputError(
            t"{error}",
            hint=t"A replay has no import options: run {Command('import')}, write a .log file "
            t"with {Command('export')}, and replay that.",
        ) from error
    if first_block is None:
        raise InputError(
            f"{path.name} holds no CAN frames to replay.", hint="Give a log of raw frames."
        )
    for warning in source.warnings:
        on_warning(warning)
    return _iter_frame_tuples(chain([first_block], blocks), float(first_block.time_s.min()))


def _iter_frame_tuples(blocks: Iterator[Frames], origin_s: float) -> Iterator[Frame]:
    for block in blocks:
        buses = ["_".join(bus.replace("#", " ").split()) or "can0" for bus in block.buses]
        order = block.time_s.argsort(kind="stable")
        for start in range(0, len(block), _CHUNK_ROW_COUNT):
            chunk = block.select_rows(order[start : start + _CHUNK_ROW_COUNT])
            columns = (chunk.time_s - origin_s, chunk.bus, chunk.can_id, chunk.flags, chunk.length)
            for *row, data in zip(
                *(column.tolist() for column in columns), chunk.data, strict=True
            ):
                time_s, bus, can_id, flags, length = row
                yield time_s, buses[bus], can_id, flags, data.tobytes()[:length]


class LiveSimulation:
    """One simulated trip, shared by the simulated bus and the simulated camera."""

    def __init__(self, seed: str, seconds: float | None, clock: RecordingClock) -> None:
        if seed and not seed.isdecimal():
            raise InputError(f"'{seed}' is not a seed. Write sim, or sim:N with an integer N.")
        # A little longer than the recording, which is timed from when all sources are open.
        duration_s = min(seconds + 5 if seconds else SIMULATED_S, MAX_SECONDS)
        self.scenario = Scenario(duration_s, int(seed or 0))
        self.road = build_road(self.scenario)
        self.trip = simulate_trip(self.scenario, self.road, duration_s, Progress())
        self.clock = clock

    @cached_property
    def start_s(self) -> float:
        """The log time of the trip's start, which the first access sets."""
        return self.clock.get_time_s()

    def open_bus(self, name: str) -> ReplayBus:
        generated = generate_bus_frames(self.scenario, self.trip)
        generated = chain(
            [next(generated)], generated
        )  # Generate the first minute before the clock starts.
        frames = ((time_s, name, can_id, 0, data) for time_s, can_id, data in generated)
        return ReplayBus(frames, self.clock, self.start_s)
