"""Channels: quantities observable in both video and log (yaw rate, log speed and its rate)."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from canfuse.arrays import Floats
from canfuse.drive.derived.store import find_logged_signal
from canfuse.drive.drive import Drive
from canfuse.odometry.motion import VideoMotion
from canfuse.signals.heading import Course
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal
from canfuse.vehicle.kinematics import STEERING_LAG_S_PER_MPS

_DEFAULT_SPEED_MPS = 16.0
STEERING_LAG_SIGMA_S = 0.04
_UNKNOWN_SPEED_LAG_SIGMA_S = 0.055  # Twice this is the additional lag at 130 km/h.
# Of the bicycle model: understeer halves the kinematic yaw gain at this speed.
_CHARACTERISTIC_SPEED_MPS = 25.0
_LOG_SPEED_BIAS_MPS = 1.0
_NOMINAL_DEPTH_M = 30.0
_SAMPLE_DELAY_FRACTION = 0.05  # Timestamp uncertainty, as a fraction of the sample period.
_COURSE_DELAY_SIGMA_S = 0.02  # From a receiver's filter, and from the slip of the rear tyres.
SIGNAL_NAMES = ("speed_mps", "yaw_rate_dps", "steering_deg", "heading_deg")


@dataclass(frozen=True)
class VideoSeries:
    """The mean of a quantity measured from video, over each interval of video time."""

    begin_s: Floats
    end_s: Floats
    values: Floats

    @property
    def middle_s(self) -> Floats:
        return (self.begin_s + self.end_s) / 2


@dataclass(frozen=True)
class GaussNewtonTerms:
    """Per-sample gradient and Gauss-Newton Hessian of the log-likelihood of a time shift."""

    time_s: Floats
    gradient: Floats
    hessian: Floats


@dataclass(frozen=True)
class _IntegralPolynomials:
    """Coefficients in the fraction of the step after each sample. The last row is a gap."""

    sample_indices: Floats
    constant: Floats
    linear: Floats
    quadratic: Floats
    gap_counts: Floats


@dataclass(frozen=True)
class Channel:
    """A log signal, the matching video measurement, and the parameters for comparing them."""

    name: str
    time_s: Floats
    values: Floats
    gap_s: float
    extract_video_series: Callable[[VideoMotion], VideoSeries]
    # Standard deviation of an unobservable delay between video and log.
    systematic_sigma_s: float
    # Band-pass filters of the coarse search, as pairs of Gaussian sigmas.
    bands_s: tuple[tuple[float, float], ...] = ((0.12, 0.6), (0.6, 4.0))
    # The fraction of its information that is independent of the other channels.
    weight: float = 1.0
    standard_error_inflation: float = 1.2  # Actual over estimated error, measured in simulation.
    # The video measures the time derivative of `values`.
    is_derivative: bool = False
    allows_sign_flip: bool = False  # Mirrored video or an inverted signal still matches.
    # The gain from log to video depends on an unknown speed.
    has_varying_gain: bool = False
    # The raw speed samples, if the Gauss-Newton fit uses them.
    speed: Signal | None = None
    course: Course | None = None  # The source of `values`, if that is a heading.

    def compute_interval_means(self, begin_s: Floats, end_s: Floats) -> Floats:
        """Return the channel's mean over each interval of log time, or NaN across a gap."""
        begin_integral, begin_gap_count = self._evaluate_integral(begin_s)
        end_integral, end_gap_count = self._evaluate_integral(end_s)
        means: Floats = (end_integral - begin_integral) / (end_s - begin_s)
        return np.where(end_gap_count == begin_gap_count, means, np.nan)

    def _evaluate_integral(self, query_time_s: Floats) -> tuple[Floats, Floats]:
        """Return the integral, and the count of earlier gaps, which is NaN where not logged."""
        # For ordered queries, `np.interp` takes constant time each, unlike `np.searchsorted`.
        polynomials = self._integral_polynomials
        position = np.interp(query_time_s, self.time_s, polynomials.sample_indices, -1, -1)
        index = np.fmax(position, -1).astype(np.intp)  # A NaN query selects the last row too.
        fraction: Floats = position - index
        integral: Floats = polynomials.quadratic[index] * fraction + polynomials.linear[index]
        return integral * fraction + polynomials.constant[index], polynomials.gap_counts[index]

    @cached_property
    def _integral_polynomials(self) -> _IntegralPolynomials:
        """Integrate the linear interpolant. If `is_derivative`, the interpolant is the integral."""
        steps_s: Floats = np.diff(self.time_s, append=self.time_s[-1])
        increments: Floats = np.diff(self.values, append=self.values[-1])
        if self.is_derivative:
            constant, linear, quadratic = self.values, increments, np.zeros(len(steps_s))
        else:
            linear, quadratic = steps_s * self.values, steps_s * increments / 2
            constant = np.append(0, (linear + quadratic).cumsum()[:-1])
        is_gap = steps_s > self.gap_s
        is_gap[-1] = True
        gap_counts = np.where(is_gap, np.nan, is_gap.cumsum())
        sample_indices = np.arange(len(steps_s), dtype=float)
        return _IntegralPolynomials(sample_indices, constant, linear, quadratic, gap_counts)


