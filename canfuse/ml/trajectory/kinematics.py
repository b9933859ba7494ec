"""The causal estimates from which the kinematic prior starts: ego motion and the lead vehicle."""

from functools import lru_cache

import numpy as np

from canfuse.arrays import Bools, Floats
from canfuse.scene.poses import Odometry
from canfuse.scene.tracks import Tracks

# The prior lets acceleration and yaw rate decay exponentially. Stored weights depend on these.
ACCEL_DECAY_S, YAW_RATE_DECAY_S = 3.0, 10.0
YAW_RATE_WINDOW_S = 0.1

_STEP_S = 0.02
_OFFSETS_S = -_STEP_S * np.arange(76)
# Time constants of the exponential weights.
_SPEED_TIME_CONSTANT_S, _BIAS_TIME_CONSTANT_S, _ACCEL_TIME_CONSTANT_S = 0.1, 0.5, 0.06
_MAX_ACCEL_AGE_S = 0.15  # A slower accelerometer lags more than the derivative of speed.
_MAX_ACCEL_MPS2 = 12.0  # Larger values are sensor fault codes or wheelspin.

_LEAD_OFFSETS_S = -0.1 * np.arange(6)
_MAX_HEADWAY_S, _MIN_LEAD_AHEAD_M, _HALF_LANE_M = 3.0, 3.0, 1.6
_MIN_SPEED_MPS = 3.0
_MIN_HEADING_COSINE = 0.7
_LEAD_SPEED_STD_MPS, _MAX_LEAD_SPEED_MPS = 0.5, 3.0  # Relative, while following.


def estimate_speed_and_acceleration(odometry: Odometry, now_s: float) -> tuple[float, float]:
    """Return the speed and acceleration from the 1.5 s up to `now_s`, which must have no gap.

    They are the intercept and slope of an exponentially weighted line through the speed. With an
    accelerometer it is a complementary filter: the accelerometer gives the acceleration without
    lag, and the speed gives its bias, which includes the road's slope.
    """
    time_s = now_s + _OFFSETS_S
    speeds_mps = odometry.interpolate_speed(time_s)
    line_fit = _build_line_fit(max(_SPEED_TIME_CONSTANT_S, odometry.speed_period_s))
    speed_mps, accel_mps2 = line_fit @ speeds_mps
    if (measured_mps2 := _sample_accelerometer(odometry, time_s)) is not None:
        speed_changes_mps = _STEP_S * (
            measured_mps2.cumsum() - (measured_mps2 + measured_mps2[0]) / 2
        )
        bias_fit = _build_line_fit(max(_BIAS_TIME_CONSTANT_S, odometry.speed_period_s))
        bias_mps2 = -bias_fit[1] @ (speeds_mps + speed_changes_mps)
        weights = np.exp(_OFFSETS_S / _ACCEL_TIME_CONSTANT_S)
        accel_mps2 = np.average(measured_mps2, weights=weights) - bias_mps2
    return float(speed_mps), float(np.clip(accel_mps2, -_MAX_ACCEL_MPS2, _MAX_ACCEL_MPS2))


def estimate_lead_speed_mps(
    tracks: Tracks, now_s: float, speed_mps: float, yaw_rps: float
) -> float:
    """Return the relative speed of the nearest agent on the ego's arc, or 0 if there is none.

    It is the slope of the range over the last 0.5 s. It shrinks toward 0 with its standard error,
    since a camera's ranges are far noisier than a radar's.
    """
    if not len(tracks):
        return 0.0
    agents = tracks.sample_agents(now_s + _LEAD_OFFSETS_S)
    position_m, heading_rad = agents.poses
    ahead_m: Floats = position_m.real
    reference_mps = max(speed_mps, _MIN_SPEED_MPS)
    arc_offset_m: Floats = position_m.imag - yaw_rps / reference_mps * ahead_m**2 / 2
    is_ahead: Bools = (ahead_m > _MIN_LEAD_AHEAD_M) & (ahead_m < _MAX_HEADWAY_S * reference_mps)
    is_in_lane: Bools = np.abs(arc_offset_m) < _HALF_LANE_M
    is_aligned: Bools = np.cos(heading_rad) > _MIN_HEADING_COSINE
    candidates = np.flatnonzero((agents.timestep == 0) & is_ahead & is_in_lane & is_aligned)
    for index in candidates[ahead_m[candidates].argsort()]:
        ranges_m: Floats = ahead_m[agents.rows["id"] == agents.rows["id"][index]]
        if len(ranges_m) == len(_LEAD_OFFSETS_S):
            line, covariance = np.polyfit(_LEAD_OFFSETS_S, ranges_m, 1, cov=True)
            shrunk_mps = float(line[0] / (1 + covariance[0, 0] / _LEAD_SPEED_STD_MPS**2))
            return min(max(shrunk_mps, -_MAX_LEAD_SPEED_MPS), _MAX_LEAD_SPEED_MPS)
    return 0.0


@lru_cache(maxsize=16)
def _build_line_fit(time_constant_s: float) -> Floats:
    """Return the (2, samples) matrix that maps values at _OFFSETS_S to intercept and slope."""
    sqrt_weights = np.exp(_OFFSETS_S / (2 * time_constant_s))
    design = np.column_stack((sqrt_weights, sqrt_weights * _OFFSETS_S))
    return np.asarray(np.linalg.pinv(design) * sqrt_weights)


def _sample_accelerometer(odometry: Odometry, time_s: Floats) -> Floats | None:
    """Return the zero-order hold at `time_s`, or None if any sample is stale or invalid."""
    if not (signal := odometry.accelerometer):
        return None
    rows = np.searchsorted(signal.time_s, time_s, side="right") - 1
    values = signal.values[rows].astype(np.float64)
    is_valid = (rows >= 0) & (time_s - signal.time_s[rows] < _MAX_ACCEL_AGE_S)
    return values if (is_valid & (np.abs(values) < _MAX_ACCEL_MPS2)).all() else None
