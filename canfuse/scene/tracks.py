"""Tracks of other road users (agents), in the ego frame."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from canfuse.arrays import Bools, Floats, Ints, Numbers
from canfuse.scene.poses import Poses, compute_box_corners

LEFT, RIGHT, BRAKE, REVERSE = 1, 2, 4, 8  # The bits of `lights`.
LIGHTS = {"blinker_left": LEFT, "blinker_right": RIGHT, "brake": BRAKE, "reverse": REVERSE}
MAX_HOLD_S = 1.5
_HOLD_PERIODS = 2.5
_MAX_SPEED_MPS = 90.0  # A faster jump between two observations is not motion.
_TIME_TOLERANCE_S = 1e-6
_ROW_DTYPE = np.dtype(
    [
        ("id", "i4"),
        ("place_m", "c8"),
        ("velocity_mps", "c8"),  # Relative to the car, by backward difference.
        ("heading_rad", "f4"),
        ("length_m", "f4"),
        ("width_m", "f4"),
        ("lights", "u1"),
        ("lasts_s", "f4"),  # Until the next observation, or until the track times out.
    ]
)
_DUPLICATE_MARGIN_M = 0.7
_INTENT_WIDTH_M = 3.0
_INTENT_AHEAD_M = 10.0
_INTENT_BEHIND_M = {BRAKE: 6.0, REVERSE: 8.0}


@dataclass(frozen=True)
class Agents:
    """The agents at several timesteps, with one row per agent and timestep."""

    timestep: Ints  # Indices into the requested times.
    poses: Poses
    rows: Numbers

    @property
    def corners_m(self) -> Numbers:
        return self.poses.to_global_points(
            compute_box_corners(self.rows["length_m"], self.rows["width_m"])
        )

    def compute_intent_regions_m(self, light: int) -> tuple[Ints, Numbers]:
        """Return the timesteps and corners of the intent regions of agents with `light` on.

        A blinker's region is the adjacent lane, beside and ahead. Other lights' are behind the
        agent.
        """
        indices = np.flatnonzero(self.rows["lights"] & light)
        length_m, width_m = self.rows["length_m"][indices], self.rows["width_m"][indices]
        if light in _INTENT_BEHIND_M:
            depth_m = _INTENT_BEHIND_M[light]
            region_m = compute_box_corners(depth_m, width_m) - (length_m[:, None] + depth_m) / 2
        else:
            lateral_offset_m = (width_m[:, None] + _INTENT_WIDTH_M) * (
                0.5j if light == LEFT else -0.5j
            )
            region_m = compute_box_corners(length_m + _INTENT_AHEAD_M, _INTENT_WIDTH_M)
            region_m = region_m + _INTENT_AHEAD_M / 2 + lateral_offset_m
        return self.timestep[indices], self.poses.select_rows(indices).to_global_points(region_m)


@dataclass(frozen=True)
class Tracks:
    """Observations sorted by time. A position is an agent's centre, relative to the ego centre."""

    time_s: Floats
    rows: Numbers

    @classmethod
    def from_arrays(
        cls,
        time_s: Floats,
        ids: Ints,
        poses: Poses,
        length_m: Floats | float,
        width_m: Floats | float,
        lights: Ints | int = 0,
    ) -> Self:
        rows = np.zeros(len(time_s), _ROW_DTYPE)
        rows["id"], rows["place_m"], rows["heading_rad"] = ids, *poses
        rows["length_m"], rows["width_m"], rows["lights"] = length_m, width_m, lights
        order = np.lexsort((time_s, ids))
        time_s, rows = time_s[order], rows[order]
        intervals_s = np.where(np.diff(rows["id"]) == 0, np.diff(time_s), np.inf)
        valid_intervals_s = intervals_s[(intervals_s > 0) & (intervals_s < MAX_HOLD_S)]
        period_s = float(np.median(valid_intervals_s)) if len(valid_intervals_s) else MAX_HOLD_S
        hold_s = min(_HOLD_PERIODS * period_s, MAX_HOLD_S)
        rows["lasts_s"] = hold_s
        rows["lasts_s"][:-1] = np.minimum(intervals_s, hold_s)
        velocity_mps = np.diff(rows["place_m"]) / np.maximum(intervals_s, period_s / 2)
        is_motion = (intervals_s <= hold_s) & (np.abs(velocity_mps) < _MAX_SPEED_MPS)
        rows["velocity_mps"][1:] = velocity_mps * is_motion
        order = np.argsort(time_s, kind="stable")
        return cls(time_s[order], rows[order])

    @classmethod
    def from_parts(cls, parts: Sequence[Tracks] = ()) -> Self:
        """Merge `parts` by time, offsetting their ids so that they stay distinct."""
        row_count = sum(map(len, parts))
        time_s, rows, end = np.empty(row_count), np.empty(row_count, _ROW_DTYPE), 0
        for block in iter_merged_tracks(parts):
            start, end = end, end + len(block)
            time_s[start:end], rows[start:end] = block.time_s, block.rows
        return cls(time_s, rows)

    def drop_duplicates(self, preferred: Tracks) -> Tracks:
        """Remove the observations whose centre lies near an agent of `preferred`."""
        is_duplicate = np.zeros(len(self), bool)
        bounds = np.flatnonzero(np.diff(np.floor(self.time_s), prepend=-np.inf, append=np.inf))
        for start, end in pairwise(bounds):  # One second at a time bounds the memory.
            block = slice(start, end)
            agents = preferred.sample_agents(self.time_s[block])
            offset_m = agents.poses.to_local_points(self.rows["place_m"][block][agents.timestep])
            is_near = np.abs(offset_m.real) < agents.rows["length_m"] / 2 + _DUPLICATE_MARGIN_M
            is_near &= np.abs(offset_m.imag) < agents.rows["width_m"] / 2 + _DUPLICATE_MARGIN_M
            is_duplicate[start + agents.timestep[is_near]] = True
        return Tracks(self.time_s[~is_duplicate], self.rows[~is_duplicate])

    def __len__(self) -> int:
        return len(self.time_s)

    @property
    def id_count(self) -> int:
        """One more than the highest id."""
        return int(self.rows["id"].max(initial=-1)) + 1

    def sample_agents(self, time_s: Floats) -> Agents:
        """Return each agent's latest observation at `time_s`, extrapolated at constant velocity."""
        time_s = time_s + _TIME_TOLERANCE_S
        start, end = np.searchsorted(self.time_s, (time_s.min() - MAX_HOLD_S, time_s.max()))
        age_s: Floats = time_s[:, None] - self.time_s[start:end]
        lifetime_s: Numbers = self.rows["lasts_s"][start:end]
        is_current: Bools = (age_s > 0) & (age_s <= lifetime_s)
        timestep, row_offsets = is_current.nonzero()
        rows = self.rows[start + row_offsets]
        position_m = rows["place_m"] + rows["velocity_mps"] * age_s[timestep, row_offsets]
        return Agents(timestep, Poses(position_m, rows["heading_rad"]), rows)


def iter_merged_tracks(parts: Sequence[Tracks], row_count: int = 200_000) -> Iterator[Tracks]:
    """Yield `parts` merged by time in blocks of about `row_count` rows, with distinct ids."""
    if not (parts := [part for part in parts if len(part)]):
        return
    id_offsets = list(accumulate((part.id_count for part in parts), initial=0))
    stride = max(row_count // (8 * len(parts)), 1)
    sampled_s = np.sort(np.concatenate([part.time_s[::stride] for part in parts]))
    block_samples = row_count // stride
    bounds_s = np.concatenate(([-np.inf], sampled_s[block_samples::block_samples], [np.inf]))
    part_bounds = [part.time_s.searchsorted(bounds_s).tolist() for part in parts]
    for starts, ends in pairwise(zip(*part_bounds, strict=True)):
        spans = list(zip(parts, map(slice, starts, ends, strict=True), strict=True))
        time_s = np.concatenate([part.time_s[span] for part, span in spans])
        rows = np.concatenate([part.rows[span] for part, span in spans])
        rows["id"] += np.repeat(id_offsets[:-1], np.subtract(ends, starts))
        order = np.argsort(time_s, kind="stable")
        if len(order):
            yield Tracks(time_s[order], rows[order])
