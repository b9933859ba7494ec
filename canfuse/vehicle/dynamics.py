"""A planar two-track vehicle model with wheel spin, load transfer and Dugoff tyres.

The wheel order is front left, front right, rear left, rear right. Left and forward are positive.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

from canfuse.arrays import Floats
from canfuse.units import STANDARD_GRAVITY_MPS2

STEP_S = 0.005
# Slip is normalized by speed. Below this speed the tyre acts as a damper, so slip stays finite.
MIN_SLIP_REFERENCE_MPS = 1.5


@dataclass(frozen=True)
class VehicleParameters:
    """Chassis and tyre parameters.

    The first nine are from Table 1 of the LM-MMSOFNN paper. The others suit a car of that size.
    """

    mass_kg: float = 1412.0
    yaw_inertia_kgm2: float = 1536.7
    front_axle_m: float = 1.015  # From the centre of mass.
    rear_axle_m: float = 1.895
    mass_height_m: float = 0.54
    track_m: float = 1.675
    wheel_radius_m: float = 0.353
    front_cornering_n: float = 34_400.0  # Per radian, for one tyre.
    rear_cornering_n: float = 30_200.0
    slip_stiffness_n: float = 60_000.0
    wheel_inertia_kgm2: float = 1.2
    steering_ratio: float = 15.0
    drag_n_per_mps2: float = 0.4
    rolling_resistance: float = 0.012
    front_drive_share: float = 0.5
    front_brake_share: float = 0.7
    load_sensitivity: float = 0.0  # The exponent of load in the tyre stiffness.

    @cached_property
    def wheelbase_m(self) -> float:
        return self.front_axle_m + self.rear_axle_m

    @cached_property
    def understeer_rad_per_mps2(self) -> float:
        front = self.rear_axle_m / self.front_cornering_n
        rear = self.front_axle_m / self.rear_cornering_n
        return self.mass_kg / (2 * self.wheelbase_m) * (front - rear)

    @cached_property
    def static_loads_n(self) -> list[float]:
        return self.compute_wheel_loads_n(0, 0)

    def compute_wheel_loads_n(self, long_mps2: float, lat_mps2: float) -> list[float]:
        """Return the four vertical loads, with quasi-static longitudinal and lateral transfer."""
        longitudinal_transfer_n = (
            self.mass_kg * long_mps2 * self.mass_height_m / self.wheelbase_m / 2
        )
        lateral_transfer_mps2 = lat_mps2 * self.mass_height_m / self.track_m
        front_kg = self.mass_kg * self.rear_axle_m / self.wheelbase_m
        rear_kg = self.mass_kg * self.front_axle_m / self.wheelbase_m
        left_mps2 = STANDARD_GRAVITY_MPS2 / 2 - lateral_transfer_mps2
        right_mps2 = STANDARD_GRAVITY_MPS2 / 2 + lateral_transfer_mps2
        return [
            max(front_kg * left_mps2 - longitudinal_transfer_n, 0.0),
            max(front_kg * right_mps2 - longitudinal_transfer_n, 0.0),
            max(rear_kg * left_mps2 + longitudinal_transfer_n, 0.0),
            max(rear_kg * right_mps2 + longitudinal_transfer_n, 0.0),
        ]


def compute_dugoff_factor[Ratio: (float, Floats)](ratio: Ratio) -> Ratio:
    """Return Dugoff's f(lambda). `ratio` is the friction limit over twice the linear force."""
    return (ratio < 1) * ratio * (2 - ratio) + (ratio >= 1)


def compute_dugoff_saturation(long_n: float, lateral_n: float, limit_n: float) -> float:
    """Return the fraction of the linear tyre force that the friction limit `limit_n` allows."""
    ratio = limit_n / (2 * math.hypot(long_n, lateral_n) + 1e-9)
    return 1.0 if ratio >= 1 else compute_dugoff_factor(ratio)


