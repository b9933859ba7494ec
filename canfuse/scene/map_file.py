"""Reading and writing a drive's JSON map file. docs/formats.md describes the fields."""

from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from canfuse.arrays import Numbers
from canfuse.logs.source import LogSource
from canfuse.scene.poses import Poses
from canfuse.storage.documents import read_document

if TYPE_CHECKING:
    from canfuse.scene.road_map import RoadMap, StripIndex

FORMAT_VERSION = 1
MAX_BYTES = 256 << 20
MAX_ROAD_KM = 50_000

_Metres = Annotated[float, Meta(ge=-1e8, le=1e8)]
_Number = Annotated[float, Meta(ge=-1e12, le=1e12)]


class MapStrip(Struct, frozen=True, forbid_unknown_fields=True):
    points_m: Annotated[list[tuple[_Metres, _Metres]], Meta(min_length=2)]
    width_m: Annotated[float, Meta(gt=0, le=60)]

    @property
    def line_m(self) -> Numbers:
        return np.array(self.points_m) @ (1, 1j)


class RoadStrip(MapStrip, frozen=True):
    lanes: Annotated[float, Meta(ge=1, le=16, multiple_of=1)] = 1  # GIS tools write 2.0.
    limit_mps: Annotated[float, Meta(ge=0, le=100)] = 0.0


class LightStrip(MapStrip, frozen=True):
    changes: list[tuple[_Number, Literal["green", "amber", "red", "unknown"]]]


class MapFile(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    format_version: int = FORMAT_VERSION
    roads: list[RoadStrip]
    route: list[MapStrip] = []
    lights: list[LightStrip] = []
    # Time, x, y and heading in degrees.
    poses: Annotated[list[tuple[_Number, _Metres, _Metres, _Number]], Meta(min_length=1)]


def is_map(source: LogSource) -> bool:
    text = source.head_text.lstrip()
    has_poses = '"poses"' in text and '"format_version"' in text
    return text.startswith("{") and (has_poses or '"points_m"' in text)


def read_map(source: LogSource, start_s: float = 0.0) -> RoadMap:
    """Read and index a map file, adding `start_s` to its times."""
    from canfuse.scene.road_map import RoadMap, StripIndex, compute_arc_length_m

    if source.is_compressed or source.path.stat().st_size > MAX_BYTES:
        raise source.make_error(f"a map must be plain JSON of at most {MAX_BYTES >> 20} MB.")
    hint = "see docs/formats.md for its fields"
    map_file = read_document(source.path, MapFile, FORMAT_VERSION, hint, name=source.path.name)

    def build_index(entries: list[MapStrip] | list[RoadStrip] | list[LightStrip]) -> StripIndex:
        lines_m = [entry.line_m for entry in entries]
        if sum(compute_arc_length_m(line_m)[-1] for line_m in lines_m) > 1000 * MAX_ROAD_KM:
            raise source.make_error(
                f"it has over {MAX_ROAD_KM:,} km of road.", "Crop it to the drive."
            )
        return StripIndex.from_polylines(lines_m, [entry.width_m for entry in entries])

    time_s, x_m, y_m, heading_deg = np.array(sorted(map_file.poses)).T
    return RoadMap(
        build_index(map_file.roads),
        np.array([road.limit_mps for road in map_file.roads]),
        np.array([road.lanes for road in map_file.roads], int),
        build_index(map_file.route),
        build_index(map_file.lights),
        [
            [(start_s + change_s, state) for change_s, state in sorted(light.changes)]
            for light in map_file.lights
        ],
        start_s + time_s,
        Poses(x_m + 1j * y_m, np.radians(heading_deg)),
    )


def serialize_map(map_file: MapFile) -> bytes:
    return msgspec.json.encode(map_file) + b"\n"
