"""Live decoding: the drive's decoder, profile rules and sign check, run on batches of frames.

It serves the display and a live model. The drive is decoded from its log when it is opened.
"""

import math
from collections import Counter, deque

import numpy as np

from canfuse.bus.dbc import FrameLengthHistograms
from canfuse.bus.transport import is_diagnostic
from canfuse.drive.decoding.buffered_decoder import BufferedDecoder
from canfuse.drive.decoding.buses import BusBinding
from canfuse.drive.decoding.vehicle import create_bindings, identify_vehicle, summarize_vehicle
from canfuse.logs.frames import Frames, MessageKey, format_id
from canfuse.recording.interfaces.config import Frame
from canfuse.recording.live.friction import LiveFriction
from canfuse.recording.live.signs import LiveSignCheck
from canfuse.recording.live.vehicle import LiveVehicle
from canfuse.recording.status import HISTORY_S, LatestFrame
from canfuse.vehicle.standardize import derive_standard_signals

_WINDOW_S = 3.0  # Samples are kept this long, so an older value is not shown.
_STATE_TIMEOUT_S = 15.0  # A state may be sent on change only, and repeated every 10 s.
_REFRESH_PERIOD_S = 1.0  # Of frame rates, DBC bindings and sign decisions.
_IDENTIFY_PERIOD_S = 10.0  # While the make is undecided and no new id appears.
_MAX_MESSAGE_KEYS = 1024


