"""The stored result of `perceive`: one row per object and tracked frame of the forward camera."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec
import numpy as np

from canfuse.arrays import Floats, Ints, Numbers
from canfuse.drive.derived.derivations import PERCEPTION_DERIVATION
from canfuse.drive.drive import Drive
from canfuse.drive.video.clips import Clip
from canfuse.scene.objects import CATEGORIES, ObjectBoxes
from canfuse.scene.poses import Poses
from canfuse.scene.tracks import Tracks
from canfuse.storage.atomic import write_file_atomically
from canfuse.storage.cache import compute_digest
from canfuse.storage.parquet import METADATA_KEY, read_parquet_document

if TYPE_CHECKING:
    import polars as pl

    from canfuse.scene.scene import LightAhead

OBJECTS_FILE = "objects.parquet"
BOX_COLUMNS = ("left", "top", "right", "bottom")  # Fractions of the image, after un-mirroring.
COLUMNS = (
    *("clip_index", "frame_index", "track_id", "category", *BOX_COLUMNS, "state", "distance_m"),
    "is_confirmed",  # False for a doubtful detection, which is only blurred.
    "time_s",  # Log time, or null where the clip is not aligned.
    *("ahead_m", "left_m", "heading_rad", "lights"),
    "is_fused",  # The range is that of a radar or a track table.
)
TRACKING_RATE_HZ = 10.0
_FORMAT_VERSION = 1
_MAX_LIGHT_BEARING = 0.35  # The tangent. A light further aside belongs to another road.
_MIN_LIGHT_OFFSET_M = 7.0


class PerceptionOptions(msgspec.Struct, frozen=True):
    """The arguments of `perceive_drive` that determine its results. None is the default."""

    detector: str | None = None
    detection_rate_hz: float | None = None
    pose_model: str | None = None
    left_hand_traffic: bool = False


class ObjectsMetadata(msgspec.Struct, frozen=True):
    clip_fingerprints: list[str]  # `clip_index` refers to these.
    is_mirrored: bool
    geometry_digest: str  # Of the camera model and the alignment.
    options: PerceptionOptions
    has_field_of_view: bool  # Estimated or set. The default can be wrong by a factor of two.
    format_version: int = _FORMAT_VERSION


class ClosestApproach(NamedTuple):
    """A track at its nearest, with the states that it shows at any time."""

    time_s: float
    category: str
    distance_m: float
    states: list[str]


@dataclass(frozen=True)
class StoredObjects:
    table: pl.DataFrame  # Sorted by clip and frame.
    metadata: ObjectsMetadata
    is_current: bool  # If False, the boxes still hold, but no distance, position or time does.

    @property
    def has_positions(self) -> bool:
        return self.is_current and self.metadata.has_field_of_view

    def select_road_users(self) -> pl.DataFrame:
        """Return the confirmed, aligned rows that belong in the scene."""
        import polars as pl

        return self.table.drop_nulls("time_s").filter(
            "is_confirmed",
            ~pl.col("category").is_in(("traffic_light", "occupant")),
            pl.lit(self.has_positions),
        )

    def count_tracks(self) -> dict[str, int]:
        """Return the number of confirmed tracks by category."""
        categories = self.table.filter("is_confirmed").unique("track_id")["category"].to_list()
        names = (name for name in CATEGORIES if name != "occupant" and name in categories)
        return {name: categories.count(name) for name in names}

    def format_summary(self) -> str:
        phrases = [
            f"{count:,} {name.replace('_', ' ')}{('es' if name == 'bus' else 's') * (count > 1)}"
            for name, count in self.count_tracks().items()
        ]
        return f"Tracked {', '.join(phrases)}." if phrases else "Found no road users."

    def summarize_nearest_tracks(self, max_count: int) -> list[ClosestApproach]:
        """Return the `max_count` aligned tracks that come nearest, in order of time."""
        import polars as pl

        states = pl.col("state").str.split("+").explode().unique(maintain_order=True)
        tracks = (
            self.table.drop_nulls("time_s")
            .filter("is_confirmed", pl.col("category") != "occupant", pl.lit(self.has_positions))
            .group_by("track_id")
            .agg(
                pl.col("time_s", "category", "distance_m").get(pl.col("distance_m").arg_min()),
                states.filter(~states.is_in(("none", "unknown"))),
            )
            .bottom_k(max_count, by="distance_m")
        )
        return [ClosestApproach(*row[1:]) for row in tracks.sort("time_s").iter_rows()]


def compute_geometry_digest(drive: Drive) -> str:
    return compute_digest(
        PERCEPTION_DERIVATION.get_parameters(drive.manifest, drive.catalog.vehicle)
    )


def write_objects(drive_directory: Path, objects: StoredObjects) -> None:
    """Store `objects`. The caller holds the drive's lock."""
    with (
        write_file_atomically(drive_directory / OBJECTS_FILE) as temporary_path,
        temporary_path.open("wb") as file,
    ):
        objects.table.select(COLUMNS).write_parquet(
            file, metadata={METADATA_KEY: msgspec.json.encode(objects.metadata).decode()}
        )


def read_objects(drive: Drive) -> StoredObjects | None:
    """Return the stored objects, or None if they are absent, corrupt or of a newer format."""
    if not (stored := read_parquet_document(drive.directory / OBJECTS_FILE, ObjectsMetadata)):
        return None
    table, metadata = stored
    if metadata.format_version > _FORMAT_VERSION or not set(COLUMNS) <= set(table.columns):
        return None
    return StoredObjects(
        table, metadata, metadata.geometry_digest == compute_geometry_digest(drive)
    )


