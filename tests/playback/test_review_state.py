"""The playback clock and the review state, without Qt."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import canfuse
from canfuse.playback.clock import PlaybackClock
from canfuse.playback.history import ManifestEditRecorder
from canfuse.playback.renderer import Playback


@pytest.fixture(scope="module")
def playback(aligned):
    return Playback(aligned)


@given(st.lists(st.tuples(st.sampled_from(["start_s", "end_s"]), st.floats(0, 1)), max_size=5))
def test_the_selected_range_is_never_empty_and_playback_stops_at_its_end(playback, edits):
    clock = PlaybackClock(playback)
    for name, fraction in edits:
        clock.select_range(**{name: float(np.interp(fraction, (0, 1), clock.span_s))})
    start_s, end_s = clock.range_s
    assert clock.span_s[0] <= start_s < end_s <= clock.span_s[1] + 1e-6
    clock.set_playing(True)
    clock.advance_time(1000)
    assert not clock.is_playing
    assert clock.time_s == min(end_s, playback.frames.time_s[-1])


@given(st.floats(0, 1), st.sampled_from(["speed_mps", "steering_deg"]))
def test_the_displayed_value_is_the_overlays(playback, fraction, name):
    time_s = float(np.interp(fraction, (0, 1), playback.frames.time_s[[0, -1]]))
    expected = playback.get_overlay_values(playback.find_frame_index(time_s)).gauges.signals[name]
    value = playback.get_displayed_value(playback.drive.signal(name), time_s)
    assert value == pytest.approx(expected, nan_ok=True)


def test_model_curve_is_read_at_the_displayed_frame(playback):
    time_s = playback.frames.time_s
    curve = canfuse.Signal("0: steer", time_s, np.arange(len(time_s), dtype=float))
    assert playback.get_displayed_value(curve, time_s[7] + 0.03) == 7


def test_undo_does_not_overwrite_a_later_change_by_another_command(drive):
    edits = []
    with ManifestEditRecorder(drive.directory, edits.append).record_edit():
        canfuse.nudge_clips(drive, 1)
    expected = canfuse.nudge_clips(drive, 2).manifest
    with pytest.raises(canfuse.InputError, match="Another command"):
        edits[0].invert_edit()
    assert canfuse.open_drive(drive).manifest == expected


def test_models_with_the_same_name_are_both_drawn(aligned, model):
    with Playback(aligned, [model, model]) as playback:
        assert list(playback.get_overlay_values(0).predicted_deg) == ["steer", "steer (2)"]


def test_batched_predictions_equal_those_of_playback(aligned, model):
    indices = [0, 1, 1, 2, *range(430, 470)]  # With a repeat, a jump and a clip boundary.
    with Playback(aligned, [model]) as batched, Playback(aligned, [model]) as playback:
        assert len(list(batched.iter_compositions(indices))) == len(indices)
        for index in indices:
            playback.render(index, 320, 180)
        expected = playback.predictors[0].values
        assert np.isfinite(expected).sum() == len(set(indices)) - 1
        assert batched.predictors[0].values == pytest.approx(expected, abs=0.01, nan_ok=True)
