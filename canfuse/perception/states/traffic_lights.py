"""Reading a traffic light's state from the hue and position of its lit lamp."""

import cv2
import numpy as np
from scipy.ndimage import maximum_filter1d

from canfuse.arrays import Floats, Image
from canfuse.errors import InputError
from canfuse.scene.road_map import LightState

LIGHT_STATES: tuple[LightState, ...] = ("red", "amber", "green", "unknown")
_SIZE_PX = 24
# For red, amber and green: the range of hues as cameras render them, and the lamp's position.
_HUES_DEG = np.array([(-55, 17), (17, 68), (115, 196)])
_HUE_EDGE_DEG = 8.0
_POSITIONS = np.array([0.22, 0.5, 0.78])
_POSITION_SIGMA = 0.2
_MIN_POSITION_WEIGHT = 0.15
_MIN_EVIDENCE = 0.004
_GREEN_MARGIN = 2.0  # Green must exceed red by this factor, since that error is the dangerous one.


def classify_traffic_light(image: Image) -> LightState:
    """Read the state of the traffic light that fills an image.

    Args:
        image: An RGB crop of one signal head, vertical or horizontal, as a uint8 array shaped
            (height, width, 3).

    Returns:
        "red", "amber", "green", or "unknown" if no lamp is clearly lit.

    Raises:
        InputError: `image` has another shape or type.
    """
    image = np.asarray(image)
    if image.dtype != np.uint8 or image.ndim != 3 or image.shape[2] != 3:
        raise InputError(
            f"image must be a uint8 array shaped (height, width, 3), not {image.dtype} shaped "
            f"{image.shape}."
        )
    if min(image.shape[:2]) < 3:
        return "unknown"
    evidence = _measure_lamp_evidence(image)
    state = LIGHT_STATES[int(evidence.argmax())]
    is_ambiguous = state == "green" and evidence[2] < _GREEN_MARGIN * evidence[0]
    return "unknown" if is_ambiguous or evidence.max() < _MIN_EVIDENCE else state


def _measure_lamp_evidence(image: Image) -> Floats:
    """Return, for red, amber and green, the peak of bright chroma along the head's axis."""
    is_horizontal = image.shape[1] > 1.3 * image.shape[0]
    pixels = cv2.resize(
        np.ascontiguousarray(image.swapaxes(0, 1) if is_horizontal else image),
        (_SIZE_PX, _SIZE_PX),
        interpolation=cv2.INTER_AREA,
    )
    hsv = cv2.cvtColor(pixels.astype(np.float32) / 255, cv2.COLOR_RGB2HSV)
    hue_deg, saturation, value = np.moveaxis(np.asarray(hsv, np.float64), 2, 0)
    offset_deg = np.abs((hue_deg[..., None] - _HUES_DEG.mean(axis=1) + 180) % 360 - 180)
    membership = (0.5 + (np.diff(_HUES_DEG)[:, 0] / 2 - offset_deg) / _HUE_EDGE_DEG).clip(0, 1)
    chroma: Floats = membership * (saturation * value**2)[..., None]
    position = (np.arange(_SIZE_PX) + 0.5) / _SIZE_PX
    column_weights = np.exp(-0.5 * ((position - 0.5) / 0.2) ** 2)
    profiles: Floats = np.tensordot(column_weights / column_weights.sum(), chroma, (0, 1))
    # A painted housing or a colour cast repeats at each lamp, whereas only one lamp is lit.
    others = np.maximum(*(np.roll(profiles, shift * _SIZE_PX // 3, axis=0) for shift in (1, -1)))
    profiles = np.maximum(profiles - maximum_filter1d(others, 3, axis=0), 0)
    weights = np.exp(-0.5 * ((position[:, None] - _POSITIONS) / _POSITION_SIGMA) ** 2)
    if is_horizontal:  # Red is on the left in right-hand traffic, and on the right otherwise.
        weights = np.maximum(weights, weights[::-1])
    weighted = profiles * np.maximum(weights, _MIN_POSITION_WEIGHT)
    return np.sort(weighted, axis=0)[-4:].mean(axis=0)
