"""Adapters that python-can supports, such as slcan, PCAN, Kvaser and gs_usb."""

import logging
from typing import Any

import can

from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.logs.frames import (
    BITRATE_SWITCH,
    ERROR,
    EXTENDED,
    FD,
    MAX_EXTENDED_ID,
    MAX_STANDARD_ID,
    REMOTE,
)
from canfuse.recording.clock import DEVICE_POLL_INTERVAL_S, DeviceClockOffsetEstimator, wait_until
from canfuse.recording.interfaces.config import Frame, InterfaceConfig
from canfuse.recording.interfaces.slcan import MALFORMED_LINES, SlcanBus
from canfuse.recording.source_thread import READ_TIMEOUT_S

# The interfaces whose python-can constructor takes `listen_only`.
LISTEN_ONLY_INTERFACES = (
    *("cantact", "kvaser", "nixnet", "pcan", "seeedstudio"),
    *("slcan", "systec", "vector", "virtual"),
)
# The constructor argument that selects one of several devices, given as CHANNEL@DEVICE.
DEVICE_ARGUMENTS = {"ixxat": "unique_hardware_id", "neovi": "serial", "systec": "device_number"}
_FD_BY_RATES = ("etas", "ixxat", "neovi", "virtual")
_FD_BY_TIMING = ("kvaser", "nixnet", "pcan", "vector")
_FD_CLOCK_HZ = 80_000_000
_MAX_DELIVERY_DELAY_S = 0.25  # The assumed maximum latency of USB and the driver.

_logger = logging.getLogger(__name__)


class PythonCanInterface:
    is_ready = True

    def __init__(self, config: InterfaceConfig) -> None:
        self._config = config
        self._clock = config.monitor.clock
        self._offset_estimator = DeviceClockOffsetEstimator()
        self._error: Exception | None = None
        self._latest_s = self._drained_s = self._clock.get_time_s()
        self._bus: can.BusABC
        if config.interface == "slcan":
            self._bus = SlcanBus(config)
        else:
            options = build_bus_options(config)
            _logger.info("Opening %s with %s", config.interface, options)
            self._bus = can.Bus(interface=config.interface, ignore_config=True, **options)
        # robotell reads one byte per call unless it has a timeout. A frame ends that wait.
        self._receive_timeout_s = config.read_timeout_s if config.interface == "robotell" else 0.0
        if not config.polls_obd and config.interface not in LISTEN_ONLY_INTERFACES:
            config.monitor.add_warning(
                f"python-can cannot make {config.interface} listen-only, so it acknowledges "
                "frames. Use the adapter's silent-mode switch or, on Linux, its "
                "SocketCAN link with `ip link set can0 up type can bitrate N listen-only "
                "on`."
            )

    def read(self) -> list[Frame]:
        if self._error:
            raise self._error
        return wait_until(
            self._read_queued_frames, self._config.read_timeout_s, DEVICE_POLL_INTERVAL_S
        )

    def _read_queued_frames(self) -> list[Frame]:
        """Poll the driver, since `BusABC.recv` and several drivers time out by the wall clock."""
        frames: list[Frame] = []
        deadline_s = self._clock.get_time_s() + self._config.read_timeout_s
        while not self._error and (polled_s := self._clock.get_time_s()) < deadline_s:
            try:
                message, _ = self._bus._recv_internal(self._receive_timeout_s)
            except ValueError, IndexError:
                self._config.monitor.record_drops(1, MALFORMED_LINES)
                continue
            except (can.CanError, OSError) as error:
                self._error = error  # The next read raises it, after these frames.
                break
            if message is None:
                self._drained_s = polled_s
                break
            if _is_valid_message(message):
                frames.append(self._to_frame(message))
            else:
                self._config.monitor.record_drops(1, MALFORMED_LINES)
        return frames

    def send(self, can_id: int, data: bytes) -> None:
        message = can.Message(
            arbitration_id=can_id & MAX_EXTENDED_ID, is_extended_id=can_id >= EXTENDED, data=data
        )
        self._bus.send(message, READ_TIMEOUT_S)

    def close(self) -> None:
        self._bus.shutdown()

    def _to_frame(self, message: can.Message) -> Frame:
        self._offset_estimator.update(
            message.timestamp, self._clock.get_time_s(), self._drained_s - _MAX_DELIVERY_DELAY_S
        )
        self._latest_s = max(self._latest_s, message.timestamp + self._offset_estimator.offset_s)
        flags = FD * message.is_fd | BITRATE_SWITCH * message.bitrate_switch
        flags |= REMOTE * message.is_remote_frame | ERROR * message.is_error_frame
        can_id = message.arbitration_id | EXTENDED * message.is_extended_id
        return self._latest_s, self._config.bus, can_id, flags, bytes(message.data)


def build_bus_options(config: InterfaceConfig) -> dict[str, Any]:
    """Return the arguments of `can.Bus`, or raise InputError for an unsupported bit rate."""
    options = _parse_channel(config) | {"bitrate": config.bitrate}
    if config.interface in LISTEN_ONLY_INTERFACES:
        options["listen_only"] = not config.polls_obd
    if config.interface == "vector":
        options["app_name"] = None  # By default, channels are looked up in CANalyzer's settings.
    if config.interface == "pcan":
        from can.interfaces.pcan.basic import PCAN_BITRATES

        # python-can would silently substitute 500 kbit/s.
        if not config.data_bitrate and config.bitrate not in PCAN_BITRATES:
            rates = ", ".join(map(str, sorted(PCAN_BITRATES)))
            raise InputError(f"pcan has no bit rate {config.bitrate}. Give one of {rates}.")
    if not config.data_bitrate:
        return options | ({"fd": False} if config.interface == "etas" else {})  # Its default is FD.
    if config.interface in _FD_BY_RATES:
        return options | {"fd": True, "data_bitrate": config.data_bitrate}
    if config.interface not in _FD_BY_TIMING:
        raise InputError(f"python-can has no CAN FD for {config.interface}. Use it by SocketCAN.")
    try:
        options["timing"] = can.BitTimingFd.from_sample_point(
            _FD_CLOCK_HZ, config.bitrate, 80, config.data_bitrate, 75
        )
    except ValueError as error:
        raise InputError(
            t"No bit timing at {_FD_CLOCK_HZ // 1_000_000} MHz gives "
            t"{Option('bitrate', str(config.bitrate))} with "
            t"{Option('data-bitrate', str(config.data_bitrate))}.",
            hint="Check both rates.",
        ) from error
    return options


def _parse_channel(config: InterfaceConfig) -> dict[str, Any]:
    channel, options = config.channel, dict[str, Any]()
    if config.interface in DEVICE_ARGUMENTS and "@" in channel:
        channel, _, device = channel.partition("@")
        is_number = config.interface == "systec" and device.isdecimal()
        options[DEVICE_ARGUMENTS[config.interface]] = int(device) if is_number else device
    is_index = channel.isdecimal() and config.interface != "usb2can"  # It takes a serial number.
    return options | {"channel": int(channel) if is_index else channel}


def _is_valid_message(message: can.Message) -> bool:
    """A serial interface may pass on a truncated frame, or an id that is out of range."""
    max_id = MAX_EXTENDED_ID if message.is_extended_id else MAX_STANDARD_ID
    has_payload = message.is_remote_frame or len(message.data) >= min(message.dlc, 8)
    if message.is_fd:
        has_payload = len(message.data) in (message.dlc, can.util.dlc2len(message.dlc))
    return message.is_error_frame or (has_payload and 0 <= message.arbitration_id <= max_id)
