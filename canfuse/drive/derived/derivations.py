"""The registry of derivations: computations whose results a drive stores as estimated signals."""

from collections.abc import Callable, Mapping
from dataclasses import astuple, dataclass

from canfuse.drive.manifest import Manifest
from canfuse.drive.video.calibration import get_manual_fields, resolve_camera
from canfuse.signals.catalog import VehicleSummary
from canfuse.signals.standard import ESTIMATED, FRICTION_SOURCES


@dataclass(frozen=True)
class Derivation:
    """The description of one derivation. The estimator itself belongs to a higher layer."""

    name: str
    command: str  # The command that computes it.
    output_units: Mapping[str, str]  # Unit by output signal name.
    input_names: tuple[str, ...]  # The signals that it reads, if the drive has them.
    # Its other inputs, as a value whose `repr` is hashed into stored files and must stay stable.
    get_parameters: Callable[[Manifest, VehicleSummary], object] = lambda _manifest, _vehicle: ()

    @property
    def file_name(self) -> str:
        return f"{self.name}.parquet"


FRICTION_DERIVATION = Derivation(
    name="friction",
    command="friction",
    output_units=dict.fromkeys(ESTIMATED, ""),
    input_names=FRICTION_SOURCES,
    get_parameters=lambda _, vehicle: (
        vehicle.wheelbase_m,
        vehicle.steering_ratio,
        sorted(vehicle.chassis.items()),
    ),
)


def _list_mappings(manifest: Manifest) -> object:
    return [
        (clip.fingerprint, sync.start_s, sync.rate, sync.jumps, sync.unverified_s)
        for clip in manifest.clips
        if (sync := clip.sync)
    ]


def _get_motion_parameters(manifest: Manifest, vehicle: VehicleSummary) -> object:
    """The horizon and yaw that the user sets are omitted: the estimate measures its own."""
    manual_fields = get_manual_fields(manifest)
    return (
        _list_mappings(manifest),
        manifest.camera.mirrored,
        [manual_fields.get(name) for name in ("height_m", "field_of_view_deg", "distortion")],
        vehicle.wheelbase_m,
        vehicle.steering_ratio,
    )


MOTION_DERIVATION = Derivation(
    name="motion",
    command="estimate",
    output_units={"speed_mps": "m/s", "steering_deg": "deg", "yaw_rate_dps": "deg/s"},
    input_names=("speed_mps", "steering_deg", "yaw_rate_dps", "heading_deg"),
    get_parameters=_get_motion_parameters,
)

PERCEPTION_DERIVATION = Derivation(
    name="perception",
    command="perceive",
    output_units={"lead_distance_m": "m", "time_headway_s": "s"},
    input_names=("speed_mps",),
    get_parameters=lambda manifest, _: (
        astuple(resolve_camera(manifest)),
        _list_mappings(manifest),
    ),
)

# In order of precedence. A derivation may read the outputs of the earlier ones. Friction precedes
# motion, because it tests the vehicle model that an estimated steering angle assumes.
DERIVATIONS = [FRICTION_DERIVATION, MOTION_DERIVATION, PERCEPTION_DERIVATION]
