"""Inference of the dialect of a table of raw CAN frames from its column names and cells."""

import re
from dataclasses import dataclass

from canfuse.logs.source import LogSource
from canfuse.logs.tables.header import TableHeader, read_table_header
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.tables.times import infer_unix_unit_s
from canfuse.logs.text_frames.time_unit import find_stated_unit_s
from canfuse.units import get_conversion_factor

LENGTH_KEYS = ("len", "length", "data_length", "datalength", "dlc")
_BUS_KEYS = ("bus", "channel", "chn", "ch", "interface", "network")
_ID_KEY = re.compile(
    r"(can|arb|arbitration|message|msg|frame)?_?(id|identifier|addr|address)(_h|_hex|_dec)?"
)
_BYTE_KEY = re.compile(r"(d|b|db|data|byte|data_?byte)_?[0-9]{1,2}")
_PAYLOAD_KEY = re.compile(
    r"(can_?|raw_?|hex_?)?(data|payload|bytes|data_?bytes|message|hex)(_h|_hex)?"
)
_ID_CELL = re.compile(r"(0x)?[0-9a-f]{1,9}[xh]?", re.IGNORECASE)
_BYTE_CELL = re.compile(r"(0x)?[0-9a-f]{1,2}", re.IGNORECASE)
_PAYLOAD_CELL = re.compile(r"((0x)?[0-9a-f]{2}[ :-]?)+", re.IGNORECASE)
_COLON_PAYLOAD_CELL = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2})*", re.IGNORECASE)
_BYTE_LIST_CELL = re.compile(
    r"\W*(0x)?[0-9a-f]{1,3}([ ,]+(0x)?[0-9a-f]{1,3}){2,}\W*", re.IGNORECASE
)
_NUMBER_CELL = re.compile(r"[-+]?\d+([.,]\d*)?(e[-+]?\d+)?", re.IGNORECASE)
_NUMBER_LIST_CELL = re.compile(r"[0-9a-fx ,\[\]]+", re.IGNORECASE)
_HEX_EVIDENCE = re.compile(r"[a-fx]|^0[0-9]", re.IGNORECASE)
_HEX_LETTER = re.compile(r"[a-f].*[0-9]|[0-9].*[a-f]|ff", re.IGNORECASE)
_MAX_SAMPLE_CELLS = 10_000
_MIN_SAMPLE_ROWS = 20
_MIN_BYTE_COLUMN_COUNT = 4


@dataclass(frozen=True)
class FrameDialect:
    """The columns of a frame table, by normalized name."""

    time: str
    can_id: str
    data: str  # The payload, or its first byte.
    bus: str = "bus"
    length: str = ""
    ticks_per_s: float = 1
    bare_id_base: int = 16  # For an id without 0x.
    is_base64: bool = False
    byte_indices: tuple[int, ...] = ()  # In payload order, where other columns may follow them.

    @property
    def has_byte_columns(self) -> bool:
        return self.data == "d1" or bool(self.byte_indices)


