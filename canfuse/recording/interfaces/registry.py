"""Parses interface specifications, and selects the class that opens each."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from can.interfaces import VALID_INTERFACES

from canfuse.errors import InputError
from canfuse.hints import Command, Message, Option
from canfuse.logs.frames import ERROR
from canfuse.recording.interfaces import elm327
from canfuse.recording.interfaces.config import (
    BITRATE_MISMATCH_HINT,
    Frame,
    InterfaceConfig,
    TransmittingInterface,
)
from canfuse.recording.interfaces.elm_filters import PRIORITY_SIGNALS, find_id_alternatives
from canfuse.recording.interfaces.elm_port import parse_channel
from canfuse.recording.interfaces.obd import ObdPoller
from canfuse.recording.interfaces.python_can import PythonCanInterface, build_bus_options
from canfuse.recording.interfaces.slcan import validate_slcan_bitrates
from canfuse.recording.interfaces.socketcan import SocketCanInterface
from canfuse.recording.interfaces.virtual import LiveSimulation, ReplayBus, iter_log_frames
from canfuse.recording.live.vehicle import LiveVehicle
from canfuse.recording.settings import RecordSettings
from canfuse.recording.source_monitor import SourceMonitor
from canfuse.recording.source_thread import LiveSource

SIMULATOR = "sim"
_REPLAY = "replay"
_INTERFACES_WITHOUT_BITRATE = (
    SIMULATOR,
    _REPLAY,
    "serial",
    "socketcand",
    "udp_multicast",
    "virtual",
)
_MAX_CONSECUTIVE_ERRORS = 10

Connector = Callable[[], LiveSource[list[Frame]]]


def parse_interface_spec(spec: str) -> tuple[str, str]:
    interface, _, channel = spec.partition(":")
    if interface not in (*VALID_INTERFACES, "elm327", _REPLAY, SIMULATOR):
        raise InputError(
            f"'{spec}' is not a bus.",
            hint=t"Write INTERFACE:CHANNEL, such as socketcan:can0, slcan:/dev/ttyACM0, "
            t"elm327:/dev/rfcomm0, replay:FILE or sim. {Command('devices')} lists the "
            t"connected devices.",
        )
    if not channel and interface != SIMULATOR:
        raise InputError(f"'{spec}' names no channel. Write {interface}:CHANNEL.")
    if interface == "socketcan" and sys.platform != "linux":
        raise InputError("SocketCAN is part of Linux. Name the adapter's own interface.")
    return interface, channel


def build_interface_configs(
    settings: RecordSettings, vehicle: LiveVehicle, create_monitor: Callable[[str], SourceMonitor]
) -> Iterator[InterfaceConfig]:
    specs = [parse_interface_spec(spec) for spec in settings.can]
    interfaces = [interface for interface, _ in specs]
    if len(specs) > 1 and {_REPLAY, SIMULATOR} & set(interfaces):
        raise InputError(
            "A replay or the simulator cannot be combined with other buses.",
            hint=t"Give it as the only {Option('can')}.",
        )
    if settings.obd and interfaces[0] in (_REPLAY, SIMULATOR):
        raise InputError(
            f"{interfaces[0]} answers no OBD-II requests.", hint=t"Leave out {Option('obd')}."
        )
    names = settings.list_bus_names()
    for index, (interface, channel) in enumerate(specs):
        bitrate, data_bitrate = (
            rates[index % len(rates)] if rates else None
            for rates in (settings.bitrates, settings.data_bitrates)
        )
        config = InterfaceConfig(
            interface,
            channel,
            names[index],
            create_monitor(interface if interface == _REPLAY else settings.can[index]),
            bitrate,
            vehicle.bitrate,
            data_bitrate or None,
            settings.obd and index == 0,
            vehicle.required_ids,
            tuple(find_id_alternatives(vehicle, name) for name in PRIORITY_SIGNALS),
        )
        if interface in _INTERFACES_WITHOUT_BITRATE:
            config.warn_of_unused_bitrates("has no configurable bit rate")
        config.monitor.timeout_hint = (
            "No ECU answers. Is the ignition on, and the bit rate right?"
            if config.polls_obd
            else Message(
                t"Is the ignition on, and the bit rate right? An OBD port behind a gateway "
                t"has no traffic of its own, and needs {Option('obd')}."
            )
        )
        yield config


def make_interface_connector(
    config: InterfaceConfig, simulation: LiveSimulation | None
) -> Connector:
    """Return a function that opens the bus. Raise InputError now if no retry could succeed."""
    clock = config.monitor.clock
    if config.interface == SIMULATOR:
        assert simulation
        return partial(simulation.open_bus, config.bus)
    if config.interface == _REPLAY:
        frames = iter_log_frames(Path(config.channel).expanduser(), config.monitor.add_warning)
        return lambda: ReplayBus(frames, clock, clock.get_time_s())
    interface_class: Callable[[InterfaceConfig], TransmittingInterface] = SocketCanInterface
    if config.interface == "elm327":
        if config.data_bitrate or config.bitrate not in elm327.BITRATES:
            raise InputError(
                t"An ELM327 supports only classic CAN at a {Option('bitrate')} of 500000 or 250000."
            )
        parse_channel(config.channel)
        if not config.polls_obd:
            return elm327.ElmMonitorFactory(config)
        interface_class = elm327.ElmRequester
    elif config.interface == "slcan":
        validate_slcan_bitrates(config)
        interface_class = PythonCanInterface
    elif config.interface != "socketcan":
        build_bus_options(config)
        interface_class = PythonCanInterface
    return (
        (lambda: ObdPoller(interface_class(config), config.monitor))
        if config.polls_obd
        else partial(interface_class, config)
    )


@dataclass
class FrameListener:
    """Forwards a bus's frames, and reports valid frames and runs of error frames to `monitor`."""

    monitor: SourceMonitor
    on_frames: Callable[[list[Frame]], None]
    _consecutive_error_count: int = 0

    def __call__(self, frames: list[Frame]) -> None:
        if not frames:
            return
        self.on_frames(frames)
        if data_frames := [frame for frame in frames if not frame[3] & ERROR]:
            self._consecutive_error_count = 0
            self.monitor.record_frames(len(data_frames), data_frames[0][0], data_frames[-1][0])
            return
        self._consecutive_error_count += len(frames)
        if self._consecutive_error_count >= _MAX_CONSECUTIVE_ERRORS:
            self.monitor.record_disconnect(
                f"{self.monitor.name} gets only bus errors. {BITRATE_MISMATCH_HINT}"
            )
