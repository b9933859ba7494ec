"""GPS logs, the motion derived from positions, and GPX export."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.hints import Option, list_controls
from canfuse.logs.formats import FORMATS, detect_format
from canfuse.logs.source import LogSource
from canfuse.vehicle.positions import GroundVelocity
from tests.logs import gps_files
from tests.logs.gps_files import START_S, make_point
from tests.support import get_shared_path

POINTS = [make_point(time_s) for time_s in range(40)]


def import_text(tmp_path, text, **options):
    (path := tmp_path / "log").write_text(text)
    return canfuse.import_files("d", path, **options).drive


def read_columns(tmp_path, text):
    (path := tmp_path / "log").write_text(text)
    source = LogSource(path)
    columns = FORMATS[detect_format(source)].read(source, {}).columns
    return {column.name: column for column in columns}, source.warnings


def assert_follows_circle(drive, name, field, tolerance):
    signal = drive.signal(name)
    expected = [getattr(make_point(time_s - START_S), field) for time_s in signal.time_s]
    assert len(signal) >= 39
    np.testing.assert_allclose(signal.values, expected, atol=tolerance)


@pytest.mark.parametrize(
    ("text", "estimated"),
    [
        (gps_files.format_gpx(POINTS), ["speed_mps", "heading_deg"]),
        (
            gps_files.format_gpx(
                POINTS, "<extensions><x:speed>{0.speed_mps}</x:speed></extensions>"
            ),
            ["heading_deg"],
        ),
        ("".join(gps_files.format_gga(p) + gps_files.format_rmc(p) for p in POINTS), []),
        (gps_files.format_blackvue(POINTS), []),
        (gps_files.format_vbo(POINTS), []),
    ],
    ids=["gpx", "gpx-speed", "nmea", "blackvue", "vbo"],
)
def test_gps_log_gives_position_speed_and_heading(tmp_path, text, estimated):
    drive = import_text(tmp_path, text)
    assert drive.estimated_signals == estimated
    assert drive.span_s == (START_S, START_S + 39)
    assert_follows_circle(drive, "latitude_deg", "latitude", 1e-6)
    assert_follows_circle(drive, "longitude_deg", "longitude", 1e-6)
    assert_follows_circle(drive, "speed_mps", "speed_mps", 0.03)
    assert_follows_circle(drive, "heading_deg", "course_deg", 0.1)


def test_vbo_keeps_added_channels_with_their_units(tmp_path):
    column = read_columns(tmp_path, gps_files.format_vbo(POINTS))[0]["Engine_Speed"]
    assert (column.unit, column.values[0]) == ("rpm", 1500)


def test_nmea_skips_bad_checksums_and_passes_midnight(tmp_path):
    points = [make_point(time_s, 1714867195) for time_s in range(10)]
    lines = [gps_files.format_gga(point) + gps_files.format_rmc(point) for point in points]
    lines[2] = lines[2].replace(",S,", ",N,")
    columns, warnings = read_columns(tmp_path, "".join(lines)[:-30])
    assert list(columns["GPS.latitude"].time_s - 1714867195) == [0, 1, *range(3, 10)]
    assert (columns["GPS.latitude"].values < 0).all()
    assert "3 damaged" in warnings[0]


def test_truncated_gpx_gives_its_points(tmp_path):
    columns, warnings = read_columns(tmp_path, gps_files.format_gpx(POINTS)[:-60])
    assert len(columns["GPS.latitude"].values) == 39
    assert "truncated" in warnings[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<gpx><rte><rtept lat="1" lon="2"/></rte></gpx>', "no track point with a time"),
        ('<!DOCTYPE gpx [<!ENTITY a "b">]>\n<gpx >&a;</gpx>', "document type"),
        ("<gpx>" + "<a>" * 99, "nest deeper"),
    ],
)
def test_unusable_gpx_names_the_cause(tmp_path, text, cause):
    with pytest.raises(canfuse.InputError, match=cause):
        read_columns(tmp_path, text)


@settings(max_examples=25)
@given(st.floats(-80, 80), st.floats(179, 180), st.floats(1, 359), st.sampled_from([1, 3, 10]))
def test_repeated_positions_give_the_true_velocity(latitude, longitude, course_deg, repeat_count):
    time_s = np.arange(20 * repeat_count) / repeat_count
    distance_deg = 20 * np.floor(time_s) / 111_200
    north, east = np.cos(np.radians(course_deg)), np.sin(np.radians(course_deg))
    longitudes = longitude + distance_deg * east / np.cos(np.radians(latitude))
    velocity = GroundVelocity.from_positions(
        canfuse.Signal("", time_s, latitude + distance_deg * north),
        canfuse.Signal("", time_s, (longitudes + 180) % 360 - 180),
    )
    assert len(velocity.speed) >= 18
    np.testing.assert_allclose(velocity.speed.values, 20, rtol=0.007)
    np.testing.assert_allclose(velocity.heading.values, course_deg, atol=0.5)


def test_a_stop_has_zero_speed_and_a_lost_fix_has_none():
    north_m = np.cumsum([0, 8, 4, 1, *[0] * 10, 1, 4, 8, 12, 12, *[0] * 9, 120, 12, 12])
    time_s = np.arange(len(north_m), dtype=float)
    velocity = GroundVelocity.from_positions(
        canfuse.Signal("", time_s, 45 + north_m / 111_132), canfuse.Signal("", time_s, 0 * time_s)
    )
    assert velocity.speed.slice_time(3, 13).values.tolist() == [0] * 10
    assert not len(velocity.heading.slice_time(3, 13))
    assert not len(velocity.speed.slice_time(18, 28))


def test_positions_settle_a_missing_unit_and_replace_a_dead_bearing(tmp_path):
    rows = (
        f"{START_S + time_s},{point.latitude},{point.longitude},{point.speed_mps / 0.44704},0\n"
        for time_s, point in enumerate(POINTS)
    )
    drive = import_text(tmp_path, "Time,Lat,Long,Speed,Bearing\n" + "".join(rows))
    assert drive.estimated_signals == ["heading_deg"]
    assert_follows_circle(drive, "speed_mps", "speed_mps", 1e-6)


def test_accelerations_named_lat_and_long_are_no_position(tmp_path):
    rows = "".join(f"{index / 10},{np.sin(index):.2f},{np.cos(index):.2f}\n" for index in range(30))
    assert import_text(tmp_path, f"time_s,Lat,Long\n{rows}").signal_names == ["Lat", "Long"]


def test_positions_leave_only_with_the_location_option(tmp_path):
    drive = import_text(tmp_path, gps_files.format_gpx(POINTS))
    table = canfuse.export_drive(drive, tmp_path / "o.csv").file.read_text()
    assert table.startswith("time_s,speed_mps,GPS.altitude,speed_mps:estimated\n")
    with pytest.raises(canfuse.InputError) as raised:
        canfuse.export_drive(drive, tmp_path / "o.gpx")
    assert list_controls(raised.value.args[0]) == [Option("location")]
    assert not (tmp_path / "o.gpx").exists()
    path = canfuse.export_drive(drive, tmp_path / "o.gpx", location=True).file
    reimported = canfuse.import_files("reimported", path).drive
    for name in ("latitude_deg", "longitude_deg"):
        np.testing.assert_array_equal(reimported.signal(name).values, drive.signal(name).values)
        np.testing.assert_array_equal(reimported.signal(name).time_s, drive.signal(name).time_s)


def test_canedge_gnss_needs_no_dbc_and_stays_private(tmp_path):
    lines = []
    for time_s, point in enumerate(POINTS):
        latitude, longitude = (
            round(1e6 * (point.latitude + 90)),
            round(1e6 * (point.longitude + 180)),
        )
        position = (1 | latitude << 1 | longitude << 29) if time_s else 0
        speed = 1 | round(1000 * point.speed_mps) << 1
        for can_id, value, length in (
            (101, 3, 1),
            (102, 0, 6),
            (103, position, 8),
            (107, speed, 5),
        ):
            data = value.to_bytes(length, "little").hex()
            lines.append(f"({START_S + time_s}.0) can9 {can_id:03X}#{data}\n")
    drive = import_text(tmp_path, "".join(lines))
    assert_follows_circle(drive, "latitude_deg", "latitude", 1e-6)
    assert_follows_circle(drive, "speed_mps", "speed_mps", 1e-3)
    assert " 067#" not in canfuse.export_drive(drive, tmp_path / "o.log").file.read_text()
    assert "itude" not in canfuse.export_drive(drive, tmp_path / "o.csv").file.read_text()


def test_real_gopro_clip_is_a_drive_and_its_copy_has_no_position(tmp_path):
    drive = canfuse.import_files("d", get_shared_path("video/gopro-max.mp4"), link=True).drive
    assert len(drive.timeline) == 315
    assert len(latitude := drive.signal("latitude_deg")) == 191
    assert (latitude.values[0], drive.signal("speed_mps").values.max()) == (33.12677, 1.437)
    copy = canfuse.export_drive(drive, tmp_path / "o.mp4").file.read_bytes()
    assert not any(marker in copy for marker in (b"GPS5", b"+33.12", b"gpmd"))
