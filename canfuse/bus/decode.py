"""Vectorized decoding of all frames of one message, from its cantools definition."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from canfuse.arrays import Bools, Floats, Ints, Numbers
from canfuse.logs.frames import FD_LENGTHS, Frames

if TYPE_CHECKING:
    from cantools.database.can import Message
    from cantools.database.can import Signal as Layout

# If at least this fraction of frames has the DBC's length, other lengths are other messages.
_MIN_NOMINAL_FRACTION = 0.2

_Lengths = NDArray[np.uint8] | NDArray[np.uint16]
# The (multiplexer name, value) pairs that select a page. Empty for a plain message.
_PagePath = tuple[tuple[str, int], ...]
# Frame lengths of one message key so far, by page.
LengthHistograms = dict[_PagePath, Counter[int]]


@dataclass(frozen=True)
class SignalGroup:
    """Signals that the same frames carry: a whole message, or one multiplexed page of it."""

    time_s: Floats
    values: dict[str, Numbers]


@dataclass(frozen=True)
class DecodedMessage:
    groups: list[SignalGroup]
    wrong_length_count: int  # Counts of skipped frames, by cause.
    unknown_multiplexer_count: int


def matches_length(message: Message, length: int) -> bool:
    """Return whether `length` is the message's, or that padded to the next CAN FD length."""
    padded = next((size for size in FD_LENGTHS if size >= message.length), None)
    return length in (message.length, padded)


def select_valid_lengths(message: Message, histogram: Counter[int]) -> list[int]:
    """Return the frame lengths to decode. A frame of another length is truncated or foreign.

    Models of one make send a message with different lengths, so where the DBC's length is rare
    the majority length replaces it. One short frame alone is indistinguishable from truncation.
    """
    nominal = [length for length in histogram if matches_length(message, length)]
    if sum(histogram[length] for length in nominal) >= _MIN_NOMINAL_FRACTION * histogram.total():
        return nominal
    ((length, count),) = histogram.most_common(1)
    is_established = 2 * count > histogram.total() and (count > 1 or length > message.length)
    return [length] if is_established else nominal


