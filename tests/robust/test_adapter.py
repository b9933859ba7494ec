"""Any ELM327 output, in any chunk size, gives complete frames or an InputError."""

import random
from collections import deque
from contextlib import suppress

import pytest
import serial

import canfuse
from canfuse.logs.frames import format_candump_line
from canfuse.recording.clock import RecordingClock
from canfuse.recording.interfaces import elm_port
from canfuse.recording.interfaces.config import InterfaceConfig
from canfuse.recording.interfaces.elm327 import ElmMonitor, ElmRequester
from canfuse.recording.interfaces.elm_port import ElmPort
from canfuse.recording.interfaces.obd import is_single_frame_reply, parse_supported_pids
from canfuse.recording.source_monitor import SourceMonitor
from tests.robust.damage import corrupt_bytes

CASE_COUNT = 150
ADAPTER_OUTPUT = (
    b"0AA 8 1A 6F 1A 6F 1A 6F 1A 6F\r18 DA F1 10 3 02 41 0D\r123 2 RTR\rBUFFER FULL\r"
    b"SEARCHING...\r7E8 06 41 00 BE 3F A8 13\r7E8 03 41 0D 20 <DATA ERROR\r7E9 03 41 0D 21\r"
    b"18 DA F1 10 04 41 0C 1A F8\rCAN ERROR\rLV RESET\r0AA 2 00 01\r\n"
)


class ChunkedSerial:
    in_waiting = 0

    def __init__(self, *_, **__):
        self.chunks = deque()

    def read(self, _):
        return self.chunks.popleft() if self.chunks else b""

    def write(self, _):
        self.in_waiting = 0


def read_adapter_frames(interface_type, content, chunk_bytes):
    interface = interface_type(
        InterfaceConfig("elm327", "port", "can0", SourceMonitor("elm", RecordingClock(), deque()))
    )
    interface.is_ready, interface._sent_s, interface._active_s = False, float("inf"), float("inf")
    content = content.replace(b">", b"")  # The interface would block at a prompt.
    chunks = [
        content[offset : offset + chunk_bytes] for offset in range(0, len(content), chunk_bytes)
    ]
    interface._port._serial.chunks += chunks
    frames = []
    with suppress(canfuse.InputError):
        for _ in range(len(content) + 1):
            frames += [frame[2:] for frame in interface.read()]
    return frames


@pytest.mark.parametrize("interface_type", [ElmMonitor, ElmRequester])
def test_corrupt_replies_give_valid_frames(interface_type, monkeypatch):
    monkeypatch.setattr(serial, "serial_for_url", ChunkedSerial)
    monkeypatch.setattr(ElmPort, "_read_reply", lambda *_: "OK")
    monkeypatch.setattr(ElmPort, "raise_baud", lambda *_, **__: None)
    monkeypatch.setattr(elm_port, "READ_TIMEOUT_S", 0)
    assert len(read_adapter_frames(interface_type, ADAPTER_OUTPUT, 64)) >= 3
    for seed in range(CASE_COUNT):
        content = corrupt_bytes(ADAPTER_OUTPUT, rng := random.Random(seed))
        frames = read_adapter_frames(interface_type, content, len(content) + 1)
        assert read_adapter_frames(interface_type, content, rng.randrange(1, 40)) == frames
        for can_id, flags, data in frames:
            assert len(format_candump_line(0, "can0", can_id, flags, data).partition("#")[2]) <= 17
            if is_single_frame_reply(can_id, data):
                assert all(0 < pid <= 0x100 for pid in parse_supported_pids(data))
