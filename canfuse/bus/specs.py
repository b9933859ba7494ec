"""Immutable descriptions of DBC messages and signals, for editing and writing."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Self

from canfuse.bus.repair import sanitize_name
from canfuse.errors import InputError
from canfuse.logs.frames import EXTENDED

if TYPE_CHECKING:
    from cantools.database.can import Message
    from cantools.database.can import Signal as Layout

type ByteOrder = Literal["little_endian", "big_endian"]


@dataclass(frozen=True)
class SignalSpec:
    """A signal of a DBC. Its value is `raw * scale + offset`.

    Attributes:
        name: A DBC identifier: ASCII letters, digits and underscores.
        start_bit: In DBC notation, `8 * byte + bit`: the least significant bit if little-endian,
            and the most significant bit if big-endian.
        length: The number of bits, from 1 to 64.
        byte_order: `little_endian` (Intel) or `big_endian` (Motorola).
        is_signed: Whether the raw value is in two's complement.
        scale: The value of one raw step.
        offset: The value at a raw value of 0.
        unit: The unit of the value.
        value_names: Names by raw value.
        comment: The signal's comment in the DBC.
        is_float: Whether the bits are an IEEE 754 number.
        is_multiplexer: Whether this signal selects which other signals a frame carries.
        multiplexer_name: The multiplexer that selects this signal, if any.
        multiplexer_values: The raw values of that multiplexer at which this signal is present.
        source_name: The name in the DBC that the signal was loaded from. It survives a rename, so
            that the signal keeps its attributes.
    """

    name: str
    start_bit: int
    length: int
    byte_order: ByteOrder = "little_endian"
    is_signed: bool = False
    scale: float = 1
    offset: float = 0
    unit: str = ""
    value_names: Mapping[int, str] = field(default_factory=dict)
    comment: str = ""
    is_float: bool = False
    is_multiplexer: bool = False
    multiplexer_name: str = ""
    multiplexer_values: tuple[int, ...] = ()
    source_name: str = field(default="", compare=False, repr=False)

    @classmethod
    def from_layout(cls, layout: Layout, comment: str = "") -> Self:
        """Return the description of a cantools signal."""
        return cls(
            layout.name,
            layout.start,
            layout.length,
            layout.byte_order,
            layout.is_signed,
            layout.scale,
            layout.offset,
            layout.unit or "",
            {raw: str(name) for raw, name in (layout.choices or {}).items()},
            comment,
            layout.is_float,
            layout.is_multiplexer,
            layout.multiplexer_signal or "",
            tuple(sorted(layout.multiplexer_ids or ())),
            source_name=layout.name,
        )

    @property
    def bits(self) -> list[int]:
        """The DBC index of each bit, most significant first."""
        if self.byte_order == "little_endian":
            return list(reversed(range(self.start_bit, self.start_bit + self.length)))
        first = self.start_bit ^ 7  # Big-endian bits are consecutive when counted from bit 7.
        return [position ^ 7 for position in range(first, first + self.length)]

    def to_layout(self) -> Layout:
        """Return the cantools signal."""
        from cantools.database import Signal
        from cantools.database.conversion import BaseConversion

        conversion = BaseConversion.factory(
            self.scale,
            self.offset,
            dict(self.value_names) or None,  # type: ignore[arg-type]
            self.is_float,
        )
        return Signal(
            self.name,
            self.start_bit,
            self.length,
            self.byte_order,
            self.is_signed,
            conversion=conversion,
            unit=self.unit,
            is_multiplexer=self.is_multiplexer,
            multiplexer_ids=list(self.multiplexer_values) or None,
            multiplexer_signal=self.multiplexer_name or None,
        )


@dataclass(frozen=True)
class MessageSpec:
    """A message of a DBC.

    Attributes:
        can_id: The frame id, with bit 31 set if it has 29 bits.
        name: A DBC identifier.
        length: The payload length in bytes.
        signals: The message's signals.
        comment: The message's comment in the DBC.
    """

    can_id: int
    name: str
    length: int
    signals: tuple[SignalSpec, ...] = ()
    comment: str = ""

    def to_message(self) -> Message:
        """Return the cantools message, which `decode_message` takes."""
        from cantools.database import Message

        return Message(
            self.can_id & ~EXTENDED,
            self.name,
            self.length,
            [signal.to_layout() for signal in self.signals],
            is_extended_frame=bool(self.can_id & EXTENDED),
            strict=False,
        )

    def validate(self) -> None:
        """Raise InputError if a DBC cannot hold the message. Signals may overlap."""
        names = [signal.name for signal in self.signals]
        for name in (self.name, *names):
            if not name or sanitize_name(name) != name:
                raise InputError(
                    f"'{name}' is not a valid DBC name.",
                    "Use ASCII letters, digits and underscores, and start with a letter.",
                )
            if names.count(name) > 1:
                raise InputError(f"{self.name} already has a signal named {name}.")
        multiplexers = {signal.name: signal for signal in self.signals if signal.is_multiplexer}
        for signal in self.signals:
            if cause := _find_signal_error(signal, self.length, multiplexers):
                raise InputError(f"{self.name}.{signal.name} {cause}.")


def _find_signal_error(
    signal: SignalSpec, byte_count: int, multiplexers: Mapping[str, SignalSpec]
) -> str | None:
    if not 0 < signal.length <= 64 or (signal.is_float and signal.length not in (16, 32, 64)):
        return f"has {signal.length} bits: an integer has 1 to 64, and a float 16, 32 or 64"
    if signal.start_bit < 0 or max(signal.bits) >= 8 * byte_count:
        return f"does not fit in the message's {byte_count} bytes"
    is_constant = not (signal.scale or signal.source_name)  # Published DBCs do have scales of 0.
    if is_constant or not (math.isfinite(signal.scale) and math.isfinite(signal.offset)):
        return "needs a finite scale other than 0, and a finite offset"
    if re.search(r'["\r\n]|\\$', signal.unit):
        return "has a unit with a quotation mark, line break or final backslash"
    if signal.multiplexer_values or signal.multiplexer_name:
        multiplexer = multiplexers.get(signal.multiplexer_name)
        if multiplexer is None or signal.multiplexer_name == signal.name:
            return f"is multiplexed, but '{signal.multiplexer_name}' is not a multiplexer"
        values = signal.multiplexer_values
        if not values or min(values) < 0 or max(values) >> multiplexer.length:
            return f"needs multiplexer values from 0 to {2**multiplexer.length - 1}"
    return None
