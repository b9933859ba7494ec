"""Test fixtures: a recorder on a thread, mock serial devices on ptys, and mock ECUs."""

import os
import select
import threading
import time
from contextlib import contextmanager

import pytest

from canfuse.drive.events import find_gaps, read_events
from canfuse.logs.frames import EXTENDED
from canfuse.recording.recorder import Recorder
from canfuse.recording.settings import RecordSettings
from tests.support import read_frames, run_ffmpeg

TIMEOUT_S = 40
needs_pty = pytest.mark.skipif(os.name != "posix", reason="there are no ptys here")


def wait_until(condition):
    deadline_s = time.monotonic() + TIMEOUT_S
    while not (result := condition()):
        assert time.monotonic() < deadline_s, "the condition timed out"
        time.sleep(0.02)
    return result


def make_video(path, *options, seconds=1.5):
    run_ffmpeg("-f", "lavfi", "-i", "testsrc2=160x120:20", "-t", seconds, *options, path)
    return path


def read_logged_frames(directory):
    log = directory / "raw" / "can.log"
    return read_frames(log)[0] if log.stat().st_size else []


class RecorderThread:
    def __init__(self, recorder):
        self.directory = recorder.directory
        self.status = self.result = self.error = None
        self.thread = threading.Thread(target=self._run, args=[recorder])

    def _run(self, recorder):
        try:
            self.result = recorder.run(lambda status: setattr(self, "status", status))
        except Exception as error:  # noqa: BLE001 - It is raised again on the test's thread.
            self.error = error

    def wait_for_frames(self, count):
        wait_until(lambda: sum(bus.frames for bus in self.status.buses) >= count)

    def wait_for_warning(self, text):
        wait_until(lambda: any(text in warning for warning in self.status.warnings))

    def read_frames(self):
        """Return the logged frames without their timestamps."""
        return [row[1:] for row in read_logged_frames(self.directory)]

    def read_gaps(self):
        return find_gaps(read_events(self.directory))


@contextmanager
def run_recorder(*can, **settings):
    recorder = Recorder(RecordSettings(can=can, **settings))
    running = RecorderThread(recorder)
    running.thread.start()
    try:
        wait_until(lambda: running.status or running.error)
        if running.error:
            raise running.error
        yield running
    finally:
        recorder.stop()
        running.thread.join()
    if running.error:
        raise running.error


class PtyDevice:
    """The device end of a serial port, which can be disconnected and reconnected."""

    def __init__(self, path):
        self.path = path
        self.commands = []
        self._thread = None

    def __enter__(self):
        self.connect_port()
        return self

    def __exit__(self, *_):
        self.disconnect_port()

    def connect_port(self):
        import tty

        self._master, self._slave = os.openpty()
        tty.setraw(self._slave)
        self._input_line, self._is_connected = "", True
        self._thread = threading.Thread(target=self._run_io_loop)
        self._thread.start()
        self.path.symlink_to(os.ttyname(self._slave))

    def disconnect_port(self):
        if self._thread:
            self.path.unlink()
            self._is_connected = False
            self._thread.join()
            self._thread = None
            os.close(self._master)
            os.close(self._slave)

    def write_output(self, text):
        os.write(self._master, text.encode("latin-1"))

    def on_character(self, character):
        if character != "\r":
            self._input_line += character
            return
        command, self._input_line = self._input_line.replace(" ", ""), ""
        self.commands.append(command)
        self.on_command(command)

    def on_command(self, command):
        self.write_output("\r")

    def _run_io_loop(self):
        while self._is_connected:
            if select.select([self._master], [], [], 0.02)[0]:
                for character in os.read(self._master, 1024).decode():
                    self.on_character(character)


class MockEcus:
    """An engine and a gearbox, with a speed of 72 km/h. The engine is not the first to answer."""

    def __init__(self, *, is_extended=False):
        self.request_id = EXTENDED | 0x18DB33F1 if is_extended else 0x7DF
        ids = (EXTENDED | 0x18DAF118, EXTENDED | 0x18DAF140) if is_extended else (0x7E9, 0x7E8)
        gearbox = {0x00: "00080000", 0x0D: "48"}
        engine = {0x00: "00188001", 0x0C: "1F40", 0x0D: "48", 0x11: "33"}
        engine |= {0x20: "00000001", 0x40: "00000040", 0x5A: "66"}
        self._values = dict(zip(ids, (gearbox, engine), strict=True))
        self.requested_pids = []

    def build_replies(self, can_id, request):
        assert request[:2] == b"\x02\x01", "only mode 01 may be sent"
        if can_id != self.request_id:
            return []
        self.requested_pids.append(pid := request[2])
        return [
            (ecu, bytes((2 + len(values[pid]) // 2, 0x41, pid)) + bytes.fromhex(values[pid]))
            for ecu, values in self._values.items()
            if pid in values
        ]

    def assert_polled(self, drive):
        """Assert that the drive has every value, and that only supported PIDs were requested."""
        values = {"speed_mps": 20, "engine_rpm": 2000, "throttle_pct": 20, "accelerator_pct": 40}
        for name, value in values.items():
            assert drive.signal(name).values == pytest.approx(value)
        assert set(self.requested_pids) == {0x00, 0x20, 0x40, 0x0C, 0x0D, 0x11, 0x5A}
        assert self.requested_pids.count(0x0D) > 2 * self.requested_pids.count(0x5A)
