"""Vehicle lights in simulated towns, whose car model the classifier was not trained on."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
from scipy import signal
from scipy.ndimage import uniform_filter1d

import canfuse
from canfuse.arrays import Floats, Image, Ints, Numbers
from canfuse.perception.detections import OBSERVATION_DTYPE
from canfuse.perception.states import vehicle_lights
from canfuse.perception.states.reader import StateReader, find_obstructed
from canfuse.perception.states.vehicle_lights import crop_vehicle
from canfuse.scene.tracks import BRAKE, LEFT, REVERSE, RIGHT
from canfuse.simulation.rendering.meshes import build_car_mesh
from canfuse.simulation.rendering.town_renderer import TownRenderer
from canfuse.simulation.rendering.vehicle_crops import LABEL_NAMES, render_crop_sequence
from canfuse.simulation.town.traffic import simulate_traffic

_SIZE_PX = (960, 540)
_RANGE_M = 30
_TRACKED_RANGE_M = 60  # Where a car becomes wide enough to be read, so a track's crops begin.
_MIN_AXIS_COSINE = 0.5  # A vehicle is scored within 60° of end-on, where both sides' lamps show.
_BOX_JITTER = 0.015
_BAND_PASS = signal.butter(2, (1, 2), "bandpass", fs=10, output="sos")


def score_vehicle_lights(seeds: range, seconds: float) -> dict[str, float]:
    """Return F1 over vehicles and frames, with jittered true boxes. `unknown` counts as unlit."""
    expected, masks, network, baseline = np.hstack([_run_town(seed, seconds) for seed in seeds])
    metrics = {}
    for name, bits in (("blinker", (LEFT, RIGHT)), ("brake", (BRAKE,))):
        is_lit = np.array([expected & masks & bit > 0 for bit in bits])
        metrics[f"perception_{name}_lit_samples"] = is_lit.sum()
        for suffix, lights in (("", network), ("_plain_detector", baseline)):
            is_reported = np.array([lights & masks & bit > 0 for bit in bits])
            metrics[f"perception_{name}_f1{suffix}"] = (
                2 * (is_lit & is_reported).sum() / max(is_lit.sum() + is_reported.sum(), 1)
            )
    return metrics


def score_reversing_lights(seed: int, vehicle_count: int) -> dict[str, float]:
    """Score new vehicles of the training distribution, since the towns' cars never reverse."""
    rng, time_s = np.random.default_rng(seed), np.arange(vehicle_lights.WINDOW_FRAMES) / 10
    parts = []
    for _ in range(vehicle_count):
        crops, labels = render_crop_sequence(
            rng, len(time_s), vehicle_lights.CROP_SIZE, vehicle_lights.CROP_MARGIN
        )
        columns = dict(zip(LABEL_NAMES, labels.T > 0, strict=True))
        if columns["is_readable"].all():
            lights = vehicle_lights.classify_vehicle_lights(crops, time_s).clip(0)
            parts.append((columns["reverse"], lights & REVERSE > 0))
    is_lit, is_reported = np.hstack(parts)
    return {
        "perception_reversing_recall": is_reported[is_lit].mean(),
        "perception_reversing_false_positive_rate": is_reported[~is_lit].mean(),
    }


def _run_town(seed: int, seconds: float) -> Ints:
    """Return rows of the true lights, the scored bits, and the two methods' lights."""
    reader, crops, rows, truth = (
        StateReader(None, "right"),
        defaultdict(list),
        defaultdict(list),
        [],
    )
    for time_s, image, observations, labels in _iter_frames(seed, seconds):
        reader.add_frame(image, observations, time_s)
        for observation, label in zip(observations, labels, strict=True):
            crops[observation["track_id"]].append(crop_vehicle(image, observation["box"]))
            rows[observation["track_id"]].append(len(truth))
            truth.append(label)
    expected, masks, is_facing = np.array(truth).T
    baseline = np.zeros_like(expected)
    for track_id, indices in rows.items():
        baseline[indices] = _detect_plain_lights(np.array(crops[track_id]), is_facing[indices] > 0)
    return np.array((expected, masks, reader.classify_states().clip(0), baseline))


