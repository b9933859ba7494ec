"""OBD-II mode 01 replies, normalized to the layout of obd2.dbc."""

from collections.abc import Iterator
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import Ints
from canfuse.bus.dbc import load_dbc
from canfuse.bus.decode import SignalGroup, decode_message
from canfuse.bus.transport import Reassembler
from canfuse.logs.frames import EXTENDED, Frames, MessageKey

if TYPE_CHECKING:
    from cantools.database.can import Message


_MODE_01_REPLY = 0x41
_SKIP_PREFIX = "SKIP_"  # Signals of obd2.dbc that state only the length of a PID's value.


@cache
def load_obd_message() -> Message:
    """Return the one message of obd2.dbc, which is multiplexed by PID."""
    (message,) = load_dbc(Path(str(files("canfuse_dbc") / "obd2.dbc"))).messages.values()
    return message


@cache
def get_pid_lengths() -> dict[int, int]:
    """Return the length in bytes of each PID's value, as obd2.dbc states it."""
    signals = load_obd_message().signals
    return {pid: layout.length // 8 for layout in signals for pid in layout.multiplexer_ids or ()}


@cache
def get_decoded_pids() -> frozenset[int]:
    """Return the PIDs whose values become signals."""
    return frozenset(
        pid
        for layout in load_obd_message().signals
        if not layout.name.startswith(_SKIP_PREFIX)
        for pid in layout.multiplexer_ids or ()
    )


def is_reply(can_id: int) -> bool:
    """Return whether `can_id` is an OBD-II response id: 7E8 to 7EF, or 18DAF1xx."""
    return 0x7E8 <= can_id <= 0x7EF or can_id >> 8 == (EXTENDED | 0x18DAF100) >> 8


class ObdReplyDecoder:
    """Decodes mode 01 replies, holding each ECU's incomplete one across blocks."""

    def __init__(self) -> None:
        self._reassembler = Reassembler()

    def decode(self, key: MessageKey, frames: Frames, rows: Ints) -> Iterator[SignalGroup]:
        """Yield one group per PID in the replies that `rows` of `frames` complete."""
        replies = self.reassemble_frames(key, frames, rows)
        for group in decode_message(load_obd_message(), replies, np.arange(len(replies))).groups:
            for name, values in group.values.items():
                if name != "PID" and not name.startswith(_SKIP_PREFIX):
                    yield SignalGroup(group.time_s, {name: values})

    def reassemble_frames(self, key: MessageKey, frames: Frames, rows: Ints) -> Frames:
        """Return one padded single frame per PID, timestamped at the first frame of its reply."""
        times_s, payloads = [], []
        for transfer in self._reassembler.add_iso_tp(key, frames, rows):
            for pid_field in _split_pids(transfer.payload) if transfer.is_complete else ():
                times_s.append(transfer.start_s)
                payloads.append(
                    bytes((len(pid_field) + 1, _MODE_01_REPLY, *pid_field)).ljust(8, b"\0")
                )
        zeros = np.zeros(len(times_s), np.uint8)
        can_ids = np.full(len(times_s), key.can_id, np.uint32)
        data = np.frombuffer(b"".join(payloads), np.uint8).reshape(-1, 8)
        return Frames(np.array(times_s), zeros, can_ids, zeros, zeros + 8, data, (key.bus,))


def _split_pids(reply: bytes) -> Iterator[bytes]:
    """Yield each PID with its value, or only the first if the lengths do not sum to the reply's."""
    if len(reply) < 3 or reply[0] != _MODE_01_REPLY:
        return
    lengths, fields, offset = get_pid_lengths(), [], 1
    while offset < len(reply) and reply[offset] in lengths:
        end = offset + 1 + lengths[reply[offset]]
        fields.append(reply[offset:end])
        offset = end
    if offset == len(reply):
        yield from fields
    elif fields and len(fields[0]) == 1 + lengths[reply[1]]:
        yield fields[0]
