"""A drive's positions as a GPX 1.1 track."""

from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from gpxpy.gpx import GPX, GPXTrack, GPXTrackPoint, GPXTrackSegment

from canfuse.errors import InputError
from canfuse.export.tables import ExportSelection, iter_tables
from canfuse.progress import Progress
from canfuse.signals.series import Signal, estimate_gap_threshold_s
from canfuse.vehicle.positions import POSITION_SIGNALS, select_fixes

_UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def write_gpx(selection: ExportSelection, path: Path, progress: Progress) -> int:
    """Write one segment per run of fixes, with log time as Unix time. Return the point count."""
    if selection.rate == "raw":
        range_s = selection.start_s, selection.end_s
        latitude, longitude = (selection.load_signal(name, *range_s) for name in POSITION_SIGNALS)
    else:
        table = pl.concat(iter_tables(selection, progress))
        latitude, longitude = (
            Signal(name, table["time_s"].to_numpy(), table[name].to_numpy())
            for name in POSITION_SIGNALS
        )
    time_s, latitude_deg, longitude_deg = select_fixes(latitude, longitude)
    if not len(time_s):
        raise InputError("No position falls in that time range.", "Choose a wider one.")
    longitude_deg = np.where(longitude_deg > 180, longitude_deg - 360, longitude_deg)
    latitude_deg, longitude_deg = latitude_deg.round(9), longitude_deg.round(9)
    starts_segment = np.diff(time_s, prepend=-np.inf) > estimate_gap_threshold_s(time_s)
    track = GPXTrack(selection.drive.name)
    progress.start_stage("Writing the track", len(time_s))
    for row, point_time_s in enumerate(time_s.tolist()):
        if starts_segment[row]:
            track.segments.append(GPXTrackSegment())
        time = _UNIX_EPOCH + timedelta(seconds=point_time_s)
        point = GPXTrackPoint(float(latitude_deg[row]), float(longitude_deg[row]), time=time)
        track.segments[-1].points.append(point)
        progress.add_progress()
    document = GPX()
    document.creator, document.tracks = "canfuse", [track]
    path.write_text(document.to_xml(), encoding="utf-8")
    return len(time_s)
