"""Speed and course over ground from latitude and longitude, by central differences."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from canfuse.arrays import Floats, Ints
from canfuse.logs.gps.fixes import is_valid_position
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal, estimate_gap_threshold_s
from canfuse.units import get_conversion_factor, list_compatible_units

POSITION_SIGNALS = ("latitude_deg", "longitude_deg")
_SEMI_MAJOR_AXIS_M = 6_378_137.0  # WGS 84.
_ECCENTRICITY_SQUARED = 6.69437999e-3
_CHORD_S = 1.0  # A shorter chord amplifies the rounding of coordinates.
_MAX_CHORD_S = 30.0
_MAX_SPEED_MPS = 120.0
_MAX_OUTLIER_FRACTION = 0.1
_MIN_COURSE_SPEED_MPS = 1.5
_MAX_STOPPING_SPEED_MPS = 5.0  # Per second of the update period.
_MIN_COMPARED_COUNT = 10
_MAX_COURSE_ERROR_DEG = 45.0
_MAX_UNIT_ERROR = 0.05  # Knots and mph, the closest units, differ by 15%.


@dataclass(frozen=True)
class GroundVelocity:
    """The mean velocity along each chord of a track, at the chord's middle time."""

    time_s: Floats
    east_mps: Floats
    north_mps: Floats
    outlier_fraction: float = 0.0  # Of the chords, which were too fast for a car.

    @classmethod
    def from_positions(cls, latitude: Signal, longitude: Signal) -> Self:
        time_s, latitude_deg, longitude_deg = select_fixes(latitude, longitude)
        if len(time_s) < 2:
            return cls(np.empty(0), np.empty(0), np.empty(0))
        east_m, north_m = _integrate_steps_m(latitude_deg, longitude_deg)
        rows = _select_updates(time_s, east_m, north_m)
        time_s, east_m, north_m = time_s[rows], east_m[rows], north_m[rows]
        stride = round(_CHORD_S / float(np.median(np.diff(time_s))))
        stride = max(min(stride, len(time_s) // 2), 1)
        duration_s, chord_east_m, chord_north_m = (
            values[stride:] - values[:-stride] for values in (time_s, east_m, north_m)
        )
        east_mps, north_mps = chord_east_m / duration_s, chord_north_m / duration_s
        is_outlier = np.hypot(east_mps, north_mps) > _MAX_SPEED_MPS
        max_duration_s = min(estimate_gap_threshold_s(time_s) + _CHORD_S, _MAX_CHORD_S)
        is_valid = ~is_outlier & (duration_s <= max_duration_s)
        middle_s = time_s[:-stride] + duration_s / 2
        outlier_fraction = float(is_outlier.mean())
        return cls(middle_s[is_valid], east_mps[is_valid], north_mps[is_valid], outlier_fraction)

    @property
    def speed(self) -> Signal:
        return Signal("speed_mps", self.time_s, np.hypot(self.east_mps, self.north_mps), "m/s")

    @property
    def heading(self) -> Signal:
        """The course, clockwise from north. It has no samples below walking pace."""
        is_moving = self.speed.values >= _MIN_COURSE_SPEED_MPS
        course_deg = np.degrees(np.arctan2(self.east_mps, self.north_mps)) % 360
        return Signal(
            "heading_deg", self.time_s[is_moving], course_deg[is_moving], "deg", "heading"
        )

    def estimate_signal(self, name: str) -> Signal | None:
        """Return the standard signal `name` if the track determines it."""
        if self.outlier_fraction > _MAX_OUTLIER_FRACTION:
            return None
        return (
            self.speed if name == "speed_mps" else self.heading if name == "heading_deg" else None
        )

    def is_inconsistent_with(self, logged: Signal) -> bool:
        """Return whether a logged heading is not the course, or a logged speed is always zero."""
        expected = self.heading
        values = resample(logged, expected.time_s)
        if (is_compared := np.isfinite(values)).sum() < _MIN_COMPARED_COUNT:
            return False
        if logged.kind != "heading":
            return bool(is_compared.sum() > len(self.time_s) / 4 and not logged.values.any())
        errors_deg = (values - expected.values + 180) % 360 - 180
        return bool(np.median(np.abs(errors_deg[is_compared])) > _MAX_COURSE_ERROR_DEG)

    def infer_speed_unit(self, logged: Signal) -> str | None:
        """Return the unit in which `logged` equals the speed over ground, or None."""
        speed = self.speed
        values = resample(logged, speed.time_s)
        is_compared = (values > 0) & (speed.values > 2 * _MIN_COURSE_SPEED_MPS)
        if is_compared.sum() < _MIN_COMPARED_COUNT:
            return None
        ratios = speed.values[is_compared] / values[is_compared]
        for unit in list_compatible_units("m/s"):
            errors = np.abs(ratios / get_conversion_factor(unit, "m/s") - 1)
            if np.median(errors) < _MAX_UNIT_ERROR:
                return unit
        return None


def select_fixes(latitude: Signal, longitude: Signal) -> tuple[Floats, Floats, Floats]:
    """Return strictly increasing times, and the valid latitude and longitude at each."""
    time_s, latitude_deg = latitude.time_s, latitude.values.astype(np.float64)
    longitude_deg = longitude.values.astype(np.float64)
    if not np.array_equal(time_s, longitude.time_s):  # The two come in separate messages.
        longitude_deg = resample(longitude, time_s)
    rows = np.flatnonzero(is_valid_position(latitude_deg, longitude_deg))
    rows = rows[np.diff(time_s[rows], prepend=-np.inf) > 0]
    return time_s[rows], latitude_deg[rows], longitude_deg[rows]


def _integrate_steps_m(latitude_deg: Floats, longitude_deg: Floats) -> tuple[Floats, Floats]:
    """Return the cumulative east and north displacement on the ellipsoid."""
    latitude_rad = np.radians(latitude_deg)
    longitude_rad = np.unwrap(np.radians(longitude_deg))
    denominator = 1 - _ECCENTRICITY_SQUARED * np.sin(latitude_rad) ** 2
    normal_radius_m = _SEMI_MAJOR_AXIS_M / np.sqrt(denominator)
    meridian_radius_m = normal_radius_m * (1 - _ECCENTRICITY_SQUARED) / denominator
    parallel_radius_m = normal_radius_m * np.cos(latitude_rad)
    east_steps_rad: Floats = np.diff(longitude_rad, prepend=float(longitude_rad[0]))
    north_steps_rad: Floats = np.diff(latitude_rad, prepend=float(latitude_rad[0]))
    east_steps_m: Floats = parallel_radius_m * east_steps_rad
    north_steps_m: Floats = meridian_radius_m * north_steps_rad
    return east_steps_m.cumsum(), north_steps_m.cumsum()


def _select_updates(time_s: Floats, east_m: Floats, north_m: Floats) -> Ints:
    """Return the rows at which the receiver gave a position, since loggers repeat the last one.

    A longer repetition is a standstill if the car was slow before it, and otherwise a lost fix.
    """
    steps_m = np.hypot(np.diff(east_m), np.diff(north_m))
    changes = np.append(0, np.flatnonzero(steps_m) + 1)
    if len(changes) < 3:
        return np.arange(len(time_s))
    intervals_s = np.diff(time_s[changes])
    period_s = float(np.median(intervals_s))
    approach_mps = np.append(0, steps_m[changes[1:] - 1] / intervals_s)
    hold_s: Floats = np.diff(time_s[changes], append=float(time_s[-1]))
    is_slow = approach_mps < _MAX_STOPPING_SPEED_MPS * max(period_s, 1)
    is_standstill = is_slow & (hold_s > 1.5 * period_s)
    runs = np.searchsorted(changes, np.arange(len(time_s)), side="right") - 1
    elapsed_s = time_s - time_s[changes[runs]]
    is_new_period = np.diff(np.floor(elapsed_s / period_s + 0.01), prepend=0) > 0
    is_clear_of_change = (hold_s[runs] - elapsed_s > period_s / 2) | (runs == runs[-1])
    return np.flatnonzero(
        (elapsed_s == 0) | (is_standstill[runs] & is_new_period & is_clear_of_change)
    )
