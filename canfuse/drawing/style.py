"""The user's choices for drawing a frame. This module imports no image library."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from canfuse.signals.display import SpeedUnit

type CameraLayout = Literal["pip", "grid"]

LAYOUT_TITLES: dict[CameraLayout, str] = {"pip": "Picture in picture", "grid": "Grid"}
GAUGE_TITLES = {
    "path": "Path on the road",
    "speed": "Speed",
    "steering": "Steering wheel",
    "pedals": "Pedals",
    "blinkers": "Blinkers",
    "rpm": "Engine speed",
    "g-meter": "G-meter",
    "map": "Mini-map (shows the location)",
}
DEFAULT_GAUGES = tuple(name for name in GAUGE_TITLES if name != "map")


@dataclass(frozen=True)
class ViewStyle:
    """What is drawn over the forward camera. A gauge without its signals is omitted."""

    gauges: Collection[str] = DEFAULT_GAUGES
    speed_unit: SpeedUnit = "km/h"
    cameras: tuple[str, ...] = ()  # The other cameras, in display order.
    layout: CameraLayout = "pip"


DEFAULT_STYLE = ViewStyle()
