from contextlib import contextmanager
from datetime import UTC, datetime

import can
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.hints import Option, list_controls
from canfuse.importing.clock_checks import correct_name_times
from canfuse.video.container import VideoHeader
from tests.cli.running import run_text_command
from tests.support import get_shared_path, write_clip, write_table

START_S = 1714817730
DBC = 'VERSION ""\nBO_ 256 CAR: 1 X\n SG_ SPEED : 0|8@1+ (1,0) [0|0] "{unit}" X\n'


@contextmanager
def assert_raises_with_option(option, match=None):
    with pytest.raises(canfuse.InputError, match=match) as raised:
        yield
    assert option in list_controls(raised.value.args[0])


def write_frames(path, start_s=START_S):
    with can.Logger(path) as writer:
        for index in range(10):
            writer(can.Message(start_s + index, 256, is_extended_id=False, data=[index], channel=0))
    return path


@pytest.fixture
def dbc(tmp_path):
    (path := tmp_path / "car.dbc").write_text(DBC.format(unit="m/s"))
    return path


def test_dbc_can_be_removed_together_with_its_mapping(tmp_path, dbc):
    log = write_frames(tmp_path / "can.log")
    canfuse.import_files("d", [log, dbc], mapping={"speed_mps": "CAR.SPEED"})
    assert canfuse.drive_info("d").dbcs == ["car.dbc"]
    with pytest.raises(canfuse.InputError, match=r"Its DBCs are: car\.dbc"):
        canfuse.import_files("d", remove_dbcs="other.dbc")
    with assert_raises_with_option(Option("map", "speed_mps=")):
        canfuse.import_files("d", remove_dbcs="car.dbc")
    run_text_command("import", "d", "--remove-dbc", "car.dbc", "--map", "speed_mps=")
    assert canfuse.open_drive("d").signal_names == []


def test_vehicle_can_be_disabled_and_reset(simulated):
    recognised = canfuse.import_files("d", simulated.log).drive.catalog.vehicle
    assert canfuse.import_files("d", vehicle="toyota").drive.catalog.vehicle != recognised
    assert canfuse.import_files("d", vehicle="none").drive.signal_names == []
    drive = canfuse.import_files("d", vehicle="auto").drive
    assert (drive.manifest.vehicle, drive.catalog.vehicle) == (None, recognised)


def test_unknown_unit_name_warns_and_a_unit_can_be_removed(tmp_path, dbc):
    canfuse.import_files("d", [write_frames(tmp_path / "can.log"), dbc])
    for name, hint in (("Sped", "no signal 'Sped'"), ("SPEED", "full name, CAR.SPEED")):
        (warning,) = canfuse.import_files("d", units={name: "mph"}).warnings
        assert warning.parts[0] == Option("unit", name)
        assert "has no effect" in warning
        assert hint in warning
    assert canfuse.import_files("d", units={"car.speed": "mph"}).drive.signal("SPEED").unit == "mph"
    assert canfuse.import_files("d", units={"CAR.SPEED": ""}).drive.signal("SPEED").unit == "m/s"


def test_encoding_is_stored_and_applies_to_later_files(tmp_path, dbc):
    dbc.write_bytes(DBC.format(unit="°C").encode("cp1252"))
    log = write_frames(tmp_path / "can.log")
    with assert_raises_with_option(Option("encoding", "cp1252")):
        canfuse.import_files("d", [log, dbc])
    canfuse.import_files("d", log, encoding="cp1252")
    assert canfuse.import_files("d", dbc).drive.signal("SPEED").unit == "°C"
    assert canfuse.import_files("d", encoding="cp437").drive.signal("SPEED").unit == "░C"


def test_negating_a_mapped_signal_toggles_its_sign(tmp_path):
    table = write_table(tmp_path / "a.csv", time_s=[0, 1], wheel=[1.5, 2.5])
    canfuse.import_files("d", table, mapping={"steering_deg": "wheel"}, units={"wheel": "deg"})
    for sign in (-1, 1):
        drive = canfuse.import_files("d", mapping={"steering_deg": "-steering_deg"}).drive
        assert drive.signal("steering_deg").values.tolist() == [1.5 * sign, 2.5 * sign]


