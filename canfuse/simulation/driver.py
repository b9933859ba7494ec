"""The ego driver outside the town: pure pursuit steering, a speed profile and junction stops."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from canfuse.arrays import Floats, Ints
from canfuse.progress import Progress
from canfuse.simulation.road import LANE_M, STEP_M, STOP_LINE_M, Road
from canfuse.simulation.scenario import Scenario
from canfuse.vehicle.dynamics import STEP_S, VehicleModel

_MAX_LATERAL_MPS2 = 2.2
_BRAKING_MPS2 = 1.7
_STEERING_LAG_S = 0.12
_PEDAL_LAG_S = 0.3
_START_M = 20.0


@dataclass(frozen=True)
class Trip:
    """The ego vehicle's ground-truth state at each simulation step, from time 0."""

    time_s: Floats
    along_m: Floats
    x_m: Floats
    y_m: Floats
    heading_rad: Floats
    speed_mps: Floats
    yaw_rate_rps: Floats
    accel_long_mps2: Floats
    accel_lat_mps2: Floats
    steering_deg: Floats
    drive_force_n: Floats
    wheel_mps: Floats  # (steps, 4)
    blinker: Ints = field(kw_only=True)  # 1 is left and 2 right.


def generate_bandlimited_noise(
    rng: np.random.Generator, time_s: Floats, low_hz: float, high_hz: float
) -> Floats:
    """Return a sum of 12 random sinusoids from `low_hz` to `high_hz`, with unit variance."""
    waves = zip(np.geomspace(low_hz, high_hz, 12), rng.random((12, 2)), strict=True)
    total = sum(
        np.sin(math.tau * (hz * (0.8 + 0.4 * jitter) * time_s + phase))
        for hz, (jitter, phase) in waves
    )
    return np.asarray(total) / math.sqrt(6)


def simulate_trip(scenario: Scenario, road: Road, seconds: float, progress: Progress) -> Trip:
    rng = scenario.create_rng("driver")
    time_s = np.arange(math.ceil(seconds / STEP_S) + 1) * STEP_S
    is_noiseless = scenario.road == "blocks"
    lane_offset_m = -LANE_M / 2 + 0.15 * (not is_noiseless) * generate_bandlimited_noise(
        rng, time_s, 0.03, 0.2
    )
    steering_noise_deg = (
        0.5 * (not is_noiseless) * generate_bandlimited_noise(rng, time_s, 0.2, 1.2)
    )
    stops = _schedule_stops(scenario, road, rng)
    planned_mps = compute_speed_profile(road).tolist()
    waited_s = 0.0

    def compute_target_accel(_: int, road_index: int, along_m: float, speed_mps: float) -> float:
        nonlocal waited_s
        target_mps2 = min(max(0.9 * (planned_mps[road_index] - speed_mps), -3), 1.9)
        stop_m, dwell_s = stops[-1]
        stop_distance_m = stop_m - along_m
        required_mps2 = speed_mps**2 / (2 * max(stop_distance_m, 0.3))
        if stop_distance_m < 0.6 or required_mps2 > 0.7 * _BRAKING_MPS2:
            target_mps2 = -min(max(required_mps2, 0.7), 5)
            waited_s += STEP_S * (speed_mps < 0.02)
            if waited_s > dwell_s:
                waited_s = 0.0
                stops.pop()
        elif stop_distance_m < 8:
            target_mps2 = min(target_mps2, 0.7)
        return target_mps2

    start_mps = {"parked": 0.0, "motorway": 25.0}.get(scenario.road, 8.0)
    start = (_START_M, -LANE_M / 2, start_mps)
    return track_reference_path(
        road, start, lane_offset_m, steering_noise_deg, compute_target_accel, progress
    )


