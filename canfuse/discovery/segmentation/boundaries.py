"""Field boundaries by minimum description length.

The cost of a bit range is the code length of its frame-to-frame differences. Joining two ranges
lowers the cost only where one carries into the other. Dynamic programming finds the cheapest
partition in each byte order.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from canfuse.arrays import Floats, Ints
from canfuse.bus.specs import ByteOrder
from canfuse.discovery.segmentation.fields import BitRange, Payloads

_MAX_LENGTH = 20
_PAIRS_PER_BIT = 24  # The expected number of sampled flips of each bit.
_FIELD_PENALTY_BITS = 4.0
# Per change of a field. It joins noisy low bits, which cost the same inside and outside the field.
_CHANGE_PENALTY_BITS = 0.15
_CLASS_COUNT = 2 * (_MAX_LENGTH + 2)


@dataclass(frozen=True)
class Segment:
    bit_range: BitRange
    is_signed: bool
    cost_bits: float


def find_segments(payloads: Payloads, excluded_bits: set[int]) -> list[Segment]:
    """Partition the bits that change between consecutive `payloads`, except `excluded_bits`."""
    is_included = np.ones(8 * payloads.shape[1], bool)
    is_included[list(excluded_bits)] = False
    masked = payloads & np.packbits(is_included, bitorder="little")
    rows, weights = _sample_pairs(masked[1:] ^ masked[:-1])
    if not len(rows):
        return []
    bits = np.unpackbits(masked[np.array((rows, rows + 1))], axis=2, bitorder="little")
    bits = np.ascontiguousarray(bits.transpose(2, 0, 1))  # (bits, 2, pairs)
    little, big = (
        _partition_bits(bits, weights, excluded_bits, byte_order)
        for byte_order in ("little_endian", "big_endian")
    )
    return _select_byte_orders(little, big)


def _sample_pairs(flips: Payloads) -> tuple[Ints, Floats]:
    """Return an importance sample of the frame pairs that keeps rare flips, and its weights.

    The last weight is that of all pairs without a change.
    """
    changed_rows = np.flatnonzero(flips.any(axis=1))
    flips = flips[changed_rows]
    byte_bits = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)
    probabilities = np.zeros(len(flips))
    for column in flips.T:
        flip_counts = np.bincount(column, minlength=256) @ byte_bits
        by_byte_value = (byte_bits * _PAIRS_PER_BIT / np.maximum(flip_counts, 1)).max(axis=1)
        np.maximum(probabilities, by_byte_value[column], out=probabilities)
    probabilities = np.minimum(probabilities + 8 * _PAIRS_PER_BIT / max(len(flips), 1), 1)
    is_sampled = np.random.default_rng(0).random(len(flips)) < probabilities
    unchanged_count = changed_rows[-1] + 1 - len(changed_rows) if len(changed_rows) else 0
    return changed_rows[is_sampled], np.append(1 / probabilities[is_sampled], unchanged_count)


def _partition_bits(
    bits: NDArray[np.uint8], weights: Floats, excluded_bits: set[int], byte_order: ByteOrder
) -> list[Segment]:
    """Return the cheapest partition, with the bits ordered by significance in `byte_order`."""
    bit_count = len(bits)
    order = BitRange(bit_count - 8 if byte_order == "big_endian" else 0, bit_count, byte_order).bits
    changes = bits[order, 1].astype(np.int32) - bits[order, 0]
    is_varying = changes.any(axis=1)
    best_costs = np.append(0, np.full(bit_count, np.inf))
    best_segments: list[Segment | None] = [None] * (bit_count + 1)
    for start in range(bit_count):
        if not is_varying[start]:
            if best_costs[start] < best_costs[start + 1]:
                best_costs[start + 1], best_segments[start + 1] = best_costs[start], None
            continue
        limit = min(start + _MAX_LENGTH, bit_count)
        limit = next((end for end in range(start, limit) if order[end] in excluded_bits), limit)
        lengths = np.flatnonzero(is_varying[start:limit]) + 1
        costs, is_signed = _compute_costs(changes[start:limit], lengths, weights)
        for length, cost, has_sign in zip(lengths.tolist(), costs, is_signed, strict=True):
            if best_costs[start] + cost < best_costs[start + length]:
                best_costs[start + length] = best_costs[start] + cost
                bit_range = BitRange(order[start], length, byte_order)
                best_segments[start + length] = Segment(bit_range, bool(has_sign), float(cost))
    segments, end = [], bit_count
    while end:
        if segment := best_segments[end]:
            segments.append(segment)
        end -= segment.bit_range.length if segment else 1
    return segments


def _compute_costs(
    changes: NDArray[np.int32], lengths: Ints, weights: Floats
) -> tuple[Floats, NDArray[np.bool_]]:
    """Return the code length of the first `lengths` rows of `changes`, and whether it is signed.

    A difference is coded as its sign and bit length, with their empirical entropy, and then its
    remaining bits verbatim. A range may instead send each new value verbatim.
    """
    terms = changes << np.arange(len(changes), dtype=np.int32)[:, None]
    unsigned = np.cumsum(terms, axis=0, dtype=np.int32)[lengths - 1]
    differences = np.concatenate((unsigned, unsigned - 2 * terms[lengths - 1]))
    # The sign and exponent of a float32 are the class of the difference.
    sign_exponent = differences.astype(np.float32).view(np.uint32) >> 23
    classes = _CLASS_BY_SIGN_EXPONENT[sign_exponent]
    classes += _CLASS_COUNT * np.arange(len(classes))[:, None]
    counts = np.bincount(
        classes.ravel(), np.tile(weights[:-1], len(classes)), _CLASS_COUNT * len(classes)
    ).reshape(2, len(lengths), _CLASS_COUNT)
    counts[..., 0] += weights[-1]
    mantissa_bits = np.maximum(np.arange(_CLASS_COUNT) // 2 - 1, 0)
    unsigned_cost, signed_cost = _compute_entropy_bits(counts) + counts @ mantissa_bits
    change_counts = counts[0, :, 1:].sum(axis=1)
    verbatim_cost = _compute_entropy_bits(np.column_stack((counts[0, :, 0], change_counts)))
    verbatim_cost += change_counts * np.log2(2.0**lengths - 1)
    difference_cost: Floats = np.minimum(unsigned_cost, signed_cost)
    costs: Floats = np.minimum(difference_cost, verbatim_cost)
    costs += _FIELD_PENALTY_BITS + _CHANGE_PENALTY_BITS * change_counts
    return costs, (signed_cost < np.minimum(unsigned_cost, verbatim_cost) - 1) & (lengths > 2)


def _compute_entropy_bits(counts: Floats) -> Floats:
    fractions = np.maximum(counts, 1e-9) / counts.sum(axis=-1, keepdims=True)
    return np.asarray(-(counts * np.log2(fractions)).sum(axis=-1))


def _select_byte_orders(little: list[Segment], big: list[Segment]) -> list[Segment]:
    """Take the cheaper byte order in each run of bytes that no segment of either order leaves."""

    def get_bytes(segment: Segment) -> list[int]:
        return sorted({bit // 8 for bit in segment.bit_range.bits})

    def sum_costs(segments: list[Segment]) -> float:
        return sum(segment.cost_bits for segment in segments)

    joined_bytes = {index for segment in (*little, *big) for index in get_bytes(segment)[1:]}
    runs: dict[int, tuple[list[Segment], list[Segment]]] = {}
    for order_index, segments in enumerate((little, big)):
        for segment in segments:
            first_byte = get_bytes(segment)[0]
            while first_byte in joined_bytes:
                first_byte -= 1
            runs.setdefault(first_byte, ([], []))[order_index].append(segment)
    # Where the costs are equal, the rest of the message decides.
    bias = 1e-3 if sum_costs(big) < sum_costs(little) else -1e-3
    return [
        segment
        for _, (first, second) in sorted(runs.items())
        for segment in (second if sum_costs(second) < sum_costs(first) + bias else first)
    ]


def _build_class_table() -> Ints:
    codes = np.arange(512)
    bit_lengths = np.clip(codes % 256 - 126, 0, _MAX_LENGTH + 1)
    return np.asarray(2 * bit_lengths + codes // 256)


_CLASS_BY_SIGN_EXPONENT = _build_class_table()
