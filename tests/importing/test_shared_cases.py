"""The import cases of the public data's `cases/README.md`.

The camera, clock and privacy cases: `test_cameras`, `test_import_options` and `tests/privacy`.
"""

import numpy as np
import pytest

import canfuse
from canfuse.drive.decoding.parsed_log import load_parsed_logs, merge_length_histograms
from canfuse.hints import list_controls
from tests.support import get_shared_path


def import_case(*names, **options):
    paths = [get_shared_path(f"cases/{name}") for name in names]
    return canfuse.import_files("d", paths, **options).drive


def assert_speed_ramp(drive):
    speed = drive.signal("speed_mps")
    np.testing.assert_allclose(speed.time_s - speed.time_s[0], np.arange(21) / 2, atol=0.01)
    np.testing.assert_allclose(speed.values, np.arange(21), atol=0.02)


def get_frame_lengths(drive, can_id):
    histograms = merge_length_histograms(load_parsed_logs(drive.inputs, canfuse.Progress()))
    (lengths,) = (counts for key, counts in histograms.items() if key.can_id == can_id)
    return set(lengths)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dst_back.csv", {}),
        ("savvycan_milliseconds.csv", {"vehicle": "toyota", "units": {"Time Stamp": "ms"}}),
        ("vcds.csv", {}),
        ("cp1252.csv", {}),
        ("torque_no_gps_time.csv", {}),
        ("torque_russian_month.csv", {}),
        ("hptuners.csv", {}),
        ("forscan.csv", {}),
        ("bluedriver_utf16.csv", {}),
        ("vbox.vbo", {}),
        ("gps.nmea", {}),
        ("udacity_sim", {}),
        ("torque_new_header_same_width.csv", {}),
        ("torque_header_repeated.csv", {}),
        ("frames_as_table_semicolon.csv", {"vehicle": "toyota"}),
    ],
)
def test_case_gives_the_speed_ramp(name, options):
    assert_speed_ramp(import_case(name, **options))


@pytest.mark.parametrize(
    "name", ["candump_L_td.log", "savvycan_backwards.csv", "savvycan_milliseconds.csv"]
)
def test_ambiguous_case_gives_the_speed_ramp_or_names_an_option(name):
    try:
        assert_speed_ramp(import_case(name, vehicle="toyota"))
    except canfuse.InputError as error:
        controls = list_controls(error.args[0])
        assert controls


@pytest.mark.parametrize("name", ["savvycan_all_zero_times.csv", "excel_sci.csv", "ms_1khz.csv"])
def test_undecidable_case_raises_with_an_option(name):
    with pytest.raises(canfuse.InputError) as raised:
        import_case(name)
    assert list_controls(raised.value.args[0])


@pytest.mark.parametrize(
    ("name", "units", "duration_s"),
    [("ms_1khz.csv", {"Time": "ms"}, 0.199), ("hhmmss.csv", {}, 20)],
)
def test_time_unit_gives_the_duration(name, units, duration_s):
    assert np.ptp(import_case(name, units=units).span_s) == pytest.approx(duration_s)


def test_restarted_candump_log_gives_consecutive_runs():
    drive = import_case("candump_restart.log", vehicle="toyota")
    assert np.count_nonzero(np.diff(drive.signal("speed_mps").values)) == 1
    assert any(warning.startswith("candump_restart.log") for warning in drive.catalog.warnings)


def test_restarted_asc_log_keeps_file_order():
    drive = import_case("asc_restart.asc", vehicle="toyota")
    assert (np.diff(drive.signal("speed_mps").values) > 0).all()
    assert any(warning.startswith("asc_restart.asc") for warning in drive.catalog.warnings)


def test_first_vcds_sample_uses_its_own_time_column():
    assert import_case("vcds.csv").signal("speed_mps").time_s[0] == pytest.approx(0.23)


def test_constant_gps_speed_is_not_selected():
    assert import_case("gps_speed_zero.csv").signal("speed_mps").values.max() == pytest.approx(20)


def test_thousands_separator_is_parsed():
    engine_rpm = import_case("de_thousands.csv").signal("engine_rpm").values
    assert (engine_rpm.min(), engine_rpm.max()) == (900, 1900)


def test_state_has_one_code_across_tables():
    gear = import_case("state_a.csv", "state_b.csv").signal("Gear")
    assert [gear.choices[code] for code in gear.values] == list("PPRRDDPP")
    assert gear.values[0] == gear.values[-1]


@pytest.mark.parametrize(
    ("name", "can_id", "lengths"),
    [("asc_canedge_fd.asc", 0x123, {12, 16}), ("savvycan_dlc_excel.csv", 0x337, {2})],
)
def test_frame_length_follows_the_dlc(name, can_id, lengths):
    assert get_frame_lengths(import_case(name), can_id) == lengths


def test_symbolic_asc_frames_are_counted():
    assert import_case("asc_symbolic_names.asc").catalog.can_frames == 42


def test_colour_codes_are_not_part_of_the_bus_name():
    assert import_case("candump_cexdtA.txt").catalog.buses == ["can0"]


def test_short_multiplexed_frames_are_decoded():
    speed_kph = import_case("mux_short_page.log", "mux_pages.dbc").signal("PAGED.SPEED").values
    np.testing.assert_allclose(speed_kph, np.linspace(0, 72, 21), atol=0.01)


def test_obd_response_with_two_pids_is_decoded():
    drive = import_case("obd_air_flow.log")
    np.testing.assert_allclose(drive.signal("AIR_FLOW").values, 2.68, rtol=1e-6)
    np.testing.assert_allclose(drive.signal("speed_mps").values, 20, rtol=1e-6)
