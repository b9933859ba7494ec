"""Timestamp validation and correction for any log, with file order as the evidence.

Frame logs, tables, track tables and MF4 channels all pass through `correct_clock`.
"""

import numpy as np

from canfuse.arrays import Floats, Ints
from canfuse.hints import Message
from canfuse.logs.clock_options import ClockOptions
from canfuse.logs.clock_resets import (
    JITTER_S,
    ResetCorrector,
    find_reset_rows,
    find_track_restart_rows,
    unwrap_midnight,
)
from canfuse.logs.source import LogSource
from canfuse.logs.timestamps import Timestamps, compute_stream_steps_s, is_unix_time

_MIN_STEP_COUNT = 3  # Fewer steps are no evidence.
_MIN_TICK_S = 0.5  # Timestamps at least this coarse are interpolated if rows share them.
_MAX_TICK_S = 2.0
_MAX_DELTA_S = 3600


def correct_clock(source: LogSource, timestamps: Timestamps, options: ClockOptions) -> None:
    """Correct `timestamps.time_s` in place, and warn of each correction.

    Raises InputError where the file does not determine the times. Rows may remain out of order
    where their timestamps are right.
    """
    time_s = timestamps.time_s
    if timestamps.is_time_of_day:
        unwrap_midnight(timestamps)
    if len(time_s) < 2:
        return
    if source.is_legacy:
        _warn_of_legacy_timestamps(source, timestamps, options)
        return
    if options.rate_hz:
        start_s = float(time_s[0])
        for rows, chunk_s in timestamps.iter_chunks():
            chunk_s[:] = start_s + rows / options.rate_hz
        return
    keys = timestamps.read_sample_keys()
    if options.order == "delta":
        _accumulate_deltas(timestamps)
    elif options.order == "negated":
        time_s *= -1
    if options.order != "sorted" and (
        options.order or _correct_order(source, timestamps, options, keys)
    ):
        corrector = ResetCorrector(source, timestamps, options, time_s[: len(keys)])
        if timestamps.has_local_dates:
            corrector.remove_forward_changes()
        if _has_backward_step(timestamps):
            corrector.correct_resets()
            if not options.order:
                _validate_track_runs(source, timestamps, options)
    _correct_resolution(source, timestamps, options, keys)


def _validate_track_runs(source: LogSource, timestamps: Timestamps, options: ClockOptions) -> None:
    """Raise InputError for a backward step that may be a restart or a second sensor's tracks."""
    if len(rows := find_track_restart_rows(timestamps)):
        raise source.make_error(
            f"time goes back at {timestamps.describe_row(int(rows[0]))}, with new track ids only.",
            hint=t"Import with {options.make_option('appended')} if a new run starts there, or "
            t"with {options.make_option('sorted')} if both parts are simultaneous.",
        )


def _has_backward_step(timestamps: Timestamps) -> bool:
    return any(steps_s.min() < -JITTER_S for _, steps_s in timestamps.iter_steps())


def _warn_of_legacy_timestamps(
    source: LogSource, timestamps: Timestamps, options: ClockOptions
) -> None:
    time_s = timestamps.time_s
    rows = find_reset_rows(timestamps) if _has_backward_step(timestamps) else np.empty(0, int)
    is_unit_applied = options.unit_s and not timestamps.is_frame_log
    if len(rows := rows[time_s[rows - 1] - time_s[rows] >= 1]):
        cause = Message(f"time goes back at {timestamps.describe_row(int(rows[0]))}")
    elif options.order or options.rate_hz or (options.value and not is_unit_applied):
        cause = Message(t"{options.make_option()} is not applied")
    else:
        return
    source.add_warning(
        t"{cause}. An earlier release stored this log, and the drive's clips and labels refer to "
        t"its timestamps as written. Import it as a new drive to correct them."
    )


def _correct_order(
    source: LogSource, timestamps: Timestamps, options: ClockOptions, keys: Ints
) -> bool:
    """Correct delta and sign-stripped timestamps. Return whether rows are in recording order."""
    time_s = timestamps.time_s
    sample_s = time_s[: len(keys)]
    stream_steps_s = compute_stream_steps_s(time_s, keys)
    if len(stream_steps_s) < _MIN_STEP_COUNT:
        return True
    first_row = timestamps.describe_row(0)

    if _is_descending(compute_stream_steps_s(time_s, keys[: int(np.argmin(sample_s)) + 1])):
        if _restore_minus_signs(timestamps):
            source.add_warning(
                f"time counts down to zero from {first_row} and then up. The first part was read "
                "as negative times without their minus signs."
            )
            return True
        if _is_descending(stream_steps_s):
            _handle_descending(source, timestamps, options)
            return False

    if not _is_stationary(sample_s, stream_steps_s):
        return True
    if _is_permutation(sample_s, keys):
        source.add_warning(f"its rows are in no time order from {first_row} on, and were sorted.")
        return False
    if not (timestamps.is_frame_log and 0 <= sample_s.min() <= sample_s.max() < _MAX_DELTA_S):
        raise source.make_error(
            f"its timestamps do not advance from {first_row} on.",
            hint=t"Import with {options.make_option('delta')} if each is the time since the "
            t"previous row, with {options.make_option('appended')} if they restart often, or with "
            t"{options.make_option('sorted')} if the rows are shuffled.",
        )
    _accumulate_deltas(timestamps)
    source.add_warning(
        f"its timestamps do not advance from {first_row} on, and were summed as the time since "
        "the previous frame."
    )
    return True


def _is_descending(steps_s: Floats) -> bool:
    backward_count = np.count_nonzero(steps_s < 0)
    return bool(backward_count >= max(_MIN_STEP_COUNT, 0.9 * np.count_nonzero(steps_s)))


