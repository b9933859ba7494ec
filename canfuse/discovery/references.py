"""A drive's reference motion: from OBD-II, GPS, tables and video, but no broadcast frame."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import msgspec
import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from canfuse.arrays import Floats, Ints, find_nearest_indices
from canfuse.discovery.candidates import STEP_S, Candidates
from canfuse.discovery.matching.pipeline import References
from canfuse.discovery.matching.regression import Reference
from canfuse.discovery.matching.video import VideoSeries
from canfuse.drive.drive import Drive
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.manifest import NO_VEHICLE
from canfuse.drive.video.calibration import get_manual_fields
from canfuse.drive.video.clips import Clip
from canfuse.errors import InputError
from canfuse.estimation.video_sensor import VideoSensor
from canfuse.odometry.motion import load_motion
from canfuse.progress import Progress
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal
from canfuse.vehicle.positions import POSITION_SIGNALS, GroundVelocity
from canfuse.video.camera import Camera

_SIGNAL_NAMES = ("speed_mps", "heading_deg", "yaw_rate_dps", *POSITION_SIGNALS)
_MIN_BLOCK_CELLS = 3
_GPS_BLOCK_CELLS = 10  # Speed and course from positions are means over a second, at any rate.
_DIRECTION_SIGMA_S = 1.3
_DISTANCE_NOISE_FLOOR_M = 0.05
_HEADING_NOISE_FLOOR_DEG = 0.1
_SPEED_NOISE_FLOOR_MPS = 0.03
_YAW_RATE_NOISE_FLOOR_DPS = 0.05


def load_reference_signals(drive: Drive, progress: Progress) -> tuple[dict[str, Signal], str]:
    """Return the motion signals that the drive has without any DBC, and the source of its speed.

    A decoded signal is never a reference: it may itself be a discovered one.
    """
    manifest = msgspec.structs.replace(
        drive.manifest, vehicle=NO_VEHICLE, vehicle_dbc=None, dbcs=(), dbc_imports={}, mapping={}
    )
    # The lease keeps the drive's own cache entry, and evicts this one afterwards.
    with drive.inputs.cache.acquire_lease():
        Drive(drive.inputs, progress)
        undecoded = Drive(DriveInputs(drive.directory, manifest), progress)
        mapping = {}
        for name, source in drive.manifest.mapping.items():
            with suppress(InputError):  # The source is in a DBC.
                undecoded.catalog.resolve_name(source.removeprefix("-"))
                mapping[name] = source
        if mapping:
            manifest = msgspec.structs.replace(manifest, mapping=mapping)
            undecoded = Drive(DriveInputs(drive.directory, manifest), progress)
        estimated = set(undecoded.estimated_signals) - set(undecoded.catalog.position_estimates)
        signals = {
            name: signal
            for name in _SIGNAL_NAMES
            if name not in estimated and (signal := undecoded.find_signal(name))
        }
    has_obd = any(name.endswith(".VEHICLE_SPEED") for name in undecoded.signal_names)
    has_gps = bool(signals.keys() & {"heading_deg", *POSITION_SIGNALS})
    return signals, "obd" if has_obd else "gps" if has_gps else "table"


def build_logged_references(
    candidates: Candidates, signals: Mapping[str, Signal], speed_source: str
) -> References:
    """Return `signals` as references on the grid of `candidates`."""
    references, speed = References(), signals.get("speed_mps")
    if signals.keys() >= set(POSITION_SIGNALS):
        velocity = GroundVelocity.from_positions(*(signals[name] for name in POSITION_SIGNALS))
        if len(velocity.time_s) > 2:
            references.speeds.append(_build_distance_reference(candidates, velocity))
        if speed and np.array_equal(speed.time_s, velocity.time_s):
            speed = None  # It was derived from these positions.
    if speed:
        logged = _build_reference(candidates, speed_source, speed, _SPEED_NOISE_FLOOR_MPS)
        references.speeds.insert(0, logged)
    if yaw_rate := signals.get("yaw_rate_dps"):
        references.yaw_rates.append(
            _build_reference(candidates, "table", yaw_rate, _YAW_RATE_NOISE_FLOOR_DPS)
        )
    elif heading := signals.get("heading_deg"):
        references.yaw_rates.append(_build_heading_reference(candidates, heading))
    return references


def _build_reference(
    candidates: Candidates, source: str, signal: Signal, noise_floor: float
) -> Reference:
    signal = signal.drop_invalid()
    values = np.where(candidates.is_logged, resample(signal, candidates.time_s), np.nan)
    period_s = float(np.median(np.diff(signal.time_s))) if len(signal) > 1 else 0.0
    if period_s < _MIN_BLOCK_CELLS * STEP_S:
        block_cells = _GPS_BLOCK_CELLS if source == "gps" else _MIN_BLOCK_CELLS
        return Reference(source, values, noise_floor, block_cells)
    cells, samples = _find_sample_cells(candidates, signal)
    values[cells] = samples
    block_cells = min(round(period_s / STEP_S), _GPS_BLOCK_CELLS)
    return Reference(source, values, noise_floor, block_cells, sample_cells=cells)


def _build_distance_reference(candidates: Candidates, velocity: GroundVelocity) -> Reference:
    """Return a speed that is compared as its integral, in which GPS noise is nearly white.

    Noise lengthens every step, so each is projected on the direction of the smoothed velocity.
    """
    time_s, vector_mps = velocity.time_s, velocity.east_mps + 1j * velocity.north_mps
    period_s = float(np.median(np.diff(time_s)))
    smoothed_mps = gaussian_filter1d(vector_mps, _DIRECTION_SIGMA_S / period_s, mode="nearest")
    speed_mps = np.real(vector_mps * np.exp(-1j * np.angle(smoothed_mps)))
    distance_m = np.cumsum(speed_mps * np.diff(time_s, prepend=time_s[0] - period_s))
    distance = _downsample_signal(Signal("distance_m", time_s + period_s / 2, distance_m))
    cells, distances_m = _find_sample_cells(candidates, distance)
    values = resample(Signal("speed_mps", time_s, np.abs(smoothed_mps)), candidates.time_s)
    values[~candidates.is_logged] = np.nan
    return Reference(
        "gps", values, _DISTANCE_NOISE_FLOOR_M, sample_cells=cells, integrals=distances_m
    )


def _downsample_signal(signal: Signal) -> Signal:
    """Return about one sample a second, since a receiver's faster ones are not independent."""
    return signal.select_rows(np.diff(np.floor(signal.time_s / 0.7), prepend=-np.inf) > 0)


