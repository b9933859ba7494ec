"""What the logs of known tools imply but do not state. Their columns are inferred like any other.

Sources: SavvyCAN's framefileio.cpp, OVMS's CRTD specification, CSS Electronics' converters and
public captures.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from canfuse.logs.source import LogSource

# Comments, and lines without a digit.
_IGNORED_LINE = r"^\s*(?:#|//|\*\*\*|;|@ )|^[^0-9]*$"
_SIGNATURE_CHARACTER_COUNT = 4000


@dataclass(frozen=True, eq=False)
class Dialect:
    title: str = ""
    signature: str = ""  # A pattern in the first lines.
    radix: int | None = None  # Of ids and bytes.
    has_one_radix: bool = False  # Ids are in the radix of the bytes.
    unit_s: float | None = None
    integer_unit_s: float | None = None  # Replaces `unit_s` if no timestamp has a fraction.
    columns: Mapping[str, int] = field(default_factory=dict)  # Column index by role.
    extended_name: str = ""  # A column that is 1 for a 29-bit id.
    start_pattern: str = ""  # Finds the YYYYMMDDThhmmss that completes each compact timestamp.
    events: str = ""  # Matches records that are not frames.

    @property
    def ignored_pattern(self) -> str:
        return "|".join(filter(None, (_IGNORED_LINE, self.events)))


_UNKNOWN_DIALECT = Dialect()
_DIALECTS = (
    Dialect("BUSMASTER", r"(?s)^\*\*\*BUSMASTER.*^\*\*\*DEC\*\*\*", radix=10),
    Dialect("BUSMASTER", r"^\*\*\*BUSMASTER", radix=16),
    Dialect("CARBUS Analyzer", r"^@ TEXT @", 16, unit_s=1, columns={"time": 0, "bus": 1, "id": 3}),
    Dialect("CANHacker", r"^Time +ID +DLC +Data +Comment", 16, unit_s=1, columns={"time": 0}),
    Dialect("Kvaser CanKing", r"^\s*Chn +Identifier +Flg", has_one_radix=True, unit_s=1),
    Dialect("Microchip", r"^Microchip Technology", unit_s=1, integer_unit_s=1e-3),
    Dialect(
        "CRTD",
        r"^[0-9.]+ [0-9]?[RT](?:11|29) [0-9A-Fa-f]+\b",
        16,
        unit_s=1,
        columns={"time": 0, "id": 1, "data": 2},
        events=r"^[0-9.]+ [0-9]?C[A-Z]{2}",
    ),
    Dialect(
        "CLX000",
        r"^# Time and date separator",
        16,
        extended_name="type",
        start_pattern=r"(?m)^# Time: *([0-9]{8})T([0-9]{6})",
    ),
    Dialect("Wireshark", r"^\W*No\.\W+Time\W.*Protocol(?s:.*)\b[SX]TD: 0x", 16, unit_s=1),
)


def find_dialect(source: LogSource) -> Dialect:
    """Return the dialect whose signature the file has, or one that implies nothing."""
    text = source.head_text[:_SIGNATURE_CHARACTER_COUNT]
    matches = (dialect for dialect in _DIALECTS if re.search(dialect.signature, text, re.MULTILINE))
    return next(matches, _UNKNOWN_DIALECT)
