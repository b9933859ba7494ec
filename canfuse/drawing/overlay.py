"""The overlay of paths and gauges, for the player and for videos."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import cv2
import numpy as np

from canfuse.arrays import Floats, Image, Numbers
from canfuse.drawing.canvas import GREEN, SHIFT, WHITE, Canvas, Colour, to_fixed_point
from canfuse.drawing.gauges import MARGIN, GaugeValues, draw_gauges, format_angle
from canfuse.drawing.guides import draw_guides
from canfuse.drawing.style import DEFAULT_STYLE, ViewStyle
from canfuse.scene.poses import CAMERA_AHEAD_M, Poses
from canfuse.signals.standard import FRICTION
from canfuse.vehicle.kinematics import SteeringModel
from canfuse.video.camera import Camera

type LegendLine = tuple[str, str, Colour]  # A formatted value, and the name beside it.
type _Steering = tuple[str, float, Colour]  # A name, and an angle in degrees.

GROUND_TRUTH_COLOUR = GREEN
MODEL_COLOURS: tuple[Colour, ...] = (
    (255, 150, 40),
    (90, 180, 255),
    (235, 110, 220),
    (250, 230, 80),
)
_WARNING_COLOUR: Colour = (255, 110, 100)
_SLIPPERY_FRICTION = 0.5
_HALF_CAR_WIDTH_M = 0.85
_LOOK_AHEAD_S = 2.0
_MAX_NAME_LENGTH = 22


@dataclass(frozen=True)
class OverlayGeometry:
    camera: Camera
    steering: SteeringModel
    shows_guides: bool = False  # Draws the horizon and a lane of known size, to check `camera`.


@dataclass(frozen=True)
class PredictedTrajectory:
    """Arrays are (samples, points), from the car's centre. Rows after the first are GAN samples."""

    name: str
    colour: Colour
    position_m: Numbers  # The real part is ahead, and the imaginary part to the left.
    heading_rad: Floats


@dataclass(frozen=True)
class OverlayValues:
    """The values that the overlay shows for one frame. NaN is drawn as unknown."""

    gauges: GaugeValues = field(default_factory=GaugeValues)
    predicted_deg: Mapping[str, float] = field(default_factory=dict)  # By model.
    trajectories: Sequence[PredictedTrajectory] = ()
    driven_path: Poses | None = None  # From the car's centre. None: extrapolate the steering.
    readouts: Sequence[LegendLine] = ()  # Of the models whose target is not the steering angle.


def get_model_colour(model_index: int) -> Colour:
    return MODEL_COLOURS[model_index % len(MODEL_COLOURS)]


def draw_overlay(
    image: Image, values: OverlayValues, geometry: OverlayGeometry, style: ViewStyle = DEFAULT_STYLE
) -> None:
    """Draw `values` on the RGB `image` in place."""
    draw_paths(image, values, geometry, style)
    draw_instruments(image, values, style)


def draw_paths(
    image: Image, values: OverlayValues, geometry: OverlayGeometry, style: ViewStyle
) -> None:
    """Draw what is projected onto the road. `image` is the forward camera's frame."""
    height, width = image.shape[:2]
    scale, has_models = Canvas(image).scale, bool(values.predicted_deg)
    shows_driver = "path" in style.gauges
    if geometry.shows_guides:
        draw_guides(image, geometry.camera, scale)
    if (driven_path := values.driven_path) and shows_driver:
        edges = _project_edges_px(driven_path, _HALF_CAR_WIDTH_M, geometry.camera, width, height)
        outline_scale = 0 if has_models else 0.55 * scale
        _draw_path(image, edges, GROUND_TRUTH_COLOUR, outline_scale, is_filled=True)
    # The driver's constant-steering path is the reference for those of the steering models.
    if has_models or not (driven_path or values.trajectories):
        speed_mps = values.gauges.get_value("speed_mps")
        for index, (_, angle_deg, colour) in enumerate(_list_steering(values)):
            if math.isfinite(angle_deg) and (index or shows_driver):
                edges = project_path_edges_px(angle_deg, speed_mps, geometry, width, height)
                is_filled = not (index or driven_path)
                _draw_path(
                    image, edges, colour, scale * (1 if index else 0.55), is_filled=is_filled
                )
    for trajectory in values.trajectories:
        _draw_trajectory(image, trajectory, geometry.camera, scale)


