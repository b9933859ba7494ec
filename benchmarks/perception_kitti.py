"""Scoring `perceive --boxes` against KITTI's tracking labels and its lidar."""

import math
from pathlib import Path

import numpy as np
import polars as pl

import canfuse
from benchmarks.harness import get_public_data_path
from canfuse.drive.objects import BOX_COLUMNS
from canfuse.perception.boxes import compute_containment, compute_iou, match_pairs
from canfuse.scene.objects import VEHICLES

FOCAL_PX, HORIZON_ROW, CAMERA_HEIGHT_M = 721.54, 172.85, 1.65
FRAME_COUNT = 340  # Of kitti-track-13.
_MIN_HEIGHT_PX = 40
_MIN_IOU = 0.5
_LIDAR_OFFSET_M = 0.27
_CATEGORIES = {"Car": "car", "Van": "car", "Truck": "truck", "Tram": "bus", "Cyclist": "cyclist"}
_CATEGORIES |= {"Pedestrian": "pedestrian", "Person": "pedestrian"}  # "Person" is a seated one.


def import_clip(directory: Path, name: str) -> canfuse.Drive:
    """Import a KITTI clip alone, with its published calibration."""
    canfuse.import_files(directory / name, [get_public_data_path(f"perception/{name}/video.mp4")])
    field_of_view_deg = 2 * math.degrees(math.atan(1242 / 2 / FOCAL_PX))
    camera = canfuse.Camera(HORIZON_ROW / 374, CAMERA_HEIGHT_M, field_of_view_deg)
    return canfuse.set_camera(directory / name, camera)


def score_self_calibration(drive_directory: Path) -> dict[str, float]:
    """Clear the camera of a perceived kitti-track-13, so that `perceive_drive` estimates it."""
    canfuse.set_camera(drive_directory, horizon=None, height_m=None, field_of_view_deg=None)
    path = drive_directory.with_name("self-calibrated.csv")
    canfuse.perceive_drive(drive_directory, boxes=path, device="cpu")
    return {
        "field_of_view_deg": canfuse.get_camera_info(drive_directory).field_of_view_deg,
        "distance_error": score_tracking(pl.read_csv(path))["distance_error"],
    }


def score_tracking(boxes: pl.DataFrame, frames: range = range(FRAME_COUNT)) -> dict[str, float]:
    """Match at IoU 0.5. As in KITTI, a box on a small, `Misc` or `DontCare` label is ignored."""
    labels = pl.read_csv(
        get_public_data_path("perception/kitti-track-13/labels.txt"),
        separator=" ",
        has_header=False,
        infer_schema_length=None,
    )[:, [0, 1, 2, 6, 7, 8, 9, 15]]
    labels.columns = ["frame_index", "track_id", "type", *BOX_COLUMNS, "distance_m"]
    is_tall = pl.col("bottom") - pl.col("top") > _MIN_HEIGHT_PX
    labels = labels.with_columns(
        category=pl.col("type").replace_strict(_CATEGORIES, default=""),
        is_scored=is_tall & pl.col("type").is_in(list(_CATEGORIES)),
    )
    boxes = boxes.filter(pl.col("category") != "traffic_light").with_columns(is_scored=is_tall)
    matches, false_count = [], 0
    for frame_index in frames:
        expected, actual = (table.filter(frame_index=frame_index) for table in (labels, boxes))
        expected_px, actual_px = (t.select(BOX_COLUMNS).to_numpy() for t in (expected, actual))
        is_vehicle = [t["category"].is_in(VEHICLES).to_numpy() for t in (expected, actual)]
        iou = compute_iou(expected_px[:, None], actual_px)
        iou *= (is_vehicle[0][:, None] == is_vehicle[1]) & (expected["category"] != "").to_numpy()[
            :, None
        ]
        pairs = match_pairs(iou, _MIN_IOU)
        matches += [
            (expected.row(row, named=True), actual.row(column, named=True))
            for row, column in pairs
            if expected["is_scored"][row]
        ]
        ignored_px = expected_px[(expected["category"] == "").to_numpy()]
        is_false = actual["is_scored"].to_numpy().copy()
        is_false &= ~(compute_containment(actual_px[:, None], ignored_px) > 0.5).any(axis=1)
        is_false[[column for _, column in pairs]] = False
        false_count += is_false.sum()
    expected, actual = (pl.DataFrame(rows) for rows in zip(*matches, strict=True))
    scored = labels.filter("is_scored", pl.col("frame_index").is_in(list(frames)))
    ground_m = FOCAL_PX * CAMERA_HEIGHT_M / (actual["bottom"] - HORIZON_ROW)
    ids = expected.select("track_id", match_id=actual["track_id"])
    is_switch = (pl.col("match_id").diff() != 0).over("track_id")
    return {
        "objects": len(scored),
        "recall": len(matches) / len(scored),
        "recall_without_seated": (expected["type"] != "Person").sum()
        / (scored["type"] != "Person").sum(),
        "precision": len(matches) / (len(matches) + false_count),
        "category_accuracy": (expected["category"] == actual["category"]).mean(),
        "distance_error": (actual["distance_m"] / expected["distance_m"] - 1).abs().median(),
        "distance_error_ground_contact": (ground_m / expected["distance_m"] - 1).abs().median(),
        "identities": expected["track_id"].n_unique(),
        "identity_switches": ids.select(is_switch.sum()).item(),
    }


def score_lead_car(boxes: pl.DataFrame) -> dict[str, float]:
    """Score the nearest vehicle that covers the image's centre column."""
    lidar = pl.read_csv(get_public_data_path("perception/kitti-lead-car/lead.csv"))
    lead = (
        boxes.filter(
            pl.col("category").is_in(VEHICLES), pl.col("left") < 621, pl.col("right") > 621
        )
        .sort("bottom")
        .unique("frame_index", keep="last")
        .join(lidar, left_on="frame_index", right_on="frame")
    )
    errors = np.abs(lead["distance_m"] / (lead["lidar_distance_m"] - _LIDAR_OFFSET_M) - 1)
    return {
        "tracks": lead["track_id"].n_unique(),
        "coverage": len(lead) / len(lidar),
        "distance_error": errors.median(),
        "max_distance_error": errors.max(),
        "brake_fraction": lead["state"].str.contains("brake").mean(),
        "false_signal_fraction": lead["state"].str.contains("left|right|hazard|revers").mean(),
    }
