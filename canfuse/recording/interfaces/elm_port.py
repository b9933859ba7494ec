"""The serial command protocol of ELM327 and STN chips, and the parser of their frame lines."""

import logging
import re
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import urlsplit

import serial

from canfuse.errors import InputError
from canfuse.logs.frames import EXTENDED, MAX_EXTENDED_ID, MAX_STANDARD_ID, REMOTE
from canfuse.recording.clock import DEVICE_POLL_INTERVAL_S, wait_until
from canfuse.recording.source_thread import READ_TIMEOUT_S

PROMPT = ">"

_BAUDS = (38_400, 115_200, 9600, 230_400, 500_000, 2_000_000)
_ELM_FAST_BAUDS = (500_000, 115_200)
_STN_FAST_BAUDS = (2_000_000, *_ELM_FAST_BAUDS)
_ELM_BAUD_CLOCK_HZ = 4_000_000  # ATBRD takes a divisor of this.
_PROBE_TIMEOUT_S = 0.5
_COMMAND_TIMEOUT_S = 3.0
_MAX_LINE_LENGTH = 256
_READ_BYTES = 1 << 16
_LINE_END = re.compile(r"[\r\n]+|(>)")
_FRAME = re.compile(
    r"(?P<id>[0-9A-F]{3}|[0-9A-F]{2}(?: [0-9A-F]{2}){3})(?: (?P<length>[0-8]))?"
    r"(?:(?P<data>(?: [0-9A-F]{2}){0,8})|(?P<remote> RTR))"
)
# A line without spaces has fixed field widths.
_COMPACT_FRAMES = {
    (is_extended, has_length): re.compile(
        f"(?P<id>[0-9A-F]{{{8 if is_extended else 3}}})(?P<length>[0-8]{{{has_length:d}}})"
        "(?:(?P<data>(?:[0-9A-F]{2}){0,8})|(?P<remote> ?RTR))"
    )
    for is_extended in (False, True)
    for has_length in (False, True)
}

_logger = logging.getLogger(__name__)


def parse_channel(channel: str) -> tuple[str, int | None]:
    """Split PORT[@BAUD] or socket://HOST:PORT into the port and the baud rate."""
    if "://" in channel:
        with suppress(ValueError):
            url = urlsplit(channel)
            if url.scheme == "socket" and url.hostname and url.port and "@" not in channel:
                return channel, None
        raise InputError(
            "A Wi-Fi adapter is written elm327:socket://HOST:PORT, and takes no baud rate."
        )
    name, _, baud = channel.partition("@")
    if baud and not (baud.isdecimal() and int(baud)):
        raise InputError(f"'{baud}' is not a baud rate. Write elm327:PORT@38400.")
    return name, int(baud) if baud else None


