"""File order as evidence: overflows, restarts, deltas, late rows, resolution and units."""

import json
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import canfuse
from canfuse.drive.decoding.parsed_log import load_parsed_logs
from canfuse.hints import Option, list_controls
from canfuse.logs import timestamps as timestamps_module
from canfuse.logs.clock import correct_clock
from canfuse.logs.clock_options import read_clock_options
from canfuse.logs.source import LogSource
from canfuse.logs.tables.reader import read_table
from canfuse.logs.timestamps import Timestamps
from canfuse.progress import Progress
from tests.support import ROOT, get_shared_path

UNIX_S = 1_700_000_000


def correct_times(time_s, keys=None, *, block_size=97, option="", is_frame_log=True):
    """Return the corrected times and the warnings. Every row has different content."""
    time_s = np.array(time_s, float)
    keys = np.zeros(len(time_s), int) if keys is None else np.asarray(keys)
    source = LogSource(ROOT / "a.log", stated_units={"a_log": option})
    timestamps = Timestamps(
        time_s,
        lambda: (keys[start : start + block_size] for start in range(0, len(keys), block_size)),
        lambda row: row,
        lambda row: f"line {row + 1}",
        is_frame_log=is_frame_log,
    )
    correct_clock(source, timestamps, read_clock_options(source))
    return time_s, source.warnings


def simulate_bus(seed, duration_s, periods_s=(0.01, 0.02, 0.1, 1.0)):
    """Return the times and stream keys of cyclic messages with jitter."""
    rng = np.random.default_rng(seed)
    streams = [np.arange(rng.uniform(0, period), duration_s, period) for period in periods_s]
    keys = np.repeat(np.arange(len(streams)), [len(stream) for stream in streams])
    time_s = (np.concatenate(streams) + rng.uniform(0, 1e-3, len(keys))).round(6)
    order = np.argsort(time_s)
    return time_s[order], keys[order]


def read_columns(tmp_path, header, rows, **units):
    path = tmp_path / "table.csv"
    path.write_text("\n".join([header, *rows, ""]))
    source = LogSource(path)
    return {column.name: column for column in read_table(source, units).columns}, source.warnings


def import_frame_times_s(drive, path, **options):
    drive = canfuse.import_files(drive, [path], **options).drive
    (log,) = load_parsed_logs(drive.inputs, Progress())
    return np.concatenate([frames.time_s for frames in log.iter_blocks()])


def write_savvycan(path, timestamps):
    rows = (
        f"{timestamp},1A0,false,0,2,{index % 256:02X},00,\n"
        for index, timestamp in enumerate(timestamps)
    )
    path.write_text("Time Stamp,ID,Extended,Bus,LEN,D1,D2,D3,D4,D5,D6,D7,D8\n" + "".join(rows))
    return path


seeds = st.integers(0, 10_000)


@given(seeds, st.sampled_from([0.065536, 60, 65.536, 3600, 4294.967296, 43_200, 4294967.296]))
def test_an_overflow_is_unwrapped_exactly(seed, period_s):
    time_s, keys = simulate_bus(seed, 8)
    time_s += max(period_s - 3, 0)
    corrected_s, warnings = correct_times((time_s % period_s).round(6), keys)
    np.testing.assert_allclose(corrected_s, time_s, atol=1e-5, rtol=0)
    assert "unwrapped" in warnings[0]


@given(
    seeds, st.lists(st.floats(2, 6.4), min_size=2, max_size=5), st.sampled_from([0, 500, UNIX_S])
)
def test_runs_are_concatenated(seed, durations_s, origin_s):
    runs = [simulate_bus(seed + index, length_s) for index, length_s in enumerate(durations_s)]
    time_s, keys = map(np.concatenate, zip(*runs, strict=True))
    corrected_s, warnings = correct_times(origin_s + time_s, keys)
    steps_s = np.diff(corrected_s)
    assert corrected_s[0] == origin_s + time_s[0]
    assert 0 <= steps_s.min() <= steps_s.max() < 0.012
    assert f"{len(runs)} runs" in warnings[0]


@given(seeds, st.floats(0.001, 3), st.floats(0, 50))
def test_buses_that_are_merged_late_keep_their_timestamps(seed, flush_interval_s, offset_s):
    (first_s, first_keys), (second_s, second_keys) = (simulate_bus(seed + n, 6) for n in (0, 1))
    arrival_s = np.append(first_s, np.ceil(second_s / flush_interval_s) * flush_interval_s)
    order = np.argsort(arrival_s, kind="stable")
    time_s = np.append(first_s, second_s + offset_s)[order]
    corrected_s, warnings = correct_times(time_s, np.append(first_keys, second_keys + 10)[order])
    np.testing.assert_array_equal(corrected_s, time_s)
    assert not warnings