def infer_frame_dialect(source: LogSource) -> tuple[TableHeader, FrameDialect] | None:
    """Return None for a signal table. Raise InputError for an unsupported frame table."""
    if not (header := read_table_header(source)):
        return None
    keys = header.layout.keys
    rows = [
        row
        for row in header.layout.sample_rows[:-1] or header.layout.sample_rows
        if _has_time(row, header)
    ][: max(_MAX_SAMPLE_CELLS // len(keys), _MIN_SAMPLE_ROWS)]
    columns = [
        [row[index] for row in rows if row[index:] and row[index]] for index in range(len(keys))
    ]
    id_index = next((index for index, name in enumerate(keys) if _ID_KEY.fullmatch(name)), None)
    length_key = next((name for name in LENGTH_KEYS if name in keys), "")
    byte_indices = [index for index, name in enumerate(keys) if _BYTE_KEY.fullmatch(name)]
    byte_indices.sort(key=lambda index: int(re.sub(r"\D", "", keys[index])))
    if len(byte_indices) < (2 if length_key else _MIN_BYTE_COLUMN_COUNT):
        byte_indices = []
    data_indices = (
        byte_indices
        or [index for index, name in enumerate(keys) if _PAYLOAD_KEY.fullmatch(name)][:1]
    )
    data_cells = [cell for index in data_indices for cell in columns[index]]
    has_id = id_index is not None and _matches_majority(_ID_CELL, columns[id_index])
    is_hex = _matches_majority(_BYTE_CELL if byte_indices else _PAYLOAD_CELL, data_cells)
    is_hex = is_hex and any(map(_HEX_EVIDENCE.search, data_cells))
    has_payload = is_hex or (bool(length_key) and _matches_majority(_NUMBER_LIST_CELL, data_cells))
    has_payload |= bool(byte_indices) and all(cell.isdigit() for cell in data_cells)
    if not (has_id and has_payload) and not _has_frame_cells(header, columns, has_id=has_id):
        return None

    if id_index is None or not (has_id and is_hex):
        cause = "its id and hexadecimal data columns were not found"
    elif not byte_indices and any(
        map(_BYTE_CELL.fullmatch, _get_next_cells(columns, data_indices[0], keys))
    ):
        cause = "its data bytes have no column names"
    elif not (base := _infer_id_base(keys[id_index], columns[id_index])):
        cause = "its ids may be decimal or hexadecimal (name their column id_hex or id_dec)"
    elif not (times := _parse_numbers(columns[header.time_column_index])):
        cause = "its timestamps are not numbers"
    else:
        name, unit = header.names[header.time_column_index]
        tick_s = find_stated_unit_s(f"{name} {unit}") if re.search("[0-9]", name + unit) else None
        unit_s = (
            tick_s
            or get_conversion_factor(unit or normalize_name(name).rpartition("_")[2], "s")
            or infer_unix_unit_s(times[0])
        )
        return header, FrameDialect(
            keys[header.time_column_index],
            keys[id_index],
            keys[data_indices[0]],
            next((name for name in _BUS_KEYS if name in keys), "bus"),
            length_key,
            1 / (unit_s or 1),
            base,
            byte_indices=tuple(byte_indices),
        )
    raise source.make_error(
        f"the table at line {header.layout.header_line_index + 1} is a log of raw CAN frames, but "
        f"{cause}.",
        hint="Save it as a candump log, as ASC or as SavvyCAN CSV.",
    )


def _has_time(row: list[str], header: TableHeader) -> bool:
    index = header.time_column_index
    return any(map(str.isdigit, "".join(row[index : index + 1])))


def _matches_majority(pattern: re.Pattern[str], cells: list[str]) -> bool:
    return sum(bool(pattern.fullmatch(cell)) for cell in cells) > 0.8 * len(cells)


def _get_next_cells(columns: list[list[str]], index: int, keys: list[str]) -> list[str]:
    """Return the cells after column `index`, if they have no header."""
    return columns[index + 1] if keys[index + 1 : index + 2] == [""] else []


def _has_frame_cells(header: TableHeader, columns: list[list[str]], *, has_id: bool) -> bool:
    """Return whether the cells contain an id and a payload, regardless of the column names."""
    times = columns[header.time_column_index]
    payloads = list(filter(_COLON_PAYLOAD_CELL.fullmatch, times))
    if 2 * len(payloads) > len(times) and any(map(_HEX_LETTER.search, payloads)):
        return True  # Bytes joined by colons were taken for times of day.
    data_columns = [
        cells for index, cells in enumerate(columns) if index != header.time_column_index
    ]
    has_letters = [any(map(_HEX_LETTER.search, cells)) for cells in data_columns]
    is_byte = [_matches_majority(_BYTE_CELL, cells) for cells in data_columns]
    window_size = _MIN_BYTE_COLUMN_COUNT
    if any(
        all(is_byte[index : index + window_size])
        and sum(has_letters[index : index + window_size]) > 1
        for index in range(len(data_columns) - window_size + 1)
    ):
        return True
    for index, cells in enumerate(data_columns):
        is_hex_string = (
            has_letters[index]
            and _matches_majority(_PAYLOAD_CELL, cells)
            and max(map(len, cells)) >= 12
        )
        # A column of device addresses or session ids has few values.
        is_varying = 4 * len(set(cells)) > len(cells)
        is_byte_list = _matches_majority(_BYTE_LIST_CELL, cells) and (
            has_letters[index] or has_id or (is_varying and _is_decimal_payload(cells))
        )
        # In a table of decoded values, a payload column is only an annotation.
        if (is_hex_string or is_byte_list) and len(data_columns) <= 12:
            is_id = (
                _matches_majority(_ID_CELL, column) and max(map(len, column)) > 1
                for column in data_columns[:index] + data_columns[index + 1 :] * is_varying
            )
            has_decimals = any(
                re.fullmatch(r"-?\d+[.,]\d+", column[0]) for column in data_columns if column
            )
            if any(is_id) and (has_id or not has_decimals):
                return True
    return False


def _is_decimal_payload(cells: list[str]) -> bool:
    """Return whether `cells` are lists of bytes, the longest of which has eight."""
    rows = [list(map(int, re.findall("[0-9]{1,4}", cell))) for cell in cells]
    return max(map(len, rows)) == 8 and all(value < 256 for row in rows for value in row)


def _infer_id_base(id_key: str, cells: list[str]) -> int | None:
    if id_key.endswith("_dec"):
        return 10
    return 16 if id_key.endswith(("_h", "_hex")) or any(map(_HEX_EVIDENCE.search, cells)) else None


def _parse_numbers(cells: list[str]) -> list[float]:
    """Return the numbers among `cells`, or none if they are a minority."""
    numbers = [float(cell.replace(",", ".")) for cell in cells if _NUMBER_CELL.fullmatch(cell)]
    return numbers if 2 * len(numbers) > len(cells) else []
