"""Signals as an MF4 file."""

from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from asammdf import MDF, Signal

from canfuse.arrays import Floats, Numbers
from canfuse.export.tables import ExportSelection, iter_tables
from canfuse.logs.tables.times import compute_date_origin_s
from canfuse.progress import Progress


def write_mf4(selection: ExportSelection, path: Path, progress: Progress) -> int:
    """Write the file, and return the record count. Log time = header start time + channel time."""
    origin_s = compute_date_origin_s(selection.drive.span_s[0])
    count = 0
    with MDF(version="4.10", temporary_folder=path.parent) as mdf:
        mdf.header.start_time = datetime.fromtimestamp(origin_s, UTC)
        names = [*selection.names, *selection.extra]
        if selection.rate == "raw":  # One channel group per signal, each with its master channel.
            progress.start_stage("Writing samples", len(names))
            for name in names:
                signal = selection.load_signal(name, selection.start_s, selection.end_s)
                time_s = (signal.time_s - origin_s).round(6)
                mdf.append([_create_channel(selection, name, time_s, signal.values)], acq_name=name)
                count += len(signal)
                progress.add_progress()
        else:
            for table in iter_tables(selection, progress):
                time_s = (table["time_s"].to_numpy() - origin_s).round(6)
                columns = [table[name].to_numpy().astype(np.float64) for name in names]
                if count:
                    mdf.extend(0, [(values, None) for values in (time_s, *columns)])
                else:
                    signals = [
                        _create_channel(selection, name, time_s, values)
                        for name, values in zip(names, columns, strict=True)
                    ]
                    mdf.append(signals, acq_name="canfuse", common_timebase=True)
                count += len(table)
        mdf.save(path, overwrite=True, compression=2).replace(path)  # It lowercases the suffix.
    return count


def _create_channel(
    selection: ExportSelection, name: str, time_s: Floats, values: Numbers
) -> Signal:
    """Return a channel. A text state keeps its codes, with a value-to-text conversion."""
    conversion: dict[str, Any] = {}
    for index, (code, state) in enumerate(sorted(selection.get_state_names(name).items())):
        conversion |= {f"val_{index}": code, f"text_{index}": state}
    unit, comment = selection.get_unit(name), "estimated" * selection.is_estimated(name)
    return Signal(values, time_s, unit, name, conversion=conversion or None, comment=comment)
