"""The raw frames of a drive that hold a position or a VIN."""

from collections.abc import Iterable

import numpy as np

from canfuse.arrays import Ints
from canfuse.bus.obd import is_reply
from canfuse.bus.transport import J1939_TRANSPORT_PGNS, get_parameter_group
from canfuse.logs.frames import Frames, MessageKey
from canfuse.privacy.frame_rule import FrameRule
from canfuse.privacy.position_frames import PositionScanner
from canfuse.privacy.vin_broadcast import BroadcastScanner
from canfuse.privacy.vin_transport import J1939_VIN_PGN, TransportScanner
from canfuse.progress import Progress
from canfuse.vehicle.profile import VehicleProfile

# J1939's vehicle position, and NMEA 2000's position and GNSS data.
_POSITION_PGNS = (0xFEF3, 0x1F801, 0x1F805)
# CANedge loggers put their own receiver on channel 9.
_CANEDGE_POSITION = MessageKey("can9", 0x67)


def find_standard_frames(
    message_keys: Iterable[MessageKey], profile: VehicleProfile | None
) -> list[FrameRule]:
    """Return rules for the ids that a standard or `profile` assigns to the position or the VIN."""
    rules = []
    for message_key in message_keys:
        pgn = get_parameter_group(message_key.can_id)
        is_in_profile = profile is not None and message_key.can_id in profile.location_ids
        if is_in_profile or pgn in _POSITION_PGNS or message_key == _CANEDGE_POSITION:
            rules.append(FrameRule("location", *message_key))
        elif pgn == J1939_VIN_PGN:
            rules.append(FrameRule("vin", *message_key))
    return rules


def scan_frames(
    blocks: Iterable[Frames],
    positions: PositionScanner,
    transport: TransportScanner,
    progress: Progress,
) -> list[FrameRule]:
    """Return rules for the frames whose payloads hold a VIN or a position."""
    broadcast = BroadcastScanner()
    for frames in blocks:
        j1939_rows: list[Ints] = [np.empty(0, np.int64)]
        for message_key, rows in frames.group_by_message():
            if get_parameter_group(message_key.can_id) in J1939_TRANSPORT_PGNS:
                j1939_rows.append(rows)
                continue
            payloads, lengths = frames.data.take(rows, axis=0), frames.length[rows]
            payloads = payloads[:, : max(int(lengths.max()), 8)]
            transport.add_iso_tp(message_key, frames, rows, payloads)
            if payloads.shape[1] > 8:
                transport.add_single_frames(message_key, payloads, lengths)
            if not is_reply(message_key.can_id):
                broadcast.add_frames(message_key, payloads, lengths)
                positions.add_frames(message_key, frames.time_s[rows], payloads)
        transport.add_j1939(frames, np.sort(np.concatenate(j1939_rows)))
        progress.add_progress(len(frames))
    return [*transport.build_rules(), *broadcast.build_rules(), *positions.build_rules()]
