"""Sync against a 1 Hz GPS course, on synthetic motion."""

import numpy as np
import pytest

from canfuse.odometry.motion import VideoMotion
from canfuse.signals.heading import Course
from canfuse.signals.series import Signal
from canfuse.sync.channels import build_course_channel
from canfuse.sync.fitting.course import fit_lever_arm
from canfuse.sync.fitting.refine import refine_offset

TIME_S = np.arange(1500) / 10
SPEED_MPS = 9 + 6 * np.sin(0.11 * TIME_S)
YAW_RATE_DPS = 20 * np.sin(0.3 * TIME_S) ** 5
OFFSET_S = 1000.0


@pytest.mark.parametrize("video_gain", [0.8, -1.3])
@pytest.mark.parametrize("lever_arm_m", [0, 2.2])
def test_lever_arm_does_not_bias_the_offset(lever_arm_m, video_gain):
    heading_deg = np.cumsum(YAW_RATE_DPS) / 10 - YAW_RATE_DPS / 20
    noise_mps = np.random.default_rng(0).normal(0, 0.03, len(TIME_S))
    lead_rad = np.arctan((lever_arm_m * np.radians(YAW_RATE_DPS) + noise_mps) / SPEED_MPS)
    heading = Signal("", TIME_S[::10] + OFFSET_S, -(heading_deg + np.degrees(lead_rad))[::10] % 360)
    course = Course.from_signals(heading, Signal("", TIME_S + OFFSET_S, SPEED_MPS))
    motion = VideoMotion(TIME_S - 0.05, TIME_S + 0.05, video_gain * YAW_RATE_DPS, *[SPEED_MPS] * 3)

    course, sigma_s = fit_lever_arm(course, [(motion, OFFSET_S + 0.2)])
    channel = build_course_channel(course, sigma_s)
    assert course.lever_arm_m == pytest.approx(lever_arm_m, abs=0.1)
    assert refine_offset(motion, [channel], OFFSET_S + 0.2).offset_s == pytest.approx(
        OFFSET_S, abs=0.015
    )
    errors_dps = np.interp(TIME_S, channel.time_s - OFFSET_S, channel.values) - YAW_RATE_DPS
    assert errors_dps[:-15].std() < 0.6  # The noise alone gives about 0.4.
