"""slcan adapters. python-can parses and sends frames, and this module opens the channel.

Lawicel-compatible firmware answers each command with CR or BEL, and `L` opens it listen-only.
The stock firmware of CANable and CANtact (`slcan.c` in normaldotcom/canable2-fw, canable-fw and
linklayer/cantact-fw) answers no command except CANable's `V`. It has no `L`, and `O` resets the
mode that `M1` selects, so it always acknowledges frames.
"""

import logging
import re
import time
from collections import deque
from collections.abc import Callable
from typing import override

import can
from can.interfaces.slcan import slcanBus

from canfuse.errors import InputError
from canfuse.hints import Message, Option
from canfuse.recording.clock import wait_until
from canfuse.recording.interfaces.config import InterfaceConfig

MALFORMED_LINES = "the adapter sent malformed lines"

_BOOT_DELAY_S = 2.0  # Opening the port resets an Arduino-based adapter.
_CLOSE_DELAY_S = 0.1
_REPLY_TIMEOUT_S = 0.5
_READ_BYTES = 1 << 16
_MAX_LINE_LENGTH = 256
_ACCEPTED, _REJECTED = "\r", "\a"
_LINE_END = re.compile(r"(?<=[\r\a])")
_FRAME_PREFIX = re.compile(r"[tTrRdDbBx]")
_FRAME = re.compile(r"[tTrRdDbBx][0-9A-Fa-f]{4,}\r")
_STOCK_VERSION = re.compile("canable|cantact", re.IGNORECASE)

_logger = logging.getLogger(__name__)


def validate_slcan_bitrates(config: InterfaceConfig) -> None:
    for option, rate, supported in (
        ("bitrate", config.bitrate, slcanBus._BITRATES),
        ("data-bitrate", config.data_bitrate or 0, slcanBus._DATA_BITRATES),
    ):
        if rate not in supported:
            rates = ", ".join(map(str, sorted(supported)))
            raise InputError(
                t"slcan has no {Option(option, str(rate))}.", hint=f"Give one of {rates}."
            )


class SlcanBus(slcanBus):
    """Never writes an empty command, which makes CANable firmware repeat the previous one."""

    def __init__(self, config: InterfaceConfig) -> None:
        self._config = config
        self._lines: deque[str] = deque()
        self._partial_line = ""
        super().__init__(
            config.channel,
            sleep_after_open=_BOOT_DELAY_S,
            listen_only=not config.polls_obd,
            timeout=0,
        )

    @override
    def open(self) -> None:
        """Detect the firmware, set the bit rates and open the channel. The constructor calls it."""
        try:
            self._open_channel()
        except BaseException:
            self.serialPortOrig.close()
            raise

    def _open_channel(self) -> None:
        config = self._config
        self._write("C")
        time.sleep(_CLOSE_DELAY_S)
        self.flush()
        version = (self._send_query("V", lambda line: not _FRAME.fullmatch(line)) or "").strip(
            "\r\a"
        )
        reply = self._send_command(self._BITRATES[config.bitrate])
        has_replies = reply is not None
        _logger.info("slcan firmware: version=%r, has_replies=%s", version[:80], has_replies)
        is_stock = not has_replies and bool(_STOCK_VERSION.search(version))
        is_first_generation = "canable2" not in version and (
            is_stock or not (has_replies or version)
        )
        if reply == _REJECTED or (is_first_generation and config.bitrate == 83_300):
            raise InputError(
                t"{config.monitor.name} does not support {Option('bitrate', str(config.bitrate))}."
            )
        if config.data_bitrate and (
            is_first_generation
            or self._send_command(self._DATA_BITRATES[config.data_bitrate]) == _REJECTED
        ):
            raise InputError(
                t"The firmware of {config.monitor.name} does not support CAN FD at "
                t"{Option('data-bitrate', str(config.data_bitrate))}.",
                hint="Use an adapter that does, such as a CANable 2.0.",
            )
        if not (config.polls_obd or is_stock) and self._try_listen_only(has_replies=has_replies):
            return
        self._write("O")
        if config.polls_obd:
            return
        if is_stock or has_replies:
            cause = "has no listen-only mode, so it acknowledges frames"
        else:
            cause = (
                "did not respond to the listen-only command, like CANtact's stock firmware. "
                "It was opened in normal mode, in which it acknowledges frames"
            )
        config.monitor.add_warning(
            Message(
                t"The firmware of {config.monitor.name} {cause}. At a wrong {Option('bitrate')} "
                t"that disturbs the bus. With candleLight firmware, it is a SocketCAN link "
                t"that can be listen-only."
            )
        )

    def _try_listen_only(self, *, has_replies: bool) -> bool:
        if has_replies:
            return self._send_command("L") != _REJECTED
        self._write("L")  # Without replies, only a frame shows that the channel is open.
        return wait_until(lambda: any(map(_FRAME.fullmatch, self._receive())), _REPLY_TIMEOUT_S)

    def _send_command(self, command: str) -> str | None:
        """Return `_ACCEPTED`, `_REJECTED`, or None if the firmware does not reply."""
        return self._send_query(command, lambda line: line in (_ACCEPTED, _REJECTED))

    def _send_query(self, command: str, is_reply: Callable[[str], bool]) -> str | None:
        """Discard earlier input, and return the first reply. Frames stay queued."""
        self._receive().clear()
        self._write(command)
        return wait_until(lambda: next(filter(is_reply, self._receive()), None), _REPLY_TIMEOUT_S)

    def _receive(self) -> deque[str]:
        """Return the queue of complete lines, after one non-blocking read."""
        text = self.serialPortOrig.read(_READ_BYTES).decode("ascii", "replace")
        *lines, partial_line = _LINE_END.split(self._partial_line + text)
        self._partial_line = partial_line[:_MAX_LINE_LENGTH]
        self._lines.extend(lines)
        return self._lines

    @override
    def _read(self, timeout: float | None) -> str | None:
        return self._lines.popleft()

    @override
    def _recv_internal(self, timeout: float | None) -> tuple[can.Message | None, bool]:
        """Never blocks. Counts the malformed frames, which python-can discards."""
        while self._lines or self._receive():
            is_frame = _FRAME_PREFIX.match(self._lines[0])
            if message := super()._recv_internal(0)[0]:
                return message, False
            if is_frame:
                self._config.monitor.record_drops(1, MALFORMED_LINES)
        return None, False
