import pytest

import canfuse
from canfuse.recording.interfaces import slcan
from tests.recording.rig import PtyDevice, needs_pty, run_recorder, wait_until

pytestmark = needs_pty

CANABLE = "9fddea4 github.com/normaldotcom/canable-fw.git"
CANABLE_2 = "16e7497-dirty github.com/normaldotcom/canable2.git"


class MockSlcanFirmware(PtyDevice):
    """The defaults follow the stock `slcan.c` of CANable and CANtact: no replies, and no `L`.

    With `has_replies`, it answers CR or BEL like a Lawicel CANUSB.
    """

    def __init__(self, path, version=None, *, has_replies=False, has_listen_only=False):
        super().__init__(path)
        self.version, self.has_replies = version, has_replies
        self.open_commands = ("O", "L") if has_listen_only else ("O",)
        self.opened_by = self.bitrate_code = None

    def on_command(self, command):
        assert command, "an empty command makes CANable firmware repeat the previous one"
        if command == "V" and self.version:
            self.write_output(f"{self.version}\r")
            return
        is_valid = command == "C" or not self.opened_by
        if command == "C":
            self.opened_by = None
        elif is_valid and command in self.open_commands:
            self.opened_by = command
        elif is_valid and command[0] == "S":
            self.bitrate_code = command
        else:
            is_valid = False
        self.write_output(("\r" if is_valid else "\a") * self.has_replies)
        if is_valid and self.opened_by:
            self.write_output("t1232BEEF\r")


@pytest.fixture(autouse=True)
def no_boot_delay(monkeypatch):
    monkeypatch.setattr(slcan, "_BOOT_DELAY_S", 0)


@pytest.mark.parametrize(
    "firmware, expected_command",
    [
        ({"version": CANABLE}, "O"),
        ({"version": CANABLE_2}, "O"),
        ({}, "O"),
        ({"version": "V1013", "has_replies": True, "has_listen_only": True}, "L"),
        ({"version": "V0100", "has_replies": True}, "O"),
        ({"version": CANABLE_2, "has_replies": True, "has_listen_only": True}, "L"),
        ({"has_listen_only": True}, "L"),
    ],
    ids=["canable", "canable2", "cantact", "lawicel", "no-L", "canable2-fork", "no-replies"],
)
def test_each_firmware_records_and_reports_acknowledgement(tmp_path, firmware, expected_command):
    with (
        MockSlcanFirmware(tmp_path / "port", **firmware) as device,
        run_recorder(f"slcan:{device.path}", bitrates=250_000) as run,
    ):
        run.wait_for_frames(1)
        assert (device.opened_by, device.bitrate_code) == (expected_command, "S5")
    assert run.read_frames() == [("can0", 0x123, 0, b"\xbe\xef")]
    warnings = canfuse.drive_info(run.directory).warnings
    assert any("acknowledges frames" in text for text in warnings) == (expected_command == "O")
    assert not any(command[0] in "tTrRdDbB" for command in device.commands)


@pytest.mark.parametrize("version", [CANABLE, None])
def test_classic_firmware_is_not_opened_on_a_can_fd_bus(tmp_path, version):
    with (
        MockSlcanFirmware(tmp_path / "port", version) as device,
        pytest.raises(canfuse.InputError, match="does not support CAN FD"),
        run_recorder(f"slcan:{device.path}", data_bitrates=2_000_000),
    ):
        pass
    assert "O" not in device.commands


def test_stock_firmware_sends_obd_requests(tmp_path):
    with (
        MockSlcanFirmware(tmp_path / "port", CANABLE_2) as device,
        run_recorder(f"slcan:{device.path}", obd=True, data_bitrates=5_000_000),
    ):
        wait_until(lambda: "t7DF80201000000000000" in device.commands)
    assert device.commands[:5] == ["C", "V", "S6", "Y5", "O"]
