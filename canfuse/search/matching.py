"""Finding the intervals of many drives in which a condition on signals and tags holds."""

import math
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from canfuse.arguments import to_list
from canfuse.arrays import Floats, find_true_runs
from canfuse.drive.drive import Drive, open_drive
from canfuse.errors import USER_ERRORS, InputError, describe_error
from canfuse.hints import Command, Message, Option
from canfuse.labels.store import (
    compute_tag_mask,
    list_labels,
    normalize_tag,
    read_stored_tags,
)
from canfuse.labels.suggestions import (
    DIRECTIONAL_TAGS,
    SUGGESTED_TAGS,
)
from canfuse.progress import Progress
from canfuse.signals.expressions import Expression, merge_sample_times_s, parse_expression
from canfuse.signals.series import Signal
from canfuse.storage.home import PathLike, get_drives_directory, list_drives, resolve_drive_path
from canfuse.threads import iter_in_threads

DEFAULT_MERGE_GAP_S = 0.5
_MIN_MATCH_S = 0.01  # The duration of a match of one sample, since a label cannot be empty.
_LABEL_MARGIN_S = 1e-4  # Beyond the tolerance of `compute_tag_mask`.
_MAX_NAMED_DRIVES = 3


@dataclass(frozen=True)
class SearchMatch:
    """An interval in which the condition holds.

    Attributes:
        drive: The drive's name, or its directory if it is outside the home directory.
        start_s: The start, in log time.
        end_s: The end, in log time.
        offset_s: The start, in seconds from the start of the drive.
        estimated_signals: The condition's signals that are estimated in this drive.
    """

    drive: str
    start_s: float
    end_s: float
    offset_s: float
    estimated_signals: tuple[str, ...] = ()


@dataclass(frozen=True)
class SearchResult:
    """The fields are those of `canfuse search --json`."""

    matches: list[SearchMatch]
    searched_drives: int
    warnings: list[str]
    signals: tuple[str, ...]  # The names in the expression.

    def format_summary(self) -> str:
        """Return one sentence that counts the matches and the drives."""
        count, drive_count = len(self.matches), len({match.drive for match in self.matches})
        drives = f"{self.searched_drives:,} drive{'' if self.searched_drives == 1 else 's'}"
        if not count:
            return f"No match in {drives}."
        return f"{count:,} match{'' if count == 1 else 'es'} in {drive_count:,} of {drives}."


@dataclass
class _DriveResult:
    matches: list[SearchMatch] = field(default_factory=list)
    missing_signals: dict[str, InputError] = field(default_factory=dict)  # By name.
    tags: set[str] = field(default_factory=set)
    error_message: str = ""  # Why the drive was not searched.


def search_drives(
    expression: str,
    drives: Sequence[PathLike | Drive] | PathLike | Drive | None = None,
    *,
    min_duration_s: float = 0.0,
    merge_gap_s: float = DEFAULT_MERGE_GAP_S,
    progress: Progress | None = None,
) -> SearchResult:
    """Find the intervals in which a condition holds. A drive's trim does not apply.

    Args:
        expression: A condition such as `speed_mps > 10 and tag("turn")`, or a tag alone.
            docs/search.md has the syntax.
        drives: The drives, directories or names to search. Default: all in the home directory.
        min_duration_s: Shorter matches are omitted.
        merge_gap_s: Matches that are at most this far apart become one.
        progress: Receives progress reports, and can cancel.

    Returns:
        The matches in order of drive and time, and a warning for each cause of a skipped drive.

    Raises:
        InputError: `expression` is invalid or names a signal that no drive has, or no drive can
            be searched.
        CancelledError: `progress` was cancelled.
    """
    for option, value_s in (("min-duration", min_duration_s), ("merge-gap", merge_gap_s)):
        if not 0 <= value_s < math.inf:
            raise InputError(t"{Option(option)} must be 0 or more seconds, not {value_s:g}.")
    directories = list_drives() if drives is None else _resolve_directories(to_list(drives))
    condition, progress = _parse_condition(expression, directories), progress or Progress()
    library_directory = get_drives_directory()

    def search_directory(directory: Path) -> _DriveResult:
        result = _DriveResult()
        try:
            drive = open_drive(directory, Progress(lambda *_: progress.raise_if_cancelled()))
            intervals_s, estimated = _find_intervals_s(drive, condition, result)
        except USER_ERRORS as error:
            return _DriveResult(error_message=describe_error(error))
        name = directory.name if directory.parent == library_directory else str(directory)
        origin_s = drive.span_s[0] if intervals_s else 0.0
        result.matches = [
            SearchMatch(
                name, start_s, max(end_s, start_s + _MIN_MATCH_S), start_s - origin_s, estimated
            )
            for start_s, end_s in _merge_intervals_s(intervals_s, merge_gap_s)
            if end_s - start_s >= min_duration_s
        ]
        return result

    progress.start_stage("Searching drives", len(directories))
    results = {}
    with closing(iter_in_threads(search_directory, directories, items_per_worker=4)) as pending:
        for directory, result in zip(directories, pending, strict=True):
            results[directory] = result
            progress.add_progress()
    return _combine_results(results, condition)


