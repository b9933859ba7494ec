"""ASAM MDF files through asammdf: CAN bus logging, or decoded signals."""

import gc
import io
import logging
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from canfuse.arrays import Floats
from canfuse.errors import CancelledError, InputError
from canfuse.logs.clock import correct_clock
from canfuse.logs.clock_options import read_clock_options, validate_fixed_time_unit
from canfuse.logs.frames import (
    BITRATE_SWITCH,
    ERROR,
    EXTENDED,
    FD,
    FD_LENGTHS,
    MAX_EXTENDED_ID,
    REMOTE,
    Frames,
    build_frames,
)
from canfuse.logs.readers.mdf_links import MissingMetadataError, repair_links
from canfuse.logs.source import LogSource
from canfuse.logs.tables.dialects import GENERIC_DIALECT
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.tables.table import MAX_SAMPLE_VALUE, Column, SignalTable
from canfuse.logs.tables.times import is_corrupt_time
from canfuse.logs.timestamps import Timestamps

if TYPE_CHECKING:
    from asammdf import MDF

_UNFINALIZED_SIGNATURE = b"UnFinMF "
_FLAGS_BY_CHANNEL = {"CAN_DataFrame": 0, "CAN_RemoteFrame": REMOTE, "CAN_ErrorFrame": ERROR}
_VLSD_CHANNEL_TYPE = 1
_BLOCK_HEADER_BYTES = 24
_MAX_RECORD_BYTES = 100
_RECORDS_PER_BLOCK = 1 << 19


def is_mdf(source: LogSource) -> bool:
    return source.head.startswith((b"MDF     ", _UNFINALIZED_SIGNATURE))


def has_frames(source: LogSource) -> bool:
    if not is_mdf(source):
        return False
    if b"CAN_DataFrame" in source.head:
        return True
    with _open_mdf(source) as (mdf, _):
        return "CAN_DataFrame" in mdf.channels_db


def read_mdf_frames(source: LogSource) -> Iterator[Frames]:
    with _open_mdf(source) as (mdf, is_truncated):
        start_s = mdf.header.start_time.timestamp()
        groups = [
            (name, group, index, mdf.groups[group].channel_group.cycles_nr)
            for name in _FLAGS_BY_CHANNEL
            for group, index in mdf.channels_db.get(name, ())
        ]
        if is_truncated or (groups and _check_last_frame_truncated(source, mdf)):
            groups = [
                (name, group, index, record_count - _has_variable_length_payloads(mdf, group))
                for name, group, index, record_count in groups
            ]
        frame_bytes = source.path.stat().st_size / max(sum(group[3] for group in groups), 1)
        for name, group, index, record_count in groups:
            for start in range(0, record_count, _RECORDS_PER_BLOCK):
                block_size = min(_RECORDS_PER_BLOCK, record_count - start)
                with _suppress_output():
                    signal = mdf.get(
                        group=group, index=index, record_offset=start, record_count=block_size
                    )
                source.progress.add_progress(len(signal) * frame_bytes)
                if not len(signal):
                    source.add_warning(
                        f"it has only {start:,} of its {record_count:,} declared frames."
                    )
                    break
                frames = _convert_records(
                    source, start_s + signal.timestamps, signal.samples, _FLAGS_BY_CHANNEL[name]
                )
                if len(frames):
                    yield frames


