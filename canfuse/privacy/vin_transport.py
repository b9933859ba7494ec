"""VINs in transport protocols: ISO-TP (OBD-II, UDS, KWP2000) and J1939.

Each frame that holds VIN bytes is identified, even in an incomplete transfer.
"""

from collections.abc import Iterable

import numpy as np

from canfuse.arrays import Image, Ints
from canfuse.bus.transport import (
    J1939_DATA_PGN,
    Reassembler,
    Transfer,
    get_parameter_group,
    is_diagnostic,
)
from canfuse.logs.frames import Frames, MessageKey
from canfuse.privacy.frame_rule import FrameRule
from canfuse.privacy.text import (
    IS_VIN_CHARACTER,
    VIN_CHARACTER_RUN,
    VIN_CHARACTERS,
    VIN_LENGTH,
    find_vins,
)

J1939_VIN_PGN = 65260
# OBD-II mode 09 PID 02; UDS read and write of F190; WWH-OBD F802; KWP2000 identification 90.
_VIN_HEADERS = (b"\x49\x02", b"\x62\xf1\x90", b"\x2e\xf1\x90", b"\x62\xf8\x02", b"\x5a\x90")
_MIN_ORPHAN_TEXT_LENGTH = 6


class TransportScanner:
    """Records the frames that carry a VIN, and the messages that transfers deliver."""

    def __init__(self) -> None:
        self._reassembler = Reassembler()
        self._iso_tp_channels: set[tuple[MessageKey, int]] = set()
        self._rules: dict[FrameRule, None] = {}
        # The distinct complete transfers that hold a VIN, by message and payload.
        self.vin_transfers: dict[tuple[MessageKey, bytes], Transfer] = {}
        # The TP.DT ids that carry each announced J1939 message.
        self.j1939_carriers: dict[MessageKey, set[MessageKey]] = {}

    def add_iso_tp(
        self, message_key: MessageKey, frames: Frames, rows: Ints, payloads: Image
    ) -> None:
        """Scan `rows` of one id, whose data is `payloads`, with normal and extended addressing."""
        for offset in (0, 1):
            control = payloads[:, offset]
            is_expected = offset == 0 and is_diagnostic(message_key.can_id)
            if is_expected or _has_transfer_start(payloads[:, offset:]):
                self._iso_tp_channels.add((message_key, offset))
            if (message_key, offset) not in self._iso_tp_channels:
                continue
            # A single frame holds part of a VIN in mode 09, or all of it with CAN FD's escape.
            is_vin_reply = (control < 8) & ((payloads[:, offset + 1] == 0x49) | (control == 0))
            is_segmented = (control >= 0x10) & (control < 0x30)
            selected = rows[(is_vin_reply & is_expected) | is_segmented]
            self._scan_transfers(
                self._reassembler.add_iso_tp(message_key, frames, selected, offset)
            )

    def add_single_frames(self, message_key: MessageKey, payloads: Image, lengths: Ints) -> None:
        """Scan CAN FD frames, each of which can hold a complete VIN."""
        for row in np.flatnonzero(IS_VIN_CHARACTER[payloads].sum(axis=1) >= VIN_LENGTH):
            payload = payloads[row, : lengths[row]].tobytes()
            for start, end in find_vins(payload):
                mask = bytes(start) + b"\xff" * (end - start)
                example = (bytes(start) + payload[start:end]).ljust(len(payload), b"\0")
                self._rules[
                    FrameRule("vin", *message_key, mask, example, (*range(start, end),))
                ] = None

    def add_j1939(self, frames: Frames, rows: Ints) -> None:
        """Scan the connection management and data transfer frames `rows`, in file order."""
        self._scan_transfers(self._reassembler.add_j1939(frames, rows))

    def build_rules(self) -> list[FrameRule]:
        self._scan_transfers(self._reassembler.flush())
        return list(self._rules)

    def _scan_transfers(self, transfers: Iterable[Transfer]) -> None:
        for transfer in transfers:
            carriers = {segment.key for segment in transfer.segments} - {transfer.key}
            if carriers:
                self.j1939_carriers.setdefault(transfer.key, set()).update(carriers)
            spans = _find_vin_spans(transfer)
            if spans and transfer.is_complete:
                self.vin_transfers.setdefault((transfer.key, transfer.payload), transfer)
            for message_key, frame, start, end in transfer.segments if spans else ():
                if any(start < span_end and span_start < end for span_start, span_end in spans):
                    self._record_frame(message_key, frame)

    def _record_frame(self, message_key: MessageKey, payload: bytes) -> None:
        indices = tuple(i for i, byte in enumerate(payload) if i and byte in VIN_CHARACTERS)
        self._rules[FrameRule("vin", *message_key, b"\xff" * len(payload), payload, indices)] = None


def _find_vin_spans(transfer: Transfer) -> list[tuple[int, int]]:
    """Return the ranges of `transfer.data` that hold a VIN."""
    data, pgn = transfer.data, get_parameter_group(transfer.key.can_id)
    if pgn == J1939_VIN_PGN or (transfer.size and data.startswith(_VIN_HEADERS)):
        return [(0, len(data))]
    if not transfer.size and (is_diagnostic(transfer.key.can_id) or pgn == J1939_DATA_PGN):
        # The log lacks the first frame of this transfer, so only the text identifies it.
        for _, _, start, end in transfer.segments:
            runs = VIN_CHARACTER_RUN.findall(data[start:end])
            if max(map(len, runs), default=0) >= _MIN_ORPHAN_TEXT_LENGTH:
                return [(start, len(data))]
    return list(find_vins(data))


def _has_transfer_start(payloads: Image) -> bool:
    """Return whether a first frame of 17 bytes or more precedes consecutive frames 1 and 2."""
    control = payloads[:, 0]
    if not len(rows := np.flatnonzero(control == 0x10)):
        return False
    rows = rows[payloads[rows, 1] >= 17]
    inner_rows = rows[rows < len(control) - 2]
    if ((control[inner_rows + 1] == 0x21) & (control[inner_rows + 2] == 0x22)).any():
        return True
    headers = (np.frombuffer(header, np.uint8) for header in _VIN_HEADERS if len(header) == 3)
    return any((payloads[rows, 2:5] == header).all(axis=1).any() for header in headers)
