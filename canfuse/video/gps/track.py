"""A clip's own GPS track, from GoPro, BlackVue or Novatek-based cameras."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from canfuse.arrays import Floats
from canfuse.logs.gps.fixes import Fix
from canfuse.logs.gps.nmea import parse_nmea
from canfuse.signals.series import Signal
from canfuse.units import get_conversion_factor
from canfuse.vehicle.positions import GroundVelocity
from canfuse.video.container import open_video
from canfuse.video.gps.boxes import read_box
from canfuse.video.gps.gpmf import read_gpmf_fixes
from canfuse.video.gps.novatek import read_novatek_records
from canfuse.video.index import VideoIndex

_MAX_CLOCK_ERROR_S = 3.0  # Between video time and GPS time. A time-lapse clip exceeds it.
_MIN_MOVING_COUNT = 20
_MIN_MOVING_SPEED_MPS = 4.0


def read_clip_track(path: Path, index: VideoIndex) -> Floats:
    """Return one row per fix: video time, then the fields of `Fix`. It may have no rows."""
    with open_video(path) as container:
        first_frame_s = index.pts[0] * index.time_base_s
        rows = [(time_s - first_frame_s, *fix) for time_s, fix in read_gpmf_fixes(container)]
    track = _to_track(rows)
    if not len(track):
        with path.open("rb") as file:
            track = _parse_blackvue(read_box(file, b"free", b"gps "))
            if not len(track):
                track = _parse_novatek(read_novatek_records(file), index.duration_s)
    track = track[np.isfinite(track[:, :2]).all(axis=1)]
    if not len(track):
        return track
    start_times_s = track[:, 1] - track[:, 0]
    is_valid = np.abs(start_times_s - np.median(start_times_s)) < _MAX_CLOCK_ERROR_S
    is_valid &= np.abs(track[:, 0] - index.duration_s / 2) < index.duration_s / 2 + 2
    if 2 * is_valid.sum() < len(track):
        return track[:0]
    track = track[is_valid]
    return track[np.unique(track[:, 0], return_index=True)[1]]


def _to_track(rows: Sequence[tuple[float, ...]]) -> Floats:
    return np.array(rows, np.float64).reshape(-1, 1 + len(Fix._fields))


def _parse_blackvue(text: bytes) -> Floats:
    parser = parse_nmea([text])
    columns = [parser.compute_video_times_s(), parser.compute_times_s()]
    return np.column_stack([*columns, *map(parser.get_column, Fix._fields[1:])])


def _parse_novatek(records: list[Fix | None], duration_s: float) -> Floats:
    period_s = 1.0 if len(records) < duration_s + 3 else duration_s / len(records)
    track = _to_track([(row * period_s, *fix) for row, fix in enumerate(records) if fix])
    track = track[np.isfinite(track[:, 1])]
    if len(track) and period_s == 1:
        # The camera samples the receiver on its own clock, so it repeats or skips a fix at times.
        track = track[np.unique(track[:, 1], return_index=True)[1]]
        errors_s = track[:, 1] - track[:, 0] - np.median(track[:, 1] - track[:, 0])
        track[:, 0] += np.where(np.abs(errors_s) < _MAX_CLOCK_ERROR_S, errors_s, 0)
    return _correct_speed_unit(track[np.argsort(track[:, 0])])


def _correct_speed_unit(track: Floats) -> Floats:
    """Correct the unit of the speed, which varies by firmware, and clear scrambled positions."""
    time_s, _, latitude, longitude, speed_mps, *_ = track.T
    if np.count_nonzero(speed_mps > _MIN_MOVING_SPEED_MPS) < _MIN_MOVING_COUNT:
        return track
    velocity = GroundVelocity.from_positions(
        Signal("", time_s, latitude), Signal("", time_s, longitude)
    )
    knots = speed_mps * (get_conversion_factor("m/s", "kn") or 1)
    if unit := velocity.infer_speed_unit(Signal("", time_s, knots)):
        speed_mps[:] = knots * (get_conversion_factor(unit, "m/s") or 1)
    elif not len(estimate := velocity.speed) or not (
        0.7 < estimate.values.mean() / np.nanmean(speed_mps) < 1.4
    ):
        latitude[:] = longitude[:] = np.nan
    return track
