"""Exporting a directory of JPEG frames, with a CSV that has one row per frame."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import polars as pl

from canfuse.arrays import Image, find_nearest_indices
from canfuse.drive.video.clips import Timeline
from canfuse.export.labels import add_label_column
from canfuse.export.tables import (
    ExportSelection,
    add_estimate_columns,
    decode_state_names,
    iter_tables,
    write_csv,
)
from canfuse.labels.store import Label
from canfuse.progress import Progress
from canfuse.threads import iter_in_threads

_JPEG_QUALITY = 95


def write_image_sequence(
    selection: ExportSelection,
    frames: Timeline,
    labels: Sequence[Label],
    output_directory: Path,
    progress: Progress,
) -> int:
    """Write the frames nearest to a uniform grid, with the signals at their exact times."""
    rate_hz = frames.rate_hz
    if not isinstance(selection.rate, str) and selection.rate < rate_hz:
        rate_hz, first_s = selection.rate, frames.time_s[0]
        grid_s = first_s + np.unique(np.round((frames.time_s - first_s) * rate_hz)) / rate_hz
        rows = find_nearest_indices(frames.time_s, grid_s)
        frames = frames.select_rows(
            np.unique(rows[abs(frames.time_s[rows] - grid_s) < 1 / frames.rate_hz])
        )
    file_names = pl.Series("file", [f"frames/{index:07d}.jpg" for index in range(len(frames))])
    (output_directory / "frames").mkdir()
    progress.start_stage("Writing frames", len(frames))
    for clip, rows in frames.group_by_clip():
        with clip.open() as reader:
            paths = (output_directory / name for name in file_names[rows])
            images = (
                frame.to_rgb(clip.index.width, clip.index.height)
                for frame in reader.iter_frames(frames.frame_index[rows])
            )
            files = zip(paths, images, strict=True)
            with closing(iter_in_threads(_write_jpeg, files, items_per_worker=2)) as writes:
                for _ in writes:
                    progress.add_progress()

    def iter_file_tables() -> Iterator[pl.DataFrame]:
        row_offset = 0
        numeric_tables = iter_tables(
            replace(selection, rate=rate_hz, rows_s=frames.time_s), progress
        )
        named_tables = decode_state_names(numeric_tables, selection, for_spreadsheet=True)
        for table in add_estimate_columns(named_tables, selection):
            table = table.rename({"file": "file (signal)"}, strict=False)
            yield table.insert_column(1, file_names[row_offset : row_offset + len(table)])
            row_offset += len(table)

    return write_csv(add_label_column(iter_file_tables(), labels), output_directory / "frames.csv")


def _write_jpeg(file: tuple[Path, Image]) -> None:
    path, rgb = file
    bgr = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", bgr, (cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY))
    path.write_bytes(encoded.tobytes())
