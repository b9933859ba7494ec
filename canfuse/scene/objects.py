"""The categories of perceived objects, their nominal dimensions, and their boxes."""

from typing import NamedTuple

from canfuse.arrays import Bools, Floats, Ints
from canfuse.signals.display import SpeedUnit

_FOOT_M = 0.3048


class Category(NamedTuple):
    kind: str  # A track keeps its kind, while the detector may waver between its categories.
    length_m: float
    width_m: float
    height_m: float
    size_sigma: float  # The standard deviation of the logarithm of the height.
    overhang_m: float = 0.0  # From a bumper to the tyres and to the body's full outline.


CATEGORIES = {
    "car": Category("vehicle", 4.5, 1.8, 1.55, 0.12, 0.6),
    "truck": Category("vehicle", 6.5, 2.2, 2.6, 0.28, 0.6),
    "bus": Category("vehicle", 12.0, 2.55, 3.2, 0.12, 0.6),
    "pedestrian": Category("person", 0.6, 0.6, 1.7, 0.08),
    "cyclist": Category("person", 1.8, 0.6, 1.75, 0.08),
    "motorcyclist": Category("person", 2.1, 0.8, 1.65, 0.08),
    "occupant": Category("person", 0.5, 0.5, 0.6, 0.3),  # Seen through a vehicle's window.
    "traffic_light": Category("traffic_light", 0.3, 0.4, 1.1, 0.25),
}
CATEGORY_NAMES = tuple(CATEGORIES)
VEHICLES = tuple(name for name, category in CATEGORIES.items() if category.kind == "vehicle")


class ObjectBoxes(NamedTuple):
    """The objects in one frame."""

    track_ids: Ints
    categories: list[str]
    boxes: Floats  # Left, top, right and bottom, as fractions of the image.
    distance_m: Floats  # NaN where unknown.
    states: list[str]
    is_confirmed: Bools


def format_range(distance_m: float, speed_unit: SpeedUnit) -> str:
    """Format an estimated distance in metres, or in feet if `speed_unit` is mph."""
    return f"~{distance_m / _FOOT_M:.0f} ft" if speed_unit == "mph" else f"~{distance_m:.0f} m"