def count_required_bytes(layout: Layout) -> int:
    """Return the minimum frame length that holds all bits of the signal."""
    return -(-(get_start_bit(layout) + layout.length) // 8)


def decode_message(
    message: Message, frames: Frames, rows: Ints, histograms: LengthHistograms | None = None
) -> DecodedMessage:
    """Decode `rows` of `frames`. Integer signals are returned as exact integers.

    A signal is decoded from each frame of a valid length that holds all its bits. `histograms`
    accumulates the message's frame lengths across calls; by default only `rows` are counted.
    """
    if not len(rows):
        return DecodedMessage([], 0, 0)
    words = frames.data.view("<u8")
    columns = [
        words[:, index][rows] if index < words.shape[1] else np.zeros(len(rows), np.uint64)
        for index in range(-(-message.length // 8))
    ]
    histograms = {} if histograms is None else histograms
    batch = _Batch(message, frames.time_s[rows], frames.length[rows], _Payload(columns), histograms)
    return batch.decode_pages() if message.is_multiplexed() else batch.decode_plain()


def decode_payloads(message: Message, time_s: Floats, payloads: list[bytes]) -> DecodedMessage:
    """Decode reassembled `payloads`, whose length may vary up to that of `message`."""
    if not payloads:
        return DecodedMessage([], 0, 0)
    lengths = np.array([len(payload) for payload in payloads], np.uint16)
    word_count = -(-int(lengths.max()) // 8)
    content = b"".join(payload.ljust(8 * word_count, b"\0") for payload in payloads)
    words = np.frombuffer(content, "<u8").reshape(-1, word_count)
    batch = _Batch(message, time_s, lengths, _Payload(list(words.T)), None)
    return batch.decode_pages() if message.is_multiplexed() else batch.decode_plain()


def get_start_bit(layout: Layout) -> int:
    """Return the index of the signal's first bit, numbered in the signal's byte order."""
    if layout.byte_order == "little_endian":
        return layout.start
    return 8 * (layout.start // 8) + 7 - layout.start % 8


@dataclass
class _Batch:
    """The frames of one message key in one block."""

    message: Message
    time_s: Floats
    lengths: _Lengths
    payload: _Payload
    histograms: LengthHistograms | None  # None accepts every length.
    _wrong_length_rows: list[Ints] = field(default_factory=list)
    _unknown_page_rows: list[Ints] = field(default_factory=list)

    def decode_plain(self) -> DecodedMessage:
        layouts, row_count = self.message.signals, len(self.lengths)
        is_valid = self._validate_lengths((), self.lengths)
        if is_valid.all() and self.lengths.min() >= self.message.length:
            values = {layout.name: self.payload.decode_signal(layout) for layout in layouts}
            return DecodedMessage([SignalGroup(self.time_s, values)] if values else [], 0, 0)
        rows = np.flatnonzero(is_valid)
        groups = list(self._decode_groups(layouts, rows))
        return DecodedMessage(
            groups, row_count - len(rows) if groups or not layouts else row_count, 0
        )

    def decode_pages(self) -> DecodedMessage:
        pages: dict[str, list[Ints]] = {}
        for name, page in self._walk_tree(self.message.signal_tree, np.arange(len(self.lengths))):
            pages.setdefault(name, []).append(page)
        is_valid = np.ones(len(self.lengths), bool)
        for rows in self._wrong_length_rows:
            is_valid[rows] = False
        length_valid_count = int(is_valid.sum())
        for rows in self._unknown_page_rows:
            is_valid[rows] = False
        names_by_pages: dict[tuple[int, ...], list[str]] = {}
        for name, signal_pages in pages.items():
            names_by_pages.setdefault(tuple(map(id, signal_pages)), []).append(name)
        groups: list[SignalGroup] = []
        for names in names_by_pages.values():
            parts = pages[names[0]]
            rows = parts[0] if len(parts) == 1 else np.sort(np.concatenate(parts))
            layouts = [self.message.get_signal_by_name(name) for name in names]
            groups += self._decode_groups(layouts, rows[is_valid[rows]])
        unknown_count = length_valid_count - int(is_valid.sum())
        return DecodedMessage(groups, len(is_valid) - length_valid_count, unknown_count)

    def _validate_lengths(self, path: _PagePath, lengths: _Lengths) -> Bools:
        """Add `lengths` to the histogram of page `path`, and return which of them are valid."""
        if self.histograms is None:
            return np.ones(len(lengths), bool)
        histogram = self.histograms.setdefault(path, Counter())
        if (lengths == lengths[0]).all():
            histogram[length := int(lengths[0])] += len(lengths)
            return np.full(len(lengths), length in select_valid_lengths(self.message, histogram))
        counts = enumerate(np.bincount(lengths).tolist())
        histogram.update({length: count for length, count in counts if count})
        return np.isin(lengths, select_valid_lengths(self.message, histogram))

    def _decode_groups(self, layouts: list[Layout], rows: Ints) -> Iterator[SignalGroup]:
        """Yield each of `layouts` for those of `rows` that are long enough to hold it."""
        if not len(rows):
            return
        lengths = self.lengths[rows]
        distinct = [int(lengths[0])] if (lengths == lengths[0]).all() else np.unique(lengths)
        by_min_length: dict[int, list[Layout]] = {}
        for layout in layouts:
            required = count_required_bytes(layout)
            if min_length := next((int(length) for length in distinct if length >= required), 0):
                by_min_length.setdefault(min_length, []).append(layout)
        for min_length, members in by_min_length.items():
            selected = rows if min_length == distinct[0] else rows[lengths >= min_length]
            payload = self.payload.select_rows(selected)
            values = {layout.name: payload.decode_signal(layout) for layout in members}
            yield SignalGroup(self.time_s[selected], values)

    def _walk_tree(self, tree: Any, rows: Ints, path: _PagePath = ()) -> Iterator[tuple[str, Ints]]:
        """Yield each signal of cantools' signal tree with the rows that carry it."""
        if all(isinstance(node, str) for node in tree):
            self._wrong_length_rows.append(rows[~self._validate_lengths(path, self.lengths[rows])])
        for node in tree:
            if isinstance(node, str):
                yield node, rows
                continue
            for name, branches in node.items():
                yield name, rows
                for value, page in self._split_pages(name, rows):
                    if value in branches:
                        yield from self._walk_tree(branches[value], page, (*path, (name, value)))
                    else:
                        self._unknown_page_rows.append(page)

    def _split_pages(self, multiplexer: str, rows: Ints) -> Iterator[tuple[int, Ints]]:
        layout = self.message.get_signal_by_name(multiplexer)
        if (is_short := self.lengths[rows] < count_required_bytes(layout)).any():
            self._wrong_length_rows.append(rows[is_short])
            rows = rows[~is_short]
        if len(rows):
            multiplexer_values = self.payload.select_rows(rows).decode_signal(layout)
            order = np.argsort(multiplexer_values, kind="stable")
            values, starts = np.unique(multiplexer_values[order], return_index=True)
            yield from zip(map(int, values), np.split(rows[order], starts[1:]), strict=True)


@dataclass(frozen=True)
class _Payload:
    """Payloads as 64-bit words, for vectorized bit-field extraction."""

    little_endian_words: list[NDArray[np.uint64]]  # One column per 8 bytes of payload.

    @cached_property
    def big_endian_words(self) -> list[NDArray[np.uint64]]:
        return [word.byteswap() for word in self.little_endian_words]

    def select_rows(self, rows: Ints) -> _Payload:
        return _Payload([word[rows] for word in self.little_endian_words])

    def decode_signal(self, layout: Layout) -> Numbers:
        """Return physical values; int64 if scale and offset are integers and nothing overflows."""
        raw = self._extract_raw(layout)
        scale, offset = layout.scale, layout.offset
        if scale == 1 and offset == 0:
            return raw
        is_integer = (
            not layout.is_float and float(scale).is_integer() and float(offset).is_integer()
        )
        if is_integer and abs(scale) * 2**layout.length + abs(offset) < 2**63:
            return raw * int(scale) + int(offset)
        with np.errstate(all="ignore"):  # Float signals may hold infinities.
            scaled: Floats = raw * float(scale)
            if offset:
                scaled += float(offset)
        return scaled

    def _extract_raw(self, layout: Layout) -> Numbers:
        bit_count = layout.length
        word, bit = divmod(get_start_bit(layout), 64)
        # Left-align the signal in a word, so that one arithmetic shift extends its sign.
        if layout.byte_order == "big_endian":
            aligned = self.big_endian_words[word] << bit
            if bit + bit_count > 64:
                aligned |= self.big_endian_words[word + 1] >> (64 - bit)
        elif bit + bit_count > 64:
            aligned = (
                self.little_endian_words[word] >> bit
                | self.little_endian_words[word + 1] << (64 - bit)
            ) << (64 - bit_count)
        else:
            aligned = self.little_endian_words[word] << (64 - bit - bit_count)
        raw: Numbers = (
            aligned.view(np.int64) if layout.is_signed and not layout.is_float else aligned
        )
        raw >>= 64 - bit_count
        if layout.is_float:
            with np.errstate(invalid="ignore"):
                return (
                    raw.astype(f"u{bit_count // 8}").view(f"f{bit_count // 8}").astype(np.float64)
                )
        return raw if bit_count == 64 else raw.view(np.int64)
