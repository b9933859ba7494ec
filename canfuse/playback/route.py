"""A drive's route in plane coordinates: from GPS or, without it, by dead reckoning."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from canfuse.arrays import Floats
from canfuse.drive.drive import Drive
from canfuse.drive.scene import load_odometry
from canfuse.signals.resample import resample

EARTH_RADIUS_M = 6_378_137.0  # Of Web Mercator, EPSG:3857.
_MAX_LATITUDE_DEG = 85.06  # The limit of the projection.
_MIN_INTERVAL_S = 0.1
_MIN_GAP_S = 3.0
_MAX_POINT_COUNT = 100_000


@dataclass(frozen=True)
class Route:
    """At least two points, as complex numbers with the real axis to the right of the map.

    Attributes:
        time_s: The increasing log time of each point.
        points: Web Mercator metres if `is_georeferenced`; else metres from the start, which
            heads up the map.
        gap_s: Points further apart in time are not joined.
        is_georeferenced: The route comes from GPS. Otherwise it is an estimate that drifts.
    """

    time_s: Floats
    points: NDArray[np.complex128]
    gap_s: float
    is_georeferenced: bool

    def interpolate_point(self, time_s: float) -> complex | None:
        """Return the position at `time_s`, or None in a gap or outside the route."""
        index = min(max(int(np.searchsorted(self.time_s, time_s)), 1), len(self.time_s) - 1)
        times_s, points = self.time_s[index - 1 : index + 1], self.points[index - 1 : index + 1]
        distances_s = np.abs(times_s - time_s)
        if times_s[0] <= time_s <= times_s[1] <= times_s[0] + self.gap_s:
            return complex(np.interp(time_s, times_s, points))
        is_near = distances_s.min() <= self.gap_s / 2
        return complex(points[distances_s.argmin()]) if is_near else None

    def find_time_s(self, point: complex, tolerance: float, current_s: float) -> float | None:
        """Return the time at which the route passes `point`, or None if not within `tolerance`.

        Where it passes more than once about equally near, the pass nearest to `current_s` wins.
        """
        steps, intervals_s = np.diff(self.points), np.diff(self.time_s)
        steps[intervals_s > self.gap_s] = 0
        offsets = point - self.points[:-1]
        lengths: Floats = np.abs(steps)
        products: Floats = (offsets * steps.conj()).real
        projections: Floats = products / lengths.clip(min=1e-6) ** 2
        fractions = np.clip(projections, 0, 1)
        distances = np.abs(offsets - fractions * steps)
        if distances.min() > tolerance:
            return None
        times_s = self.time_s[:-1] + fractions * intervals_s
        candidates = np.flatnonzero(distances <= distances.min() + tolerance / 8)
        passes = np.split(candidates, np.flatnonzero(np.diff(candidates) > 1) + 1)
        pass_times_s = [float(times_s[rows[distances[rows].argmin()]]) for rows in passes]
        return min(pass_times_s, key=lambda time_s: abs(time_s - current_s))

    def get_metres_per_unit(self, point: complex) -> float:
        """Return the ground distance of one unit of `points` at `point`."""
        if not self.is_georeferenced:
            return 1.0
        return 1 / math.cosh(min(abs(point.imag) / EARTH_RADIUS_M, math.pi))


def load_route(drive: Drive) -> Route | None:
    """Return the route, or None if the drive has neither positions nor speed and turning."""
    if route := _load_gps_route(drive):
        return route
    if not (odometry := load_odometry(drive)):
        return None
    points = 1j * odometry.poses.position_m
    return _create_route(odometry.time_s, points, _MIN_GAP_S, is_georeferenced=False)


def _load_gps_route(drive: Drive) -> Route | None:
    latitude, longitude = map(drive.find_signal, ("latitude_deg", "longitude_deg"))
    if not (latitude and longitude):
        return None
    # A receiver without a fix reports zeros, or the largest value of the field.
    latitude, longitude = (
        signal.select_rows((signal.values != 0) & (np.abs(signal.values) <= limit_deg))
        for signal, limit_deg in ((latitude, _MAX_LATITUDE_DEG), (longitude, 360))
    )
    unwrapped_deg = np.unwrap(longitude.values.astype(np.float64), period=360)
    longitude_deg = resample(replace(longitude, values=unwrapped_deg), latitude.time_s)
    northing = np.arcsinh(np.tan(np.radians(latitude.values.astype(np.float64))))
    points = EARTH_RADIUS_M * (np.radians(longitude_deg) + 1j * northing)
    is_valid = np.isfinite(points)
    gap_s = max(latitude.gap_s, _MIN_GAP_S)
    return _create_route(latitude.time_s[is_valid], points[is_valid], gap_s, is_georeferenced=True)


def _create_route(
    time_s: Floats, points: NDArray[np.complex128], gap_s: float, *, is_georeferenced: bool
) -> Route | None:
    """Thin the points to at most one in each short interval."""
    _, rows = np.unique(time_s // _MIN_INTERVAL_S, return_index=True)
    if len(rows) < 2:
        return None
    stride = math.ceil(len(rows) / _MAX_POINT_COUNT)
    rows = rows[::stride]
    return Route(time_s[rows], points[rows], gap_s + stride * _MIN_INTERVAL_S, is_georeferenced)