def read_mdf_signals(source: LogSource, stated_units: Mapping[str, str]) -> SignalTable:
    columns: list[Column] = []
    estimated_names: list[str] = []
    corrupt_count = 0
    source.stated_units = stated_units
    validate_fixed_time_unit(source)
    with _open_mdf(source) as (mdf, _), _suppress_output():
        start_s = mdf.header.start_time.timestamp()
        for signal in mdf.iter_channels(raw=True):
            choices = _read_choices(signal.conversion)
            signal = signal.validate().physical(ignore_value2text_conversions=True)
            if signal.samples.ndim != 1 or signal.samples.dtype.kind not in "biuf":
                source.add_warning(f"the channel '{signal.name}' is not numeric, and was skipped.")
                continue
            time_s, values = start_s + signal.timestamps, signal.samples.astype(np.float64)
            is_corrupt = np.isnan(time_s) | is_corrupt_time(time_s)
            corrupt_count += int(is_corrupt.sum())
            if (is_valid := (np.abs(values) < MAX_SAMPLE_VALUE) & ~is_corrupt).any():
                is_duplicate_name = len(mdf.channels_db[signal.name]) > 1
                name = f"{signal.name} {signal.group_index}" if is_duplicate_name else signal.name
                unit = stated_units.get(normalize_name(name), signal.unit)
                # A measurement may name a few of its values, such as "not available".
                choices = choices if np.isin(values[is_valid], [*choices]).all() else {}
                time_s = _correct_channel_times(
                    source, time_s[~is_corrupt], values[~is_corrupt], signal.group_index
                )
                estimated_names += [name] * (signal.comment == "estimated")
                columns.append(
                    Column(name, unit, time_s[is_valid[~is_corrupt]], values[is_valid], choices)
                )
    if corrupt_count:
        source.add_warning(f"{corrupt_count:,} sample(s) with an invalid timestamp were skipped.")
    return SignalTable(GENERIC_DIALECT, columns, estimated_names=estimated_names)


def _correct_channel_times(
    source: LogSource, time_s: Floats, values: Floats, group_index: int
) -> Floats:
    timestamps = Timestamps(
        time_s,
        lambda: iter([np.zeros(len(time_s), np.int64)]),
        lambda row: values[row],
        lambda row: f"record {row + 1} of channel group {group_index}",
    )
    correct_clock(source, timestamps, read_clock_options(source))
    return time_s


def _read_choices(conversion: Any) -> dict[float, str]:
    """Return the names in an MDF 4 value-to-text conversion."""
    blocks = getattr(conversion, "referenced_blocks", None) or {}
    return {
        float(value): text.rstrip(b"\0").decode(errors="backslashreplace")
        for name, text in blocks.items()
        if name.startswith("text_") and isinstance(text, bytes)
        if (value := getattr(conversion, f"val_{name[5:]}", None)) is not None
    }


@contextmanager
def _open_mdf(source: LogSource) -> Iterator[tuple[MDF, bool]]:
    """Yield the open MDF and whether it is truncated. Raise InputError if it is unreadable."""
    corruption_error = source.make_error(
        "it is truncated or damaged, and an MDF file cannot be read without its index.",
        hint="Copy it from the logger again.",
    )
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
        try:
            path, is_truncated = _prepare_file(source, Path(directory) / "log.mf4")
        except MissingMetadataError as error:
            raise corruption_error from error
        if (mdf := _try_open_mdf(path, directory)) is None:
            raise corruption_error
        try:
            with mdf:
                yield mdf, is_truncated
        except CancelledError, InputError:
            raise
        except Exception as error:  # A damaged file makes asammdf raise almost anything.
            raise corruption_error from error


def _prepare_file(source: LogSource, copy_path: Path) -> tuple[Path, bool]:
    """Return the path for asammdf (`copy_path` if modified), and whether data is truncated."""
    # asammdf finalizes a file in place, and selects the decompressor by suffix.
    is_finalized = source.head.startswith(b"MDF") and not any(source.head[60:62])
    is_uncompressed_mf4 = not source.is_compressed and source.path.suffix.lower() == ".mf4"
    if is_finalized and is_uncompressed_mf4 and not repair_links(source.path):
        return source.path, False
    with copy_path.open("wb") as copy:
        copy.writelines(LogSource(source.path, warnings=source.warnings).iter_blocks())
        copy.flush()
        for offset, patch in (patches := repair_links(copy_path)).items():
            copy.seek(offset)
            copy.write(patch)
    if patches:
        source.add_warning("it is truncated or damaged. The data before that position was read.")
    return copy_path, bool(patches)


