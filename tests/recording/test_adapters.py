import can
import numpy as np
import pytest

import canfuse
from canfuse.logs.frames import BITRATE_SWITCH, EXTENDED, FD, REMOTE
from canfuse.recording import source_monitor
from canfuse.recording.interfaces import slcan
from tests.recording.rig import (
    TIMEOUT_S,
    MockEcus,
    PtyDevice,
    needs_pty,
    read_logged_frames,
    run_recorder,
    wait_until,
)
from tests.support import get_shared_path


@needs_pty
def test_slcan_is_listen_only_and_reconnects(tmp_path, monkeypatch):
    monkeypatch.setattr(slcan, "_BOOT_DELAY_S", 0)
    with (
        PtyDevice(tmp_path / "slcan") as device,
        can.Bus("other", "virtual") as second_bus,
        run_recorder(
            f"slcan:{device.path}",
            "virtual:other",
            bitrates=(500_000,),
            data_bitrates=(2_000_000, 0),
        ) as run,
    ):
        device.write_output(
            f"t1232BEEF\rT18FF50E5111\rr7DF0\rt1238AB\rt\xff230\rb4569{'CD' * 12}\r"
        )
        run.wait_for_frames(4)
        device.disconnect_port()
        run.wait_for_warning("cannot be read")
        second_bus.send(can.Message(arbitration_id=0x55, is_extended_id=False, data=b"\1"))
        run.wait_for_frames(5)
        device.commands.clear()
        device.connect_port()
        wait_until(lambda: "L" in device.commands)
        device.write_output("t1231AA\r")
        run.wait_for_frames(6)
    assert run.read_frames() == [
        ("can0", 0x123, 0, b"\xbe\xef"),
        ("can0", EXTENDED | 0x18FF50E5, 0, b"\x11"),
        ("can0", 0x7DF, REMOTE, b""),
        ("can0", 0x456, FD | BITRATE_SWITCH, b"\xcd" * 12),
        ("can1", 0x55, 0, b"\1"),
        ("can0", 0x123, 0, b"\xaa"),
    ]
    assert set(device.commands) == {"C", "V", "S6", "Y2", "L"}
    assert run.result.dropped == 2
    (gap,) = [gap for gap in run.read_gaps() if gap.source.startswith("slcan")]
    assert gap.end_s == pytest.approx(read_logged_frames(run.directory)[-1][0], abs=1e-5)


def test_missing_adapter_is_retried_with_backoff(tmp_path, monkeypatch):
    attempts = []

    def raise_missing_device(*_, **__):
        attempts.append(None)
        raise can.CanInitializationError("No such device")

    monkeypatch.setattr(can, "Bus", raise_missing_device)
    with (
        pytest.raises(canfuse.InputError, match="No such device"),
        run_recorder("pcan:PCAN_USBBUS1"),
    ):
        pass
    with run_recorder("pcan:PCAN_USBBUS1", wait=True) as run:
        wait_until(lambda: len(attempts) >= 4)
    assert len(attempts) <= 3 + run.result.duration_s / 0.25
    assert canfuse.drive_info(run.directory).gaps[0].end_s is None


def test_adapter_timestamps_are_mapped_to_log_time(monkeypatch):
    monkeypatch.setattr(source_monitor, "RECEIVE_TIMEOUT_S", 0.2)
    with (
        can.Bus("car", "virtual", preserve_timestamps=True) as car,
        run_recorder("virtual:car") as run,
    ):
        run.wait_for_warning("is silent")
        before_s = run.status.time_s
        for stamp_s in (4000.0, 4000.001, 0.5, 0.501, 9e8):  # It restarts, and then it is set.
            car.send(can.Message(stamp_s, 0x123, data=b"\1"))
        run.wait_for_frames(5)
    times_s = [row[0] for row in read_logged_frames(run.directory)]
    assert before_s <= times_s[0] <= times_s[-1] <= run.status.time_s
    assert (np.diff(times_s) >= 0).all()
    assert run.read_gaps()[0].end_s == pytest.approx(times_s[0], abs=1e-5)


def test_error_frames_suspend_obd_requests(monkeypatch):
    receive = can.interfaces.virtual.VirtualBus._recv_internal
    error = can.Message(is_error_frame=True), False
    with can.Bus("car", "virtual") as car:
        monkeypatch.setattr(
            type(car), "_recv_internal", lambda bus, timeout: receive(bus, 0.005) and error
        )
        with run_recorder("virtual:car", obd=True) as run:
            run.wait_for_warning("bit rate is probably wrong")
            wait_until(lambda: run.status.elapsed_s > 1)
        assert car.queue.empty()


def run_obd_polling(build_replies, is_done):
    with can.Bus("car", "virtual") as car, run_recorder("virtual:car", obd=True) as run:
        while not is_done():
            assert run.status.elapsed_s < TIMEOUT_S
            if request := car.recv(0.1):
                can_id = request.arbitration_id | EXTENDED * request.is_extended_id
                for ecu, data in build_replies(can_id, bytes(request.data)):
                    reply = {"is_extended_id": ecu >= EXTENDED, "data": data.ljust(8, b"\xaa")}
                    car.send(can.Message(arbitration_id=ecu & ~EXTENDED, **reply))
    return run


def test_obd_polling_supports_29_bit_ids():
    ecus = MockEcus(is_extended=True)
    run = run_obd_polling(ecus.build_replies, lambda: ecus.requested_pids.count(0x5A) >= 2)
    ecus.assert_polled(canfuse.open_drive(run.directory))


def test_obd_polling_follows_real_pid_bitmaps():
    replies, requested_pids = {}, []
    for line in get_shared_path("logs/savvycan/kona_obd_polling.csv").read_text().splitlines()[1:]:
        _, can_id, _, _, _, *data = line.rstrip(",").split(",")
        if data[1:2] == ["41"] and data[0] < "08":
            replies.setdefault(int(data[2], 16), {})[int(can_id, 16)] = bytes.fromhex("".join(data))

    def build_replies(_, request):
        requested_pids.append(request[2])
        return replies.get(request[2], {}).items()

    run = run_obd_polling(build_replies, lambda: requested_pids.count(0x5B) >= 2)
    # One ECU's maps end at 20, and the other's at 40. Neither has a speed.
    assert requested_pids[:3] == [0x00, 0x20, 0x40]
    assert set(requested_pids[3:]) == {0x21, 0x31, 0x5B}
    assert {frame[1] for frame in run.read_frames()} == {0x7EB, 0x7EC}
    assert any("does not report its speed" in text for text in run.result.warnings)
