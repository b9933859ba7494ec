"""Validation of stored JSON documents, with invalid values from a command or an editor."""

import json
import math
import shutil
from functools import reduce
from operator import getitem

import numpy as np
import pytest

import canfuse
from canfuse.drive.scene import load_map
from canfuse.friction.estimator import get_builtin_path, load_estimator
from canfuse.labels.store import Label, compute_tag_mask
from canfuse.ml.registry import read_metadata
from tests.robust.samples import TEXTS
from tests.support import ROOT, read_stored_files


def set_json_value(path, keys, value):
    document = json.loads(path.read_text())
    reduce(getitem, keys[:-1], document)[keys[-1]] = value
    path.write_text(json.dumps(document))


@pytest.mark.parametrize(
    "change",
    [
        lambda drive: canfuse.add_label(drive, "rest", 1, math.inf),
        lambda drive: canfuse.accept_labels(drive, [Label(0, "all", -math.inf, 2)]),
        lambda drive: canfuse.import_files(drive, log_offset_s=math.nan),
    ],
)
def test_non_finite_values_are_not_stored(small_drive, change):
    before = read_stored_files(small_drive)
    with pytest.raises(canfuse.InputError, match=r"infinite|at most"):
        change(small_drive)
    assert read_stored_files(small_drive) == before


@pytest.mark.parametrize(
    ("keys", "value", "message"),
    [
        (("camera", "field_of_view_deg"), 0, r"drive\.json is damaged \(field_of_view_deg=0"),
        (("clips", 0, "sync", "start_s"), 1e308, r"drive\.json is damaged .*start_s"),
        (("logs", 0, "format"), "next", "in the format 'next'"),
    ],
)
def test_invalid_manifest_is_named_in_the_error(small_drive, keys, value, message):
    set_json_value(small_drive / "drive.json", keys, value)
    with pytest.raises(canfuse.InputError, match=message):
        canfuse.open_drive(small_drive)


def test_a_clip_that_lacks_its_telemetry_gives_no_signals(small_drive):
    set_json_value(small_drive / "drive.json", ("clips", 0, "has_telemetry"), True)
    assert canfuse.open_drive(small_drive).signal_names == ["speed_mps", "steering_deg"]


def test_hand_edited_tag_matches_case_insensitively(small_drive):
    set_json_value(small_drive / "labels.json", ("labels", 0, "tag"), " Exclude")
    is_excluded = compute_tag_mask(
        canfuse.list_labels(small_drive), ["exclude"], np.array([1.0, 2.0])
    )
    assert is_excluded.tolist() == [False, True]


@pytest.mark.parametrize(
    ("name", "keys", "value"),
    [
        ("model", ("network", "crop", "width"), 0),
        ("model", ("network", "crop", "top"), 0.9),
        ("model", ("network", "step_s"), 0),
        ("model", ("shift_lines", 0, 0), 1e308),
        ("model", ("history",), []),
        ("path", ("history",), []),
    ],
)
def test_invalid_model_metadata_is_named_in_the_error(tmp_path, name, keys, value):
    metadata_path = tmp_path / "model.json"
    shutil.copy(ROOT / "tests" / "fixtures" / "v2" / name / metadata_path.name, metadata_path)
    set_json_value(metadata_path, keys, value)
    with pytest.raises(canfuse.InputError, match=r"model\.json is damaged"):
        read_metadata(tmp_path)


def test_map_accepts_integral_float_lanes_and_errors_use_its_original_name(small_drive, tmp_path):
    (path := tmp_path / "map.json").write_text(TEXTS["map.json"])
    set_json_value(path, ("roads", 0, "lanes"), 2.5)
    with pytest.raises(canfuse.InputError, match=r"^map\.json is damaged .*lanes"):
        canfuse.import_files(small_drive, [path])
    set_json_value(path, ("roads", 0, "lanes"), 2.0)
    assert load_map(canfuse.import_files(small_drive, [path]).drive).lanes.tolist() == [2]


def test_invalid_estimator_is_named_in_the_error(tmp_path):
    set_json_value(
        path := shutil.copy(get_builtin_path(), tmp_path / "e.json"),
        ("left", "centres", 0, 0),
        1e308,
    )
    with pytest.raises(canfuse.InputError, match=r"e\.json is damaged"):
        load_estimator(path)
