"""Writing DBC text by patching single statements, so that all others stay as they are.

cantools can write a DBC too, but only one that it can parse, and most published ones it cannot.
"""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from canfuse.bus.repair import (
    LONG_NAME_PATTERN,
    MESSAGE_PATTERN,
    SIGNAL_PATTERN,
    parse_can_id,
    sanitize_name,
    split_statements,
)
from canfuse.bus.specs import MessageSpec, SignalSpec

EMPTY_DBC = 'VERSION ""\n\nNS_ :\n\nBS_:\n\nBU_:\n'
_NO_NODE = "Vector__XXX"
# The order of sections that strict parsers require.
_SECTIONS = (
    *("VERSION", "NS_", "BS_", "BU_", "VAL_TABLE_", "BO_", "SG_", "BO_TX_BU_", "EV_", "CM_"),
    *("BA_DEF_", "BA_DEF_REL_", "BA_DEF_DEF_", "BA_DEF_DEF_REL_", "BA_", "BA_REL_", "VAL_"),
    *("SIG_GROUP_", "SIG_VALTYPE_", "SG_MUL_VAL_"),
)
# The start of a statement about one signal or message. The groups are the id and the signal name.
_REFERENCE = re.compile(
    r'(?:(?:CM_|BA_\s+"[^"]*")\s+(?:SG_|BO_)|BA_REL_\s+"[^"]*"\s+BU_SG_REL_\s+\w+\s+SG_'
    r"|VAL_|SIG_VALTYPE_|SG_MUL_VAL_|SIG_GROUP_)\s+(\d{1,10})\s*([A-Za-z_]\w*|\d\w*[A-Za-z_]\w*|)"
)
_RANGE_AND_RECEIVERS = re.compile(r'\)\s*(\[[^\]\n]*\])?\s*(?:"[^"\n]*")?(.*)', re.DOTALL)


@dataclass
class _Statement:
    keyword: str
    text: str
    prefix: str = "\n"  # The white space and `//` comments before it.
    can_id: int | None = None
    signal_name: str = ""  # As the loaded DBC names it, which may be a long symbol.


def format_dbc(messages: Iterable[MessageSpec]) -> str:
    """Return the text of a new DBC with `messages`. Raise InputError if one is invalid."""
    return patch_dbc(EMPTY_DBC, [(None, message) for message in messages])


def patch_dbc(text: str, edits: Iterable[tuple[MessageSpec | None, MessageSpec]]) -> str:
    """Return `text` with each (original, edited) message changed, or added if original is None."""
    document = _Document(text)
    for original, message in edits:
        message.validate()
        document.update_message(original, message)
    patched = "".join(item.prefix + item.text for item in document.statements) + document.suffix
    newline = match[0] if (match := re.search(r"\r\n?|\n", text)) else "\n"
    return "\ufeff" * text.startswith("\ufeff") + patched.replace("\n", newline)


def read_comments(text: str) -> dict[tuple[int | None, str], str]:
    """Return the comments of DBC `text` by id and signal name, which is empty for a message."""
    text = text.encode(errors="replace").decode()  # Without surrogates.
    return {
        (item.can_id, item.signal_name): match[1].replace('\\"', '"')
        for item in _Document(text).statements
        if item.keyword == "CM_" and (match := re.search(r'"(.*)"', item.text, re.DOTALL))
    }


