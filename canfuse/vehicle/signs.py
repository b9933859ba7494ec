"""The sign check: correlating kinematically related signals, so left and forward are positive."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from canfuse.arrays import Floats
from canfuse.hints import Message, Option
from canfuse.signals.series import Signal

_BIN_S = 0.5
_MIN_SPEED_MPS = 2.0
_MIN_BIN_COUNT = 16
_MIN_CORRELATION = 0.7
_MAX_GAIN_RATIO = 5.0  # Tyre slip and an unknown steering ratio explain less than this.
_TRACK_WIDTH_M = 1.55
# Below this standard deviation, a signal is mostly noise and drift.
_MIN_STD = {"yaw_rate_dps": 0.3, "accel_long_mps2": 0.15, "steering_rate_dps": 1.0}
_TURN_SIGNALS = ("steering_deg", "yaw_rate_dps", "accel_lat_mps2")

SIGNED_SIGNALS = (*_TURN_SIGNALS, "accel_long_mps2", "steering_rate_dps")
REFERENCE_SIGNALS = ("speed_mps", "heading_deg", "wheel_speed_rl_mps", "wheel_speed_rr_mps")


@dataclass(frozen=True)
class _BinnedSignal:
    """The means of a signal in bins of _BIN_S. Empty bins are omitted."""

    bins: Floats
    means: Floats

    @classmethod
    def from_signal(cls, signal: Signal) -> _BinnedSignal:
        values = signal.values.astype(np.float64)
        if signal.kind == "heading":
            values = np.unwrap(values, period=360)
        bins = np.floor(signal.time_s / _BIN_S)
        starts = np.flatnonzero(np.diff(bins, prepend=-np.inf))
        counts = np.diff(starts, append=len(bins))
        return cls(bins[starts], np.add.reduceat(values, starts) / counts)

    def interpolate_means(self, bins: Floats) -> Floats:
        """Return the means at `bins`; NaN in gaps longer than those of a 1 Hz signal."""
        next_indices = np.searchsorted(self.bins, bins)
        bin_gaps = np.diff(self.bins, prepend=-np.inf, append=np.inf)[next_indices]
        is_near = (bin_gaps <= 3) | (np.append(self.bins, np.inf)[next_indices] == bins)
        return np.where(is_near, np.interp(bins, self.bins, self.means), np.nan)


def compute_bin_means(signal: Signal, after_s: float) -> tuple[Floats, Floats]:
    """Return the centre times and means of the sign check's complete bins after `after_s`."""
    if signal.time_s[-1] < after_s + 1.5 * _BIN_S:  # The next bin is still incomplete.
        return np.empty(0), np.empty(0)
    binned = _BinnedSignal.from_signal(signal)
    centres_s = (binned.bins[:-1] + 0.5) * _BIN_S
    return centres_s[centres_s > after_s], binned.means[:-1][centres_s > after_s]


@dataclass
class SignChecker:
    """A stateful sign check. Pass REFERENCE_SIGNALS, then known signs, then unknown signs."""

    steering_m: float  # Wheelbase times steering ratio.
    warnings: list[str]
    unchecked_names: list[str] = field(default_factory=list)
    inverted_names: set[str] = field(default_factory=set)
    _references: dict[str, _BinnedSignal] = field(default_factory=dict)

    def correct_sign(self, signal: Signal, *, sign_known: bool) -> Signal:
        """Return `signal`, negated if its sign is unknown and it opposes a reference."""
        name = signal.name
        if name not in (*SIGNED_SIGNALS, *REFERENCE_SIGNALS):
            return signal
        binned = _BinnedSignal.from_signal(signal)
        reference_name, gain = (
            next(self._estimate_gains(name, binned), ("", 0.0))
            if name in SIGNED_SIGNALS
            else ("", 1.0)
        )
        if not sign_known and not gain:
            self.unchecked_names += [name] * (name not in self.unchecked_names)
            return signal
        if gain < 0 and not sign_known:
            self.inverted_names.add(name)
            signal = replace(signal, values=0.0 - signal.values)
            binned = _BinnedSignal(binned.bins, -binned.means)
        elif gain < 0:
            option = Option("map", f"{name}=-{name}")
            self.warnings.append(
                Message(
                    t"{name} is anticorrelated with {reference_name}, so one of them has the "
                    t"wrong sign. Left and forward are positive: {option} negates {name}."
                )
            )
        if gain and not sign_known and not 1 / _MAX_GAIN_RATIO < abs(gain) < _MAX_GAIN_RATIO:
            self.warnings.append(
                f"{name} is {abs(gain):.2g} times what {reference_name} implies. Check its unit."
            )
        self._references.setdefault(name, binned)
        return signal

    def _estimate_gains(self, name: str, binned: _BinnedSignal) -> Iterator[tuple[str, float]]:
        """Yield each strongly correlated reference, and the least-squares gain relative to it."""
        bins, observed, quantity = binned.bins, binned.means, name
        if name in _TURN_SIGNALS:
            observed, quantity = self._to_yaw_rate_dps(name, observed, bins), "yaw_rate_dps"
        for reference_name, expected in self._compute_expected_values(name, bins):
            is_finite = np.isfinite(observed) & np.isfinite(expected)
            if is_finite.sum() < _MIN_BIN_COUNT or np.std(expected[is_finite]) < _MIN_STD[quantity]:
                continue
            matrix = np.cov(expected[is_finite], observed[is_finite])
            (expected_variance, covariance), (_, observed_variance) = matrix
            std_product = np.sqrt(expected_variance * observed_variance)
            if abs(covariance) > _MIN_CORRELATION * std_product > 0:
                yield reference_name, float(covariance / expected_variance)

    def _compute_expected_values(self, name: str, bins: Floats) -> Iterator[tuple[str, Floats]]:
        """Yield each reference's name, and the values that it implies for signal `name`."""
        if name == "accel_long_mps2":
            yield "speed_mps", self._differentiate_reference("speed_mps", bins)
        elif name == "steering_rate_dps":
            yield "steering_deg", self._differentiate_reference("steering_deg", bins)
        else:
            for reference_name in _TURN_SIGNALS:
                if reference_name != name:
                    values = self._sample_reference(reference_name, bins)
                    yield reference_name, self._to_yaw_rate_dps(reference_name, values, bins)
            # Heading is clockwise.
            yield "heading_deg", -self._differentiate_reference("heading_deg", bins)
            right_mps = self._sample_reference("wheel_speed_rr_mps", bins)
            difference_mps = right_mps - self._sample_reference("wheel_speed_rl_mps", bins)
            yield "the wheel speeds", np.degrees(difference_mps / _TRACK_WIDTH_M)

    def _to_yaw_rate_dps(self, name: str, values: Floats, bins: Floats) -> Floats:
        speed_mps = self._sample_reference("speed_mps", bins)
        speed_mps[~(speed_mps > _MIN_SPEED_MPS)] = np.nan
        if name == "steering_deg":
            return values * speed_mps / self.steering_m
        return np.degrees(values / speed_mps) if name == "accel_lat_mps2" else values

    def _sample_reference(self, name: str, bins: Floats) -> Floats:
        return (
            self._references[name].interpolate_means(bins)
            if name in self._references
            else np.full(len(bins), np.nan)
        )

    def _differentiate_reference(self, name: str, bins: Floats) -> Floats:
        return (self._sample_reference(name, bins + 1) - self._sample_reference(name, bins - 1)) / (
            2 * _BIN_S
        )
