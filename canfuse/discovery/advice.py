"""What to record so that discovery can decide."""

from collections.abc import Mapping

import numpy as np

from canfuse.discovery.candidates import Candidates
from canfuse.discovery.matching.pipeline import SPEED
from canfuse.discovery.matching.selection import Match
from canfuse.discovery.matching.speed import MIN_SPEED_RANGE_MPS
from canfuse.discovery.matching.turning import STEERING
from canfuse.hints import Command, Message, Option
from canfuse.signals.series import Signal


def list_advice(
    candidates: Candidates,
    matches: Mapping[str, Match],
    references: Mapping[str, Signal],
    *,
    has_video: bool,
) -> list[str]:
    """Return, for speed and steering, why each is missing or estimated, and what settles it."""
    speed, steering = matches.get(SPEED), matches.get(STEERING)
    if not candidates.fields:
        return [
            "No field of the log varies like a measurement. Record while driving, on the "
            "powertrain or chassis bus: many OBD-II ports carry only diagnostic replies."
        ]
    if not (has_video or references.get(SPEED)):
        return [
            Message(
                t"The drive has nothing to compare its frames with. Add its dashcam video or a GPS "
                t"track with {Command('import')}, or record it with OBD-II polling."
            )
        ]
    advice: list[str] = []
    if not speed:
        advice.append(
            _describe_missing_speed(candidates, references.get(SPEED), has_video=has_video)
        )
    elif speed.is_video_scaled:
        advice.append(
            "The scale of speed is only estimated. Check it against the speedometer; a "
            "GPS track or OBD-II speed would measure it."
        )
    if steering and steering.source == "steering_ratio":
        advice.append(
            Message(
                t"The scale of steering assumes a typical wheelbase and steering ratio. To measure "
                t"it, hold the wheel at one full turn for two seconds during a recording, and give "
                t"{Option('wheel-angle', '360')}."
            )
        )
    elif speed and not steering:
        if has_video or references.keys() & {"heading_deg", "yaw_rate_dps"}:
            advice.append(
                "Steering is undecided. Drive a few minutes with left and right turns, some slow "
                "and some fast, and turn the wheel once while the car stands."
            )
        else:
            advice.append(
                Message(
                    t"Steering needs a reference for turning. Add the dashcam video or a GPS track "
                    t"with {Command('import')}."
                )
            )
    return advice


def _describe_missing_speed(
    candidates: Candidates, speed: Signal | None, *, has_video: bool
) -> str:
    route = "Drive a few minutes with two full stops and several changes of speed."
    if speed and not has_video:
        values = speed.drop_invalid().slice_time(*candidates.time_s[[0, -1]]).values
        if not len(values):
            return Message(
                t"The reference speed does not overlap the frames in time. Import it with "
                t"{Option('log-offset')}."
            )
        if np.ptp(values) < 2 * MIN_SPEED_RANGE_MPS:
            return f"Speed is undecided, since the car stands or its speed hardly changes. {route}"
    source = "video" if has_video else "reference, on the same clock to within 2 s,"
    return (
        f"Speed is undecided: no field follows the car's motion clearly enough. Check that the "
        f"{source} is of this drive. {route}"
    )
