"""DBC sanitization for cantools, which rejects a whole file for one malformed statement."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from canfuse.logs.frames import EXTENDED, MAX_EXTENDED_ID, MAX_STANDARD_ID

_KEYWORDS = (
    r"VERSION|NS_|BS_|BU_|BO_|SG_|CM_|EV_|VAL_|BA_\w*|VAL_TABLE_|BO_TX_BU_|SIG_\w+_|SG_MUL_VAL_"
    r"|ENVVAR_DATA_|SGTYPE_\w*|SIGTYPE_VALTYPE_|CAT_\w*|FILTER|NS_DESC_|EV_DATA_|BU_\w\w_REL_"
)
_STATEMENT_START = re.compile(rf"(?:^|(?<=;))[ \t]*(?:({_KEYWORDS})\b|//)", re.MULTILINE)
_STRING = r'"(?:\\"|[^"])*+"'
_NUMBER = r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*"
_COMMENT = re.compile(rf"CM_\s+(?:(?:SG_\s+\d+|BO_|BU_|EV_)\s+\w+\s*)?{_STRING}\s*;", re.ASCII)
_NAME = r"([^\s:]+(?: [^\s:]+){0,8}?)"
MESSAGE_PATTERN = re.compile(rf"BO_\s+(\d{{1,10}})\s+{_NAME}\s*:\s*(\d{{1,4}})\b", re.ASCII)
SIGNAL_PATTERN = re.compile(
    rf"SG_\s+{_NAME}(?:\s+(M|m\d*M?))?\s*:\s*"
    r"(\d{1,5})\s*\|\s*(\d{1,5})\s*@\s*([01])\s*([-+])\s*"
    rf'\({_NUMBER},{_NUMBER}\)\s*(?:\[[^\]\n]*\])?\s*(?:"([^"\n]*)")?',
    re.ASCII,
)
_CHOICE = re.compile(rf"(?<![\w.-])(-?\d{{1,20}})(?:\.0*)?\s*({_STRING})", re.ASCII)
# Statements that refer to one signal. The groups are the message id, signal name and arguments.
_SIGNAL_REFERENCE_PATTERNS = {
    "VAL_": re.compile(r'VAL_\s+(\d{1,10})\s+([^\s";]+)(.*)', re.DOTALL),
    "SIG_VALTYPE_": re.compile(r"SIG_VALTYPE_\s+(\d{1,10})\s+(\w+)\s*:?\s*([0-3])\s*;?"),
    "SG_MUL_VAL_": re.compile(r"SG_MUL_VAL_\s+(\d{1,10})\s+(\w+)\s+(\w+(?:[\s,]+\d+-\d+)+)\s*;?"),
}
LONG_NAME_PATTERN = re.compile(
    r'BA_\s+"System(Message|Signal)LongSymbol"\s+\w+\s+(\d{1,10})\s+(\w*)\s*"(\w+)"', re.ASCII
)
_UNUSED_SIGNALS_ID = 0xC0000000
_MAX_PAGE_COUNT = 1 << 16  # cantools expands each range into a list.
PREAMBLE = """VERSION ""
BA_DEF_ BO_ "SystemMessageLongSymbol" STRING ;
BA_DEF_ SG_ "SystemSignalLongSymbol" STRING ;
"""


@dataclass
class MessageDefinition:
    """The normalized DBC statements that decoding one message requires."""

    can_id: int
    name: str
    header: str
    signals: dict[str, str] = field(default_factory=dict)
    extra_statements: list[tuple[str, str]] = field(
        default_factory=list
    )  # (signal name or "", text)

    @property
    def text(self) -> str:
        extra_statements = (
            text for name, text in self.extra_statements if not name or name in self.signals
        )
        return "\n".join((self.header, *self.signals.values(), *extra_statements, ""))


@dataclass
class DbcSanitizer:
    """A tolerant DBC parser. It discards comments and attributes that affect no value."""

    definitions: dict[int, MessageDefinition] = field(default_factory=dict)
    errors: dict[str, list[str]] = field(default_factory=dict)  # Locations by repair action.
    _location: str = ""

    def read(self, texts: Mapping[str, str]) -> None:
        """Parse `texts`, whose keys prefix line numbers in reports. The last duplicate id wins."""
        deferred = []
        definition = None
        statements = (
            (name, *parsed) for name, text in texts.items() for parsed in split_statements(text)
        )
        for prefix, _, line, keyword, statement in statements:
            self._location = f"{prefix}line {line}"
            if keyword == "BO_":
                definition = self._parse_message(statement)
            elif keyword == "SG_" and definition:
                self._parse_signal(definition, statement)
            elif keyword == "CM_" and not _COMMENT.match(statement):
                self.record_repair("skipped a malformed comment")
            elif keyword in (*_SIGNAL_REFERENCE_PATTERNS, "BA_"):
                deferred.append((self._location, keyword, statement))
        for self._location, keyword, statement in deferred:
            if keyword == "BA_":
                self._parse_long_name(statement)
            else:
                self._parse_signal_reference(keyword, statement)

    def record_repair(self, action: str, location: str = "") -> None:
        self.errors.setdefault(action, []).append(location or self._location)

    def _parse_message(self, statement: str) -> MessageDefinition | None:
        if not (match := MESSAGE_PATTERN.match(statement)):
            self.record_repair("skipped a message that cannot be read, with its signals")
            return None
        if int(match[1]) == _UNUSED_SIGNALS_ID or match[2] == "VECTOR__INDEPENDENT_SIG_MSG":
            return None
        can_id, name = parse_can_id(match[1]), self._repair_name(match[2])
        if can_id != int(match[1]):
            self.record_repair("marked a long id as 29-bit")
        if can_id in self.definitions:
            self.record_repair("kept the later of two messages with one id")
        self.definitions[can_id] = MessageDefinition(
            can_id, name, f"BO_ {can_id} {name}: {match[3]} X"
        )
        return self.definitions[can_id]

    def _parse_signal(self, definition: MessageDefinition, statement: str) -> None:
        if not (match := SIGNAL_PATTERN.match(statement)):
            self.record_repair("skipped a signal that cannot be read")
            return
        name, multiplexer_indicator, start, bit_count, byte_order, sign, scale, offset, unit = (
            match.groups("")
        )
        name = self._repair_name(name)
        if name in definition.signals:
            self.record_repair("added a suffix to a duplicate signal name")
            name = f"{name}_{len(definition.signals) + 1}"
        if multiplexer_indicator in ("m", "mM"):
            self.record_repair("read a multiplexer marked m as M")
            multiplexer_indicator = "M"
        if re.search(r"(?<!\d)\.\d", statement.partition('"')[0]):
            self.record_repair("added the zero before a decimal point")
        scale, offset = (re.sub(r"(?<!\d)\.", "0.", number) for number in (scale, offset))
        layout = f"{start}|{bit_count}@{byte_order}{sign} ({scale},{offset}) [0|0]"
        unit = unit.rstrip("\\")
        definition.signals[name] = f' SG_ {name} {multiplexer_indicator} : {layout} "{unit}" X'

    def _parse_signal_reference(self, keyword: str, statement: str) -> None:
        description = "value table" if keyword == "VAL_" else f"{keyword} statement"
        if not (match := _SIGNAL_REFERENCE_PATTERNS[keyword].match(statement)):
            if not re.match(r"VAL_\s+[A-Za-z_]", statement):  # An environment variable's table.
                self.record_repair(f"skipped a {description} that cannot be read")
            return
        can_id, name, arguments = parse_can_id(match[1]), sanitize_name(match[2]), match[3]
        if can_id not in self.definitions or name not in self.definitions[can_id].signals:
            if int(match[1]) != _UNUSED_SIGNALS_ID:
                self.record_repair(f"skipped a {description} whose signal does not exist")
            return
        if keyword == "SG_MUL_VAL_" and _count_pages(arguments) > _MAX_PAGE_COUNT:
            self.record_repair(
                f"skipped a signal that is on over {_MAX_PAGE_COUNT:,} multiplexer values"
            )
            del self.definitions[can_id].signals[name]
            return
        if not statement.endswith(";") and not re.search(r";\s*//", statement):
            self.record_repair("added a missing semicolon")
        if keyword == "VAL_":
            arguments = " ".join(map(" ".join, _CHOICE.findall(arguments)))
        elif keyword == "SIG_VALTYPE_":
            arguments = f": {arguments}"
        self.definitions[can_id].extra_statements.append(
            (name, f"{keyword} {can_id} {name} {arguments};")
        )

    def _parse_long_name(self, statement: str) -> None:
        match = LONG_NAME_PATTERN.match(statement)
        if match and (definition := self.definitions.get(parse_can_id(match[2]))):
            owner = (
                f"SG_ {definition.can_id} {match[3]}" if match[3] else f"BO_ {definition.can_id}"
            )
            definition.extra_statements.append(
                (match[3], f'BA_ "System{match[1]}LongSymbol" {owner} "{match[4]}";')
            )

    def _repair_name(self, text: str) -> str:
        if (name := sanitize_name(text)) != text:
            self.record_repair("added an underscore to an invalid identifier")
        return name


def split_statements(text: str) -> Iterator[tuple[int, int, str, str]]:
    """Yield (offset, line, keyword, text). A statement ends at the next, semicolon or not."""
    line_number, counted_offset, start = 1, 0, _STATEMENT_START.search(text)
    while start:
        offset = start.start(1) if start[1] else start.start()
        if not start[1]:
            end = text.find("\n", offset) % (len(text) + 1)
        else:  # A comment may span lines that look like statements.
            end = (_COMMENT.match(text, offset) or start).end()
        next_start = _STATEMENT_START.search(text, end)
        statement = text[offset : next_start.start() if next_start else None].strip()
        line_number, counted_offset = line_number + text.count("\n", counted_offset, offset), offset
        if start[1] and statement != start[1]:  # NS_ lists bare keywords.
            yield offset, line_number, start[1], statement
        start = next_start


def _count_pages(ranges: str) -> float:
    bounds = re.findall(r"[\s,](\d+)-(\d+)", ranges)
    return sum(max(float(last) - float(first), 0) + 1 for first, last in bounds)


def parse_can_id(digits: str) -> int:
    can_id = int(digits)
    return can_id & MAX_EXTENDED_ID | EXTENDED if can_id > MAX_STANDARD_ID else can_id


def sanitize_name(text: str) -> str:
    name = re.sub(r"\W", "_", text, flags=re.ASCII)
    return f"_{name}" if name[0].isdigit() or re.fullmatch(_KEYWORDS, name) else name
