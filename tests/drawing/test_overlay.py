from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canfuse.drawing.gauges import GAUGE_SIGNALS, GaugeValues, MiniMap
from canfuse.drawing.mosaic import build_mosaic
from canfuse.drawing.overlay import (
    OverlayGeometry,
    OverlayValues,
    draw_overlay,
    project_path_edges_px,
)
from canfuse.drawing.style import GAUGE_TITLES, ViewStyle
from canfuse.vehicle.kinematics import SteeringModel
from canfuse.video.camera import Camera

GEOMETRY = OverlayGeometry(Camera(), SteeringModel(2.7, 15))


@given(st.floats(5, 500), st.floats(0, 40))
def test_projected_path_follows_the_steering_sign_below_the_horizon(steering_deg, speed_mps):
    left, right = (
        project_path_edges_px(sign * steering_deg, speed_mps, GEOMETRY, 640, 360)
        for sign in (1, -1)
    )
    assert left[:, -1, 0].mean() < 320 < right[:, -1, 0].mean()
    assert (left[..., 1] > 180).all()


ALL_GAUGES = ViewStyle(list(GAUGE_TITLES))
SIGNAL_NAMES = [name for names in GAUGE_SIGNALS.values() for name in names]
MINI_MAP = MiniMap([np.array([-1, 0.5j, 1])], 0.5j, is_estimated=False)


def draw_gauges(values, gauges=GAUGE_TITLES, speed_unit="km/h"):
    image = np.full((360, 640, 3), 99, np.uint8)
    draw_overlay(image, OverlayValues(values), GEOMETRY, ViewStyle(gauges, speed_unit))
    return image


@given(st.floats(), st.floats(width=32), st.integers(2, 700), st.integers(2, 400))
def test_draw_overlay_accepts_any_value_and_size(steering_deg, value, width, height):
    image = np.full((height, width, 3), 99, np.uint8)
    signals = dict.fromkeys(SIGNAL_NAMES, value) | {"steering_deg": steering_deg}
    values = OverlayValues(GaugeValues(signals, mini_map=MINI_MAP), {"<b>é": -steering_deg})
    draw_overlay(image, values, GEOMETRY, ALL_GAUGES)
    assert min(width, height) < 20 or (image != 99).any()


@pytest.mark.parametrize("gauge", GAUGE_SIGNALS)
def test_gauge_needs_selection_and_a_signal_and_marks_an_estimate(gauge):
    names = GAUGE_SIGNALS[gauge]
    values = GaugeValues(dict.fromkeys(names, 0.0))
    image = draw_gauges(values, [gauge])
    assert (draw_gauges(values, []) == 99).all()
    assert (draw_gauges(GaugeValues(), [gauge]) == 99).all()
    for changed in (
        replace(values, estimated_signals=names[:1]),
        GaugeValues(dict.fromkeys(names, 30.0)),
        GaugeValues(dict.fromkeys(names, np.nan)),
    ):
        assert (draw_gauges(changed, [gauge]) != image).any()


def test_speed_is_converted_to_the_unit():
    def draw_digits(speed_mps, speed_unit):
        values = GaugeValues({"speed_mps": speed_mps})
        return draw_gauges(values, ["speed"], speed_unit)[304:326, 26:62]

    assert (draw_digits(50 / 3.6, "km/h") == draw_digits(50 * 0.44704, "mph")).all()
    assert (draw_digits(50 / 3.6, "km/h") != draw_digits(50 / 3.6, "mph")).any()


@given(
    st.integers(1, 9), st.sampled_from(["pip", "grid"]), st.integers(8, 2000), st.integers(8, 900)
)
def test_camera_tiles_lie_within_an_even_sized_mosaic(count, layout, width, height):
    mosaic = build_mosaic((1280, 960), (width, height), count, layout)
    assert (mosaic.width % 2, mosaic.height % 2, len(mosaic.tiles)) == (0, 0, count)
    assert mosaic.width <= width
    assert mosaic.height <= height
    for tile in mosaic.tiles:
        assert 0 <= tile.left < tile.left + tile.width <= mosaic.width
        assert 0 <= tile.top < tile.top + tile.height <= mosaic.height
