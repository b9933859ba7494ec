import pytest
from hypothesis import given
from hypothesis import strategies as st

import canfuse
from canfuse.logs.frames import EXTENDED, format_id
from canfuse.recording.interfaces.elm_filters import format_common_filter
from canfuse.recording.interfaces.elm_port import parse_frame
from tests.recording.rig import MockEcus, PtyDevice, needs_pty, run_recorder, wait_until

pytestmark = needs_pty

WHEELS = "0AA 8 1A 6F 1A 6F 1A 6F 1A 6F\r"
WHEELS_FRAME = ("can0", 0x0AA, 0, bytes.fromhex("1A6F" * 4))


def format_frame_line(can_id, data, *, has_length):
    digits = format_id(can_id)
    header = bytes.fromhex(digits).hex(" ").upper() if can_id & EXTENDED else digits
    return " ".join([header, *[str(len(data))] * has_length, *(f"{byte:02X}" for byte in data)])


class MockElm(PtyDevice):
    """Follows the data sheet: echo, the prompt, and a character that only stops monitoring."""

    def __init__(self, path, *, is_stn=False, rejected_commands=(), max_filter_count=99, ecus=None):
        super().__init__(path)
        self.is_stn, self.rejected_commands, self.max_filter_count = (
            is_stn,
            rejected_commands,
            max_filter_count,
        )
        self.ecus = ecus
        self.error_replies = []  # Replies to the next requests.
        self.is_monitoring, self.echoes = False, True
        self.filters, self.protocol = [], None

    def on_character(self, character):
        if self.is_monitoring:
            self.stop_monitoring("STOPPED")
        else:
            super().on_character(character)

    def stop_monitoring(self, text):
        self.is_monitoring = False
        self.write_output(f"{text}\r\r>")

    def send_monitor_output(self, text):
        wait_until(lambda: self.is_monitoring)
        self.write_output(text)

    def on_command(self, command):
        self.write_output(f"{command}\r" * self.echoes)
        if command in ("ATMA", "STM"):
            self.is_monitoring = True
        else:
            self.write_output(f"{self._build_reply(command)}\r\r>")

    def list_requests(self):
        return [command for command in self.commands if not command.startswith(("AT", "ST"))]

    def _build_reply(self, command):
        if command.startswith(self.rejected_commands) or (
            command.startswith("ST") and not self.is_stn
        ):
            return "?"
        if command in ("ATZ", "ATE0"):
            self.echoes = command == "ATZ"
        if command in ("ATZ", "ATI", "STI"):
            return "STN1110 v4.2.1" if command == "STI" else "\rELM327 v1.5"
        if command.startswith(("ATTP", "ATSP")):
            self.protocol = command[4:]
        if command in ("STFAC", "STFCP"):
            self.filters = []
        if command.startswith(("STFPA", "STFAP")):
            if len(self.filters) == self.max_filter_count:
                return "OUT OF MEMORY"
            self.filters.append(command[5:])
        if command.startswith(("AT", "ST")):
            return "OK"
        if self.error_replies:
            return self.error_replies.pop(0)
        can_id = {"6": 0x7DF, "7": EXTENDED | 0x18DB33F1}[self.protocol]
        replies = self.ecus.build_replies(can_id, bytes.fromhex(f"02{command}"))
        return (
            "\r".join(format_frame_line(*reply, has_length=False) for reply in replies) or "NO DATA"
        )


def matches_filter(can_id, pattern, mask):
    return can_id & int(mask, 16) == int(pattern, 16)


@pytest.mark.parametrize(
    "chip",
    [
        {},
        {"rejected_commands": ("ATCSM", "ATTP")},
        {"is_stn": True},
        {"is_stn": True, "rejected_commands": ("STFAC", "STFPA"), "max_filter_count": 2},
    ],
    ids=["elm", "clone", "stn", "old stn"],
)
def test_monitoring_is_listen_only_and_filtered(tmp_path, chip):
    with MockElm(tmp_path / "elm", **chip) as elm:
        with run_recorder(f"elm327:{elm.path}", vehicle="toyota") as run:
            elm.send_monitor_output(3 * WHEELS)
            run.wait_for_frames(3)
        wait_until(lambda: not elm.is_monitoring)
    assert run.read_frames() == 3 * [WHEELS_FRAME]
    assert elm.list_requests() == []
    assert any("set for steering and speed" in text for text in run.result.warnings) != elm.is_stn
    if elm.is_stn:
        assert {"STCMM0", "STP31", "STM"} <= set(elm.commands)
        filters = [text.split(",") for text in elm.filters]
        assert any(matches_filter(0x3E0, *entry) for entry in filters) == (
            "max_filter_count" in chip
        )
    else:
        assert {"ATCSM1", "ATCAF0", "ATMA"} <= set(elm.commands)
        filters = [[entry[4:] for entry in elm.commands if entry.startswith(("ATCF", "ATCM"))]]
    assert all(
        any(matches_filter(can_id, *entry) for entry in filters) for can_id in (0x024, 0x025, 0x0AA)
    )


