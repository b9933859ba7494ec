"""Loading a DBC or another CAN database, and matching it to the buses of a log."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from canfuse.bus.decode import (
    count_required_bytes,
    get_start_bit,
    matches_length,
    select_valid_lengths,
)
from canfuse.bus.repair import PREAMBLE, DbcSanitizer
from canfuse.bus.transport import J1939_DATA_PGN, get_parameter_group, uses_iso_tp
from canfuse.errors import InputError
from canfuse.hints import Message as UserMessage
from canfuse.logs.encoding import decode_text
from canfuse.logs.frames import EXTENDED, FD_LENGTHS, MessageKey
from canfuse.signals.series import SignalKind
from canfuse.signals.standard import infer_signal_kind

if TYPE_CHECKING:
    from cantools.database.can import Message
    from cantools.database.can import Signal as Layout

MAX_DBC_BYTES = 64 << 20
_IMPORT = re.compile(r'^[ \t]*CM_\s+"IMPORT ([^"/\\\n]+?)\s*"', re.MULTILINE)
_FORMAT_PATTERNS = {
    "dbc": re.compile(rf"^[ \t]*BO_\s+\d+\s+\w+\s*:|^NS_ ?:|{_IMPORT.pattern}", re.MULTILINE),
    "kcd": re.compile(r"<NetworkDefinition\b"),
    "arxml": re.compile(r"<AUTOSAR\b"),
    "sym": re.compile(r"^FormatVersion=[0-9]", re.MULTILINE),
}
_J1939 = re.compile(r'"ProtocolType"\s+"(?:J1939|ISO11783|NMEA2000)"|"VFrameFormat"\s+"J1939PG"')

# The frame count by payload length, for each message key of a log.
FrameLengthHistograms = dict[MessageKey, Counter[int]]


@dataclass(frozen=True)
class Dbc:
    """A loaded CAN database of any supported format."""

    name: str
    messages: dict[int, Message]  # By id, with EXTENDED set for 29-bit ids.
    warnings: tuple[str, ...] = ()
    decode_error: str | None = None  # Set if the file is not valid in its stated encoding.
    # The files of its imports, and then its own.
    paths: tuple[Path, ...] = field(default=(), compare=False)
    encoding: str | None = None

    @cached_property
    def _messages_by_pgn(self) -> dict[int | None, Message]:
        return {
            get_parameter_group(can_id): message
            for can_id, message in self.messages.items()
            if message.protocol == "j1939" and can_id & EXTENDED
        }

    def find_message(self, can_id: int) -> Message | None:
        """Return the message of `can_id`. J1939 matches by PGN, ignoring priority and addresses."""
        return self.messages.get(can_id) or self._messages_by_pgn.get(get_parameter_group(can_id))

    def match_messages(self, histograms: FrameLengthHistograms) -> list[MessageKey]:
        """Return the keys that have both the id and the nominal length of a message."""
        return [
            key
            for key, lengths in histograms.items()
            if self._is_j1939_transfer(key)
            or (
                (message := self.find_message(key.can_id)) and _has_nominal_length(message, lengths)
            )
        ]

    def find_decodable_keys(self, histograms: FrameLengthHistograms) -> list[MessageKey]:
        """Return the keys whose valid frames hold a signal, regardless of the nominal length."""
        return [
            key
            for key, lengths in histograms.items()
            if self._is_j1939_transfer(key)
            or ((message := self.find_message(key.can_id)) and is_decodable(message, lengths))
        ]

    def _is_j1939_transfer(self, key: MessageKey) -> bool:
        """Return whether `key` is TP.DT, which may carry one of the multi-frame messages."""
        return get_parameter_group(key.can_id) == J1939_DATA_PGN and any(
            message.length > 8 for message in self._messages_by_pgn.values()
        )

    def find_encoding_error(self, histograms: FrameLengthHistograms) -> str | None:
        """Return `decode_error` if it affects a name, unit or state of a logged message."""
        texts = (
            str((message.name, layout.name, layout.unit, layout.choices))
            for key in (histograms if self.decode_error else ())
            if (message := self.find_message(key.can_id))
            for layout in message.signals
        )
        return self.decode_error if any("\ufffd" in text for text in texts) else None

    def find_matching_buses(self, histograms: FrameLengthHistograms) -> list[str]:
        """Return the buses that match 80% of their own ids, or of the best bus's match count.

        Other buses reuse ids for unrelated messages, so a few matches are no evidence.
        """
        keys = self.match_messages(histograms) or self.find_decodable_keys(histograms)
        match_counts = Counter(key.bus for key in keys)
        id_counts = Counter(key.bus for key in histograms)
        if len(id_counts) == 1:
            return list(id_counts)
        max_count = max(match_counts.values(), default=0)
        return sorted(
            bus
            for bus, count in match_counts.items()
            if count >= min(0.8 * max_count, 0.8 * id_counts[bus])
        )


def is_decodable(message: Message, lengths: Counter[int]) -> bool:
    """Return whether frames with the length histogram `lengths` give any signal of `message`."""
    if _has_nominal_length(message, lengths):
        return True
    valid_lengths = (
        list(lengths) if message.is_multiplexed() else select_valid_lengths(message, lengths)
    )
    return any(
        count_required_bytes(layout) <= max(valid_lengths, default=0) for layout in message.signals
    )


def _has_nominal_length(message: Message, lengths: Counter[int]) -> bool:
    """Test the modal length, or any length if multiplexed, since page lengths may differ."""
    candidates = lengths if message.is_multiplexed() else [lengths.most_common(1)[0][0]]
    return uses_iso_tp(message, max(lengths)) or any(
        matches_length(message, length) for length in candidates
    )


def detect_database_format(text: str) -> str | None:
    return next(
        (format_name for format_name, pattern in _FORMAT_PATTERNS.items() if pattern.search(text)),
        None,
    )


def find_imported_files(path: Path, encoding: str | None = None) -> dict[str, Path]:
    """Return the sibling files that an opendbc fragment imports, transitively, by name."""
    paths: dict[str, Path] = {}
    pending = [path]
    while pending:
        for name in _parse_import_names(_read_text(pending.pop(), encoding)[0]):
            if name not in (*paths, path.name) and (path.parent / name).is_file():
                paths[name] = path.parent / name
                pending.append(paths[name])
    return paths


def load_dbc(
    path: Path, imports: Mapping[str, Path] | None = None, encoding: str | None = None
) -> Dbc:
    """Load a database in `encoding` (UTF-8 if None), repairing malformed DBC statements.

    `imports` maps the names of imported files to paths. The default is the directory of `path`.
    """
    (text, decode_error), sanitizer = _read_text(path, encoding), DbcSanitizer()
    if (format_name := detect_database_format(text) or "dbc") == "dbc":
        imports = find_imported_files(path, encoding) if imports is None else imports
        texts = {}
        for name, file in reversed([*imports.items()]):
            texts[f"{name} "], import_error = _read_text(file, encoding)
            decode_error = decode_error or import_error
        texts[""] = text
        sanitizer.read(texts)
        for name in sorted(
            {name for source_text in texts.values() for name in _parse_import_names(source_text)}
        ):
            if name not in (*imports, path.name):
                sanitizer.record_repair("did not find an imported file in its directory", name)
        parsed_messages = list(_parse_definitions(sanitizer))
        for message in parsed_messages if _J1939.search(text) else ():
            _mark_j1939(message)
    else:
        try:
            parsed_messages = _parse_messages(text, format_name)
        except ValueError as error:
            raise InputError(
                f"{path.name} cannot be read as {format_name.upper()} ({str(error)[:200]}).",
                hint="Correct it, or convert it to DBC.",
            ) from error
    if not (parsed_messages or detect_database_format(text) or text.lstrip().startswith("VERSION")):
        raise InputError(f"{path.name} is not a DBC, KCD, SYM or ARXML file.", "Check the name.")
    messages = {}
    for message in parsed_messages:
        if message.is_container:
            sanitizer.record_repair("skipped a container message", message.name)
        else:
            _drop_undecodable_signals(message, sanitizer)
            messages[message.frame_id | EXTENDED * message.is_extended_frame] = message
    summary = "; ".join(
        f"{action} ({locations[0]}{f' and {len(locations) - 1} more' if locations[1:] else ''})"
        for action, locations in sanitizer.errors.items()
    )
    warnings = (f"{path.name}: {summary}.",) if summary else ()
    paths = (*reversed([*(imports or {}).values()]), path)
    return Dbc(path.name, messages, warnings, decode_error, paths, encoding)


def read_dbc_text(dbc: Dbc) -> str:
    """Return `dbc` as one DBC text, with its imports inlined and invalid bytes as surrogates."""
    texts = [
        path.read_bytes().decode(dbc.encoding or "utf-8", "surrogateescape") for path in dbc.paths
    ]
    if (format_name := detect_database_format(texts[-1]) or "dbc") != "dbc":
        from cantools import database

        parsed = database.load_string(
            _read_text(dbc.paths[-1], dbc.encoding)[0], format_name, strict=False
        )
        assert isinstance(parsed, database.Database)
        return parsed.as_dbc_string()
    if len(texts) == 1:
        return texts[0]
    return "\n".join(
        re.sub(rf"{_IMPORT.pattern}[ \t]*;?", "", text.removeprefix("\ufeff"), flags=re.MULTILINE)
        for text in texts
    )


def describe_signal(layout: Layout) -> tuple[str, SignalKind, dict[float, str]]:
    """Return the unit, kind and value table. An unscaled integer without a unit is a state."""
    unit = (layout.unit or "").strip()
    is_count = layout.scale == 1 and not layout.is_float and unit in ("", "-", "N/A", "SED")
    is_discrete = layout.length == 1 or layout.is_multiplexer or is_count
    # Some DBCs key the value table of a signed signal by its unsigned bit pattern.
    modulus = 1 << layout.length if layout.is_signed and not layout.is_float else 0
    choices = {
        float((raw - modulus * (2 * raw >= modulus)) * layout.scale + layout.offset): str(name)
        for raw, name in (layout.choices or {}).items()
    }
    return unit, infer_signal_kind(layout.name, unit, is_discrete=is_discrete), choices


def _parse_import_names(text: str) -> list[str]:
    """Return the IMPORT names before the first message. Later ones remain from concatenation."""
    return _IMPORT.findall(text.partition("\nBO_ ")[0])


def _read_text(path: Path, encoding: str | None) -> tuple[str, str | None]:
    """Return the text, with U+FFFD for invalid bytes, and the error that describes the first.

    Invalid bytes are usually in comments, which are discarded, so they do not fail the load.
    """
    if path.stat().st_size > MAX_DBC_BYTES:
        raise InputError(f"{path.name}: a DBC may be at most {MAX_DBC_BYTES >> 20} MB.")
    text = path.read_text(encoding or "utf-8", errors="replace").removeprefix("\ufeff")
    try:
        if "\ufffd" in text:
            decode_text(path.read_bytes(), encoding)
    except InputError as error:
        return text, UserMessage(t"{path.name}: {error}")
    return text, None


def _parse_messages(text: str, format_name: str) -> list[Message]:
    from cantools import database  # Slow to import.

    logging.getLogger("cantools").setLevel(logging.ERROR)  # It warns of each duplicate name.
    try:
        parsed = database.load_string(text, format_name, strict=False)
    except Exception as error:  # Its parsers raise arbitrary exceptions on malformed input.
        raise ValueError(error) from error
    assert isinstance(parsed, database.Database)
    return parsed.messages


def _parse_definitions(sanitizer: DbcSanitizer) -> Iterator[Message]:
    """Parse all definitions at once or, if cantools rejects them, one at a time."""
    definitions = sanitizer.definitions.values()
    try:
        yield from _parse_messages(
            PREAMBLE + "".join(definition.text for definition in definitions), "dbc"
        )
    except ValueError:
        for definition in definitions:
            try:
                yield from _parse_messages(PREAMBLE + definition.text, "dbc")
            except ValueError:
                sanitizer.record_repair(
                    "skipped a message whose statements contradict each other", definition.name
                )


def _mark_j1939(message: Message) -> None:
    """Set the protocol, and name J1939's markers: high byte 0xFF (not available), 0xFE (error)."""
    message.protocol = "j1939"
    for layout in message.signals if message.is_extended_frame else ():
        if layout.length in (8, 16, 32) and not (layout.is_signed or layout.is_float):
            max_value, high_byte_unit = (1 << layout.length) - 1, 1 << (layout.length - 8)
            markers = {
                max_value: "not available",
                max_value - high_byte_unit: "error",
                0xFE * high_byte_unit: "error",
            }
            layout.choices = {**markers, **(layout.choices or {})}  # type: ignore[assignment]


def _drop_undecodable_signals(message: Message, sanitizer: DbcSanitizer) -> None:
    has_multiplexer = any(layout.is_multiplexer for layout in message.signals)
    if uses_iso_tp(message, 8) and message.length not in FD_LENGTHS:
        # The stated length may omit the length byte from which the bits are counted.
        message.length += message.length + 1 in map(count_required_bytes, message.signals)
    valid_layouts = []
    for layout in message.signals:
        location = f"{message.name}.{layout.name}"
        has_valid_length = (
            layout.length in (16, 32, 64) if layout.is_float else 0 < layout.length <= 64
        )
        if not has_valid_length or get_start_bit(layout) + layout.length > 8 * message.length:
            sanitizer.record_repair("skipped a signal that does not fit in its message", location)
        elif layout.multiplexer_ids and not has_multiplexer:
            sanitizer.record_repair(
                "skipped a multiplexed signal that has no multiplexer", location
            )
        else:
            valid_layouts.append(layout)
    if len(valid_layouts) < len(message.signals):
        message.signals[:] = valid_layouts
        message.refresh()
