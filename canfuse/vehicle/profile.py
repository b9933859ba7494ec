"""Vehicle profiles: the mapping from decoded signals to standard signals."""

import tomllib
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import msgspec

from canfuse.errors import InputError
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.storage.cache import compute_digest
from canfuse.storage.home import get_home_directory
from canfuse.units import get_conversion_factor

_MAX_PROFILE_BYTES = 1 << 20
_Positive = Annotated[float, msgspec.Meta(gt=0, lt=1e9)]
_Fraction = Annotated[float, msgspec.Meta(ge=0, le=1)]
_PROFILE_ALIASES = {
    "vw": "volkswagen",
    "kia": "hyundai",
    "kia-canfd": "hyundai-canfd",
    "gt86": "subaru-brz",
}

OBD_PROFILE = "obd2"
DEFAULT_BITRATE = 500_000
DEFAULT_WHEELBASE_M = 2.7
DEFAULT_STEERING_RATIO = 15.0
# The values of `VehicleProfile.scale_sources`, with their descriptions.
SCALE_SOURCES = {
    "obd": "fitted to OBD-II speed",
    "gps": "fitted to the GPS track",
    "table": "fitted to a logged table",
    "video": "estimated from the video",
    "video_typical_speed": "guessed from a typical speed, since the video shows no road surface",
    "steering_ratio": "estimated from an assumed wheelbase and steering ratio",
    "track_width": "estimated from the wheel speeds and an assumed track width",
    "wheel_angle": "set by a stated steering wheel angle",
    "dbc_library": "taken from a DBC of the library",
}


