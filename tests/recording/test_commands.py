import json
import os
import re
import shlex
import signal
import subprocess
import sys
import tomllib
from importlib import metadata

import can
import pytest

import canfuse
from canfuse.recording.recorder import Recorder
from canfuse.recording.remote import Recording, running_recordings, start_recording
from canfuse.recording.settings import RecordSettings
from tests.recording.rig import make_video, read_logged_frames, run_recorder, wait_until
from tests.support import ROOT, get_shared_path, read_frames, read_stored_files, run_canfuse


def test_replay_is_exact_and_overwrites_no_drive(tmp_path, home):
    log = tmp_path / "short.log"
    lines = get_shared_path("drives/rav4-highway/can.log").read_text().splitlines(keepends=True)
    log.write_text("".join(lines[:2000]))
    arguments = ("record", "trip", "--can", f"replay:{log}", "--vehicle", "toyota", "--json")
    result = json.loads(run_canfuse(*arguments).stdout)
    assert (result["can_frames"], result["dropped"], result["warnings"]) == (2000, 0, [])
    directory = home / "recordings" / "trip"
    recorded, original = (
        read_logged_frames(directory),
        sorted(read_frames(log)[0], key=lambda row: row[0]),
    )
    assert sorted(row[1:] for row in recorded) == sorted(row[1:] for row in original)
    shift_s = recorded[0][0] - original[0][0]
    assert [row[0] - shift_s for row in recorded] == pytest.approx(
        [r[0] for r in original], abs=3e-6
    )

    before, repeated = read_stored_files(directory), run_canfuse(*arguments)
    assert (repeated.returncode, read_stored_files(directory)) == (2, before)
    assert "already exists" in repeated.stderr
    drive = canfuse.import_files("trip", [make_video(tmp_path / "dashcam.mp4")]).drive
    assert len(drive.clips) == 1
    assert "steering_deg" in drive.signal_names


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"can": ()}, "can=sim"),
        ({"can": ("can0",)}, "INTERFACE:CHANNEL"),
        ({"can": ("slcan",)}, "names no channel"),
        ({"can": ("sim:x",)}, "not a seed"),
        ({"can": ("sim", "virtual:0")}, "only `can`"),
        ({"can": ("sim",), "obd": True}, "Leave out `obd`"),
        ({"can": (f"replay:{__file__}",)}, "no CAN frames"),
        ({"can": ("elm327:port",), "bitrates": (125_000,)}, "500000 or 250000"),
        ({"can": ("pcan:PCAN_USBBUS1",), "bitrates": (499_000,)}, "no bit rate"),
        ({"can": ("gs_usb:0",), "data_bitrates": (2_000_000,)}, "no CAN FD"),
        ({"bitrates": (500,)}, "bits a second"),
        ({"bitrates": (500_000, 250_000)}, "once for each"),
        ({"seconds": float("nan")}, "above 0"),
        ({"vehicle": "nonesuch"}, "no vehicle"),
        ({"dbcs": ("nonesuch.dbc",)}, "does not exist"),
        ({"dbcs": (f"can1={ROOT}/dbc/toyota.dbc",)}, "this recording has can0"),
        ({"camera": "sim"}, "Add `can=sim`"),
        ({"camera": __file__}, "cannot be read as video"),
        ({"camera": "file:///dev/zero"}, "not a camera's URL"),
        ({"camera": "0", "camera_mode": "big"}, "1280x720@30"),
    ],
)
def test_invalid_settings_raise_before_any_output(settings, message, home):
    with pytest.raises(canfuse.InputError, match=message):
        Recorder(RecordSettings(**{"can": ("virtual:0",), **settings}))
    assert not home.exists()


def test_bus_specific_dbc_decodes_only_its_bus():
    wheels = can.Message(arbitration_id=0xAA, is_extended_id=False, data=bytes.fromhex("1A6F" * 4))
    settings = {"dbcs": (f"can1={ROOT}/dbc/toyota.dbc",), "bitrates": (None, 250_000)}
    with (
        can.Bus("a", "virtual") as first,
        can.Bus("b", "virtual") as second,
        run_recorder("virtual:a", "virtual:b", **settings) as run,
    ):
        first.send(wheels)
        second.send(wheels)
        client = Recording(run.directory)
        frames = wait_until(
            lambda: (s := client.status()) and any(f.message for f in s.frames) and s.frames
        )
    assert {frame.bus: frame.message for frame in frames} == {"can0": "", "can1": "WHEEL_SPEEDS"}
    assert [dbc.bus for dbc in canfuse.open_drive(run.directory).manifest.dbcs] == ["can1"]


