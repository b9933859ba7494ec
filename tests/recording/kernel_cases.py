"""Tests that need vcan0, with can-utils as the other party. test_kernel.py runs them."""

import os
import shutil
import socket
import struct
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import can
import numpy as np
import pytest

import canfuse
from canfuse.logs.frames import format_candump_line
from canfuse.recording.devices import list_devices
from canfuse.recording.interfaces import socketcan
from tests.recording.rig import (
    MockEcus,
    PtyDevice,
    make_video,
    read_logged_frames,
    run_recorder,
    wait_until,
)
from tests.support import get_shared_path, read_frames

BUS = "socketcan:vcan0"
# These set the clock, change links or mount disks, which must never be done to the host.
in_guest = pytest.mark.skipif(
    "User Mode Linux" not in Path("/proc/cpuinfo").read_text(), reason="this is the host's kernel"
)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("CANFUSE_HOME", str(tmp_path / "home"))


@pytest.fixture(scope="module")
def camera(tmp_path_factory):
    path = tmp_path_factory.mktemp("camera") / "camera.avi"
    return str(make_video(path, "-c:v", "mjpeg", "-s", "64x48", seconds=60))


def run_shell(command):
    subprocess.run(command, shell=True, check=True)


@contextmanager
def run_candump(path):
    """Log all buses to `path` with candump, as an independent reference."""
    listeners = Path("/proc/net/can/rcvlist_all")
    before = listeners.read_text()
    with path.open("w") as file:
        reference = subprocess.Popen(["candump", "-L", "-r", "16000000", "any"], stdout=file)
    try:
        wait_until(lambda: listeners.read_text() != before)
        yield
    finally:
        reference.terminate()
        reference.wait()


def test_real_drive_is_recorded_exactly_without_transmitting(tmp_path):
    rows = read_frames(get_shared_path("drives/rav4-highway/can.log"))[0][:10_000]
    buses = {bus: f"v{bus}" for bus in ("can0", "can1") if Path(f"/sys/class/net/v{bus}").exists()}
    rows = [(row[0], buses[row[1]], *row[2:]) for row in rows if row[1] in buses]
    fast_log, reference_log = tmp_path / "fast.log", tmp_path / "seen.log"
    fast_log.write_text(
        "".join(format_candump_line(1 + (r[0] - rows[0][0]) / 10, *r[1:]) for r in rows)
    )
    with run_candump(reference_log):
        with run_recorder(*(f"socketcan:{bus}" for bus in buses.values())) as run:
            run_shell(f"canplayer -I {fast_log}")
            run.wait_for_frames(len(rows))
        wait_until(lambda: reference_log.read_text().count("\n") >= len(rows))
    recorded, reference = read_logged_frames(run.directory), read_frames(reference_log)[0]
    assert [row[1:] for row in reference] == [row[1:] for row in rows]
    for bus in buses.values():
        actual, expected = (
            [row for row in entry if row[1] == bus] for entry in (recorded, reference)
        )
        assert [row[1:] for row in actual] == [row[1:] for row in expected]
        assert max(abs(a[0] - b[0]) for a, b in zip(actual, expected, strict=True)) < 0.001
    assert run.result.dropped == 0
    steering_count = sum(row[1:3] == ("vcan0", 0x25) for row in rows)
    assert len(canfuse.open_drive(run.directory).signal("steering_deg")) == steering_count > 500


def test_frame_types_are_written_in_candump_format():
    frames = ["123#", "7FF#1122334455667788", "00000123#AB", "123#R", f"456##1{'CD' * 64}"]
    frames += [f"1FFFFFFF##0{'EF' * 12}", "20000004#0004000000000000"]
    with run_recorder(BUS) as run:
        run_shell(";".join(f"cansend vcan0 {frame}" for frame in frames))
        run.wait_for_frames(len(frames) - 1)
    lines = (run.directory / "raw/can.log").read_text().splitlines()
    assert [line.split()[2] for line in lines] == frames


def test_kernel_drops_are_counted(monkeypatch):
    monkeypatch.setattr(socketcan, "_QUEUE_BYTES", 4096)
    monkeypatch.setattr(socketcan, "_BATCH_DELAY_S", 0.3)
    with run_recorder(BUS) as run:
        run_shell("cangen vcan0 -g 0 -n 2000 -i")
        run.wait_for_warning("the kernel's queue was full")
    assert run.result.can_frames + run.result.dropped == 2000
    warnings = canfuse.drive_info(run.directory).warnings
    assert any(f"lost {run.result.dropped:,} frame(s)" in text for text in warnings)


def test_polling_sends_only_mode_01_requests():
    ecus = MockEcus()
    with socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW) as car:
        car.bind(("vcan0",))
        car.settimeout(30)
        with run_recorder(BUS, obd=True) as run:
            while ecus.requested_pids.count(0x5A) < 2:
                for ecu, data in ecus.build_replies(*struct.unpack("I4x8s", car.recv(16))):
                    car.send(struct.pack("IB3x8s", ecu, 8, data))
    ecus.assert_polled(canfuse.open_drive(run.directory))


