"""Passive reassembly of ISO-TP (ISO 15765-2) and J1939-21 transfers.

An incomplete transfer is returned too, marked as such: decoders drop it, while the privacy scanner
must still find the frames that carry part of a VIN.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from canfuse.arrays import Ints
from canfuse.logs.frames import EXTENDED, Frames, MessageKey

if TYPE_CHECKING:
    from cantools.database.can import Message

J1939_TRANSPORT_PGNS = (J1939_DATA_PGN := 0xEB00, 0xEC00)  # TP.DT and TP.CM.
_SINGLE_FRAME, _FIRST_FRAME, _CONSECUTIVE_FRAME = range(3)
_REQUEST_TO_SEND, _CLEAR_TO_SEND, _BROADCAST_ANNOUNCE = 0x10, 0x11, 0x20
_ISO_TP_TIMEOUT_S = 1.0  # N_Cr.
_J1939_TIMEOUT_S = 1.25  # T2 and T3, the longest.
_J1939_PACKET_BYTES = 7
_J1939_PRIORITY = 6  # A transfer does not state its message's priority. This is the default.
_MAX_SEGMENT_COUNT = 600  # 4,095 bytes take 586 frames.

# A bus, an id or a pair of J1939 addresses, and ISO-TP's address byte count (-1 for J1939).
_Channel = tuple[str, int, int]


class Segment(NamedTuple):
    """A frame of a transfer, and the range of its bytes in `Transfer.data`."""

    key: MessageKey
    frame: bytes
    start: int
    end: int


@dataclass
class Transfer:
    key: MessageKey  # For J1939, the id that the announced message would have as a frame.
    size: int  # As announced. 0 if the log lacks the first frame.
    start_s: float
    last_s: float
    data: bytes = b""  # With the last frame's padding.
    segments: list[Segment] = field(default_factory=list)
    next_number: int = 1  # The first sequence number that did not arrive in order and in time.
    is_intact: bool = True
    resume_number: int = 0  # The packet that a J1939 receiver asked for.

    @property
    def is_complete(self) -> bool:
        return self.is_intact and 0 < self.size <= len(self.data)

    @property
    def payload(self) -> bytes:
        return self.data[: self.size]

    def append(self, key: MessageKey, frame: bytes, header_length: int) -> None:
        start = len(self.data)
        self.data += frame[header_length:]
        self.segments.append(Segment(key, frame, start, len(self.data)))


class Reassembler:
    """Holds each channel's open transfer across blocks. Methods yield the transfers that end."""

    def __init__(self) -> None:
        self._transfers: dict[_Channel, Transfer] = {}

    def add_iso_tp(
        self, key: MessageKey, frames: Frames, rows: Ints, address_length: int = 0
    ) -> Iterator[Transfer]:
        """Process `rows` of one id. Extended addressing has an `address_length` of 1."""
        channel = (*key, address_length)
        for _, time_s, frame in _iter_frames(frames, rows):
            if len(body := frame[address_length:]) < 2:
                continue
            frame_type, nibble = divmod(body[0], 16)
            if frame_type == _SINGLE_FRAME:
                if pending := self._transfers.get(channel):
                    pending.is_intact = False
                # CAN FD escape: if the nibble is zero, the next byte holds the size.
                size, start = (nibble, 1) if nibble or len(frame) <= 8 else (body[1], 2)
                transfer = Transfer(key, size, time_s, time_s)
                transfer.append(key, frame, address_length + start)
                yield transfer
            elif frame_type == _FIRST_FRAME:
                yield from self._close_transfer(channel)
                transfer = Transfer(key, nibble << 8 | body[1], time_s, time_s)
                transfer.append(key, frame, address_length + 2)
                transfer.is_intact = len(frame) >= 8 and transfer.size > len(transfer.data)
                self._transfers[channel] = transfer
            elif frame_type == _CONSECUTIVE_FRAME:
                yield from self._extend_transfer(channel, key, time_s, frame, nibble)

    def add_j1939(self, frames: Frames, rows: Ints) -> Iterator[Transfer]:
        """Process the TP.CM and TP.DT frames `rows`, in file order: broadcast or RTS/CTS."""
        for key, time_s, frame in _iter_frames(frames, rows):
            destination, source = divmod(key.can_id & 0xFFFF, 256)
            channel = (key.bus, destination << 8 | source, -1)
            if get_parameter_group(key.can_id) == J1939_DATA_PGN:
                yield from (
                    self._extend_transfer(channel, key, time_s, frame, frame[0]) if frame else ()
                )
            elif len(frame) == 8 and frame[0] in (_REQUEST_TO_SEND, _BROADCAST_ANNOUNCE):
                yield from self._close_transfer(channel)
                pgn = int.from_bytes(frame[5:], "little") & 0x3FFFF
                pgn = pgn if pgn >> 8 & 0xFF >= 240 else pgn & ~0xFF | destination
                can_id = EXTENDED | _J1939_PRIORITY << 26 | pgn << 8 | source
                size = int.from_bytes(frame[1:3], "little")
                self._transfers[channel] = Transfer(
                    key._replace(can_id=can_id), size, time_s, time_s
                )
            elif len(frame) == 8 and frame[0] == _CLEAR_TO_SEND:
                transfer = self._transfers.get((key.bus, source << 8 | destination, -1))
                if transfer and time_s - transfer.last_s < _J1939_TIMEOUT_S:
                    transfer.last_s, transfer.resume_number = time_s, frame[2] * bool(frame[1])

    def flush(self) -> Iterator[Transfer]:
        for channel in list(self._transfers):
            yield from self._close_transfer(channel)

    def _close_transfer(self, channel: _Channel) -> Iterator[Transfer]:
        if transfer := self._transfers.pop(channel, None):
            yield transfer

    def _extend_transfer(
        self, channel: _Channel, key: MessageKey, time_s: float, frame: bytes, number: int
    ) -> Iterator[Transfer]:
        is_j1939, transfer = channel[2] < 0, self._transfers.get(channel)
        if transfer and 0 < number == transfer.resume_number <= transfer.next_number:
            transfer.data = transfer.data[: (number - 1) * _J1939_PACKET_BYTES]
            transfer.next_number, transfer.is_intact, transfer.resume_number = number, True, 0
        elif transfer and number == 1 and 1 < len(transfer.segments) < 16:
            yield from self._close_transfer(
                channel
            )  # Another transfer, whose first frame was lost.
        transfer = self._transfers.setdefault(channel, Transfer(key, 0, time_s, time_s))
        modulus, timeout_s = (256, _J1939_TIMEOUT_S) if is_j1939 else (16, _ISO_TP_TIMEOUT_S)
        transfer.append(key, frame, max(channel[2], 0) + 1)
        transfer.is_intact &= (
            number == transfer.next_number % modulus
            and time_s - transfer.last_s < timeout_s
            and (len(frame) >= 8 or len(transfer.data) >= transfer.size)
        )
        transfer.next_number += transfer.is_intact
        transfer.last_s = time_s
        if transfer.is_complete or len(transfer.segments) > _MAX_SEGMENT_COUNT:
            yield from self._close_transfer(channel)


