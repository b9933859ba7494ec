"""Rule-based label suggestions from signals. They are stored only when accepted."""

from collections.abc import Iterator, Sequence

import numpy as np

from canfuse.arrays import Bools, Floats, find_true_runs
from canfuse.drive.drive import Drive, open_drive
from canfuse.drive.events import read_events
from canfuse.drive.trim import validate_range
from canfuse.labels.store import (
    TURN_TAG,
    Label,
    LabelAnchor,
    StoredLabel,
    list_labels,
    replace_label_text,
    store_labels,
)
from canfuse.labels.traffic import TRAFFIC_TAGS, suggest_traffic_labels
from canfuse.signals.catalog import VehicleSummary
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal, find_contiguous_intervals_s
from canfuse.storage.home import PathLike

SUGGESTED_TAGS = (
    *("stopped", "turn", "lane change", "hard braking", "motorway", "residential"),
    *TRAFFIC_TAGS,
)
DIRECTIONAL_TAGS = ("left turn", "right turn")
_INPUT_SIGNALS = ("speed_mps", "yaw_rate_dps", "steering_deg")
_RATE_HZ = 5
_MAX_GAP_S = 60.0
_MARKER_DURATION_S = 5.0  # A marker is set after the event that it refers to.
_TaggedRuns = Iterator[tuple[str, int, int]]


def suggest_labels(drive: PathLike | Drive) -> list[Label]:
    """Detect stops, turns, lane changes, hard braking, road types, traffic and markers.

    Args:
        drive: The drive, its directory or its name.

    Returns:
        The suggestions not yet accepted, sorted by start, with id 0. A turn's note is `left`
        or `right`. docs/labels.md has the rules.

    Raises:
        InputError: The drive cannot be opened.
    """
    drive = open_drive(drive)
    signals = {name: signal for name in _INPUT_SIGNALS if (signal := drive.find_signal(name))}
    # All rules need the speed or the yaw rate, and a log may pause for days.
    sample_times_s = [signals[name].time_s for name in _INPUT_SIGNALS[:2] if name in signals]
    labels = [
        label
        for span_s in find_contiguous_intervals_s(
            np.sort(np.concatenate([[], *sample_times_s])), _MAX_GAP_S
        )
        for label in _apply_rules(signals, drive.catalog.vehicle, *span_s)
    ]
    labels += [
        Label(0, "marker", event.time_s - _MARKER_DURATION_S, event.time_s, event.text)
        for event in read_events(drive.directory)
        if event.kind == "marker"
    ]
    labels += suggest_traffic_labels(drive)
    return sorted(filter_accepted(labels, list_labels(drive)), key=lambda label: label.start_s)


def accept_labels(drive: PathLike | Drive, suggested: Sequence[Label]) -> list[StoredLabel]:
    """Store suggestions, anchored to log time because they derive from signals.

    Args:
        drive: The drive, its directory or its name.
        suggested: Labels from `suggest_labels`.

    Returns:
        The added labels, with their ids. One that is stored already is not added again.

    Raises:
        InputError: A label is outside the drive or has an invalid tag. None is stored then.
    """
    drive, new_labels = open_drive(drive), []
    for label in suggested:
        validate_range(drive, label.start_s, label.end_s)
        anchors = LabelAnchor(label.start_s), LabelAnchor(label.end_s)
        new_labels.append(replace_label_text(StoredLabel(0, "", *anchors), label.tag, label.note))
    return store_labels(drive, new_labels, skip_duplicates=True)


