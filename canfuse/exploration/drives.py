"""The public functions that explore a stored drive's bus."""

import math
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from canfuse.drive.decoding.vehicle import bind_dbcs, select_profile
from canfuse.drive.drive import Drive, open_drive
from canfuse.drive.raw_frames import open_raw_frames
from canfuse.errors import InputError
from canfuse.exploration.changes import BitChange, rank_changed_bits
from canfuse.exploration.editor import DbcEditor, suggest_dbc_stem
from canfuse.exploration.explorer import BusExplorer
from canfuse.hints import Command
from canfuse.labels.store import list_labels
from canfuse.logs.frames import EXTENDED
from canfuse.progress import Progress
from canfuse.storage.home import PathLike


@dataclass(frozen=True)
class MessageSummary:
    """One message of a drive.

    Attributes:
        bus: Its bus.
        frame_id: Its id.
        is_extended: Whether the id has 29 bits.
        name: Its name in a DBC, or an empty string.
        frame_count: The number of its frames.
        rate_hz: The mean frame rate between its first and last frame.
        length: The most common payload length in bytes.
        changing_bytes: The indices of the bytes that are not constant.
        data: The latest payload at the requested time, in hexadecimal.
        values: The decoded values at that time, as text by signal name.
    """

    bus: str
    frame_id: int
    is_extended: bool
    name: str
    frame_count: int
    rate_hz: float
    length: int
    changing_bytes: list[int]
    data: str
    values: dict[str, str]


def explore_bus(drive: PathLike | Drive, progress: Progress | None = None) -> BusExplorer:
    """Open a drive's raw CAN frames with their DBCs, to define, decode and save signals.

    Args:
        drive: The drive, its directory or its name. Its trim does not apply.
        progress: Receives progress, and can cancel.

    Returns:
        The frames and their definitions, with the edits that the Bus panel has not yet applied.

    Raises:
        InputError: The drive cannot be opened, or has no CAN frames.
    """
    drive = drive if isinstance(drive, Drive) else open_drive(drive, progress)
    if not (frames := open_raw_frames(drive.inputs, progress)):
        raise InputError(f"{drive.name} has no CAN frames.", t"Add a log with {Command('import')}.")
    profile_dbc = select_profile(drive.inputs, frames.histograms, [])[1]
    bindings = bind_dbcs(drive.inputs, frames.histograms, profile_dbc, [])
    editor = DbcEditor(bindings, drive.manifest.encoding)
    editor.load_autosave(drive.directory)
    return BusExplorer(frames, frames.histograms, editor)


def list_messages(
    drive: PathLike | Drive, time_s: float | None = None, progress: Progress | None = None
) -> list[MessageSummary]:
    """List a drive's CAN messages, whether or not a DBC describes them.

    Args:
        drive: The drive, its directory or its name. Its trim does not apply.
        time_s: The log time of each message's `data` and `values`. The default is the end.
        progress: Receives progress, and can cancel.

    Returns:
        The messages, sorted by bus and id.

    Raises:
        InputError: The drive has no CAN frames, or `time_s` is outside it.
    """
    drive = drive if isinstance(drive, Drive) else open_drive(drive, progress)
    time_s = drive.span_s[1] if time_s is None else _validate_time(drive, time_s)
    explorer, summaries = explore_bus(drive, progress), []
    for key, frames in explorer.frames.items():
        message, state = explorer.editor.find_message(key), explorer.get_state(key, time_s)
        words = frames.data.view(np.uint64)
        changed_words = np.bitwise_or.reduce(words) ^ np.bitwise_and.reduce(words)
        summaries.append(
            MessageSummary(
                key.bus,
                key.can_id & ~EXTENDED,
                bool(key.can_id & EXTENDED),
                message.name if message else "",
                len(frames),
                explorer.compute_rate_hz(key),
                explorer.get_length(key),
                np.flatnonzero(changed_words.view(np.uint8)).tolist(),
                state.data.hex().upper(),
                state.values,
            )
        )
    return summaries


def find_changed_bits(
    drive: PathLike | Drive,
    time_s: float | None = None,
    *,
    tag: str | None = None,
    progress: Progress | None = None,
) -> list[BitChange]:
    """Rank the bits that changed at a time, or during labels, and rarely elsewhere.

    Args:
        drive: The drive, its directory or its name. Its trim does not apply.
        time_s: A log time. Changes within a second of it count.
        tag: Instead of `time_s`, the tag of the labels in which to look.
        progress: Receives progress, and can cancel.

    Returns:
        Up to 100 bits, the most specific first.

    Raises:
        InputError: The drive has no CAN frames, `time_s` is outside it, no label has `tag`, or
            both or neither of them are given.
    """
    if (time_s is None) == (tag is None):
        raise InputError("Give either a time or a tag at which to look for changes.")
    drive = drive if isinstance(drive, Drive) else open_drive(drive, progress)
    if time_s is not None:
        intervals_s = [(_validate_time(drive, time_s), time_s)]
    elif not (
        intervals_s := [
            (label.start_s, label.end_s)
            for label in list_labels(drive)
            if label.tag.casefold() == str(tag).casefold()
            and math.isfinite(label.start_s + label.end_s)
        ]
    ):
        raise InputError(f"{drive.name} has no aligned label with the tag '{tag}'.")
    return rank_changed_bits(explore_bus(drive, progress), intervals_s, progress or Progress())


def apply_dbc_edits(
    drive: PathLike | Drive, explorer: BusExplorer, progress: Progress | None = None
) -> Drive:
    """Decode a drive with the edits of `explorer`, by adding an edited copy of each bus's DBC.

    Args:
        drive: The drive, its directory or its name. The original DBCs stay in its `raw/`.
        explorer: The result of `explore_bus`. Call that again for further edits.
        progress: Receives progress, and can cancel.

    Returns:
        The reopened drive.

    Raises:
        InputError: An edit renames or removes a signal that the drive maps to a standard signal.
    """
    from canfuse.importing.importer import import_files

    drive, editor = open_drive(drive, progress), explorer.editor
    all_buses = {key.bus for key in explorer.frames}
    added_dbcs, removed_names = [], []
    with TemporaryDirectory(prefix="canfuse-") as name:
        for index, bus in enumerate(sorted({key.bus for key in editor.edits} & all_buses)):
            # Only the first DBC can be replaced without changing the order of precedence.
            base = next(iter(editor.list_dbcs(bus, include_profile=False)), None)
            path = Path(name, str(index), f"{suggest_dbc_stem(base, bus)}.dbc")
            path.parent.mkdir()
            path.write_bytes(editor.encode_dbc(bus, base))
            added_dbcs.append(f"{bus}={path}")
            other_dbcs = [dbc for other in all_buses - {bus} for dbc in editor.list_dbcs(other)]
            if base and all(dbc.paths != base.paths for dbc in other_dbcs):
                removed_names.append(base.name)
        result = import_files(drive, dbcs=added_dbcs, remove_dbcs=removed_names, progress=progress)
    editor.discard_edits()
    editor.store_autosave(drive.directory)
    return result.drive


def _validate_time(drive: Drive, time_s: float) -> float:
    start_s, end_s = drive.span_s
    if not start_s <= time_s <= end_s:
        raise InputError(
            f"The time {time_s:.3f} s is outside {drive.name}, which runs from {start_s:.3f} to "
            f"{end_s:.3f} s."
        )
    return time_s
