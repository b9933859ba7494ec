"""The public API for estimating a drive's missing motion signals and its calibration."""

import os
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from canfuse.drive.derived.derivations import MOTION_DERIVATION
from canfuse.drive.derived.store import (
    Provenance,
    create_provenance,
    validate_replacement,
    write_derived_signals,
)
from canfuse.drive.drive import Drive, lock_drive, open_drive
from canfuse.drive.video.calibration import Calibration
from canfuse.drive.video.camera_settings import CameraInfo, get_camera_info, get_steering_model
from canfuse.drive.video.chunks import split_into_chunks
from canfuse.drive.video.orientation import describe_turn_conflict
from canfuse.errors import InputError
from canfuse.hints import Command, Message
from canfuse.odometry.motion import MOTION_EXTRACTOR
from canfuse.progress import Progress
from canfuse.storage.home import PathLike
from canfuse.vehicle.kinematics import SteeringModel

_METHOD_VERSION = "1"  # An increment makes every stored estimate stale, so that it is replaced.
_PERIOD_S = 0.1


@dataclass(frozen=True)
class EstimateReport:
    """The result of `estimate_drive`.

    Attributes:
        status: "undecided" if a motion signal is still missing, or the video does not determine
            the field of view.
        signals: The names of the signals that were added.
        methods: How each of `signals` was estimated.
        camera: The camera in effect, with the source of each value.
        steering: The bicycle model in effect.
        fitted_steering: The fields of `steering` that were fitted to a logged steering angle.
        warnings: What could not be estimated, and what was assumed.
    """

    status: Literal["estimated", "undecided"]
    signals: list[str]
    methods: dict[str, str]
    camera: CameraInfo
    steering: SteeringModel
    fitted_steering: list[str]
    warnings: list[str]

    def format_summary(self) -> list[str]:
        """Return one sentence for each added signal, and one for a fitted steering model."""
        lines = [f"Estimated {name} {method}." for name, method in self.methods.items()]
        if self.fitted_steering:
            model = self.steering
            ratio = f"ratio {model.steering_ratio:.1f}, " * (
                "steering_ratio" in self.fitted_steering
            )
            lines.append(
                f"Fitted the steering: {ratio}offset {model.offset_deg:+.1f}°, "
                f"understeer {model.understeer_s2_per_m:.4f} s²/m."
            )
        return lines


def estimate_drive(
    drive: PathLike | Drive, *, overwrite: bool = False, progress: Progress | None = None
) -> EstimateReport:
    """Calibrate the camera and the car, and add the motion signals that the drive lacks.

    Those of `speed_mps`, `yaw_rate_dps` and `steering_deg` that no log has are stored as estimated
    signals at 10 Hz. If no clip is aligned yet, the drive is synchronized first. Values that were
    set with `set_camera` are used as they are.

    Args:
        drive: A drive, its directory, or its name in the home directory.
        overwrite: Replace stored estimates that are damaged or from a newer canfuse.
        progress: Receives progress updates, and can cancel.

    Returns:
        The added signals, the calibration and any warnings.

    Raises:
        InputError: The drive has neither video nor a speed, it cannot be written, or replacing
            its stored estimates requires `overwrite`.
    """
    from canfuse.estimation.pipeline import compute_estimates

    progress = progress or Progress()
    drive = open_drive(drive, progress)
    if not drive.clips and "speed_mps" not in drive.catalog.signals:
        raise InputError(
            f"{drive.name} has neither video nor a speed to estimate from.",
            hint=t"Add its clips with {Command('import')}.",
        )
    warnings: list[str] = []
    if drive.clips and not any(clip.entry.sync for clip in drive.clips):
        from canfuse.sync.align import sync_drive

        warnings += sync_drive(drive, progress=progress).warnings
        drive = open_drive(drive)
    provenance = _create_provenance(drive)
    if not overwrite:
        validate_replacement(drive.directory, MOTION_DERIVATION, provenance)
    estimates = compute_estimates(drive, progress)
    calibration = Calibration(
        input_digest=provenance.input_digest + _METHOD_VERSION,
        signal_names=tuple(estimates.signals),
        clip_fingerprints=tuple(clip.entry.fingerprint for clip in drive.clips if clip.entry.sync),
        camera=estimates.camera_fields,
        steering=estimates.steering_fields,
    )
    with lock_drive(drive.directory):
        if estimates.signals:
            write_derived_signals(
                drive.directory, MOTION_DERIVATION, estimates.time_s, estimates.signals, provenance
            )
        else:
            (drive.directory / MOTION_DERIVATION.file_name).unlink(missing_ok=True)
    drive = drive.update_manifest(lambda manifest: replace(manifest, calibration=calibration))

    camera, warnings = get_camera_info(drive), warnings + estimates.warnings
    if unaligned_count := sum(not clip.entry.sync for clip in drive.clips):
        count = f"{unaligned_count} of {len(drive.clips)}"
        warnings.append(Message(t"Unaligned clips are left out: {count}. See {Command('sync')}."))
    if (conflict := describe_turn_conflict(drive)) and conflict not in warnings:
        warnings.append(conflict)
    if estimates.missing_signals:
        warnings.append(f"Not estimated: {', '.join(estimates.missing_signals)}.")
    is_calibrated = not drive.clips or camera.sources["field_of_view_deg"] != "default"
    return EstimateReport(
        "estimated" if is_calibrated and not estimates.missing_signals else "undecided",
        sorted(estimates.signals),
        estimates.methods,
        camera,
        get_steering_model(drive),
        list(estimates.steering_fields),
        warnings,
    )


def update_estimates(drive: Drive, progress: Progress | None = None) -> Drive:
    """Return the reopened drive, after `estimate_drive` if its estimates are absent or stale.

    A drive that has no aligned video, or cannot be written, is returned as it is stored.
    """
    drive = open_drive(drive, progress)
    if not _can_update(drive):
        return drive
    with suppress(InputError):  # The drive's own warning reports a damaged estimate.
        estimate_drive(drive, progress=progress)
    return open_drive(drive)


def refresh_estimates(drive: Drive, progress: Progress | None = None) -> Drive:
    """Return `update_estimates(drive)` if the drive has been estimated before, and else `drive`."""
    return update_estimates(drive, progress) if drive.manifest.calibration.input_digest else drive


def is_estimate_needed(drive: Drive) -> bool:
    """Return whether playback should wait for `update_estimates`.

    That is so if it would add a signal, or can calibrate the camera without decoding the video.
    """
    if not _can_update(drive):
        return False
    if not MOTION_DERIVATION.output_units.keys() <= drive.catalog.signals.keys():
        return True
    clips = (clip for clip in drive.clips if clip.entry.sync and len(clip.index) > 1)
    return all(MOTION_EXTRACTOR.is_cached(split_into_chunks(clip)[0]) for clip in clips)


def is_estimate_current(drive: Drive) -> bool:
    """Return whether `estimate_drive` has run on the drive's present clips and signals."""
    calibration = drive.manifest.calibration
    return (
        bool(calibration.input_digest)
        and set(calibration.signal_names) <= set(drive.estimated_signals)
        and calibration.input_digest == _create_provenance(drive).input_digest + _METHOD_VERSION
    )


def _can_update(drive: Drive) -> bool:
    has_video = any(clip.entry.sync for clip in drive.clips)
    return has_video and os.access(drive.directory, os.W_OK) and not is_estimate_current(drive)


def _create_provenance(drive: Drive) -> Provenance:
    return create_provenance(
        drive.inputs, MOTION_DERIVATION, method_digest=_METHOD_VERSION, period_s=_PERIOD_S
    )
