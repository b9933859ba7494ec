"""ELM327 monitoring on a modelled serial link, over TCP, and against an independent emulator."""

import importlib.util
import select
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import canfuse
from canfuse.cli.recording.commands import format_status_line
from canfuse.logs.frames import EXTENDED, format_id
from canfuse.recording.interfaces import elm327
from canfuse.recording.interfaces.elm_filters import TRIAL_DURATION_S, FilterSelector
from canfuse.recording.interfaces.elm_port import parse_frame
from tests.recording.elm_model import DEFAULT_BAUD, ElmModel
from tests.recording.rig import needs_pty, run_recorder, wait_until
from tests.support import get_shared_path, read_frames

pytestmark = [needs_pty, pytest.mark.skipif(sys.platform != "linux", reason="needs B500000")]

STEERING_ID, WHEEL_SPEED_ID, SPEED_ID = 0x025, 0x0AA, 0x0B4
DURATION_S = 4


@pytest.fixture(scope="module")
def rav4_frames():
    rows = [
        row
        for row in read_frames(get_shared_path("drives/rav4-highway/can.log"))[0]
        if row[1] == "can0"
    ]
    return [(row[0], row[2], row[4]) for row in rows if row[0] < rows[0][0] + DURATION_S]


def generate_frames(ids, duration_s=DURATION_S):
    return [(step / 80, can_id, bytes(8)) for step in range(80 * duration_s) for can_id in ids]


def record_model(model, suffix=""):
    with model, run_recorder(f"elm327:{model.path}{suffix}", vehicle="toyota") as run:
        wait_until(lambda: model.is_finished)
    return run


def test_steering_and_speed_have_priority_at_38400_baud(tmp_path, rav4_frames):
    model = ElmModel(tmp_path / "elm", rav4_frames)
    run = record_model(model)
    drive = canfuse.open_drive(run.directory)
    assert len(drive.signal("steering_deg")) > 45 * DURATION_S
    assert len(drive.signal("speed_mps")) > 20 * DURATION_S
    assert drive.signal("speed_mps").time_s[-1] > drive.span_s[1] - 0.5
    assert {frame[1::2] for frame in run.read_frames()} <= {frame[1:] for frame in rav4_frames}
    assert (run.result.dropped, run.result.overflows) == (0, model.overflow_count)
    assert "overflows" in format_status_line(run.status)
    warnings = " ".join(canfuse.drive_info(run.directory).warnings)
    assert f"had {model.overflow_count} buffer overflow(s)" in warnings


@pytest.mark.parametrize(
    "is_stn, max_baud, expected_command",
    [(False, 500_000, "ATBRD08"), (False, 115_200, "ATBRD23"), (True, 500_000, "STBR500000")],
)
def test_raised_baud_rate_loses_no_steering(
    tmp_path, rav4_frames, is_stn, max_baud, expected_command
):
    frames = [frame for frame in rav4_frames if frame[0] < rav4_frames[0][0] + 1.5]
    model = ElmModel(tmp_path / "elm", frames, is_stn=is_stn, max_baud=max_baud)
    with model:
        with run_recorder(f"elm327:{model.path}", vehicle="toyota") as run:
            wait_until(lambda: model.is_finished)
        wait_until(lambda: model.baud == DEFAULT_BAUD)
    assert [command for command in model.commands if "BR" in command][-1] == expected_command
    for can_id in (STEERING_ID, WHEEL_SPEED_ID):
        expected = [frame[2] for frame in frames if frame[1] == can_id]
        assert [frame[3] for frame in run.read_frames() if frame[1] == can_id] == expected
    assert run.result.overflows == 0


def test_explicit_baud_rate_is_not_raised(tmp_path):
    model = ElmModel(tmp_path / "elm", generate_frames([STEERING_ID], 1), max_baud=500_000)
    assert record_model(model, "@38400").result.can_frames == 80
    assert not any("BR" in command for command in model.commands)


def test_filter_passes_the_only_speed_message(tmp_path):
    model = ElmModel(tmp_path / "elm", generate_frames([0x024, STEERING_ID, WHEEL_SPEED_ID]))
    speed = canfuse.open_drive(record_model(model).directory).signal("speed_mps")
    assert speed.time_s[-1] - speed.time_s[0] > DURATION_S - 1