@dataclass
class VehicleModel:
    parameters: VehicleParameters = field(default_factory=VehicleParameters)
    x_m: float = 0.0
    y_m: float = 0.0
    heading_rad: float = 0.0
    forward_mps: float = 0.0
    left_mps: float = 0.0
    yaw_rate_rps: float = 0.0
    accel_long_mps2: float = 0.0
    accel_lat_mps2: float = 0.0
    wheel_speeds_mps: list[float] = field(default_factory=lambda: [0.0] * 4)  # Tread speeds.
    tyre_forces_n: list[float] = field(default_factory=lambda: [0.0] * 4)  # Force magnitudes.
    tyre_saturation: Callable[[float, float, float], float] = compute_dugoff_saturation

    def compute_wheel_loads_n(self) -> list[float]:
        return self.parameters.compute_wheel_loads_n(self.accel_long_mps2, self.accel_lat_mps2)

    def step(
        self, steering_deg: float, traction_n: float, friction: tuple[float, float] = (0.9, 0.9)
    ) -> None:
        """Integrate over STEP_S. A negative `traction_n` brakes; `friction` is (left, right)."""
        parameters = self.parameters
        angle_rad = math.radians(steering_deg) / parameters.steering_ratio
        wheel_kg = parameters.wheel_inertia_kgm2 / parameters.wheel_radius_m**2
        force_x = -parameters.drag_n_per_mps2 * self.forward_mps * abs(self.forward_mps)
        force_y = yaw_moment_nm = 0.0
        front_fraction = (
            parameters.front_drive_share if traction_n > 0 else parameters.front_brake_share
        )
        # In floating point, 1 - 0.7 is not exactly 0.3.
        wheel_fractions = (front_fraction / 2, (10 - 10 * front_fraction) / 20)
        front = (
            parameters.front_axle_m,
            parameters.front_cornering_n,
            math.cos(angle_rad),
            math.sin(angle_rad),
        )
        rear = (-parameters.rear_axle_m, parameters.rear_cornering_n, 1.0, 0.0)
        for wheel_index, load_n in enumerate(self.compute_wheel_loads_n()):
            ahead_m, cornering_n, cos, sin = front if wheel_index < 2 else rear
            left_m = parameters.track_m / (-2 if wheel_index % 2 else 2)
            hub_x = self.forward_mps - self.yaw_rate_rps * left_m
            hub_y = self.left_mps + self.yaw_rate_rps * ahead_m
            wheel_long_mps, wheel_lat_mps = hub_x * cos + hub_y * sin, hub_y * cos - hub_x * sin

            tread_mps = self.wheel_speeds_mps[wheel_index]
            reference_mps = max(tread_mps, MIN_SLIP_REFERENCE_MPS)
            load_ratio = load_n / parameters.static_loads_n[wheel_index]
            stiffness_scale = load_ratio**parameters.load_sensitivity
            long_gain = stiffness_scale * parameters.slip_stiffness_n / reference_mps
            lateral_n = -stiffness_scale * cornering_n * wheel_lat_mps / reference_mps
            limit_n = friction[wheel_index % 2] * load_n
            long_n = long_gain * (tread_mps - wheel_long_mps)
            saturation = self.tyre_saturation(long_n, lateral_n, limit_n)
            # Wheel spin is a stiff ODE, so it is integrated by backward Euler.
            rolling_n = parameters.rolling_resistance * load_n
            hub_n = wheel_fractions[wheel_index // 2] * traction_n - rolling_n
            implicit_gain = STEP_S * saturation * long_gain / wheel_kg
            numerator = tread_mps + STEP_S * hub_n / wheel_kg + implicit_gain * wheel_long_mps
            tread_mps = max(numerator / (1 + implicit_gain), 0)
            self.wheel_speeds_mps[wheel_index] = tread_mps

            long_n = long_gain * (tread_mps - wheel_long_mps)
            saturation = min(saturation, limit_n / (math.hypot(long_n, lateral_n) + 1e-9))
            tyre_x = saturation * (long_n * cos - lateral_n * sin)
            tyre_y = saturation * (long_n * sin + lateral_n * cos)
            self.tyre_forces_n[wheel_index] = math.hypot(tyre_x, tyre_y)
            force_x += tyre_x
            force_y += tyre_y
            yaw_moment_nm += ahead_m * tyre_y - left_m * tyre_x
        self._integrate_body(
            force_x / parameters.mass_kg,
            force_y / parameters.mass_kg,
            yaw_moment_nm / parameters.yaw_inertia_kgm2,
        )

    def _integrate_body(self, long_mps2: float, lat_mps2: float, yaw_rps2: float) -> None:
        self.accel_long_mps2, self.accel_lat_mps2 = long_mps2, lat_mps2
        self.forward_mps += STEP_S * (long_mps2 + self.left_mps * self.yaw_rate_rps)
        self.left_mps += STEP_S * (lat_mps2 - self.forward_mps * self.yaw_rate_rps)
        self.heading_rad += STEP_S * (self.yaw_rate_rps + STEP_S * yaw_rps2 / 2)
        self.yaw_rate_rps += STEP_S * yaw_rps2
        cos, sin = math.cos(self.heading_rad), math.sin(self.heading_rad)
        self.x_m += STEP_S * (self.forward_mps * cos - self.left_mps * sin)
        self.y_m += STEP_S * (self.forward_mps * sin + self.left_mps * cos)
