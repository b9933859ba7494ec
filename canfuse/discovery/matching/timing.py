"""Features of fields that need no reference: which one leads, and which one vibrates."""

import numpy as np
from scipy.ndimage import convolve1d

from canfuse.arrays import Floats
from canfuse.discovery.candidates import STEP_S, Candidates
from canfuse.discovery.matching.regression import compute_correlation, shift_cells

_MIN_PEER_CORRELATION = 0.6
_SMOOTHING_WINDOW_S = 0.4


def list_leads_s(candidates: Candidates, index: int, peers: list[int]) -> list[float]:
    values = candidates.get_values(index)
    return [_estimate_lead_s(values, candidates.get_values(peer)) for peer in peers]


def _estimate_lead_s(first: Floats, second: Floats) -> float:
    """Return by how long `first` precedes `second`, or 0 if their changes are unrelated."""
    first, second = (values[5:] - values[:-5] for values in (first, second))
    correlations = [
        abs(compute_correlation(shift_cells(first, lag), second)) for lag in range(-5, 6)
    ]
    peak = int(np.argmax(correlations))
    if not 0 < peak < 10 or correlations[peak] < _MIN_PEER_CORRELATION:
        return 0.0
    before, at_peak, after = correlations[peak - 1 : peak + 2]
    return STEP_S * (peak - 5 + (after - before) / (2 * (2 * at_peak - before - after) + 1e-12))


def compute_reversal_rate_hz(candidates: Candidates, index: int) -> float:
    """Return how often the field changes direction. Vibration makes an inertial sensor do so."""
    field = candidates.fields[index]
    time_s, payloads = candidates.read_payloads(field)
    steps = np.sign(np.diff(field.extract_values(payloads)))
    return np.count_nonzero(np.diff(steps[steps != 0])) / float(np.ptp(time_s))


def compute_noise_ratio(candidates: Candidates, index: int) -> float:
    """Return the field's amplitude above about 3 Hz, where no driver steers, over its total."""
    field = candidates.fields[index]
    time_s, payloads = candidates.read_payloads(field)
    values = field.extract_values(payloads).astype(np.float64)
    period_s = max(float(np.median(np.diff(time_s))), 1e-3)
    radius = max(round(_SMOOTHING_WINDOW_S / period_s / 2), 2)
    # The Savitzky-Golay kernel of a local cubic fit.
    kernel: Floats = 3 * radius**2 + 3 * radius - 1 - 5.0 * np.arange(-radius, radius + 1) ** 2
    noise: Floats = values - convolve1d(values, kernel / kernel.sum(), mode="nearest")
    deviations: Floats = values - float(np.median(values))
    return float(np.abs(noise).mean() / (np.abs(deviations).mean() + 1e-9))
