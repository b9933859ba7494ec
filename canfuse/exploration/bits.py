"""Bit-level statistics of a message, and signal layouts from selected bits.

A bit's index is that of a DBC: `8 * byte + bit`, where bit 0 is the least significant.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from canfuse.arrays import Ints
from canfuse.bus.specs import ByteOrder, SignalSpec

_BYTE_BITS = np.arange(256)[:, None] >> np.arange(8) & 1


def compute_flips(data: NDArray[np.uint8], pages: Ints | None = None) -> NDArray[np.uint8]:
    """Return each payload XOR the previous one, or the previous one with the same `pages` value."""
    order = slice(None) if pages is None else np.argsort(pages, kind="stable")
    words = data.view(np.uint64)[order]
    ordered_flips = np.zeros_like(words)
    np.bitwise_xor(words[1:], words[:-1], out=ordered_flips[1:])
    if pages is None:
        return ordered_flips.view(np.uint8)
    ordered_flips[1:][np.diff(pages[order]) != 0] = 0
    flips = np.empty_like(ordered_flips)
    flips[order] = ordered_flips
    return flips.view(np.uint8)


def count_set_bits(data: NDArray[np.uint8]) -> Ints:
    """Return the number of rows of `data` in which each bit is set."""
    counts = np.zeros((data.shape[1], 8), np.int64)
    used_words = np.bitwise_or.reduce(data.view(np.uint64), axis=0)
    for index in np.flatnonzero(used_words.view(np.uint8)):
        counts[index] = np.bincount(data[:, index], minlength=256) @ _BYTE_BITS
    return counts.ravel()


def select_bits(
    signal: SignalSpec, first_bit: int, last_bit: int, byte_order: ByteOrder | None = None
) -> SignalSpec:
    """Return `signal` moved to the bits from `first_bit` to `last_bit`, at most 64 of them.

    Without `byte_order`, `first_bit` is taken as the most significant: the signal is big-endian if
    `last_bit` is in a later byte, little-endian if in an earlier one, and else keeps its order.
    """
    if byte_order is None and first_bit // 8 != last_bit // 8:
        byte_order = "big_endian" if last_bit > first_bit else "little_endian"
    byte_order = byte_order or signal.byte_order
    mask = 7 if byte_order == "big_endian" else 0  # XOR with it makes the bits consecutive.
    first = first_bit ^ mask
    last = min(max(last_bit ^ mask, first - 63), first + 63)
    start_bit, length = min(first, last) ^ mask, abs(last - first) + 1
    return replace(signal, start_bit=start_bit, length=length, byte_order=byte_order)


def set_byte_order(signal: SignalSpec, byte_order: ByteOrder) -> SignalSpec:
    """Return `signal` in `byte_order`, on the same bits if they are in one byte or whole bytes."""
    bits = signal.bits
    if byte_order == signal.byte_order or bits[0] // 8 == bits[-1] // 8:
        return select_bits(signal, bits[0], bits[-1], byte_order)
    return replace(signal, start_bit=signal.start_bit ^ 7, byte_order=byte_order)
