"""An ELM327 or STN chip with its filters, transmit buffer and UART, on a replayed bus.

It follows the ELM327 data sheet (ATBRD handshake, ATCF and ATCM, BUFFER FULL) and OBDLink's
programming manual. The link is computed from the frames' timestamps, so that a slow test machine
delays the output and causes no overflow.
"""

import math
import os
import select
import time
from collections import deque

from tests.recording.rig import PtyDevice

DEFAULT_BAUD = 38_400
BUFFER_BYTES = 256
BITS_PER_CHARACTER = 10
HANDSHAKE_DELAY_S = 0.075
HANDSHAKE_TIMEOUT_S = 0.4  # The chip's is 0.075 s, which a loaded test machine can miss.


def serialize_frames(frames):
    """Space the frames as a 500 kbit/s bus does. A logger gives a whole batch one timestamp."""
    end_s = -math.inf
    for time_s, can_id, data in frames:
        end_s = max(time_s, end_s + (47 + 8 * len(data)) / 500_000)
        yield end_s, can_id, data


class ElmModel(PtyDevice):
    def __init__(self, path, frames, *, is_stn=False, max_baud=None):
        """`frames` are (time_s, can_id, data). Without `max_baud`, the chip lacks ATBRD."""
        super().__init__(path)
        self.is_stn, self.max_baud = is_stn, max_baud
        self.overflow_count = 0
        self._frames, self._origin_s = deque(serialize_frames(frames)), None
        self._output, self._link_free_s = deque(), 0.0
        self.reset()

    @property
    def is_finished(self):
        return not (self._frames or self._output)

    def reset(self):
        self.baud, self.is_monitoring, self._handshake = DEFAULT_BAUD, False, None
        self._flags = {"E": True, "S": True, "D": False}
        self._pattern = self._mask = 0
        self._pass_filters = []

    def on_character(self, character):
        if not self._is_link_usable(self.baud):
            return
        if self._handshake:
            if character == "\r":
                self._handshake = None
                self._queue_output("OK\r\r>")
        elif self.is_monitoring:
            self.is_monitoring = False
            self._queue_output("STOPPED\r\r>")
        else:
            super().on_character(character)

    def on_command(self, command):
        assert command.startswith(("AT", "ST", "TI")), f"{command!r} would be sent on the bus"
        self._queue_output(f"{command}\r" * self._flags["E"])
        if command == ("STM" if self.is_stn else "ATMA"):
            self.is_monitoring = True
            if self._origin_s is None and self._frames:
                self._origin_s = time.monotonic() - self._frames[0][0]
        elif self.max_baud and command.startswith("STBR" if self.is_stn else "ATBRD"):
            self._queue_output("OK\r")
            self._link_free_s += HANDSHAKE_DELAY_S
            self._handshake = (self._link_free_s + HANDSHAKE_TIMEOUT_S, self.baud)
            self.baud = int(command[4:]) if self.is_stn else 4_000_000 / int(command[5:], 16)
            self._queue_output(f"{self._execute_command('STI' if self.is_stn else 'ATI')}\r")
        else:
            reply = self._execute_command(command)
            self._queue_output(f"{reply}\r\r>")

    def _execute_command(self, command):
        if command.startswith(("ATBRD", "STBR", "TI")) or (command[0] == "S" and not self.is_stn):
            return "?"
        if command == "ATZ":
            self.reset()
        if command in ("ATZ", "ATI", "STI"):
            return "STN1110 v4.2.1" if command == "STI" else "ELM327 v1.5"
        if command[:-1] in ("ATE", "ATS", "ATD"):
            self._flags[command[2]] = command[3] == "1"
        elif command.startswith("ATCF"):
            self._pattern = int(command[4:], 16)
        elif command.startswith("ATCM"):
            self._mask = int(command[4:], 16)
        elif command == "STFAC":
            self._pass_filters = []
        elif command.startswith("STFPA"):
            self._pass_filters.append([int(field, 16) for field in command[5:].split(",")])
        return "OK"

    def _is_link_usable(self, baud):
        import termios

        speed = termios.tcgetattr(self._slave)[4]
        rates = (9600, 38_400, 115_200, 230_400, 500_000, 2_000_000)
        host_baud = next((rate for rate in rates if getattr(termios, f"B{rate}", 0) == speed), 0)
        return abs(host_baud / baud - 1) < 0.03 and host_baud <= (self.max_baud or DEFAULT_BAUD)

    def _queue_output(self, text, time_s=None):
        start_s = max(self._link_free_s, time_s or time.monotonic())
        self._link_free_s = start_s + len(text) * BITS_PER_CHARACTER / self.baud
        self._output.append((self._link_free_s, self.baud, text))

    def _receive_frame(self, time_s, can_id, data):
        filters = self._pass_filters if self.is_stn else [(self._pattern, self._mask)]
        if not any(can_id & mask == pattern & mask for pattern, mask in filters):
            return
        fields = [f"{can_id:03X}", *[str(len(data))] * self._flags["D"]]
        fields += [f"{byte:02X}" for byte in data]
        line = "".join(field + " " * self._flags["S"] for field in fields) + "\r"
        backlog_bytes = (self._link_free_s - time_s) * self.baud / BITS_PER_CHARACTER
        if backlog_bytes + len(line) > BUFFER_BYTES:
            self.is_monitoring, line = False, "BUFFER FULL\r\r>"
            self.overflow_count += 1
        self._queue_output(line, time_s)

    def _run_io_loop(self):
        while self._is_connected:
            has_input = select.select([self._master], [], [], 0.002)[0]
            now_s = time.monotonic()
            while self._origin_s and self._frames and self._origin_s + self._frames[0][0] <= now_s:
                time_s, can_id, data = self._frames.popleft()
                if self.is_monitoring:
                    self._receive_frame(self._origin_s + time_s, can_id, data)
            for character in os.read(self._master, 1024).decode() if has_input else "":
                self.on_character(character)
            if self._handshake and now_s > self._handshake[0]:
                self.baud, self._handshake = self._handshake[1], None
                self._queue_output("\r>")
            while self._output and self._output[0][0] <= now_s:
                _, baud, text = self._output.popleft()
                self.write_output(text if self._is_link_usable(baud) else "\xfe" * len(text))
