"""Candidates that a noisy reference cannot tell apart, so that the bus itself must decide."""

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

from benchmarks.discover_cars import create_frames
from canfuse.discovery.candidates import build_candidates
from canfuse.discovery.matching.regression import Reference
from canfuse.discovery.matching.selection import Match
from canfuse.discovery.matching.speed_copies import has_engine_speed, select_speed_match
from canfuse.discovery.matching.turning import match_steering_alone
from canfuse.logs.frames import MessageKey
from canfuse.progress import Progress
from tests.discovery.cars import pack_fields

TIME_S = np.arange(0, 90, 0.02)


def create_candidates(*raw_rows):
    """Return candidates with one field per row, in the message whose id is the row's index."""
    messages = {
        MessageKey("can0", can_id): create_frames(TIME_S, can_id, pack_fields("<", (raw, 0, 16)), 8)
        for can_id, raw in enumerate(raw_rows)
    }
    candidates = build_candidates(messages, Progress())
    assert [field.key.can_id for field in candidates.fields] == list(range(len(raw_rows)))
    return candidates


def create_speed_match(candidates, index, evidence=20.0):
    raw, zero = candidates.get_values(index), candidates.list_natural_zeros(index)[-1]
    return Match(candidates.fields[index], raw, 1 / 360, zero, "gps", 0.02, evidence, raw)


@pytest.mark.parametrize(("delay_s", "dead_band_mps"), [(0.4, 0), (0, 1)])
def test_a_copy_of_speed_with_a_delay_or_a_dead_band_is_never_selected(delay_s, dead_band_mps):
    original, copy = (np.maximum(1 + 2 * np.sin((TIME_S - s) / 2), 0) for s in (0, delay_s))
    candidates = create_candidates(360 * original, 360 * copy * (copy > dead_band_mps))
    matches = {0: create_speed_match(candidates, 0, 11), 1: create_speed_match(candidates, 1, 15)}
    assert select_speed_match(candidates, matches).field.key.can_id == 0
    assert select_speed_match(candidates, {1: matches[1]}) is None


@pytest.mark.parametrize(("top_gear_ratio", "expected"), [(75, [True, False]), (95, [False] * 2)])
def test_only_a_gear_change_tells_speed_from_engine_speed(top_gear_ratio, expected):
    speed_mps = 26 + 6 * np.sin(TIME_S / 6)
    gear_ratios = gaussian_filter1d(np.where(speed_mps > 26, top_gear_ratio, 95.0), 8)
    candidates = create_candidates(360 * speed_mps, 4 * gear_ratios * speed_mps)
    matches = [create_speed_match(candidates, index) for index in (0, 1)]
    assert [has_engine_speed(candidates, match) for match in matches] == expected


@pytest.mark.parametrize("has_angle", [True, False])
def test_a_dithering_angle_is_told_from_torque_and_yaw_rate_at_a_steady_speed(has_angle):
    rng, count = np.random.default_rng(0), len(TIME_S)
    angle = gaussian_filter1d(rng.normal(size=count), 50)
    angle /= angle.std()
    yaw_rate = np.interp(TIME_S - 0.1, TIME_S, angle)
    torque = np.tanh(angle) + 0.15 * np.sign(np.gradient(angle))
    rows = [100 * values + rng.normal(0, 5, count) for values in (yaw_rate, torque)]
    candidates = create_candidates(*rows, *[100 * angle + rng.normal(0, 0.6, count)] * has_angle)
    measured = 2 * np.interp(candidates.time_s, TIME_S, yaw_rate)
    reference = Reference("video", measured + rng.normal(0, 0.3, len(measured)), 0.05, 3)
    matches = match_steering_alone(candidates, reference, np.zeros(len(measured), bool))
    assert [match.field.key.can_id for match in matches.values()] == [2] * has_angle
