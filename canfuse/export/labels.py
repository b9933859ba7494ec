"""A drive's labels in its exports. Notes are omitted, since they may state the location."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from canfuse.drive.drive import Drive
from canfuse.errors import InputError
from canfuse.export.tables import escape_spreadsheet_text
from canfuse.hints import Command
from canfuse.labels.column import LABEL_COLUMN, TAG_SEPARATOR, escape_tag
from canfuse.labels.store import Label, compute_tag_mask, list_labels
from canfuse.signals.series import Signal

_STEP_S = 0.1


def add_label_column(
    tables: Iterator[pl.DataFrame], labels: Sequence[Label]
) -> Iterator[pl.DataFrame]:
    """Append the tags at each row. Without `labels`, there is no such column."""
    for table in tables:
        time_s = table["time_s"].to_numpy()
        tags = [
            pl.when(pl.Series(compute_tag_mask(labels, [tag], time_s))).then(
                pl.lit(escape_spreadsheet_text(escape_tag(tag)))
            )
            for tag in sorted({label.tag for label in labels})
        ]
        table = table.rename({LABEL_COLUMN: f"{LABEL_COLUMN} (signal)"}, strict=False)
        if tags:
            joined = pl.concat_str(tags, separator=TAG_SEPARATOR, ignore_nulls=True)
            table = table.with_columns(joined.replace("", None).alias(LABEL_COLUMN))
        yield table


def create_label_signals(
    labels: Sequence[Label], start_s: float, end_s: float
) -> dict[str, Signal]:
    """Return a signal for each tag that is 1 within its labels and 0 elsewhere."""
    if not labels:
        return {}
    edges_s = np.array([(label.start_s, label.end_s + 1e-5) for label in labels]).ravel()
    time_s = np.union1d(np.arange(start_s, end_s + _STEP_S, _STEP_S), edges_s[np.isfinite(edges_s)])
    signals = (
        Signal(
            f"label:{tag}",
            time_s,
            compute_tag_mask(labels, [tag], time_s).astype(np.int64),
            kind="state",
        )
        for tag in sorted({label.tag for label in labels})
    )
    return {signal.name: signal for signal in signals}


def find_label_range_s(drive: Drive, label_id: int) -> tuple[float, float]:
    """Return the label's bounds in log time. Raise InputError if it is absent or unaligned."""
    label = next((label for label in list_labels(drive) if label.id == label_id), None)
    if label is None:
        raise InputError(
            f"{drive.name} has no label with id {label_id}.", t"{Command('label')} lists them."
        )
    if math.isnan(label.start_s + label.end_s):
        raise InputError(f"Label {label_id} is on an unaligned clip.", t"Run {Command('sync')}.")
    return label.start_s, label.end_s