class LiveDecoder:
    """The latest frame of each id, and the current value of each standard signal."""

    def __init__(self, vehicle: LiveVehicle) -> None:
        self.vehicle = vehicle
        self.signals: dict[str, float] = {}
        self.history: dict[str, deque[tuple[float, float]]] = {}
        self.latest_batch = _create_batch([])
        self.bindings: list[BusBinding] = []
        self._decoder = BufferedDecoder(None, [])
        self._sign_check = LiveSignCheck(math.nan, [])
        self._friction: LiveFriction | None = None
        self._length_histograms: FrameLengthHistograms = {}
        self._latest_frames: dict[MessageKey, Frame] = {}
        self._counts: Counter[MessageKey] = Counter()
        self._rates_hz: dict[MessageKey, float] = {}
        self._received_s = self._refreshed_s = self._identified_s = -math.inf
        self._bound_stream_count = 0
        self._is_identified = vehicle.profile is not None
        self._identification_batches: list[Frames] = []

    def update(self, frames: list[Frame], now_s: float, *, has_subscriber: bool) -> None:
        """Decode `frames`: all messages with `has_subscriber`, else only the profile's."""
        self.latest_batch = batch = _create_batch(frames)
        streams = [
            (stream, rows)
            for stream, rows in batch.group_by_message()
            if self._count_frames(stream, batch.length[rows].tolist(), frames[rows[-1]])
        ]
        if not self._is_identified:
            self._identification_batches.append(batch)
        if now_s - self._refreshed_s >= _REFRESH_PERIOD_S:
            self._refresh_state(now_s)
        for stream, rows in streams:
            self._decoder.decode_stream(stream, batch, rows, all_messages=has_subscriber)
        self._received_s = now_s if streams else self._received_s
        state_timeout_s = _STATE_TIMEOUT_S if now_s - self._received_s < _WINDOW_S else _WINDOW_S
        self._decoder.discard_before(now_s - self._get_window_s(), now_s - state_timeout_s)
        sources = self._decoder.build_sources()
        recent = {
            signal.name: signal
            for signal in derive_standard_signals(sources, [], self._sign_check, fill_gaps=False)
            if signal.time_s[-1]
            > now_s - (state_timeout_s if signal.kind == "state" else _WINDOW_S)
        }
        self.signals = {name: float(signal.values[-1]) for name, signal in recent.items()}
        if self._friction:
            self.signals |= self._friction.update(recent, now_s)
        for name, value in self.signals.items():
            self.history.setdefault(name, deque()).append((now_s, value))
        for points in self.history.values():
            while points and points[0][0] < now_s - HISTORY_S:
                points.popleft()

    @property
    def warnings(self) -> list[str]:
        warnings = list(self._sign_check.warnings)
        if names := self._sign_check.unchecked_names:
            warnings.append(
                f"Not shown until turning and braking determine their sign: {', '.join(names)}. "
                "They are recorded."
            )
        if self._friction and self._friction.error_message:
            warnings.append(self._friction.error_message)
        return warnings

    def list_latest_frames(self) -> list[LatestFrame]:
        rows = []
        for stream, (time_s, bus, can_id, _, data) in sorted(self._latest_frames.items()):
            buffer = self._decoder.find_buffer(stream)
            signals = buffer.signals if buffer else {}
            values = {name: signal.format_latest_value() for name, signal in signals.items()}
            rate_hz, message = (
                self._rates_hz.get(stream, 0.0),
                buffer.message.name if buffer else "",
            )
            rows.append(LatestFrame(bus, format_id(can_id), time_s, rate_hz, data, message, values))
        return rows

    def _count_frames(self, stream: MessageKey, lengths: list[int], latest: Frame) -> bool:
        """Add a batch's frames of `stream` to the statistics. Return False if over the limit."""
        if (
            stream not in self._length_histograms
            and len(self._length_histograms) >= _MAX_MESSAGE_KEYS
        ):
            return False
        self._length_histograms.setdefault(stream, Counter()).update(lengths)
        self._counts[stream] += len(lengths)
        self._latest_frames[stream] = latest
        return True

    def _get_window_s(self) -> float:
        rules = self.vehicle.profile.get_all_rules().values() if self.vehicle.profile else ()
        return max([_WINDOW_S, *(rule.hold_s + 1 for group in rules for rule in group)])

    def _refresh_state(self, now_s: float) -> None:
        self._rates_hz = {
            key: count / (now_s - self._refreshed_s) for key, count in self._counts.items()
        }
        self._counts.clear()
        self._refreshed_s = now_s
        needs_binding = len(self._length_histograms) > self._bound_stream_count
        is_retry_due = now_s - self._identified_s >= _IDENTIFY_PERIOD_S
        if not self._is_identified and (needs_binding or is_retry_due):
            self._identify_vehicle(now_s)
            needs_binding = True
        self._identification_batches = []
        if needs_binding:
            self._bind_dbcs()
        self._sign_check.update_decisions()

    def _identify_vehicle(self, now_s: float) -> None:
        """A result is provisional while it has warnings: they may come from start-up values."""
        user_dbcs, batches = self.vehicle.user_dbcs, self._identification_batches
        warnings: list[str] = []
        dbcs = [dbc for _, dbc in user_dbcs]
        profile, dbc = identify_vehicle(self._length_histograms, dbcs, lambda: batches, warnings)
        if not all(is_diagnostic(stream.can_id) for stream in self._length_histograms):
            self.vehicle = LiveVehicle(profile, ((None, dbc), *user_dbcs) if dbc else user_dbcs)
        is_first = self._identified_s == -math.inf  # The first batch may hold too few samples.
        self._is_identified = bool(dbc) and not warnings and not is_first
        self._identified_s = now_s

    def _bind_dbcs(self) -> None:
        vehicle, self._bound_stream_count = self.vehicle, len(self._length_histograms)
        self.bindings = bindings = create_bindings(
            vehicle.user_dbcs, vehicle.profile_dbc, self._length_histograms, []
        )
        self._decoder.set_bindings(vehicle.profile, bindings)
        geometry = summarize_vehicle(vehicle.profile)
        self._sign_check.steering_m = geometry.wheelbase_m * geometry.steering_ratio
        if vehicle.profile and not self._friction:
            self._friction = LiveFriction(vehicle.profile)


def _create_batch(frames: list[Frame]) -> Frames:
    """Convert frame tuples to columns."""
    time_s, buses, can_ids, flags, payloads = zip(*frames, strict=True) if frames else [()] * 5
    bus_indices = {bus: index for index, bus in enumerate(dict.fromkeys(buses))}
    lengths = np.fromiter(map(len, payloads), np.uint8, len(frames))
    width = 64 if lengths.max(initial=0) > 8 else 8
    return Frames(
        np.array(time_s, np.float64),
        np.fromiter(map(bus_indices.__getitem__, buses), np.uint8, len(frames)),
        np.array(can_ids, np.uint32),
        np.array(flags, np.uint8),
        lengths,
        np.array(payloads, f"S{width}").view(np.uint8).reshape(-1, width),
        tuple(bus_indices),
    )
