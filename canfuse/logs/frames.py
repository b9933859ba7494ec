"""Columnar blocks of CAN frames, the output of every frame reader."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from canfuse.arrays import Bools, Floats, Ints
from canfuse.logs.source import LogSource

EXTENDED = 1 << 31  # Set in `can_id` for 29-bit ids, as in SocketCAN and DBC files.
ERROR_ID_BIT = 1 << 29  # How SocketCAN and candump mark an error frame.
MAX_STANDARD_ID = 0x7FF
MAX_EXTENDED_ID = 0x1FFFFFFF
FD_LENGTHS = (*range(9), 12, 16, 20, 24, 32, 48, 64)
MAX_BUSES = 64

# Bits of `flags`.
FD = 1
BITRATE_SWITCH = 2
REMOTE = 4
ERROR = 8

IS_FD_LENGTH = np.isin(np.arange(256), FD_LENGTHS)
_ROW_BITS = 25
# Item n keeps the first n bytes of a little-endian word.
_WORD_MASKS = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)


class MessageKey(NamedTuple):
    """The bus and arbitration id that identify a CAN message."""

    bus: str
    can_id: int


class MessageIndex(NamedTuple):
    """The rows of a block's data frames, sorted by bus, id and row."""

    keys: Ints  # Of each message: its bus index, above the 32 bits of its id.
    bounds: Ints  # Each message's first position in `rows`, and then `len(rows)`.
    rows: Ints


@dataclass(frozen=True)
class Frames:
    """A block of at most 2**25 frames, in file order."""

    time_s: Floats
    bus: NDArray[np.uint8]  # Index into `buses`.
    can_id: NDArray[np.uint32]
    flags: NDArray[np.uint8]
    length: NDArray[np.uint8]
    data: NDArray[np.uint8]  # (frames, a multiple of 8), zero past `length`.
    buses: tuple[str, ...]
    message_index: MessageIndex | None = None  # If it has been built.

    def __len__(self) -> int:
        return len(self.time_s)

    def select_rows(self, rows: Ints | Bools | slice) -> Self:
        columns = (self.time_s, self.bus, self.can_id, self.flags, self.length, self.data)
        time_s, bus, can_id, flags, length, data = (column[rows] for column in columns)
        return type(self)(time_s, bus, can_id, flags, length, data, self.buses)  # type: ignore[arg-type]

    def group_by_message(self) -> Iterator[tuple[MessageKey, Ints]]:
        """Yield each message's key and row indices, excluding remote and error frames."""
        keys, bounds, rows = self.message_index or self.build_message_index()
        for key, (start, end) in zip(keys.tolist(), pairwise(bounds.tolist()), strict=True):
            bus, can_id = divmod(key, 1 << 32)
            yield MessageKey(self.buses[bus], can_id), rows[start:end]

    def build_message_index(self) -> MessageIndex:
        # One sort of bus, id and row packed together is several times faster than an argsort.
        keys = self.bus.astype(np.int64)
        keys <<= 32
        keys |= self.can_id
        keys <<= _ROW_BITS
        keys |= np.arange(len(self), dtype=np.uint32)
        if (non_data_flags := self.flags & (REMOTE | ERROR)).any():
            keys = keys[non_data_flags == 0]
        keys.sort()
        rows = keys & ((1 << _ROW_BITS) - 1)
        keys >>= _ROW_BITS
        is_bound = np.ones(len(keys) + 1, bool)
        is_bound[1:-1] = keys[1:] != keys[:-1]
        bounds = np.flatnonzero(is_bound)
        return MessageIndex(keys[bounds[:-1]], bounds, rows)

    def count_lengths(self) -> Iterator[tuple[MessageKey, int, int]]:
        """Yield each message key and length of the data frames, with its frame count."""
        for key, rows in self.group_by_message():
            counts = np.bincount(self.length[rows])
            for length in np.flatnonzero(counts).tolist():
                yield key, length, int(counts[length])


def format_id(can_id: int) -> str:
    """Format `can_id` as candump does: three hex digits, or eight for a 29-bit id."""
    return f"{can_id & ~EXTENDED:08X}" if can_id & EXTENDED else f"{can_id:03X}"


def index_buses(source: LogSource, names: Iterable[str]) -> tuple[tuple[str, ...], dict[str, int]]:
    """Return the sorted distinct `names` for `Frames.buses`, and the index of each name."""
    buses = tuple(sorted(set(names)))
    if len(buses) > MAX_BUSES:
        raise source.make_error(f"it names {len(buses)} buses, and the limit is {MAX_BUSES}.")
    return buses, {name: index for index, name in enumerate(buses)}


def format_channel_name(channel: str | int) -> str:
    """Return the bus name of a channel: `can1` for channel 1."""
    return f"can{channel}" if str(channel).isdigit() else str(channel)


def build_frames(
    source: LogSource,
    time_s: Floats,
    channel: Ints,
    can_id: Ints,
    flags: Ints,
    length: Ints,
    data: NDArray[np.uint8],
) -> Frames:
    """Build `Frames` from a binary log's fields. Zero the padding, and drop invalid frames."""
    flags = flags.astype(np.uint8)
    length = np.clip(length, 0, 255).astype(np.uint8) * (flags & (REMOTE | ERROR) == 0)
    width = min(data.shape[1], int(length.max(initial=0)), 64)
    padded = np.zeros((len(data), 8 * -(-width // 8) or 8), np.uint8)
    padded[:, :width] = data[:, :width]
    words = padded.view("<u8")
    for index in range(words.shape[1]):
        words[:, index] &= _WORD_MASKS[np.clip(length, 8 * index, 8 * index + 8) - 8 * index]
    unique_channels = np.unique(channel)
    names = [format_channel_name(int(value)) for value in unique_channels]
    buses, bus_indices = index_buses(source, names)
    bus = np.zeros(len(channel), np.uint8)
    for value, name in zip(unique_channels, names, strict=True):
        bus += (channel == value) * np.uint8(bus_indices[name])
    can_id = can_id.astype(np.uint32)
    can_id |= (can_id > MAX_STANDARD_ID) * np.uint32(EXTENDED)
    frames = Frames(time_s, bus, can_id, flags | (length > 8) * np.uint8(FD), length, padded, buses)
    if (is_valid := IS_FD_LENGTH[length] & (length <= width) & np.isfinite(time_s)).all():
        return frames
    source.add_warning(f"{np.count_nonzero(~is_valid):,} invalid frame(s) were skipped.")
    return frames.select_rows(is_valid)


def format_candump_line(time_s: float, bus: str, can_id: int, flags: int, data: bytes) -> str:
    """Format one frame as a line of the can-utils log format."""
    id_text = (
        f"{can_id & MAX_EXTENDED_ID | ERROR_ID_BIT:08X}" if flags & ERROR else format_id(can_id)
    )
    type_marker = (
        "R" if flags & REMOTE else f"#{bool(flags & BITRATE_SWITCH):d}" if flags & FD else ""
    )
    return f"({time_s:.6f}) {bus} {id_text}#{type_marker}{data.hex().upper()}\n"
