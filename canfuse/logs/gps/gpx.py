"""GPX 1.0 and 1.1 tracks, parsed incrementally so that a truncated file yields its points."""

import re
from collections.abc import Iterator, Mapping
from xml.etree import ElementTree

import numpy as np
import polars as pl

from canfuse.logs.gps.fixes import build_gps_table
from canfuse.logs.source import LogSource
from canfuse.logs.tables.table import SignalTable, correct_record_times
from canfuse.logs.tables.times import parse_date_times

_ROOT_ELEMENT = re.compile(r"\s*(?:<[?!].*?>\s*)*<(?:\w+:)?gpx[\s>]", re.DOTALL)
_BLOCK_BYTES = 1 << 16
_MAX_DEPTH = 32
_BATCH_POINT_COUNT = 50_000
_POINT_TAGS = ("trkpt", "rtept")
# By local element name. GPX 1.1 has no speed or course, so each app adds its own extension.
_FIELDS = {
    "time": "time",
    "ele": "altitude",
    "speed": "speed",
    "course": "course",
    "bearing": "course",
    "heading": "course",
    "sat": "satellites",
    "hdop": "hdop",
    "fix": "fix",
}
_SCHEMA = dict.fromkeys(("latitude", "longitude", *_FIELDS.values()), pl.String)


def is_gpx(source: LogSource) -> bool:
    return "gpx" in (head := source.head_text[:4000]) and _ROOT_ELEMENT.match(head) is not None


def read_gpx(source: LogSource, stated_units: Mapping[str, str]) -> SignalTable:
    points = pl.concat(_iter_point_batches(source))
    points = points.filter(pl.col("fix").ne_missing("none")).drop("fix")
    if not points["time"].count():
        raise source.make_error(
            "it has no track point with a time, as in a planned route or a list of waypoints.",
            hint="Export the recorded track, with timestamps.",
        )
    time_s = parse_date_times(source, "time", points["time"].str.to_lowercase()).time_s
    numbers = points.drop("time").select(
        pl.all().str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    )
    fields = {column.name: np.array(column, np.float64) for column in numbers}
    return build_gps_table(correct_record_times(source, time_s, "point"), fields, stated_units)


def _iter_point_batches(source: LogSource) -> Iterator[pl.DataFrame]:
    collector = _PointCollector(source)
    parser = ElementTree.XMLParser(target=collector)
    try:
        for index, block in enumerate(source.iter_blocks(_BLOCK_BYTES)):
            parser.feed(block if index else block.lstrip())
            if len(collector.points) > _BATCH_POINT_COUNT:
                yield collector.pop_points()
        parser.close()
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        if not collector.point_count:
            raise source.make_error(f"it is not valid XML ({error}).") from error
        source.add_warning(
            f"it is truncated or damaged ({error}). "
            f"The {collector.point_count:,} point(s) before that were read."
        )
    yield collector.pop_points()


class _PointCollector:
    """An `XMLParser` target that keeps the text of each point's fields, and builds no tree."""

    def __init__(self, source: LogSource) -> None:
        self.points: list[dict[str, str]] = []
        self.point_count = 0
        self._source = source
        self._point: dict[str, str] | None = None
        self._text = ""
        self._depth = 0

    def pop_points(self) -> pl.DataFrame:
        points, self.points = self.points, []
        return pl.DataFrame(points, schema=_SCHEMA)

    def doctype(self, *_: object) -> None:
        raise self._source.make_error("it has a document type declaration, which GPX does not use.")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        self._text, self._depth = "", self._depth + 1
        if self._depth > _MAX_DEPTH:
            raise self._source.make_error(f"its elements nest deeper than {_MAX_DEPTH} levels.")
        if tag.endswith(_POINT_TAGS):
            latitude, longitude = attributes.get("lat", ""), attributes.get("lon", "")
            self._point = {"latitude": latitude.strip(), "longitude": longitude.strip()}

    def data(self, text: str) -> None:
        self._text = (self._text + text)[:200]

    def end(self, tag: str) -> None:
        self._depth -= 1
        if self._point is None:
            return
        if tag.endswith(_POINT_TAGS):
            # A route that was planned beside the track has no times.
            if "time" in self._point or tag.endswith("trkpt"):
                self.points.append(self._point)
                self.point_count += 1
            self._point = None
        elif field := _FIELDS.get(tag.rpartition("}")[2].lower()):
            self._point.setdefault(field, self._text.strip())