class SignalRule(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A formula for one standard signal. docs/vehicles.md describes the fields."""

    signal: str | None = None
    sum: tuple[str, ...] = ()
    mean: tuple[str, ...] = ()
    product: tuple[str, ...] = ()
    unit: str | None = None
    scale: float = 1.0
    negate: bool = False
    differentiate: bool = False
    negative_when: str | None = None
    missing_when: tuple[str, ...] = ()
    equals: tuple[float | str, ...] = ()
    hold_s: float = 0.0
    sign_known: bool = True

    def __post_init__(self) -> None:
        if sum(map(bool, (self.signal, self.sum, self.mean, self.product))) != 1:
            raise ValueError("Give exactly one of signal, sum, mean and product")

    @property
    def terms(self) -> tuple[str, ...]:
        return (self.signal,) if self.signal else self.sum or self.mean or self.product

    @property
    def sources(self) -> tuple[str, ...]:
        return (*self.terms, *filter(None, [self.negative_when]), *self.missing_when)

    def get_source_unit(self, name: str) -> str:
        """Return the unit that the terms are converted to for the standard signal `name`."""
        unit = STANDARD_SIGNALS[name].unit
        return unit.removesuffix("/s").removesuffix("^2") if self.differentiate else unit


class Chassis(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Overrides for the vehicle model. docs/friction.md describes the fields."""

    mass_kg: _Positive | None = None
    yaw_inertia_kgm2: _Positive | None = None
    front_axle_m: _Positive | None = None
    rear_axle_m: _Positive | None = None
    mass_height_m: _Positive | None = None
    track_m: _Positive | None = None
    wheel_radius_m: _Positive | None = None
    front_cornering_n: _Positive | None = None
    rear_cornering_n: _Positive | None = None
    slip_stiffness_n: _Positive | None = None
    wheel_inertia_kgm2: _Positive | None = None
    front_drive_share: _Fraction | None = None
    front_brake_share: _Fraction | None = None


class RadarConfig(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Messages that each carry one track. docs/paths.md describes the fields."""

    messages: str  # The name prefix, which a number follows.
    ahead: str
    left: str  # A leading minus negates.
    speed: str | None = None
    valid: str | None = None
    new: str | None = None
    range_m: _Positive = 255.0
    dbc: str | None = None  # A built-in DBC. The default is the drive's DBCs.

    def __post_init__(self) -> None:
        if self.dbc and self.dbc not in (
            path.name for path in get_builtin_directory().glob("*.dbc")
        ):
            raise ValueError("The radar's dbc must be built in. Omit it, and import that DBC file")

    @property
    def signals(self) -> dict[str, str]:
        roles = ("ahead", "left", "speed", "valid", "new")
        return {role: name.removeprefix("-") for role in roles if (name := getattr(self, role))}


class VehicleProfile(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    name: str
    # Of a list, the first applicable rule is used.
    signals: dict[str, SignalRule | list[SignalRule]]
    dbc: str | None = None  # Relative to the profile.
    bitrate: int | None = None
    location_ids: tuple[int, ...] = ()  # CAN ids that carry the vehicle's position.
    fingerprint: tuple[tuple[int, int], ...] = ()  # (id, length) pairs beyond those of the DBC.
    wheelbase_m: _Positive | None = None
    steering_ratio: _Positive | None = None
    chassis: Chassis = msgspec.field(default_factory=Chassis)
    radar: tuple[RadarConfig, ...] = ()
    scale_sources: dict[str, str] = {}  # By discovered signal, a key of SCALE_SOURCES.

    def get_rules(self, name: str) -> list[SignalRule]:
        rules = self.signals[name]
        return rules if isinstance(rules, list) else [rules]

    def get_all_rules(self) -> dict[str, list[SignalRule]]:
        return {name: self.get_rules(name) for name in self.signals}


def get_builtin_directory() -> Path:
    return Path(str(files("canfuse_dbc")))


def list_builtin_profiles() -> dict[str, Path]:
    return {path.stem: path for path in sorted(get_builtin_directory().glob("*.toml"))}


def get_saved_directory() -> Path:
    """Return the directory of the profiles that discovery saved, one subdirectory per vehicle."""
    return get_home_directory() / "vehicles"


def list_saved_profiles() -> list[Path]:
    return sorted(get_saved_directory().glob("[!.]*/*.toml"))


def compute_saved_profiles_digest() -> str:
    """Hash the saved profiles and their DBCs, which are inputs of recognition."""
    paths = sorted(get_saved_directory().glob("[!.]*/[!.]*.*"))
    return compute_digest([path.read_bytes() for path in paths if path.is_file()])


def describe_scale_source(source: str) -> str:
    return f"scale {SCALE_SOURCES.get(source, f'from {source}')}"


def find_profile(name_or_file: str) -> Path:
    builtin = list_builtin_profiles()
    name = name_or_file.lower()
    path = builtin.get(_PROFILE_ALIASES.get(name, name)) or Path(name_or_file).expanduser()
    if not path.is_file():
        raise InputError(
            f"There is no vehicle '{name_or_file}'.",
            hint=f"Give a profile file or one of: {', '.join(builtin)}.",
        )
    return path


def load_profile(path: Path) -> VehicleProfile:
    def make_error(cause: object) -> InputError:
        return InputError(f"{path.name} is not a valid vehicle profile: {cause}.")

    if path.stat().st_size > _MAX_PROFILE_BYTES:
        raise make_error("its size exceeds 1 MB")
    try:
        fields = tomllib.loads(path.read_text(encoding="utf-8-sig", errors="replace"))
        profile = msgspec.convert({"name": path.stem, **fields}, VehicleProfile)
    except (ValueError, msgspec.ValidationError, RecursionError) as cause:
        raise make_error(cause) from cause
    for name in profile.signals:
        if name not in STANDARD_SIGNALS:
            raise make_error(
                f"'{name}' is none of the standard signals ({', '.join(STANDARD_SIGNALS)})"
            )
        for rule in profile.get_rules(name):
            if rule.unit and get_conversion_factor(rule.unit, rule.get_source_unit(name)) is None:
                raise make_error(f"'{rule.unit}' is not a unit for {name}")
    return profile


@cache
def load_obd_profile() -> VehicleProfile:
    """Return the built-in profile that maps OBD-II mode 01 values to standard signals."""
    return load_profile(list_builtin_profiles()[OBD_PROFILE])
