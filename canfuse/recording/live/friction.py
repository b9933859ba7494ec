"""Friction estimation while recording, for display only."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from canfuse.drive.decoding.vehicle import summarize_vehicle
from canfuse.errors import InputError
from canfuse.friction.estimator import find_estimator_path, load_estimator
from canfuse.friction.filter.measurements import (
    MIN_RATE_HZ,
    PERIOD_S,
    REQUIRED_SIGNALS,
    compute_step_times_s,
)
from canfuse.friction.tracking import OnlineEstimator
from canfuse.hints import Message
from canfuse.signals.series import Signal
from canfuse.signals.standard import ESTIMATED, FRICTION_SOURCES
from canfuse.vehicle.parameters import build_vehicle_parameters
from canfuse.vehicle.profile import VehicleProfile

_MAX_LAG_S = 3.0  # If the recorder falls further behind, the filter restarts.
_TIMEOUT_S = 1.0


class LiveFriction:
    def __init__(self, profile: VehicleProfile) -> None:
        self._profile = profile
        self._estimator: OnlineEstimator | None = None
        self._last_step_s = -math.inf
        self._latest: dict[str, float] = {}
        self.error_message = ""

    def update(self, signals: Mapping[str, Signal], now_s: float) -> dict[str, float]:
        """Advance over the recent standard `signals`, and return the estimates that exist now."""
        inputs = {
            name: replace(signal, gap_s=2 / MIN_RATE_HZ)
            for name in FRICTION_SOURCES
            if (signal := signals.get(name)) and signal.time_s[-1] > now_s - _TIMEOUT_S
        }
        if inputs.keys() >= set(REQUIRED_SIGNALS) and not self.error_message:
            try:
                self._advance_filter(inputs, now_s)
            except InputError as error:
                self.error_message = Message(t"Friction is not shown. {error}")
        return self._latest if now_s - self._last_step_s < _TIMEOUT_S else {}

    def _advance_filter(self, signals: Mapping[str, Signal], now_s: float) -> None:
        start_s = max(self._last_step_s, now_s - _MAX_LAG_S)
        time_s = compute_step_times_s(
            start_s, min(signal.time_s[-1] for signal in signals.values())
        )
        if not len(time_s):
            return
        if not self._estimator:
            parameters = build_vehicle_parameters(summarize_vehicle(self._profile))
            self._estimator = OnlineEstimator(
                parameters, load_estimator(find_estimator_path(parameters))
            )
        if time_s[0] > self._last_step_s + 1.5 * PERIOD_S:
            time_s = np.append(0.0, time_s)  # A step without samples marks the gap.
        estimates = self._estimator.update(signals, time_s).tolist()
        self._last_step_s = float(time_s[-1])
        named_estimates = zip(ESTIMATED, estimates, strict=True)
        self._latest = {name: value for name, value in named_estimates if math.isfinite(value)}
