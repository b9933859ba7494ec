"""Donkeycar tubs, Udacity simulator logs, and encrypted Tesla clips."""

import json

import cv2
import numpy as np
import pytest

import canfuse

START_MS = 1714817730000


def write_image(path, index):
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path), np.full((16, 16, 3), 20 * index, np.uint8))


def write_tub(directory, times_ms, deleted_indices=()):
    for index, time_ms in enumerate(times_ms):
        write_image(directory / "images" / (name := f"{index}_cam_image_array_.jpg"), index)
        record = {"_index": index, "_timestamp_ms": time_ms, "cam/image_array": name}
        record |= {"user/angle": index / 10, "user/throttle": 0.5, "user/mode": "user"}
        with (directory / f"catalog_{9 + index // 4}.catalog").open("a") as file:
            file.write(json.dumps(record) + "\n")
    metadata = json.dumps({"deleted_indexes": list(deleted_indices)})
    (directory / "manifest.json").write_text(f"[]\n[]\n{{}}\n{{}}\n{metadata}\n")
    return directory


def assert_frames_show_their_steering(drive, indices):
    steering = drive.signal("steering_normalized")
    assert "steering_deg" not in drive.signal_names
    np.testing.assert_allclose(steering.values, np.array(indices) / -10)  # Left is positive.
    np.testing.assert_allclose(drive.timeline.time_s, steering.time_s, rtol=0, atol=1e-5)
    brightness = [drive.read_video_frame(time_s).mean() for time_s in steering.time_s]
    np.testing.assert_allclose(brightness, 20 * np.array(indices), atol=3)


def test_tub_omits_deleted_records_and_joins_sessions(tmp_path):
    times_ms = [START_MS + 50 * index - 10**10 * (index > 4) for index in range(8)]
    result = canfuse.import_files("d", write_tub(tmp_path / "tub", times_ms, [2]), link=True)
    assert_frames_show_their_steering(result.drive, [0, 1, 3, 4, 5, 6, 7])
    assert np.ptp(result.drive.span_s) == pytest.approx(60.3)


def test_converted_tub_gets_the_default_rate(tmp_path):
    directory = write_tub(tmp_path / "tub", [START_MS + index // 2 for index in range(8)])
    result = canfuse.import_files("d", directory / "manifest.json")
    assert_frames_show_their_steering(result.drive, range(8))
    assert np.ptp(result.drive.span_s) == pytest.approx(0.35)
    assert "no capture times" in result.warnings[0]


def test_old_tub_omits_steering_under_autopilot(tmp_path):
    for index in range(8, 12):
        write_image(tmp_path / "tub" / (name := f"{index}_cam-image_array_.jpg"), index)
        record = {"cam/image_array": name, "user/angle": 0.5, "milliseconds": 100 * index}
        record["user/mode"] = "local" if index == 9 else "user"
        (tmp_path / "tub" / f"record_{index}.json").write_text(json.dumps(record))
    (tmp_path / "tub" / "meta.json").write_text("{}")
    result = canfuse.import_files("d", tmp_path / "tub")
    assert result.drive.signal("steering_normalized").time_s.tolist() == [0.8, 1.0, 1.1]
    assert (len(result.drive.timeline), result.warnings) == (4, [])


@pytest.mark.parametrize(
    ("directory", "numbers"),
    [("C:\\Users\\a b\\IMG\\", ",{},1,0,2.236936E+01"), ("/home/a/IMG/", ", {}, 1, 0, 22,36936")],
)
def test_simulator_log_without_a_header(tmp_path, directory, numbers):
    lines = []
    for index in range(5):
        names = [
            f"{side}_2024_05_04_10_15_30_{index}07.jpg" for side in ("center", "left", "right")
        ]
        for name in names:
            write_image(tmp_path / "run" / "IMG" / name, index * name.startswith("center"))
        steering = f"0{',' if ', ' in numbers else '.'}{index}"
        lines.append(", ".join(directory + name for name in names) + numbers.format(steering))
    (tmp_path / "run" / "driving_log.csv").write_text("\r\n".join(lines))
    drive = canfuse.import_files("d", tmp_path / "run").drive
    assert_frames_show_their_steering(drive, range(5))
    np.testing.assert_allclose(drive.signal("speed_mps").values, 10, atol=1e-5)


def test_encrypted_tesla_clips_name_the_setting(tmp_path):
    path = tmp_path / "2026-07-04_10-15-30-front.mp4"
    path.write_bytes(bytes(4096) + np.random.default_rng(0).bytes(8192))
    with pytest.raises(canfuse.InputError, match=r"encryption.*Controls > Safety"):
        canfuse.import_files("d", path)
