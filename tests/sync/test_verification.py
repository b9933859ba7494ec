"""Timing faults injected into synthetic motion, which needs no video decoding."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d
from scipy.signal import lfilter

from canfuse.drive.manifest import ClipEntry
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.odometry.motion import MeasuredClip, VideoMotion
from canfuse.progress import Progress
from canfuse.signals.series import Signal
from canfuse.sync.channels import build_channels
from canfuse.sync.fitting.refine import OffsetFit
from canfuse.sync.pipeline import align_clips
from canfuse.sync.search import acceptance
from canfuse.sync.search.correlation import OffsetCorrelator, OffsetScores
from canfuse.sync.verification.residual import SHIFTS_S
from canfuse.sync.verification.warp import compare_random_walks
from canfuse.vehicle.kinematics import STEERING_LAG_S_PER_MPS
from canfuse.video.index import VideoIndex

PERIOD_S = 0.1
LOG_TIME_S = np.arange(0, 800, 0.02)
NOISE = gaussian_filter1d(np.random.default_rng(0).normal(size=(2, len(LOG_TIME_S))), 12)
YAW_RATE_DPS = 15 * NOISE[0] + 150 * gaussian_filter1d(NOISE[1], 70)


def make_clip(true_time_s, name="a.mp4", yaw_rate_dps=YAW_RATE_DPS, speed_sigma=0.01):
    """Return a clip with evenly spaced timestamps, whose frames were exposed at `true_time_s`."""
    rng = np.random.default_rng(1)
    frame_count = len(true_time_s)
    index = VideoIndex(np.arange(frame_count), np.array([0]), PERIOD_S, 320, 180, PERIOD_S)
    heading_deg = np.interp(true_time_s, LOG_TIME_S + 0.01, 0.02 * yaw_rate_dps.cumsum())
    speed = np.diff(true_time_s) / PERIOD_S
    motion = VideoMotion(
        index.time_s[:-1],
        index.time_s[1:],
        np.diff(heading_deg) / PERIOD_S + rng.normal(0, 0.2, frame_count - 1),
        20 * speed,
        0.5 * speed,
        np.diff(np.log(speed), prepend=np.nan) + np.diff(rng.normal(0, speed_sigma, frame_count)),
    )
    return MeasuredClip(ClipEntry(file=name, fingerprint=name), index, motion)


def make_frame_times_s(duration_s, *, cut_time_s=0.0, lost_s=0.0, start_s=20.0):
    time_s = PERIOD_S * np.arange(round(duration_s / PERIOD_S))
    return start_s + time_s + lost_s * (time_s >= cut_time_s)


def run_alignment(*clips, log_time_s=LOG_TIME_S, yaw_rate_dps=YAW_RATE_DPS):
    channels = build_channels({"yaw_rate_dps": Signal("yaw_rate_dps", log_time_s, yaw_rate_dps)})
    return list(align_clips(clips, channels, Progress()).values())


def assert_covered(clip, mapping, true_time_s, min_aligned_fraction):
    is_aligned = mapping.is_verified(clip.index.time_s)
    errors_s = np.abs(mapping.to_log_time_s(clip.index.time_s) - true_time_s)
    assert errors_s[is_aligned].max() <= mapping.uncertainty_s
    assert is_aligned.mean() >= min_aligned_fraction


def test_matching_log_aligns_every_frame():
    true_time_s = make_frame_times_s(80)
    (alignment,) = run_alignment(clip := make_clip(true_time_s))
    assert_covered(clip, alignment.mapping, true_time_s, 1)
    assert alignment.mapping.uncertainty_s < 0.015


@settings(max_examples=8)
@given(cut_time_s=st.floats(0.5, 79), frame_count=st.sampled_from((1, 2, 3, 8, 30, 100)))
def test_lost_frames_are_found_or_not_aligned(cut_time_s, frame_count):
    true_time_s = make_frame_times_s(80, cut_time_s=cut_time_s, lost_s=frame_count * PERIOD_S)
    (alignment,) = run_alignment(clip := make_clip(true_time_s))
    assert_covered(clip, alignment.mapping, true_time_s, 0.8)


@pytest.mark.parametrize("frame_count", [1, 2])
@pytest.mark.parametrize(
    ("speed_sigma", "flow_factor"),
    [(0.01, 1), (0.01, 0.05), (0.6, 1)],
    ids=["near", "far", "noisy"],
)
def test_frames_lost_on_a_straight_road_are_covered(frame_count, speed_sigma, flow_factor):
    yaw_rate_dps = YAW_RATE_DPS * (LOG_TIME_S < 85)
    true_time_s = make_frame_times_s(80, cut_time_s=68, lost_s=frame_count * PERIOD_S)
    clip = make_clip(true_time_s, yaw_rate_dps=yaw_rate_dps, speed_sigma=speed_sigma)
    flow_px_per_s = np.full(len(true_time_s) - 1, 20.0 * flow_factor)
    clip = replace(clip, motion=replace(clip.motion, low_quantile_flow_px_per_s=flow_px_per_s))
    (alignment,) = run_alignment(clip, yaw_rate_dps=yaw_rate_dps)
    assert_covered(clip, alignment.mapping, true_time_s, 0.8)


def test_straight_road_without_a_loss_keeps_its_precision():
    yaw_rate_dps = YAW_RATE_DPS * (LOG_TIME_S < 85)
    clip = make_clip(make_frame_times_s(80), yaw_rate_dps=yaw_rate_dps)
    (alignment,) = run_alignment(clip, yaw_rate_dps=yaw_rate_dps)
    assert (alignment.mapping.unverified_s, alignment.mapping.uncertainty_s < 0.02) == ((), True)


@pytest.mark.parametrize(("informative_s", "min_s", "max_s"), [(6, 0.2, 1), (60, 0, 0)])
def test_warp_bound_covers_the_steps_without_evidence(informative_s, min_s, max_s):
    time_s = make_frame_times_s(60, start_s=0)
    ratios = np.append(0.2 - 0.5 * (SHIFTS_S / 0.2) ** 2, 0) * (time_s < informative_s)[:, None]
    evidence = compare_random_walks(time_s, ratios, np.ones(len(time_s), bool))
    assert evidence.log_bayes_factor < -1
    assert min_s <= evidence.compute_bound_s(evidence.log_bayes_factor) <= max_s


def test_lost_time_is_found_in_a_twelve_minute_clip():
    cut_time_s, lost_s = 437.0, 2.0
    true_time_s = make_frame_times_s(720, cut_time_s=cut_time_s, lost_s=lost_s)
    (alignment,) = run_alignment(clip := make_clip(true_time_s))
    assert_covered(clip, alignment.mapping, true_time_s, 0.99)
    np.testing.assert_allclose(alignment.mapping.jumps, [(cut_time_s, lost_s)], atol=0.11)


@settings(max_examples=5)
@given(period_s=st.floats(20, 160), phase=st.floats(0, 6.3), amplitude_s=st.floats(0.4, 1))
def test_time_warped_log_is_undecided(period_s, phase, amplitude_s):
    warp_s = amplitude_s * np.sin(2 * np.pi * LOG_TIME_S / period_s + phase)
    (alignment,) = run_alignment(make_clip(make_frame_times_s(80)), log_time_s=LOG_TIME_S + warp_s)
    assert alignment.mapping is None


def test_contiguous_clip_is_rejected_with_its_warped_neighbour():
    warp_s = 0.5 * np.sin(np.maximum(LOG_TIME_S - 80, 0) / 8)
    clips = [
        make_clip(make_frame_times_s(60, start_s=start_s), f"{start_s}.mp4") for start_s in (20, 80)
    ]
    alignments = run_alignment(*clips, log_time_s=LOG_TIME_S + warp_s)
    assert [alignment.mapping for alignment in alignments] == [None, None]


def test_negative_dropped_time_is_rejected():
    clip = make_clip(make_frame_times_s(80))
    log_time_s = LOG_TIME_S - np.clip(LOG_TIME_S - 60, 0, 2) * 0.9
    (alignment,) = run_alignment(clip, log_time_s=log_time_s)
    assert "shorter than the video" in alignment.reason


@pytest.mark.parametrize(("drift", "is_aligned"), [(1e-3, True), (-1e-3, True), (3e-3, False)])
def test_only_plausible_drift_is_accepted(drift, is_aligned):
    (alignment,) = run_alignment(
        make_clip(make_frame_times_s(100)), log_time_s=LOG_TIME_S * (1 + drift)
    )
    assert (alignment.mapping is not None) == is_aligned


@pytest.mark.parametrize("time_constant_s", [0.1, 0.2, 0.4])
def test_stabilisation_delay_is_within_the_uncertainty(time_constant_s):
    decay = time_constant_s / (time_constant_s + 0.02)
    true_time_s = make_frame_times_s(80)
    clip = make_clip(true_time_s, yaw_rate_dps=lfilter([1 - decay], [1, -decay], YAW_RATE_DPS))
    (alignment,) = run_alignment(clip)
    assert_covered(clip, alignment.mapping, true_time_s, 0.9)


@pytest.mark.parametrize("frame_count", [2, 3, 30])
def test_clip_without_tracks_beside_an_aligned_one_is_undecided(frame_count):
    untracked_clip = make_clip(make_frame_times_s(frame_count * PERIOD_S, start_s=80), "b.mp4")
    untracked_clip = replace(
        untracked_clip, motion=untracked_clip.motion.mask_intervals([(0, np.inf)])
    )
    first_alignment, second_alignment = run_alignment(
        make_clip(make_frame_times_s(60)), untracked_clip
    )
    assert first_alignment.mapping
    assert second_alignment.mapping is None


def test_motorway_steering_lag_is_covered_without_a_speed():
    true_time_s = make_frame_times_s(80)
    steering = Signal("steering_deg", LOG_TIME_S - STEERING_LAG_S_PER_MPS * 35, YAW_RATE_DPS)
    clip, channels = make_clip(true_time_s), build_channels({"steering_deg": steering})
    (alignment,) = align_clips([clip], channels, Progress()).values()
    assert_covered(clip, alignment.mapping, true_time_s, 1)


def test_unverified_intervals_exclude_their_end():
    mapping = ClockMapping(start_s=0, unverified_s=((1.0, 2.0),))
    assert mapping.is_verified(np.array([0.9, 1, 1.9, 2])).tolist() == [True, False, False, True]


@pytest.mark.parametrize("time_constant_s", [0.06, 0.08])
def test_zero_phase_smoothing_does_not_widen_the_uncertainty(time_constant_s):
    frequency_hz = np.fft.rfftfreq(len(LOG_TIME_S), 0.02)
    gain = 1 / np.hypot(1, 2 * np.pi * frequency_hz * time_constant_s)
    smoothed_dps = np.fft.irfft(gain * np.fft.rfft(YAW_RATE_DPS))
    (alignment,) = run_alignment(make_clip(make_frame_times_s(80), yaw_rate_dps=smoothed_dps))
    assert alignment.mapping.uncertainty_s < 0.02


@pytest.mark.parametrize(
    ("signal_name", "sigma_s", "is_accepted"),
    [("yaw_rate_dps", 0.04, False), ("steering_deg", 0.04, True), ("steering_deg", 0.06, False)],
)
def test_moderate_peak_needs_a_fit_as_precise_as_its_channel_allows(
    signal_name, sigma_s, is_accepted, monkeypatch
):
    fit = OffsetFit(0, 5, 0, np.diag((sigma_s**2, 1)), 0)
    monkeypatch.setattr(acceptance, "refine_offset", lambda *_: fit)
    channels = build_channels({signal_name: Signal(signal_name, LOG_TIME_S, YAW_RATE_DPS)})
    offsets_s = np.arange(100) / 10
    scores = OffsetScores(offsets_s, 28.0 * (offsets_s == 5), np.full(100, 40))
    peak = acceptance.select_unanchored_peak(OffsetCorrelator(channels), None, scores)
    assert (peak is not None) == is_accepted