class _Document:
    def __init__(self, text: str) -> None:
        self.statements: list[_Statement] = []
        text, end = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff")), 0
        for offset, _, keyword, statement in split_statements(text):
            self.statements.append(_Statement(keyword, statement, text[end:offset]))
            end = offset + len(statement)
        self.suffix = text[end:] or "\n"
        self._assign_owners()

    def _assign_owners(self) -> None:
        long_names = {
            (parse_can_id(match[2]), match[3]): match[4]
            for item in self.statements
            if (match := LONG_NAME_PATTERN.match(item.text)) and match[3]
        }
        can_id, names = None, set[str]()
        for item in self.statements:
            if item.keyword == "BO_":
                match = MESSAGE_PATTERN.match(item.text)
                item.can_id = can_id = parse_can_id(match[1]) if match else None
                names = set()
            elif item.keyword == "SG_" and (match := SIGNAL_PATTERN.match(item.text)):
                name = sanitize_name(match[1])
                names.add(name := f"{name}_{len(names) + 1}" if name in names else name)
                item.can_id, item.signal_name = can_id, name
            elif match := _REFERENCE.match(item.text):
                item.can_id = parse_can_id(match[1])
                if match[2] and item.keyword != "SIG_GROUP_":
                    item.signal_name = sanitize_name(match[2])
            if item.can_id is not None:
                item.signal_name = long_names.get((item.can_id, item.signal_name), item.signal_name)

    def update_message(self, original: MessageSpec | None, message: MessageSpec) -> None:
        can_id = message.can_id
        if original is None:
            original = replace(message, signals=(), comment="")
            header = f"BO_ {can_id} {message.name}: {message.length} {_NO_NODE}"
            self._insert_statement(_Statement("BO_", header, "\n\n", can_id), "SG_")
        items = [item for item in self.statements if item.can_id == can_id]
        header_index = max(index for index, item in enumerate(items) if item.keyword == "BO_")
        # Of two messages with one id, the loader uses the later.
        items = [
            item
            for index, item in enumerate(items)
            if index >= header_index or item.keyword not in ("BO_", "SG_")
        ]
        self._update_header(items, original, message)
        by_source = {signal.source_name: signal for signal in message.signals}
        renames = {}
        for old in original.signals:
            signal_items = [item for item in items if item.signal_name == old.name]
            new = by_source.get(old.name)
            if new is None:
                self._remove_statements(signal_items)
            elif new != old:
                self._update_signal(signal_items, message, old, new)
            if new is None or new.name != old.name:
                renames[old.name] = new.name if new else ""
        for item in (item for item in items if item.keyword == "SIG_GROUP_"):
            head, colon, members = item.text.partition(":")
            item.text = head + colon + re.sub(r"\w+", lambda m: renames.get(m[0], m[0]), members)
        source_names = {signal.name for signal in original.signals}
        for signal in message.signals:
            if (
                signal.source_name not in source_names
                or by_source[signal.source_name] is not signal
            ):
                self._add_signal(message, signal)

    def _update_header(self, items: list[_Statement], old: MessageSpec, new: MessageSpec) -> None:
        for item in items:
            if item.keyword == "BO_" and (old.name, old.length) != (new.name, new.length):
                header = f"BO_ {new.can_id} {new.name}: {new.length}"
                item.text = MESSAGE_PATTERN.sub(header, item.text, count=1)
        message_items = [item for item in items if not item.signal_name]
        if (old.name, old.length) != (new.name, new.length):
            self._remove_statements(
                item for item in message_items if LONG_NAME_PATTERN.match(item.text)
            )
        if old.comment != new.comment:
            self._remove_statements(item for item in message_items if item.keyword == "CM_")
            if new.comment:
                text = f"CM_ BO_ {new.can_id} {_quote_text(new.comment)};"
                self._insert_statement(_Statement("CM_", text), "CM_")

    def _update_signal(
        self, items: list[_Statement], message: MessageSpec, old: SignalSpec, new: SignalSpec
    ) -> None:
        old_texts = dict(_format_references(message, replace(old, name=new.name)))
        new_texts = dict(_format_references(message, new))
        for item in items:
            if item.keyword == "SG_":
                match = _RANGE_AND_RECEIVERS.search(item.text)
                limits, receivers = match.groups("") if match else ("", "")
                fields = ("length", "is_signed", "scale", "offset")
                is_rescaled = any(getattr(old, name) != getattr(new, name) for name in fields)
                item.text = _format_signal(new, "" if is_rescaled else limits, receivers)
            elif LONG_NAME_PATTERN.match(item.text) or (
                old_texts.get(item.keyword) != new_texts.get(item.keyword)
            ):
                self._remove_statements([item])
            elif match := _REFERENCE.match(item.text):
                item.text = item.text[: match.start(2)] + new.name + item.text[match.end(2) :]
        for keyword, text in new_texts.items():
            if text and text != old_texts[keyword]:
                self._insert_statement(_Statement(keyword, text), keyword)

    def _add_signal(self, message: MessageSpec, signal: SignalSpec) -> None:
        index = max(
            index
            for index, item in enumerate(self.statements)
            if item.can_id == message.can_id and item.keyword in ("BO_", "SG_")
        )
        statement = _Statement("SG_", _format_signal(signal), "\n ", message.can_id)
        self.statements.insert(index + 1, statement)
        for keyword, text in _format_references(message, signal):
            if text:
                self._insert_statement(_Statement(keyword, text), keyword)

    def _insert_statement(self, statement: _Statement, section: str) -> None:
        """Insert `statement` at the end of `section`, or where that section would be."""
        keywords = _SECTIONS[: _SECTIONS.index(section) + 1]
        indices = (index for index, item in enumerate(self.statements) if item.keyword in keywords)
        index = max(indices, default=len(self.statements) - 1)
        if index >= 0 and self.statements[index].keyword != statement.keyword:
            statement.prefix = "\n\n"
        if index == len(self.statements) - 1:  # The suffix may hold bare keywords, such as `BU_`.
            statement.prefix = self.suffix.rstrip() + statement.prefix
            self.suffix = "\n"
        self.statements.insert(index + 1, statement)

    def _remove_statements(self, statements: Iterable[_Statement]) -> None:
        for item in statements:
            item.text, item.prefix = "", item.prefix.rstrip()


