import random
from collections import Counter

import cantools
import numpy as np
import pytest

import canfuse
from canfuse.bus.dbc import load_dbc
from canfuse.logs.frames import MessageKey, format_candump_line
from canfuse.vehicle.fingerprint import fingerprint_vehicle
from canfuse.vehicle.profile import get_builtin_directory, list_builtin_profiles, load_profile
from tests.support import get_shared_path, write_table

FULL_DBC_NAMES = {
    "tesla": "tesla_model3_party ../tesla/Model3CAN",
    "toyota": "../../drives/rav4-highway/powertrain",
    "honda": "honda_civic_touring_2016_can_generated",
    "hyundai": "hyundai_kia_generic",
    "hyundai-canfd": "hyundai_canfd",
    "volkswagen": "vw_mqb",
    "gm": "gm_global_a_powertrain_generated",
    "subaru": "subaru_global_2017_generated",
    "mazda": "mazda_2017",
    "nissan": "nissan_leaf_2018_generated",
}
# From a newer opendbc than the one in the test data, or from another model's file.
NOT_IN_FULL = {
    "nissan": ("WHEEL_SPEEDS_FRONT_XTRAIL", "LIGHTS_XTRAIL", "DOORS_LIGHTS_XTRAIL"),
    "toyota": ("BRAKE_MODULE_", "GAS_PEDAL_HYBRID"),
    "honda": ("STEERING_SENSORS_SHORT", "SCM_FEEDBACK_NIDEC"),
    "hyundai-canfd": ("IMU", "WHEEL", "STEERING"),
}
# What each make sends at 20 m/s with the wheel 30 degrees to the left.
SIGNAL_VALUES = {
    "tesla": {"DI_vehicleSpeed": 72, "SCCM_steeringAngle": -30},
    "honda": {"XMISSION_SPEED": 72, "STEER_ANGLE": 30},
    "hyundai": {"WHL_SPD": 72, "SAS_Angle": 30},
    "hyundai-canfd": {"WHL_Spd": 72, "STEERING_ANGLE": 30},
    "volkswagen": {"ESP_v_Signal": 72, "LWI_Lenkradwinkel": 30},
    "ford": {"Veh_V": 72, "StePin": 30},
    "gm": {"VehicleSpeed": 44.74, "SteeringWheelAngle": 30},
    "subaru": {"Speed": 72, "Steering_Angle": 30},
    "mazda": {"SPEED": 72, "STEER_ANGLE": 30},
    "nissan": {"WHEEL_SPEED": 72, "STEER_ANGLE": 30},
}


def load_full_dbcs(make):
    return [
        load_dbc(get_shared_path(f"dbc/opendbc/{name}.dbc"))
        for name in FULL_DBC_NAMES[make].split()
    ]


def build_histograms(dbc):
    return {
        MessageKey("can0", key): Counter([message.length]) for key, message in dbc.messages.items()
    }


@pytest.mark.parametrize("make", FULL_DBC_NAMES)
def test_builtin_dbc_decodes_like_the_full_dbc(make):
    full = {m.name: m for dbc in load_full_dbcs(make) for m in dbc.messages.values()}
    rng = random.Random(0)
    for message in cantools.database.load_file(get_builtin_directory() / f"{make}.dbc").messages:
        if not message.name.startswith(NOT_IN_FULL.get(make, ())):
            assert message.frame_id == full[message.name].frame_id
            for payload in (rng.randbytes(message.length) for _ in range(9)):
                expected = full[message.name].decode(payload, decode_choices=False)
                assert message.decode(payload, decode_choices=False).items() <= expected.items()
    match = fingerprint_vehicle(build_histograms(load_full_dbcs(make)[0]))
    assert (match.profile, match.is_confident) == (make, True)


@pytest.mark.parametrize("make", SIGNAL_VALUES)
def test_import_identifies_each_make_and_derives_its_signals(tmp_path, make):
    lines = []
    for message in cantools.database.load_file(get_builtin_directory() / f"{make}.dbc").messages:
        values = {
            s.name: next(
                (v for name, v in SIGNAL_VALUES[make].items() if s.name.startswith(name)), 0
            )
            for s in message.signals
        }
        data = message.encode(values, strict=False)
        lines += [
            format_candump_line(n / 20, "can1", message.frame_id, len(data) > 8, data)
            for n in range(9)
        ]
    (tmp_path / "can.log").write_text("(0.0) can0 025#00\n" + "".join(sorted(lines)))
    drive, profile = (
        canfuse.import_files("d", [tmp_path]).drive,
        load_profile(list_builtin_profiles()[make]),
    )
    assert drive.catalog.vehicle.name == profile.name
    assert set(profile.signals) <= set(drive.signal_names)
    np.testing.assert_allclose(drive.signal("speed_mps").values, 20, atol=0.02)
    np.testing.assert_allclose(drive.signal("steering_deg").values, 30, atol=0.05)


