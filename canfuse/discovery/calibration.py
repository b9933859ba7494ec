"""Turning a match into a DBC signal: its full width, its zero, and a scale from a known angle."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from scipy.ndimage import maximum_filter1d, minimum_filter1d

from canfuse.discovery.candidates import STEP_S, Candidates
from canfuse.discovery.matching.regression import compute_correlation
from canfuse.discovery.matching.resolutions import snap_match
from canfuse.discovery.matching.selection import Match
from canfuse.discovery.matching.turning import STEERING
from canfuse.discovery.report import DiscoveredSignal, Multiplexer
from canfuse.discovery.segmentation.fields import Field, find_sentinel
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.logs.frames import EXTENDED
from canfuse.signals.standard import STANDARD_SIGNALS

# The magnitude that a field must be able to hold, by standard unit.
_FULL_SCALES = {"m/s": 70.0, "deg": 780.0, "deg/s": 100.0, "m/s^2": 10.0}
_COMMON_LENGTH = 16
_MAX_ZERO_ERRORS = {"deg": 3.0, "deg/s": 1.0, "m/s^2": 0.5}
_HOLD_CELLS = round(1.5 / STEP_S)
_MIN_WHEEL_ANGLE_DEG = 45.0
_MAX_HOLD_RANGE_FRACTION = 0.02
_WHEEL_ANGLE_SIGMA_DEG = 6.0  # Of turning the wheel to an angle by eye.
_MAX_WHEEL_ANGLE_SIGMAS = 4.0


def describe_match(candidates: Candidates, name: str, match: Match) -> DiscoveredSignal:
    """Return `match` as a DBC signal."""
    unit = STANDARD_SIGNALS[name].unit
    field, zero = _extend_field(candidates, match, unit) if unit else (match.field, 0.0)
    _, payloads = candidates.read_payloads(field)
    bit_range, page = field.bit_range, field.page
    scale = float(f"{match.gain:.{8 if match.is_snapped else 5}g}")
    return DiscoveredSignal(
        bus=field.key.bus,
        frame_id=field.key.can_id & ~EXTENDED,
        is_extended=bool(field.key.can_id & EXTENDED),
        frame_length=field.frame_length,
        start_bit=bit_range.start_bit,
        length=bit_range.length,
        byte_order=bit_range.byte_order,
        is_signed=field.is_signed,
        scale=scale,
        offset=0.0 - round(scale * zero, 9),
        unit=unit,
        scale_source=match.source or "none",
        scale_uncertainty=round(match.scale_sigma, 3),
        is_scale_snapped=match.is_snapped,
        correlation=round(compute_correlation(match.values, match.reference, 10), 4),
        evidence=round(match.evidence, 1),
        sign_bit=field.sign_bit,
        multiplexer=Multiplexer(page.multiplexer.lsb, page.multiplexer.length, page.value)
        if page
        else None,
        invalid_value=find_sentinel(field.extract_values(payloads), bit_range.length),
    )


def _extend_field(candidates: Candidates, match: Match, unit: str) -> tuple[Field, float]:
    """Add the constant high bits that a faster or sharper drive would set. Return the raw zero too.

    Without them, the field would wrap around on such a drive.
    """
    field, zero = match.field, match.zero
    full_scale = _FULL_SCALES[unit] / abs(match.gain)
    is_bipolar = unit != "m/s"
    for value in [] if field.is_signed else candidates.list_constant_high_bits(field):
        length = field.bit_range.length
        can_underflow = is_bipolar and field.sign_bit is None and zero < full_scale
        is_needed = zero + full_scale >= 1 << length or zero < 0 or can_underflow
        ends_byte = (field.bit_range.lsb + length) % 8 == 0
        if (ends_byte or length >= _COMMON_LENGTH or value) and not is_needed:
            break
        if length >= _COMMON_LENGTH and (ends_byte or full_scale < 1 << length - 1):
            break
        field, zero = field.with_length(length + 1), zero + (value << length)
    modulus = 1 << field.bit_range.length
    tolerance = _MAX_ZERO_ERRORS.get(unit, 0) / abs(match.gain)
    if is_bipolar and not field.is_signed and field.sign_bit is None:
        # A two's complement field that kept one sign throughout looks unsigned.
        _, payloads = candidates.read_payloads(field)
        top_bits = field.extract_values(payloads) >= modulus // 2
        if not np.ptp(top_bits * 1) and abs(zero - modulus * int(top_bits[0])) < modulus / 16:
            field, zero = replace(field, is_signed=True), zero - modulus * int(top_bits[0])
    tolerance = max(tolerance, 0.04 * float(np.ptp(match.raw))) if is_bipolar else 0
    natural_zero = 0 if field.is_signed or field.sign_bit is not None else modulus // 2
    return field, natural_zero if abs(zero - natural_zero) < tolerance else round(zero)


def calibrate_steering(
    candidates: Candidates, matches: Mapping[str, Match], angle_deg: float, time_s: float | None
) -> dict[str, Match]:
    """Return steering and its rate, scaled so that the wheel is at `angle_deg` at `time_s`.

    Without `time_s`, that is where it is held farthest from the centre. Only the magnitude counts.
    """
    match = matches[STEERING]
    raw_angles = np.abs(match.raw - match.zero)
    ranges = maximum_filter1d(raw_angles, _HOLD_CELLS) - minimum_filter1d(raw_angles, _HOLD_CELLS)
    is_held = (ranges < _MAX_HOLD_RANGE_FRACTION * raw_angles) & candidates.is_logged
    if time_s is not None:
        is_held &= np.abs(candidates.time_s - time_s) < 1
    if not is_held.any():
        raise InputError(
            "The steering wheel is not held still for 1.5 s"
            + (" anywhere in the log." if time_s is None else f" near {time_s:.1f} s."),
            t"Hold it at the known angle for two seconds, and give that time as "
            t"{Option('wheel-angle-at')}.",
        )
    index = int(np.where(is_held, raw_angles, 0).argmax())
    gain = math.copysign(abs(angle_deg) / raw_angles[index], match.gain)
    if abs(math.log(gain / match.gain)) > _MAX_WHEEL_ANGLE_SIGMAS * match.scale_sigma:
        raise InputError(
            f"At {candidates.time_s[index]:.1f} s the steering wheel is at about "
            f"{abs(match.values[index]):.0f}°, which is too far from {abs(angle_deg):g}°.",
            t"Give the time at which it was held at that angle as {Option('wheel-angle-at')}.",
        )
    sigma = _WHEEL_ANGLE_SIGMA_DEG / abs(angle_deg)
    calibrated = {}
    for name in matches.keys() & {STEERING, "steering_rate_dps"}:
        scaled = matches[name].with_gain(matches[name].gain * gain / match.gain)
        scaled = replace(scaled, source="wheel_angle", scale_sigma=sigma, is_snapped=False)
        calibrated[name] = snap_match(scaled, STANDARD_SIGNALS[name].unit)
    return calibrated


def validate_wheel_angle(angle_deg: float | None, time_s: float | None) -> None:
    if angle_deg is None and time_s is not None:
        raise InputError(t"{Option('wheel-angle-at')} needs {Option('wheel-angle')}.")
    if angle_deg is not None and not _MIN_WHEEL_ANGLE_DEG <= abs(angle_deg) <= 1080:
        raise InputError(
            t"{Option('wheel-angle')} must be from {_MIN_WHEEL_ANGLE_DEG:g} to 1080 degrees, "
            t"not {angle_deg:g}."
        )
