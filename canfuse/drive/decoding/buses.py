"""Decoding a drive's frames, each bus by its own DBCs."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from canfuse.arrays import Ints
from canfuse.bus.dbc import Dbc, describe_signal
from canfuse.bus.decode import DecodedMessage
from canfuse.bus.multi_frame import MessageDecoder, decode_transfers
from canfuse.bus.obd import is_reply
from canfuse.bus.transport import J1939_TRANSPORT_PGNS, Reassembler, Transfer, get_parameter_group
from canfuse.drive.decoding.obd import ObdDecoder
from canfuse.drive.decoding.store import SignalStoreWriter
from canfuse.logs.frames import Frames, MessageKey, format_id
from canfuse.progress import Progress
from canfuse.signals.catalog import SignalInfo

if TYPE_CHECKING:
    from cantools.database.can import Message


@dataclass
class BusBinding:
    """The DBCs of one bus. If two define an id, the first takes precedence."""

    bus: str
    dbcs: list[Dbc]
    is_profile_dbc: bool = False
    # Messages that only share a name with one of the profile's, and so feed none of its rules.
    foreign_ids: set[int] = field(default_factory=set)
    signals: dict[str, SignalInfo] = field(default_factory=dict)  # By MESSAGE.SIGNAL.
    can_ids: dict[str, int] = field(default_factory=dict)

    def find_message(self, stream: MessageKey) -> Message | None:
        messages = (dbc.find_message(stream.can_id) for dbc in self.dbcs if stream.bus == self.bus)
        return next(filter(None, messages), None)


class _BlockDecoder:
    """Decodes the frames and the J1939 transfers of consecutive blocks."""

    def __init__(self, bindings: list[BusBinding], obd_decoder: ObdDecoder) -> None:
        self._bindings, self._obd_decoder = bindings, obd_decoder
        self._decoders: dict[tuple[int, MessageKey], MessageDecoder] = {}
        self._reassembler = Reassembler()

    def decode_block(
        self, frames: Frames
    ) -> Iterator[tuple[int, MessageKey, Message, DecodedMessage]]:
        """Yield the binding index, stream, message and signals of each stream in a DBC."""
        transport_rows: list[Ints] = []
        for stream, rows in frames.group_by_message():
            if is_reply(stream.can_id):
                self._obd_decoder.add(stream, frames, rows)
            elif get_parameter_group(stream.can_id) in J1939_TRANSPORT_PGNS:
                transport_rows.append(rows)
            for index, message in self._find_messages(stream):
                decoder = self._decoders.setdefault((index, stream), MessageDecoder(message))
                yield index, stream, message, decoder.decode_frames(stream, frames, rows)
        transfers_by_stream: dict[MessageKey, list[Transfer]] = {}
        if transport_rows:
            rows = np.sort(np.concatenate(transport_rows))
            for transfer in self._reassembler.add_j1939(frames, rows):
                if transfer.is_complete:
                    transfers_by_stream.setdefault(transfer.key, []).append(transfer)
        for stream, transfers in transfers_by_stream.items():
            for index, message in self._find_messages(stream):
                yield index, stream, message, decode_transfers(message, transfers)

    def _find_messages(self, stream: MessageKey) -> Iterator[tuple[int, Message]]:
        for index, binding in enumerate(self._bindings):
            if message := binding.find_message(stream):
                yield index, message


def decode_buses(
    blocks: Iterable[Frames],
    bindings: list[BusBinding],
    obd_decoder: ObdDecoder,
    store: SignalStoreWriter,
    progress: Progress,
) -> list[str]:
    """Fill each binding's `signals`, and return warnings about undecodable frames."""
    tables: dict[tuple[int, MessageKey, tuple[str, ...]], Message] = {}
    decoder = _BlockDecoder(bindings, obd_decoder)
    wrong_length_counts: Counter[str] = Counter()
    unknown_multiplexer_counts: Counter[str] = Counter()
    for frames in blocks:
        counted_stream = None
        for binding_index, stream, message, decoded in decoder.decode_block(frames):
            for group in decoded.groups:
                key = (binding_index, stream, tuple(group.values))
                tables[key] = message
                store.append(key, group.time_s, group.values)
            if stream != counted_stream:
                message_label = f"{message.name} ({stream.bus} {format_id(stream.can_id)})"
                wrong_length_counts[message_label] += decoded.wrong_length_count
                unknown_multiplexer_counts[message_label] += decoded.unknown_multiplexer_count
                counted_stream = stream
        progress.add_progress(len(frames))
    _register_signals(tables, bindings, store)
    return [
        *_describe_skipped_frames(+wrong_length_counts, "have the wrong length"),
        *_describe_skipped_frames(+unknown_multiplexer_counts, "have an unknown multiplexer value"),
    ]


