"""Ranking the bits that change in given intervals and rarely at other times."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Floats
from canfuse.exploration.bits import count_set_bits
from canfuse.exploration.explorer import BusExplorer
from canfuse.logs.frames import EXTENDED, MessageKey
from canfuse.progress import Progress

MARGIN_S = 1.0  # Added at both ends of an interval, for reaction time and slow messages.
MAX_CHANGE_COUNT = 100
_MAX_ACTIVE_FRACTION = 0.5  # A bit that changes in more of the other windows is left out.
_STARTUP_S = 2.0  # A message that first appears later than this counts as a change.


@dataclass(frozen=True)
class BitChange:
    """A bit that changed in the marked intervals.

    Attributes:
        bus: The bus of its message.
        frame_id: The id of its message.
        is_extended: Whether the id has 29 bits.
        bit: Its index in DBC notation, `8 * byte + bit`.
        signal: `MESSAGE.SIGNAL` if a signal contains the bit, and else an empty string.
        change_count: The number of changes in the intervals.
        other_change_count: The number of changes at all other times.
        score: The rank's basis. Higher is more specific to the intervals.
    """

    bus: str
    frame_id: int
    is_extended: bool
    bit: int
    signal: str
    change_count: int
    other_change_count: int
    score: float

    @property
    def key(self) -> MessageKey:
        """The bus and id, as `BusExplorer` takes them."""
        return MessageKey(self.bus, self.frame_id | EXTENDED * self.is_extended)


def rank_changed_bits(
    explorer: BusExplorer, intervals_s: Sequence[tuple[float, float]], progress: Progress
) -> list[BitChange]:
    """Return the `MAX_CHANGE_COUNT` bits that are most specific to `intervals_s`, best first."""
    keys = list(explorer.frames)
    if not (keys and intervals_s):
        return []
    bounds_s = np.array([explorer.frames[key].time_s[[0, -1]] for key in keys])
    span_s = float(bounds_s.min()), float(bounds_s.max())
    padded_s = np.array(intervals_s, np.float64) + np.array([-MARGIN_S, MARGIN_S])
    progress.start_stage("Comparing bits", len(keys))
    ranked: list[tuple[BitChange, float]] = []
    for key in keys:
        ranked += _score_bits(explorer, key, padded_s, span_s)
        progress.add_progress()
    ranked.sort(key=lambda item: (-item[0].score, item[0].other_change_count, -item[1]))
    return [change for change, _ in ranked[:MAX_CHANGE_COUNT]]


def _score_bits(
    explorer: BusExplorer, key: MessageKey, intervals_s: Floats, span_s: tuple[float, float]
) -> Iterator[tuple[BitChange, float]]:
    """Yield each candidate with its contrast: the difference of its mean inside and outside.

    The rest of the log is cut into windows as long as an interval. The fraction of them in which a
    bit changes is its empirical p-value, which unlike a flip count is robust to bursts.
    """
    frames = explorer.frames[key]
    row_ranges = np.searchsorted(frames.time_s, intervals_s).tolist()
    if all(start == end for start, end in row_ranges):
        return
    flips = explorer.compute_flips(key)
    if frames.time_s[0] - span_s[0] > _STARTUP_S:
        flips[0] = frames.data[0]
    words, is_inside = flips.view(np.uint64), np.zeros(len(frames), bool)
    interval_words = np.zeros((len(row_ranges), words.shape[1]), np.uint64)
    for index, (start, end) in enumerate(row_ranges):
        rows = words[start:end]
        interval_words[index] = np.bitwise_or.reduce(rows, axis=0)
        is_inside[start:end] = True
    hit_counts = count_set_bits(interval_words.view(np.uint8))
    if not hit_counts.any():
        return
    inside_counts = count_set_bits(flips[is_inside])
    words[is_inside] = 0

    window_s = float(np.median(np.diff(intervals_s)))
    marked_s = float(np.diff(intervals_s.clip(*span_s)).sum())
    window_count = max(span_s[1] - span_s[0] - marked_s, 0) / window_s
    window_indices = (frames.time_s - span_s[0]) // window_s
    window_starts = np.flatnonzero(np.diff(window_indices, prepend=-1))
    active_counts = count_set_bits(np.bitwise_or.reduceat(words, window_starts).view(np.uint8))
    is_candidate = (hit_counts > 0) & (active_counts <= _MAX_ACTIVE_FRACTION * window_count)
    if not is_candidate.any():
        return
    p_values = (active_counts + 0.5) / (window_count + 1)
    scores = -np.log2(p_values) * hit_counts / len(row_ranges)
    outside_counts = count_set_bits(flips)
    inside_ones, inside_total = count_set_bits(frames.data[is_inside]), int(is_inside.sum())
    outside_ones = count_set_bits(frames.data) - inside_ones
    contrasts = abs(inside_ones / inside_total - outside_ones / max(len(frames) - inside_total, 1))
    message = explorer.get_message(key)
    names = {bit: f"{message.name}.{item.name}" for item in message.signals for bit in item.bits}
    for bit in np.flatnonzero(is_candidate).tolist():
        change = BitChange(
            key.bus,
            key.can_id & ~EXTENDED,
            bool(key.can_id & EXTENDED),
            bit,
            names.get(bit, ""),
            int(inside_counts[bit]),
            int(outside_counts[bit]),
            round(float(scores[bit]), 3),
        )
        yield change, float(contrasts[bit])
