"""Reading and setting a drive's camera model, and reading its steering model."""

import dataclasses
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from canfuse.drive.drive import Drive, open_drive
from canfuse.drive.manifest import Manifest
from canfuse.drive.video.calibration import (
    ValueSource,
    get_camera_sources,
    get_manual_fields,
    resolve_camera,
)
from canfuse.errors import InputError
from canfuse.storage.home import PathLike
from canfuse.vehicle.kinematics import SteeringModel
from canfuse.video.camera import GEOMETRY_RANGES, Camera

_DEFAULT_SIZE_PX = (1920, 1080)  # For the pitch of a drive without video.


@dataclass(frozen=True)
class CameraInfo:
    """The fields of the `Camera` in effect, with its pitch and the origin of each value.

    Attributes:
        pitch_deg: The angle by which the camera points up. It follows from `horizon`.
        sources: "default", "estimated" or "manual", for each field but `mirrored`.
    """

    horizon: float
    height_m: float
    field_of_view_deg: float
    mirrored: bool
    yaw_deg: float
    distortion: float
    pitch_deg: float
    sources: dict[str, ValueSource]


def get_camera(drive: PathLike | Drive) -> Camera:
    """Return the camera model that overlays and models use for a drive.

    Args:
        drive: The drive, its directory or its name.

    Returns:
        For each field the value set by hand, else the estimate, else the default.

    Raises:
        InputError: The drive cannot be opened.
    """
    return resolve_camera((drive if isinstance(drive, Drive) else open_drive(drive)).manifest)


def get_camera_info(drive: PathLike | Drive) -> CameraInfo:
    """Return what `canfuse camera --json` prints.

    Args:
        drive: The drive, its directory or its name.

    Returns:
        The fields of `get_camera(drive)`, the pitch, and where each value comes from.

    Raises:
        InputError: The drive cannot be opened.
    """
    drive = drive if isinstance(drive, Drive) else open_drive(drive)
    camera, sources = get_camera(drive), get_camera_sources(drive.manifest)
    size_px = next(((c.index.width, c.index.height) for c in drive.clips), _DEFAULT_SIZE_PX)
    return CameraInfo(
        **dataclasses.asdict(camera),
        pitch_deg=round(camera.compute_pitch_deg(*size_px), 2),
        sources=sources | {"pitch_deg": sources["horizon"]},
    )


def set_camera(
    drive: PathLike | Drive, camera: Camera | None = None, **fields: float | bool | None
) -> Drive:
    """Set camera values by hand. They take precedence over estimates.

    Args:
        drive: The drive, its directory or its name.
        camera: Replaces all values that were set before. A field at its default counts as not
            set, so `Camera()` returns to the estimates.
        **fields: Single `Camera` fields, such as `height_m=1.35`. The others are unchanged.
            None returns a field to its estimate.

    Returns:
        The reopened drive.

    Raises:
        InputError: A field is unknown or out of range, or the drive cannot be opened or written.
    """
    if unknown_names := sorted(fields.keys() - {*GEOMETRY_RANGES, "mirrored"}):
        raise InputError(
            f"Camera has no field {unknown_names[0]}.",
            hint=f"Its fields are {', '.join(GEOMETRY_RANGES)} and mirrored.",
        )

    def update_camera(manifest: Manifest) -> Manifest:
        if camera:
            manifest = replace(manifest, camera=camera, manual_camera_fields=())
        merged = {"mirrored": manifest.camera.mirrored, **get_manual_fields(manifest), **fields}
        values: dict[str, Any] = {key: value for key, value in merged.items() if value is not None}
        names = tuple(name for name in GEOMETRY_RANGES if name in values)
        return replace(manifest, camera=Camera(**values), manual_camera_fields=names)

    return open_drive(drive).update_manifest(update_camera)


def get_steering_model(drive: Drive) -> SteeringModel:
    """Return the car's bicycle model: the profile's values, else fitted ones, else defaults."""
    vehicle, fitted = drive.catalog.vehicle, drive.manifest.calibration.steering
    model = SteeringModel(vehicle.wheelbase_m, vehicle.steering_ratio)
    return dataclasses.replace(
        model,
        steering_ratio=fitted.get("steering_ratio", model.steering_ratio)
        if "steering_ratio" in vehicle.defaults
        else model.steering_ratio,
        offset_deg=fitted.get("offset_deg", model.offset_deg),
        understeer_s2_per_m=fitted.get("understeer_s2_per_m", model.understeer_s2_per_m),
    )