def _build_heading_reference(candidates: Candidates, heading: Signal) -> Reference:
    """Return a yaw rate that is compared as its integral, as speed from positions is."""
    cells, headings_deg = _find_sample_cells(candidates, _downsample_signal(heading.drop_invalid()))
    angles_deg = -np.unwrap(headings_deg, period=360)  # Heading is clockwise.
    values = np.full(len(candidates.time_s), np.nan)
    if len(cells) > 1:
        angles_on_grid = np.interp(np.arange(len(values)), cells, angles_deg, np.nan, np.nan)
        values = uniform_filter1d(np.nan_to_num(np.gradient(angles_on_grid, STEP_S)), 11)
    values[~candidates.is_logged] = np.nan
    return Reference(
        "gps",
        values,
        _HEADING_NOISE_FLOOR_DEG,
        _GPS_BLOCK_CELLS - 1,
        sample_cells=cells,
        integrals=angles_deg,
    )


def _find_sample_cells(candidates: Candidates, signal: Signal) -> tuple[Ints, Floats]:
    """Return the cell and the value of each sample that has frames beside it."""
    cells = find_nearest_indices(candidates.time_s, signal.time_s)
    is_near = np.abs(candidates.time_s[cells] - signal.time_s) < STEP_S
    is_near &= candidates.is_logged[cells]
    return cells[is_near], signal.values[is_near].astype(np.float64)


def measure_video(drive: Drive, progress: Progress) -> tuple[list[VideoSeries], list[VideoSeries]]:
    """Return the motion of the aligned clips on log time, and of the others on video time.

    The camera is calibrated from the video alone, since the drive's calibration may rest on
    discovered signals.
    """
    clips = [
        Clip(drive.inputs, msgspec.structs.replace(clip.entry, sync=None)) for clip in drive.clips
    ]
    sensor = VideoSensor(clips, progress, decodes_all=True)
    manual_fields = get_manual_fields(drive.manifest)
    lens = sensor.calibrate_lens(manual_fields)
    height_m = manual_fields.get("height_m", Camera.height_m)
    yaw_scale = ((lens and lens.yaw_scale) or 1) * (-1 if drive.manifest.camera.mirrored else 1)
    aligned, unaligned = [], []
    for clip, sync in zip(clips, (clip.entry.sync for clip in drive.clips), strict=True):
        motion = load_motion([chunk for chunk in sensor.chunks if chunk.clip is clip])
        if len(motion.begin_s) < 2:
            continue
        motion = motion.mask_intervals(sync.unverified_s if sync else ())
        chunks = [chunk for chunk in sensor.calibration_chunks if chunk.clip is clip]
        speed = sensor.measure_speed(lens, height_m, chunks) if lens and chunks else None
        series = VideoSeries.from_motion(
            replace(motion, yaw_rate_dps=yaw_scale * motion.yaw_rate_dps),
            resample(speed, motion.middle_s) if speed else None,
        )
        if sync:
            aligned.append(series.with_times(sync.to_log_time_s(series.time_s)))
        else:
            unaligned.append(series)
    return aligned, unaligned