@in_guest
def test_removed_link_is_reported_and_reconnects():
    run_shell("ip link add usb0 type vcan")
    with (
        pytest.raises(canfuse.InputError, match="ip link set usb0 up"),
        run_recorder("socketcan:usb0"),
    ):
        pass
    run_shell("ip link set usb0 up")
    with run_recorder("socketcan:usb0") as run:
        run_shell("cansend usb0 001#01; ip link del usb0")
        run.wait_for_warning("no SocketCAN link 'usb0'")
        run_shell("ip link add usb0 type vcan; ip link set usb0 up")
        wait_until(lambda: run_shell("cansend usb0 002#02") or run.status.buses[0].is_live)
    assert [frame[1] for frame in run.read_frames()[:2]] == [1, 2]
    assert run.read_gaps()[0].end_s == pytest.approx(
        read_logged_frames(run.directory)[1][0], abs=1e-5
    )


@in_guest
def test_hinted_commands_reconfigure_the_controller(tmp_path):
    """The kernel's slcan driver has a bit rate and a listen-only mode, which vcan lacks."""
    import fcntl
    import termios

    def run_hinted_command(message):
        run_shell(message.partition("Run: ")[2].replace("sudo ", ""))

    def get_error_message(cause, **settings):
        with pytest.raises(canfuse.InputError, match=cause) as error, run_recorder(bus, **settings):
            pass
        return str(error.value)

    run_shell("insmod /usr/lib/uml/modules/*/kernel/drivers/net/can/slcan/slcan.ko")
    run_shell("mkdir -p /dev/pts; mount -n -t devpts devpts /dev/pts")
    with PtyDevice(tmp_path / "slcan") as device, device.path.open("rb") as port:
        fcntl.ioctl(port, termios.TIOCSETD, struct.pack("i", 17))  # N_SLCAN
        bus = "socketcan:can0"
        run_hinted_command(get_error_message("is down"))
        run_hinted_command(get_error_message("500000 bit/s, not 250000", bitrates=(250_000,)))
        run_hinted_command(get_error_message("is listen-only", obd=True))
        with run_recorder(bus) as run:
            run_hinted_command(
                next(text for text in run.status.warnings if "not listen-only" in text)
            )
        listed = {entry.source: entry.description for entry in list_devices().interfaces}
    assert listed[bus] == "up, 250000 bit/s, listen-only"


@in_guest
def test_clock_steps_do_not_affect_timestamps(camera):
    with run_recorder(BUS, camera=camera) as run:
        sender = subprocess.Popen(["cangen", "vcan0", "-g", "5", "-n", "300"])
        for count, step_s in ((50, 86_400), (150, -2 * 86_400), (250, 86_400)):
            wait_until(lambda count=count: run.status.buses[0].frames >= count)
            time.clock_settime(time.CLOCK_REALTIME, time.time() + step_s)
        sender.wait()
        run.wait_for_frames(300)
    steps_s = np.diff([row[0] for row in read_logged_frames(run.directory)])
    assert len(steps_s) == 299
    assert 0.001 < steps_s.min() <= steps_s.max() < run.result.duration_s < 60
    assert np.diff(canfuse.open_drive(run.directory).timeline.time_s) == pytest.approx(
        0.05, abs=0.002
    )


@in_guest
def test_backward_clock_step_delays_neither_the_log_nor_the_stop(camera):
    with can.Bus("car", "virtual") as car, run_recorder("virtual:car", camera=camera) as run:
        time.clock_settime(time.CLOCK_REALTIME, time.time() - 86_400)
        for count in (1, 2):
            time.sleep(0.3)
            car.send(can.Message(arbitration_id=count))
            wait_until(lambda count=count: len(read_logged_frames(run.directory)) == count)
    time.clock_settime(time.CLOCK_REALTIME, time.time() + 86_400)
    assert run.result.duration_s < 60


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    run_shell(f"mount -n -t tmpfs -o size=20m tmpfs {disk}")
    return disk


def fill_disk(disk, *, free_bytes):
    with (disk / "filler").open("ab") as file:
        os.posix_fallocate(file.fileno(), file.tell(), shutil.disk_usage(disk).free - free_bytes)


@in_guest
def test_low_disk_space_stops_video_and_then_the_recording(camera, small_disk):
    with run_recorder(BUS, drive=str(small_disk / "drive"), camera=camera) as run:
        wait_until(lambda: run.status.disk_left_s)
        fill_disk(small_disk, free_bytes=1 << 20)
        run.wait_for_warning("Video stopped early")
        run_shell("cangen vcan0 -g 0 -n 500 -i")
        run.wait_for_frames(500)
        fill_disk(small_disk, free_bytes=300_000)
        wait_until(lambda: run.result)
    info = canfuse.drive_info(run.directory)
    assert (info.can_frames, info.video_frames) == (500, run.result.video_frames)
    assert "The recording ended early, since the disk was nearly full." in info.warnings
    with pytest.raises(canfuse.InputError, match="is full"):
        run_recorder(BUS, drive=str(small_disk / "next")).__enter__()


@in_guest
def test_full_disk_leaves_a_valid_drive(camera, small_disk):
    with run_recorder(BUS, drive=str(small_disk / "drive"), camera=camera) as run:
        run_shell("cangen vcan0 -g 0 -n 500 -i")
        wait_until(lambda: "mkv" in (run.directory / "drive.json").read_text())
        wait_until(lambda: (run.directory / "raw/can.log").read_text().count("\n") == 500)
        run_shell(f"cat /dev/zero >{small_disk}/filler; cangen vcan0 -g 0 -n 500 -i")
        wait_until(lambda: run.result)
    run_shell(f"cat /dev/zero >>{small_disk}/filler; true")
    assert any("ended early" in text for text in run.result.warnings)
    info = canfuse.drive_info(run.directory)
    assert info.can_frames >= 500
    assert info.video_frames > 0