def build_tracks(road_users: pl.DataFrame) -> Tracks:
    """Convert rows of `StoredObjects.select_road_users` to the scene's tracks."""
    time_s, ahead_m, left_m, heading_rad = (
        road_users.select("time_s", "ahead_m", "left_m", "heading_rad").to_numpy().astype(float).T
    )
    length_m, width_m = np.reshape(
        [CATEGORIES[name][1:3] for name in road_users["category"]], (-1, 2)
    ).T
    ids = np.unique(road_users["track_id"].to_numpy(), return_inverse=True)[1]
    poses = Poses(ahead_m + 1j * left_m, heading_rad)
    return Tracks.from_arrays(
        time_s, ids, poses, length_m, width_m, road_users["lights"].to_numpy()
    )


def build_light_ahead(objects: StoredObjects) -> LightAhead | None:
    """Select, in each frame, the readable traffic light that is nearest to straight ahead."""
    import polars as pl

    from canfuse.scene.scene import LightAhead

    offset_m = pl.col("left_m").abs()
    lights = (
        objects.table.drop_nulls("time_s")
        .filter(
            "is_confirmed",
            pl.col("category") == "traffic_light",
            pl.col("state") != "unknown",
            offset_m < (_MAX_LIGHT_BEARING * pl.col("ahead_m")).clip(_MIN_LIGHT_OFFSET_M),
        )
        .sort("time_s", offset_m)
        .unique("time_s", keep="first", maintain_order=True)
    )
    if not (objects.has_positions and len(lights)):
        return None
    return LightAhead(
        lights["time_s"].to_numpy(), lights["ahead_m"].to_numpy(), lights["state"].to_list()
    )


class FrameObjects:
    """Looks up the boxes of any frame, interpolating between tracked frames. Thread-safe."""

    def __init__(self, objects: StoredObjects, *, is_mirrored: bool) -> None:
        table = objects.table
        self._fingerprints = objects.metadata.clip_fingerprints
        self._columns = {name: table[name].to_numpy() for name in ("track_id", "is_confirmed")}
        self._columns["distance_m"] = table["distance_m"].to_numpy() * (
            1 if objects.has_positions else np.nan
        )
        self._columns |= {name: table[name].to_numpy() for name in ("category", "state")}
        self._frame_indices = table["frame_index"].to_numpy()
        self._boxes: Floats = table.select(BOX_COLUMNS).to_numpy().astype(np.float64)
        if is_mirrored != objects.metadata.is_mirrored:
            self._boxes[:, ::2] = 1 - self._boxes[:, 2::-2]
        self._keys: Ints = (table["clip_index"].to_numpy().astype(int) << 32) + self._frame_indices

    def has_clip(self, clip: Clip) -> bool:
        """Return whether `perceive` has processed `clip`. Otherwise nothing in it is blurred."""
        return clip.entry.fingerprint in self._fingerprints

    def get_boxes(self, clip: Clip, frame_index: int) -> ObjectBoxes:
        before, after, weight = self._find_neighbours(clip, frame_index)
        ids = self._columns["track_id"]
        # An object that only one of the two frames has keeps its box from that frame.
        rows = np.append(before, after[~np.isin(ids[after], ids[before])])
        next_rows = dict(zip(ids[after].tolist(), after.tolist(), strict=True))
        ends = np.array([next_rows.get(ids[row], row) for row in rows], int)

        def interpolate_rows(values: Numbers) -> Floats:
            return values[rows] + weight * (values[ends] - values[rows])

        return ObjectBoxes(
            ids[rows],
            self._columns["category"][rows].tolist(),
            interpolate_rows(self._boxes),
            interpolate_rows(self._columns["distance_m"]),
            self._columns["state"][rows].tolist(),
            self._columns["is_confirmed"][rows],
        )

    def _find_neighbours(self, clip: Clip, frame_index: int) -> tuple[Ints, Ints, float]:
        """Return the rows of the two frames around `frame_index`, and the later one's weight."""
        no_rows = np.empty(0, int)
        if not self.has_clip(clip):
            return no_rows, no_rows, 0.0
        base = self._fingerprints.index(clip.entry.fingerprint) << 32
        key, time_s = base + int(frame_index), clip.index.time_s
        lags_s, neighbours = [], []
        for position in (self._keys.searchsorted(key, "right") - 1, self._keys.searchsorted(key)):
            rows, lag_s = no_rows, np.inf
            if 0 <= position < len(self._keys) and self._keys[position] >> 32 == base >> 32:
                tracked_index = int(self._frame_indices[position])
                lag_s = abs(time_s.item(tracked_index) - time_s.item(frame_index))
                rows = np.arange(*self._keys.searchsorted(self._keys[position] + np.arange(2)))
            is_adjacent = lag_s < 1 / TRACKING_RATE_HZ - 1e-3
            neighbours.append(rows if is_adjacent else no_rows)
            lags_s.append(lag_s if is_adjacent else 0.0)
        return neighbours[0], neighbours[1], lags_s[0] / (sum(lags_s) or 1)


def load_frame_objects(drive: Drive) -> FrameObjects | None:
    """Return the lookup of the drive's perceived boxes, or None if `perceive` has not been run."""
    if not (objects := read_objects(drive)):
        return None
    return FrameObjects(objects, is_mirrored=drive.manifest.camera.mirrored)
