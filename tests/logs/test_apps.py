import csv
import io

import numpy as np
import pytest

import canfuse
from canfuse.hints import Message, Option, list_controls
from tests.support import get_shared_path

FIRST_SPEED_BY_FILE = {
    "All 2024-05-04 10-15-30.csv": 0,
    "2024-05-04 10-15-30.csv": 0,
    "CSVLog_20240504_101530.csv": 1,
}


def import_text(tmp_path, text, name="table.csv", **options):
    (tmp_path / name).write_bytes(text.encode())
    return canfuse.import_files("d", [tmp_path / name], **options).drive


def format_as_spreadsheet(text):
    """Return `text` with semicolons, decimal commas, a title, empty rows and upper case."""
    rows = csv.reader(io.StringIO(text), delimiter=";" if ";" in text else ",")
    lines = (";".join(cell.upper().replace(".", ",") for cell in row) for row in rows)
    return "My drive\r\n" + "\r\n;;\r\n".join(lines) + "\r\n"


@pytest.mark.parametrize(
    "transform", [str, format_as_spreadsheet, lambda text: text.replace("\n", "\r")]
)
@pytest.mark.parametrize("name", FIRST_SPEED_BY_FILE)
def test_app_tables_give_the_speed_ramp(tmp_path, name, transform):
    text = transform(get_shared_path(f"logs/made/{name}").read_text("utf-8-sig"))
    speed = import_text(tmp_path, text, name, units={"speed": "km/h"}).signal("speed_mps")
    np.testing.assert_allclose(speed.values, np.arange(FIRST_SPEED_BY_FILE[name], 21), atol=1e-4)
    np.testing.assert_allclose(np.diff(speed.time_s), 0.5)


def test_scan_my_tesla_is_detected_when_renamed_and_needs_a_speed_unit(tmp_path):
    drive = import_text(
        tmp_path, get_shared_path("logs/made/All 2024-05-04 10-15-30.csv").read_text()
    )
    assert "speed_mps" not in drive.signal_names
    assert Option("unit", "Speed=UNIT") in list_controls(Message(*drive.catalog.warnings))
    assert drive.signal("steering_deg").values[-1] == -10
    assert "steering_deg" in drive.catalog.unchecked_signs
    drive = canfuse.import_files(drive, units={"Speed": "mph"}).drive
    assert drive.signal("speed_mps").values[-1] == pytest.approx(72 * 0.44704)


def test_filename_times_offset_consecutive_files(tmp_path):
    for name in ("All 2024-05-04 10-15-30.csv", "All 2024-05-04 10-16-30.csv"):
        drive = import_text(tmp_path, f"Time,Speed,\n0,1,\n500,{name[-8]},\n", name)
    assert drive.signal("Speed").time_s.tolist() == [0, 0.5, 60, 60.5]


def test_real_torque_log_matches_its_cells():
    path = get_shared_path("logs/apps/torque.txt")
    rows = list(csv.DictReader(io.StringIO(path.read_text("utf-8-sig"))))
    drive = canfuse.import_files("d", [path]).drive
    rpm = drive.signal("engine_rpm")
    assert rpm.values.tolist() == [float(row["Engine RPM(rpm)"]) for row in rows]
    assert (rpm.time_s[0], drive.catalog.warnings) == (1411825239.474, [])


def test_real_racechrono_signs_match_the_gps_heading():
    path = get_shared_path("logs/apps/racechrono.csv")
    rows = np.genfromtxt(path, delimiter=",", skip_header=12)
    drive = canfuse.import_files("d", [path]).drive
    assert drive.signal("speed_mps").values.tolist() == rows[:, 14].tolist()
    assert drive.signal("speed (obd)").values.tolist() == rows[:, 24].tolist()
    lateral_acceleration = -np.gradient(np.unwrap(rows[:, 7], period=360)) * rows[:, 14]
    assert np.corrcoef(drive.signal("accel_lat_mps2").values, lateral_acceleration)[0, 1] > 0.8
    assert drive.catalog.warnings == []


@pytest.mark.parametrize(
    "text",
    [
        "Time (s),Speed (km/h)\n0,-36\n1,3600\n",
        "time_s,speed_km_h\n0,(36)\n1,3 600\n",
        "time,speed\ns,[km/h]\n0,36-\n1,\uff13\uff16\uff10\uff10\n",
        "time_s;speed (km/h)\n0,0;-36\n1,0;3.600\n",
        "time_s,speed\n0,-36 km/h\n1,3600km/h\n",
        "Date;Time;Speed [kph]\n1970-01-01;00:00:00;\u221236,0\n1970-01-01;00:00:01;3.600,0\n",
        "time_s,speed (km/h),other\n0,-36,1\n1,3600,1\n2,36",  # Truncated last number.
    ],
)
def test_generic_tables_give_standard_signals(tmp_path, text):
    speed = import_text(tmp_path, text).signal("speed_mps")
    np.testing.assert_allclose([speed.time_s, speed.values], [[0, 1], [-10, 1000]])
