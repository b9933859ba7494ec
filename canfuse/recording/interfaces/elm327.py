"""ELM327 and OBDLink (STN) adapters: listen-only monitoring, or OBD-II requests.

The commands are from the ELM327 data sheet and OBDLink's Family Reference and Programming Manual.
"""

import logging
import time
from collections import deque

from canfuse.errors import InputError
from canfuse.hints import Message, Option
from canfuse.logs.frames import EXTENDED, format_id
from canfuse.recording.interfaces.config import BITRATE_MISMATCH_HINT, Frame, InterfaceConfig
from canfuse.recording.interfaces.elm_filters import FilterSelector, IdSet, format_common_filter
from canfuse.recording.interfaces.elm_port import PROMPT, ElmPort, parse_frame

BITRATES = (500_000, 250_000)

_RESTART_PERIOD_S = 0.05
_REPLY_TIMEOUT_S = 10.0
_IDLE_TIMEOUT_S = 3.0
_FULL_BUS_MIN_BAUD = 230_400  # About 1,100 frames a second.
# After these messages the chip is asleep, or has lost its settings.
_RESET_MESSAGES = ("LV RESET", "ERR", "LP ALERT", "ELM327")
_INFO_MESSAGES = ("SEARCHING", "NO DATA", "STOPPED", "ACT ALERT", "OK")
_BUS_ERROR_MESSAGES = (
    "CAN ERROR",
    "BUS ERROR",
    "BUS BUSY",
    "FB ERROR",
    "UNABLE TO CONNECT",
    "RX ERROR",
)

_logger = logging.getLogger(__name__)


class _ElmInterface:
    def __init__(self, config: InterfaceConfig) -> None:
        self._config = config
        self._monitor = config.monitor
        # Whether the chip is at its prompt. Otherwise any character interrupts it.
        self.is_ready = True
        self._lines: deque[str] = deque()
        self._arrival_s = 0.0
        self._port = ElmPort(config.channel)
        try:
            self._port.reset()
            self._port.send_required_commands("ATE0", "ATL0", "ATH1")
            self._configure_chip()
        except BaseException:
            self._port.close()
            raise

    def read(self) -> list[Frame]:
        if not self._lines:
            self._lines.extend(self._port.read_lines())
            self._arrival_s = self._monitor.clock.get_time_s()
        frames: list[Frame] = []
        while self._lines:
            if frame := self._parse_line(line := self._lines[0]):
                frames.append((self._arrival_s, self._config.bus, *frame))
            elif frames:
                break  # Return them first, so that a gap begins after them.
            elif line == PROMPT:
                self.is_ready = True
            else:
                self._on_message(line.lstrip("!"))
            self._lines.popleft()
        return frames

    def close(self) -> None:
        self._port.close()

    def _configure_chip(self) -> None:
        raise NotImplementedError

    def _parse_line(self, line: str) -> tuple[int, int, bytes] | None:
        raise NotImplementedError

    def _select_protocol(self, *, is_extended: bool) -> None:
        """Set an explicit protocol, since autodetection transmits. ATSP also writes the EEPROM."""
        protocol = 6 + 2 * BITRATES.index(self._config.bitrate) + is_extended
        if not self._port.try_commands(f"ATTP{protocol}"):
            self._port.send_required_commands(f"ATSP{protocol}")

    def _on_overflow(self) -> None:
        self._monitor.count_overflows(1)

    def _on_message(self, line: str) -> None:
        name = self._monitor.name
        if line.startswith(_RESET_MESSAGES):
            raise InputError(f"{name} reset itself ({line[:20]}), and is set up again.")
        if "BUFFER FULL" in line:
            self._on_overflow()
        elif bus_error := next(
            (bus_error for bus_error in _BUS_ERROR_MESSAGES if bus_error in line), None
        ):
            hint = f"Is the ignition on? If so: {BITRATE_MISMATCH_HINT}"
            self._monitor.record_disconnect(f"{name} reports {bus_error}. {hint}")
        elif not line.startswith(_INFO_MESSAGES):
            self._monitor.record_drops(1, "the adapter sent truncated lines or error reports")


