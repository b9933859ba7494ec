"""The vehicle model's parameters for a profile."""

from dataclasses import replace

from canfuse.errors import InputError
from canfuse.signals.catalog import VehicleSummary
from canfuse.vehicle.dynamics import VehicleParameters

# These cover a city car to a van, and reject values in millimetres or kilonewtons.
_VALID_RANGES = {
    "mass_kg": (300, 8000),
    "yaw_inertia_kgm2": (100, 40_000),
    "front_axle_m": (0.4, 4),
    "rear_axle_m": (0.4, 4),
    "mass_height_m": (0.15, 1.5),
    "track_m": (0.9, 2.5),
    "wheel_radius_m": (0.15, 0.7),
    "front_cornering_n": (5000, 400_000),
    "rear_cornering_n": (5000, 400_000),
    "slip_stiffness_n": (5000, 800_000),
    "wheel_inertia_kgm2": (0.1, 20),
    "steering_ratio": (1, 40),
}


def build_vehicle_parameters(vehicle: VehicleSummary) -> VehicleParameters:
    """Return the profile's parameters. Defaults are scaled to its mass and wheelbase."""
    reference, overrides = VehicleParameters(), vehicle.chassis
    wheelbase_m = (
        reference.wheelbase_m if "wheelbase_m" in vehicle.defaults else vehicle.wheelbase_m
    )
    length_scale = round(wheelbase_m / reference.wheelbase_m, 9)
    mass_scale = overrides.get("mass_kg", reference.mass_kg) / reference.mass_kg
    front_m, rear_m = reference.front_axle_m * length_scale, reference.rear_axle_m * length_scale
    scaled = {
        "front_axle_m": wheelbase_m - overrides["rear_axle_m"]
        if "rear_axle_m" in overrides
        else front_m,
        "rear_axle_m": wheelbase_m - overrides["front_axle_m"]
        if "front_axle_m" in overrides
        else rear_m,
        "yaw_inertia_kgm2": reference.yaw_inertia_kgm2 * mass_scale * length_scale**2,
        "front_cornering_n": reference.front_cornering_n * mass_scale,
        "rear_cornering_n": reference.rear_cornering_n * mass_scale,
        "slip_stiffness_n": reference.slip_stiffness_n * mass_scale,
        "steering_ratio": vehicle.steering_ratio,
    }
    parameters = replace(reference, **(scaled | overrides))
    for name in (*overrides, *scaled):
        low, high = _VALID_RANGES.get(name, (0, 1))
        if not low <= (value := getattr(parameters, name)) <= high:
            raise InputError(
                f"The {vehicle.name} profile makes {name} {value:g}, outside the valid range "
                f"{low:g} to {high:g}.",
                hint="Check the units of its wheelbase_m and its [chassis].",
            )
    return parameters
