"""A small log with known signals, and a DBC with comments and attributes for part of it."""

import canfuse
from canfuse.logs.frames import MessageKey, format_candump_line

START_S = 1000.0
RAMP, SWITCHES, PAGES = (MessageKey("can0", can_id) for can_id in (0x101, 0x202, 0x303))
BRAKE_INTERVALS_S = ((10.0, 13.0), (40.0, 43.0))
DBC = """VERSION "1.2"

BU_: ECU DASH

// Written by hand.
BO_ 257 MOTION: 8 ECU
 SG_ SPEED : 7|16@0+ (0.01,0) [0|250] "km/h" DASH
 SG_ GEAR : 23|2@0+ (1,0) [0|3] "" DASH

CM_ BO_ 257 "Sent by the ABS";
CM_ SG_ 257 SPEED "Mean of
the wheels";
BA_DEF_ BO_ "GenMsgCycleTime" INT 0 1000;
BA_DEF_ SG_ "GenSigStartValue" INT 0 1000;
BA_DEF_DEF_ "GenMsgCycleTime" 0;
BA_DEF_DEF_ "GenSigStartValue" 0;
BA_ "GenMsgCycleTime" BO_ 257 50;
BA_ "GenSigStartValue" SG_ 257 SPEED 7;
BA_ "GenSigStartValue" SG_ 257 GEAR 1;
VAL_ 257 GEAR 0 "Park" 1 "Drive" ;
SIG_GROUP_ 257 Powertrain 1 : SPEED GEAR;
"""


def import_log(directory, *, has_dbc=False):
    """Import 60 s at 20 Hz. Frame i of RAMP has i in bytes 0-1 (big-endian) and 4-5 (little)."""
    lines = []
    for index in range(1200):
        time_s = index / 20
        is_braking = any(start_s <= time_s < end_s for start_s, end_s in BRAKE_INTERVALS_S)
        is_door_open = 11 <= time_s < 25
        payloads = {
            RAMP: index.to_bytes(2) + bytes(2) + index.to_bytes(2, "little") + bytes(2),
            SWITCHES: bytes([index % 16, is_braking << 5 | is_door_open]),
            PAGES: bytes([index % 2, 0xFF if index % 2 else (time_s >= 50) << 2]),
        }
        lines += [
            format_candump_line(START_S + time_s, *key, 0, data) for key, data in payloads.items()
        ]
    (directory / "car.log").write_text("".join(lines))
    (directory / "car.dbc").write_text(DBC)
    dbcs = [directory / "car.dbc"] * has_dbc
    return canfuse.import_files(directory / "drive", directory / "car.log", dbcs=dbcs).drive