def test_monitoring_resumes_after_each_error(tmp_path):
    read_gaps = ["0AA 8 1A 6BUFFER FULL", "CAN ERROR", "BUS BUSY", "BUS ERROR", "FB ERROR"]
    read_gaps += ["0AA 8 00 <RX ERROR", "LV RESET", "ERR94", "!LP ALERT"]
    drops = ["DATA ERROR", "0AA 8 00 <DATA ERROR", "UART RX OVERFLOW", "FC RX TIMEOUT", "?"]
    drops += ["0AA 8 1A 6F", "\xff\xfe", "OUT OF MEMORY"]
    errors = [*read_gaps, *drops, "NO DATA", "STOPPED", "!ACT ALERT", "SEARCHING..."]
    with MockElm(tmp_path / "elm") as elm, run_recorder(f"elm327:{elm.path}") as run:
        for error in errors:
            elm.send_monitor_output(WHEELS)
            elm.stop_monitoring(error)
        elm.send_monitor_output(WHEELS)
        run.wait_for_frames(len(errors) + 1)
    assert run.read_frames() == (len(errors) + 1) * [WHEELS_FRAME]
    assert len(run.read_gaps()) == len(read_gaps)
    assert "BUFFER FULL" in run.read_gaps()[0].cause
    assert all(gap.end_s > gap.start_s for gap in run.read_gaps())
    assert (run.result.dropped, run.result.overflows) == (len(drops), 1)
    assert elm.commands.count("ATZ") == 4
    assert elm.list_requests() == []


def test_reconnected_adapter_is_reconfigured(tmp_path):
    with MockElm(tmp_path / "elm") as elm, run_recorder(f"elm327:{elm.path}@115200") as run:
        elm.send_monitor_output(WHEELS)
        run.wait_for_frames(1)
        elm.disconnect_port()
        run.wait_for_warning("cannot be read")
        elm.is_monitoring = False
        elm.connect_port()
        elm.send_monitor_output(WHEELS)
        run.wait_for_frames(2)
    (gap,) = run.read_gaps()
    assert gap.end_s > gap.start_s
    assert any("Give the vehicle" in text for text in canfuse.drive_info(run.directory).warnings)


@pytest.mark.parametrize("is_extended", [False, True])
def test_polling_finds_the_pids_of_every_ecu(tmp_path, is_extended):
    ecus = MockEcus(is_extended=is_extended)
    with (
        MockElm(tmp_path / "elm", ecus=ecus) as elm,
        run_recorder(f"elm327:{elm.path}", obd=True) as run,
    ):
        wait_until(lambda: 0x5A in ecus.requested_pids)
        elm.error_replies += [
            "NO DATA",
            "CAN ERROR",
            "UNABLE TO CONNECT",
            "7E8 03 41 0D",
            "7E8 03 7F 01 12",
        ]
        elm.error_replies += ["SEARCHING...\rBUS BUSY"]
        wait_until(
            lambda: ecus.requested_pids.count(0x5A) >= 3 and "speed_mps" in run.status.signals
        )
        assert run.status.signals["speed_mps"] == pytest.approx(20)
    ecus.assert_polled(canfuse.open_drive(run.directory))
    assert any("no steering angle" in text for text in run.result.warnings)
    assert all(len(request) == 4 for request in elm.list_requests())


def test_port_without_adapter_raises(tmp_path, home):
    with (
        PtyDevice(tmp_path / "mute") as device,
        pytest.raises(canfuse.InputError, match="No ELM327 answers"),
        run_recorder(f"elm327:{device.path}@38400"),
    ):
        pass
    assert not list(home.glob("recordings/*"))


ids = st.integers(0, 0x7FF) | st.integers(EXTENDED, EXTENDED | 0x1FFFFFFF)


@given(ids, st.binary(max_size=8))
def test_parse_frame_rejects_truncated_lines(can_id, data):
    line = format_frame_line(can_id, data, has_length=True)
    assert parse_frame(line, has_length=True) == (can_id, 0, data)
    assert not any(parse_frame(line[:end].strip(), has_length=True) for end in range(len(line)))


@given(st.lists(st.integers(0, 0x1FFFFFFF), min_size=1, max_size=6), st.booleans())
def test_common_filter_passes_every_id(raw_ids, is_extended):
    can_ids = [index | EXTENDED if is_extended else index & 0x7FF for index in raw_ids]
    assert all(matches_filter(can_id, *format_common_filter(can_ids)) for can_id in can_ids)
