"""A drive's sign check, run on the part of a recording that has arrived so far."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from canfuse.signals.series import Signal
from canfuse.vehicle.profile import SignalRule
from canfuse.vehicle.signs import REFERENCE_SIGNALS, SIGNED_SIGNALS, SignChecker, compute_bin_means
from canfuse.vehicle.standardize import SignalSource, derive_standard_signals

_MAX_BIN_COUNT = 7200  # One hour.


@dataclass
class LiveSignCheck(SignChecker):
    """Withholds a signal of unknown sign until the check has decided it."""

    _bin_means: dict[str, Signal] = field(default_factory=dict)
    _rules: dict[str, list[SignalRule]] = field(default_factory=dict)
    _is_inverted: dict[str, bool] = field(default_factory=dict)

    def correct_sign(self, signal: Signal, *, sign_known: bool) -> Signal:
        """Record `signal`, and return it with the decided sign, or empty if there is none yet."""
        name = signal.name
        if name not in (*SIGNED_SIGNALS, *REFERENCE_SIGNALS):
            return signal
        self._append_bins(signal)
        self._rules[name] = [SignalRule(signal=name, sign_known=sign_known)]
        if sign_known or name in REFERENCE_SIGNALS or self._is_inverted.get(name) is False:
            return signal
        if name in self._is_inverted:
            return replace(signal, values=0.0 - signal.values)
        return signal.select_rows(slice(0))

    def update_decisions(self) -> None:
        """Check the recorded bins. A decision stands until later evidence reverses it."""
        checker = SignChecker(self.steering_m, [])
        source = SignalSource("", self._bin_means, self._bin_means.__getitem__, self._rules)
        for signal in derive_standard_signals([source], [], checker):
            if signal.name not in checker.unchecked_names:
                self._is_inverted[signal.name] = signal.name in checker.inverted_names
        self.unchecked_names = [
            name for name in checker.unchecked_names if name not in self._is_inverted
        ]
        self.warnings = checker.warnings

    def _append_bins(self, signal: Signal) -> None:
        history = self._bin_means.get(signal.name) or signal.select_rows(slice(0))
        time_s, means = compute_bin_means(signal, history.time_s[-1] if history else -math.inf)
        if history and not len(time_s):
            return
        self._bin_means[signal.name] = replace(
            history,
            time_s=np.append(history.time_s, time_s)[-_MAX_BIN_COUNT:],
            values=np.append(history.values, means)[-_MAX_BIN_COUNT:],
        )
