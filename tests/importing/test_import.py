import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pytest

import canfuse
from canfuse.hints import Option, list_controls
from tests.support import read_stored_files, write_table

DBC = """VERSION ""
BO_ 256 CAR: 2 X
 SG_ PAGE M : 0|8@1+ (1,0) [0|0] "" X
 SG_ SPEED m1 : 8|8@1+ (1,0) [0|0] "km/h" X
"""


@pytest.fixture
def input_directory(tmp_path):
    (tmp_path / "car.dbc").write_text(DBC)
    frames = ["can0 100#0124", "can0 100#0924", "can0 100#01", "can1 100#0148", "can0 100#0112"]
    (tmp_path / "can.log").write_text("".join(f"({n}.0) {f}\n" for n, f in enumerate(frames)))
    return tmp_path


def test_undecodable_frames_are_counted_and_dbc_applies_to_its_bus_only(input_directory):
    drive = canfuse.import_files(
        "d", [input_directory / "can.log"], dbcs=[f"can0={input_directory}/car.dbc"]
    ).drive
    assert drive.signal("car.speed").values.tolist() == [36, 18]
    text = " ".join(drive.catalog.warnings)
    assert "1 frame(s) have the wrong length" in text
    assert "1 frame(s) have an unknown multiplexer" in text


def test_signal_on_two_buses_gets_a_bus_prefix(input_directory):
    drive = canfuse.import_files(
        "d", [input_directory / "can.log", input_directory / "car.dbc"]
    ).drive
    assert drive.signal("can1:CAR.SPEED").values.tolist() == [72]
    with pytest.raises(canfuse.InputError, match="could be any of"):
        drive.signal("CAR.SPEED")


def test_a_dbc_a_profile_and_a_mapping_can_be_added_later(input_directory):
    assert canfuse.import_files("d", [input_directory / "can.log"]).drive.signal_names == []
    (input_directory / "car.toml").write_text(
        "dbc = 'car.dbc'\n[signals]\nspeed_mps = {signal = 'CAR.SPEED'}"
    )
    canfuse.import_files("d", vehicle=input_directory / "car.toml")
    for name in ("car.toml", "car.dbc", "can.log"):
        (input_directory / name).unlink()
    mapping, units = {"steering_deg": "-can1:CAR.PAGE"}, {"can1:CAR.PAGE": "deg"}
    drive = canfuse.import_files("d", mapping=mapping, units=units).drive
    assert drive.signal("speed_mps").values.tolist() == [10, 5]
    assert drive.signal("steering_deg").values.tolist() == [-1]


def test_raw_files_are_copied_unchanged_and_deduplicated(simulated):
    canfuse.import_files("d", [simulated.log])
    result = canfuse.import_files("d", [simulated.log])
    assert result.warnings == ["can.log is already in the drive."]
    assert (result.drive.directory / "raw/can.log").read_bytes() == simulated.log.read_bytes()


def test_tables_with_the_same_file_name_are_concatenated(tmp_path):
    for start_s in (0, 3):
        path = write_table(
            tmp_path / "x.csv", time_s=start_s + np.arange(3), speed_mps=[start_s] * 3
        )
        drive = canfuse.import_files("d", [path]).drive
    assert drive.signal("speed_mps").values.tolist() == [0, 0, 0, 3, 3, 3]


def test_log_on_another_clock_requires_an_offset(drive, tmp_path):
    path = write_table(tmp_path / "x.csv", time_s=[0, 1], depth=[1.5, 2])
    with pytest.raises(canfuse.InputError) as raised:
        canfuse.import_files(drive, [path])
    assert list_controls(raised.value.hint) == [Option("log-offset", "SECONDS")]
    drive = canfuse.import_files(drive, [path], log_offset_s=drive.span_s[0]).drive
    assert drive.signal("depth").time_s[0] == drive.span_s[0]


def test_a_drive_can_be_moved_and_its_cache_deleted(drive, tmp_path):
    before = canfuse.drive_info(drive)
    shutil.rmtree(drive.directory / "cache")
    assert len(drive.signal("speed_mps")) == before.signal_details["speed_mps"].count
    shutil.rmtree(drive.directory / "cache")
    after = canfuse.drive_info(drive.directory.rename(tmp_path / "é 'moved' [1]"))
    assert (after.clips, after.signal_details) == (before.clips, before.signal_details)


def test_linked_file_is_reread_and_raises_when_missing(tmp_path):
    path = write_table(tmp_path / "x.csv", time_s=[0, 1], speed_mps=[1, 2])
    canfuse.import_files("d", [path], link=True)
    write_table(path, time_s=[0, 1, 2], speed_mps=[1, 2, 3])
    assert len(canfuse.open_drive("d").signal("speed_mps")) == 3
    path.unlink()
    with pytest.raises(canfuse.InputError, match=r"x\.csv belongs to this drive but is missing"):
        canfuse.open_drive("d")


@pytest.mark.parametrize("content", [b"", b"hello", b"time_s,v\n", b"\0\0\0 ftypisom"])
def test_a_failed_import_changes_nothing(drive, input_directory, home, content):
    (input_directory / "bad").write_bytes(content)
    before = read_stored_files(drive.directory)
    valid_table = write_table(
        input_directory / "x.csv", time_s=np.array([0, 1]) + drive.span_s[0], depth=[1, 2]
    )
    for target in (drive, "new"):
        with pytest.raises(canfuse.InputError, match="bad"):
            canfuse.import_files(target, [valid_table, input_directory / "bad"])
    assert read_stored_files(drive.directory) == before
    assert not list(home.glob("recordings/*"))


def test_cancelling_at_any_report_changes_nothing(simulated):
    drive = canfuse.import_files("d", simulated.clips[:1]).drive
    before = read_stored_files(drive.directory)
    for report_limit in range(100):
        reports = []

        def report_progress(*_, reports=reports, report_limit=report_limit):
            reports.append(1)
            if len(reports) > report_limit:
                raise canfuse.CancelledError

        try:
            canfuse.import_files(drive, [simulated.log], progress=canfuse.Progress(report_progress))
            break
        except canfuse.CancelledError:
            assert read_stored_files(drive.directory) == before
    assert 3 < report_limit < 99


def test_a_killed_import_leaves_no_drive_and_is_cleaned_up(simulated, home):
    script = (
        "import canfuse, os, sys\n"
        "def die(title, *_): title == 'Decoding' and os.kill(os.getpid(), 9)\n"
        "canfuse.import_files('d', sys.argv[1:], progress=canfuse.Progress(die))"
    )
    process = subprocess.run([sys.executable, "-c", script, simulated.log], check=False)
    assert process.returncode == -signal.SIGKILL
    assert not (home / "recordings/d").exists()
    canfuse.import_files("d", [simulated.log])
    assert [path.name for path in (home / "recordings").iterdir()] == ["d"]


def test_nonempty_directory_is_rejected_as_a_new_drive(input_directory):
    with pytest.raises(canfuse.InputError, match="It is not a drive"):
        canfuse.import_files(input_directory, [input_directory / "can.log"])


@pytest.mark.parametrize(
    ("change", "cause"), [({"format_version": 99}, "newer canfuse"), ({"clips": 3}, "damaged")]
)
def test_invalid_manifest_error_names_the_cause(drive, change, cause):
    path = drive.directory / "drive.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(canfuse.InputError, match=cause):
        canfuse.open_drive(drive.directory)
