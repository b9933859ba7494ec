import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import canfuse
from canfuse.drive.scene import load_odometry, load_tracks
from canfuse.scene.poses import REAR_AXLE_OFFSET_M, Odometry, Poses
from canfuse.scene.tracks import BRAKE, LEFT, RIGHT, Tracks, iter_merged_tracks
from tests.support import get_shared_path

LOG = "time_s,speed_mps,yaw_rate_dps\n" + "".join(f"{n / 10},10,0\n" for n in range(30))
HEADER = "time_s,id,ahead_m,left_m,length_m,width_m,heading_deg,blinker_left,brake\n"
CLEAN = HEADER + "1.0,7,20.5,3.5,4.2,1.7,0,1,0\n1.0,8,30,-2,12,2.5,90,0,1\n"


def import_tracks(tmp_path, text, log=LOG, **options):
    (tmp_path / "log.csv").write_text(log)
    (tmp_path / "others.csv").write_text(text, encoding="utf-8")
    files = [tmp_path / "log.csv", tmp_path / "others.csv"]
    return canfuse.import_files(tmp_path / "drive", files, **options).drive


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeffTracks of Monday\r\n\r\n" + CLEAN.upper().replace(",", ";").replace(".", ","),
        "Signals\tY (m)\tX (m)\tTime (ms)\tTrack ID\tYaw (rad)\tLength\tWidth\n"
        "brake\t-2\t30\t1000\tvan\t1.570796\t12\t2.5\n\t\t\t\t\t\t\t\n"
        "Left\t3.5\t20.5\t1000\tcar\t0\t4.2\t1.7\n",
        "t (s),id,left,right,braking,x,y,len,width,heading\n"
        "1,a,TRUE,FALSE,no,20.5,3.5,4.2,1.7,0\n1,b,,,yes,30,-2,12,2.5,90\n",
        # On a map, with the car itself facing north.
        HEADER.replace("ahead_m,left_m", "east_m,north_m")
        + "1,ego,500,900,,,90,,\n1,7,496.5,920.5,4.2,1.7,90,1,0\n1,8,502,930,12,2.5,180,0,1\n",
        # A degree is 111,229 m northward here, and 71,696 m eastward.
        HEADER.replace("ahead_m,left_m", "lat,lon")
        + "1,EGO,50,8,,,0,,\n1,7,50.0001843,7.99995118,4.2,1.7,0,1,0\n"
        + "1,8,50.00026971,8.0000279,12,2.5,270,0,1\n",
    ],
)
def test_table_dialects_import_identical_tracks(tmp_path, text):
    drive = import_tracks(tmp_path, text)
    agents = load_tracks(drive).sample_agents(np.array([1.0]))
    assert agents.poses.position_m == pytest.approx([20.5 + 3.5j, 30 - 2j], abs=0.01)
    assert np.exp(1j * agents.poses.heading_rad) == pytest.approx([1, 1j], abs=1e-4)
    assert agents.rows["length_m"] == pytest.approx([4.2, 12])
    assert agents.rows["lights"].tolist() == [LEFT, BRAKE]
    assert canfuse.drive_info(drive).tracks == 2
    assert drive.signal_names == ["speed_mps", "yaw_rate_dps"]


def test_v2x_positions_are_relative_to_ego_gps(tmp_path):
    log = "time_s,speed_mps,latitude_deg,longitude_deg,heading_deg\n0.5,0,50,8,90\n1.5,0,50,8,90\n"
    text = "time_s,station_id,latitude,longitude,heading,blinker\n1,4,50.00009,8,90,hazard\n"
    agents = load_tracks(import_tracks(tmp_path, text, log)).sample_agents(np.array([1.0]))
    assert agents.poses.position_m == pytest.approx([10j], abs=0.02)
    assert agents.rows["lights"].tolist() == [LEFT | RIGHT]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.replace("20.5", "near"), "'near' in line 2 of its 'ahead_m'"),
        (CLEAN.replace("12,", "420,"), "is not 0 to 60 m"),
        (CLEAN.replace("left_m", "side"), "gives no position"),
        (CLEAN.replace("left_m", "left (ft)"), "is in 'ft'"),
        (CLEAN.replace("1.0,", "500.0,"), "different clocks"),
        (CLEAN.replace("_deg", "").replace("90", "1.57"), "degrees or radians"),
        (CLEAN.replace("ahead_m,left_m", "east,north"), "id 'ego'"),
        (CLEAN.replace("blinker_left", "blinker"), "'1' in line 2"),
        (
            HEADER.replace("_s", "")
            + "".join(f"{n // 3}00.5,{n % 3},9,0,,,,,\n" for n in range(60)),
            "100 s apart",
        ),
        (HEADER, "holds no tracks"),
        (json.dumps({"format_version": 1, "roads": [], "poses": []}), "is damaged"),
    ],
)
def test_import_error_names_invalid_tracks_file(tmp_path, text, message):
    with pytest.raises(canfuse.InputError, match=f"others.csv.*{message}"):
        import_tracks(tmp_path, text)
    assert not (tmp_path / "drive").exists()


