"""Selection of the CAN ids that an ELM327 or STN chip forwards over its slow serial link."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import product
from operator import or_

from canfuse.logs.frames import EXTENDED, MAX_EXTENDED_ID, MAX_STANDARD_ID, format_id
from canfuse.recording.interfaces.config import Frame
from canfuse.recording.live.vehicle import LiveVehicle

IdSet = frozenset[int]

PRIORITY_SIGNALS = ("steering_deg", "speed_mps")
# A filter that lasts this long without an overflow loses at most one buffer per trial duration.
TRIAL_DURATION_S = 1.0
_MAX_COMBINATIONS = 6


def find_id_alternatives(
    vehicle: LiveVehicle, name: str, parents: Sequence[str] = ()
) -> list[IdSet]:
    """Return each set of CAN ids that yields the signal `name`, in the profile's rule order."""
    rules = vehicle.profile.get_all_rules() if vehicle.profile else {}
    if name not in rules or name in parents:
        messages = (item for _, dbc in vehicle.dbcs for item in dbc.messages.items())
        message_name = name.partition(".")[0]
        return [frozenset([can_id]) for can_id, message in messages if message.name == message_name]
    alternatives: list[IdSet] = []
    for rule in rules[name]:
        sources = (find_id_alternatives(vehicle, term, (*parents, name)) for term in rule.sources)
        alternatives += _combine_alternatives(list(sources))
    return list(dict.fromkeys(alternatives))


def _combine_alternatives(signals: Sequence[Sequence[IdSet]]) -> list[IdSet]:
    """Return the distinct unions that take one alternative from each of `signals`."""
    unions: list[IdSet] = [frozenset()]
    for alternatives in signals:
        unions = list(dict.fromkeys(left | right for left, right in product(unions, alternatives)))
    return unions


def _compute_mask(ids: Sequence[int]) -> int:
    all_bits = MAX_EXTENDED_ID if ids[0] >= EXTENDED else MAX_STANDARD_ID
    return all_bits & ~reduce(or_, (can_id ^ ids[0] for can_id in ids)) | ids[0] & EXTENDED


def format_common_filter(ids: Sequence[int]) -> tuple[str, str]:
    """Return the narrowest pattern and mask that pass all `ids`; without ids, all 11-bit ids."""
    if not ids:
        return "000", "000"
    mask = _compute_mask(ids)
    return format_id(ids[0] & mask), format_id(mask)


@dataclass
class _Trial:
    ids: IdSet
    started_s: float = math.inf
    duration_s: float = 0.0  # Until the first overflow.
    frames: list[Frame] = field(default_factory=list)


class FilterSelector:
    """Tries filters from the widest to the narrowest, until one fits the serial link.

    A DBC states neither the frame rates nor which ids this model sends, so both are measured.
    Frames are buffered until the selection. Otherwise a rejected filter could leave a few frames
    of the profile's preferred speed message in the log, and hide the speed that was recorded.
    """

    def __init__(
        self, ids: IdSet, priority_ids: Sequence[Sequence[IdSet]], *, try_all_ids: bool
    ) -> None:
        """`priority_ids` has, for each priority signal, its alternative sets of ids."""
        usable = ([subset for subset in signal if subset <= ids] for signal in priority_ids)
        self._signals = [alternatives for alternatives in usable if alternatives]
        combinations = _combine_alternatives(self._signals) if self._signals else [ids]
        self._priority_union = frozenset().union(*combinations)
        candidates = [*[ids] * try_all_ids, self._priority_union, *combinations[:_MAX_COMBINATIONS]]
        self._trials = [_Trial(candidate) for candidate in dict.fromkeys(candidates)]
        self._index = 0
        self._is_waiting_for_ignition = True  # A parked car's traffic does not load the link.
        self.is_selected = len(self._trials) == 1

    @property
    def ids(self) -> IdSet:
        """The ids that the chip must pass now."""
        return self._trials[self._index].ids

    @property
    def has_frames(self) -> bool:
        return any(trial.frames for trial in self._trials)

    def update(self, frames: list[Frame], now_s: float, *, has_overflowed: bool) -> list[Frame]:
        """Return the frames to record. `ids` may change."""
        trial = self._trials[self._index]
        if self._is_waiting_for_ignition:
            if not has_overflowed and self._priority_union.isdisjoint(frame[2] for frame in frames):
                return frames
            self._is_waiting_for_ignition = False
        trial.frames += frames
        trial.started_s = min(trial.started_s, now_s)
        trial.duration_s = min(now_s - trial.started_s, TRIAL_DURATION_S)
        if not has_overflowed and trial.duration_s < TRIAL_DURATION_S:
            return []
        is_complete = trial.ids >= self._priority_union or all(self._find_signals(trial))
        if not has_overflowed and is_complete:
            return self.select_current_filter()
        if self._index + 1 < len(self._trials):
            self._index += 1
            return []
        scores = [(sum(self._find_signals(trial)), trial.duration_s) for trial in self._trials]
        self._index = scores.index(max(scores))
        return self.select_current_filter()

    def select_current_filter(self) -> list[Frame]:
        """Select the current filter, and return the buffered frames that it passes."""
        self.is_selected = True
        passed_ids = self.ids | {frame[2] for frame in self._trials[self._index].frames}
        frames = [frame for trial in self._trials for frame in trial.frames]
        for trial in self._trials:
            trial.frames.clear()
        return [frame for frame in frames if frame[2] in passed_ids]

    def _find_signals(self, trial: _Trial) -> Iterator[bool]:
        """Yield for each priority signal whether `trial` received it."""
        received_ids = {frame[2] for frame in trial.frames}
        return (any(subset <= received_ids for subset in signal) for signal in self._signals)
