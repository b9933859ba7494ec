"""The signals and the route that the gauges show, at the frames of a timeline."""

from functools import cached_property

import numpy as np

from canfuse.arrays import Floats, Numbers
from canfuse.drawing.gauges import GAUGE_SIGNALS, GaugeValues, MiniMap
from canfuse.drive.drive import Drive
from canfuse.playback.route import Route, load_route
from canfuse.signals.resample import resample
from canfuse.signals.standard import FRICTION

_SIGNAL_NAMES = (*(name for names in GAUGE_SIGNALS.values() for name in names), *FRICTION)
_PEAK_QUANTILE = 0.999  # Excludes glitches from a gauge's scale.
_DIFFERENCE_INTERVAL_S = 0.8  # Of the central difference that estimates acceleration.
_MAP_SPAN_S = 600.0  # The mini-map of a longer drive shows this much, around the current time.
_MAX_MAP_POINT_COUNT = 400
_MIN_MAP_RADIUS_M = 50.0


class GaugeSource:
    """Resamples each signal when it is first needed. Thread-safe."""

    def __init__(self, drive: Drive, time_s: Floats, rate_hz: float | None) -> None:
        """`rate_hz` is None if `time_s` is not log time, and every value is then unknown."""
        self._drive, self._time_s, self._rate_hz = drive, time_s, rate_hz
        self._values: dict[str, Floats] = {}

    def sample_signal(self, name: str) -> Floats:
        """Return the signal at each frame, or NaN where it has no data."""
        if name not in self._values:
            signal = self._drive.find_signal(name) if self._rate_hz else None
            self._values[name] = (
                resample(signal, self._time_s, self._rate_hz)
                if signal
                else np.full(len(self._time_s), np.nan)
            )
        return self._values[name]

    def get_values(self, index: int, *, with_map: bool) -> GaugeValues:
        return GaugeValues(
            {name: float(values[index]) for name, values in self._signals.items()},
            self._estimated_signals,
            self._peaks,
            self._build_mini_map(float(self._time_s[index])) if with_map else None,
        )

    @cached_property
    def _signals(self) -> dict[str, Floats]:
        """The drive's signals, and accelerations from its speed and yaw rate if it has none."""
        stored = self._drive.catalog.signals
        signals = {name: self.sample_signal(name) for name in _SIGNAL_NAMES if name in stored}
        if not ("speed_mps" in stored and "yaw_rate_dps" in stored and self._rate_hz):
            return signals
        if "accel_lat_mps2" not in stored:
            yaw_rate_radps = np.radians(self.sample_signal("yaw_rate_dps"))
            signals["accel_lat_mps2"] = signals["speed_mps"] * yaw_rate_radps
        if "accel_long_mps2" not in stored:
            speed, step_s = self._drive.signal("speed_mps"), _DIFFERENCE_INTERVAL_S / 2
            before, after = (resample(speed, self._time_s + lag_s) for lag_s in (-step_s, step_s))
            signals["accel_long_mps2"] = (after - before) / _DIFFERENCE_INTERVAL_S
        return signals

    @cached_property
    def _estimated_signals(self) -> set[str]:
        return {*self._drive.estimated_signals, *self._signals.keys() - self._drive.catalog.signals}

    @cached_property
    def _peaks(self) -> dict[str, float]:
        return {
            name: float(np.quantile(np.abs(finite), _PEAK_QUANTILE))
            for name in ("speed_mps", "engine_rpm", *GAUGE_SIGNALS["g-meter"])
            if (values := self._signals.get(name)) is not None
            and len(finite := values[np.isfinite(values)])
        }

    @cached_property
    def _route(self) -> Route | None:
        return load_route(self._drive)

    def _build_mini_map(self, time_s: float) -> MiniMap | None:
        if not (route := self._route):
            return None
        latest_start_s = route.time_s[-1] - _MAP_SPAN_S
        start_s = max(min(time_s - _MAP_SPAN_S / 2, latest_start_s), route.time_s[0])
        rows = slice(*route.time_s.searchsorted([start_s, start_s + _MAP_SPAN_S + 1]))
        if not len(points := route.points[rows]):
            return MiniMap([], None, not route.is_georeferenced)
        x_range, y_range = ((axis.min(), axis.max()) for axis in (points.real, points.imag))
        centre = complex(sum(x_range), sum(y_range)) / 2
        radius = max(float(np.abs(points - centre).max()), _MIN_MAP_RADIUS_M)
        gap_rows = np.flatnonzero(np.diff(route.time_s[rows]) > route.gap_s) + 1
        stride = len(points) // _MAX_MAP_POINT_COUNT + 1
        polylines: list[Numbers] = [
            (np.append(segment[::stride], segment[-1]) - centre) / radius
            for segment in np.split(points, gap_rows)
        ]
        point = route.interpolate_point(time_s)
        position = None if point is None else (point - centre) / radius
        return MiniMap(polylines, position, not route.is_georeferenced)
