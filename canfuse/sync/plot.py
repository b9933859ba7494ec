"""The diagnostic plot of an alignment: the video and log series, their stops and the residual."""

from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from canfuse.arrays import Floats, Image, find_true_runs
from canfuse.sync.curves import SyncCurves
from canfuse.sync.report import ClipAlignment

_WIDTH, _ROW_HEIGHT, _MARGIN = 1400, 250, 20
_MAX_ROW_COUNT = 24
# Colors are BGR.
_TEXT_COLOR, _GRID_COLOR, _RESIDUAL_COLOR = (40, 40, 40), (222, 222, 222), (110, 110, 110)
_LOG_COLOR, _VIDEO_COLOR = (190, 110, 30), (20, 120, 240)


def write_sync_plot(
    path: Path, curves: Sequence[SyncCurves], alignments: Sequence[ClipAlignment]
) -> None:
    """Write a PNG with a row per clip, limited to the clips with the largest uncertainty."""

    def get_uncertainty_s(index: int) -> float:
        mapping = alignments[index].mapping
        return (mapping.uncertainty_s or 0) if mapping else np.inf

    selected_indices = sorted(sorted(range(len(curves)), key=get_uncertainty_s)[-_MAX_ROW_COUNT:])
    image = np.full((_ROW_HEIGHT * len(selected_indices), _WIDTH, 3), 255, np.uint8)
    for row, index in zip(np.split(image, len(selected_indices)), selected_indices, strict=True):
        _draw_clip(row, curves[index], alignments[index])
    path.write_bytes(cv2.imencode(".png", image)[1].tobytes())


def _draw_clip(image: Image, curves: SyncCurves, alignment: ClipAlignment) -> None:
    font = cv2.FontFace("sans")

    def draw_text(
        text: str, x: float, y: int, color: tuple[int, ...] = _TEXT_COLOR, size: int = 13
    ) -> int:
        return int(cv2.putText(image, text, (int(x), y), color, font, size)[0][0])

    draw_text(f"{curves.clip}: {alignment.format_summary()}", _MARGIN, 24, size=16)
    if not np.isfinite(curves.video).any():
        return
    x = draw_text(f"{curves.channel} and stops: ", _WIDTH - 470, 24)
    for name, color in (
        ("log  ", _LOG_COLOR),
        ("video  ", _VIDEO_COLOR),
        ("difference, 3x", _RESIDUAL_COLOR),
    ):
        x = draw_text(name, x, 24, color)
    start_s, duration_s = curves.time_s[0], max(float(np.ptp(curves.time_s)), 1e-3)

    def to_pixel_x(time_s: Floats | float) -> Floats:
        return _MARGIN + (_WIDTH - 2 * _MARGIN) * np.clip((time_s - start_s) / duration_s, 0, 1)

    for tick_s in np.arange(0, duration_s, 10 ** np.floor(np.log10(duration_s / 2))):
        x = int(to_pixel_x(start_s + tick_s))
        cv2.line(image, (x, 36), (x, 225), _GRID_COLOR)
        draw_text(f"{tick_s:g} s", x, 240, size=11)
    for stops, color, top in (
        (curves.log_stops, _LOG_COLOR, 36),
        (curves.video_stops, _VIDEO_COLOR, 43),
    ):
        for begin_s, end_s in stops:
            cv2.rectangle(
                image, (int(to_pixel_x(begin_s)), top), (int(to_pixel_x(end_s)), top + 4), color, -1
            )
    amplitude = float(np.nanquantile(np.abs(np.append(curves.video, curves.log)), 0.995)) or 1.0
    lines = (
        (curves.log, 112, 58, _LOG_COLOR, 2),
        (curves.video, 112, 58, _VIDEO_COLOR, 1),
        (3 * (curves.video - curves.log), 198, 27, _RESIDUAL_COLOR, 1),
    )
    for values, center_y, half_height, color, thickness in lines:
        pixel_y = center_y - np.clip(
            58 * np.nan_to_num(values) / amplitude, -half_height, half_height
        )
        points = np.rint(16 * np.column_stack((to_pixel_x(curves.time_s), pixel_y))).astype(
            np.int32
        )
        polylines = [points[first:end] for first, end in find_true_runs(np.isfinite(values))]
        cv2.polylines(image, polylines, False, color, thickness, cv2.LINE_AA, 4)
