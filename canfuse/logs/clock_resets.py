"""Backward steps of a log's clock: counter overflows, clock changes, restarts and late rows."""

from datetime import UTC, datetime

import numpy as np

from canfuse.arrays import Floats, Ints
from canfuse.logs.clock_options import ClockOptions
from canfuse.logs.source import LogSource
from canfuse.logs.timestamps import Timestamps, is_unix_time

JITTER_S = 0.02  # Below the shortest counter period, 65.536 ms.
_HOUR_S = 3600
_DAY_S = 86_400
_MIN_RESET_S = 1.0  # A shorter backward step is delivery latency, unless it returns to the start.
_MIN_WINDOW_ROW_COUNT = 8
_PERIODS_S = {
    **{
        2**bits * tick_s: f"a {bits}-bit counter of {tick_name} overflows"
        for bits in (16, 24, 31, 32)
        for tick_s, tick_name in ((1e-6, "us"), (1e-5, "10 us"), (1e-4, "100 us"), (1e-3, "ms"))
    },
    60.0: "the seconds wrap at a full minute",
    3600.0: "the minutes wrap, or the clock is set back",
    43_200.0: "a 12-hour clock passes 1:00",
    86_400.0: "the clock passes midnight",
    604_800.0: "the GPS week ends",
}


def find_reset_rows(timestamps: Timestamps) -> Ints:
    """Return the rows at which time steps back for the file and for at least one of its streams.

    Buses, ECUs or signals that are merged out of order step back only for the file.
    """
    time_s = timestamps.time_s
    latest_keys, latest_rows = np.empty(0, np.int64), np.empty(0, np.int64)
    resets, start, last_candidate, last_reset = [np.empty(0, np.int64)], 0, 0, 0
    for block_keys in timestamps.read_stream_keys():
        end, first_row = start + len(block_keys), max(start, 1)
        candidates = first_row + np.flatnonzero(np.diff(time_s[first_row - 1 : end]) < -JITTER_S)
        candidates = np.append(last_candidate, candidates)
        keys = np.concatenate((latest_keys, block_keys.astype(np.int64)))
        order = np.argsort(keys, kind="stable")
        keys, rows = keys[order], np.concatenate((latest_rows, np.arange(start, end)))[order]
        is_last = np.append(keys[1:] != keys[:-1], True)
        is_backward = ~is_last[:-1] & (np.diff(time_s[rows]) < -JITTER_S)
        earlier_rows, later_rows = rows[:-1][is_backward], rows[1:][is_backward]
        # A slow stream shows a reset long after it, so a known reset between its rows explains it.
        known_resets = np.append(last_reset, np.intersect1d(candidates[1:], later_rows))
        is_unexplained = (
            known_resets[np.searchsorted(known_resets, later_rows, side="right") - 1]
            <= earlier_rows
        )
        nearest_candidates = candidates[np.searchsorted(candidates, later_rows, side="right") - 1]
        resets.append(
            np.union1d(
                known_resets,
                nearest_candidates[is_unexplained & (nearest_candidates > earlier_rows)],
            )
        )
        latest_keys, latest_rows = keys[is_last], rows[is_last]
        start, last_candidate, last_reset = end, int(candidates[-1]), int(resets[-1][-1])
    return np.setdiff1d(np.concatenate(resets), [0])


def find_track_restart_rows(timestamps: Timestamps) -> Ints:
    """Return the rows at which a track table restarts its clock with all-new track ids.

    No stream steps back there. Unlike per-track blocks, the runs on both sides interleave tracks.
    """
    if not timestamps.is_track_table:
        return np.empty(0, np.int64)
    time_s, keys = timestamps.time_s, np.concatenate([*timestamps.read_stream_keys()])
    rows = timestamps.find_step_rows(lambda steps_s: steps_s <= -_MIN_RESET_S)
    edges = [0, *rows.tolist(), len(keys)]
    is_interleaved = [
        np.count_nonzero(np.diff(run_keys)) >= 2 * len(np.unique(run_keys))
        for run_keys in np.split(keys, rows)
    ]
    restart_rows = [
        row
        for index, (start, row, end) in enumerate(zip(edges, edges[1:], edges[2:], strict=False))
        if is_interleaved[index] and is_interleaved[index + 1]
        if time_s[end - 1] > time_s[start] and not np.isin(keys[row:end], keys[start:row]).any()
    ]
    return np.array(restart_rows, np.int64)


def unwrap_midnight(timestamps: Timestamps) -> None:
    rows = timestamps.find_step_rows(lambda steps_s: steps_s < -_DAY_S / 2)
    timestamps.add_offsets(rows, np.full(len(rows), _DAY_S))