def _format_signal(signal: SignalSpec, limits: str = "", receivers: str = "") -> str:
    indicator = "".join(f"m{value}" for value in signal.multiplexer_values[:1])
    indicator += "M" * signal.is_multiplexer
    min_raw = -(1 << signal.length - 1) if signal.is_signed else 0
    raw_range = (min_raw, min_raw + (1 << signal.length) - 1)
    low, high = sorted(raw * signal.scale + signal.offset for raw in raw_range)
    limits = limits or ("[0|0]" if signal.is_float else f"[{low:.15g}|{high:.15g}]")
    order, sign = int(signal.byte_order == "little_endian"), "-" if signal.is_signed else "+"
    scale, offset = (repr(float(x)).removesuffix(".0") for x in (signal.scale, signal.offset))
    return (
        f"SG_ {f'{signal.name} {indicator}'.strip()} : {signal.start_bit}|{signal.length}@{order}"
        f'{sign} ({scale},{offset}) {limits} "{signal.unit}" {receivers.strip() or _NO_NODE}'
    )


def _format_references(message: MessageSpec, signal: SignalSpec) -> Iterator[tuple[str, str]]:
    """Yield each keyword with its statement about `signal`, or "" if it needs none."""
    owner = f"{message.can_id} {signal.name}"
    yield "CM_", f"CM_ SG_ {owner} {_quote_text(signal.comment)};" if signal.comment else ""
    names = " ".join(f"{raw} {_quote_text(name)}" for raw, name in signal.value_names.items())
    yield "VAL_", f"VAL_ {owner} {names} ;" if names else ""
    value_type = 2 if signal.length == 64 else 1
    yield "SIG_VALTYPE_", f"SIG_VALTYPE_ {owner} : {value_type};" if signal.is_float else ""
    multiplexer_count = sum(member.is_multiplexer for member in message.signals)
    ranges = ", ".join(f"{value}-{value}" for value in signal.multiplexer_values)
    is_extended = bool(ranges) and (multiplexer_count > 1 or len(signal.multiplexer_values) > 1)
    yield "SG_MUL_VAL_", f"SG_MUL_VAL_ {owner} {signal.multiplexer_name} {ranges};" * is_extended


def _quote_text(text: str) -> str:
    return '"' + text.rstrip("\\").replace('"', '\\"') + '"'
