"""VINs that are broadcast as ASCII: in one frame, in multiplexed pages, or across several ids."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from canfuse.arrays import Bools, Image, Ints
from canfuse.logs.frames import MessageKey
from canfuse.privacy.frame_rule import FrameRule
from canfuse.privacy.text import (
    IS_VIN_CHARACTER,
    VIN_CHARACTER_RUN,
    VIN_LENGTH,
    find_vins,
    is_vin_fragment,
)

_PADDING = b"\0\xff *\xaa"
_IS_PADDING = np.isin(np.arange(256), list(_PADDING))
_SAMPLE_FRAME_COUNT = 256  # Of each id, from each of the start and the text-like frames of a block.
_MAX_SAMPLE_BLOCKS = 16
_MAX_PAGE_COUNT = 64
_NOT_CONSTANT = 1  # Stands for a byte that varies within a page; it is not a VIN character.


@dataclass(frozen=True)
class _Page:
    """The frames of one id that have one multiplexer value."""

    value: int
    example: bytes
    constant_bytes: bytes
    frame_count: int

    @property
    def max_text_run(self) -> bytes:
        return max(VIN_CHARACTER_RUN.findall(self.constant_bytes), key=len, default=b"")

    @property
    def is_padded_text(self) -> bool:
        return bool(self.max_text_run) and self.constant_bytes.strip(_PADDING) == self.max_text_run


class BroadcastScanner:
    """Samples each id's payloads, and searches them for constant text."""

    def __init__(self) -> None:
        self._samples: dict[MessageKey, list[Image]] = defaultdict(list)
        self._block_counts: Counter[MessageKey] = Counter()

    def add_frames(self, message_key: MessageKey, payloads: Image, lengths: Ints) -> None:
        payloads = payloads[:, : int(lengths.max())]
        text_rows = np.flatnonzero(_has_character_run(IS_VIN_CHARACTER[payloads]))
        self._block_counts[message_key] += 1
        is_first_block = self._block_counts[message_key] == 1
        if (is_first_block or len(text_rows)) and len(
            self._samples[message_key]
        ) < _MAX_SAMPLE_BLOCKS:
            # Evenly spaced frames show which bytes vary; consecutive ones show all the pages.
            leading_rows = np.arange(min(len(payloads), _SAMPLE_FRAME_COUNT))
            spaced_rows = np.linspace(0, len(payloads) - 1, _SAMPLE_FRAME_COUNT).astype(int)
            rows = np.unique(np.r_[leading_rows, spaced_rows, text_rows[:_SAMPLE_FRAME_COUNT]])
            self._samples[message_key].append(payloads[rows])

    def build_rules(self) -> list[FrameRule]:
        rules: list[FrameRule] = []
        constant_pages: dict[MessageKey, _Page] = {}
        for message_key, blocks in self._samples.items():
            width = max(block.shape[1] for block in blocks)
            payloads = np.concatenate(
                [np.pad(b, ((0, 0), (0, width - b.shape[1]))) for b in blocks]
            )
            if not IS_VIN_CHARACTER[payloads].any():
                continue
            (constant_pages[message_key],) = _split_pages(payloads, bytes(width))
            rules += _find_multiplexed_vin(message_key, payloads)
            rules += _find_sequential_vin(message_key, payloads)
        return [*rules, *_find_vin_across_ids(constant_pages)]


def _has_character_run(is_character: Bools) -> Bools:
    """Return which rows of `is_character` have three consecutive VIN characters."""
    is_run_start: Bools = is_character[:, :-2] & is_character[:, 1:-1] & is_character[:, 2:]
    return np.asarray(is_run_start.any(axis=1))


def _find_vin_across_ids(pages: dict[MessageKey, _Page]) -> Iterator[FrameRule]:
    """Yield the ids with constant text, and those near them that hold its short remainder."""
    text_keys = [
        message_key for message_key, page in pages.items() if is_vin_fragment(page.max_text_run)
    ]
    for message_key, page in pages.items():
        id_distance = min(
            (
                abs(message_key.can_id - can_id)
                for bus, can_id in text_keys
                if bus == message_key.bus
            ),
            default=math.inf,
        )
        run = page.max_text_run
        is_leading_text = bool(run) and page.constant_bytes.startswith(run)
        is_remainder = (id_distance <= 1 and is_leading_text) or (
            id_distance <= 0x100 and page.is_padded_text and len(run) > 2 and len(set(run)) > 1
        )
        if message_key in text_keys or is_remainder:
            yield _create_rule(message_key, b"", page)