def _iter_frames(seed: int, seconds: float) -> Iterator[tuple[float, Image, Numbers, Ints]]:
    scenario = canfuse.Scenario(seconds, seed, width=_SIZE_PX[0], height=_SIZE_PX[1], traffic=True)
    traffic = simulate_traffic(scenario, seconds + 1, canfuse.Progress())
    renderer, rng = TownRenderer(scenario, traffic), np.random.default_rng(seed)
    for time_s in np.arange(0, seconds, 0.1):
        _, camera_m, projection = renderer._compute_camera_pose(time_s)
        cars = traffic.agents.interpolate_states(time_s)
        offset_m = cars.poses.position_m - complex(*camera_m[:2])
        depth_m = offset_m.real * projection[2, 0] + offset_m.imag * projection[2, 1]
        indices = np.flatnonzero((depth_m > 4) & (np.abs(offset_m) < _TRACKED_RANGE_M))
        boxes = np.zeros((len(indices), 4))
        for box, index in zip(boxes, indices, strict=True):
            mesh = build_car_mesh(0, cars.length_m[index], cars.width_m[index], 0)
            origin_m = np.array((offset_m[index].real, offset_m[index].imag, -camera_m[2]))
            if patch := mesh.rasterize_faces(
                projection, origin_m, cars.poses.heading_rad[index], _SIZE_PX
            ):
                (rows, columns), _ = patch
                box[:] = columns.start, rows.start, columns.stop, rows.stop
        indices, boxes = indices[boxes.any(axis=1)], boxes[boxes.any(axis=1)] / (_SIZE_PX * 2)
        if not len(indices):
            continue
        cosine = np.cos(cars.poses.heading_rad[indices] - np.angle(offset_m[indices]))
        is_scored = ~find_obstructed(boxes, np.ones(len(boxes), bool))
        is_scored &= (np.abs(offset_m[indices]) < _RANGE_M) & (np.abs(cosine) > _MIN_AXIS_COSINE)
        masks = is_scored * (LEFT + RIGHT + BRAKE * (cosine > 0))
        observations = np.zeros(len(indices), OBSERVATION_DTYPE)
        observations["track_id"] = cars.id[indices]
        noise = _BOX_JITTER * np.tile(boxes[:, 2:] - boxes[:, :2], 2) * rng.normal(size=boxes.shape)
        observations["box"] = (boxes + noise * (boxes % 1 > 0)).clip(0, 1)
        labels = np.column_stack((cars.lights[indices], masks, cosine < 0))
        yield time_s, renderer.render(time_s), observations, labels


def _detect_plain_lights(crops: Image, is_facing: Numbers) -> Ints:
    """The baseline: 1 to 2 Hz power of each half's amber, and bright red in both halves.

    It is told which way the vehicle faces.
    """
    red, green, blue = np.moveaxis(crops.astype(float), 3, 0)
    amber = _measure_half_peaks(np.minimum(red, 1.5 * green) - blue)
    flashing = signal.sosfiltfilt(_BAND_PASS, amber, axis=1, padlen=min(len(crops) - 1, 10))
    is_flashing = uniform_filter1d(flashing**2, 10, axis=1) > 20**2
    left, right = np.where(is_facing, is_flashing[::-1], is_flashing)
    is_braking = (_measure_half_peaks(red - np.maximum(green, blue)) > 150).all(axis=0)
    return LEFT * left + RIGHT * right + BRAKE * is_braking


def _measure_half_peaks(values: Floats) -> Floats:
    """Return the mean of the four highest values in each half of each crop, shaped (2, crops)."""
    halves = np.array(np.split(values, 2, axis=2)).reshape(2, len(values), -1)
    return np.sort(halves)[..., -4:].mean(axis=-1)