@given(seeds, st.integers(1, 200), st.sampled_from([-40, -5, 5, 40]))
def test_outlier_timestamps_do_not_shift_other_rows(seed, row_count, error_s):
    time_s, keys = simulate_bus(seed, 20)
    time_s[1000 : 1000 + row_count] += error_s
    np.testing.assert_array_equal(correct_times(100 + time_s, keys)[0], 100 + time_s)


@given(st.permutations(range(4)))
def test_parts_in_the_wrong_order_keep_their_timestamps(order):
    time_s = UNIX_S + np.arange(400).reshape(4, 100)[list(order)].ravel() / 10
    np.testing.assert_array_equal(correct_times(time_s)[0], time_s)


@given(seeds)
def test_shuffled_rows_keep_their_timestamps(seed):
    time_s = np.random.default_rng(seed).permutation(60) / 2
    np.testing.assert_array_equal(correct_times(time_s, is_frame_log=False)[0], time_s)


@given(seeds)
def test_deltas_are_summed(seed):
    time_s, keys = simulate_bus(seed, 5)
    corrected_s, _ = correct_times(np.diff(time_s, prepend=time_s[0]), keys)
    np.testing.assert_allclose(corrected_s, time_s - time_s[0], atol=1e-6)


@given(st.lists(st.tuples(st.sampled_from([0, 0.5, 1, 2, 59.5, 3600, UNIX_S]), st.integers(0, 2))))
def test_any_timestamps_give_finite_times_or_an_option_hint(rows):
    time_s, keys = np.reshape(rows, (-1, 2)).T
    for is_frame_log in (False, True):
        try:
            corrected_s, _ = correct_times(time_s, keys, block_size=4, is_frame_log=is_frame_log)
            is_valid = np.isfinite(corrected_s).all()
        except canfuse.InputError as error:
            is_valid = "unit" in [control.name for control in list_controls(error.hint)]
        assert is_valid


def test_missing_minus_signs_are_restored():
    time_s = np.arange(-3.3, 5, 0.25)
    np.testing.assert_allclose(correct_times(np.abs(time_s))[0], time_s)


def test_stale_first_frames_do_not_set_the_clock():
    time_s, keys = simulate_bus(0, 5)
    corrected_s, _ = correct_times([900, *time_s], [0, *keys])
    np.testing.assert_allclose(corrected_s[1:], time_s, atol=1e-9)


def test_result_is_independent_of_chunk_size(monkeypatch):
    time_s, keys = simulate_bus(1, 70)
    time_s, keys = np.tile(time_s % 65.536, 2), np.tile(keys, 2)
    expected_s, _ = correct_times(time_s, keys, block_size=len(keys))
    monkeypatch.setattr(timestamps_module, "CHUNK_ROW_COUNT", 50)
    np.testing.assert_array_equal(correct_times(time_s, keys, block_size=31)[0], expected_s)
    assert np.ptp(expected_s) == pytest.approx(140, abs=0.05)


def test_options_override_the_evidence():
    assert correct_times([0, 2, 4, 0, 2, 4], option="sorted")[0].tolist() == [0, 2, 4, 0, 2, 4]
    assert correct_times([6, 8, 10, 0, 2, 4], option="appended")[0].tolist() == [*range(6, 18, 2)]
    assert correct_times([1, 1, 1], option="delta")[0].tolist() == [1, 2, 3]
    with pytest.raises(canfuse.InputError, match=r"'soon' in .* does not describe timestamps"):
        correct_times([0, 1], option="soon")


@pytest.mark.parametrize(
    ("start", "time_format", "change_s"),
    [
        ("2023-11-05 01:59:50", "%Y-%m-%d %H:%M:%S", -3600),
        ("2023-03-26 01:59:50", "%Y-%m-%d %H:%M:%S", 3600),
        ("2023-06-01 12:59:50", "%Y-%m-%d %I:%M:%S", 0),
        ("2023-06-01 23:59:50", "%Y-%m-%d %I:%M:%S", 0),
        ("2023-06-01 12:59:50", "%I:%M:%S", 0),
        ("2023-06-01 23:59:50", "%H:%M:%S", 0),
        ("2023-06-01 23:59:50", "%H%M%S.00", 0),
        ("2023-06-01 10:59:50", "%M:%S.0", 0),
    ],
)
def test_wall_clocks_continue(tmp_path, start, time_format, change_s):
    times = (
        datetime.fromisoformat(start) + timedelta(seconds=n + change_s * (n >= 10))
        for n in range(20)
    )
    columns, _ = read_columns(tmp_path, "Time,v", [f"{time:{time_format}},1" for time in times])
    assert np.diff(columns["v"].time_s).tolist() == [1] * 19


