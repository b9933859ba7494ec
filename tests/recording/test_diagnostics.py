import json
import os
import signal
import socket
import subprocess
import sys

import pytest
import typer
from hypothesis import given
from hypothesis import strategies as st

import canfuse
from canfuse.cli.main import app
from canfuse.recording.diagnostics import DIAGNOSTIC_LOG_FILE, redact_text
from tests.recording.rig import wait_until
from tests.support import run_canfuse, write_table

VIN = "JTMWFREV0HJ123456"
SECRETS = f"{VIN} 37.721042 -122.472313 rtsp://admin:hunter2@camera/live {VIN.encode()!r}"


def install_sitecustomize(tmp_path, monkeypatch, source):
    """Run `source` at the start of each child interpreter."""
    (tmp_path / "sitecustomize.py").write_text(source)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)


@pytest.mark.skipif(os.name != "posix", reason="it needs signals")
def test_detached_recorder_logs_redacted_stderr_exceptions_and_crashes(tmp_path, monkeypatch):
    source = f"""
import os, resource, signal, threading
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
os.write(2, b"driver startup message for rtsp://admin:hunter2@camera/live\\n")
def raise_error():
    os.write(1, SECRETS[:52].encode())  # The URL spans two writes.
    os.write(2, SECRETS[52:].encode() + b"\\nlogin as admin with hunter2\\n")
    os.write(2, b"driver runtime message\\n")
    raise RuntimeError(SECRETS)
SECRETS = {SECRETS!r}
signal.signal(signal.SIGUSR1, lambda *_: threading.Thread(target=raise_error).start())
"""
    install_sitecustomize(tmp_path, monkeypatch, source)
    with socket.socket() as closed_port:  # Bound but not listening, so connections are refused.
        closed_port.bind(("127.0.0.1", 0))
        url = f"http://admin:hunter2@127.0.0.1:{closed_port.getsockname()[1]}/live"
        check_detached_log(canfuse.RecordSettings(can="virtual:0", camera=url, wait=True))


def check_detached_log(settings):
    recording = canfuse.start_recording(settings)
    log = recording.folder / DIAGNOSTIC_LOG_FILE
    try:
        recording._process.send_signal(signal.SIGUSR1)
        wait_until(lambda: all(text in log.read_text() for text in ("RuntimeError", "runtime")))
    finally:
        recording._process.send_signal(signal.SIGSEGV)
        recording._process.wait()
    text = log.read_text()
    for expected in (
        "startup message",
        "runtime message",
        "Opened virtual:0",
        "Segmentation fault",
    ):
        assert expected in text
    assert not any(secret in text for secret in (VIN, "37.72", "122.47", "hunter2"))


def test_startup_crash_is_reported(tmp_path, monkeypatch):
    install_sitecustomize(
        tmp_path, monkeypatch, "import os; os.write(2, b'no driver'); os._exit(7)"
    )
    with pytest.raises(canfuse.InputError, match=r"status 7 at startup\.\nno driver"):
        canfuse.start_recording(canfuse.RecordSettings(can="virtual:0"))


def test_log_writer_failure_ends_the_recording_with_a_traceback(home):
    script = (
        "from canfuse.cli import startup; startup.import_can_without_asammdf();"
        "from canfuse.recording.log_writer import LogWriter; LogWriter._write = lambda *_: 1 / 0;"
        "import canfuse.__main__"
    )
    arguments = ["record", "trip", "--can", "virtual:0", "--seconds", "60", "--json"]
    output = subprocess.check_output([sys.executable, "-c", script, *arguments])
    assert "the log writer failed" in json.loads(output)["ending"]
    assert "ZeroDivisionError" in (home / "recordings/trip" / DIAGNOSTIC_LOG_FILE).read_text()


@given(st.floats(-180, 180), st.binary(min_size=6, max_size=64))
def test_coordinates_and_payloads_are_redacted(degrees, payload):
    for text in (f"{abs(degrees):.6f}", payload.hex(), payload.hex(" "), repr(payload)):
        assert redact_text(f"value {text} is invalid") == "value [redacted] is invalid"


def test_source_name_is_not_redacted():
    text = "Opened elm327:socket://192.168.0.10:35000, camera rtsp://camera with Python 3.14.8"
    assert redact_text(text) == text


def test_every_command_accepts_verbose():
    root = typer.main.get_command(app)
    for command in (root, *root.commands.values()):
        assert any("--verbose" in parameter.opts for parameter in command.params)


@pytest.mark.parametrize("index", [0, 1, 3])
def test_verbose_logs_to_stderr_only(tmp_path, index):
    canfuse.import_files("trip", [write_table(tmp_path / "log.csv", time_s=[0, 1], value=[1, 2])])
    arguments = ["info", "trip", "--json"]
    arguments.insert(index, "--verbose")
    result = run_canfuse(*arguments)
    assert json.loads(result.stdout)
    assert result.stderr.count("Running info: ") == result.stderr.count("info ended after") == 1


def test_info_prints_on_a_cp1252_console(tmp_path):
    (table := tmp_path / "log.csv").write_text("time_s,温度 (°C)\n0,1\n1,2\n", encoding="utf-8")
    canfuse.import_files("trip", [table])
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    result = run_canfuse("info", "trip", env=environment, encoding="cp1252")
    assert result.returncode == 0, result.stderr
    assert r"\u6e29\u5ea6" in result.stdout
