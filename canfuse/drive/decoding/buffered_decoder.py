"""Decoding batches of frames into memory, with the functions that decode a stored drive."""

from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import Floats, Ints, Numbers
from canfuse.bus.dbc import describe_signal
from canfuse.bus.decode import SignalGroup
from canfuse.bus.multi_frame import MessageDecoder
from canfuse.bus.obd import ObdReplyDecoder, is_reply, load_obd_message
from canfuse.drive.decoding.buses import BusBinding
from canfuse.logs.frames import Frames, MessageKey
from canfuse.signals.series import Signal, SignalKind
from canfuse.vehicle.profile import SignalRule, VehicleProfile, load_obd_profile
from canfuse.vehicle.standardize import SignalSource

if TYPE_CHECKING:
    from cantools.database.can import Message

_GAP_S = 3.0  # Fixed, because estimating it for every batch would dominate the decoding time.


@dataclass
class SignalBuffer:
    """The recent samples of one decoded signal."""

    message: Message
    name: str
    chunks: deque[tuple[Floats, Numbers]] = field(default_factory=deque)

    @cached_property
    def _description(self) -> tuple[str, SignalKind, dict[float, str]]:
        return describe_signal(self.message.get_signal_by_name(self.name))

    def discard_before(self, time_s: float, state_time_s: float) -> None:
        while len(self.chunks) > 1 and self.chunks[0][0][-1] < time_s:
            self.chunks.popleft()
        if self.chunks[0][0][-1] < (state_time_s if self._description[1] == "state" else time_s):
            self.chunks.clear()

    def build_signal(self) -> Signal:
        time_s, values = (np.concatenate(parts) for parts in zip(*self.chunks, strict=True))
        return Signal(self.name, time_s, values, *self._description, gap_s=_GAP_S).sort_by_time()

    def format_latest_value(self) -> str:
        time_s, values = self.chunks[-1]
        latest = Signal(self.name, time_s[-1:], values[-1:], *self._description, gap_s=_GAP_S)
        return latest.format_value_at(float(time_s[-1]))


@dataclass
class MessageBuffer:
    """The recent samples of one stream, as one DBC describes it."""

    message: Message
    signals: dict[str, SignalBuffer] = field(default_factory=dict)

    @cached_property
    def decoder(self) -> MessageDecoder:
        return MessageDecoder(self.message)

    def append(self, group: SignalGroup) -> None:
        for name, values in group.values.items():
            if name not in self.signals:
                self.signals[name] = SignalBuffer(self.message, name)
            self.signals[name].chunks.append((group.time_s, values))


class BufferedDecoder:
    """Holds decoded samples until `discard_before`, and exposes them to the profile's rules."""

    def __init__(self, profile: VehicleProfile | None, bindings: list[BusBinding]) -> None:
        # By stream and id(message).
        self._buffers: dict[tuple[MessageKey, int], MessageBuffer] = {}
        self._reply_decoder = ObdReplyDecoder()
        self.set_bindings(profile, bindings)

    def set_bindings(self, profile: VehicleProfile | None, bindings: list[BusBinding]) -> None:
        """Replace the profile and DBCs. Messages that stay bound keep their samples."""
        self._rules = profile.get_all_rules() if profile else {}
        self._bindings = bindings
        self._source_names = {
            source for rules in self._rules.values() for rule in rules for source in rule.sources
        }
        self._source_messages = {name.partition(".")[0] for name in self._source_names}
        self._routes: dict[MessageKey, list[tuple[MessageBuffer, bool]]] = {}

    def decode_stream(
        self, stream: MessageKey, frames: Frames, rows: Ints, *, all_messages: bool = False
    ) -> None:
        """Decode the stream if a rule reads it or, with `all_messages`, if any DBC describes it."""
        for buffer, is_source in self._find_routes(stream):
            if buffer.message is load_obd_message():
                groups = list(self._reply_decoder.decode(stream, frames, rows))
            elif is_source or all_messages:
                groups = buffer.decoder.decode_frames(stream, frames, rows).groups
            else:
                continue
            for group in groups:
                buffer.append(group)

    def discard_before(self, time_s: float, state_time_s: float) -> None:
        """Drop the batches that end before `time_s`; a state's last one, before `state_time_s`."""
        for buffer in self._buffers.values():
            for name, signal in list(buffer.signals.items()):
                signal.discard_before(time_s, state_time_s)
                if not signal.chunks:
                    del buffer.signals[name]

    def find_buffer(self, stream: MessageKey) -> MessageBuffer | None:
        """Return the stream's samples as a drive lists them: a user's DBC before the profile's."""
        return next((buffer for buffer, _ in self._find_routes(stream)), None)

    def build_sources(self) -> list[SignalSource]:
        """Return one source per bus, then one per OBD-II ECU, in a drive's order of precedence."""
        obd_profile, obd_message = load_obd_profile(), load_obd_message()
        buses: dict[str, dict[str, SignalBuffer]] = {binding.bus: {} for binding in self._bindings}
        ecus: dict[MessageKey, dict[str, SignalBuffer]] = {}
        for stream, routes in self._routes.items():
            for buffer, is_source in routes:
                if buffer.message is obd_message:
                    ecus[stream] = dict(_iter_qualified_signals(buffer))
                elif is_source:
                    buses[stream.bus].update(_iter_qualified_signals(buffer))
        ecu_order = sorted(ecus, key=lambda ecu: (-len(ecus[ecu]), ecu))
        return [
            *(_create_source(bus, signals, self._rules) for bus, signals in buses.items()),
            *(_create_source(ecu.bus, ecus[ecu], obd_profile.get_all_rules()) for ecu in ecu_order),
        ]

    def _find_routes(self, stream: MessageKey) -> list[tuple[MessageBuffer, bool]]:
        """Return each buffer that the stream feeds, and whether a profile rule reads it."""
        if stream not in self._routes:
            messages = [(load_obd_message(), False)] if is_reply(stream.can_id) else []
            for binding in self._bindings:
                if message := binding.find_message(stream):
                    is_profile_message = stream.can_id not in binding.foreign_ids
                    messages.append(
                        (message, is_profile_message and message.name in self._source_messages)
                    )
            self._routes[stream] = [
                (self._buffers.setdefault((stream, id(message)), MessageBuffer(message)), is_source)
                for message, is_source in messages
            ]
        return self._routes[stream]


def _iter_qualified_signals(buffer: MessageBuffer) -> Iterator[tuple[str, SignalBuffer]]:
    return ((f"{buffer.message.name}.{name}", signal) for name, signal in buffer.signals.items())


def _create_source(
    title: str, buffers: Mapping[str, SignalBuffer], rules: dict[str, list[SignalRule]]
) -> SignalSource:
    return SignalSource(title, buffers, lambda name: buffers[name].build_signal(), rules)