class ResetCorrector:
    """Offsets the timestamps after each clock reset, so that time order equals file order."""

    def __init__(
        self, source: LogSource, timestamps: Timestamps, options: ClockOptions, sample_s: Floats
    ) -> None:
        self._source, self._timestamps, self._options = source, timestamps, options
        self._time_s = timestamps.time_s
        steps_s = np.diff(sample_s)
        steps_s = steps_s[steps_s > 0] if (steps_s > 0).any() else np.ones(1)
        self._step_s = float(np.quantile(steps_s, 0.5, method="lower"))
        self._outlier_step_s = 4 * float(np.quantile(steps_s, 0.9, method="lower"))
        self._max_step_s = max(self._outlier_step_s, 1.0)

    def remove_forward_changes(self) -> None:
        """Remove the spring clock change, and the day that a dated 12-hour clock adds at 0:00."""
        rows = self._timestamps.find_step_rows(lambda steps_s: steps_s > _HOUR_S)
        changes = {}
        for row in rows.tolist():
            after_s = float(self._time_s[row])
            step_s = after_s - self._time_s[row - 1]
            if after_s % _HOUR_S > self._max_step_s:
                continue
            if step_s <= _HOUR_S + self._max_step_s and _is_clock_change_night(after_s):
                changes[row] = _HOUR_S
            elif 0 < step_s - _DAY_S <= self._max_step_s and after_s % _DAY_S // _HOUR_S == 12:
                changes[row] = _DAY_S
        for row, change_s in changes.items():
            self._source.add_warning(
                f"the local time jumps {change_s:,} s ahead at "
                f"{self._timestamps.describe_row(row)}. That was removed as a clock change."
            )
        self._timestamps.add_offsets(np.array([*changes]), -np.array([*changes.values()], float))

    def correct_resets(self) -> None:
        rows = find_reset_rows(self._timestamps)
        for period_s in self._rank_periods_s(rows):
            if self._match_overflows(rows, period_s).any():
                self._unwrap_period(period_s)
                rows = find_reset_rows(self._timestamps)
        if self._options.order == "appended":
            rows = np.union1d(rows, find_track_restart_rows(self._timestamps))
        self._concatenate_runs(rows)

    def _rank_periods_s(self, rows: Ints) -> list[float]:
        """Return the periods that explain any of the resets at `rows`, best fit first."""
        steps_s = self._time_s[rows] - self._time_s[rows - 1]
        costs = {
            period_s: (-is_match.sum(), np.abs(steps_s[is_match] + period_s - self._step_s).mean())
            for period_s in _PERIODS_S
            if (is_match := self._match_overflows(rows, period_s)).any()
        }
        return sorted(costs, key=costs.__getitem__)

    def _get_tolerance_s(self, period_s: float) -> float:
        """Return the maximum step that may span an overflow of `period_s`."""
        if period_s >= _HOUR_S:
            return min(self._max_step_s, period_s / 4)
        return min(max(self._outlier_step_s, JITTER_S), period_s / 4)

    def _match_overflows(self, rows: Ints, period_s: float) -> np.ndarray:
        residuals_s = self._time_s[rows] - self._time_s[rows - 1] + period_s
        is_match = (residuals_s > -JITTER_S) & (residuals_s <= self._get_tolerance_s(period_s))
        if period_s < _HOUR_S and is_match.any():
            # A short period matches some restart by chance, so it must also bound the timestamps.
            is_match &= 2 * is_match.sum() >= len(rows) and self._time_s.max() <= period_s
        return is_match

    def _unwrap_period(self, period_s: float) -> None:
        tolerance_s = self._get_tolerance_s(period_s)
        backward_tolerance_s = period_s / 2 if period_s < _HOUR_S else tolerance_s
        # A row that is delivered late steps forward across the overflow again.
        rows = self._timestamps.find_step_rows(
            lambda steps_s: (
                (np.abs(steps_s + period_s) <= backward_tolerance_s)
                | ((steps_s <= period_s) & (steps_s >= period_s - tolerance_s))
            )
        )
        signs = np.sign(self._time_s[rows - 1] - self._time_s[rows])
        self._timestamps.add_offsets(rows, signs * period_s)
        self._source.add_warning(
            f"time steps back by {period_s:,.6g} s at {self._describe_rows(rows[signs > 0])}, "
            f"as when {_PERIODS_S[period_s]}. It was unwrapped."
        )

    def _concatenate_runs(self, reset_rows: Ints) -> None:
        time_s, row_count = self._time_s, len(self._time_s)
        is_at_start = (time_s[reset_rows] <= time_s[0] + JITTER_S) & (reset_rows > 10)
        rows = reset_rows[
            is_at_start | (time_s[reset_rows - 1] - time_s[reset_rows] >= _MIN_RESET_S)
        ]
        edges = [0, *rows.tolist(), row_count]
        offsets_s: dict[int, float] = {}
        late_rows = []
        for start, row, end in zip(edges, edges[1:], edges[2:], strict=False):
            before_s, after_s = float(time_s[row - 1]), float(time_s[row])
            start = max(min(start, row - _MIN_WINDOW_ROW_COUNT), next(reversed(offsets_s), 0))
            end = max(end, row + _MIN_WINDOW_ROW_COUNT)
            if self._is_autumn_change(before_s, after_s):
                offsets_s[row] = float(_HOUR_S)
            elif self._options.order != "appended" and self._is_displaced(start, row, end):
                late_rows.append(row)
            else:
                offsets_s[row] = before_s + self._step_s - after_s
        if late_rows:
            self._source.add_warning(
                t"rows are out of order at {self._describe_rows(np.array(late_rows))}, and were "
                t"sorted by timestamp. {self._options.make_option('appended')} keeps file order."
            )
        if not offsets_s:
            return
        rows = np.array([*offsets_s])
        self._source.add_warning(
            t"time goes back from {time_s[rows[0] - 1]:.3f} to {time_s[rows[0]]:.3f} s at "
            t"{self._describe_rows(rows)}. Its {len(rows) + 1:,} runs were concatenated, and the "
            t"time between them is an estimate. If the timestamps are correct, import with "
            t"{self._options.make_option('sorted')}."
        )
        self._timestamps.add_offsets(rows, np.array([*offsets_s.values()]))
        if rows[0] <= max(2, row_count / 1000):  # Stale rows at the start must not set the clock.
            time_s -= offsets_s[int(rows[0])]

    def _is_autumn_change(self, before_s: float, after_s: float) -> bool:
        return (
            self._timestamps.has_local_dates
            and before_s // _HOUR_S == after_s // _HOUR_S
            and before_s - after_s > max(60, self._max_step_s)
            and _is_clock_change_night(after_s)
        )

    def _is_displaced(self, start: int, row: int, end: int) -> bool:
        """Return whether the rows on both sides of the reset at `row` are on the same clock."""
        previous_s, next_s = self._time_s[start:row], self._time_s[row:end]
        before_s, after_s = previous_s[-1], next_s[0]
        min_jump_s = max((before_s - after_s) / 2, 1.5 * self._step_s)

        # Late rows: time jumps forward again to where it left off.
        resume_index = int(np.argmax(next_s >= before_s))
        if resume_index and next_s[resume_index] - next_s[resume_index - 1] > min_jump_s:
            late_duration_s = next_s[resume_index - 1] - after_s
            if next_s[resume_index] - before_s <= self._max_step_s + late_duration_s:
                return True

        # Early rows: time jumped forward before, and now continues from where it left off.
        early_index = int(np.argmax(previous_s > after_s))
        if early_index > 1 and previous_s[early_index] - previous_s[early_index - 1] > min_jump_s:
            early_duration_s = before_s - previous_s[early_index]
            if after_s - previous_s[early_index - 1] <= self._max_step_s + early_duration_s:
                return True

        is_absolute = is_unix_time(after_s) and before_s - after_s < 7 * _DAY_S
        # Rows that were written twice. Equal runs from the start of a relative clock are laps.
        original_index = int(np.argmax(previous_s == after_s))
        if previous_s[original_index] == after_s and (original_index or is_absolute):
            overlap_count = min(len(previous_s) - original_index, len(next_s))
            read_row = self._timestamps.read_row
            if all(
                previous_s[original_index + index] == next_s[index]
                and read_row(start + original_index + index) == read_row(row + index)
                for index in {0, overlap_count // 2, overlap_count - 1}
            ):
                return True

        # Parts that were concatenated in the wrong order do not overlap.
        if len(
            overlap_s := next_s[(next_s >= previous_s[early_index]) & (next_s <= before_s)][:1000]
        ):
            # Unless they fill each other's gaps.
            indices = np.searchsorted(previous_s, overlap_s).clip(1, len(previous_s) - 1)
            gaps_s = previous_s[indices] - previous_s[indices - 1]
            return is_absolute and bool(np.median(gaps_s) > self._max_step_s)
        gap_s = previous_s[early_index] - next_s.max(where=next_s < before_s, initial=after_s)
        return is_absolute or bool(gap_s <= 1.5 * self._step_s)

    def _describe_rows(self, rows: Ints) -> str:
        suffix = f" and {len(rows) - 1:,} more time(s)" if len(rows) > 1 else ""
        return self._timestamps.describe_row(int(rows[0])) + suffix


def _is_clock_change_night(local_time_s: float) -> bool:
    """Return whether daylight saving time may change: on a Sunday night in spring or autumn."""
    if not is_unix_time(local_time_s):
        return False
    date = datetime.fromtimestamp(local_time_s + _HOUR_S, UTC)
    return date.month in (3, 4, 9, 10, 11) and date.weekday() == 6 and date.hour <= 5