def test_baud_rate_is_redetected_after_a_chip_reset(tmp_path, monkeypatch):
    monkeypatch.setattr(elm327, "_IDLE_TIMEOUT_S", 0.5)
    model = ElmModel(tmp_path / "elm", generate_frames([STEERING_ID], 40), max_baud=500_000)
    with model, run_recorder(f"elm327:{model.path}") as run:
        run.wait_for_frames(1)
        model.reset()
        wait_until(lambda: any(gap.end_s for gap in run.read_gaps()))
    assert model.commands.count("ATBRD08") == 2


def test_traffic_before_the_ignition_does_not_select_the_filter():
    selector = FilterSelector(frozenset({1, 2, 3}), [[frozenset({1})]], try_all_ids=True)
    for time_s in range(5):
        frames = [(time_s, "can0", 3, 0, b"")]
        assert selector.update(frames, time_s * TRIAL_DURATION_S, has_overflowed=False) == frames
    selector.update([], 5 * TRIAL_DURATION_S, has_overflowed=True)
    assert selector.ids == {1}


@given(st.integers(0, 0x1FFFFFFF), st.booleans(), st.binary(max_size=8))
def test_compact_line_is_parsed_only_when_complete(index, is_extended, data):
    can_id = index | EXTENDED if is_extended else index & 0x7FF
    line = f"{format_id(can_id)}{len(data)}{data.hex().upper()}"
    options = {"has_length": True, "is_extended": is_extended}
    assert parse_frame(line, **options) == (can_id, 0, data)
    assert not any(parse_frame(line[:end], **options) for end in range(len(line)))


@contextmanager
def serve_on_loopback(model):
    """Bridge one TCP connection to the model's serial port, as a Wi-Fi module does."""
    import serial

    def forward_bytes():
        with server.accept()[0] as client:
            while True:
                readable = select.select([client, port], [], [])[0]
                if port in readable:
                    client.sendall(port.read(4096))
                if client in readable:
                    if not (data := client.recv(4096)):
                        return
                    port.write(data)

    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        serial.Serial(str(model.path), DEFAULT_BAUD, timeout=0) as port,
    ):
        thread = threading.Thread(target=forward_bytes, daemon=True)
        thread.start()
        yield f"socket://127.0.0.1:{server.getsockname()[1]}"
        thread.join()


def test_wifi_adapter_is_recorded(tmp_path):
    frames = generate_frames([STEERING_ID, SPEED_ID], 1)
    with (
        ElmModel(tmp_path / "elm", frames, max_baud=500_000) as model,
        serve_on_loopback(model) as url,
        run_recorder(f"elm327:{url}", vehicle="toyota") as run,
    ):
        run.wait_for_frames(len(frames))
    assert [frame[1::2] for frame in run.read_frames()] == [frame[1:] for frame in frames]
    assert not any("BR" in command for command in model.commands)


@pytest.fixture
def emulator_port(tmp_path):
    """The pty of an ELM327-emulator process, which opens no socket without `net_port`."""
    if not importlib.util.find_spec("elm"):
        pytest.skip("ELM327-emulator is not installed")
    script = (
        "import sys, elm; emulator = elm.Elm(batch_mode=True); emulator.set_sorted_obd_msg('car');"
        "print(emulator.get_pty(), flush=True); emulator.__enter__(); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, **pipes) as process:
        try:
            yield Path(process.stdout.readline().strip())
        finally:
            process.kill()


def test_emulator_is_monitored_and_then_polled(emulator_port):
    with run_recorder(f"elm327:{emulator_port}", vehicle="toyota") as run:
        wait_until(lambda: run.status.dropped)  # Its ATMA prints a fixed, corrupt burst.
    with run_recorder(f"elm327:{emulator_port}", obd=True) as run:
        wait_until(lambda: {"speed_mps", "engine_rpm"} <= run.status.signals.keys())
    drive = canfuse.open_drive(run.directory)
    replies = [data for _, _, _, data in run.read_frames() if data[1:3] == b"\x41\x0d"]
    assert set((drive.signal("speed_mps").values * 3.6).round()) <= {data[3] for data in replies}
    assert len(drive.signal("speed_mps")) > 0
