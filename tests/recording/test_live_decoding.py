"""The recorder's live values against the same log decoded as a drive, signal by signal."""

import subprocess
import sys

import numpy as np
import pytest

import canfuse
from canfuse.bus.dbc import load_dbc
from canfuse.logs.frames import format_candump_line
from canfuse.recording.live.decoder import LiveDecoder
from canfuse.recording.live.vehicle import LiveVehicle
from canfuse.signals.standard import ESTIMATED, STANDARD_SIGNALS
from canfuse.vehicle.profile import get_builtin_directory, list_builtin_profiles
from tests.support import get_shared_path, read_frames

BATCH_S = 0.37013  # No multiple of the sign check's bin or of a frame period.


def replay_frames(decoder, frames, batch_s=BATCH_S):
    """Return the time and the live signals after each batch."""
    time_s, results, start = np.array([frame[0] for frame in frames]), [], 0
    for now_s in np.arange(time_s[0], time_s[-1], batch_s).tolist():
        end = int(np.searchsorted(time_s, now_s, side="right"))
        decoder.update(frames[start:end], now_s, has_subscriber=False)
        results.append((now_s, decoder.signals))
        start = end
    return results


def assert_live_equals_offline(results, drive):
    names = {name for name in drive.signal_names if name in STANDARD_SIGNALS}
    assert results[-1][1].keys() - set(ESTIMATED) >= names - set(drive.catalog.unchecked_signs)
    for name in {name for _, live in results for name in live} - set(ESTIMATED):
        signal = drive.signal(name)
        time_s, live = np.transpose([(t, values[name]) for t, values in results if name in values])
        expected = signal.values[np.searchsorted(signal.time_s, time_s, side="right") - 1]
        np.testing.assert_allclose(live, expected, atol=1e-3, err_msg=name)


def import_frames(tmp_path, frames, **options):
    (tmp_path / "can.log").write_text("".join(format_candump_line(*frame) for frame in frames))
    return canfuse.import_files("drive", tmp_path / "can.log", **options).drive


def generate_hyundai_frames(sign):
    messages = load_dbc(get_builtin_directory() / "hyundai.dbc").messages
    for step in range(750):
        time_s = step / 25
        speed_mps, steering_deg = 12 + 4 * np.sin(time_s / 3), 40 * np.sin(time_s / 2)
        yaw_rate_dps = steering_deg * speed_mps / 40
        values = {
            "SAS_Angle": steering_deg,
            "YAW_RATE": sign * yaw_rate_dps,
            "LAT_ACCEL": -sign * np.radians(yaw_rate_dps) * speed_mps,
            "LONG_ACCEL": sign * 4 / 3 * np.cos(time_s / 3),
            "CF_Gway_TurnSigLh": 5 < time_s < 9 and time_s % 0.8 < 0.4,
            "DriverBraking": time_s % 7 < 1,
        } | {f"WHL_SPD_{wheel}": 3.6 * speed_mps for wheel in ("FL", "FR", "RL", "RR")}
        for can_id, message in messages.items():
            data = message.encode({s.name: float(values.get(s.name, 0)) for s in message.signals})
            data = {0x2B0: data + b"\0", 0x220: data[:7]}.get(can_id, data)
            yield time_s, "can0", can_id, 0, data[:-1] if step % 97 == 50 else data
        if step % 5 == 0:  # A coarser speed that must not replace the wheels', and the throttle.
            yield time_s + 0.01, "can0", 0x7E8, 0, bytes([5, 0x41, 0x0D, 40, 0x11, step % 200])


@pytest.mark.parametrize(("sign", "is_stated"), [(1, True), (-1, True), (-1, False)])
def test_live_values_equal_offline_for_either_sensor_sign(tmp_path, sign, is_stated):
    frames = list(generate_hyundai_frames(sign))
    vehicle = (
        LiveVehicle().with_profile(list_builtin_profiles()["hyundai"])
        if is_stated
        else LiveVehicle()
    )
    decoder = LiveDecoder(vehicle)
    results = replay_frames(decoder, frames)
    drive = import_frames(tmp_path, frames)
    assert drive.catalog.unchecked_signs == []
    assert "yaw_rate_dps" not in results[10][1]
    assert_live_equals_offline(results[5:], drive)
    assert decoder.signals["yaw_rate_dps"] * decoder.signals["steering_deg"] > 0
    assert decoder.warnings == []


def test_undecided_sign_is_withheld_with_a_warning():
    decoder = LiveDecoder(LiveVehicle().with_profile(list_builtin_profiles()["hyundai"]))
    replay_frames(decoder, list(generate_hyundai_frames(-1))[:500])
    assert "steering_deg" in decoder.signals
    assert "yaw_rate_dps" not in decoder.signals
    assert "yaw_rate_dps" in decoder.warnings[0]
    decoder.update([], 20, has_subscriber=False)
    assert decoder.signals == {}


def test_frame_table_shows_the_latest_values():
    decoder = LiveDecoder(LiveVehicle().with_profile(list_builtin_profiles()["toyota"]))
    frames = [(0.0, "can0", 0x614, 0, bytes([0, 0, 0, 0x10, 0, 0, 0, 0])), (0.0, "can0", 1, 0, b"")]
    decoder.update(frames, 0.1, has_subscriber=True)
    assert [(row.can_id, row.message, row.values) for row in decoder.list_latest_frames()] == [
        ("001", "", {}),
        ("614", "BLINKERS_STATE", {"TURN_SIGNALS": "left"}),
    ]


@pytest.mark.parametrize(
    "log",
    [
        "drives/rav4-highway/can.log",
        "logs/cars/honda-civic-carpark.log",
        "logs/cars/nissan-xterra-road.trc",
    ],
)
def test_live_values_equal_offline_for_real_logs(log):
    frames = sorted(read_frames(get_shared_path(log))[0], key=lambda frame: frame[0])
    results = replay_frames(LiveDecoder(LiveVehicle()), frames, batch_s=0.93)
    assert_live_equals_offline(results, canfuse.import_files("drive", get_shared_path(log)).drive)


def test_live_decoding_imports_only_the_recorders_libraries():
    code = "import sys, canfuse.recording.live.decoder; print(*sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    )
    assert not {"torch", "scipy", "cv2", "PySide6", "asammdf"} & set(result.stdout.split())
