"""The distance and the time headway to the lead vehicle."""

import numpy as np
import polars as pl

from canfuse.arrays import Floats, find_nearest_indices
from canfuse.drive.drive import Drive
from canfuse.drive.objects import TRACKING_RATE_HZ
from canfuse.scene.lane import HALF_LANE_M, compute_path_offset_m
from canfuse.scene.poses import Odometry
from canfuse.signals.resample import resample

_MAX_HEADING_RAD = 1.2  # Beyond it, a vehicle is crossing or oncoming.
_MAX_DISTANCE_M = 120.0
_MIN_SPEED_MPS = 1.0  # Headway diverges at a standstill.


def compute_lead_signals(
    drive: Drive, road_users: pl.DataFrame, odometry: Odometry | None
) -> tuple[Floats, dict[str, Floats], float]:
    """Return log times, the signals by name with NaN where no vehicle leads, and their period."""
    frame_time_s = drive.timeline.time_s
    vehicles = road_users.filter(
        pl.col("category") != "pedestrian",
        pl.col("heading_rad").abs() < _MAX_HEADING_RAD,
        pl.col("distance_m") < _MAX_DISTANCE_M,
    )
    vehicle_s, distance_m, ahead_m, left_m = (
        vehicles.select("time_s", "distance_m", "ahead_m", "left_m").to_numpy().T
    )
    offset_m = compute_path_offset_m(vehicle_s, ahead_m + 1j * left_m, odometry)
    is_in_lane = np.abs(offset_m) < HALF_LANE_M
    # One sample per tracking period of the aligned frames, so a gap in the video stays a gap.
    period_s = max(1 / TRACKING_RATE_HZ, 1 / drive.timeline.rate_hz)
    steps = np.unique(np.rint((frame_time_s - frame_time_s[0]) / period_s))
    time_s = frame_time_s[0] + period_s * steps
    leads = (
        pl.DataFrame({"time_s": vehicle_s[is_in_lane], "distance_m": distance_m[is_in_lane]})
        .group_by("time_s")
        .min()
        .sort("time_s")
    )
    lead_m: Floats = np.full(len(time_s), np.nan)
    if len(leads):
        lead_s: Floats = leads["time_s"].to_numpy()
        nearest = find_nearest_indices(lead_s, time_s)
        lag_s: Floats = lead_s.take(nearest) - time_s
        nearest_m: Floats = leads["distance_m"].gather(nearest).to_numpy()
        lead_m = np.where(np.abs(lag_s) < 0.9 * period_s, nearest_m, np.nan)
    values = {"lead_distance_m": lead_m.round(2)}
    if speed := drive.find_signal("speed_mps"):
        speed_mps = resample(speed, time_s)
        headway_s = lead_m / np.where(speed_mps >= _MIN_SPEED_MPS, speed_mps, np.nan)
        values["time_headway_s"] = headway_s.round(2)
    return time_s, values, period_s
