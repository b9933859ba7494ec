"""Reads and validates SocketCAN link settings. Changes need root, so errors state the command."""

import json
import os
import shutil
import subprocess
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from canfuse.errors import InputError
from canfuse.hints import Command, Option
from canfuse.recording.interfaces.config import InterfaceConfig

_SYSFS_NET = Path("/sys/class/net")
_ARPHRD_CAN = 280
_IFF_UP = 1


@dataclass(frozen=True)
class Netdev:
    name: str
    is_up: bool
    kind: str = ""  # "can" for a controller and "vcan" for a virtual bus; empty if not known.
    bitrate: int | None = None
    data_bitrate: int | None = None
    is_listen_only: bool = False

    @classmethod
    def from_ip(cls, name: str, is_up: bool, details: dict[str, Any]) -> Netdev:
        """Parse `details`, one link of `ip -details -json link show`."""
        netdev = details.get("linkinfo", {})
        data = netdev.get("info_data", {})
        modes = data.get("ctrlmode", [])
        # A controller with a fixed list of rates has them under other names.
        bitrate, data_bitrate = (
            data.get(timing, {}).get("bitrate") or data.get(f"{timing}_bitrate") or None
            for timing in ("bittiming", "data_bittiming")
        )
        return cls(
            name,
            is_up,
            netdev.get("info_kind", ""),
            bitrate,
            data_bitrate if "FD" in modes else None,
            "LISTEN-ONLY" in modes,
        )

    @property
    def is_virtual(self) -> bool:
        return self.kind in ("vcan", "vxcan")


def list_can_links() -> list[str]:
    return sorted(
        path.name for path in _SYSFS_NET.glob("*") if _read_sysfs_int(path / "type") == _ARPHRD_CAN
    )


def read_netdev(name: str) -> Netdev:
    if name not in (names := list_can_links()):
        hint = f"This machine has {', '.join(names)}" if names else "Plug the adapter in"
        raise InputError(
            f"There is no SocketCAN link '{name}'.", hint=t"{hint}; see {Command('devices')}."
        )
    details = {}
    if ip := shutil.which("ip", path=f"{os.environ.get('PATH', os.defpath)}:/usr/sbin:/sbin"):
        with suppress(subprocess.SubprocessError, ValueError, IndexError):
            command = [ip, "-details", "-json", "link", "show", "dev", name]
            details = json.loads(subprocess.run(command, capture_output=True, timeout=5).stdout)[0]
    return Netdev.from_ip(
        name, bool(_read_sysfs_int(_SYSFS_NET / name / "flags") & _IFF_UP), details
    )


def read_overrun_count(name: str) -> int:
    """Return the number of overflows of the controller's receive buffer."""
    return _read_sysfs_int(_SYSFS_NET / name / "statistics" / "rx_over_errors")


def validate_netdev(netdev: Netdev, config: InterfaceConfig) -> None:
    """Raise InputError if the link does not match `config`, and warn if it is not listen-only."""
    name = netdev.name
    if netdev.is_virtual:
        if not netdev.is_up:
            raise InputError(f"{name} is down. Run: sudo ip link set {name} up")
        config.warn_of_unused_bitrates("is a virtual bus")
        return
    if not netdev.bitrate and netdev.is_up:
        config.warn_of_unused_bitrates("does not report a bit rate to compare it with")
    bitrate = config.requested_bitrate or netdev.bitrate or config.bitrate
    data_bitrate = config.data_bitrate or netdev.data_bitrate
    fd_arguments = f" dbitrate {data_bitrate} fd on" if data_bitrate else ""
    hint = (
        f"Run: sudo ip link set {name} down; sudo ip link set {name} up type can "
        f"bitrate {bitrate}{fd_arguments} listen-only {'off' if config.polls_obd else 'on'}"
    )
    if not netdev.is_up:
        raise InputError(f"{name} is down. {hint}")
    # The controller's clock divider only approximates a bit rate.
    if netdev.bitrate and abs(netdev.bitrate / bitrate - 1) > 0.01:
        raise InputError(f"{name} is set to {netdev.bitrate} bit/s, not {bitrate}. {hint}")
    if (
        netdev.bitrate
        and data_bitrate
        and abs((netdev.data_bitrate or 0) / data_bitrate - 1) > 0.01
    ):
        raise InputError(f"{name} is not set to CAN FD at {data_bitrate} bit/s. {hint}")
    if config.polls_obd and netdev.is_listen_only:
        raise InputError(
            t"{name} is listen-only, so {Option('obd')} cannot send requests.", hint=f"{hint}"
        )
    if not (config.polls_obd or netdev.is_listen_only):
        config.monitor.add_warning(f"{name} is not listen-only, so it acknowledges frames. {hint}")


def _read_sysfs_int(path: Path) -> int:
    try:
        return int(path.read_text(), 0)
    except OSError, ValueError:
        return 0
