"""The columns of a text frame log, with their names and roles."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.text_frames.dialects import Dialect
from canfuse.logs.text_frames.payload import (
    Payload,
    is_majority,
)
from canfuse.logs.text_frames.tokens import HEX

ID = rf"(?:0[xX])?{HEX}{{1,10}}[HXhx]?"
ROLE_NAMES = {
    "id": r"(can|arb|arbitration|message|msg|frame|std|ext)?_?(id|identifier|addr|address)"
    r"(_?(h|hex|dec))?|[sx]td",
    "length": r"(data_?)?(len|length|size)|dlc?|l",
    "bus": r"(can_?|bus_?)?(bus|channel|chn|ch|interface|network|port)",
    "extended": r"(is_?)?(ide|ext|extended|xtd|eff)(_id|_frame)?",
    "remote": r"(is_?)?(rtr|remote)(_frame)?",
    "data": r"((can|raw|hex)_?)?(data|payload|bytes?|data_?bytes?|message|msg|hex)"
    r"(_?(h|hex|dec|[01]))?|(d|b|db)_?[01]",
    "time": r"(\w+_)?(time|zeit|millis|micros)\w*|ts?|[mu]s",
}
_LABEL = re.compile(r"([A-Za-z_]+)[\"']?\s*[:=]?[\s\"'\[(]*$")
_MAX_HEADER_DISTANCE = 3  # In lines before the first frame.


@dataclass
class Layout:
    """The roles of the columns around a payload. Column indices exclude the payload's cells."""

    payload: Payload
    dialect: Dialect
    lines: list[str]
    roles: dict[str, int] = field(default_factory=dict)
    # The columns that may have a role, where the lines do not decide.
    ambiguities: dict[str, list[int]] = field(default_factory=dict)
    has_exact_length: bool = False  # The length column equals the number of bytes.

    @property
    def first_line_index(self) -> int:
        return next(row.line_index for row in self.payload.rows if row.data)

    @cached_property
    def header(self) -> list[str]:
        """The cells of the line that names the columns, or none."""
        tokenizer, end = self.payload.tokenizer, self.first_line_index
        for line in reversed(self.lines[max(end - _MAX_HEADER_DISTANCE, 0) : end]):
            cells = (
                tokenizer.split_cells(line)
                if tokenizer.delimiter
                else re.split(r"[,;|\s]+", line.strip())
            )
            names = [cell for cell in cells if re.search(r"[^\W\d]", cell)]
            is_sentence = (
                not tokenizer.delimiter
                and len(cells) <= self.payload.start + self.payload.max_length / 2
            )
            if len(names) >= max(2, 0.7 * sum(map(bool, cells))) and not is_sentence:
                return cells
        return []

    def get_name(self, index: int | None) -> str:
        """Return the normalized header cell or label of column `index`, or of the payload."""
        payload = self.payload
        if payload.tokenizer.delimiter:
            if index is not None and index >= payload.start and not payload.cell_count:
                return ""
            cell_index = payload.start if index is None else payload.get_cell_index(index)
            return normalize_name("".join(self.header[cell_index : cell_index + 1]))
        row = payload.rows[len(payload.rows) // 2]
        gap = row.data_gap if index is None else "".join(row.gaps[index : index + 1])
        return match[1].lower() if (match := _LABEL.search(gap)) else ""

    def has_name(self, index: int | None, role: str) -> bool:
        name = self.get_name(index)
        is_dialect_name = role == "extended" and name and name == self.dialect.extended_name
        return bool(is_dialect_name or re.fullmatch(ROLE_NAMES[role], name))

    def get_kind(self, index: int) -> str:
        """Return the first of `Tokenizer.patterns` that column `index` matches, or `text`."""
        cells = self.payload.columns[index]
        for kind, pattern in self.payload.tokenizer.patterns.items():
            if is_majority(map(re.compile(pattern).fullmatch, cells), 0.8):
                return kind
        return "text"

    def list_free_columns(self) -> list[int]:
        return [i for i in range(len(self.payload.columns)) if i not in self.roles.values()]