def _resolve_directories(drives: Sequence[PathLike | Drive]) -> list[Path]:
    directories = (
        drive.directory if isinstance(drive, Drive) else resolve_drive_path(drive)
        for drive in drives
    )
    return list(dict.fromkeys(directories))


def _parse_condition(text: str, directories: Sequence[Path]) -> Expression:
    """Parse `text`. If it has no operator and is a built-in or stored tag, it selects that tag."""
    tag = normalize_tag(text)
    if not re.search(r"[<>=`]|tag ?\(", tag):
        tags = {*SUGGESTED_TAGS, *DIRECTIONAL_TAGS}
        for directory in directories:
            with suppress(*USER_ERRORS):
                tags |= read_stored_tags(directory)
        text = f"tag({tag!r})" if tag in tags else text
    condition = parse_expression(text, allows_tags=True)
    if not (condition.signal_names or condition.tags):
        raise InputError(f"'{text}' names no signal and no tag.", "Try speed_mps > 10.")
    return condition


def _find_intervals_s(
    drive: Drive, condition: Expression, result: _DriveResult
) -> tuple[list[tuple[float, float]], tuple[str, ...]]:
    """Return the runs of samples that match, and the names of the estimated inputs.

    The signals that `drive` lacks, which are unknown at all times, and its tags go into `result`.
    """
    full_names = {}
    for name in condition.signal_names:
        try:
            full_names[name] = drive.catalog.resolve_name(name)
        except InputError as error:
            result.missing_signals[name] = error
    infos = {name: drive.catalog.signals[full_name] for name, full_name in full_names.items()}
    if not condition.is_condition and any(info.kind != "state" for info in infos.values()):
        raise InputError(f"'{condition.text}' is not a condition.", "Compare it, as in '... > 10'.")
    labels = list_labels(drive) if condition.tags else []
    result.tags = {tag for label in labels for tag in label.tags}

    def get_selectivity(bound: tuple[str, float, float]) -> float:
        """Return the fraction of the signal's range within `bound`, negative if disjoint."""
        name, low, high = bound
        if not (info := infos.get(name)) or info.minimum is None or info.maximum is None:
            return -1.0
        overlap = min(high, info.maximum) - max(low, info.minimum)
        return overlap / ((info.maximum - info.minimum) or 1)

    # An interpolated heading can leave the range of the two samples around it.
    bounds = [b for b in condition.bounds if b[0] not in infos or infos[b[0]].kind != "heading"]
    bound = min(bounds, key=get_selectivity, default=None)
    if bound and get_selectivity(bound) < 0:
        return [], ()
    signals = {name: Signal(name, np.empty(0), np.empty(0)) for name in result.missing_signals}
    signals |= {
        name: drive.signal(full_name).drop_invalid() for name, full_name in full_names.items()
    }
    if bound:
        windows_s = _find_candidate_windows_s(signals[bound[0]], *bound[1:])
        signals = {name: _select_windows(signal, windows_s) for name, signal in signals.items()}
    time_s = _build_time_grid_s(list(signals.values()))
    if condition.tags:
        label_edges_s = np.array([(label.start_s, label.end_s) for label in labels]).reshape(-1, 1)
        label_times_s = label_edges_s + np.array([-_LABEL_MARGIN_S, 0, _LABEL_MARGIN_S])
        time_s = merge_sample_times_s(
            time_s, np.array(drive.span_s), label_times_s[np.isfinite(label_times_s)]
        )
    tag_values = {
        tag: compute_tag_mask(labels, [tag], time_s).astype(np.float64) for tag in condition.tags
    }
    is_match = np.abs(condition.compute_values(signals, time_s, tag_values)) > 0
    return (
        [(float(time_s[start]), float(time_s[end - 1])) for start, end in find_true_runs(is_match)],
        tuple(name for name in full_names.values() if name in drive.estimated_signals),
    )