def test_log_offset_needs_a_log_and_shifts_an_imported_one(tmp_path):
    first = write_table(tmp_path / "a.csv", time_s=[0, 5], speed_mps=[1, 2])
    second = write_table(tmp_path / "b.csv", time_s=[0, 5], depth=[1.5, 2])
    canfuse.import_files("d", [first, second, write_clip(tmp_path / "a.mp4", range(5))])
    with pytest.raises(canfuse.InputError, match="applies to the logs"):
        run_text_command("import", "d", "--log-offset", "3")
    canfuse.pin_clip("d", 1)
    with pytest.raises(canfuse.InputError, match="defines the log time"):
        canfuse.import_files("d", first, log_offset_s=3)
    drive = canfuse.import_files("d", second, log_offset_s=3).drive
    assert drive.signal("depth").time_s.tolist() == [3, 8]
    assert canfuse.import_files("d", second).drive.manifest == drive.manifest


@pytest.mark.parametrize(
    "options",
    [{"link": True}, {"mapping": {"speed_mps": ""}}, {"units": {"x": ""}}, {"encoding": "gbk"}],
)
def test_option_without_effect_gives_a_warning(tmp_path, options):
    canfuse.import_files("d", write_clip(tmp_path / "a.mp4", range(5)))
    assert "has no effect" in canfuse.import_files("d", **options).warnings[0]


@pytest.mark.parametrize(
    "options",
    ["--vehicle toyota --vehicle honda", "--unit a=ms --unit A=s", "--log-offset 1 --log-offset 2"],
)
def test_conflicting_values_of_an_option_are_refused(options):
    with pytest.raises(canfuse.InputError, match="different values"):
        run_text_command("import", "d", *options.split())


@pytest.mark.parametrize("zone_h", [8, -5, 5.5])
def test_log_in_local_time_requires_an_offset(tmp_path, zone_h):
    offset_s = int(zone_h * 3600)
    local = write_table(
        tmp_path / "a.csv", time_s=START_S + offset_s + np.arange(2, 12), x=range(10)
    )
    log = write_frames(tmp_path / "can.log")
    with assert_raises_with_option(Option("log-offset", str(-offset_s)), "add a.csv with"):
        canfuse.import_files("d", [local, log])
    for name, log_offset_s in (("shifted", -offset_s), ("confirmed", 0)):
        canfuse.import_files(name, log)
        drive = canfuse.import_files(name, local, log_offset_s=log_offset_s).drive
        assert drive.signal("x").time_s[0] == START_S + 2 + offset_s + log_offset_s


def test_later_logs_require_no_offset(tmp_path):
    logs = [write_frames(tmp_path / f"{h}.log", START_S + h * 3600) for h in (0, 2)]
    table = write_table(tmp_path / "a.csv", time_s=START_S + 20_000 + np.arange(10), x=range(10))
    assert len(canfuse.import_files("d", [*logs, table]).drive.manifest.logs) == 3


def test_shared_blf_in_local_time_requires_an_offset():
    paths = [get_shared_path("cases/blf_local_time.blf"), get_shared_path("cases/ramp.log")]
    with assert_raises_with_option(Option("log-offset", "-28800"), "blf with"):
        canfuse.import_files("d", paths, vehicle="toyota")


@pytest.mark.parametrize("is_one_import", [True, False])
def test_shared_tesla_clip_with_a_wrong_name_time_is_corrected(is_one_import):
    paths = sorted(get_shared_path("cases/tesla_wrong_clock").iterdir(), reverse=True)
    for batch in [paths] if is_one_import else paths:
        drive = canfuse.import_files("d", batch).drive
    speed = drive.signal("speed_mps")
    assert (speed.time_s - START_S).tolist() == pytest.approx(np.arange(21) / 2)
    assert speed.values.tolist() == pytest.approx(range(21), abs=1e-4)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(
    zone_h=st.integers(-12, 14),
    clip_count=st.integers(3, 8),
    wrong_index=st.integers(0, 2),
    error_s=st.integers(300, 10**6),
)
def test_one_wrong_name_time_is_corrected_in_any_zone(zone_h, clip_count, wrong_index, error_s):
    headers = [VideoHeader(60, START_S + 60 * index) for index in range(clip_count)]
    expected_s = [header.created_s + 3600 * zone_h for header in headers]
    name_times_s = [s + error_s * (index == wrong_index) for index, s in enumerate(expected_s)]
    assert correct_name_times(name_times_s, headers) == expected_s


@pytest.mark.parametrize("step_s", [0, 7, 60])
def test_creation_times_of_a_transcoder_are_ignored(step_s):
    transcoded_s = datetime(2025, 1, 1, tzinfo=UTC).timestamp()
    name_times_s = [START_S, START_S + 3600, START_S + 9000]
    headers = [VideoHeader(60, transcoded_s + step_s * index) for index in range(3)]
    assert correct_name_times(name_times_s, headers) == name_times_s