def draw_instruments(image: Image, values: OverlayValues, style: ViewStyle) -> None:
    """Draw the gauges and the models' legend. `image` may hold several cameras."""
    canvas, steering = Canvas(image), _list_steering(values)
    predicted_deg = [(angle_deg, colour) for _, angle_deg, colour in steering[1:]]
    gauge_height = draw_gauges(canvas, values.gauges, style, predicted_deg)
    if values.predicted_deg or values.trajectories or values.readouts:
        _draw_legend(canvas, values, steering if values.predicted_deg else [])
    friction = [values.gauges.get_value(name) for name in FRICTION]
    if style.gauges and any(map(math.isfinite, friction)):
        _draw_friction(canvas, friction, gauge_height)


def _list_steering(values: OverlayValues) -> list[_Steering]:
    """Return the driver's angle, then each model's."""
    name = "estimated" if values.gauges.is_estimated("steering") else "driver"
    return [
        (name, values.gauges.get_value("steering_deg"), GROUND_TRUTH_COLOUR),
        *(
            (*item, get_model_colour(rank))
            for rank, item in enumerate(values.predicted_deg.items())
        ),
    ]


def draw_heatmap(image: Image, heatmap: Floats) -> None:
    """Blend the colour-mapped `heatmap`, of any size, into the RGB `image` in place."""
    smoothed = cv2.GaussianBlur(heatmap.astype(np.float32), (0, 0), 1.5)
    intensity = cv2.convertScaleAbs(
        smoothed, alpha=255 / (float(np.quantile(smoothed, 0.995)) + 1e-12)
    )
    coloured = cv2.applyColorMap(intensity, cv2.COLORMAP_INFERNO)[..., ::-1]
    cv2.addWeighted(image, 0.55, cv2.resize(coloured, image.shape[1::-1]), 0.8, 0, image)


def project_path_edges_px(
    steering_deg: float, speed_mps: float, geometry: OverlayGeometry, width: int, height: int
) -> Floats:
    """Return the pixels of both sides of the constant-steering path, shaped (2, points, 2)."""
    speed_mps = abs(speed_mps) if math.isfinite(speed_mps) else 10.0
    curvature = float(geometry.steering.compute_curvature(steering_deg, speed_mps))
    length_m = min(max(_LOOK_AHEAD_S * speed_mps, 14), 45, 1.3 / (abs(curvature) + 1e-9))
    arc_length_m = np.geomspace(1.5, max(length_m, 3), 28)
    heading_rad = curvature * arc_length_m
    ahead_m = arc_length_m * np.sinc(heading_rad / np.pi)
    left_m = arc_length_m * heading_rad / 2 * np.sinc(heading_rad / (2 * np.pi)) ** 2
    side_m = np.array([[_HALF_CAR_WIDTH_M], [-_HALF_CAR_WIDTH_M]])
    sin: Floats = np.sin(heading_rad)
    edge_ahead_m: Floats = ahead_m - side_m * sin
    ahead_m = np.maximum(edge_ahead_m, 0.5)
    return geometry.camera.project_points(
        ahead_m, left_m + side_m * np.cos(heading_rad), width, height
    )


def _draw_trajectory(
    image: Image, trajectory: PredictedTrajectory, camera: Camera, scale: float
) -> None:
    height, width = image.shape[:2]
    for index, (centre_m, heading_rad) in enumerate(
        zip(trajectory.position_m, trajectory.heading_rad, strict=True)
    ):
        poses, half_width_m = Poses(centre_m, heading_rad), _HALF_CAR_WIDTH_M * (index == 0)
        edges_px = _project_edges_px(poses, half_width_m, camera, width, height)
        line_scale = scale * (0.4 if index else 0.8)
        _draw_path(image, edges_px, trajectory.colour, line_scale, is_filled=not index)


