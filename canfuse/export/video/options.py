"""The options of a video export, and their validation."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypedDict

from canfuse.arguments import to_list
from canfuse.drawing.style import (
    DEFAULT_GAUGES,
    GAUGE_TITLES,
    LAYOUT_TITLES,
    CameraLayout,
    ViewStyle,
)
from canfuse.drive.drive import Drive
from canfuse.drive.video.other_cameras import resolve_camera_names
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.signals.display import SPEED_UNITS, SpeedUnit

_SPEED_UNIT_ALIASES = {"kmh": "km/h", "kph": "km/h"}


class VideoArguments(TypedDict, total=False):
    """The keyword arguments of `export_drive` that style a video."""

    gauges: Sequence[str] | None
    speed_unit: str | None
    cameras: Sequence[str] | None
    layout: str | None
    sound: bool
    blur: bool
    boxes: bool
    location: bool


@dataclass(frozen=True)
class VideoOptions:
    """The arguments of `export_drive` as provided. None is a default."""

    overlay: bool = False
    gauges: Sequence[str] | None = None
    speed_unit: str | None = None
    cameras: Sequence[str] | None = None
    layout: str | None = None
    sound: bool = False
    blur: bool = False
    boxes: bool = True

    def list_provided(self) -> dict[str, object]:
        """Return whether each option was provided, by its command-line name."""
        return {
            "overlay": self.overlay,
            "gauges": self.gauges is not None,
            "speed-unit": self.speed_unit,
            "cameras": self.cameras,
            "layout": self.layout,
            "sound": self.sound,
            "blur": self.blur,
            "no-boxes": not self.boxes,
        }

    def list_named_gauges(self) -> list[str]:
        """Return the gauges that were named individually, and not by a group such as `all`."""
        names = (name.casefold() for name in to_list(self.gauges or ()))
        return [name for name in names if name in GAUGE_TITLES]

    def build_style(self, drive: Drive, *, allows_location: bool) -> ViewStyle:
        """Raise InputError for an unknown name, or for the mini-map without `allows_location`."""
        gauges = self._resolve_gauges(allows_location=allows_location)
        cameras = to_list(self.cameras) if self.cameras else ["all"] * bool(self.layout)
        unit_name = (self.speed_unit or "km/h").casefold()
        speed_unit: SpeedUnit = _select_choice(
            "speed-unit", _SPEED_UNIT_ALIASES.get(unit_name, unit_name), SPEED_UNITS
        )
        layout: CameraLayout = _select_choice("layout", self.layout or "pip", list(LAYOUT_TITLES))
        return ViewStyle(gauges, speed_unit, resolve_camera_names(drive, cameras), layout)

    def _resolve_gauges(self, *, allows_location: bool) -> list[str]:
        groups = {
            "all": list(GAUGE_TITLES if allows_location else DEFAULT_GAUGES),
            "default": list(DEFAULT_GAUGES),
            "none": [],
        }
        gauges: list[str] = []
        for provided_name in ["default"] if self.gauges is None else to_list(self.gauges):
            name = _select_choice("gauges", provided_name, [*GAUGE_TITLES, *groups])
            gauges += groups.get(name, [name])
        if "map" in gauges and not allows_location:
            raise InputError(
                "The mini-map shows where the drive took place.",
                t"Add {Option('location')}, or leave it out of {Option('gauges')}.",
            )
        return gauges


def _select_choice[Choice: str](option: str, name: str, choices: Sequence[Choice]) -> Choice:
    for choice in choices:
        if choice == name.casefold():
            return choice
    raise InputError(t"{Option(option, name)} is unknown.", f"Use {', '.join(choices)}.")
