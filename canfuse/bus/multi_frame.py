"""Decoding reassembled ISO-TP and J1939 transfers with the messages of a DBC."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from canfuse.arrays import Ints
from canfuse.bus.decode import DecodedMessage, LengthHistograms, decode_message, decode_payloads
from canfuse.bus.transport import Reassembler, Transfer, uses_iso_tp
from canfuse.logs.frames import Frames, MessageKey

if TYPE_CHECKING:
    from cantools.database.can import Message

_NEGATIVE_RESPONSE = b"\x7f"


@dataclass
class MessageDecoder:
    """Decodes one id across blocks: its frames or, if the message needs that, ISO-TP transfers."""

    message: Message
    _histograms: LengthHistograms = field(default_factory=dict)
    _reassembler: Reassembler = field(default_factory=Reassembler)
    _max_frame_length: int = 0

    def decode_frames(self, key: MessageKey, frames: Frames, rows: Ints) -> DecodedMessage:
        if self.message.length > 8:
            max_length = int(frames.length[rows].max(initial=0))
            self._max_frame_length = max(self._max_frame_length, max_length)
        if uses_iso_tp(self.message, self._max_frame_length):
            return decode_replies(self.message, self._reassembler.add_iso_tp(key, frames, rows))
        return decode_message(self.message, frames, rows, self._histograms)


def decode_replies(message: Message, transfers: Iterable[Transfer]) -> DecodedMessage:
    """Decode the complete, positive replies among ISO-TP `transfers`.

    A DBC counts bits either from the service id or, as CSS Electronics' files do, from a length
    byte before it. The convention under which more multiplexer values are known applies.
    """
    replies = [
        transfer
        for transfer in transfers
        if transfer.is_complete and not transfer.data.startswith(_NEGATIVE_RESPONSE)
    ]
    candidates = [
        decode_transfers(message, replies, has_length_byte=flag) for flag in (False, True)
    ]
    if not message.is_multiplexed():
        return candidates[any(reply.size + 1 == message.length for reply in replies)]
    return min(candidates, key=lambda decoded: decoded.unknown_multiplexer_count)


def decode_transfers(
    message: Message, transfers: list[Transfer], *, has_length_byte: bool = False
) -> DecodedMessage:
    """Decode complete `transfers`, each at the time of its first frame."""
    payloads = [
        (bytes([transfer.size & 0xFF]) * has_length_byte + transfer.payload)[: message.length]
        for transfer in transfers
    ]
    return decode_payloads(
        message, np.array([transfer.start_s for transfer in transfers]), payloads
    )
