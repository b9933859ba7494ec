"""Detection of a timestamp that is split into an integer column and a fraction column."""

import math
import re

import numpy as np

from canfuse.logs.text_frames.payload import is_majority
from canfuse.logs.text_frames.time_unit import find_stated_unit_s
from canfuse.logs.timestamps import is_unix_time

_FRACTION_NAME = re.compile(r"((tv|ts|time|timestamp)_?)?([mun]s(ecs?)?|(milli|micro|nano)\w*)")
_MIN_SHARED_STEP_FRACTION = 0.2  # Of the steps, those within one value of the integer column.
_MAX_WRAP_GAP_RATIO = 3


def is_time_fraction(whole_cells: list[str], cells: list[str], name: str) -> bool:
    """Return whether `cells` rise within each value of `whole_cells` and wrap when it changes."""
    if not is_majority(re.fullmatch("[0-9]{1,9}", cell) for cell in cells) or not is_majority(
        re.fullmatch(r"[0-9]+|.*[0-9]:[0-9]{1,2}:[0-9]{1,2}", cell) for cell in whole_cells
    ):
        return False
    wholes = [int(re.sub("[^0-9]", "", cell)[-18:] or 0) for cell in whole_cells]
    whole_steps = np.diff(wholes)
    steps = np.diff([int(cell) if re.fullmatch("[0-9]{1,9}", cell) else np.nan for cell in cells])
    shared_steps = steps[whole_steps == 0]
    if (shared_steps < 0).sum() > 0.03 * len(shared_steps):
        return False
    is_named = _FRACTION_NAME.fullmatch(name) is not None
    is_rising = (shared_steps > 0).sum() >= max(_MIN_SHARED_STEP_FRACTION * len(steps), 1)
    if not whole_steps.any():  # A constant column may also be a bus or an id.
        return bool(is_rising and (is_named or ":" in whole_cells[0] or is_unix_time(wholes[0])))
    has_wrapped = (steps[whole_steps > 0] < 0).any()
    is_clock = ":" in whole_cells[0] or is_majority(whole_steps >= 0, 0.97)
    return bool(is_clock and has_wrapped and (is_named or is_rising))


def infer_fraction_digit_count(cells: list[str], name: str, whole_name: str) -> int | None:
    """Return the number of decimals that `cells` represent, or None if that is ambiguous."""
    cells = [cell for cell in cells if re.fullmatch("[0-9]{1,9}", cell)]
    width = max(map(len, cells))
    if _FRACTION_NAME.fullmatch(name) and (unit_s := find_stated_unit_s(name)):
        digit_count = round(math.log10((find_stated_unit_s(whole_name) or 1) / unit_s))
        return digit_count if digit_count >= width else None
    values = np.array([int(cell) for cell in cells])
    if (np.diff(values) >= 0).all():  # No wrap shows the range: milli-, micro- or nanoseconds.
        is_padded = any(len(cell) == width and cell[0] == "0" for cell in cells)
        return width if is_padded else 3 * math.ceil(width / 3)
    # A binary fraction, or one with more digits, leaves a gap below the power of ten.
    values.sort()
    wrap_gap = 10**width - values[-1] + values[0]
    return width if wrap_gap <= _MAX_WRAP_GAP_RATIO * np.diff(values).max() else None
