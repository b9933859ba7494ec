"""A bit field of a CAN message, and its vectorized extraction."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from canfuse.arrays import Floats, Ints
from canfuse.bus.specs import ByteOrder
from canfuse.logs.frames import Frames, MessageKey

type Payloads = NDArray[np.uint8]  # (frames, bytes)

_MIN_SENTINEL_GAP = 64


@dataclass(frozen=True)
class BitRange:
    """Consecutive bits of a payload. Bit indices are in DBC notation: 8 * byte + significance."""

    lsb: int
    length: int
    byte_order: ByteOrder = "little_endian"

    @property
    def bits(self) -> list[int]:
        """The bit indices, from the least significant."""
        return [self.get_bit(significance) for significance in range(self.length)]

    @property
    def start_bit(self) -> int:
        """The start bit in a DBC: the most significant bit of a big-endian field."""
        return self.get_bit(self.length - 1) if self.byte_order == "big_endian" else self.lsb

    def get_bit(self, significance: int) -> int:
        """Return the index of the bit with weight 2**`significance`, even outside the range."""
        byte_count, bit = divmod(self.lsb % 8 + significance, 8)
        byte_step = -1 if self.byte_order == "big_endian" else 1
        return 8 * (self.lsb // 8 + byte_step * byte_count) + bit

    def extract_values(self, payloads: Payloads, *, is_signed: bool = False) -> Ints:
        values = np.zeros(len(payloads), np.int64)
        for byte_index in range(-(-(self.lsb % 8 + self.length) // 8)):
            column = payloads[:, self.get_bit(8 * byte_index - self.lsb % 8) // 8]
            values |= column.astype(np.int64) << 8 * byte_index
        values = values >> self.lsb % 8 & (1 << self.length) - 1
        return values - (values >> self.length - 1 << self.length) if is_signed else values


@dataclass(frozen=True)
class Page:
    """The frames of a multiplexed message in which `multiplexer` has `value`."""

    multiplexer: BitRange
    value: int


@dataclass(frozen=True)
class Field:
    """A bit range of one message, with its number format."""

    key: MessageKey
    frame_length: int
    bit_range: BitRange
    is_signed: bool = False  # Two's complement.
    sign_bit: int | None = None  # Sign and magnitude: the value is negative while this bit is set.
    page: Page | None = None

    def with_length(self, length: int) -> Field:
        return replace(self, bit_range=replace(self.bit_range, length=length))

    def extract_values(self, payloads: Payloads) -> Ints:
        values = self.bit_range.extract_values(payloads, is_signed=self.is_signed)
        if self.sign_bit is None:
            return values
        return values * (1 - 2 * BitRange(self.sign_bit, 1).extract_values(payloads))


def select_frames(frames: Frames, length: int, page: Page | None) -> tuple[Floats, Payloads]:
    """Return the times and payloads of the frames with `length` bytes that belong to `page`."""
    is_selected = frames.length == length
    if page:
        is_selected &= page.multiplexer.extract_values(frames.data) == page.value
    rows = slice(None) if is_selected.all() else is_selected
    return frames.time_s[rows], frames.data[rows, :length]


def find_sentinel(values: Ints, length: int) -> int | None:
    """Return the raw value that means "not available": the type's maximum, far from the others."""
    maximum = int(values.max(initial=0))
    if not any(0 < (1 << bit_count) - maximum <= 2 for bit_count in (length - 1, length)):
        return None
    others = values[values != maximum]
    if 2 * len(others) < len(values):
        return None
    gap = maximum - int(others.max())
    return maximum if gap > max(_MIN_SENTINEL_GAP, int(np.ptp(others)) / 4) else None
