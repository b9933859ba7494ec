"""Donkeycar tubs, in both of their layouts, as one table and its timed images.

A tub spreads its records over many files, so the drive stores them as one CSV file.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import polars as pl

from canfuse.arrays import Floats
from canfuse.errors import InputError
from canfuse.importing.image_files import find_referenced_images
from canfuse.logs.tables.grid import MAX_COLUMNS
from canfuse.storage.filenames import get_natural_sort_key

_RECORD_FILE = re.compile(r"record_([0-9]{1,12})\.json")
_CATALOG_FILE = re.compile(r"catalog_[0-9]+\.catalog")
_MAX_FILE_BYTES = 256 << 20
_DEFAULT_PERIOD_S = 0.05  # Donkeycar's drive loop runs at 20 Hz.
_MIN_PERIOD_S = 0.012  # Tools that convert or copy a tub stamp its records faster than a camera.
_MAX_PAUSE_S = 60.0
_IMAGE_KEY = "cam/image_array"
_TIME_KEYS = ("_timestamp_ms", "milliseconds")
# The key, standard signal and factor. Donkeycar's angle is positive to the right.
_STANDARD_SIGNALS = (
    ("user/angle", "steering_normalized", -1),
    ("user/steering", "steering_normalized", -1),
    ("user/throttle", "throttle_pct", 100),
    ("enc/speed", "speed_mps", 1),
)


@dataclass(frozen=True)
class _Record:
    directory: Path
    index: int
    fields: dict[str, Any]

    @property
    def time_s(self) -> float:
        times_ms = (self.fields[key] for key in _TIME_KEYS if key in self.fields)
        return next((time_ms / 1000 for time_ms in times_ms if _is_number(time_ms)), np.nan)


def is_tub_file(path: Path) -> bool:
    """Return whether `path` holds a tub's records, or is the manifest that lists them."""
    if path.name in ("manifest.json", "meta.json"):
        return any(path.parent.glob("catalog_*.catalog")) or any(path.parent.glob("record_*.json"))
    if _RECORD_FILE.fullmatch(path.name):
        return (path.parent / "meta.json").is_file()
    return _CATALOG_FILE.fullmatch(path.name) is not None


def convert_tubs(
    directories: Sequence[Path], output_path: Path, warnings: list[str]
) -> dict[Path, float]:
    """Write the records of all tubs to the CSV file `output_path`, and return the image times."""
    tubs = [list(_iter_records(directory, warnings)) for directory in directories]
    if not (records := [record for tub in tubs for record in tub]):
        raise InputError(f"The tub {directories[0].name} has no readable record.")
    steps_s = np.concatenate([_compute_steps_s(tub, warnings) for tub in tubs if tub])
    time_s = np.round(np.nan_to_num(records[0].time_s) + np.cumsum(steps_s) - steps_s[0], 3)
    keys = dict.fromkeys(key for record in records for key in record.fields)
    names = [key for key in keys if key[:1] not in "_" and key not in ("timestamp", *_TIME_KEYS)]
    if len(names) > MAX_COLUMNS:
        raise InputError(f"The tub has {len(names):,} fields, and the limit is {MAX_COLUMNS}.")
    modes = [str(record.fields.get("user/mode", "user")) for record in records]
    columns = {"time_s": time_s}
    for name in names:
        values = [record.fields.get(name) for record in records]
        columns[name] = np.array(
            [value if _is_number(value) else np.nan for value in values], float
        )
    for key, name, factor in _STANDARD_SIGNALS:
        if key in columns:
            # Under an autopilot, the user's controls are not what the car did.
            is_used = [mode == "user" or not key.startswith("user/") for mode in modes]
            columns[name] = np.where(is_used, factor * columns[key] + 0.0, np.nan)
    columns = {name: values for name, values in columns.items() if np.isfinite(values).any()}
    table = pl.DataFrame(columns, nan_to_null=True).with_columns(pl.Series("user/mode", modes))
    with output_path.open("wb") as file:
        table.write_csv(file)
    return _find_images(records, time_s, warnings)


