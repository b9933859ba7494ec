"""The rules that map a table's columns to standard signals, by their names and values."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from canfuse.hints import Message, Option
from canfuse.logs.tables.dialects import COMMON_ALIASES, Alias, Dialect
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.tables.table import Column
from canfuse.signals.series import Signal
from canfuse.signals.standard import STANDARD_SIGNALS, infer_signal_kind
from canfuse.units import get_conversion_factor, is_known_unit, split_unit_suffix
from canfuse.vehicle.positions import POSITION_SIGNALS, GroundVelocity
from canfuse.vehicle.profile import SignalRule

# These also name accelerations, so their values must be a track.
_SHORT_POSITION_KEYS = ("lat", "long")
_MAX_STATE_RANGE = 16
_SPEED_WORDS = (
    "speed|spd|vss|velocity|geschwindigkeit|geschw|tempo|vitesse|velocidade?|velocità|velocitat"
    "|snelheid|hastighet|hastighed|fart|nopeus|prędkość|rychlost|rýchlosť|sebesség|vitez[aă]|h[i\u0131]z[i\u0131]?"
    "|brzina|hitrost|greitis|ātrums|kiirus|kecepatan|kelajuan|скорость|скорост|швидкість|брзина"
    "|ταχύτητα|מהירות|السرعة|سرعة|سرعت|tốcđộ|vậntốc|车速|車速|速度|時速|时速|속도|차속"
)
# Words for the vehicle or the source. Any other, such as `average`, names another quantity.
_SPEED_QUALIFIERS = (
    "veh|vehicle|car|road|ground|over|obd|ii|sae|ecu|pcm|abs|can|gps|gnss|sensor|actual|current"
    "|fahrzeug|fahr|ist|istwert|du|de|del|do|la|véhicule|vehículo|veículo|veicolo|voertuig|fordons?"
    "|pojazdu|vozidla|araç|автомобиля|автомобіля|движения|тс|车辆|車両|차량|[0-9]"
)
# Matches a name without its separators.
_SPEED_NAME = re.compile(f"(?:{_SPEED_QUALIFIERS})*(?:{_SPEED_WORDS})(?:{_SPEED_QUALIFIERS}|vss)*")
_OTHER_SPEED_NAME = re.compile(
    r"av(era)?g|mean|max|min|limit|set|target|desired|cruise|diff|error|accura|vert|wind|engine|fan"
)


def convert_column(column: Column, start_s: float, rate: float) -> Signal:
    """Return `column` as a signal, with log time = `start_s` + `rate` * table time."""
    suffix = normalize_name(column.name).rpartition("_")[2]
    has_unit = is_known_unit(suffix) or bool(column.unit)
    is_discrete = bool(column.choices) or (
        not has_unit
        and np.ptp(column.values) < _MAX_STATE_RANGE
        and (column.values == np.rint(column.values)).all()
    )
    kind = infer_signal_kind(column.name, column.unit, is_discrete=bool(is_discrete))
    time_s, values = start_s + rate * column.time_s, column.values
    if (time_s[1:] < time_s[:-1]).any():
        order = np.argsort(time_s, kind="stable")
        time_s, values = time_s[order], values[order]
    # The store estimates the rate and the gaps, from a part of the samples.
    return Signal(column.name, time_s, values, column.unit, kind, column.choices, gap_s=np.inf)


@dataclass
class TableRuleBuilder:
    dialect: Dialect
    column_units: Mapping[str, str]  # By column name.
    load_column: Callable[[str], Signal]
    add_warning: Callable[[str], None]

    def __post_init__(self) -> None:
        columns = {normalize_name(name): (name, unit) for name, unit in self.column_units.items()}
        for key, (name, unit) in list(columns.items()):
            stem, suffix_unit = split_unit_suffix(key)
            if suffix_unit and key not in STANDARD_SIGNALS:
                columns.setdefault(stem, (name, unit or suffix_unit))
        for key, column in list(columns.items()):
            columns.setdefault(key.replace("_", ""), column)  # Matches SteeringAngle.
        self._columns = columns

    def build_rules(self) -> dict[str, list[SignalRule]]:
        """Return rules for the columns that have a standard name or an alias."""
        rules = {name: list(self._iter_rules(name)) for name in STANDARD_SIGNALS}
        has_short_name = any(
            normalize_name(rule.terms[0]) in _SHORT_POSITION_KEYS
            for name in POSITION_SIGNALS
            for rule in rules[name][:1]
        )
        if has_short_name and not self._velocity:
            rules |= {name: [] for name in POSITION_SIGNALS}
        return rules

    @cached_property
    def _velocity(self) -> GroundVelocity | None:
        """The velocity from the table's positions, if it has any that a car could drive."""
        coordinates = []
        for name in POSITION_SIGNALS:
            rule = next(self._iter_rules(name), None)
            if not rule or get_conversion_factor(rule.unit or "", "deg") != 1:
                return None
            coordinates.append(self.load_column(rule.terms[0]))
        velocity = GroundVelocity.from_positions(*coordinates)
        return velocity if velocity.estimate_signal("speed_mps") else None

    def _iter_rules(self, name: str) -> Iterator[SignalRule]:
        aliases = (
            Alias(name, STANDARD_SIGNALS[name].unit),
            *self.dialect.aliases.get(name, ()),
            *COMMON_ALIASES.get(name, ()),
            *(self._list_speed_aliases() if name == "speed_mps" else ()),
        )
        used_names = set()
        for alias in aliases:
            column = self._columns.get(alias.key) or self._columns.get(alias.key.replace("_", ""))
            if not column or column[0] in used_names:
                continue
            column_name, unit = column
            used_names.add(column_name)
            unit_or_none = unit or alias.unit
            if name == "speed_mps" and not unit_or_none:
                unit_or_none = self._infer_speed_unit(column_name)
            if alias.key == "heading" and not unit and not self._is_in_degrees(column_name):
                continue
            yield SignalRule(
                signal=column_name,
                unit=unit_or_none,
                negate=alias.negate,
                sign_known=alias.sign_known,
            )

    def _list_speed_aliases(self) -> list[Alias]:
        """Return the columns named by a word for speed in any language, or by a unit of speed."""
        aliases = []
        for key, (name, unit) in self._columns.items():
            if _SPEED_NAME.fullmatch(key) and (_is_speed_unit(unit) or not unit):
                aliases.append(Alias(key))
            elif len(name) > 2 and _is_speed_unit(name) and not unit:
                aliases.append(Alias(key, name))
        # The car's own speed has no dropouts, unlike a receiver's.
        return sorted(aliases, key=lambda alias: "gps" in alias.key)

    def describe_likely_speed(self) -> Message | None:
        """Return advice on the column that most resembles the vehicle's speed, if any does."""
        ranks = {}
        for key, (name, unit) in self._columns.items():
            has_word = re.search(_SPEED_WORDS, key) is not None or key == "v"
            if _is_speed_unit(unit) or (has_word and not unit):
                ranks[name] = (not _OTHER_SPEED_NAME.search(key), bool(unit), has_word, unit)
        if not ranks or not any(rank[:2] != (False, False) for rank in ranks.values()):
            return None
        name = max(ranks, key=lambda name: ranks[name][:3])
        options = Message(Option("map", f"speed_mps={name}"))
        if not self.column_units[name]:
            unit_option = Option("unit", f"{name}={ranks[name][3] or 'km/h'}")
            options = Message(t"{options} and its unit, as in {unit_option}")
        return Message(
            t"no column was recognised as the speed. If it is '{name}', import with {options}."
        )

    def _is_in_degrees(self, column_name: str) -> bool:
        return bool(2 * np.pi < np.abs(self.load_column(column_name).values).max() <= 360)

    def _infer_speed_unit(self, column_name: str) -> str | None:
        if not self._velocity:
            return None
        if unit := self._velocity.infer_speed_unit(self.load_column(column_name)):
            self.add_warning(f"'{column_name}' has no unit. Its positions show that it is {unit}.")
        return unit


def _is_speed_unit(unit: str) -> bool:
    return get_conversion_factor(unit, "m/s") is not None