def test_fingerprint_rejects_unknown_vehicles():
    names = ("chrysler_cusw", "chrysler_pacifica_2017_hybrid_generated", "tesla_can")
    histogram_sets = [
        build_histograms(load_dbc(get_shared_path(f"dbc/opendbc/{name}.dbc"))) for name in names
    ]
    rng = random.Random(0)
    for count in (rng.randrange(5, 300) for _ in range(200)):
        histogram_sets.append(
            {MessageKey("can0", n): Counter([8]) for n in rng.sample(range(1536), count)}
        )
    assert not any(
        match and match.is_confident for match in map(fingerprint_vehicle, histogram_sets)
    )


def test_import_needs_a_dbc_to_identify_a_make_from_one_message():
    drive = canfuse.import_files("d", [get_shared_path("logs/made/cabana.csv")]).drive
    assert (drive.signal_names, drive.catalog.can_frames) == ([], 21)
    assert "the closest is toyota" in drive.catalog.warnings[0]
    drive = canfuse.import_files(
        drive, dbcs=[get_shared_path("drives/rav4-highway/powertrain.dbc")]
    ).drive
    assert drive.signal("speed_mps").values[-1] == pytest.approx(20)


def test_import_warns_if_the_explicit_make_contradicts_the_frames():
    drive = canfuse.import_files(
        "d", get_shared_path("drives/rav4-highway/can.log"), vehicle="honda"
    ).drive
    assert "set to honda, but the frames match toyota" in drive.catalog.warnings[0]
    assert canfuse.import_files(drive, vehicle="toyota").drive.catalog.warnings == []


def test_import_identifies_a_kona_and_drops_start_up_values():
    drive = canfuse.import_files("d", [get_shared_path("logs/savvycan/kona_two_buses.csv")]).drive
    assert drive.catalog.vehicle.name == "Hyundai/Kia"
    assert np.abs(drive.signal("yaw_rate_dps").values).max() < 1  # It is parked.
    assert "yaw_rate_dps" in drive.catalog.unchecked_signs


@pytest.mark.parametrize("sign", [1, -1])
def test_sign_check_infers_unknown_signs_on_the_rav4(tmp_path, sign):
    text = list_builtin_profiles()["toyota"].read_text().replace(", negate = true", "")
    text = text.replace('ACCEL_X"', f'ACCEL_X", scale = {sign}, sign_known = false')
    text = text.replace('YAW_RATE"', f'YAW_RATE", scale = {sign}, sign_known = false')
    (tmp_path / "car.toml").write_text(
        text.replace("toyota.dbc", (get_builtin_directory() / "toyota.dbc").as_posix())
    )
    log = get_shared_path("drives/rav4-highway/can.log")
    inferred = canfuse.import_files("found", [log], vehicle=tmp_path / "car.toml").drive
    known = canfuse.import_files("known", [log]).drive
    assert "accel_long_mps2" not in inferred.catalog.unchecked_signs
    for name in {"accel_long_mps2", "yaw_rate_dps"} - set(inferred.catalog.unchecked_signs):
        np.testing.assert_array_equal(inferred.signal(name).values, known.signal(name).values)


@pytest.mark.parametrize(("name", "expected_sign"), [("Yaw rate (deg/s)", 1), ("yaw_rate_dps", -1)])
def test_sign_check_warns_of_a_known_sign_without_negating_it(tmp_path, name, expected_sign):
    time_s = np.arange(300) / 10
    steering_deg = 40 * np.sin(time_s / 2)
    columns = {"speed_mps": 10 + 0 * time_s, "steering_deg": steering_deg, name: -steering_deg / 4}
    drive = canfuse.import_files("d", [write_table(tmp_path / "t", time_s=time_s, **columns)]).drive
    np.testing.assert_allclose(
        drive.signal("yaw_rate_dps").values, expected_sign * steering_deg / 4
    )
    assert ["wrong sign" in text for text in drive.catalog.warnings] == [True] * (expected_sign < 0)
