"""A drive's stored calibration, and the precedence of manual, estimated and default values."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal

from msgspec import Struct

from canfuse.video.camera import GEOMETRY_RANGES, Camera

if TYPE_CHECKING:
    from canfuse.drive.manifest import Manifest

type ValueSource = Literal["default", "estimated", "manual"]


class Calibration(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    """The values that `estimate_drive` could determine. The others are absent."""

    input_digest: str = ""
    signal_names: tuple[str, ...] = ()  # The estimated signals that were stored with it.
    clip_fingerprints: tuple[str, ...] = ()  # The forward clips that `camera` was fitted to.
    camera: dict[str, float] = {}  # By `Camera` field, for the video as stored, without mirroring.
    steering: dict[str, float] = {}  # By `SteeringModel` field.


def get_manual_fields(manifest: Manifest) -> dict[str, float]:
    """Return the `Camera` geometry that the user set, by field name."""
    return {
        name: getattr(manifest.camera, name)
        for name in GEOMETRY_RANGES
        if name in manifest.manual_camera_fields
        or getattr(manifest.camera, name) != getattr(Camera, name)
    }


def get_estimated_fields(manifest: Manifest) -> dict[str, float]:
    """Return the estimated `Camera` geometry, or nothing if the forward camera was replaced."""
    calibration = manifest.calibration
    if not any(clip.fingerprint in calibration.clip_fingerprints for clip in manifest.clips):
        return {}
    fields = {name: value for name, value in calibration.camera.items() if name in GEOMETRY_RANGES}
    if manifest.camera.mirrored and "yaw_deg" in fields:
        fields["yaw_deg"] = -fields["yaw_deg"]
    return fields


def resolve_camera(manifest: Manifest) -> Camera:
    """Return the camera in effect: each field is manual, else estimated, else the default."""
    fields = get_estimated_fields(manifest) | get_manual_fields(manifest)
    return replace(Camera(**fields), mirrored=manifest.camera.mirrored)  # type: ignore[arg-type]


def get_camera_sources(manifest: Manifest) -> dict[str, ValueSource]:
    """Return where each geometry field of `resolve_camera` comes from."""
    manual, estimated = get_manual_fields(manifest), get_estimated_fields(manifest)
    return {
        name: "manual" if name in manual else "estimated" if name in estimated else "default"
        for name in GEOMETRY_RANGES
    }
