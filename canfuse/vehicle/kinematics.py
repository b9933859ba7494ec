"""The steady-state bicycle model, between steering wheel angle and path curvature."""

from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Floats

UNDERSTEER_S2_PER_M = 0.005  # The understeer gradient of a typical car, in rad per m/s^2.
# The delay from steering to yaw rate grows in proportion to speed. See docs/sync.md.
STEERING_LAG_S_PER_MPS = 0.0055


@dataclass(frozen=True)
class SteeringModel:
    """The bicycle model of one car. `offset_deg` is the steering angle that drives straight."""

    wheelbase_m: float
    steering_ratio: float
    offset_deg: float = 0.0
    understeer_s2_per_m: float = UNDERSTEER_S2_PER_M

    def compute_curvature(self, steering_deg: Floats | float, speed_mps: Floats | float) -> Floats:
        """Return the steady-state path curvature in 1/m, positive to the left."""
        road_wheel_deg = np.clip((steering_deg - self.offset_deg) / self.steering_ratio, -60, 60)
        length_m = self.wheelbase_m + self.understeer_s2_per_m * speed_mps**2
        return np.tan(np.radians(road_wheel_deg)) / length_m

    def compute_steering_deg(self, curvature: Floats, speed_mps: Floats) -> Floats:
        """Return the steering wheel angle for `curvature` in 1/m."""
        parameters = self.wheelbase_m, self.steering_ratio, self.understeer_s2_per_m
        return self.offset_deg + compute_steering_deg(curvature, speed_mps, *parameters)


def compute_curvature(
    steering_deg: Floats | float,
    speed_mps: Floats | float,
    wheelbase_m: float,
    steering_ratio: float,
) -> Floats:
    """Return `SteeringModel.compute_curvature` for a typical understeer gradient."""
    return SteeringModel(wheelbase_m, steering_ratio).compute_curvature(steering_deg, speed_mps)


def compute_steering_deg(
    curvature: Floats,
    speed_mps: Floats,
    wheelbase_m: Floats | float,
    steering_ratio: Floats | float,
    understeer_s2_per_m: float = UNDERSTEER_S2_PER_M,
) -> Floats:
    """Return the steering wheel angle for `curvature` in 1/m, inverting `compute_curvature`."""
    length_m = wheelbase_m + understeer_s2_per_m * speed_mps**2
    return steering_ratio * np.degrees(np.arctan(curvature * length_m))
