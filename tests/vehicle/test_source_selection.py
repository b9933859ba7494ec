"""Which source gives a standard signal: a mapping of a standard signal, and stuck columns."""

import numpy as np
import pytest

import canfuse
from canfuse.logs.frames import format_candump_line
from tests.support import get_shared_path, write_table

TIME_S = np.arange(300) / 10
STEERING_DEG = np.round(40 * np.sin(TIME_S / 2))
RAMP_KPH = np.linspace(0, 72, len(TIME_S))


def import_table(tmp_path, columns, **options):
    path = write_table(tmp_path / "table.csv", time_s=TIME_S, **columns)
    return canfuse.import_files("drive", path, **options).drive


def test_mapping_negation_propagates_to_the_derivative(tmp_path):
    payloads = (int(10 * angle).to_bytes(5, "little", signed=True) for angle in STEERING_DEG)
    lines = (
        format_candump_line(t, "can0", 0x2B0, 0, d) for t, d in zip(TIME_S, payloads, strict=True)
    )
    (tmp_path / "can.log").write_text("".join(lines))
    drive = canfuse.import_files("drive", tmp_path / "can.log", vehicle="hyundai").drive
    rate_dps = drive.signal("steering_rate_dps").values
    drive = canfuse.import_files(drive, mapping={"steering_deg": "-steering_deg"}).drive
    np.testing.assert_allclose(drive.signal("steering_deg").values, -STEERING_DEG)
    np.testing.assert_allclose(drive.signal("steering_rate_dps").values, -rate_dps)
    assert drive.catalog.warnings == []


@pytest.mark.parametrize("column", ["steering_deg", "Steering angle (deg)"])
def test_mapping_negates_a_table_signal(tmp_path, column):
    mapping = {"steering_deg": "-steering_deg"}
    drive = import_table(tmp_path, {column: STEERING_DEG}, mapping=mapping)
    np.testing.assert_allclose(drive.signal("steering_deg").values, -STEERING_DEG)
    assert drive.catalog.unchecked_signs == []


@pytest.mark.parametrize("file_sign", [1, -1])
def test_mapping_negation_applies_after_the_sign_check(tmp_path, file_sign):
    columns = {
        "speed_mps": np.full(len(TIME_S), 10),
        "steering_deg": STEERING_DEG,
        "Yaw rate (deg/s)": file_sign * STEERING_DEG / 4,
    }
    drive = import_table(tmp_path, columns, mapping={"yaw_rate_dps": "-yaw_rate_dps"})
    np.testing.assert_allclose(drive.signal("yaw_rate_dps").values, -STEERING_DEG / 4)
    assert "wrong sign" in drive.catalog.warnings[0]


def test_mapping_swaps_two_standard_signals(tmp_path):
    columns = {"accel_long_mps2": STEERING_DEG / 20, "accel_lat_mps2": RAMP_KPH / 50}
    mapping = {"accel_long_mps2": "accel_lat_mps2", "accel_lat_mps2": "-accel_long_mps2"}
    drive = import_table(tmp_path, columns, mapping=mapping)
    np.testing.assert_allclose(drive.signal("accel_long_mps2").values, RAMP_KPH / 50)
    np.testing.assert_allclose(drive.signal("accel_lat_mps2").values, -STEERING_DEG / 20)


def test_mapping_rejects_an_absent_signal(tmp_path):
    with pytest.raises(canfuse.InputError, match="no signal 'steering_deg'"):
        import_table(tmp_path, {"speed_mps": RAMP_KPH}, mapping={"steering_deg": "-steering_deg"})


@pytest.mark.parametrize("stuck_kph", [0 * RAMP_KPH, 0 * RAMP_KPH + 31, RAMP_KPH * (TIME_S > 15)])
@pytest.mark.parametrize("names", [("GPS Speed", "Speed"), ("Speed", "GPS Speed")])
def test_selection_skips_a_stuck_column(tmp_path, names, stuck_kph):
    drive = import_table(
        tmp_path, {f"{names[0]} (km/h)": stuck_kph, f"{names[1]} (km/h)": RAMP_KPH}
    )
    np.testing.assert_allclose(drive.signal("speed_mps").values, RAMP_KPH / 3.6)


def test_selection_prefers_zero_speed_to_gps_noise(tmp_path):
    noise_kph = np.random.default_rng(0).uniform(0, 3, len(TIME_S))
    columns = {"Vehicle speed (km/h)": 0 * TIME_S, "GPS Speed (km/h)": noise_kph}
    assert not import_table(tmp_path, columns).signal("speed_mps").values.any()


def test_mapping_uses_a_constant_column(tmp_path):
    columns = {"Rig (km/h)": 0 * TIME_S, "Speed (km/h)": RAMP_KPH}
    drive = import_table(tmp_path, columns, mapping={"speed_mps": "Rig"})
    assert not drive.signal("speed_mps").values.any()


def test_selection_skips_zero_gps_speed_in_the_shared_table():
    drive = canfuse.import_files("drive", get_shared_path("cases/gps_speed_zero.csv")).drive
    assert drive.signal("speed_mps").values.max() == pytest.approx(20)