def test_table_laps_are_concatenated(tmp_path):
    rows = [f"{n / 4},{lap}" for lap, count in enumerate((40, 37, 45)) for n in range(count)]
    columns, warnings = read_columns(tmp_path, "Time (s),Lap", rows)
    assert columns["Lap"].time_s.tolist() == [n / 4 for n in range(122)]
    assert "line 42" in warnings[0]


@pytest.mark.parametrize(
    ("header", "templates"),
    [
        ("Time (s),a,b", ("{},1,", "{},,2")),
        ("Time (s),Signal,Value", ("{},a,1", "{},b,2")),
        ("Time (s),Größe,Wert", ("{},a,1", "{},b,2")),
        ("SECONDS,PID,VALUE,UNITS", ("{},a,1,V", "{},b,2,V")),
    ],
)
def test_a_block_for_each_signal_is_no_restart(tmp_path, header, templates):
    rows = [template.format(n / 2) for template in templates for n in range(30)]
    columns, warnings = read_columns(tmp_path, header, rows)
    assert {column.time_s.max() for column in columns.values()} == {14.5}
    assert not warnings


@pytest.mark.parametrize(
    "lines",
    [
        ["Time (s),trip_id,v", "{},7,1", "", "{},8,1"],
        ["Time (s),v", "{},1", "Time (s),w,v", "{},2,1"],
    ],
)
def test_a_run_with_another_id_or_more_columns_is_a_restart(tmp_path, lines):
    header, first, between, second = lines
    rows = [*map(first.format, range(20)), between, *map(second.format, range(20))]
    assert read_columns(tmp_path, header, rows)[0]["v"].time_s.tolist() == [*range(40)]


def test_rows_written_twice_are_no_restart(tmp_path):
    rows = [f"{n / 2},{n}" for n in (*range(30), *range(20, 50))]
    columns, _ = read_columns(tmp_path, "Time (s),v", rows)
    np.testing.assert_array_equal(columns["v"].time_s, columns["v"].values / 2)


def test_reversed_table_keeps_its_timestamps(tmp_path):
    rows = [f"{UNIX_S + n},{n}" for n in range(20, 0, -1)]
    columns, warnings = read_columns(tmp_path, "timestamp,v", rows)
    np.testing.assert_array_equal(columns["v"].time_s, UNIX_S + columns["v"].values)
    assert not warnings


@pytest.mark.parametrize("format_first", [lambda n: 0, lambda n: n % 10 / 2, lambda n: 9 - n % 3])
def test_the_column_that_behaves_like_a_clock_is_used(tmp_path, format_first):
    rows = [f"{format_first(n)},{UNIX_S + n / 2},{n}" for n in range(30)]
    columns, _ = read_columns(tmp_path, "time_gap,timestamp,v", rows)
    np.testing.assert_array_equal(columns["v"].time_s, UNIX_S + np.arange(30) / 2)


def test_whole_second_timestamps_are_interpolated(tmp_path):
    rows = [f"10:00:{n // 5:02},{n}" for n in range(3, 52)]
    columns, warnings = read_columns(tmp_path, "Time,v", rows)
    np.testing.assert_allclose(columns["v"].time_s, 36_000 + columns["v"].values / 5, rtol=1e-12)
    assert "estimates" in warnings[0]


def test_interpolated_times_of_a_real_log_are_near_its_original():
    original_s = import_frame_times_s("a", get_shared_path("logs/savvycan/GVRET_Log.csv"))
    estimated_s = import_frame_times_s(
        "b", get_shared_path("logs/savvycan/GVRET_Log_as_candump.log")
    )
    assert np.abs(estimated_s - original_s).max() < 0.1


def test_timestamps_without_resolution_need_a_rate(tmp_path):
    rows = [f"1.7000{n // 30}E+12,{n}" for n in range(50)]
    with pytest.raises(canfuse.InputError, match="line 2 ") as caught:
        read_columns(tmp_path, "timestamp,v", rows)
    assert Option("unit", "timestamp=10Hz") in caught.value.hint.parts
    columns, _ = read_columns(tmp_path, "timestamp,v", rows, timestamp="4 Hz")
    assert np.diff(columns["v"].time_s).tolist() == [0.25] * 49


def test_a_counter_is_seconds_only_if_the_speed_shows_it(tmp_path):
    columns, _ = read_columns(tmp_path, "Time,Speed", [f"{n},{n % 90}" for n in range(300)])
    assert columns["Speed"].time_s[-1] == 299
    rows = [f"{n},{n / 200}" for n in range(300)]
    with pytest.raises(canfuse.InputError) as caught:
        read_columns(tmp_path, "Time,Speed", rows)
    assert Option("unit", "Time=ms") in caught.value.hint.parts
    assert read_columns(tmp_path, "Time,Speed", rows, time="ms")[0]["Speed"].time_s[-1] == 0.299


