"""Exporting a drive's CAN frames as one log, sorted by time."""

import io
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import pairwise
from pathlib import Path

import can
import numpy as np
import polars as pl

from canfuse.drive.decoding.parsed_log import ParsedLog
from canfuse.logs.frames import (
    BITRATE_SWITCH,
    ERROR,
    EXTENDED,
    FD,
    REMOTE,
    Frames,
    MessageKey,
    format_candump_line,
)
from canfuse.logs.tables.times import compute_date_origin_s
from canfuse.privacy.frame_rule import Category, FrameRule
from canfuse.progress import Progress

_HEADER_COLUMNS = ("bus", "can_id", "flags")
_PLACEHOLDER_SEPARATOR = b"\0"  # Polars requires a separator, which is then removed.


def iter_frame_tables(
    logs: list[ParsedLog],
    range_s: tuple[float, float],
    rules: Sequence[FrameRule],
    withheld_counts: Counter[tuple[Category, MessageKey]],
    progress: Progress,
) -> Iterator[pl.DataFrame]:
    """Yield tables of `time_s`, `bus`, `can_id`, `flags` and `hex`, the payload.

    Frames that match one of `rules` are omitted, and counted in `withheld_counts`.
    Blocks overlap in time where logs do, so they are merged in time windows.
    """
    blocks = [
        (first_s, last_s, log, block_index)
        for log in logs
        for block_index, (first_s, last_s) in enumerate(log.block_spans_s.tolist())
        if last_s >= range_s[0] and first_s <= range_s[1]
    ]
    edges_s = sorted({max(first_s, range_s[0]) for first_s, *_ in blocks})
    progress.start_stage("Writing frames", sum(log.frame_count for log in logs))
    for start_s, end_s in pairwise([*edges_s, math.nextafter(range_s[1], math.inf)]):
        parts = []
        for first_s, last_s, log, block_index in blocks:
            if first_s < end_s and last_s >= start_s:
                frames = log.read_block(block_index)
                frames = frames.select_rows((frames.time_s >= start_s) & (frames.time_s < end_s))
                progress.add_progress(len(frames))
                parts.append(_to_table(_drop_private_frames(frames, rules, withheld_counts)))
        yield pl.concat(parts).sort("time_s", maintain_order=True)


def write_candump(tables: Iterator[pl.DataFrame], path: Path) -> int:
    count = 0
    with path.open("wb") as file:
        for table in tables:
            headers = table.select(_HEADER_COLUMNS).unique()
            lines = (
                format_candump_line(0, bus.replace(" ", "_"), can_id, flags, b"")
                for bus, can_id, flags in headers.iter_rows()
            )
            header_texts = pl.Series(
                "header", [line[line.index(")") : -1] for line in lines], pl.String
            )
            table = table.join(
                headers.with_columns(header_texts), _HEADER_COLUMNS, maintain_order="left"
            )
            table.select(pl.lit("("), "time_s", "header", "hex").write_csv(
                text := io.BytesIO(),
                include_header=False,
                separator=_PLACEHOLDER_SEPARATOR.decode(),
                float_precision=6,
                quote_style="never",
            )
            file.write(text.getvalue().translate(None, _PLACEHOLDER_SEPARATOR))
            count += len(table)
    return count


def write_vector_log(tables: Iterator[pl.DataFrame], buses: list[str], path: Path) -> int:
    """Write ASC or BLF, by the suffix, and return the frame count. Channels are numbered from 1."""
    channel_numbers = [
        int(match[1]) for bus in buses if (match := re.fullmatch(r"can([1-9][0-9]?)", bus))
    ]
    if len(channel_numbers) < len(buses):
        channel_numbers = list(range(1, len(buses) + 1))
    channels = dict(zip(buses, channel_numbers, strict=True))
    count = 0
    writer = can.ASCWriter(path) if path.suffix.lower() == ".asc" else can.BLFWriter(path)
    with writer.file, writer:  # The writer leaves its file open if its last write fails.
        for time_s, bus, can_id, flags, hex_payload in (
            row for t in tables for row in t.iter_rows()
        ):
            message = can.Message(
                timestamp=time_s,
                arbitration_id=can_id & ~EXTENDED,
                is_extended_id=bool(can_id & EXTENDED),
                is_remote_frame=bool(flags & REMOTE),
                is_error_frame=bool(flags & ERROR),
                channel=channels[bus] - 1,  # python-can adds one.
                data=bytes.fromhex(hex_payload),
                is_fd=bool(flags & FD),
                bitrate_switch=bool(flags & BITRATE_SWITCH),
            )
            if not count:
                _set_origin(writer, time_s)
            writer.on_message_received(message)
            count += 1
    return count


def _set_origin(writer: can.ASCWriter | can.BLFWriter, first_s: float) -> None:
    """Set the time origin. By default python-can uses the first frame's, and rounds it."""
    origin_s = compute_date_origin_s(first_s)
    if isinstance(writer, can.BLFWriter):
        writer.start_timestamp = min(origin_s, first_s)  # It has no negative times.
    else:
        date = f"{datetime.fromtimestamp(origin_s):%a %b %d %H:%M:%S.000 %Y}"
        writer.file.write(f"Begin Triggerblock {date}\n")
        writer.header_written, writer.started = True, origin_s
        writer.log_event("Start of measurement", origin_s)


def _drop_private_frames(
    frames: Frames,
    rules: Sequence[FrameRule],
    withheld_counts: Counter[tuple[Category, MessageKey]],
) -> Frames:
    rows_by_key = dict(frames.group_by_message()) if rules else {}
    is_exported = np.ones(len(frames), bool)
    for rule in rules:
        if (rows := rows_by_key.get(key := MessageKey(rule.bus, rule.can_id))) is not None:
            rows = rows[is_exported[rows] & rule.match_payloads(frames.data[rows])]
            is_exported[rows] = False
            withheld_counts[rule.category, key] += len(rows)
    return frames.select_rows(is_exported)


def _to_table(frames: Frames) -> pl.DataFrame:
    hex_payload = np.frombuffer(
        frames.data.tobytes().hex().upper().encode(), f"S{2 * frames.data.shape[1]}"
    )
    return pl.select(
        time_s=pl.Series(frames.time_s),
        bus=pl.Series(frames.buses, dtype=pl.Categorical).gather(frames.bus),
        can_id=pl.Series(frames.can_id),
        flags=pl.Series(frames.flags),
        hex=pl.Series(hex_payload).cast(pl.String).str.head(2 * pl.Series(frames.length)),
    )
