"""A bus's frames together with their editable definitions, for a stored drive or a live bus."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import count
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from canfuse.arrays import Floats, Ints
from canfuse.bus.dbc import FrameLengthHistograms, describe_signal
from canfuse.bus.decode import SignalGroup, decode_message
from canfuse.bus.specs import MessageSpec, SignalSpec
from canfuse.errors import InputError
from canfuse.exploration.bits import compute_flips, count_set_bits
from canfuse.exploration.editor import DbcEditor
from canfuse.logs.frames import Frames, MessageKey, format_id
from canfuse.signals.series import Signal, estimate_gap_threshold_s

if TYPE_CHECKING:
    from cantools.database.can import Message

_RECENT_FRAME_COUNT = 256  # Enough for one cycle of an 8-bit multiplexer.
_GAP_SAMPLE_COUNT = 10_000


@dataclass(frozen=True)
class MessageState:
    """A message at one time."""

    data: bytes  # The latest payload. Empty before the first frame.
    change_ages_s: list[float]  # The time since each byte last changed; infinite if not recently.
    values: dict[str, str]  # The latest value of each signal, with its unit, or its value name.
    is_stale: bool  # No frame has arrived for several periods.


class BusExplorer:
    """Raw frames by message, decoded on demand with editable definitions. See `explore_bus`.

    Attributes:
        frames: The frames of each message, by `(bus, can_id)`. Bit 31 marks a 29-bit id.
        editor: The message definitions.
    """

    def __init__(
        self,
        frames: Mapping[MessageKey, Frames],
        histograms: FrameLengthHistograms,
        editor: DbcEditor,
    ) -> None:
        self.frames = frames
        self.histograms = histograms
        self.editor = editor
        self._messages: dict[MessageKey, tuple[MessageSpec, Message]] = {}

    def get_message(self, key: MessageKey) -> MessageSpec:
        """Return the definition of `key`, which has no signals if no DBC or edit defines it."""
        key = self._validate_key(key)
        return self.editor.find_message(key) or self._create_empty_message(key)

    def set_message(self, key: MessageKey, message: MessageSpec) -> None:
        """Replace the definition of `key`.

        Raises:
            InputError: A name is invalid or duplicated, or a signal does not fit.
        """
        key = self._validate_key(key)
        is_undefined = message == self._create_empty_message(key) and not self.editor.find_original(
            key
        )
        self.editor.set_message(key, None if is_undefined else message)

    def get_length(self, key: MessageKey) -> int:
        """Return the most common payload length of `key`, in bytes."""
        return self.histograms[key].most_common(1)[0][0]

    def compute_rate_hz(self, key: MessageKey) -> float:
        """Return the mean frame rate of `key` between its first and last frame."""
        time_s = self.frames[key].time_s
        duration_s = float(time_s[-1] - time_s[0])
        return (len(time_s) - 1) / duration_s if duration_s else 0.0

    def create_signal(self, key: MessageKey, sibling: SignalSpec | None = None) -> SignalSpec:
        """Return a 1-bit signal with an unused name, in the byte order and page of `sibling`."""
        signals = self.get_message(key).signals
        used_names = {signal.name for signal in signals}
        names = (f"SIGNAL_{index}" for index in count(1))
        sibling = sibling or (signals[0] if signals else SignalSpec("", 0, 1))
        return SignalSpec(
            next(name for name in names if name not in used_names),
            0,
            1,
            sibling.byte_order,
            multiplexer_name=sibling.multiplexer_name,
            multiplexer_values=sibling.multiplexer_values,
        )

    def set_signal(self, key: MessageKey, signal: SignalSpec, replaces: str | None = None) -> None:
        """Add `signal` to the message of `key`, in place of the signal named `replaces`.

        Raises:
            InputError: The signal does not fit, or its name is invalid or in use.
        """
        key = self._validate_key(key)
        message = self.get_message(key)
        signals = [
            replace(member, multiplexer_name=signal.name)
            if replaces and member.multiplexer_name == replaces
            else member
            for member in message.signals
        ]
        if replaces is None:
            signals.append(replace(signal, source_name=""))
        else:
            index = self._find_signal_index(message, replaces)
            signals[index] = replace(signal, source_name=signals[index].source_name)
        length = message.length
        if signal.length > 0 and max(signal.bits) >= 8 * length:
            length = max(length, self.get_length(key))  # The DBC's length is too short.
        self.set_message(key, replace(message, length=length, signals=tuple(signals)))

    def remove_signal(self, key: MessageKey, name: str) -> None:
        """Remove the signal `name` from the message of `key`.

        Raises:
            InputError: There is no such signal, or it is the multiplexer of others.
        """
        key = self._validate_key(key)
        message = self.get_message(key)
        signals = list(message.signals)
        del signals[self._find_signal_index(message, name)]
        self.set_message(key, replace(message, signals=tuple(signals)))

    def decode_signal(self, key: MessageKey, signal: SignalSpec) -> Signal:
        """Decode `signal` from all frames of `key`. It need not be part of the message."""
        message = self.get_message(key)
        multiplexers = {member.name: member for member in message.signals if member.is_multiplexer}
        chain = [replace(signal, is_multiplexer=False)]
        while parent := multiplexers.pop(chain[-1].multiplexer_name, None):
            chain.append(parent)
        length = max(message.length, max(signal.bits) // 8 + 1)
        reduced = replace(message, length=length, signals=tuple(chain)).to_message()
        frames = self.frames[MessageKey(*key)]
        groups = decode_message(reduced, frames, np.arange(len(frames))).groups
        empty = SignalGroup(np.empty(0), {signal.name: np.empty(0)})
        group = next((group for group in groups if signal.name in group.values), empty)
        gap_s = estimate_gap_threshold_s(group.time_s[:_GAP_SAMPLE_COUNT])
        description = describe_signal(reduced.get_signal_by_name(signal.name))
        name = f"{message.name}.{signal.name}"
        return Signal(name, group.time_s, group.values[signal.name], *description, gap_s=gap_s)

    def list_signals(self) -> dict[str, tuple[MessageKey, SignalSpec]]:
        """Return the signals by `MESSAGE.SIGNAL`, prefixed with `BUS:` if that name is taken."""
        signals: dict[str, tuple[MessageKey, SignalSpec]] = {}
        for key in self.frames:
            for signal in (message := self.get_message(key)).signals:
                name = f"{message.name}.{signal.name}"
                signals[f"{key.bus}:{name}" if name in signals else name] = key, signal
        return signals

    def get_state(self, key: MessageKey, time_s: float, *, backfill: bool = False) -> MessageState:
        """Return the latest payload and values of `key` at log time `time_s`.

        Before the first frame the state is stale and empty or, with `backfill`, that frame's.
        """
        frames = self.frames[key]
        end = int(np.searchsorted(frames.time_s, time_s, side="right"))
        if not end and backfill:
            return replace(self.get_state(key, float(frames.time_s[0])), is_stale=True)
        if not end:
            return MessageState(b"", [], {}, is_stale=True)
        recent = frames.select_rows(slice(max(end - _RECENT_FRAME_COUNT, 0), end))
        data = recent.data[-1, : recent.length[-1]].tobytes()
        is_changed = compute_flips(recent.data)[:, : len(data)] > 0
        change_times_s = np.where(is_changed, recent.time_s[:, None], -np.inf).max(axis=0)
        is_stale = time_s - recent.time_s[-1] > max(estimate_gap_threshold_s(recent.time_s), 1.0)
        ages_s = (time_s - change_times_s).tolist()
        return MessageState(data, ages_s, self._format_values(key, recent), bool(is_stale))

    def compute_flips(self, key: MessageKey, rows: slice = slice(None)) -> NDArray[np.uint8]:
        """Return which bits each of `rows` changed. Multiplexed pages are compared separately."""
        frames, message = self.frames[key].select_rows(rows), self.get_message(key)
        pages = None
        for signal in message.signals:
            if signal.is_multiplexer and not signal.multiplexer_name:
                bits = np.array([bit for bit in signal.bits if bit < 8 * frames.data.shape[1]], int)
                pages = (frames.data[:, bits // 8] >> bits % 8 & 1) @ (1 << np.arange(len(bits)))
        return compute_flips(frames.data, pages)

    def count_flips(
        self, key: MessageKey, start_s: float = -math.inf, end_s: float = math.inf
    ) -> Ints:
        """Return how often each bit of `key` changed from log time `start_s` to `end_s`."""
        start, end = np.searchsorted(self.frames[key].time_s, (start_s, end_s)).tolist()
        return count_set_bits(self.compute_flips(key, slice(max(start - 1, 0), end + 1)))

    def _format_values(self, key: MessageKey, recent: Frames) -> dict[str, str]:
        if not (spec := self.editor.find_message(key)):
            return {}
        if key not in self._messages or self._messages[key][0] is not spec:
            self._messages[key] = spec, spec.to_message()
        message = self._messages[key][1]
        rows = np.arange(0 if message.is_multiplexed() else len(recent) - 1, len(recent))
        histograms = None if message.is_multiplexed() else {(): Counter(self.histograms[key])}
        values = {}
        for group in decode_message(message, recent, rows, histograms).groups:  # type: ignore[arg-type]
            latest_s: Floats = group.time_s[-1:]
            for name, samples in group.values.items():
                description = describe_signal(message.get_signal_by_name(name))
                latest = Signal(name, latest_s, samples[-1:], *description, gap_s=math.inf)
                values[name] = latest.format_value_at(math.inf)
        return {
            signal.name: values[signal.name] for signal in spec.signals if signal.name in values
        }

    def _create_empty_message(self, key: MessageKey) -> MessageSpec:
        return MessageSpec(key.can_id, f"MSG_{format_id(key.can_id)}", self.get_length(key))

    def _validate_key(self, key: tuple[str, int]) -> MessageKey:
        if (key := MessageKey(*key)) not in self.histograms:
            raise InputError(f"No frame on '{key.bus}' has the id {format_id(key.can_id)}.")
        return key

    @staticmethod
    def _find_signal_index(message: MessageSpec, name: str) -> int:
        if name not in (names := [signal.name for signal in message.signals]):
            raise InputError(f"{message.name} has no signal named {name}.")
        return names.index(name)
