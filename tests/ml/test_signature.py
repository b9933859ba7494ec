import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d

import canfuse
from canfuse.ml.training.signature import compute_signatures, match_signatures
from tests.support import get_shared_path, run_ffmpeg

TIME_S = np.arange(0, 240, 0.02)


def make_steering(seed):
    noise = np.random.default_rng(seed).normal(size=len(TIME_S))
    return canfuse.Signal("steering_deg", TIME_S, 300 * gaussian_filter1d(noise, 30))


def match_copy(original, is_trained, copy):
    signatures = compute_signatures([original], ["original"], original.time_s, is_trained)
    return match_signatures(signatures, [copy], ["copy"], copy.time_s)


@settings(max_examples=25)
@given(
    st.integers(0, 99),
    st.floats(0, 200),
    st.sampled_from([2, 5, 12.5, 30]),
    st.sampled_from([1, -1, np.pi / 180]),
)
def test_signature_matches_trained_range_of_resampled_excerpt(seed, start_s, rate_hz, gain):
    original, time_s = make_steering(seed), np.arange(start_s, start_s + 39, 1 / rate_hz)
    values = gain * canfuse.resample(original, time_s, rate_hz)
    is_seen = match_copy(
        original, TIME_S < 120, canfuse.Signal("steering_deg", time_s + 1e9, values)
    )
    assert is_seen[time_s < 122.5].all()
    assert not is_seen[time_s > 123.5].any()


@settings(max_examples=15)
@given(st.integers(0, 99))
def test_signature_rejects_another_lap(seed):
    original = make_steering(seed)
    values = np.interp(TIME_S + 0.5 * np.sin(TIME_S / 5), TIME_S, original.values)
    lap = canfuse.Signal("steering_deg", TIME_S, values + 0.1 * make_steering(seed + 1).values)
    assert not match_copy(original, TIME_S >= 0, lap).any()


def test_signature_matches_each_segment_of_spliced_log():
    original = make_steering(0)
    segments = (original.values[7000:10000], make_steering(1).values[:3000], original.values[:3000])
    time_s = TIME_S[:9000]
    is_seen = match_copy(
        original, TIME_S >= 0, canfuse.Signal("steering_deg", time_s, np.hstack(segments))
    )
    assert is_seen[np.abs(time_s - 90) > 32].all()
    assert not is_seen[np.abs(time_s - 90) < 26].any()


def test_signature_rejects_constant_signal_and_single_step():
    for values in (np.zeros(len(TIME_S)), 1.5 * (TIME_S > 100)):
        signal = canfuse.Signal("steering_deg", TIME_S, values)
        assert not match_copy(signal, TIME_S >= 0, signal).any()


def test_signature_rejects_later_laps_of_real_race_track():
    table = pl.read_csv(get_shared_path("drives/thunderhill/signals.csv"))
    signal = canfuse.Signal("steering_deg", *table["time_s", "steering_deg"].to_numpy().T)
    first_half = signal.slice_time(0, 320)
    is_seen = match_copy(first_half, first_half.time_s >= 0, signal)
    assert is_seen[signal.time_s < 320].all()
    assert not is_seen[signal.time_s > 324].any()


def assert_same_coverage(model, original, copy):
    expected, scores = canfuse.evaluate(model, original), canfuse.evaluate(model, copy)
    assert expected.frames_seen_in_training > 50
    assert scores.frames_seen_in_training == pytest.approx(expected.frames_seen_in_training, abs=3)
    assert scores.frames == pytest.approx(expected.frames, abs=3)


@pytest.fixture
def excerpt(drive):
    """The last 30 s, of which the model was trained on the first 9."""
    return canfuse.trim_drive(drive, start_s=drive.timeline.time_s[-300])


def test_evaluate_detects_reimported_mp4(model, excerpt, simulated, tmp_path):
    canfuse.export_drive(excerpt, tmp_path / "copy.mp4")
    copy = canfuse.import_files("copy", [simulated.log, tmp_path / "copy.mp4"]).drive
    assert_same_coverage(model, excerpt, canfuse.pin_clip(copy, excerpt.trim_range_s[0]))


def test_evaluate_detects_reimported_frame_directory(model, excerpt, tmp_path):
    signals = ["steering_deg", *model.metadata.network.inputs]
    canfuse.export_drive(excerpt, tmp_path / "frames", signals=signals)
    assert_same_coverage(model, excerpt, canfuse.import_files("copy", [tmp_path / "frames"]).drive)


def test_remuxed_clip_is_detected_and_excluded_from_test_set(model, excerpt, simulated, tmp_path):
    run_ffmpeg("-i", simulated.clips[-1], "-c", "copy", tmp_path / "copy.mkv")
    copy = canfuse.import_files("copy", [simulated.log, tmp_path / "copy.mkv"]).drive
    copy = canfuse.pin_clip(copy, excerpt.clips[-1].log_time_s[0])
    assert_same_coverage(model, excerpt, canfuse.trim_drive(copy, start_s=excerpt.trim_range_s[0]))
    drives = [
        canfuse.trim_drive(excerpt, reset=True),
        canfuse.trim_drive(copy, reset=True, end_s=copy.timeline.time_s[200]),
    ]
    with pytest.raises(canfuse.InputError, match=r"to score \(0\)"):
        canfuse.train(drives, "both", arch="can-only")
