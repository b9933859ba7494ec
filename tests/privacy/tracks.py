"""Synthetic positions and an invented VIN, for the privacy tests."""

from dataclasses import dataclass

import numpy as np

VIN = "WXK3B7CD9ME204816"


@dataclass
class Track:
    time_s: np.ndarray
    speed_mps: np.ndarray
    latitude_deg: np.ndarray
    longitude_deg: np.ndarray


def generate_track(motion, *, origin_deg=(52.516274, 13.377703), seed=0, duration_s=120):
    """Return a 5 Hz track whose `motion` is winding, straight or parked."""
    rng, time_s = np.random.default_rng(seed), np.arange(0, duration_s, 0.2)
    speed_mps = (14 + 6 * np.sin(time_s / 9 + rng.uniform(0, 7))) * (motion != "parked")
    course_rad = rng.uniform(0, 7) + 1.5 * np.sin(time_s / 14) * (motion == "winding")
    offset_deg = np.cumsum(0.2 * speed_mps * np.exp(1j * course_rad)) / 111_320
    longitude_deg = origin_deg[1] + offset_deg.imag / np.cos(np.radians(origin_deg[0]))
    return Track(time_s, speed_mps, origin_deg[0] + offset_deg.real, longitude_deg)
