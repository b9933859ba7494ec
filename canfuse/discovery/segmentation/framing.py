"""Detection of the parts of a message that carry no measurement: checksums and multiplexers."""

import numpy as np

from canfuse.arrays import Floats, Ints
from canfuse.discovery.segmentation.fields import BitRange, Payloads

_MIN_CHANGE_COUNT = 20
_MIN_CONSTANT_FRACTION = 0.98
_MIN_CRC_FLIP_RATE = 0.36
_MAX_PAGE_COUNT = 64
_MIN_FRAMES_PER_PAGE = 12
_MIN_PAGE_BIT_COUNT = 7
_MIN_FLIP_RATE_RATIO = 4.0
# (least significant bit, length) within a byte, with the narrowest first.
_MULTIPLEXER_RANGES = (
    *((0, length) for length in (1, 2, 3, 4, 5)),
    *((8 - length, length) for length in (1, 2, 3, 4)),
    (4, 2),
    (0, 8),
)


def find_checksum_bits(payloads: Payloads) -> set[int]:
    """Return the bits of an additive, XOR or nibble checksum, or of a CRC."""
    payloads = payloads[np.append(True, (payloads[1:] != payloads[:-1]).any(axis=1))]
    if len(payloads) < _MIN_CHANGE_COUNT:
        return set()
    flips = payloads[1:] ^ payloads[:-1]
    change_rates = (flips != 0).mean(axis=0)
    total = payloads.sum(axis=1, dtype=np.int64)
    nibble_total = (payloads >> 4).sum(axis=1, dtype=np.int64) + total
    if np.mean(flips[:, -1] & 0xF != 0) > 0.5 and _is_constant(nibble_total % 16):
        return {8 * (payloads.shape[1] - 1) + bit for bit in range(4)}
    varying_indices = np.flatnonzero(change_rates).tolist()
    is_symmetric = _is_constant(total % 256) or _is_constant(np.bitwise_xor.reduce(payloads, 1))
    for index in (varying_indices[-1], varying_indices[0]) if varying_indices[1:] else ():
        is_sum = is_symmetric or _is_constant((total - 2 * payloads[:, index].astype(int)) % 256)
        if is_sum and change_rates[index] > 0.6:
            return set(range(8 * index, 8 * index + 8))
    # A CRC changes whenever any other bit does, and then each of its bits flips half of the time.
    flip_rates = _compute_flip_rates(flips).reshape(-1, 8)
    is_crc = (change_rates > 0.96) & (flip_rates.min(axis=1) > _MIN_CRC_FLIP_RATE)
    byte_indices = [index for index in (0, len(is_crc) - 1) if is_crc[index]]
    byte_indices += [1] * bool(len(is_crc) > 2 and is_crc[:2].all())  # A 16-bit CRC.
    return {8 * index + bit for index in byte_indices for bit in range(8)}


def find_multiplexer(payloads: Payloads, checksum_bits: set[int]) -> BitRange | None:
    """Return the field that selects pages: grouping the frames by it makes other bits steady."""
    if len(payloads) < 2 * _MIN_FRAMES_PER_PAGE:
        return None
    flip_rates = _compute_flip_rates(payloads[1:] ^ payloads[:-1])
    flip_rates[list(checksum_bits)] = 0
    if np.count_nonzero(flip_rates > 0.1) <= _MIN_PAGE_BIT_COUNT:
        return None
    best, best_gain = None, 0.0
    for byte_index in np.flatnonzero(flip_rates.reshape(-1, 8).max(axis=1) > 0.3).tolist()[:3]:
        for bit, length in _MULTIPLEXER_RANGES:
            candidate = BitRange(8 * byte_index + bit, length)
            values = candidate.extract_values(payloads)
            page_count = np.count_nonzero(np.bincount(values))
            max_page_count = min(_MAX_PAGE_COUNT, len(payloads) // _MIN_FRAMES_PER_PAGE)
            if page_count > max_page_count or np.mean(values[1:] != values[:-1]) < 0.3:
                continue
            grouped = payloads[np.argsort(values, kind="stable")]
            page_flip_rates = _compute_flip_rates(grouped[1:] ^ grouped[:-1])
            is_steadier = (flip_rates > 0.1) & (flip_rates > _MIN_FLIP_RATE_RATIO * page_flip_rates)
            is_steadier[candidate.bits] = False
            gain = float((flip_rates - page_flip_rates)[is_steadier].sum())
            if is_steadier.sum() >= _MIN_PAGE_BIT_COUNT and gain > 1.1 * best_gain:
                best, best_gain = candidate, gain
    return best


def is_counter(values: Ints, length: int) -> bool:
    """Return whether `values` advance by a constant step, or cycle through 0 to some maximum."""
    steps = np.diff(values) % (1 << length)
    steps = steps[steps != 0]
    if length < 2 or 4 * len(steps) < len(values) or len(steps) < _MIN_CHANGE_COUNT:
        return False
    return bool(np.mean(steps == np.median(steps)) > 0.65)


def _compute_flip_rates(flips: Payloads) -> Floats:
    counts = np.unpackbits(flips, axis=1, bitorder="little").sum(axis=0, dtype=np.int32)
    return np.asarray(counts / len(flips))


def _is_constant(values: Ints) -> bool:
    return bool(np.bincount(values).max() >= _MIN_CONSTANT_FRACTION * len(values))
