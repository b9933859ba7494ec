"""Private signals according to a DBC: by their layout, and by the frames that they decode."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from canfuse.bus.decode import decode_message, get_start_bit
from canfuse.drive.decoding.buses import BusBinding
from canfuse.logs.frames import Frames, MessageKey, format_id
from canfuse.privacy.frame_rule import FrameRule
from canfuse.privacy.names import is_angle_unit, is_ordinary_name, is_ordinary_unit

if TYPE_CHECKING:
    from cantools.database.can import Message
    from cantools.database.can import Signal as Layout


@dataclass(frozen=True)
class DbcSignal:
    """A signal of a message that has frames in the drive."""

    message_key: MessageKey
    message: Message
    layout: Layout

    @property
    def name(self) -> str:
        return f"{self.message.name}.{self.layout.name}"

    @property
    def catalog_names(self) -> list[str]:
        """The names that a catalog may give it: the id and the bus resolve ambiguities."""
        names = [
            self.name,
            f"{self.message.name}_{format_id(self.message_key.can_id)}.{self.layout.name}",
        ]
        return [*names, *(f"{self.message_key.bus}:{name}" for name in names)]

    @property
    def field_index(self) -> int:
        """Its index among the message's signals that are wider than a flag, in bit order."""
        start_bits = {get_start_bit(layout) for layout in self.message.signals if layout.length > 4}
        return sum(start_bit < get_start_bit(self.layout) for start_bit in start_bits)

    @property
    def has_coordinate_layout(self) -> bool:
        """Whether it spans the globe in degrees, at a resolution of about 10 m or finer."""
        layout, unit = self.layout, self.layout.unit or ""
        range_deg = abs(layout.scale) * 2**layout.length
        if layout.is_float or abs(layout.scale) > 1e-4 or not 80 < range_deg < 5000:
            return False
        has_bounds = (layout.minimum, layout.maximum) in ((-90, 90), (-180, 180))
        is_angle = is_angle_unit(unit) or (has_bounds and not is_ordinary_unit(unit))
        return is_angle and not is_ordinary_name(self.name)

    def overlaps_private_bytes(self, rule: FrameRule) -> bool:
        """Return whether it holds some of the private data in the frames that `rule` matches."""
        layout = self.layout
        start_bit = get_start_bit(layout)
        byte_indices = range(start_bit // 8, (start_bit + layout.length - 1) // 8 + 1)
        if layout.is_multiplexer or (
            rule.byte_indices and not {*byte_indices} & {*rule.byte_indices}
        ):
            return False
        if rule.category == "location":
            is_ordinary = is_ordinary_name(self.name) or is_ordinary_unit(layout.unit or "")
            return layout.length > 4 and not is_ordinary
        if not (rule.mask and self.message.is_multiplexed()):
            return True
        if self.message.length > 64:
            return False  # The signals of its transfers are found after reassembly.
        length = self.message.length
        data = np.frombuffer(rule.example[:length].ljust(64, b"\0"), np.uint8)[None]
        zeros = np.zeros(1, np.uint8)
        frames = Frames(
            np.zeros(1), zeros, zeros.astype(np.uint32), zeros, zeros + length, data, ("",)
        )
        groups = decode_message(self.message, frames, np.arange(1)).groups
        return any(layout.name in group.values for group in groups)


def list_dbc_signals(
    message_keys: Sequence[MessageKey], bindings: Sequence[BusBinding]
) -> Iterator[DbcSignal]:
    for message_key in message_keys:
        for message in filter(None, (binding.find_message(message_key) for binding in bindings)):
            yield from (DbcSignal(message_key, message, layout) for layout in message.signals)
