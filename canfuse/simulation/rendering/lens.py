"""Wide, tilted and distorted lenses, composed from several level pinhole views."""

import math
from dataclasses import replace

import cv2
import numpy as np

from canfuse.arrays import Floats, Image
from canfuse.simulation.rendering.renderer import CAMERA, Renderer
from canfuse.simulation.scenario import Scenario

_VIEW_SECTOR_RAD = math.radians(CAMERA.field_of_view_deg - 2)
_OVERSAMPLING = 1.2  # View pixels per output pixel, at the image centre.


class Lens:
    """Maps views of the renderer, whose billboards suit only a narrow angle, to `scenario.camera`.

    Attributes:
        view_scenario: The scenario for the renderer, with the frame size of one view.
    """

    def __init__(self, scenario: Scenario) -> None:
        self.view_scenario = scenario
        self._view_yaws_rad: list[float] = []
        if scenario.camera == CAMERA:
            return
        width, height = scenario.width, scenario.height
        pixels: Floats = np.dstack(np.meshgrid(np.arange(width), np.arange(height))) + 0.5
        ahead, left, up = np.moveaxis(scenario.camera.compute_rays(pixels, width, height), -1, 0)
        azimuth_rad: Floats = np.arctan2(left, ahead)
        view_count = math.ceil(np.ptp(azimuth_rad) / _VIEW_SECTOR_RAD)
        edges_rad = np.linspace(azimuth_rad.min(), azimuth_rad.max(), view_count + 1)
        yaws_rad: Floats = (edges_rad[1:] + edges_rad[:-1]) / 2
        view_index = np.digitize(azimuth_rad, edges_rad[1:-1])
        azimuth_rad -= yaws_rad[view_index]

        scale = _OVERSAMPLING * scenario.camera.compute_focal_px(width) / CAMERA.compute_focal_px(1)
        view_width = 2 * math.ceil(scale / 2)
        focal_px = CAMERA.compute_focal_px(view_width)
        up_px: Floats = focal_px * up / np.hypot(ahead, left) / np.cos(azimuth_rad)
        view_height = 2 * math.ceil(max(np.abs(up_px).max() + 1, 0.1 * view_width))
        columns: Floats = (view_index + 0.5) * view_width - 0.5 - focal_px * np.tan(azimuth_rad)
        self._maps = np.array((columns, (view_height - 1) / 2 - up_px), np.float32)
        self._view_yaws_rad = yaws_rad.tolist()
        self.view_scenario = replace(scenario, width=view_width, height=view_height)

    def render_frame(self, renderer: Renderer, time_s: float) -> Image:
        if not self._view_yaws_rad:
            return renderer.render(time_s)
        views = np.hstack([renderer.render(time_s, yaw_rad) for yaw_rad in self._view_yaws_rad])
        columns, rows = self._maps
        return np.asarray(cv2.remap(views, columns, rows, cv2.INTER_LINEAR), np.uint8)
