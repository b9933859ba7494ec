"""A kinematic town drive, and a log and references that describe it."""

import numpy as np
from scipy.ndimage import gaussian_filter1d

import canfuse
from canfuse.logs.frames import format_candump_line
from tests.support import write_table

START_S = 1_700_000_000.0
STEP_S = 0.04
HELD_AT_S = 3.0  # The wheel is at HELD_ANGLE_DEG then, at a standstill.
HELD_ANGLE_DEG = 360.0
STEERING_RESOLUTION_DEG = 0.137


def create_motion(seed, *, is_parked=False):
    """Return the true signals of six blocks: accelerate, cruise, coast, brake, and turn."""
    rng, time_s = np.random.default_rng(seed), np.arange(0, 150, STEP_S)
    speed_knots, steering_knots = [(0, 0), (7, 0)], [(0, 0), (1.5, 360), (5, 360), (6.5, 0)]
    brake, left, right = np.zeros((3, len(time_s)))
    for index in range(6):
        start_s, top_mps = 7 + 23.5 * index + rng.uniform(0, 1), rng.uniform(9, 17)
        side, wander_deg = (-1) ** index, rng.uniform(-25, 25, 2)
        speeds = ((7, top_mps), (9, top_mps), (13, top_mps - 1), (17, 4), (22, 4))
        angles = ((3, wander_deg[0]), (8, wander_deg[1]), (17, 0), (19, 280 * side), (22, 0))
        speed_knots += [(start_s + offset_s, value) for offset_s, value in speeds]
        steering_knots += [(start_s + offset_s, value) for offset_s, value in angles]
        brake[(time_s > start_s + 12.8) & (time_s < start_s + 17.2)] = 1
        is_signalling = (time_s > start_s + 14) & (time_s < start_s + 21.5)
        (left if side > 0 else right)[is_signalling] = (time_s % 0.7 < 0.35)[is_signalling]
    speed_mps, steering_deg = (
        gaussian_filter1d(np.interp(time_s, *zip(*knots, strict=True)), 8)
        for knots in (speed_knots, steering_knots)
    )
    speed_mps *= not is_parked
    curvature = np.tan(np.radians(steering_deg / 14)) / (2.6 + 0.004 * speed_mps**2)
    yaw_rate_rps = np.interp(time_s - 0.1, time_s, speed_mps * curvature)
    return {
        "time_s": START_S + time_s,
        "speed_mps": speed_mps,
        "steering_deg": steering_deg,
        "yaw_rate_dps": np.degrees(yaw_rate_rps),
        "accel_long_mps2": np.gradient(speed_mps, STEP_S),
        "accel_lat_mps2": speed_mps * yaw_rate_rps,
        "wheel_speed_rl_mps": (rear_left := speed_mps - 0.78 * yaw_rate_rps),
        "wheel_speed_rr_mps": (rear_right := speed_mps + 0.78 * yaw_rate_rps),
        "wheel_speed_fl_mps": np.hypot(rear_left, 2.6 * yaw_rate_rps),
        "wheel_speed_fr_mps": np.hypot(rear_right, 2.6 * yaw_rate_rps),
        "brake_pressed": brake,
        "blinker_left": left,
        "blinker_right": right,
    }


def pack_fields(byte_order, *fields):
    """Return 8-byte payloads from (values, shift, length) fields of one 64-bit integer."""
    words = sum(
        (np.rint(values).astype(np.int64) & (1 << length) - 1).astype(np.uint64) << np.uint64(shift)
        for values, shift, length in fields
    )
    return words.astype(f"{byte_order}u8").view(np.uint8).reshape(-1, 8)


def write_log(path, motion, *, omitted=(), has_obd=False):
    rng, count = np.random.default_rng(1), len(motion["time_s"])
    values = {name: column * (name not in omitted) for name, column in motion.items()}
    speed_mps, counter = motion["speed_mps"], np.arange(count)
    gear_ratios = gaussian_filter1d(np.where(speed_mps < 7, 400.0, 210), 3)
    steering = values["steering_deg"] / STEERING_RESOLUTION_DEG
    wheels = [values[f"wheel_speed_{wheel}_mps"] for wheel in ("fr", "rl", "fl", "rr")]
    payloads = {
        0x101: pack_fields(">", (values["speed_mps"] * 360, 40, 16), (counter, 8, 4)),
        # Sign and magnitude, positive to the right.
        0x102: pack_fields("<", (np.abs(steering), 8, 13), (steering > 0, 23, 1), (counter, 0, 4)),
        0x103: pack_fields(
            "<",
            (4096 + 50 * values["yaw_rate_dps"] + rng.normal(0, 3, count), 0, 13),
            (100 * values["accel_long_mps2"] + rng.normal(0, 3, count), 16, 12),
            (-100 * values["accel_lat_mps2"] + rng.normal(0, 3, count), 32, 12),
        ),
        0x104: pack_fields(">", *((wheel * 360, 16 * i, 16) for i, wheel in enumerate(wheels))),
        0x105: pack_fields(
            "<",
            (4 * np.maximum(gear_ratios * speed_mps, 800), 0, 16),
            (values["brake_pressed"], 20, 1),
            (np.gradient(speed_mps) < -1e-4, 24, 1),  # The accelerator is released.
            (values["blinker_left"], 30, 1),
            (values["blinker_right"], 31, 1),
        ),
    }
    lines = []
    for row, time_s in enumerate(motion["time_s"]):
        frames = [(can_id, bytes(data[row])) for can_id, data in payloads.items()]
        if has_obd and row % 12 == 0:
            frames.append((0x7E8, bytes([3, 0x41, 0x0D, round(3.6 * speed_mps[row]), 0, 0, 0, 0])))
        lines += [format_candump_line(time_s, "can0", can_id, 0, data) for can_id, data in frames]
    path.write_text("".join(lines))
    return path


def write_track(path, motion):
    """Write positions at 1 Hz, with 0.2 m of noise."""
    heading_rad = np.cumsum(np.radians(motion["yaw_rate_dps"])) * STEP_S
    position_m = np.cumsum(motion["speed_mps"] * np.exp(1j * heading_rad))[::25] * STEP_S
    east_m, north_m = np.random.default_rng(2).normal((position_m.real, position_m.imag), 0.2)
    return write_table(
        path,
        time_s=motion["time_s"][::25],
        latitude_deg=35 + north_m / 110_941,
        longitude_deg=10 + east_m / 91_288,
    )


def import_car(directory, motion, reference=None, **options):
    """Import a log of `motion`, with a GPS track of `reference` if given."""
    directory.mkdir(exist_ok=True)
    files = [write_log(directory / "can.log", motion, **options)]
    files += [write_track(directory / "gps.csv", reference)] if reference else []
    return canfuse.import_files(directory / "drive", files).drive