def load_channels(drive: Drive) -> list[Channel]:
    return build_channels({name: find_logged_signal(drive, name) for name in SIGNAL_NAMES})


def build_channels(signals: Mapping[str, Signal | None]) -> list[Channel]:
    """Return the channels that `signals` support. A channel of turns, if any, is the first."""
    speed, yaw_rate, steering, heading = map(_prepare_signal, map(signals.get, SIGNAL_NAMES))
    channels = []
    if yaw_rate:
        samples = (yaw_rate.time_s, yaw_rate.values, yaw_rate.gap_s)
        delay_s = math.hypot(0.001, _SAMPLE_DELAY_FRACTION / (yaw_rate.rate_hz or math.inf))
        channels.append(
            Channel(
                "yaw rate",
                *samples,
                _extract_yaw_rate,
                delay_s,
                standard_error_inflation=1.4,
                allows_sign_flip=True,
            )
        )
    elif steering:
        speed_mps = resample(speed, steering.time_s) if speed else np.full(len(steering), np.nan)
        has_speed = np.isfinite(speed_mps)
        logged_mps: Floats = speed_mps[has_speed]
        speed_mps[~has_speed] = (
            float(np.median(logged_mps)) if len(logged_mps) else _DEFAULT_SPEED_MPS
        )
        relative_speed: Floats = speed_mps / _CHARACTERISTIC_SPEED_MPS
        understeer_factor: Floats = 1 + relative_speed * relative_speed
        values: Floats = steering.values * speed_mps / understeer_factor
        lag_s = STEERING_LAG_S_PER_MPS * float(np.median(np.abs(speed_mps)))
        samples = (steering.time_s + lag_s, values, steering.gap_s)
        channels.append(
            Channel(
                "steering",
                *samples,
                _extract_yaw_rate,
                STEERING_LAG_SIGMA_S if has_speed.any() else _UNKNOWN_SPEED_LAG_SIGMA_S,
                standard_error_inflation=1.8,
                allows_sign_flip=True,
                has_varying_gain=not has_speed.any(),
            )
        )
    elif heading and (channel := build_course_channel(Course.from_signals(heading, speed))):
        channels.append(channel)
    if speed:
        abs_speed_mps, speed_bands_s = np.abs(speed.values), ((0.3, 1.5), (1.5, 9.0))
        log_speed_samples = (speed.time_s, np.log(abs_speed_mps + _LOG_SPEED_BIAS_MPS), speed.gap_s)
        channels.append(
            Channel(
                "speed",
                *log_speed_samples,
                _extract_log_speed,
                0.025,
                speed_bands_s,
                weight=0.7,
                speed=speed,
            )
        )
        # Near zero speed the derivative of log speed is unbounded, and the video cannot measure it.
        if (is_moving := abs_speed_mps > 2 * _LOG_SPEED_BIAS_MPS).sum() > 3:
            log_speed_samples = (
                speed.time_s[is_moving],
                np.log(abs_speed_mps[is_moving]),
                speed.gap_s,
            )
            channels.append(
                Channel(
                    "acceleration",
                    *log_speed_samples,
                    _extract_log_speed_rate,
                    0.025,
                    speed_bands_s,
                    weight=0.7,
                    is_derivative=True,
                )
            )
    return channels


def build_course_channel(course: Course, lever_arm_sigma_s: float = 0.0) -> Channel | None:
    """Return the yaw rate channel of `course`, or None if it never turns."""
    if not (yaw_rate := _prepare_signal(course.compute_yaw_rate())):
        return None
    return Channel(
        "yaw rate",
        yaw_rate.time_s,
        yaw_rate.values,
        yaw_rate.gap_s,
        _extract_yaw_rate,
        math.hypot(_COURSE_DELAY_SIGMA_S, lever_arm_sigma_s),
        allows_sign_flip=True,
        course=course,
    )


def _prepare_signal(signal: Signal | None) -> Signal | None:
    """Return `signal` without duplicate timestamps, or None if it is constant or too short."""
    if signal:
        signal = signal.select_rows(np.diff(signal.time_s, append=np.inf) > 0)
    return signal if signal and len(signal) > 3 and np.ptp(signal.values) else None


def _extract_yaw_rate(motion: VideoMotion) -> VideoSeries:
    return VideoSeries(motion.begin_s, motion.end_s, motion.yaw_rate_dps)


def _extract_log_speed(motion: VideoMotion) -> VideoSeries:
    return VideoSeries(
        motion.begin_s,
        motion.end_s,
        np.log(
            np.maximum(motion.speed_over_depth_per_s, 0) * _NOMINAL_DEPTH_M + _LOG_SPEED_BIAS_MPS
        ),
    )


def _extract_log_speed_rate(motion: VideoMotion) -> VideoSeries:
    middle_s = motion.middle_s
    rate = motion.log_speed_ratio[1:] / np.diff(middle_s)
    # A relative acceleration above 2.5 per second is a tracking error.
    return VideoSeries(middle_s[:-1], middle_s[1:], np.where(np.abs(rate) < 2.5, rate, np.nan))
