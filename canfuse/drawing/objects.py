"""Drawing perceived objects on a frame, and blurring them."""

import math

import cv2
import numpy as np

from canfuse.arrays import Image
from canfuse.drawing.birdseye import TRAFFIC_LIGHT_COLOURS
from canfuse.drawing.canvas import Colour
from canfuse.scene.objects import CATEGORIES, ObjectBoxes, format_range
from canfuse.signals.display import SpeedUnit

_KIND_COLOURS: dict[str, Colour] = {
    "vehicle": (120, 200, 255),
    "person": (240, 150, 255),
    "traffic_light": (200, 200, 200),
}
_TEXT_COLOUR: Colour = (16, 16, 16)
_SILENT_STATES = ("none", "unknown")
_MIN_CAPTION_HEIGHT = 0.045  # Of a box, as a fraction of the image's height.
_BLUR_PADDING = 0.12  # Of a box's size, for the tracker's error.
_BLUR_CELL_COUNT = 6  # Along a box's longer side, too few to show a face or a number plate.


def draw_objects(image: Image, objects: ObjectBoxes, speed_unit: SpeedUnit = "km/h") -> None:
    """Draw each confirmed object's box, estimated distance and state on the RGB `image`."""
    height, width = image.shape[:2]
    text_size, thickness = max(round(width / 85), 10), max(round(width / 800), 1)
    font = cv2.FontFace("sans")
    corners_px = np.rint(objects.boxes * (width, height, width, height)).astype(int).tolist()
    captions = []
    for index in np.argsort(objects.distance_m):
        category, state = objects.categories[index], objects.states[index]
        if not objects.is_confirmed[index] or category == "occupant":
            continue
        left, top, right, bottom = corners_px[index]
        colour = _KIND_COLOURS[CATEGORIES[category].kind]
        words = [] if state in _SILENT_STATES else [state.replace("_", " ").replace("+", ", ")]
        if category == "traffic_light":
            colour = TRAFFIC_LIGHT_COLOURS.get(state, colour)
        elif bottom - top < _MIN_CAPTION_HEIGHT * height:
            words = []
        elif math.isfinite(distance_m := float(objects.distance_m[index])):
            words.insert(0, format_range(distance_m, speed_unit))
        cv2.rectangle(image, (left, top), (right, bottom), colour, thickness)
        if words:
            captions.append((" ".join(words), left, top, colour))
    is_covered = np.zeros((height, width), bool)
    for text, left, top, colour in captions:  # Nearest first, and none over another.
        text_width = cv2.getTextSize((0, 0), text, (0, 0), font, text_size)[2] + 6
        left, top = max(min(left, width - text_width), 0), max(top - text_size - 5, 0)
        region = np.s_[top : top + text_size + 5, left : left + text_width]
        if not is_covered[region].any():
            is_covered[region], image[region] = True, colour
            cv2.putText(image, text, (left + 3, top + text_size), _TEXT_COLOUR, font, text_size)


def blur_objects(image: Image, objects: ObjectBoxes) -> None:
    """Blur the people and vehicles on `image`, including doubtful detections."""
    size_px = np.array(image.shape[1::-1])
    for category, box in zip(objects.categories, objects.boxes, strict=True):
        padding = _BLUR_PADDING * (box[2:] - box[:2])
        left, top = np.floor((box[:2] - padding).clip(0, 1) * size_px).astype(int)
        right, bottom = np.ceil((box[2:] + padding).clip(0, 1) * size_px).astype(int)
        if category == "traffic_light" or not (region := image[top:bottom, left:right]).size:
            continue
        region_size = np.array(region.shape[1::-1])
        cell_counts = np.ceil(_BLUR_CELL_COUNT * region_size / region_size.max()).astype(int)
        cells = cv2.resize(region, cell_counts.tolist(), interpolation=cv2.INTER_AREA)
        region[:] = cv2.resize(cells, region_size.tolist())
