"""Corrupt input: a short fuzzer run, and a regression test for each defect of longer runs."""

import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import canfuse
from canfuse.bus.obd import ObdReplyDecoder
from canfuse.drive.video.chunks import split_into_chunks
from canfuse.logs.frames import MessageKey
from canfuse.logs.source import LogSource
from canfuse.logs.tables.grid import MAX_TABLE_BYTES
from canfuse.logs.tables.reader import read_table
from canfuse.recording.interfaces.elm_port import parse_frame
from canfuse.signals.match import SignalMatcher
from tests.robust.samples import DBC, LOG, SPEEDS
from tests.support import ROOT, build_frames, run_ffmpeg, write_table


def import_text(tmp_path, text, **options):
    (tmp_path / "log").write_text(text)
    return canfuse.import_files("d", [tmp_path / "log"], **options).drive


@pytest.mark.skipif(sys.platform != "linux", reason="the resource limits need Linux")
def test_fuzzed_files_import_or_raise_input_error():
    command = [sys.executable, "-m", "tests.robust.fuzz", "2"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.parametrize("corrupt_time", ["1e308", "-1e308", "0", "171481773.1", "9714817731.1"])
def test_corrupt_frame_time_does_not_extend_the_drive(tmp_path, corrupt_time):
    drive = import_text(
        tmp_path, LOG.replace("1714817731.100000", corrupt_time, 1), vehicle="toyota"
    )
    assert drive.span_s == (1714817730.0, 1714817732.3)
    assert any("1 frame(s) with a time" in warning for warning in drive.catalog.warnings)


@pytest.mark.parametrize("corrupt_time", ["1e308", "999999999"])
def test_corrupt_row_time_does_not_extend_the_drive(tmp_path, corrupt_time):
    drive = import_text(tmp_path, SPEEDS.replace("\n1.1,", f"\n{corrupt_time},"))
    assert drive.span_s == (0, 2.3)
    assert "line 13" in drive.catalog.warnings[0]


def test_column_named_like_a_pattern_is_exported(tmp_path):
    drive = import_text(tmp_path, "time_s,^a$\n0,1\n1,2\n")
    assert canfuse.export_drive(drive, tmp_path / "o.csv", rate="raw").count == 2


def test_unsorted_rows_of_several_days_are_all_read(tmp_path):
    time_s = np.tile([0.0, 2e5], 30) + np.arange(60)
    log = write_table(tmp_path / "t.csv", time_s=time_s, speed_mps=np.arange(60))
    assert len(canfuse.import_files("d", [log]).drive.signal("speed_mps")) == 60


def test_clock_jump_needs_no_memory_for_the_gap(tmp_path):
    time_s = np.append(np.arange(0, 30, 0.1), 1.7e9 + np.arange(0, 30, 0.1))
    speed_mps = np.append(np.zeros(300), np.abs(np.arange(300) - 99) ** 1.5 / 100 + 1)
    log = write_table(tmp_path / "t.csv", time_s=time_s, speed_mps=speed_mps)
    drive = canfuse.import_files("d", [log]).drive
    assert "its clock may have been set" in drive.catalog.warnings[0]
    assert [label.tag for label in canfuse.suggest_labels(drive)] == ["stopped"]
    canfuse.add_label(drive, "wet", 1, 2)
    assert canfuse.export_drive(drive, tmp_path / "o.mf4", end_s=9.95).count == 100
    excerpt = canfuse.Signal("", np.arange(150) / 10, speed_mps[350:500])
    assert SignalMatcher(drive.signal("speed_mps")).find_offset_s(excerpt) == pytest.approx(
        1.7e9 + 5, abs=0.03
    )


def test_dbc_for_a_bus_without_frames_warns(tmp_path):
    (dbc := tmp_path / "car.dbc").write_text(DBC)
    drive = import_text(tmp_path, LOG, dbcs=[f"can0={dbc}", f"can7={dbc}"])
    assert "WHEELS.SPEED" in drive.signal_names
    assert any("'can7', which has no frames" in warning for warning in drive.catalog.warnings)


@pytest.mark.parametrize("buses", [["can1"], ["cna0"], ["can0", "cna0"]])
def test_dbc_for_a_mistyped_bus_raises(tmp_path, buses):
    (dbc := tmp_path / "car.dbc").write_text(DBC)
    with pytest.raises(
        canfuse.InputError, match=f"'{buses[-1]}', which has no frames, but .* can0"
    ):
        import_text(tmp_path, LOG, dbcs=[f"{bus}={dbc}" for bus in buses])


def test_clip_truncated_in_a_keyframe_is_usable(tmp_path):
    full_path = tmp_path / "whole.avi"
    run_ffmpeg("-f", "lavfi", "-i", "testsrc=d=2:r=10:s=64x48", "-c:v", "mjpeg", full_path)
    content = full_path.read_bytes()
    (tmp_path / "cut.avi").write_bytes(content[: content.rfind(b"\xff\xd9") - 50])
    (clip,) = canfuse.import_files("d", [tmp_path / "cut.avi"]).drive.clips
    assert [(chunk.start_index, chunk.end_index) for chunk in split_into_chunks(clip)] == [(0, 19)]


def test_signal_on_too_many_multiplexer_values_is_skipped(tmp_path):
    (dbc := tmp_path / "car.dbc").write_text(DBC.replace("3-4;", "3-4294967295;"))
    drive = import_text(tmp_path, LOG, dbcs=[dbc])
    assert "WHEELS.SPEED" in drive.signal_names
    assert any("over 65,536 multiplexer values" in warning for warning in drive.catalog.warnings)


def test_profile_with_an_oversized_integer_raises(tmp_path):
    (profile := tmp_path / "car.toml").write_text(f"bitrate = {'9' * 5000}")
    with pytest.raises(canfuse.InputError, match="not a valid vehicle profile"):
        import_text(tmp_path, LOG, vehicle=profile)


def test_oversized_table_raises_before_it_is_read(tmp_path):
    with (tmp_path / "t.csv").open("w") as file:
        file.write(SPEEDS + "3,1,1\n" * 50_000)
        file.truncate(MAX_TABLE_BYTES + 1)
    progress_values = []
    progress = canfuse.Progress(lambda _, done, __: progress_values.append(done))
    progress.start_stage("Reading", MAX_TABLE_BYTES)
    with pytest.raises(canfuse.InputError, match="at most 64 GB"):
        read_table(LogSource(tmp_path / "t.csv", progress), {})
    assert max(progress_values) < MAX_TABLE_BYTES / 100


@given(st.from_regex(r"[0-9A-F]{2,3}( [0-9A-FR?]{1,3}){0,12}", fullmatch=True), st.booleans())
def test_parse_frame_returns_a_complete_frame_or_none(line, has_length):
    frame = parse_frame(line, has_length=has_length)
    assert frame is None or (len(frame[2]) <= 8 and line.endswith(frame[2].hex(" ").upper()))


@given(st.lists(st.lists(st.sampled_from(b"\0\3\x0c\x0d\x10\x21\x22\x41\xff"), max_size=12)))
def test_reassembler_returns_only_complete_replies(payloads):
    frames = build_frames([b"\3\x41\x0d\x20", *map(bytes, payloads)])
    replies = ObdReplyDecoder().reassemble_frames(
        MessageKey("can0", 0x7E8), frames, np.arange(len(frames))
    )
    assert bytes(replies.data[0, :4]) == b"\3\x41\x0d\x20"
    assert (replies.data[:, 1] == 0x41).all()