class ElmPort:
    """Never sends a bare CR at the prompt: that repeats what may be another app's request."""

    def __init__(self, channel: str) -> None:
        self.name, baud = parse_channel(channel)
        is_network = "://" in self.name
        self._bauds = (baud or _BAUDS[0],) if baud or is_network else _BAUDS
        # A Bluetooth or Wi-Fi module talks to the chip at a rate that the host cannot change.
        self._is_baud_fixed = bool(baud) or is_network or "rfcomm" in self.name
        self._is_baud_raised = False
        self._partial_line = ""
        self._lines: deque[str] = deque()
        self._serial = serial.serial_for_url(
            self.name, self._bauds[0], timeout=0, write_timeout=_COMMAND_TIMEOUT_S, exclusive=True
        )
        try:
            self._detect_baud()
        except BaseException:
            self._serial.close()
            raise

    @property
    def baud(self) -> int:
        return self._serial.baudrate

    def write(self, command: str) -> None:
        self._serial.write(f"{command}\r".encode())

    def read_lines(self) -> list[str]:
        """Return the complete lines received. The prompt counts as a line."""
        lines = list(wait_until(self._receive, READ_TIMEOUT_S, DEVICE_POLL_INTERVAL_S))
        self._lines.clear()
        return lines

    def reset(self) -> None:
        """Send ATZ, which also restores the baud rate that an interrupted run may have raised."""
        self.write("ATZ")
        if self._read_reply(_COMMAND_TIMEOUT_S) is None:
            self._detect_baud()

    def raise_baud(self, *, is_stn: bool) -> None:
        """Switch to the highest baud rate at which the chip's handshake succeeds, until `close`."""
        if self._is_baud_fixed:
            return
        identity = self.send_command("STI" if is_stn else "ATI")
        for baud in _STN_FAST_BAUDS if is_stn else _ELM_FAST_BAUDS:
            command = f"STBR {baud}" if is_stn else f"ATBRD{round(_ELM_BAUD_CLOCK_HZ / baud):02X}"
            if baud <= self.baud or self._try_baud(baud, command, identity):
                break
        _logger.info("%r on %s runs at %d baud", identity[:40], self.name, self.baud)

    def send_command(self, command: str) -> str:
        self.write(command)
        if (reply := self._read_reply(_COMMAND_TIMEOUT_S)) is None:
            raise InputError(f"The adapter on {self.name} did not answer {command}. Replug it.")
        return reply

    def try_commands(self, *commands: str) -> bool:
        return all("OK" in self.send_command(command) for command in commands)

    def send_required_commands(self, *commands: str) -> None:
        for command in commands:
            if not self.try_commands(command):
                raise InputError(
                    f"The adapter on {self.name} refuses {command}, as some clones do. "
                    "Use another adapter."
                )

    def stop_monitoring(self) -> None:
        """Any character ends monitoring. At the prompt, some clones reject a leading space."""
        self._serial.write(b" ")

    def wait_for_prompt(self) -> None:
        """Read up to the prompt, and discard the frames that are still in transit."""
        if self._read_reply(_COMMAND_TIMEOUT_S) is None:
            raise InputError(f"The adapter on {self.name} did not stop monitoring. Replug it.")

    def close(self, *, is_monitoring: bool = False) -> None:
        with self._serial:
            if is_monitoring:
                self.stop_monitoring()
                self._read_reply(_PROBE_TIMEOUT_S)
            if self._is_baud_raised:
                self.write("ATZ")  # Other programs expect the default baud rate.
                self._serial.flush()

    def _detect_baud(self) -> None:
        # The first probe is repeated, since stale input in the chip may invalidate it.
        if not any(map(self._probe_baud, (self._bauds[0], *self._bauds))):
            raise InputError(
                f"No ELM327 answers on {self.name}. Check that it is plugged into the car, "
                "and give its baud rate if that is unusual: elm327:PORT@BAUD."
            )

    def _probe_baud(self, baud: int) -> bool:
        try:
            self._serial.baudrate = baud
        except ValueError, serial.SerialException:
            return False  # The host's UART does not support it.
        self._receive().clear()
        # A busy chip discards this character and prints a prompt. An idle one keeps it.
        self._serial.write(b"A")
        was_busy = self._read_reply(READ_TIMEOUT_S) is not None
        self.write("ATI" if was_busy else "TI")
        if self._read_reply(_PROBE_TIMEOUT_S) is None:
            return False
        # That prompt may have been a late one for the interruption, with the answer still to come.
        self._read_reply(2 * READ_TIMEOUT_S)
        return True

    def _try_baud(self, baud: int, command: str, identity: str) -> bool:
        """The handshake of the data sheet's "Using Higher RS232 Baud Rates", which STBR shares.

        The chip prints OK, switches, and prints `identity`. It reverts unless a CR follows.
        """
        previous_baud = self.baud
        self.write(command)
        if self._read_through(lambda line: line in ("OK", PROMPT), _COMMAND_TIMEOUT_S)[-1:] != [
            "OK"
        ]:
            return False
        with suppress(ValueError, serial.SerialException):  # The host's UART may not support it.
            self._serial.baudrate = baud
            lines = self._read_through(lambda line: line in (PROMPT, identity), _PROBE_TIMEOUT_S)
            if lines[-1:] == [identity]:
                self.write("")
                self._is_baud_raised = "OK" in (self._read_reply(_PROBE_TIMEOUT_S) or "")
        if not (self._is_baud_raised or self._probe_baud(previous_baud)):
            self._detect_baud()
            self._is_baud_raised = self.baud != previous_baud
        return self._is_baud_raised

    def _receive(self) -> deque[str]:
        """Return the queue of complete lines, after one non-blocking read."""
        # The data sheet warns of stray NUL bytes.
        received = self._serial.read(_READ_BYTES).replace(b"\0", b"")
        *lines, partial_line = _LINE_END.split(
            self._partial_line + received.decode("ascii", "replace")
        )
        self._partial_line = partial_line[:_MAX_LINE_LENGTH]
        self._lines.extend(line.strip() for line in lines if line and not line.isspace())
        return self._lines

    def _read_reply(self, timeout_s: float) -> str | None:
        """Return the text before the next prompt, or None on timeout."""
        if not (lines := self._read_through(PROMPT.__eq__, timeout_s)):
            return None
        self._lines.clear()
        return " ".join(lines[:-1])

    def _read_through(self, is_last: Callable[[str], bool], timeout_s: float) -> list[str]:
        """Return the lines up to the first for which `is_last` holds, or none on timeout."""

        def poll_lines() -> list[str]:
            matches = (count for count, line in enumerate(self._receive(), 1) if is_last(line))
            return [self._lines.popleft() for _ in range(next(matches, 0))]

        return wait_until(poll_lines, timeout_s, DEVICE_POLL_INTERVAL_S)


def parse_frame(
    line: str, *, has_length: bool, is_extended: bool = False
) -> tuple[int, int, bytes] | None:
    """Return the id, flags and payload. The printed length reveals a truncated line.

    `is_extended` gives the id's width in a line without spaces.
    """
    match = _COMPACT_FRAMES[is_extended, has_length].fullmatch(line) or _FRAME.fullmatch(line)
    if not match:
        return None
    digits, data = match["id"].replace(" ", ""), bytes.fromhex(match["data"] or "")
    is_extended = len(digits) > 3
    if int(digits, 16) > (MAX_EXTENDED_ID if is_extended else MAX_STANDARD_ID):
        return None
    is_complete = match["length"] == str(len(data)) if has_length else bool(data)
    if not (is_complete or match["remote"]):
        return None
    return int(digits, 16) | EXTENDED * is_extended, REMOTE * bool(match["remote"]), data
