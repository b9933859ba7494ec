import math
from functools import partial

import asammdf
import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.labels.editor import LabelEdit, edit_labels
from canfuse.labels.store import (
    LABELS_FILE,
    compute_tag_mask,
    read_stored_labels,
    replace_label_text,
)
from canfuse.ml.plan import build_training_plan
from tests.support import write_table


def test_a_label_on_video_follows_the_sync_and_one_from_signals_does_not(drive):
    start_s = drive.timeline.time_s[100]
    canfuse.add_label(drive, "on video", start_s, start_s + 60)
    canfuse.add_label(drive, "from signals", start_s, start_s + 60, on_video=False)
    canfuse.nudge_clips(drive, 2.0)
    offsets_s = {
        label.tag: (label.start_s - start_s, label.end_s - start_s)
        for label in canfuse.list_labels(drive.directory)
    }
    assert offsets_s["on video"] == pytest.approx((2, 62), abs=1e-4)
    assert offsets_s["from signals"] == pytest.approx((0, 60), abs=1e-4)


def test_labels_select_the_training_frames(drive):
    time_s = drive.timeline.time_s
    canfuse.add_label(drive, "Exclude", time_s[100], time_s[199])
    canfuse.add_label(drive, "town", time_s[0], time_s[399])
    # 900 frames, less the 100 excluded and the 3 s gap before the test set.
    assert len(build_training_plan([drive.directory]).values) == pytest.approx(770, abs=1)
    model = canfuse.train(drive, "m", recipe=canfuse.Recipe(max_steps=1, labels=("town",)))
    intervals_s = model.metadata.split.trained_on[drive.clips[0].entry.fingerprint]
    assert 200 < model.metadata.split.train_frames < 240
    assert intervals_s[-1][1] < 40


@settings(max_examples=20)
@given(st.lists(st.sampled_from(["add", "remove", "retitle", "undo", "redo"]), max_size=10))
def test_undo_and_redo_restore_every_state(drive, actions):
    (drive.directory / LABELS_FILE).unlink(missing_ok=True)
    edits, states, state_index = [], [set()], 0
    for step, action in enumerate(actions):
        ids = [label.id for label in read_stored_labels(drive)]
        if action in ("undo", "redo"):
            new_index = min(max(state_index + (1 if action == "redo" else -1), 0), len(edits))
            if new_index != state_index:
                edits[min(new_index, state_index)].invert_edit()
            state_index = new_index
            assert set(read_stored_labels(drive)) == states[state_index]
            continue
        if action == "add" or not ids:
            label = canfuse.add_label(drive, "a", drive.span_s[0], drive.span_s[0] + step + 1)
            edit = LabelEdit(drive, action, (), [label])
        elif action == "remove":
            edit = edit_labels(drive, action, ids[:1], lambda _: None)
        else:
            change = partial(replace_label_text, tag=f"tag {step}", note="note")
            edit = edit_labels(drive, action, ids[:1], change)
        edits = [*edits[:state_index], edit]
        states = [*states[: state_index + 1], set(read_stored_labels(drive))]
        state_index += 1
        assert states[state_index] != states[state_index - 1]


def test_a_turn_is_selected_by_its_tag_and_by_its_direction(tmp_path):
    time_s = np.arange(0, 40, 0.1)
    yaw_dps = 18.0 * (abs(time_s - 10) < 3) - 18.0 * (abs(time_s - 30) < 3)
    table = write_table(tmp_path / "t.csv", time_s=time_s, yaw_rate_dps=yaw_dps)
    turns = canfuse.suggest_labels(canfuse.import_files("d", [table]).drive)
    assert [(label.tag, label.note) for label in turns] == [("turn", "left"), ("turn", "right")]
    for tag, expected in (("turn", [True, True]), ("Right turn", [False, True])):
        assert compute_tag_mask(turns, [tag], np.array([10.0, 30])).tolist() == expected


def test_each_rule_suggests_the_expected_start_time(tmp_path):
    time_s = np.arange(0, 200, 0.05)
    speed_mps = np.interp(time_s, (0, 5, 10, 70, 80, 150, 156, 200), (0, 0, 10, 10, 30, 30, 0, 0))
    yaw_dps = np.where((time_s > 30) & (time_s < 35), 18.0, 0)
    # 3.6 m to the side in 5 s.
    lane_change_dps = math.degrees(3.6 * math.tau / (30 * 5**2)) * np.sin(
        math.tau * (time_s - 110) / 5
    )
    yaw_dps += np.where((time_s > 110) & (time_s < 115), lane_change_dps, 0)
    table = write_table(
        tmp_path / "t.csv", time_s=time_s, speed_mps=speed_mps, yaw_rate_dps=yaw_dps
    )
    drive = canfuse.import_files("d", [table]).drive
    suggestions = [(label.tag, label.start_s) for label in canfuse.suggest_labels(drive)]
    expected = [
        ("stopped", 0), ("residential", 0), ("turn", 30), ("motorway", 76), ("lane change", 109),
        ("hard braking", 150), ("stopped", 156),
    ]  # fmt: skip
    assert suggestions == [(tag, pytest.approx(start_s, abs=1)) for tag, start_s in expected]
    canfuse.accept_labels(drive, canfuse.suggest_labels(drive))
    assert canfuse.suggest_labels(drive) == []


def test_invalid_tag_or_interval_is_rejected(drive):
    start_s = drive.span_s[0]
    for tag, bounds_s in (
        (" ", (start_s, start_s + 1)),
        ("a", (start_s + 1, start_s)),
        ("a", (1, 2)),
    ):
        with pytest.raises(canfuse.InputError):
            canfuse.add_label(drive, tag, *bounds_s)
    assert canfuse.list_labels(drive) == []


def test_exports_contain_label_tags(drive, tmp_path):
    start_s = drive.span_s[0] + 10
    canfuse.add_label(drive, "=bump", start_s + 1, start_s + 2, "outside my house")
    canfuse.add_label(drive, "wet", start_s + 2, start_s + 3)
    options = {"signals": ["speed_mps"], "rate": 1, "start_s": start_s, "end_s": start_s + 4}
    for name in ("t.csv", "t.mf4", "t.mcap", "frames"):
        canfuse.export_drive(drive, tmp_path / name, **options)
    tags = pl.read_csv(tmp_path / "t.csv")["labels"].to_list()
    assert tags == [None, "'=bump", "'=bump;wet", "wet", None]
    with asammdf.MDF(tmp_path / "t.mf4") as mdf:
        assert mdf.get("label:wet").samples.tolist() == [0, 0, 1, 1, 0]
    assert b"label:wet" in (tmp_path / "t.mcap").read_bytes()
    assert "wet" in (tmp_path / "frames/frames.csv").read_text()