class ElmMonitorFactory:
    """Opens the adapter, and keeps the selected filter across reconnections."""

    def __init__(self, config: InterfaceConfig) -> None:
        self._config = config
        self._selector: FilterSelector | None = None

    def __call__(self) -> ElmMonitor:
        monitor = ElmMonitor(self._config, self._selector)
        self._selector = monitor.selector
        return monitor


class ElmMonitor(_ElmInterface):
    """Has no `send`. The chip neither acknowledges nor sends flow control while it monitors."""

    selector: FilterSelector

    def __init__(self, config: InterfaceConfig, selector: FilterSelector | None = None) -> None:
        self._previous_selector = selector
        self._started_s = self._active_s = 0.0
        self._has_overflowed = self._is_interrupted = False
        self._filter_ids: IdSet | None = None
        required_ids = config.required_ids
        # A protocol has one id width: that of steering and speed, or else of most ids.
        sample_ids = [can_id for signal in config.priority_ids for ids in signal for can_id in ids]
        widths = [can_id >= EXTENDED for can_id in sample_ids or required_ids]
        self._is_extended = 2 * sum(widths) > len(widths)
        self._ids = frozenset(
            can_id for can_id in required_ids if (can_id >= EXTENDED) == self._is_extended
        )
        super().__init__(config)

    def read(self) -> list[Frame]:
        if not self._lines:
            if self._filter_ids != self.selector.ids:
                self._apply_filter()
            if self.is_ready:
                self._start_monitoring()
        if frames := super().read():
            self._active_s = time.monotonic()
        self._check_connection()
        if self.selector.is_selected:
            return frames
        if self._filter_ids != self.selector.ids:
            return []  # These lines passed the previous filter.
        frames = self.selector.update(frames, time.monotonic(), has_overflowed=self._has_overflowed)
        self._report_filter()
        return frames

    def flush(self) -> list[Frame]:
        frames = self.selector.select_current_filter() if self.selector.has_frames else []
        self._report_filter()
        return frames

    def close(self) -> None:
        self._port.close(is_monitoring=not (self.is_ready or self._is_interrupted))

    def _configure_chip(self) -> None:
        port, config = self._port, self._config
        port.send_required_commands("ATCAF0")
        port.try_commands("ATS0")  # A line of 8 bytes shrinks from 30 characters to 21.
        self._has_length = port.try_commands("ATD1")
        # Some clones answer STI and lack the other ST commands.
        self._is_stn = "STN" in port.send_command("STI") and port.try_commands("STCMM 0")
        port.raise_baud(is_stn=self._is_stn)
        if self._is_stn:
            port.send_required_commands(f"STP {31 + self._is_extended}", "STCMM 0")
            if config.bitrate != BITRATES[0]:
                port.send_required_commands(f"STPBR {config.bitrate}")
        else:
            self._select_protocol(is_extended=self._is_extended)
            port.try_commands("ATCSM1")  # Older chips reject it, and are always listen-only.
        if excluded_ids := [can_id for can_id in config.required_ids if can_id not in self._ids]:
            self._monitor.add_warning(
                f"{self._monitor.name} receives ids of one width only, so it omits "
                f"{', '.join(map(format_id, excluded_ids))}."
            )
        if not config.required_ids and port.baud < _FULL_BUS_MIN_BAUD:
            self._monitor.add_warning(
                Message(
                    t"{self._monitor.name} is too slow for an unfiltered bus. Give "
                    t"{Option('vehicle')}, so that it forwards only the required ids."
                )
            )
        # An ELM327's single mask over all the profile's ids passes most of the bus.
        try_all_ids = self._is_stn or port.baud >= _FULL_BUS_MIN_BAUD
        self.selector = self._previous_selector or FilterSelector(
            self._ids, config.priority_ids, try_all_ids=try_all_ids
        )
        self._apply_filter()
        self._report_filter()

    def _start_monitoring(self) -> None:
        # Rate-limit restarts, so that an immediate error causes no busy loop.
        time.sleep(max(self._started_s + _RESTART_PERIOD_S - time.monotonic(), 0))
        self._started_s = self._active_s = time.monotonic()
        self.is_ready = self._is_interrupted = self._has_overflowed = False
        self._port.write("STM" if self._is_stn else "ATMA")  # STMA ignores the filters.

    def _apply_filter(self) -> None:
        port, ids = self._port, sorted(self.selector.ids)
        if not self.is_ready:
            if not (self._has_overflowed or self._is_interrupted):  # Both end with a prompt.
                port.stop_monitoring()
            port.wait_for_prompt()
            self.is_ready = True
        pattern, mask = format_common_filter(ids)
        if self._is_stn:
            clear, add = ("STFAC", "STFPA") if port.try_commands("STFAC") else ("STFCP", "STFAP")
            port.send_required_commands(clear)
            commands = [f"{add} {','.join(format_common_filter([can_id]))}" for can_id in ids]
            if not (commands and port.try_commands(*commands)):  # Too many give OUT OF MEMORY.
                port.send_required_commands(clear, f"{add} {pattern},{mask}")
        elif ids:
            port.send_required_commands(f"ATCF{pattern}", f"ATCM{mask}")
        self._filter_ids = self.selector.ids
        _logger.info("%s filters for ids [%s]", self._monitor.name, ", ".join(map(format_id, ids)))

    def _report_filter(self) -> None:
        if self.selector.is_selected and self.selector.ids != self._ids:
            self._monitor.add_warning(
                f"The serial link of {self._monitor.name} is too slow for all of the vehicle's "
                "signals, so its filter is set for steering and speed "
                f"(ids {', '.join(map(format_id, sorted(self.selector.ids)))})."
            )

    def _check_connection(self) -> None:
        """Probe an idle chip: a reset baud rate or a lost Wi-Fi link looks like an idle bus."""
        if time.monotonic() - self._active_s < _IDLE_TIMEOUT_S or self.is_ready:
            return
        if self._is_interrupted:
            raise InputError(f"{self._monitor.name} has stopped answering, and is set up again.")
        self._port.stop_monitoring()
        self._is_interrupted, self._active_s = True, time.monotonic()

    def _parse_line(self, line: str) -> tuple[int, int, bytes] | None:
        return parse_frame(line, has_length=self._has_length, is_extended=self._is_extended)

    def _on_overflow(self) -> None:
        super()._on_overflow()
        self._has_overflowed = True
        if self.selector.is_selected:
            self._monitor.record_disconnect(
                f"{self._monitor.name} cannot forward this many frames (BUFFER FULL)."
            )