def _find_candidate_windows_s(signal: Signal, low: float, high: float) -> Floats:
    """Return the intervals, shaped (count, 2), outside which `signal` is not in [low, high]."""
    is_below, is_above = signal.values < np.float64(low), signal.values > np.float64(high)
    # One flag for the interval after each sample, and one at each end.
    is_outside = np.ones(len(signal) + 2, bool)
    is_outside[1:-2] = (is_below[:-1] & is_below[1:]) | (is_above[:-1] & is_above[1:])
    is_outside[-2] = (is_below[-1:] | is_above[-1:]).all()
    indices = np.flatnonzero(is_outside[1:] != is_outside[:-1])
    edges_s = signal.time_s[np.minimum(indices, len(signal) - 1)]
    return np.where(indices < len(signal), edges_s, np.inf).reshape(-1, 2)


def _select_windows(signal: Signal, windows_s: Floats) -> Signal:
    """Return the samples within `windows_s`, and their neighbours for the interpolation."""
    starts = signal.time_s.searchsorted(windows_s[:, 0]) - 1
    ends = signal.time_s.searchsorted(windows_s[:, 1], side="right") + 1
    edges = np.maximum.accumulate(np.column_stack((starts, ends)).ravel()).clip(0, len(signal))
    starts, lengths = edges[::2], edges[1::2] - edges[::2]
    offsets = starts - (lengths.cumsum() - lengths)
    return signal.select_rows(offsets.repeat(lengths) + np.arange(lengths.sum()))


def _build_time_grid_s(signals: Sequence[Signal]) -> Floats:
    """Return all sample times, and a time in each gap, which ends a match."""
    parts_s = []
    for signal in signals:
        time_s = signal.time_s
        gap_indices = np.flatnonzero(np.diff(time_s) > signal.gap_s)
        parts_s += [time_s, (time_s[gap_indices] + time_s[gap_indices + 1]) / 2]
    return merge_sample_times_s(*parts_s)


def _merge_intervals_s(
    intervals_s: Sequence[tuple[float, float]], max_gap_s: float
) -> list[tuple[float, float]]:
    merged_s: list[tuple[float, float]] = []
    for start_s, end_s in intervals_s:
        is_adjacent = merged_s and start_s - merged_s[-1][1] <= max_gap_s
        merged_s.append((merged_s.pop()[0] if is_adjacent else start_s, end_s))
    return merged_s


def _combine_results(results: dict[Path, _DriveResult], condition: Expression) -> SearchResult:
    """Raise InputError if no drive could be searched, or if none has one of the signals."""
    searched = {path: result for path, result in results.items() if not result.error_message}
    if results and not searched:
        raise InputError(next(iter(results.values())).error_message)
    warnings: list[str] = [
        Message(t"{path.name} was not searched. {result.error_message}")
        for path, result in results.items()
        if result.error_message
    ]
    for name in condition.signal_names:
        paths = [path for path, result in searched.items() if name in result.missing_signals]
        if paths and len(paths) == len(searched):
            error = searched[paths[0]].missing_signals[name]
            message = error.message.replace("The drive has no", "No searched drive has the")
            raise InputError(message, error.hint)
        if paths:
            names = ", ".join(path.name for path in paths[:_MAX_NAMED_DRIVES])
            suffix = ", ..." if len(paths) > _MAX_NAMED_DRIVES else ""
            warnings.append(f"{len(paths)} drive(s) have no signal named {name}: {names}{suffix}")
    stored_tags = {tag for result in searched.values() for tag in result.tags}
    warnings += [
        Message(t"No label has the tag '{tag}'. Add or accept labels with {Command('label')}.")
        for tag in condition.tags
        if normalize_tag(tag) not in stored_tags
    ]
    if not results:
        warnings.append(Message(t"There are no drives. Create one with {Command('import')}."))
    matches = [match for result in searched.values() for match in result.matches]
    return SearchResult(matches, len(searched), warnings, condition.signal_names)