def _apply_rules(
    signals: dict[str, Signal], vehicle: VehicleSummary, start_s: float, end_s: float
) -> list[Label]:
    if len(time_s := np.arange(start_s, end_s, 1 / _RATE_HZ)) <= 10:
        return []
    speed_mps, yaw_dps, steering_deg = (
        resample(signals[name].slice_time(start_s, end_s), time_s, _RATE_HZ)
        if name in signals
        else np.full(len(time_s), np.nan)
        for name in _INPUT_SIGNALS
    )
    speed_mps = np.abs(speed_mps)
    kinematic_yaw_dps = steering_deg / vehicle.steering_ratio * speed_mps / vehicle.wheelbase_m
    yaw_dps = np.where(np.isnan(yaw_dps), kinematic_yaw_dps, yaw_dps)
    runs = (*_detect_speed_events(speed_mps), *_detect_turn_events(speed_mps, yaw_dps))
    labels = []
    for tag, start, end in runs:
        side = ("left" if yaw_dps[start] > 0 else "right") if tag == TURN_TAG else ""
        labels.append(Label(0, tag, float(time_s[start]), float(time_s[end - 1]), side))
    return labels


def filter_accepted(labels: Sequence[Label], stored_labels: Sequence[Label]) -> Iterator[Label]:
    """Yield the `labels` whose midpoint is in no stored label with the same tag."""
    tags = np.array([stored.tag for stored in stored_labels], str)
    starts_s, ends_s = np.reshape(
        [(stored.start_s, stored.end_s) for stored in stored_labels], (-1, 2)
    ).T
    for label in labels:
        middle_s = (label.start_s + label.end_s) / 2
        if label.tag not in tags[(starts_s <= middle_s) & (middle_s <= ends_s)]:
            yield label


def _find_long_runs(tag: str, mask: Bools, min_duration_s: float) -> _TaggedRuns:
    return (
        (tag, start, end)
        for start, end in find_true_runs(mask)
        if end - start >= min_duration_s * _RATE_HZ
    )


def _detect_speed_events(speed_mps: Floats) -> _TaggedRuns:
    yield from _find_long_runs("stopped", speed_mps < 0.2, 1)
    yield from _find_long_runs("hard braking", np.gradient(speed_mps) * _RATE_HZ < -3.5, 0.4)
    yield from _find_long_runs("motorway", speed_mps > 80 / 3.6, 20)
    for tag, start, end in _find_long_runs("residential", speed_mps < 52 / 3.6, 45):
        if np.mean(speed_mps[start:end] > 3) > 0.5:  # Not parked, or in a queue.
            yield tag, start, end


def _detect_turn_events(speed_mps: Floats, yaw_dps: Floats) -> _TaggedRuns:
    for sign in (1, -1):
        for tag, start, end in _find_long_runs(TURN_TAG, sign * yaw_dps > 5, 1):
            if sign * yaw_dps[start:end].sum() / _RATE_HZ > 45:
                yield tag, start, end
    # A lane change: a lateral offset of one lane width from the constant-curvature path.
    window_size, start = 7 * _RATE_HZ, 0
    if len(yaw_dps) < window_size:
        return
    windows: Floats = np.lib.stride_tricks.sliding_window_view(np.radians(yaw_dps), window_size)
    initial_rate: Floats = windows[:, :_RATE_HZ].mean(axis=1)
    final_rate: Floats = windows[:, -_RATE_HZ:].mean(axis=1)
    road_rate: Floats = (initial_rate + final_rate) / 2
    relative_rates: Floats = windows - road_rate.reshape(-1, 1)
    headings: Floats = relative_rates.cumsum(axis=1) / _RATE_HZ
    final_heading: Floats = headings[:, -1]
    rate_change: Floats = final_rate - initial_rate
    lateral_offset_m = np.abs(headings.sum(axis=1)) / _RATE_HZ * speed_mps[: len(windows)]
    is_lane_change = (
        (lateral_offset_m > 2.5) & (lateral_offset_m < 5) & (speed_mps[: len(windows)] > 12)
    )
    is_lane_change &= abs(final_heading) < 0.01
    is_lane_change &= abs(rate_change) < 0.006
    for window_index in np.flatnonzero(is_lane_change).tolist():
        if window_index >= start:
            yield "lane change", window_index, (start := window_index + window_size)
