"""Yaw rate from a compass heading, such as a GPS course.

A receiver ahead of the rear axle swings into a turn, so its course leads the car's heading by that
lever arm over the speed: a third of a second at a junction.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np

from canfuse.arrays import Floats, Ints
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal

LEVER_ARM_M, LEVER_ARM_SIGMA_M = 1.1, 0.8  # From the roof above the rear axle to the windscreen.
_RATE_HZ = 10
_MAX_HOLD_S = 1.1  # Receivers give at least one fix per second.
_MIN_SPEED_MPS = 1.5  # The course of a slower receiver is noise.
_DEFAULT_SPEED_MPS = 10.0
_MIN_STEP_S = 0.15  # Differentiating a faster heading would amplify its quantization.
_MAX_STEP_S = 2.5  # A longer step may miss a whole turn.
_MIN_SAMPLE_COUNT = 4
_MAX_YAW_RATE_DPS = 90.0  # A larger change of course is a reversal or a glitch.


@dataclass(frozen=True)
class Course:
    """The samples of a heading at which the car moves, in runs without gaps."""

    time_s: Floats
    angle_deg: Floats  # Unwrapped, and positive to the left.
    speed_mps: Floats
    run_index: Ints
    lever_arm_m: float = LEVER_ARM_M

    @classmethod
    def from_signals(cls, heading: Signal, speed: Signal | None) -> Self:
        heading = heading.drop_invalid()
        if heading.rate_hz > 1.5:  # A logger that is faster than its receiver repeats each fix.
            is_new = np.diff(heading.values, prepend=np.nan) != 0
            changed_s = np.maximum.accumulate(np.where(is_new, heading.time_s, -np.inf))
            heading = heading.select_rows(is_new | (heading.time_s - changed_s > _MAX_HOLD_S))
        heading = heading.select_rows(
            np.unique(heading.time_s // _MIN_STEP_S, return_index=True)[1]
        )
        speed_mps = resample(speed, heading.time_s) if speed else np.full(len(heading), np.nan)
        speed_mps = np.nan_to_num(np.abs(speed_mps), nan=_DEFAULT_SPEED_MPS)
        heading = heading.select_rows(is_moving := speed_mps >= _MIN_SPEED_MPS)
        angle_deg = -np.unwrap(heading.values.astype(np.float64), period=360)
        steps_s = np.diff(heading.time_s, prepend=-np.inf)
        is_glitch = np.abs(np.diff(angle_deg, prepend=0)) > _MAX_YAW_RATE_DPS * steps_s
        run_index = np.cumsum((steps_s > _MAX_STEP_S) | is_glitch)
        return cls(heading.time_s, angle_deg, speed_mps[is_moving], run_index)

    def compute_yaw_rate(self) -> Signal | None:
        """Return the car's yaw rate by a cubic spline, or None if no run is long enough."""
        from scipy.interpolate import CubicSpline

        times_s, rates_dps = [], []
        for start, end in pairwise(np.flatnonzero(np.diff(self.run_index, prepend=-1, append=-1))):
            if end - start >= _MIN_SAMPLE_COUNT:
                run_s = self.time_s[start:end]
                times_s.append(np.arange(run_s[0], run_s[-1], 1 / _RATE_HZ))
                spline = CubicSpline(run_s, self.angle_deg[start:end], bc_type="natural")
                lead_s = self.lever_arm_m / np.interp(times_s[-1], run_s, self.speed_mps[start:end])
                rates_dps.append(_remove_lead(spline(times_s[-1], 1), lead_s))
        if not times_s:
            return None
        time_s, values = np.concatenate(times_s), np.concatenate(rates_dps)
        return Signal(
            "yaw_rate_dps", time_s, values, "deg/s", gap_s=1.5 / _RATE_HZ, rate_hz=_RATE_HZ
        )


def derive_yaw_rate(heading: Signal, speed: Signal | None) -> Signal | None:
    """Return the yaw rate, left positive, for a receiver at the typical lever arm."""
    return Course.from_signals(heading, speed).compute_yaw_rate()


def _remove_lead(course_rate_dps: Floats, lead_s: Floats) -> Floats:
    """Return the rate of the heading, which follows the course with the time constant `lead_s`."""
    lead_s = np.maximum(lead_s, 1e-3)
    decays = np.exp(-1 / _RATE_HZ / lead_s)
    inputs_deg: Floats = course_rate_dps * lead_s * (1 - decays)
    lead_deg = [float(course_rate_dps[0] * lead_s[0])]
    for decay, input_deg in zip(decays.tolist(), inputs_deg.tolist(), strict=True):
        lead_deg.append(decay * lead_deg[-1] + input_deg)
    return course_rate_dps - np.diff(lead_deg) * _RATE_HZ