@pytest.mark.parametrize(
    ("columns", "rows_per_id", "count"),
    [
        ("x,y", 1, 0),
        ("x,y,z", 99, 0),
        ("lat,lon,blinker_left", 1, 0),
        ("lat,lon", 5, 0),
        ("x,y", 99, 9),
    ],
)
def test_ego_log_is_not_classified_as_tracks(tmp_path, columns, rows_per_id, count):
    rows = (f"{n // rows_per_id},{n / 9},1,2{',0' * (columns.count(',') - 1)}\n" for n in range(9))
    drive = import_tracks(tmp_path, f"id,time_s,{columns}\n{''.join(rows)}")
    assert len(load_tracks(drive)) == count
    assert len(drive.manifest.logs) == (1 if count else 2)


@given(st.lists(st.tuples(st.integers(0, 40), st.integers(0, 3)), unique=True), st.floats(0, 5))
def test_sampled_agents_are_unique_and_causal(observations, now_s):
    ticks, ids = np.array(observations, int).reshape(-1, 2).T
    tracks = Tracks.from_arrays(ticks / 10, ids, Poses(ticks + 0j, 0.0 * ticks), 4, 2)
    rows = tracks.sample_agents(np.array([now_s])).rows
    assert len(set(rows["id"])) == len(rows)
    for row in rows:
        assert row["place_m"] == ticks[(ids == row["id"]) & (ticks / 10 <= now_s + 1e-6)].max()


@given(st.floats(1, 40), st.floats(2, 30), st.sampled_from([-1, 1]))
def test_odometry_of_constant_turn_is_circle_about_rear_axle(speed_mps, rate_dps, side):
    time_s = np.arange(0, 10, 0.013)
    columns = (np.full(len(time_s), value) for value in (speed_mps, side * rate_dps))
    poses = Odometry.from_signals(
        *(canfuse.Signal("", time_s, values) for values in columns)
    ).interpolate_poses(time_s)
    centre_m = 1j * side * speed_mps / np.radians(rate_dps) - REAR_AXLE_OFFSET_M
    assert np.abs(poses.position_m - centre_m) == pytest.approx(abs(centre_m))


def test_odometry_does_not_bridge_log_gap(tmp_path):
    log = LOG + "".join(f"{100 + n / 10},10,0\n" for n in range(30))
    odometry = load_odometry(import_tracks(tmp_path, CLEAN, log))
    covered = odometry.contains_interval(np.array([1, 2, 50, 101]), np.array([2, 101, 50, 102]))
    assert covered.tolist() == [True, False, False, True]


def test_toyota_radar_tracks_match_cantools(tmp_path):
    import cantools

    log = get_shared_path("drives/rav4-highway/can.log")
    tracks = load_tracks(canfuse.import_files(tmp_path / "rav4", [log]).drive)
    dbc = cantools.database.load_file(log.with_name("radar.dbc"), strict=False)
    expected = []
    for timestamp, bus, frame in (line.split()[:3] for line in log.read_text().splitlines()):
        if bus == "can1" and frame.startswith("21") and frame[3] == "#":
            decoded = dbc.decode_message(int(frame[:3], 16), bytes.fromhex(frame[4:]))
            if decoded["VALID"]:
                expected.append(
                    (float(timestamp[1:-1]), decoded["LONG_DIST"], -decoded["LAT_DIST"])
                )
    position_m = tracks.rows["place_m"]
    from_bumper_m = position_m.real - tracks.rows["length_m"] / 2 - 2.25
    for actual_column, expected_column in zip(
        (tracks.time_s, from_bumper_m, position_m.imag), np.array(expected).T, strict=True
    ):
        assert np.allclose(np.sort(actual_column), np.sort(expected_column), rtol=0, atol=1e-3)
    assert 0.5 < (tracks.rows["length_m"] > 1).mean() < 1


@given(st.lists(st.lists(st.integers(0, 20), max_size=30), max_size=4), st.integers(1, 40))
def test_merged_blocks_equal_stable_sort_with_distinct_ids(times_s, row_count):
    parts, expected = [], []
    for part_index, part_times_s in enumerate(map(sorted, times_s)):
        ids = np.arange(len(part_times_s))
        poses = Poses(ids + 1j * part_index, np.zeros(len(ids)))
        parts.append(Tracks.from_arrays(np.array(part_times_s, float), ids, poses, 4, 2))
        expected += zip(part_times_s, len(expected) + ids, poses.position_m, strict=True)
    merged = [
        row
        for block in iter_merged_tracks(parts, row_count)
        for row in zip(block.time_s, block.rows["id"], block.rows["place_m"], strict=True)
    ]
    assert merged == sorted(expected)
    assert Tracks.from_parts(parts).rows["id"].tolist() == [row[1] for row in merged]