def _project_edges_px(
    path: Poses, half_width_m: float, camera: Camera, width: int, height: int
) -> Floats:
    """Return the pixels of both sides of `path` ahead of the camera, shaped (2, points, 2)."""
    lateral_offset_m = np.array([[1j], [-1j]]) * np.exp(1j * path.heading_rad) * half_width_m
    edges_m = path.position_m + lateral_offset_m - CAMERA_AHEAD_M
    edges_m = edges_m[:, (edges_m.real > 1).all(axis=0)]
    return camera.project_points(edges_m.real, edges_m.imag, width, height)


def _draw_path(
    image: Image, edges_px: Floats, colour: Colour, scale: float, *, is_filled: bool
) -> None:
    """Draw the outline `scale` times its nominal width, or none for 0."""
    if edges_px.shape[1] < 2:
        return
    left, right = to_fixed_point(edges_px)
    if is_filled:
        outline = np.concatenate((left, right[::-1]))
        low, high = (np.maximum(end >> SHIFT, 0) for end in (outline.min(0), outline.max(0)))
        rows, columns = slice(low[1], high[1] + 1), slice(low[0], high[0] + 1)
        region: Image = image[rows, columns]
        if region.size:
            layer = region.copy()
            cv2.fillPoly(layer, [outline - (low << SHIFT)], colour, shift=SHIFT)
            cv2.addWeighted(layer, 0.28, region, 0.72, 0, region)
    if scale:
        thickness = max(round(2.2 * scale), 1)
        cv2.polylines(image, [left, right], False, colour, thickness, cv2.LINE_AA, SHIFT)


def _draw_legend(canvas: Canvas, values: OverlayValues, steering: Sequence[_Steering]) -> None:
    """List the models beside the driver in the top left corner."""
    lines = [(format_angle(angle_deg), name, colour) for name, angle_deg, colour in steering]
    lines += values.readouts
    lines += [(_format_path_length(path), path.name, path.colour) for path in values.trajectories]
    lines = [(value, name[:_MAX_NAME_LENGTH], colour) for value, name, colour in lines]
    value_width = max(64, *(canvas.measure_text(value, 13, 600) + 8 for value, _, _ in lines))
    width = value_width + 18 + max(canvas.measure_text(name, 12, 400) for _, name, _ in lines)
    height = 18 * len(lines) + 10
    canvas.draw_backdrop(complex(MARGIN + width / 2, MARGIN + height / 2), width, height, 8)
    for index, (value, name, colour) in enumerate(lines):
        baseline = complex(MARGIN + 9, MARGIN + 18.5 + 18 * index)
        canvas.draw_text(value, baseline, 13, colour, weight=600, alignment=0)
        canvas.draw_text(name, baseline + value_width, 12, colour, weight=400, alignment=0)


def _format_path_length(trajectory: PredictedTrajectory) -> str:
    if not trajectory.position_m.size:
        return "no data"
    steps_m: Numbers = np.diff(trajectory.position_m[0])
    return f"{np.abs(steps_m).sum():.0f} m"


def _draw_friction(canvas: Canvas, friction: Sequence[float], gauge_height: float) -> None:
    """Draw the left and right estimates in the lower corners, above the gauges."""
    width, height = 122, 22
    y = canvas.height - MARGIN - gauge_height - height / 2
    x_values = (MARGIN + width / 2, canvas.width - MARGIN - width / 2)
    for value, x in zip(friction, x_values, strict=True):
        canvas.draw_backdrop(complex(x, y), width, height, height / 2)
        text = f"est. friction {value:.2f}" if math.isfinite(value) else "friction --"
        colour = _WARNING_COLOUR if value < _SLIPPERY_FRICTION else WHITE
        canvas.draw_text(text, complex(x, y + 4), 12, colour, weight=600)
