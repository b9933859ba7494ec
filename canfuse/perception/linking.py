"""Joining the chunks' observations into tracks, and rejecting false ones."""

from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from canfuse.arrays import Bools, Floats, Records
from canfuse.drive.drive import Drive
from canfuse.drive.objects import BOX_COLUMNS
from canfuse.drive.video.chunks import Chunk
from canfuse.perception.boxes import compute_iou, match_pairs
from canfuse.perception.detections import KINDS
from canfuse.scene.objects import CATEGORY_NAMES

_MIN_LINK_IOU = 0.3
_MAX_CLIP_GAP_S = 0.5
_MIN_SCORE = 0.5
_MIN_RIDER_FRACTION = 0.25  # The detector often misses a bicycle that is seen end-on.
_RIDERS = [CATEGORY_NAMES.index(name) for name in ("cyclist", "motorcyclist")]


def link_tracks(
    drive: Drive, chunks: Sequence[Chunk], observations: Iterable[Records]
) -> pl.DataFrame:
    """Return one row per object and tracked frame, sorted by track and time.

    `time_s` is log time where `is_aligned`, and otherwise only orders the rows of a track.
    """
    parts, next_id, previous_s = [], 0, np.nan
    previous: Records = None
    timeline = drive.timeline  # It omits unverified frames, and those that two clips share.
    aligned_frames = {
        clip.entry.file: timeline.frame_index[rows] for clip, rows in timeline.group_by_clip()
    }
    for chunk, rows in zip(chunks, observations, strict=True):
        clip, sync = chunk.clip, chunk.clip.entry.sync
        time_s = clip.log_time_s if sync else clip.index.time_s
        ids = next_id + np.arange(rows["track_id"].max(initial=-1) + 1)
        next_id += len(ids)
        if chunk.start_index or (sync and 0 < time_s[0] - previous_s < _MAX_CLIP_GAP_S):
            first = rows[rows["frame_index"] == chunk.start_index]
            similarity = compute_iou(previous["box"][:, None], first["box"])
            similarity *= KINDS[previous["category"], None] == KINDS[first["category"]]
            for previous_index, index in match_pairs(similarity, _MIN_LINK_IOU):
                ids[first["track_id"][index]] = previous["track_id"][previous_index]
        rows["track_id"] = ids[rows["track_id"]]
        previous = rows[rows["frame_index"] == min(chunk.end_index, len(time_s) - 1)]
        previous_s = time_s[-1] if sync else np.nan
        rows = rows[rows["frame_index"] < chunk.end_index]
        is_aligned = np.isin(rows["frame_index"], aligned_frames.get(clip.entry.file, []))
        parts.append(_to_table(rows, drive.clips.index(clip), time_s, is_aligned))
    return _confirm_tracks(pl.concat(parts).sort("track_id", "time_s"))


def _to_table(rows: Records, clip_index: int, time_s: Floats, is_aligned: Bools) -> pl.DataFrame:
    columns = {
        "clip_index": np.full(len(rows), clip_index),
        "time_s": time_s[rows["frame_index"]],
        "is_aligned": is_aligned,
        **{name: rows[name] for name in ("frame_index", "track_id", "category", "confidence")},
        **dict(zip(BOX_COLUMNS, rows["box"].T, strict=True)),
        "state": rows["state"],
    }
    return pl.DataFrame(columns)


def _is_between_rows(condition: pl.Expr) -> pl.Expr:
    """Select the rows from the first to the last that meets `condition`."""
    time_s = pl.col("time_s")
    return time_s.is_between(time_s.filter(condition).min(), time_s.filter(condition).max())


def _confirm_tracks(table: pl.DataFrame) -> pl.DataFrame:
    """Add `is_confirmed`, and give each track one category.

    A row's score is the confidence, interpolated between the detector's frames, and held where the
    object is outside the image in one of them. Between two detections, its geometric mean with the
    track's highest confidence bridges weak ones, and all rows between two confident ones count.
    Unconfirmed rows are kept for blurring.
    """
    confidence, category = pl.col("confidence").fill_nan(None), pl.col("category")
    local = confidence.interpolate().forward_fill().backward_fill()
    is_interpolated = _is_between_rows(confidence > 0)
    score = pl.when(is_interpolated).then((local * confidence.max()).sqrt()).otherwise(local)
    is_confirmed = (score >= _MIN_SCORE) | _is_between_rows(confidence >= _MIN_SCORE)
    rider_weight = (1 - _MIN_RIDER_FRACTION) / _MIN_RIDER_FRACTION
    votes = confidence * pl.when(category.is_in(_RIDERS)).then(rider_weight).otherwise(1)
    return (
        table.with_columns(
            is_confirmed=is_confirmed.over("track_id").fill_null(False),
            votes=votes.sum().over("track_id", "category"),
        )
        .with_columns(
            category.get(pl.col("votes").arg_max()).over("track_id"),
            pl.col("track_id").rank("dense").cast(pl.Int32),
        )
        .drop("votes")
    )
