"""A signal as it is plotted, and the assignment of colours and axes within a plot."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
from PySide6.QtGui import QColor

from canfuse.drive.derived.formula_signals import is_formula_signal
from canfuse.drive.drive import Drive
from canfuse.playback.renderer import Playback
from canfuse.signals.display import format_quantity, get_display_name, get_display_unit
from canfuse.signals.pyramid import MinMaxPyramid
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal
from canfuse.signals.standard import is_coordinate_name
from canfuse_ui.common.settings import get_settings
from canfuse_ui.common.theme import get_series_colour, get_theme
from canfuse_ui.common.widgets import format_tooltip

_BINARY_STATES = {0.0: "off", 1.0: "on"}
_MAX_STATE_CHARACTERS = 16
_MIN_DISPLAYED_VALUE = 1e-7


@dataclass(frozen=True)
class Series:
    signal: Signal  # Only valid samples, in the stored unit.
    pyramid: MinMaxPyramid
    title: str
    qualifier: str = ""  # "estimated" or "formula" for a signal that was not measured.
    tooltip: str = ""
    colour: QColor = field(default_factory=QColor)
    scale: float = 1.0  # From the stored unit to the displayed one.
    is_on_right_axis: bool = False

    @classmethod
    def from_drive(cls, drive: Drive, name: str) -> Self:
        """Load signal `name` and build its pyramid. Call it from a job."""
        signal = drive.signal(name).drop_invalid()
        signal = replace(signal, choices=get_state_names(drive, name))
        qualifier, tooltip = get_qualifier(drive, name), describe_signal(drive, name)
        return cls(signal, MinMaxPyramid(signal), get_display_name(name), qualifier, tooltip)

    @property
    def legend_title(self) -> str:
        notes = ", ".join(filter(None, (self.qualifier, "right axis" * self.is_on_right_axis)))
        return f"{self.title} ({notes})" if notes else self.title

    @property
    def widest_value_text(self) -> str:
        names = [name[:_MAX_STATE_CHARACTERS] for name in self.signal.choices.values()]
        return max([*names, "no data", self.format_value(-88.8 / self.scale)], key=len)

    def to_display_unit(self) -> Self:
        """Return this series with the `scale` of the current settings."""
        display_unit = get_display_unit(self.signal.unit, get_settings().speed_unit)
        return replace(self, scale=display_unit.scale)

    def format_value(self, value: float) -> str:
        return format_signal_value(self.signal, value)


@dataclass(frozen=True)
class Plot:
    curves: list[Series]
    states: list[Series]  # Drawn as named bands.
    group_index: int | None  # In `PlotModel.groups`. None for the plot of the models' errors.


class ModelSeries(NamedTuple):
    """The curves of the models that predict one signal."""

    predictions: list[Series]
    errors: list[Series]


def create_plot_group(
    members: Sequence[Series], group_index: int, swapped_names: Collection[str]
) -> Plot:
    """Colour `members`. A curve whose unit differs from the first one's takes the right axis.

    The curves in `swapped_names` take the opposite axis.
    """
    speed_unit = get_settings().speed_unit
    curves: list[Series] = []
    states: list[Series] = []
    for index, series in enumerate(members):
        series = replace(series, colour=_get_colour(group_index, index))
        if series.signal.kind == "state":
            states.append(series)
            continue
        symbol, scale = get_display_unit(series.signal.unit, speed_unit)
        first_unit = curves[0].signal.unit if curves else series.signal.unit
        has_other_unit = symbol != get_display_unit(first_unit, speed_unit).symbol
        is_right = bool(curves) and has_other_unit != (series.signal.name in swapped_names)
        curves.append(replace(series, scale=scale, is_on_right_axis=is_right))
    return Plot(curves, states, group_index)


def sample_value(signal: Signal, time_s: float) -> float:
    """Return the value at `time_s` or, just outside the samples, the nearest one's; else NaN."""
    excerpt = signal.slice_time(time_s - signal.gap_s, time_s + signal.gap_s).drop_invalid()
    value = float(resample(excerpt, np.array([time_s]))[0])
    nearby = excerpt.slice_time(time_s - signal.gap_s / 2, time_s + signal.gap_s / 2)
    if math.isnan(value) and len(nearby):
        return float(nearby.values[np.abs(nearby.time_s - time_s).argmin()])
    return value


def get_playhead_value(playback: Playback, signal: Signal, time_s: float) -> float:
    """Return the value that the video overlay shows, or else `sample_value`."""
    value = playback.get_displayed_value(signal, time_s)
    return sample_value(signal, time_s) if math.isnan(value) else value


def format_signal_value(signal: Signal, value: float) -> str:
    """Return the name of the state `value`, or else `value` in the display unit."""
    if name := signal.choices.get(value):
        return name
    decimals = None
    if is_coordinate_name(signal.name) and signal.unit == "deg":
        decimals = 6
    elif _MIN_DISPLAYED_VALUE < abs(value) < 1e-3:  # The default format would round it to zero.
        decimals = 1 - math.floor(math.log10(abs(value)))
    return format_quantity(value, signal.unit, get_settings().speed_unit, decimals)


def get_state_names(drive: Drive, name: str) -> dict[float, str]:
    """Return the signal's enumeration or, for a flag without one, `off` and `on`."""
    info = drive.catalog.signals[name]
    is_flag = info.kind == "state" and {info.minimum, info.maximum} <= _BINARY_STATES.keys()
    return info.choices or (_BINARY_STATES if is_flag else {})


def get_qualifier(drive: Drive, name: str) -> str:
    if is_formula_signal(drive.catalog.signals[name]):
        return "formula"
    return "estimated" if name in drive.estimated_signals else ""


def describe_signal(drive: Drive, name: str) -> str:
    """Return the tooltip of signal `name`."""
    info = drive.catalog.signals[name]
    expressions = {formula.name: formula.expression for formula in drive.manifest.formulas}
    title = f"{name} = {expressions[name]}" if is_formula_signal(info) else name
    details = (info.unit and f"Stored in {info.unit}", f"{info.rate_hz:.3g} Hz")
    qualifier = get_qualifier(drive, name)
    summary = ", ".join(filter(None, (*details, f"{info.count:,} samples", qualifier)))
    return format_tooltip(f"{title}\n{summary}")


def _get_colour(group_index: int, member_index: int) -> QColor:
    """Start each plot at another colour, and vary the lightness once the colours repeat."""
    cycle_index = member_index // len(get_theme().series)
    return get_series_colour(group_index + member_index).darker(100 + 45 * (cycle_index % 3))
