"""Cars for the discovery benchmark: known signals in random layouts, and noisy references."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from canfuse.arrays import Floats, Ints
from canfuse.discovery.segmentation.fields import BitRange
from canfuse.logs.frames import Frames, MessageKey
from canfuse.odometry.motion import VideoMotion
from canfuse.signals.series import Signal
from canfuse.simulation.driver import Trip
from canfuse.vehicle.positions import GroundVelocity

type Messages = dict[MessageKey, Frames]

WHEELS = tuple(f"wheel_speed_{wheel}_mps" for wheel in ("fl", "fr", "rl", "rr"))
_BUS = "can0"
# The resolutions to draw from, and the magnitude that the field holds, by the name's last word.
_ENCODINGS = {
    "mps": ((0.01 / 3.6, 0.05 / 3.6, 1 / 32 / 3.6, 0.0234 / 3.6), 80),
    "deg": ((0.1, 0.1, 0.0625, 0.04375, 0.137), 800),
    "dps": ((0.01, 0.05, 0.0573, 0.122), 160),
    "mps2": ((0.01, 0.02, 0.0313), 20),
    "rpm": ((0.25, 1), 8000),
    "nm": ((0.01, 0.1), 20),
    "pct": ((0.4, 0.1), 100),
}
_UNIPOLAR = ("mps", "rpm", "pct")


@dataclass(frozen=True)
class Truth:
    """The true signals of a car on log time. Those that are no standard signal are look-alikes."""

    time_s: Floats
    signals: dict[str, Floats]


def create_frames(time_s: Floats, can_id: int, data: np.ndarray, length: int) -> Frames:
    count = len(time_s)
    zeros, lengths = np.zeros(count, np.uint8), np.full(count, length, np.uint8)
    return Frames(time_s, zeros, np.full(count, can_id, np.uint32), zeros, lengths, data, (_BUS,))


def repeat_traffic(messages: Mapping[MessageKey, Frames], start_s: float, end_s: float) -> Messages:
    """Return the first bus of `messages`, replayed forward and backward to fill an interval."""
    messages = {key: frames for key, frames in messages.items() if key.bus == min(messages).bus}
    first_s = min(frames.time_s[0] for frames in messages.values())
    span_s = max(frames.time_s[-1] for frames in messages.values()) - first_s + 0.01
    looped = {}
    for key, frames in messages.items():
        rows, elapsed_s = np.arange(len(frames)), frames.time_s - first_s
        laps = range(int((end_s - start_s) / span_s) + 1)
        time_s = np.concatenate([start_s + lap * span_s + elapsed_s for lap in laps])
        rows = np.concatenate([rows[:: -1 if lap % 2 else 1] for lap in laps])[time_s < end_s]
        if len(rows):
            looped[MessageKey(_BUS, key.can_id)] = create_frames(
                time_s[: len(rows)], key.can_id, frames.data[rows], int(frames.length[0])
            )
    return looped


def pack_signals(truth: Truth, traffic: Messages, rng: np.random.Generator) -> Messages:
    """Return `traffic` plus messages that carry the signals of `truth` in a random layout.

    Ids, rates, byte order, resolutions, number formats and positions are random. Some messages
    have a counter and a checksum, some are CAN FD, and some are multiplexed.
    """
    names = [name for name in truth.signals if name not in WHEELS]
    rng.shuffle(names)
    groups = [names[start : start + 2] for start in range(0, len(names), 2)]
    if WHEELS[0] in truth.signals:
        groups.append([str(name) for name in rng.permutation(WHEELS)])
    free_ids = sorted(set(range(0x20, 0x600)) - {key.can_id for key in traffic})
    messages = dict(traffic)
    for can_id, group in zip(rng.permutation(free_ids).tolist(), groups, strict=False):
        period_s = rng.choice((0.01, 0.02, 0.04))
        time_s = np.arange(truth.time_s[0] + rng.uniform(0, period_s), truth.time_s[-1], period_s)
        values = {name: np.interp(time_s, truth.time_s, truth.signals[name]) for name in group}
        data = _encode_message(values, rng)
        messages[MessageKey(_BUS, can_id)] = create_frames(time_s, can_id, data, data.shape[1])
    return messages


def _encode_message(values: dict[str, Floats], rng: np.random.Generator) -> np.ndarray:
    count, is_wheels = len(next(iter(values.values()))), len(values) == 4
    length = 32 if rng.random() < 0.15 else 8
    bits = np.zeros((count, 8 * length), np.uint8)
    is_big_endian = rng.random() < 0.5
    order = BitRange(8 * length - 8, 8 * length, "big_endian") if is_big_endian else None
    positions = (order or BitRange(0, 8 * length)).bits
    cursor = 0 if is_wheels else 8 + int(rng.integers(0, 4)) + 8 * int(rng.integers(0, length - 7))
    wheel_choice = rng.random()
    for name, signal in values.items():
        raw, bit_count = _encode_values(
            name, signal, wheel_choice if is_wheels else rng.random(), rng
        )
        bits[:, positions[cursor : cursor + bit_count]] = raw[:, None] >> np.arange(bit_count) & 1
        cursor += 16 if is_wheels else bit_count + int(rng.integers(0, 4))
    data = np.packbits(bits, axis=1, bitorder="little")
    if not is_wheels:
        if rng.random() < 0.15:  # Every second frame is another page.
            data[1::2] = rng.integers(0, 256, length, np.uint8)
            data[:, 0] = np.arange(count) % 2
        elif rng.random() < 0.7:
            data[:, 0] = np.arange(count) % 16
        data[:, -1] = 0
        data[:, -1] = data.sum(axis=1) * (rng.random() < 0.7)
    return data


def _encode_values(
    name: str, values: Floats, choice: float, rng: np.random.Generator
) -> tuple[Ints, int]:
    """Return the raw values and the bit count, with the resolution at the fraction `choice`."""
    if (suffix := name.rpartition("_")[2]) not in _ENCODINGS:
        return np.rint(values).astype(np.int64), 1
    resolutions, full_scale = _ENCODINGS[suffix]
    resolution = resolutions[int(choice * len(resolutions))]
    raw = np.rint(values / resolution).astype(np.int64)
    bit_count = int(full_scale / resolution).bit_length()
    if suffix in _UNIPOLAR:
        return np.maximum(raw, 0), bit_count
    raw *= rng.choice((-1, 1))
    encodings = (raw, raw, raw + (1 << bit_count) - 100, np.abs(raw) | (raw < 0) << bit_count)
    return encodings[rng.integers(len(encodings))], bit_count + 1


def create_car(trip: Trip, start_s: float, rng: np.random.Generator) -> Truth:
    """Return the noisy sensors of `trip` with look-alikes. Each optional sensor may be absent."""
    count = len(trip.time_s)

    def add_noise(values: Floats, std: float) -> Floats:
        return values + rng.normal(0, std, count)

    speed_mps = np.where(trip.speed_mps > 0.1, add_noise(trip.speed_mps, 0.01), 0)
    gear_ratios = np.array((430, 250, 165, 120, 95, 75))[
        np.searchsorted((5.5, 10, 15, 20, 26), trip.speed_mps)
    ]
    smoothed_ratios = np.convolve(np.pad(gear_ratios, 40, "edge"), np.ones(81) / 81, "valid")
    steering_deg = trip.steering_deg * rng.uniform(0.85, 1.15)
    steering_rate_dps = np.gradient(steering_deg, trip.time_s)
    torque_nm = 3 * np.tanh(trip.accel_lat_mps2 / 1.5) + 0.5 * np.tanh(steering_rate_dps / 5)
    signals = {
        "speed_mps": speed_mps,
        "steering_deg": add_noise(steering_deg, 0.03),
        "engine_rpm": add_noise(np.maximum(smoothed_ratios * trip.speed_mps, 780), 4),
        "steering_torque_nm": add_noise(torque_nm, 0.05),
        "accelerator_pct": np.clip(trip.drive_force_n / 50, 0, 100),
        "brake_pressed": 1.0 * (trip.drive_force_n < -100),
    }
    optional = {
        "yaw_rate_dps": add_noise(np.degrees(trip.yaw_rate_rps), 0.1),
        "accel_lat_mps2": add_noise(trip.accel_lat_mps2, 0.06),
        "accel_long_mps2": add_noise(trip.accel_long_mps2, 0.06),
        "steering_rate_dps": add_noise(steering_rate_dps, 0.6),
    }
    signals |= {name: values for name, values in optional.items() if rng.random() < 0.7}
    if rng.random() < 0.7:
        for name, wheel_mps in zip(WHEELS, trip.wheel_mps.T, strict=True):
            noisy_mps = add_noise(wheel_mps, 0.015) * rng.normal(1, 0.002)
            signals[name] = np.where(wheel_mps > 0.1, noisy_mps, 0)
    return Truth(start_s + trip.time_s, signals)


def synthesize_motion(trip: Trip, rng: np.random.Generator) -> VideoMotion:
    """Return odometry without a video: the true motion with a model of the errors of odometry.

    The errors are a wrong focal length, jitter, a random walk of the scale and a varying depth.
    """
    start_s = rng.uniform(0, 0.2) * trip.time_s[-1]
    time_s = np.arange(start_s, trip.time_s[-1] - 1, 0.1)
    count = len(time_s)
    speed_mps = np.maximum(np.interp(time_s, trip.time_s, trip.speed_mps), 1e-3)
    yaw_rate_dps = np.degrees(np.interp(time_s, trip.time_s, trip.yaw_rate_rps))
    yaw_rate_dps *= rng.uniform(0.75, 1.35)
    yaw_rate_dps += rng.normal(0, rng.uniform(0.15, 1), count) * np.minimum(speed_mps / 5, 1)
    depth_m = rng.uniform(10, 60) * np.exp(0.4 * _generate_markov_noise(count, 30, rng))
    log_speed = np.log(speed_mps) + rng.normal(0, rng.uniform(0.003, 0.03), count)
    log_ratio = np.diff(log_speed, prepend=np.nan) + rng.normal(0, rng.uniform(0.002, 0.012), count)
    flow = 60 * speed_mps / depth_m
    begin_s = time_s - start_s - 0.05
    return VideoMotion(begin_s, begin_s + 0.1, yaw_rate_dps, flow, speed_mps / depth_m, log_ratio)


def synthesize_track(
    time_s: Floats, speed_mps: Floats, yaw_rate_dps: Floats, rng: np.random.Generator
) -> dict[str, Floats]:
    """Return the columns of a 1 Hz GPS track, by dead reckoning with noise.

    Each position axis has a Gauss-Markov error of 1.5 m with a 30 s time constant, plus 0.3 m of
    white noise. The receiver's Doppler velocity has 0.15 m/s of noise on each axis.
    """
    steps_s = np.diff(time_s, prepend=time_s[0])
    heading_rad = rng.uniform(0, 6) + np.cumsum(np.radians(yaw_rate_dps) * steps_s)
    velocity_mps = speed_mps * np.exp(1j * heading_rad)
    fix_time_s = np.arange(time_s[0] + rng.random(), time_s[-1], 1.0)
    count = len(fix_time_s)
    position_m = np.interp(fix_time_s, time_s, np.cumsum(velocity_mps * steps_s))
    doppler_mps = np.interp(fix_time_s, time_s, velocity_mps)
    for axis in (1, 1j):
        position_m += axis * (
            1.5 * _generate_markov_noise(count, 30, rng) + rng.normal(0, 0.3, count)
        )
        doppler_mps += axis * rng.normal(0, 0.15, count)
    return {
        "time_s": fix_time_s,
        # At latitude 35°, a degree of latitude is 110,941 m and one of longitude 91,288 m.
        "latitude_deg": 35 + position_m.imag / 110_941,
        "longitude_deg": 10 + position_m.real / 91_288,
        "speed_mps": np.abs(doppler_mps),
        "heading_deg": (90 - np.degrees(np.angle(doppler_mps))) % 360,
    }


def create_track_signals(track: dict[str, Floats], *, has_velocity: bool) -> dict[str, Signal]:
    """Return the signals that importing `track` gives, with or without its Doppler columns."""
    signals = [Signal(name, track["time_s"], values) for name, values in list(track.items())[1:]]
    if not has_velocity:
        velocity = GroundVelocity.from_positions(*signals[:2])
        signals[2:] = velocity.speed, velocity.heading
    return {signal.name: signal for signal in signals if len(signal)}


def _generate_markov_noise(count: int, time_constant: float, rng: np.random.Generator) -> Floats:
    decay = np.exp(-1 / time_constant)
    innovations = rng.normal(0, np.sqrt(1 - decay**2), count)
    return np.asarray(lfilter([1], [1, -decay], innovations, zi=[decay * rng.normal()])[0])