def test_default_drive_names_are_unique(monkeypatch):
    monkeypatch.setattr("time.strftime", lambda *_: "1970-01-01_00-00-09")
    with run_recorder("virtual:0") as first, run_recorder("virtual:0") as second:
        assert first.directory != second.directory


def test_detached_recorder_outlives_its_client_and_serves_another():
    with pytest.raises(canfuse.InputError, match="not a seed"):
        start_recording(RecordSettings(can=("sim:x",)))
    client_script = (
        "import os; from canfuse.recording.remote import *;"
        "start_recording(RecordSettings(can=('sim',), camera='sim', seconds=60)); os._exit(9)"
    )
    assert subprocess.run([sys.executable, "-c", client_script], check=False).returncode == 9
    (live,) = running_recordings()
    try:
        status = wait_until(lambda: (s := live.status()) and "steering_deg" in s.history and s)
        preview = wait_until(live.picture)
        live.mark("pothole")
        wait_until(lambda: live.status().markers)
        assert live.ending() is None
    finally:
        assert live.stop()
    assert preview.rgb.shape == (360, 640, 3)
    wheels = next(frame for frame in status.frames if frame.message == "SIM_WHEELS")
    assert wheels.values["FRONT_LEFT"].endswith("km/h")
    assert (live.status(), live.ending(), running_recordings()) == (None, "It was stopped.", [])
    drive, info = canfuse.open_drive(live.folder), canfuse.drive_info(live.folder)
    speed = drive.signal("speed_mps", status.time_s - 1.5, status.time_s).values
    assert speed.min() - 0.01 <= status.signals["speed_mps"] <= speed.max() + 0.01
    assert [marker.text for marker in info.markers] == ["pothole"]
    assert status.time_s <= info.markers[0].time_s <= drive.span_s[1] + 0.1
    assert not (live.folder / "live").exists()
    with pytest.raises(canfuse.InputError, match="no longer"):
        live.mark()


@pytest.mark.skipif(os.name != "posix", reason="it needs SIGTERM")
def test_recorder_only_install_runs_the_documented_service(home, tmp_path):
    requirements = [
        line
        for line in (ROOT / "requirements-recorder.txt").read_text().splitlines()
        if not line.startswith("#")
    ]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(requirements) < set(project["dependencies"])
    installed = {"canfuse"}
    while requirements:
        name = re.match(r"[\w.-]+", requirements.pop())[0]
        for distribution in metadata.distributions(name=name):
            if distribution.name not in installed:
                installed.add(distribution.name)
                requirements += [
                    requirement
                    for requirement in distribution.requires or ()
                    if "extra" not in requirement
                ]
    owners = metadata.packages_distributions()
    absent = [module for module, names in owners.items() if not installed.intersection(names)]
    assert {"torch", "PySide6", "cv2", "scipy"} <= set(absent)
    hidden = f"import sys; sys.modules |= dict.fromkeys({absent}); import canfuse.__main__"
    program = [sys.executable, "-c", hidden]

    unit = re.search(r"ExecStart=\S+ (.*)", (ROOT / "docs/recording.md").read_text())[1]
    video = make_video(tmp_path / "raw.nut", "-c:v", "rawvideo", seconds=20)
    unit = re.sub(r"socketcan:\S+", "sim", re.sub(r"/dev/\S+", str(video), unit))
    command = [*program, *shlex.split(unit), "--seconds", "30"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as service:
        line = next(line for line in service.stderr if "frames/s" in line)
        service.send_signal(signal.SIGTERM)
        assert service.wait() == 0
    assert re.search(r"\d+ frames/s  \d+ fps  \d+ dropped  \d+ km/h  steering .* disk", line)
    (directory,) = home.glob("recordings/*")
    info, devices = (
        json.loads(subprocess.check_output([*program, *arguments, "--json"]))
        for arguments in (("info", directory), ("devices",))
    )
    assert min(info["can_frames"], info["video_frames"]) > 0
    assert not any("cut off" in text for text in info["warnings"])
    assert devices["interfaces"][-1]["source"] == "sim"
