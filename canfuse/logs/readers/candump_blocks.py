"""A vectorized parser for blocks of classic frames, exactly as `candump -L` writes them.

It is several times faster than the general text parser, which reads every other block.
"""

import re

import numpy as np
from numpy.typing import NDArray

from canfuse.arrays import Bools, Floats, Ints
from canfuse.logs.frames import EXTENDED, MAX_BUSES, MAX_EXTENDED_ID, MAX_STANDARD_ID, Frames

_Bytes = NDArray[np.uint8]
_Words = NDArray[np.uint64]

_FIRST_LINE = re.compile(rb"(\([0-9]{1,10}\.)[0-9]{6}\) [^#\n]+#[0-9A-Fa-f]*( [RT])?\n")
_SECONDS = re.compile(rb"\(([0-9]+)\.")
_BUS_NAME = re.compile(rb"[\w.-]+")
_MAX_EXACT_US = 1 << 53
_WINDOW_BYTES = 16
# Item n keeps the first n bytes of a window.
_PREFIX_MASKS = (255 * np.tri(_WINDOW_BYTES + 1, _WINDOW_BYTES, -1, np.uint8)).view("V16").ravel()
_ZERO_DIGITS = int.from_bytes(b"0" * 8)


class _IrregularBlockError(Exception):
    """A line has another layout than the block's first, or is not a classic data frame."""


def parse_regular_block(block: bytes) -> Frames | None:
    """Return one frame per line of `block`, or None if any line needs the general parser."""
    if not (match := _FIRST_LINE.match(block)) or not block.endswith(b"\n"):
        return None
    try:
        return _parse_lines(block, len(match[1]), has_direction=bool(match[2]))
    except _IrregularBlockError:
        return None


def _parse_lines(block: bytes, seconds_width: int, *, has_direction: bool) -> Frames:
    text = np.frombuffer(block + bytes(_WINDOW_BYTES), np.uint8)
    ends, separators = np.flatnonzero(text == ord("\n")), np.flatnonzero(text == ord("#"))
    _require(len(ends) == len(separators))
    starts = np.append(0, ends[:-1] + 1)
    bus_starts = starts + (seconds_width + len("000000) "))
    if has_direction:
        ends -= 2
        _require((text[ends] == ord(" ")).all() and np.isin(text[ends + 1], [*b"RT"]).all())
    digit_counts = ends - separators - 1
    _require((separators > bus_starts).all() and not (digit_counts & 1).any())
    _require(digit_counts.min() >= 0 and digit_counts.max() <= _WINDOW_BYTES)

    can_id, bus_ends = _parse_ids(text, separators)
    bus, buses = _parse_buses(text, bus_starts, bus_ends - bus_starts)
    masks = _PREFIX_MASKS[digit_counts].view(np.uint8)
    digits = (_read_windows(text, separators + 1, _WINDOW_BYTES) & masks) | (ord("0") & ~masks)
    return Frames(
        _parse_times_s(text, starts, seconds_width),
        bus,
        can_id,
        np.zeros(len(ends), np.uint8),
        digit_counts.astype(np.uint8) >> 1,
        _decode_hex(digits).reshape(-1, 8),
        buses,
    )


def _parse_times_s(text: _Bytes, starts: Ints, seconds_width: int) -> Floats:
    """Parse `(SECONDS.MICROSECONDS) `. Each run of equal seconds is parsed once."""
    prefixes = _read_windows(text, starts, seconds_width)
    changed_rows = np.flatnonzero(prefixes[seconds_width:] != prefixes[:-seconds_width])
    run_starts = np.append(0, np.unique(changed_rows // seconds_width) + 1)
    matches = list(map(_SECONDS.fullmatch, prefixes.view(f"V{seconds_width}")[run_starts].tolist()))
    seconds = np.array([int(match[1]) for match in matches if match])
    _require(len(seconds) == len(run_starts) and 1e6 * (seconds.max() + 1) < _MAX_EXACT_US)

    words: _Words = _read_windows(text, starts + seconds_width, 8).view("<u8")
    _require((words >> 48 == int.from_bytes(b") ", "little")).all())
    words = (words << 16 | 0x3030) ^ _ZERO_DIGITS
    _require(words.view(np.uint8).max() <= 9)
    # Combine neighbouring digits into numbers of two, four and eight digits.
    words = (words * 10 + (words >> 8)) & 0x00FF00FF00FF00FF
    words = (words * 100 + (words >> 16)) & 0x0000FFFF0000FFFF
    words = (words * 10000 + (words >> 32)) & 0xFFFFFFFF
    whole_us: Ints = np.repeat(1_000_000 * seconds, np.diff(run_starts, append=len(starts)))
    return (whole_us + words.view(np.int64)) / 1e6


def _parse_ids(text: _Bytes, separators: Ints) -> tuple[NDArray[np.uint32], Ints]:
    """Return the id of three or eight digits before each `#`, and the offset of the space."""
    words: _Words = _read_windows(text, separators - 8, 8).view("<u8")
    is_extended = (words >> 32).astype(np.uint8) != ord(" ")
    space_offsets: Ints = separators - 4 - 5 * is_extended
    _require((text[space_offsets] == ord(" ")).all())
    digits = np.where(is_extended, words, words & 0xFFFFFF0000000000 | _ZERO_DIGITS >> 24)
    can_id = _decode_hex(digits.view(np.uint8)).view(">u4").astype(np.uint32)
    _require(can_id.max() <= MAX_EXTENDED_ID)  # Higher bits mark an error frame.
    can_id[is_extended | (can_id > MAX_STANDARD_ID)] |= EXTENDED
    return can_id, space_offsets


def _parse_buses(text: _Bytes, starts: Ints, lengths: Ints) -> tuple[_Bytes, tuple[str, ...]]:
    _require(lengths.min() > 0 and lengths.max() <= 8)
    masks: _Words = _PREFIX_MASKS.view(np.uint64)[::2]
    words: _Words = _read_windows(text, starts, 8).view(np.uint64) & masks[lengths]
    masks_by_name: dict[str, Bools] = {}
    is_assigned = np.zeros(len(words), bool)
    while not is_assigned[row := is_assigned.argmin()]:
        name = text[starts[row] :][: lengths[row]].tobytes()
        _require(_BUS_NAME.fullmatch(name) and len(masks_by_name) < MAX_BUSES)
        masks_by_name[name.decode()] = is_on_bus = words == words[row]
        is_assigned |= is_on_bus
    names, indices = tuple(sorted(masks_by_name)), np.zeros(len(words), np.uint8)
    for index, bus in enumerate(names):
        indices += masks_by_name[bus] * np.uint8(index)
    return indices, names


def _decode_hex(digits: _Bytes) -> _Bytes:
    _require(((digits - ord("0") < 10) | ((digits | 0x20) - ord("a") < 6)).all())
    pairs = ((digits & 15) + 9 * (digits >> 6)).view("<u2")
    return (pairs << 4 | pairs >> 8).astype(np.uint8)


def _read_windows(text: _Bytes, offsets: Ints, width: int) -> _Bytes:
    """Return the `width` bytes at each of `offsets`, concatenated."""
    windows = np.ndarray(len(text) - width + 1, f"V{width}", text, strides=(1,))
    return windows[offsets].view(np.uint8)


def _require(condition: object) -> None:
    if not condition:
        raise _IrregularBlockError