def _iter_records(directory: Path, warnings: list[str]) -> Iterator[_Record]:
    """Yield the records in order, without those that the user deleted."""
    paths = sorted(directory.iterdir(), key=get_natural_sort_key)
    lines: list[tuple[int | None, bytes]] = []
    for path in paths:
        if _CATALOG_FILE.fullmatch(path.name):
            lines += [(None, line) for line in _read_file(path).splitlines() if line.strip()]
        elif match := _RECORD_FILE.fullmatch(path.name):
            lines.append((int(match[1]), _read_file(path)))
    deleted_indices, invalid_count = _read_deleted_indices(directory), 0
    for position, (file_index, line) in enumerate(lines):
        fields = _parse_object(line)
        index = fields.get("_index", position) if file_index is None else file_index
        if not (fields and isinstance(index, int) and _is_number(index)):
            invalid_count += 1
        elif index not in deleted_indices:
            yield _Record(directory, index, fields)
    if invalid_count:
        warnings.append(f"{directory.name}: {invalid_count:,} damaged record(s) were skipped.")


def _read_deleted_indices(directory: Path) -> set[int]:
    lines = _read_file(directory / "manifest.json").splitlines()
    lists = [_parse_object(line).get("deleted_indexes") for line in lines]
    lists.append(_parse_object(b'{"": %b}' % _read_file(directory / "exclude.json")).get(""))
    return {i for items in lists if isinstance(items, list) for i in items if isinstance(i, int)}


def _compute_steps_s(records: list[_Record], warnings: list[str]) -> Floats:
    """Return each record's time since the previous one. The first follows a pause."""
    steps_s = np.diff([record.time_s for record in records])
    index_steps = np.diff([float(record.index) for record in records]).clip(min=1)
    periods_s = (steps_s / index_steps)[np.isfinite(steps_s)]
    period_s, name = float(np.median(periods_s)) if len(periods_s) else 0, records[0].directory.name
    if period_s < _MIN_PERIOD_S and len(steps_s):
        warnings.append(
            f"{name}: its records have no capture times, as after a conversion, so they are timed "
            f"at Donkeycar's default of {1 / _DEFAULT_PERIOD_S:g} Hz. Their times are estimates."
        )
        steps_s = index_steps * _DEFAULT_PERIOD_S
    # Records that were written in a burst keep their order. A step back is a new session.
    steps_s = np.where(np.isnan(steps_s), index_steps * period_s, steps_s)
    steps_s[steps_s < -1] = np.inf
    steps_s = np.maximum(steps_s, 0.001)
    if pause_count := np.count_nonzero(steps_s > _MAX_PAUSE_S):
        warnings.append(f"{name}: {pause_count:,} pause(s) were shortened to {_MAX_PAUSE_S:g} s.")
    return np.append(_MAX_PAUSE_S, np.minimum(steps_s, _MAX_PAUSE_S))


def _find_images(records: list[_Record], time_s: Floats, warnings: list[str]) -> dict[Path, float]:
    images: dict[Path, float] = {}
    for record, record_time_s in zip(records, time_s.tolist(), strict=True):
        name = re.split(r"[/\\]", str(record.fields.get(_IMAGE_KEY, "")))[-1]
        references = dict.fromkeys((name, f"images/{name}"), record_time_s)
        images |= find_referenced_images(record.directory, references)
    if missing_count := len(records) - len(images):
        warnings.append(f"{missing_count:,} of the tub's {len(records):,} records have no image.")
    return images


def _read_file(path: Path) -> bytes:
    if path.is_file() and path.stat().st_size > _MAX_FILE_BYTES:
        raise InputError(f"{path.name} exceeds {_MAX_FILE_BYTES >> 20} MB, the limit in a tub.")
    return path.read_bytes().removeprefix(b"\xef\xbb\xbf") if path.is_file() else b""


def _parse_object(text: bytes) -> dict[str, Any]:
    try:
        return msgspec.json.decode(re.sub(rb": NaN\b", b": null", text), type=dict[str, Any])
    except msgspec.DecodeError, ValueError, RecursionError:
        return {}


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and abs(value) < 1e15
