"""Discovery of CAN interfaces, serial ports and cameras. No device or network is opened."""

import logging
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from canfuse.errors import InputError
from canfuse.recording.interfaces.netdev import list_can_links, read_netdev

# The python-can interfaces that detect their channels without a network.
_DETECTABLE_INTERFACES = (
    "cantact",
    "ixxat",
    "kvaser",
    "neovi",
    "nixnet",
    "pcan",
    "systec",
    "usb2can",
    "vector",
)
_SLCAN_NAMES = ("canable", "cantact", "canusb", "slcan", "usbtin")
_NEOVI_HSCAN_NETWORK_ID = 1  # neovi lists devices without channels.

_logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Device:
    source: str  # A value for `RecordSettings.can` or `RecordSettings.camera`.
    description: str


@dataclass(frozen=True)
class DeviceList:
    interfaces: list[Device]
    serial_ports: list[Device]  # Listed as both elm327 and slcan, unless the name identifies it.
    cameras: list[Device]


def list_devices() -> DeviceList:
    """List the connected devices that can be recorded. This takes about a second.

    Returns:
        The `interfaces`, `serial_ports` and `cameras`. Each has a `description` and a `source`
            for `RecordSettings`. The simulator is the last interface and the last camera.
    """
    return DeviceList(
        [
            *_iter_socketcan_devices(),
            *_iter_python_can_devices(),
            Device("sim", "The simulated car"),
        ],
        list(_iter_serial_ports()),
        [*_iter_cameras(), Device("sim", "The simulated car's camera")],
    )


def _iter_socketcan_devices() -> Iterator[Device]:
    for name in list_can_links():
        with suppress(InputError):  # It was unplugged after the listing.
            netdev = read_netdev(name)
            properties = (
                "up" if netdev.is_up else "down",
                netdev.is_virtual and "virtual",
                netdev.bitrate and f"{netdev.bitrate} bit/s",
                netdev.data_bitrate and f"CAN FD at {netdev.data_bitrate} bit/s",
                netdev.is_listen_only and "listen-only",
            )
            yield Device(f"socketcan:{name}", ", ".join(map(str, filter(None, properties))))


def _iter_python_can_devices() -> Iterator[Device]:
    import can

    logger = logging.getLogger("can")
    level = logger.level
    logger.setLevel(logging.CRITICAL)  # It logs a warning for each missing driver.
    try:
        for interface in _DETECTABLE_INTERFACES:
            try:
                for config in can.detect_available_configs(interface):
                    yield _describe_adapter(interface, config)
            except Exception as error:  # noqa: BLE001 - Vendor drivers raise any type.
                _logger.debug("Listing %s adapters failed: %r", interface, error)
    finally:
        logger.setLevel(level)


def _describe_adapter(interface: str, config: Mapping[str, Any]) -> Device:
    """Convert a `can.detect_available_configs` result to a source for `PythonCanInterface`."""
    from canfuse.recording.interfaces.python_can import DEVICE_ARGUMENTS

    if interface == "vector":  # Its "channel" counts within one device, so it is ambiguous.
        return Device(f"vector:{config['channel_index']}", config["vector_channel_config"].name)
    channel = config.get("channel", _NEOVI_HSCAN_NETWORK_ID)
    device = f"@{config[DEVICE_ARGUMENTS[interface]]}" if interface in DEVICE_ARGUMENTS else ""
    return Device(f"{interface}:{channel}{device}", str(config.get("device_name") or interface))


def _iter_serial_ports() -> Iterator[Device]:
    from serial.tools.list_ports import comports

    for port in sorted(comports()):
        description = port.description if port.description != "n/a" else "Serial port"
        is_slcan = any(name in description.lower() for name in _SLCAN_NAMES)
        is_elm = "obd" in description.lower() or "rfcomm" in port.device
        for interface, is_excluded in (("elm327", is_slcan), ("slcan", is_elm)):
            if not is_excluded:
                yield Device(f"{interface}:{port.device}", description)


def _iter_cameras() -> Iterator[Device]:
    import av

    from canfuse.recording.camera.sources import DEVICE_FORMAT

    with suppress(av.FFmpegError, ValueError):
        for device in av.enumerate_input_devices(DEVICE_FORMAT):
            if "video" in device.media_types or sys.platform == "linux":
                yield Device(device.name, device.description)
