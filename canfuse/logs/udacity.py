"""The `driving_log.csv` of Udacity's simulator: three image paths, then four numbers, per row."""

import re
from collections.abc import Mapping

import numpy as np
import polars as pl

from canfuse.logs.source import LogSource
from canfuse.logs.tables.dialects import Alias, Dialect
from canfuse.logs.tables.table import SignalTable, build_columns, correct_record_times

_ROW = (
    r"(?i)(center_(\d{4}(?:_\d\d){5}_\d{3})\.(?:jpe?g|png))(?:.*\.(?:jpe?g|png))?"
    r"""["\s,;]*?[,;\t](.*)$"""
)
_NUMBER = r"""["\s]*([-+0-9.,eE]+?)["\s]*"""
# With decimal commas, the simulator tells the numbers apart by the space after each separator.
_NUMBER_PATTERNS = [
    rf"""^[\s,;]*{separator.join([number] * 4)}(?:[,;\t]+(?:[^-0-9\s,;].*)?)?$"""
    for separator, number in ((",", _NUMBER.replace(".,", ".")), (r"(?:;|\t|, )", _NUMBER))
]
_UNITS = {"steering": "", "throttle": "fraction", "brake": "fraction", "speed": "mph"}
_DIALECT = Dialect(
    "Udacity simulator",
    aliases={
        "steering_normalized": (Alias("steering", negate=True),),  # It logs right as positive.
        "throttle_pct": (Alias("throttle"),),
        "brake_pressed": (Alias("brake"),),
    },
)


def is_driving_log(source: LogSource) -> bool:
    lines = [line for line in source.head_lines if line.strip()]
    return 2 * sum(bool(re.search(_ROW, line)) for line in lines) >= max(len(lines), 1)


def read_driving_log(source: LogSource, stated_units: Mapping[str, str]) -> SignalTable:
    """Read the rows, with the capture time in each centre image's name as their time."""
    lines = pl.Series(b"".join(source.iter_text_blocks()).decode(errors="replace").split("\n"))
    rows = lines.str.extract_groups(_ROW).struct.unnest().with_row_index(offset=1).drop_nulls()
    numbers = rows.select(
        pl.coalesce(pl.col("3").str.extract(pattern, index) for pattern in _NUMBER_PATTERNS)
        .str.replace(",", ".", literal=True)
        .cast(pl.Float64, strict=False)
        .alias(name)
        for index, name in enumerate(_UNITS, 1)
    )
    if invalid_count := (is_invalid := numbers["steering"].is_null()).sum():
        cause = f"line {rows['index'].filter(is_invalid)[0]} does not end in four numbers"
        if invalid_count > 1 + len(rows) / 100:
            raise source.make_error(
                f"{cause}.", "If it has decimal commas, they cannot be told from its separators."
            )
        source.add_warning(f"{cause}. {invalid_count:,} such row(s) were skipped.")
    times = rows["2"].str.replace(r"_(\d{3})$", ".$1")
    times_ms = times.str.to_datetime("%Y_%m_%d_%H_%M_%S%.f", strict=False).dt.epoch("ms")
    time_s = correct_record_times(source, np.array(times_ms / 1000, np.float64), "row")
    values = {column.name: np.array(column, np.float64) for column in numbers}
    # The paths are those of the recording computer, but the directory is always IMG.
    images = {
        f"IMG/{name}": image_time_s
        for name, image_time_s in zip(rows["1"], time_s.tolist(), strict=True)
        if np.isfinite(image_time_s)
    }
    return SignalTable(_DIALECT, build_columns(time_s, values, _UNITS, stated_units), images)