def _find_multiplexed_vin(message_key: MessageKey, payloads: Image) -> list[FrameRule]:
    is_character = IS_VIN_CHARACTER[payloads]
    is_text_column = (is_character | _IS_PADDING[payloads]).mean(axis=0) > 0.9
    has_run = _has_character_run(is_character).any()
    characters = np.unique(payloads[is_character if has_run else is_character & is_text_column])
    if len(characters) < 4:
        return []
    fragment_rules: list[FrameRule] = []
    for mask in _generate_multiplexer_masks(payloads.shape[1]):
        if len(pages := _split_pages(payloads, mask)) < 2:
            continue
        if vin_pages := _assemble_vin(pages):
            return [_create_rule(message_key, mask, page) for page in vin_pages]
        # The log may lack a page, or a page may have other data between the characters.
        text_values = [
            page.value
            for page in pages
            if is_vin_fragment(page.max_text_run) and (page.frame_count > 1 or len(payloads) <= 4)
        ]
        if text_values and not fragment_rules and any(mask[:2]) and _is_enumeration(pages):
            fragment_rules = [
                _create_rule(message_key, mask, page)
                for page in pages
                if min(abs(page.value - value) for value in text_values) <= 2
                and (len(page.max_text_run) > 2 or page.is_padded_text)
            ]
    return fragment_rules


def _find_sequential_vin(message_key: MessageKey, payloads: Image) -> list[FrameRule]:
    """Return rules for consecutive frames that spell a VIN after a header of any content."""
    for header_length in range(min(3, payloads.shape[1])):
        bodies = np.ascontiguousarray(payloads[:, header_length:])
        body_length, data = bodies.shape[1], bodies.tobytes()
        if len(np.unique(bodies.view(f"V{body_length}"))) > _MAX_PAGE_COUNT:
            continue
        for start, end in find_vins(data):
            rows = range(start // body_length, (end - 1) // body_length + 1)
            examples = dict.fromkeys(payloads[row].tobytes() for row in rows)
            if is_vin_fragment(data[start : start + 8]):
                mask = bytes(header_length) + b"\xff" * body_length
                indices = tuple(range(header_length, len(mask)))
                return [
                    FrameRule("vin", *message_key, mask, example, indices) for example in examples
                ]
    return []


def _generate_multiplexer_masks(width: int) -> Iterator[bytes]:
    for byte_index in sorted({*range(min(width, 8)), width - 1}):
        for bits in (0xFF, 0x0F, 0xF0, 0x03):
            yield (bytes(byte_index) + bytes([bits])).ljust(width, b"\0")
        if byte_index == 0 and width > 2:
            yield b"\xff\xff".ljust(width, b"\0")


def _split_pages(payloads: Image, mask: bytes) -> list[_Page]:
    """Return the pages in order of multiplexer value, or none if there are too many."""
    columns = [index for index, bits in enumerate(mask) if bits]
    keys = np.zeros(len(payloads), np.int64)
    for column in columns:
        keys = keys << 8 | (payloads[:, column] & mask[column]) // (mask[column] & -mask[column])
    order = np.argsort(keys, kind="stable")
    values, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
    if len(values) > _MAX_PAGE_COUNT:
        return []
    # An ECU sends padding until it has learned the VIN.
    payloads = payloads[order]
    is_padding = _IS_PADDING[payloads]
    maximum = np.maximum.reduceat(np.where(is_padding, 0, payloads), starts)
    minimum = np.minimum.reduceat(np.where(is_padding, 0xFF, payloads), starts)
    constant = np.where(minimum >= maximum, maximum, _NOT_CONSTANT).astype(np.uint8)
    constant[:, columns] = 0
    examples = maximum.copy()
    examples[:, columns] = payloads[starts][:, columns]
    return [
        _Page(int(value), example.tobytes(), constant_row.tobytes(), int(count))
        for value, example, constant_row, count in zip(
            values, examples, constant, counts, strict=True
        )
    ]


def _assemble_vin(pages: list[_Page]) -> list[_Page]:
    """Return the consecutive pages whose text forms a VIN, or an empty list."""
    text_pages = [page for page in pages if page.max_text_run]
    for _, group in groupby(enumerate(text_pages), lambda item: item[1].value - item[0]):
        consecutive = [page for _, page in group]
        runs = [page.max_text_run for page in consecutive]
        # All pages but the first and the last are full, and hold little besides the VIN.
        is_regular = len({len(run) for run in runs[1:-1]}) <= 1
        is_vin_sized = VIN_LENGTH <= sum(map(len, runs)) <= VIN_LENGTH + 7
        texts = (b"".join(runs), b"".join(run[::-1] for run in runs))  # Either byte order.
        if is_regular and is_vin_sized and any(any(find_vins(text)) for text in texts):
            return consecutive
    return []


def _is_enumeration(pages: list[_Page]) -> bool:
    """Return whether the values resemble a multiplexer's, as opposed to a measurement's."""
    has_successor = any(np.diff([page.value for page in pages]) == 1)
    text_pages = [page for page in pages if is_vin_fragment(page.max_text_run)]
    return has_successor and len(text_pages) <= 8


def _create_rule(message_key: MessageKey, mask: bytes, page: _Page) -> FrameRule:
    start = page.constant_bytes.index(page.max_text_run)
    byte_indices = tuple(range(start, start + len(page.max_text_run)))
    return FrameRule("vin", *message_key, mask, page.example, byte_indices)