def track_reference_path(
    road: Road,
    start: tuple[float, float, float],
    lateral_offsets_m: Floats,
    steering_disturbances_deg: Floats,
    compute_target_accel: Callable[[int, int, float, float], float],
    progress: Progress,
) -> Trip:
    """Simulate pure pursuit of `road`, displaced left by `lateral_offsets_m` (one per step).

    `start` is (arc length, lateral offset, speed). `compute_target_accel` maps (step, nearest
    road index, arc length, speed) to an acceleration in m/s².
    """
    time_s = np.arange(len(lateral_offsets_m)) * STEP_S
    lane_offset_m, steering_noise_deg, xs, ys, headings, curvatures = (
        column.tolist()
        for column in (
            lateral_offsets_m,
            steering_disturbances_deg,
            road.x_m,
            road.y_m,
            road.heading_rad,
            road.curvature,
        )
    )
    road_index = int(start[0] / STEP_M)
    car = VehicleModel(
        x_m=xs[road_index],
        y_m=ys[road_index] + start[1],
        forward_mps=start[2],
        wheel_speeds_mps=[start[2]] * 4,
    )
    car.heading_rad = headings[road_index]
    parameters = car.parameters
    steering_deg = drive_force_n = 0.0
    states = np.empty((len(time_s), 14))
    progress.start_stage("Simulating the vehicle", len(time_s))
    for step in range(len(time_s)):
        cos, sin = math.cos(headings[road_index]), math.sin(headings[road_index])
        east_m, north_m = car.x_m - xs[road_index], car.y_m - ys[road_index]
        along_error_m, left_m = east_m * cos + north_m * sin, north_m * cos - east_m * sin
        along_m, speed_mps = road_index * STEP_M + along_error_m, car.forward_mps
        states[step] = (
            *(along_m, car.x_m, car.y_m, car.heading_rad, speed_mps, car.yaw_rate_rps),
            *(
                car.accel_long_mps2,
                car.accel_lat_mps2,
                steering_deg,
                drive_force_n,
                *car.wheel_speeds_mps,
            ),
        )

        course_rad = car.heading_rad + math.atan2(car.left_mps, max(speed_mps, 1))
        heading_error_rad = (
            course_rad - headings[road_index] - curvatures[road_index] * along_error_m
        )
        lookahead_m = 6 + 0.8 * speed_mps
        preview_index, fraction = divmod((along_m + 0.2 * speed_mps) / STEP_M, 1)
        curvature = (1 - fraction) * curvatures[int(preview_index)] + fraction * curvatures[
            int(preview_index) + 1
        ]
        curvature -= (
            2 * (left_m - lane_offset_m[step] + lookahead_m * heading_error_rad) / lookahead_m**2
        )
        wheels_rad = curvature * (
            parameters.wheelbase_m + parameters.understeer_rad_per_mps2 * speed_mps**2
        )
        target_deg = math.degrees(wheels_rad) * parameters.steering_ratio + steering_noise_deg[step]
        steering_deg += (target_deg - steering_deg) * STEP_S / _STEERING_LAG_S * min(speed_mps, 1)

        target_mps2 = compute_target_accel(step, road_index, along_m, speed_mps)
        drag_n = 150 + parameters.drag_n_per_mps2 * speed_mps**2
        drive_force_n += (
            (parameters.mass_kg * target_mps2 + drag_n - drive_force_n) * STEP_S / _PEDAL_LAG_S
        )

        car.step(steering_deg, drive_force_n)
        road_index += along_error_m > STEP_M / 2
        if step % 2000 == 1999:
            progress.add_progress(2000)
    columns = [*np.ascontiguousarray(states[:, :10].T), states[:, 10:]]
    return Trip(time_s, *columns, blinker=np.zeros(len(time_s), np.uint8))


def _schedule_stops(
    scenario: Scenario, road: Road, rng: np.random.Generator
) -> list[tuple[float, float]]:
    """Return a stack of (arc length, dwell time), with the next stop last."""
    stops = [(_START_M, math.inf)] if scenario.road == "parked" else []
    for junction_m in road.junctions_m:
        line_m = float(junction_m) - STOP_LINE_M - 5
        if scenario.queues:
            stops += [(line_m - back_m, rng.uniform(0.5, 3)) for back_m in (13, 6)]
        stops.append((line_m, 4.0 if scenario.road == "blocks" else rng.uniform(2.5, 7)))
    return [(math.inf, 0.0), *reversed(stops)]


def compute_speed_profile(road: Road) -> Floats:
    """Return the maximum speed at each point, from a backward pass over the curvature limits."""
    max_speed_mps = np.minimum(
        road.limit_mps, np.sqrt(_MAX_LATERAL_MPS2 / (np.abs(road.curvature) + 1e-9))
    )
    braking_term = 2 * _BRAKING_MPS2 * STEP_M * np.arange(len(max_speed_mps))
    return np.sqrt(
        np.minimum.accumulate((max_speed_mps**2 + braking_term)[::-1])[::-1] - braking_term
    )