@contextmanager
def _suppress_output() -> Iterator[None]:
    """Discard the state that asammdf prints on failure, which would corrupt JSON output."""
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()), np.errstate(all="ignore"):
        yield


def _try_open_mdf(path: Path, directory: str) -> MDF | None:
    """Return None on failure, suppressing the traceback from the failed object's finalizer."""
    from asammdf import MDF  # Slow to import.

    logging.getLogger("asammdf").setLevel(logging.CRITICAL)
    hook, sys.unraisablehook = sys.unraisablehook, lambda _: None
    try:
        with _suppress_output(), suppress(Exception):
            return MDF(path, process_bus_logging=False, temporary_folder=directory)  # type: ignore[call-arg]
        gc.collect()
        return None
    finally:
        sys.unraisablehook = hook


def _has_variable_length_payloads(mdf: MDF, group: int) -> bool:
    """Return whether each payload is a separate VLSD record after its frame's record."""
    return any(channel.channel_type == _VLSD_CHANNEL_TYPE for channel in mdf.groups[group].channels)


def _check_last_frame_truncated(source: LogSource, mdf: Any) -> bool:
    """Return whether an unfinalized file ends inside its last frame, and warn of truncation."""
    if source.is_compressed or not source.head.startswith(_UNFINALIZED_SIGNATURE):
        return False
    if (data_offset := source.head.find(b"##DT")) < 0:
        return False
    file_bytes = source.path.stat().st_size
    residual_bytes = file_bytes - data_offset - _BLOCK_HEADER_BYTES
    for group_index, group in enumerate(mdf.groups):
        record_count, id_bytes = group.channel_group.cycles_nr, group.data_group.record_id_len
        residual_bytes -= record_count * (id_bytes + group.channel_group.samples_byte_nr)
        if record_count and _has_variable_length_payloads(mdf, group_index):
            names = [
                channel.name for channel in group.channels if channel.name.endswith(".DataLength")
            ]
            with _suppress_output():
                payload_bytes = sum(int(mdf.get(name, group_index).samples.sum()) for name in names)
            residual_bytes -= record_count * (id_bytes + 4) + payload_bytes
    if 0 < abs(residual_bytes) < _MAX_RECORD_BYTES:
        source.add_warning(f"it is truncated at byte {file_bytes:,}. Earlier frames were read.")
    return -_MAX_RECORD_BYTES < residual_bytes < 0


def _convert_records(source: LogSource, time_s: Any, records: Any, type_flags: int) -> Frames:
    fields = {name.rpartition(".")[2]: records[name] for name in records.dtype.names}

    def get_integers(name: str) -> Any:
        values = fields.get(name, np.zeros(len(records), np.uint8))
        return np.array(values, values.dtype if values.dtype.kind == "u" else np.int64)

    def get_flag(name: str, flag: np.unsignedinteger) -> Any:
        return (get_integers(name) != 0) * flag

    can_id = get_integers("ID").astype(np.uint32) & (EXTENDED | MAX_EXTENDED_ID)
    can_id |= get_flag("IDE", np.uint32(EXTENDED))
    flags = type_flags | get_flag("EDL", np.uint8(FD)) | get_flag("BRS", np.uint8(BITRATE_SWITCH))
    length = get_integers("DataLength")
    if "DataLength" not in fields:
        max_dlc = np.where(flags & FD, 15, 8)
        length = np.take(FD_LENGTHS, get_integers("DLC").astype(np.int64).clip(max=max_dlc))
    data = np.ascontiguousarray(fields.get("DataBytes", np.zeros(len(records), np.uint64)))
    data = data.view(np.uint8).reshape(len(records), -1)
    return build_frames(source, time_s, get_integers("BusChannel"), can_id, flags, length, data)
