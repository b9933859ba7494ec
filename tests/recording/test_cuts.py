import json
import shutil
import subprocess
import sys

import pytest

import canfuse
from canfuse.logs.frames import format_candump_line
from tests.recording.rig import make_video, read_logged_frames
from tests.support import ROOT

KILL_COUNT = 16


def copy_synced_content(directory, copy):
    """Simulate a power cut: copy each file up to its size at its last fsync."""
    lines = directory.with_suffix(".synced").read_text().splitlines()
    synced_bytes = dict(map(int, line.split()) for line in lines)
    for path in directory.rglob("*"):
        if path.is_file():
            target = copy / path.relative_to(directory)
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(path.read_bytes()[: synced_bytes.get(path.stat().st_ino, 0)])
    return copy


@pytest.mark.skipif(sys.platform != "linux", reason="the recorders are forked")
def test_kill_or_power_cut_loses_up_to_one_second(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # A killed replay leaves its temporary files.
    log = tmp_path / "car.log"
    log.write_text(
        "".join(format_candump_line(n / 100, "can0", 1, 0, n.to_bytes(8)) for n in range(1000))
    )
    cameras = [
        make_video(tmp_path / "compressed.mp4", "-g", 40, "-bf", 0, seconds=20),
        make_video(tmp_path / "raw.nut", "-c:v", "rawvideo", "-s", "64x48", seconds=20),
    ]
    command = [
        sys.executable,
        "-m",
        "tests.recording.killed",
        tmp_path,
        str(KILL_COUNT),
        log,
        *cameras,
    ]
    spans_s = json.loads(subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE).stdout)
    assert len(spans_s) == KILL_COUNT
    clip_count = 0
    for name, (start_s, end_s) in spans_s.items():
        synced_copy = copy_synced_content(tmp_path / name, tmp_path / f"{name}-cut")
        for directory in (synced_copy, tmp_path / name):
            drive, frames = canfuse.open_drive(directory), read_logged_frames(directory)
            assert drive.catalog.can_frames == len(frames)
            assert [int.from_bytes(frame[4]) for frame in frames] == list(range(len(frames)))
            assert end_s - (frames[-1][0] if frames else start_s) <= 1
            assert end_s - max(drive.timeline.time_s, default=start_s) <= 1
            for clip in drive.clips:
                with clip.open() as reader:
                    assert reader.read(len(clip.index) - 1).frame.pts == clip.index.pts[-1]
                clip_count += 1
        shutil.rmtree(synced_copy)
    assert clip_count > KILL_COUNT
