"""The `labels` column of exported tables: its format, and its import with a frame directory."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from canfuse.arrays import find_true_runs
from canfuse.drive.drive import Drive
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.manifest import LogEntry, Manifest
from canfuse.labels.store import MAX_TAG_CHARACTERS, Label, append_video_labels

LABEL_COLUMN = "labels"
TAG_SEPARATOR = ";"
_TAG_PATTERN = re.compile(r"(?:\\[;\\]|[^;])+")
_MAX_HEADER_BYTES = 1 << 20
_MAX_MARGIN_S = 0.01


def escape_tag(tag: str) -> str:
    """Return `tag` with a backslash before each separator and backslash."""
    return re.sub(r"[;\\]", r"\\\g<0>", tag)


def parse_tags(cell: str) -> set[str]:
    """Return the tags of a `labels` cell, without escapes and spreadsheet text prefixes."""
    tags = (re.sub(r"\\([;\\])", r"\1", tag) for tag in _TAG_PATTERN.findall(cell))
    return {tag.removeprefix("'").strip()[:MAX_TAG_CHARACTERS] for tag in tags} - {""}


def import_frame_labels(inputs: DriveInputs, previous_manifest: Manifest) -> None:
    """Store the labels of each `frames.csv` that `previous_manifest` does not list.

    The caller holds the write lock of the drive, and has committed `inputs.manifest`.
    """
    previous_files = {entry.file for entry in previous_manifest.logs}
    labels = [
        label
        for entry in inputs.manifest.logs
        if entry.file not in previous_files and _has_label_column(inputs.resolve_path(entry.file))
        for label in _read_labels(inputs.resolve_path(entry.file), entry)
    ]
    if labels:
        append_video_labels(Drive(inputs), labels)


def _has_label_column(path: Path) -> bool:
    with path.open("rb") as file:
        header = file.readline(_MAX_HEADER_BYTES).removeprefix(b"\xef\xbb\xbf")
    names = header.replace(b'"', b"").strip().split(b",")
    return names[:2] == [b"time_s", b"file"] and LABEL_COLUMN.encode() in names


def _read_labels(path: Path, entry: LogEntry) -> Iterator[Label]:
    """Yield one label, in log time, for each run of consecutive rows that has a tag."""
    table = (
        pl.scan_csv(
            path, infer_schema=False, glob=False, encoding="utf8-lossy", truncate_ragged_lines=True
        )
        .select(pl.col("time_s").cast(pl.Float64, strict=False), LABEL_COLUMN)
        .filter(pl.col("time_s").is_finite())
        .sort("time_s")
        .collect()
    )
    time_s = entry.start_s + entry.rate * table["time_s"].to_numpy()
    # The margin covers timestamp rounding, and gives a one-frame label a duration.
    intervals_s = np.diff(time_s)
    positive_s = intervals_s[intervals_s > 0]
    margin_s = float(positive_s.min(initial=4 * _MAX_MARGIN_S)) / 4
    cells = table[LABEL_COLUMN].fill_null("")
    cells_by_tag: dict[str, list[str]] = {}
    for cell in cells.unique():
        for tag in parse_tags(cell):
            cells_by_tag.setdefault(tag, []).append(cell)
    for tag, tagged_cells in sorted(cells_by_tag.items()):
        for start, end in find_true_runs(cells.is_in(tagged_cells).to_numpy()):
            yield Label(0, tag, time_s[start] - margin_s, time_s[end - 1] + margin_s)