@pytest.mark.parametrize(
    ("timestamps", "value"),
    [
        (range(0, 4000, 20), "ms"),
        ([n / 50 for n in range(200)], "s"),
        (range(9_000_000, 5_000_000, -20_000), "negated"),
        ([0] * 200, "50Hz"),
    ],
)
def test_implausible_frame_log_requires_a_unit_option(tmp_path, timestamps, value):
    path = write_savvycan(tmp_path / "frames.csv", timestamps)
    with pytest.raises(canfuse.InputError, match="line 2") as caught:
        canfuse.import_files("d", [path])
    option = list_controls(caught.value)[0]
    assert (option.name, option.value.partition("=")[0]) == ("unit", "Time Stamp")
    time_s = import_frame_times_s("d", path, units={"Time Stamp": value})
    np.testing.assert_allclose(np.diff(time_s), 0.02)


def test_restart_is_detected_across_blocks(tmp_path, monkeypatch):
    path = tmp_path / "restart.log"
    path.write_text("".join(f"({n % 70 / 10:.6f}) can0 1A{n % 3}#00\n" for n in range(150)))
    iter_blocks = LogSource.iter_blocks
    monkeypatch.setattr(
        LogSource, "iter_blocks", lambda self, size_bytes=230: iter_blocks(self, size_bytes)
    )
    np.testing.assert_allclose(import_frame_times_s("d", path), np.arange(150) / 10)


def test_tracks_in_blocks_keep_their_times_and_restarts_do_not(tmp_path):
    log = tmp_path / "log.csv"
    log.write_text("time_s,speed_mps\n0,1\n30,1\n")
    for name, ids, end_s in (("blocks", (1, 2), 4.5), ("restart", (1, 1), 9.5)):
        rows = (
            f"{n / 2},{track},{10 + index},0\n"
            for index, track in enumerate(ids)
            for n in range(10)
        )
        (path := tmp_path / f"{name}.csv").write_text("time_s,track_id,x_m,y_m\n" + "".join(rows))
        assert (
            canfuse.load_tracks(canfuse.import_files(name, [log, path]).drive).time_s[-1] == end_s
        )


def test_track_restart_with_new_ids_requires_an_order_option(tmp_path):
    (log := tmp_path / "log.csv").write_text("time_s,speed_mps\n0,1\n30,1\n")
    rows = (
        f"{n / 2},{track},{10 * track},0\n"
        for run_ids in ((1, 2), (3, 4))
        for n in range(10)
        for track in run_ids
    )
    (path := tmp_path / "tracks.csv").write_text("time_s,track_id,x_m,y_m\n" + "".join(rows))
    with pytest.raises(canfuse.InputError, match="line 22, with new track ids") as caught:
        canfuse.import_files("d", [log, path])
    assert Option("unit", "time_s=appended") in list_controls(caught.value)
    for order, end_s in (("appended", 9.5), ("sorted", 4.5)):
        drive = canfuse.import_files(order, [log, path], units={"time_s": order}).drive
        assert canfuse.load_tracks(drive).time_s[-1] == end_s


@pytest.mark.parametrize(
    ("content", "span_s"),
    [
        (b"(5.0) can0 1A0#00\n(7.0) can0 1A0#00\n(0.0) can0 1A0#00\n(1.0) can0 1A0#00\n", (0, 7)),
        (b"Time,v\n" + b"".join(b"%d,1\n" % n for n in range(200)), (0, 199)),
        (b"Time,v\n" + b"".join(b"%d.0,1\n" % n for n in (1057, 1058, 1059, 1100)), (1057, 1100)),
        (b"Time (s),T (\xb0C)\n" + b"3,1\n" * 9, (3, 3)),
        (b"Time,ID,D0,D1,D2,D3\n0.5,100,1,2,3,4\n1.5,100,1,2,3,4\n", (0.5, 1.5)),
    ],
)
def test_a_drive_of_an_earlier_release_keeps_its_times(tmp_path, content, span_s):
    (tmp_path / "old/raw").mkdir(parents=True)
    (tmp_path / "old/raw/log.txt").write_bytes(content)
    entry = {"file": "raw/log.txt", "format": "candump" if b"#" in content else "table"}
    (tmp_path / "old/drive.json").write_text(json.dumps({"format_version": 2, "logs": [entry]}))
    assert canfuse.open_drive(tmp_path / "old").span_s == span_s