def get_parameter_group(can_id: int) -> int | None:
    """Return the J1939 PGN of a 29-bit id. If PF < 240, PS is a destination and is cleared."""
    pgn = can_id >> 8 & 0x3FFFF
    return (pgn if pgn >> 8 & 0xFF >= 240 else pgn & ~0xFF) if can_id & EXTENDED else None


def is_diagnostic(can_id: int) -> bool:
    """Return whether `can_id` is a diagnostic request or response, which identifies no make."""
    return 0x700 <= can_id <= 0x7FF or (can_id ^ EXTENDED) >> 16 in (0x18DA, 0x18DB)


def uses_iso_tp(message: Message, max_frame_length: int) -> bool:
    """Return whether `message` describes reassembled ISO-TP payloads rather than frames."""
    if message.length <= max(max_frame_length, 8):
        return False
    is_diagnostic_id = is_diagnostic(message.frame_id | EXTENDED * message.is_extended_frame)
    exceeds_frame = message.length > 64 and message.protocol != "j1939"
    return exceeds_frame or (is_diagnostic_id and max_frame_length <= 8)


def _iter_frames(frames: Frames, rows: Ints) -> Iterator[tuple[MessageKey, float, bytes]]:
    columns = (frames.bus, frames.can_id, frames.time_s, frames.length)
    content, width = frames.data[rows].tobytes(), frames.data.shape[1]
    fields = zip(*(column[rows].tolist() for column in columns), strict=True)
    for index, (bus, can_id, time_s, length) in enumerate(fields):
        start = index * width
        yield MessageKey(frames.buses[bus], can_id), time_s, content[start : start + length]
