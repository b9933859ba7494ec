"""Naming the state codes of observations, and converting hand signals to a track's lights."""

import polars as pl

from canfuse.perception.states.hand_signals import HAND_SIGNALS
from canfuse.perception.states.traffic_lights import LIGHT_STATES
from canfuse.scene.objects import CATEGORY_NAMES, VEHICLES
from canfuse.scene.tracks import BRAKE, LEFT, REVERSE, RIGHT

FACING_BIT = 16  # In a vehicle's state code: the classifier took the view for a front view.
_MIN_ONCOMING_HEADING_RAD = 2.4
_HAND_LIGHTS = {
    HAND_SIGNALS.index(name): bit
    for name, bit in (("left", LEFT), ("right", RIGHT), ("brake", BRAKE))
}


def format_lights(lights: int) -> str:
    """Return the names in the bit mask `lights`, joined by "+", or "none"."""
    blinker = {0: "", LEFT: "left", RIGHT: "right", LEFT | RIGHT: "hazard"}[lights & (LEFT | RIGHT)]
    names = ("brake" if lights & BRAKE else "", blinker, "reversing" if lights & REVERSE else "")
    return "+".join(filter(None, names)) or "none"


def add_state_names(table: pl.DataFrame) -> pl.DataFrame:
    """Replace the codes in `category` and `state` by names, and add the bit mask `lights`."""
    category, code = pl.col("category"), pl.col("state")
    is_vehicle, is_light = category.is_in(VEHICLES), category == "traffic_light"
    # Motion overrules appearance: an oncoming vehicle shows no rear lamps, and its sides swap.
    is_misread = (pl.col("heading_rad").abs() > _MIN_ONCOMING_HEADING_RAD) & (code < FACING_BIT)
    seen = code.clip(0) % FACING_BIT
    # A vehicle reverses at a walking pace, so white spots on a faster one are reflections.
    seen -= (seen & REVERSE) * pl.col("is_moving")
    swapped = (seen & (LEFT | RIGHT)).replace({LEFT: RIGHT, RIGHT: LEFT})
    vehicle_lights = pl.when(is_misread).then(swapped).otherwise(seen)
    hand_lights = code.replace_strict(_HAND_LIGHTS, default=0)
    table = table.with_columns(
        category.replace_strict(dict(enumerate(CATEGORY_NAMES)), return_dtype=pl.String)
    ).with_columns(
        lights=pl.when(is_vehicle)
        .then(vehicle_lights)
        .when(~is_light)
        .then(hand_lights)
        .otherwise(0)
    )
    table = _add_occupant_signals(table.cast({"lights": pl.UInt8}))
    vehicle_names = {lights: format_lights(lights) for lights in range(16)}
    state = (
        pl.when(code < 0, pl.col("lights") == 0)
        .then(pl.lit("unknown"))
        .when(is_vehicle)
        .then(pl.col("lights").replace_strict(vehicle_names, default="unknown"))
        .when(is_light)
        .then(code.replace_strict(dict(enumerate(LIGHT_STATES)), default="unknown"))
        .otherwise(code.replace_strict(dict(enumerate(HAND_SIGNALS)), default="unknown"))
    )
    return table.with_columns(state=state)


def _add_occupant_signals(table: pl.DataFrame) -> pl.DataFrame:
    """Give a driver's hand signal to the nearest vehicle whose box contains the driver's centre."""
    keys = ["clip_index", "frame_index"]
    occupants = table.filter(pl.col("category") == "occupant", pl.col("lights") > 0).select(
        *keys,
        occupant_id="track_id",
        hand_lights="lights",
        x=(pl.col("left") + pl.col("right")) / 2,
        y=(pl.col("top") + pl.col("bottom")) / 2,
    )
    signals = (
        table.filter(pl.col("category").is_in(VEHICLES))
        .join(occupants, keys)
        .filter(pl.col("x").is_between("left", "right"), pl.col("y").is_between("top", "bottom"))
        .sort("distance_m")
        .unique([*keys, "occupant_id"], keep="first")
        .group_by(*keys, "track_id")
        .agg(pl.col("hand_lights").bitwise_or())
    )
    joined = table.join(signals, [*keys, "track_id"], "left", maintain_order="left")
    lights = pl.col("lights") | pl.col("hand_lights").fill_null(0)
    return joined.with_columns(lights=lights).drop("hand_lights")