def _restore_minus_signs(timestamps: Timestamps) -> bool:
    """Negate the rows before the minimum, if time falls to zero there and then rises."""
    time_s = timestamps.time_s
    row = int(np.argmin(time_s))
    if not 0 < row < len(time_s) - _MIN_STEP_COUNT or time_s[-1] == time_s[row]:
        return False
    previous_s, minimum_s, next_s = time_s[row - 1 : row + 2]
    is_rising = np.mean(np.diff(time_s[row : row + 1000]) < 0) < 0.15
    if not (is_rising and 0 <= minimum_s <= max(previous_s - minimum_s, 0.1)):
        return False
    time_s[: row + int(previous_s > next_s)] *= -1
    return True


def _handle_descending(source: LogSource, timestamps: Timestamps, options: ClockOptions) -> None:
    """Raise InputError for a frame log, which is in arrival order. A table may be reversed."""
    cause = f"time runs backwards from {timestamps.describe_row(0)} on"
    hint = t"Import with {options.make_option('negated')} if the timestamps have lost a minus sign"
    if timestamps.is_frame_log:
        raise source.make_error(
            f"{cause}.",
            hint=t"{hint}, or with {options.make_option('sorted')} if the newest frame is first.",
        )
    if not (timestamps.is_time_of_day or is_unix_time(timestamps.time_s[0])):
        source.add_warning(t"{cause}, and was read as newest row first. {hint}.")


def _is_stationary(sample_s: Floats, stream_steps_s: Floats) -> bool:
    """Return whether the timestamps stay in one range instead of rising with the row index."""
    steps_s = np.diff(sample_s)
    if min(np.mean(steps_s <= 0), np.mean(stream_steps_s <= 0)) < 0.3:
        return False
    if sample_s[0] == 0 and steps_s[0] > 0 and not steps_s[1:].any():
        return True  # Constant deltas: the first row has no predecessor.
    if np.count_nonzero(steps_s < 0) < max(_MIN_STEP_COUNT, 0.02 * len(steps_s)):
        return False
    return bool(np.corrcoef(np.arange(len(sample_s)), sample_s - sample_s[0])[0, 1] < 0.7)


def _is_permutation(sample_s: Floats, keys: Ints) -> bool:
    """Return whether these are valid timestamps in rows sorted by another column."""
    if is_unix_time(float(np.median(sample_s))):
        return True
    order = np.argsort(sample_s)
    is_distinct = np.mean(compute_stream_steps_s(sample_s[order], keys[order]) > 0) > 0.9
    span_s, quartiles_s = np.ptp(sample_s), np.quantile(sample_s, [0.25, 0.75])
    return bool(is_distinct and span_s >= 1 and np.ptp(quartiles_s) > 0.2 * span_s)


def _accumulate_deltas(timestamps: Timestamps) -> None:
    total_ns = 0.0
    for _, chunk_s in timestamps.iter_chunks():
        # Integer nanoseconds, so that rounding errors do not accumulate.
        sums_ns = total_ns + np.cumsum(np.rint(chunk_s * 1e9))
        chunk_s[:], total_ns = sums_ns / 1e9, float(sums_ns[-1])


def _correct_resolution(
    source: LogSource, timestamps: Timestamps, options: ClockOptions, keys: Ints
) -> None:
    """Interpolate timestamps that were truncated to about a second, and reject coarser ones."""
    time_s = timestamps.time_s
    is_repeat = compute_stream_steps_s(time_s, keys) == 0
    if is_repeat.sum() < _MIN_STEP_COUNT or is_repeat.mean() < 0.4 or options.order == "sorted":
        return
    if len(
        timestamps.find_step_rows(lambda steps_s: (steps_s != 0) & (abs(steps_s) < _MIN_TICK_S))
    ):
        return
    tick_rows = np.append(0, timestamps.find_step_rows(lambda steps_s: steps_s != 0))
    ticks_s = np.array(time_s[tick_rows])
    tick_s = float(np.abs(np.diff(ticks_s)).min(initial=np.inf))
    if tick_s > _MAX_TICK_S:
        if len(tick_rows) > 1 and is_repeat.mean() < 0.75:
            return  # Each slow poll returns several samples.
        raise source.make_error(
            f"its {len(time_s):,} rows from {timestamps.describe_row(0)} on have only "
            f"{len(tick_rows):,} different timestamp(s), as when a logger has no clock or a "
            "spreadsheet rounds them.",
            hint=t"Use the original file or, if the rows are evenly spaced, state their rate, as "
            t"in {options.make_option('10Hz')}.",
        )
    if (np.diff(ticks_s) < 0).any():
        return
    row_counts = np.diff(tick_rows, append=len(time_s))
    # The first and last tick are partial, so they take their neighbours' row spacing.
    intervals_s = tick_s / np.maximum(row_counts, 1)
    if len(row_counts) > 2:
        for index, neighbour_index in ((0, 1), (-1, -2)):
            intervals_s[index] = tick_s / max(
                row_counts.item(index), row_counts.item(neighbour_index)
            )
        ticks_s[0] += tick_s - row_counts[0] * intervals_s[0]
    for rows, chunk_s in timestamps.iter_chunks():
        tick_indices = np.searchsorted(tick_rows, rows, side="right") - 1
        chunk_s[:] = (
            ticks_s[tick_indices] + (rows - tick_rows[tick_indices]) * intervals_s[tick_indices]
        )
    source.add_warning(
        f"its timestamps have a resolution of {tick_s:.3g} s, and rows that share one were "
        "spaced evenly. Their times are estimates."
    )
