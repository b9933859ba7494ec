"""NMEA 0183 sentences, bare or after BlackVue's `[milliseconds]` prefix."""

import calendar
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from canfuse.arrays import Floats
from canfuse.logs.gps.fixes import KNOT_MPS, Fix, build_gps_table
from canfuse.logs.source import LogSource
from canfuse.logs.tables.table import SignalTable, correct_record_times

_DAY_S = 86_400
_MAX_LINE_BYTES = 1000
_SENTENCE = re.compile(
    rb"(?:\[([0-9]{1,14})\] ?)?(\$[A-Z]{2}(?:RMC|GGA|VTG),[-+.,\w ]{0,200}(\*[0-9A-Fa-f]{2})?)"
)
_SENTENCE_LINE = re.compile(r"[^,$]*(?:,[^,$]*)?\$[A-Z0-9]{4,10},")


@dataclass
class NmeaParser:
    """Merges the RMC, GGA and VTG sentences of each epoch into one fix."""

    invalid_count: int = 0
    # By epoch: the `Fix` fields, `time_of_day_s` and, from BlackVue, `camera_s`.
    epochs: list[dict[str, float]] = field(default_factory=list)
    first_camera_s: float = math.nan  # Of any sentence, with a fix or without.
    first_time_of_day_s: float = math.nan
    _has_checksums: bool = False

    def parse_lines(self, text: bytes) -> None:
        """Parse the sentences in `text`, which holds complete lines."""
        import pynmea2

        for camera_ms, sentence, checksum in _SENTENCE.findall(text):
            camera_s = int(camera_ms) / 1000 if camera_ms else math.nan
            if math.isnan(self.first_camera_s):
                self.first_camera_s = camera_s
            self._has_checksums |= bool(checksum)
            try:
                self._add(pynmea2.parse(sentence.decode(), check=self._has_checksums), camera_s)
            except ValueError, TypeError, AttributeError, OverflowError:
                self.invalid_count += 1

    def get_column(self, name: str) -> Floats:
        return np.array([epoch.get(name, math.nan) for epoch in self.epochs], np.float64)

    def compute_times_s(self) -> Floats:
        """Return each epoch's Unix time or, if no sentence has a date, its time of day."""
        utc_s, time_of_day_s = self.get_column("utc_s"), self.get_column("time_of_day_s")
        if not len(dated_rows := np.flatnonzero(np.isfinite(utc_s))):
            return time_of_day_s
        previous = np.searchsorted(dated_rows, np.arange(len(utc_s)), side="right") - 1
        reference_s = utc_s[dated_rows[np.maximum(previous, 0)]]
        return reference_s + _wrap_interval_s(time_of_day_s - reference_s)

    def compute_video_times_s(self) -> Floats:
        """Return each epoch's time since the first sentence, with which a dashcam's clip starts."""
        time_s = self.compute_times_s()
        offsets_s = self.get_column("camera_s") - self.first_camera_s - time_s
        if np.isfinite(offsets_s).any():
            return time_s + np.nanmedian(offsets_s)
        return (time_s - self.first_time_of_day_s) % _DAY_S

    def _add(self, message: Any, camera_s: float) -> None:
        if message.sentence_type == "VTG":
            if self.epochs and math.isnan(self.epochs[-1].get("speed", math.nan)):
                speed_mps = _to_float(message.spd_over_grnd_kmph) / 3.6
                self.epochs[-1] |= {"speed": speed_mps, "course": _to_float(message.true_track)}
            return
        if (time := message.timestamp) is None:
            return
        time_of_day_s = 3600 * time.hour + 60 * time.minute + time.second + time.microsecond / 1e6
        if math.isnan(self.first_time_of_day_s):
            self.first_time_of_day_s = time_of_day_s
        if message.sentence_type == "RMC":
            if message.status != "A":
                return
            date = message.datestamp
            values = {
                "utc_s": calendar.timegm(date.timetuple()) + time_of_day_s if date else math.nan,
                "speed": _to_float(message.spd_over_grnd) * KNOT_MPS,
                "course": _to_float(message.true_course),
            }
        elif message.gps_qual:
            values = {
                "altitude": _to_float(message.altitude),
                "satellites": _to_float(message.num_sats),
                "hdop": _to_float(message.horizontal_dil),
            }
        else:
            return
        values |= {"latitude": message.latitude, "longitude": message.longitude}
        if not (self.epochs and self.epochs[-1]["time_of_day_s"] == time_of_day_s):
            self.epochs.append({"time_of_day_s": time_of_day_s, "camera_s": camera_s})
        self.epochs[-1] |= values


def is_nmea(source: LogSource) -> bool:
    lines = [line for line in source.head_lines if line.strip()]
    is_mostly_nmea = 3 * sum(bool(_SENTENCE_LINE.match(line)) for line in lines) > len(lines)
    return is_mostly_nmea and _SENTENCE.search(source.head_text.encode()) is not None


def read_nmea(source: LogSource, stated_units: Mapping[str, str]) -> SignalTable:
    parser = parse_nmea(source.iter_text_blocks())
    if parser.invalid_count:
        source.add_warning(f"{parser.invalid_count:,} damaged sentence(s) were skipped.")
    if not parser.epochs:
        raise source.make_error("its receiver has no fix in any sentence.")
    has_date = np.isfinite(parser.get_column("utc_s")).any()
    time_s = correct_record_times(
        source, parser.compute_times_s(), "fix", is_time_of_day=not has_date
    )
    fields = {name: parser.get_column(name) for name in (*Fix._fields[1:], "satellites", "hdop")}
    return build_gps_table(time_s, fields, stated_units)


def parse_nmea(blocks: Iterable[bytes]) -> NmeaParser:
    parser = NmeaParser()
    for text in _iter_complete_lines(blocks):
        parser.parse_lines(text)
    return parser


def _iter_complete_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    remainder = b""
    for block in blocks:
        text = remainder + block
        end = max(text.rfind(b"\n") + 1, len(text) - _MAX_LINE_BYTES)
        yield text[:end]
        remainder = text[end:]
    yield remainder


def _wrap_interval_s(interval_s: Floats) -> Floats:
    return (interval_s + _DAY_S / 2) % _DAY_S - _DAY_S / 2


def _to_float(value: Any) -> float:
    return math.nan if value in (None, "") else float(value)
