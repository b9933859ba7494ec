import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canfuse.video.camera import Camera

SIZE_PX = (640, 360)
CAMERAS = st.builds(
    Camera,
    horizon=st.floats(0.25, 0.75),
    height_m=st.floats(0.5, 3),
    field_of_view_deg=st.floats(20, 150),
    yaw_deg=st.floats(-10, 10),
    distortion=st.floats(0, 0.4),
)


@given(CAMERAS, st.floats(4, 80), st.floats(-4, 4))
def test_unproject_points_inverts_project_points(camera, ahead_m, left_m):
    pixels = camera.project_points(np.array([ahead_m]), np.array([left_m]), *SIZE_PX)
    actual_m = np.ravel(camera.unproject_points(pixels, *SIZE_PX))
    assert actual_m == pytest.approx((ahead_m, left_m), abs=1e-6)


@given(CAMERAS)
def test_direction_of_travel_is_on_the_horizon_row(camera):
    column, row = camera.project_points(np.array(1e9), np.array(0), *SIZE_PX)
    assert row == pytest.approx(camera.horizon * 360, abs=0.01)
    assert (column - 320) * camera.yaw_deg >= 0
    assert np.isnan(camera.unproject_points(np.array([[column, row - 1]]), *SIZE_PX)).all()


@given(CAMERAS)
def test_image_edges_span_the_field_of_view(camera):
    left, right = camera.compute_rays(np.array([[0.0, 180], [640, 180]]), *SIZE_PX)
    cosine = left @ right / np.linalg.norm(left) / np.linalg.norm(right)
    assert np.degrees(np.arccos(cosine)) == pytest.approx(camera.field_of_view_deg)