def collect_rule_sources(bindings: list[BusBinding]) -> dict[str, dict[str, SignalInfo]]:
    """Return, by bus, the signals that profile rules may read. The profile's own DBC prevails."""
    by_bus: dict[str, dict[str, SignalInfo]] = {}
    for binding in bindings:
        by_bus.setdefault(binding.bus, {}).update(
            (name, info)
            for name, info in binding.signals.items()
            if binding.can_ids[name] not in binding.foreign_ids
        )
    return by_bus


def list_bus_signals(bindings: list[BusBinding]) -> dict[str, SignalInfo]:
    """Return the catalog's signals. A user's DBC hides the profile's definition of a message."""
    signals: dict[tuple[str, str], SignalInfo] = {}
    for binding in bindings:
        user_bindings = [
            user_binding
            for user_binding in bindings
            if binding.is_profile_dbc and not user_binding.is_profile_dbc
        ]
        for name, info in binding.signals.items():
            if not any(
                user_binding.find_message(MessageKey(binding.bus, binding.can_ids[name]))
                for user_binding in user_bindings
            ):
                signals.setdefault((name, binding.bus), info)
    name_counts = Counter(name for name, _ in signals)
    return {
        f"{bus}:{name}" if name_counts[name] > 1 else name: signals[name, bus]
        for name, bus in sorted(signals)
    }


def _register_signals(
    tables: dict[tuple[int, MessageKey, tuple[str, ...]], Message],
    bindings: list[BusBinding],
    store: SignalStoreWriter,
) -> None:
    messages = {
        (binding_index, stream): message.name
        for (binding_index, stream, _), message in tables.items()
    }
    name_counts = Counter((binding_index, name) for (binding_index, _), name in messages.items())
    for key, message in tables.items():
        binding_index, stream, names = key
        is_ambiguous = name_counts[binding_index, message.name] > 1
        prefix = f"{message.name}_{format_id(stream.can_id)}" if is_ambiguous else message.name
        for name in names:
            description = describe_signal(message.get_signal_by_name(name))
            info, signals = (
                store.build_signal_info(key, name, *description),
                bindings[binding_index].signals,
            )
            full_name = f"{prefix}.{name}"
            signals[full_name] = (
                _merge_infos(signals[full_name], info) if full_name in signals else info
            )
            bindings[binding_index].can_ids[full_name] = stream.can_id


def _merge_infos(first: SignalInfo, second: SignalInfo) -> SignalInfo:
    """Merge the tables of a signal whose blocks differ in which signals share its frames."""
    bounds = (first.minimum, first.maximum, second.minimum, second.maximum)
    extremes = [bound for bound in bounds if bound is not None]
    return msgspec.structs.replace(
        max(first, second, key=lambda info: info.count),
        count=first.count + second.count,
        minimum=min(extremes, default=None),
        maximum=max(extremes, default=None),
        partitions=[*first.partitions, *second.partitions],
    )


def _describe_skipped_frames(counts: Counter[str], cause: str) -> Iterator[str]:
    if counts:
        top_counts = ", ".join(
            f"{count:,} of {message_label}" for message_label, count in counts.most_common(5)
        )
        suffix = f", and {len(counts) - 5} other messages" if len(counts) > 5 else ""
        yield f"{counts.total():,} frame(s) {cause} and were not decoded: {top_counts}{suffix}."
