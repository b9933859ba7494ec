"""The scalar fields of an MCAP file's JSON, Protobuf and ROS 2 messages, as signals."""

from array import array
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec
import numpy as np

from canfuse.errors import CancelledError, InputError
from canfuse.logs.clock_options import read_clock_options, validate_fixed_time_unit
from canfuse.logs.source import LogSource
from canfuse.logs.tables.dialects import Alias, Dialect
from canfuse.logs.tables.grid import MAX_COLUMNS
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.tables.table import MAX_STATE_COUNT, SignalTable, build_column
from canfuse.logs.tables.times import MAX_TIME_S

EXPORT_SCHEMA = "canfuse.Signals"
_MAGIC = b"\x89MCAP0\r\n"
_MAX_RECORD_BYTES = 1 << 30
_MAX_FIELD_DEPTH = 8
_IGNORED_FIELDS = ("header", "timestamp", "frame_id")
_BULK_SCHEMAS = ("Image", "Video", "PointCloud", "PointCloud2", "LaserScan")
_POSITION_SCHEMAS = ("LocationFix", "NavSatFix")

type _Decoder = Callable[[bytes], Any]


@dataclass
class _Samples:
    unit: str
    is_estimated: bool
    time_s: array[float] = field(default_factory=lambda: array("d"))
    values: array[float] = field(default_factory=lambda: array("d"))
    state_codes: dict[str, float] = field(default_factory=dict)

    def append(self, time_s: float, value: float | str) -> None:
        if isinstance(value, str):
            if len(self.state_codes) > MAX_STATE_COUNT:
                return
            value = self.state_codes.setdefault(value, float(len(self.state_codes)))
        self.time_s.append(time_s)
        self.values.append(value)


@dataclass(frozen=True)
class _Channel:
    prefix: str
    decode: _Decoder | None
    properties: Mapping[str, Any] = field(default_factory=dict)  # Of an export's JSON schema.


def is_mcap(source: LogSource) -> bool:
    return source.head.startswith(_MAGIC) and not source.is_compressed


def read_mcap(source: LogSource, stated_units: Mapping[str, str]) -> SignalTable:
    validate_fixed_time_unit(source)
    if (options := read_clock_options(source)).value:
        raise source.make_error(t"its times are exact, so {options.make_option()} does not apply.")
    samples_by_name: dict[str, _Samples] = {}
    aliases: dict[str, tuple[Alias, ...]] = {}
    try:
        _collect_samples(source, samples_by_name, aliases)
    except CancelledError, InputError:
        raise
    except Exception as error:  # noqa: BLE001 (The decoders of a damaged file raise any type.)
        source.add_warning(
            f"it is truncated or damaged ({type(error).__name__}). Earlier messages were read."
        )
    columns = []
    for name, samples in samples_by_name.items():
        time_s, values = np.frombuffer(samples.time_s), np.frombuffer(samples.values)
        time_s = np.where(time_s < MAX_TIME_S, time_s, np.nan)
        if len(samples.state_codes) > MAX_STATE_COUNT:
            source.add_warning(f"the field '{name}' is free text, and was skipped.")
        elif column := build_column(name, samples.unit, time_s, values, stated_units):
            choices = {code: state for state, code in samples.state_codes.items()}
            columns.append(replace(column, choices=choices))
    estimated_names = [name for name, samples in samples_by_name.items() if samples.is_estimated]
    return SignalTable(Dialect("MCAP", aliases=aliases), columns, estimated_names=estimated_names)


def _collect_samples(
    source: LogSource, samples_by_name: dict[str, _Samples], aliases: dict[str, tuple[Alias, ...]]
) -> None:
    from mcap.reader import NonSeekingReader

    channels: dict[int, _Channel] = {}
    with source.path.open("rb") as file:
        reader = NonSeekingReader(file, validate_crcs=True, record_size_limit=_MAX_RECORD_BYTES)
        position = 0
        for schema, record, message in reader.iter_messages(log_time_order=False):
            if not (channel := channels.get(record.id)):
                channel = channels[record.id] = _open_channel(source, schema, record)
                if schema and schema.name.endswith(_POSITION_SCHEMAS):
                    for axis in ("latitude", "longitude"):
                        alias = Alias(normalize_name(channel.prefix + axis), "deg")
                        aliases.setdefault(f"{axis}_deg", (alias,))
            if not channel.decode:
                continue
            for name, value in _iter_fields(channel.decode(message.data), channel.prefix):
                if name not in samples_by_name:
                    if len(samples_by_name) == MAX_COLUMNS:
                        raise source.make_error(f"it has over {MAX_COLUMNS} fields, the limit.")
                    schema_field = channel.properties.get(name, {})
                    is_estimated = schema_field.get("$comment") == "estimated"
                    samples_by_name[name] = _Samples(
                        str(schema_field.get("description", "")), is_estimated
                    )
                samples_by_name[name].append(message.log_time / 10**9, value)
            source.progress.add_progress(file.tell() - position)
            position = file.tell()


def _open_channel(source: LogSource, schema: Any, record: Any) -> _Channel:
    from mcap_protobuf.decoder import DecoderFactory as ProtobufDecoderFactory
    from mcap_ros2.decoder import DecoderFactory as Ros2DecoderFactory

    schema_name, encoding = schema.name if schema else "", record.message_encoding
    if schema_name == EXPORT_SCHEMA:
        return _Channel("", msgspec.json.decode, msgspec.json.decode(schema.data)["properties"])
    decode: _Decoder | None = None
    if schema_name.endswith(_BULK_SCHEMAS):
        source.add_warning(
            f"the topic {record.topic} ({schema_name}) is no signal, and was skipped."
        )
    elif encoding == "json":
        decode = msgspec.json.decode
    else:
        factories = (ProtobufDecoderFactory(), Ros2DecoderFactory())
        decode = next(filter(None, (f.decoder_for(encoding, schema) for f in factories)), None)
        if not decode:
            source.add_warning(f"the topic {record.topic} is in '{encoding}', and was skipped.")
    return _Channel(f"{record.topic.strip('/')}.", decode)


def _iter_fields(message: Any, prefix: str, depth: int = 0) -> Iterator[tuple[str, float | str]]:
    """Yield the dotted name and value of each number, boolean and string. Arrays are skipped."""
    if isinstance(message, dict):
        items = list(message.items())
    elif descriptor := getattr(message, "DESCRIPTOR", None):
        names = [
            f.name for f in descriptor.fields if not f.has_presence or message.HasField(f.name)
        ]
        items = [(name, getattr(message, name)) for name in names]
    else:
        items = [(name, getattr(message, name)) for name in getattr(message, "__slots__", ())]
    for name, value in items:
        if prefix and name in _IGNORED_FIELDS:
            continue
        if isinstance(value, int | float | str):
            yield prefix + name, value
        elif depth < _MAX_FIELD_DEPTH:
            yield from _iter_fields(value, f"{prefix}{name}.", depth + 1)