class ElmRequester(_ElmInterface):
    _request_id: int | None = None
    _sent_s = 0.0

    def read(self) -> list[Frame]:
        if not self.is_ready and time.monotonic() - self._sent_s > _REPLY_TIMEOUT_S:
            raise InputError(f"{self._monitor.name} has stopped answering. Replug it.")
        if self.is_ready and not self._lines:
            time.sleep(self._config.read_timeout_s)  # The chip prints nothing at the prompt.
            return []
        return super().read()

    def send(self, can_id: int, data: bytes) -> None:
        if can_id != self._request_id:
            self._select_protocol(is_extended=can_id >= EXTENDED)
            self._request_id = can_id
        self.is_ready, self._sent_s = False, time.monotonic()
        self._port.write(data[1 : 1 + data[0]].hex().upper())

    def _configure_chip(self) -> None:
        self._port.try_commands("ATS1")  # Chips that lack it always print spaces.
        # The chip waits this long, in steps of 4 ms, for further ECUs. They have 50 ms to answer.
        self._port.try_commands("ATST19")

    def _parse_line(self, line: str) -> tuple[int, int, bytes] | None:
        """Parse a reply and restore its padding. The first byte is the ISO-TP length."""
        if not (frame := parse_frame(line, has_length=False)) or not frame[2]:
            return None
        can_id, flags, data = frame
        return (can_id, flags, data.ljust(8, b"\0")) if len(data) > min(data[0], 7) else None
