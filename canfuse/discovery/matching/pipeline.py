"""The order of identification: speed, then the turning signals, then their derivatives."""

from dataclasses import dataclass, field

from canfuse.discovery.candidates import Candidates
from canfuse.discovery.matching.regression import Reference
from canfuse.discovery.matching.secondary import match_blinkers, match_brake, match_derivative
from canfuse.discovery.matching.selection import Match
from canfuse.discovery.matching.speed import match_logged_speed, match_video_speed
from canfuse.discovery.matching.turning import (
    STEERING,
    YAW_RATE,
    match_steering_alone,
    match_turning,
    predict_yaw_rate,
)
from canfuse.discovery.matching.video import VideoSeries
from canfuse.discovery.matching.wheels import find_wheels, label_wheels

SPEED = "speed_mps"
_MIN_COURSE_SPEED_MPS = 1.2
_VIDEO_YAW_SIGMA = 0.3  # From the uncertain field of view.


@dataclass(frozen=True)
class References:
    """What a drive knows of its motion apart from its broadcast frames, on the grid."""

    speeds: list[Reference] = field(default_factory=list)
    yaw_rates: list[Reference] = field(default_factory=list)
    video: VideoSeries | None = None


def match_signals(candidates: Candidates, references: References) -> dict[str, Match]:
    """Return the field of each standard signal that the evidence identifies."""
    speed, yaw_rates = None, references.yaw_rates
    results = filter(None, (match_logged_speed(candidates, item) for item in references.speeds))
    if result := min(results, key=lambda result: result[0].scale_sigma, default=None):
        speed, lag_cells = result
        yaw_rates = [
            _prepare_yaw_rate(yaw_rate, speed, lag_cells * (yaw_rate.source == speed.source))
            for yaw_rate in yaw_rates
        ]
    if video := references.video:
        video_yaw_rate = Reference(
            "video", video.yaw_rate_dps, 0.05, 3, _VIDEO_YAW_SIGMA, is_video=True
        )
        yaw_rates = [video_yaw_rate, *yaw_rates]
        if not (speed := speed or match_video_speed(candidates, video, video_yaw_rate)):
            alone = match_steering_alone(candidates, video_yaw_rate, video.is_stationary)
            if not alone:
                return {}
            # Steering predicts the yaw rate with less noise than the video measures it.
            predicted = predict_yaw_rate(candidates, alone[STEERING], video.is_stationary)
            if not (speed := match_video_speed(candidates, video, predicted)):
                return alone
    if not speed:
        return {}
    matches = {SPEED: speed}
    if yaw_rates:
        wheels = find_wheels(candidates, speed, yaw_rates[0])
        matches |= match_turning(
            candidates, yaw_rates + ([wheels.yaw_rate] if wheels else []), speed
        )
        if wheels:
            yaw_rate = matches.get(YAW_RATE) or wheels.yaw_rate
            matches |= label_wheels(wheels, speed, yaw_rate.values)
    secondary = {
        "accel_long_mps2": match_derivative(candidates, speed, "m/s^2"),
        "brake_pressed": match_brake(candidates, speed),
    }
    if steering := matches.get(STEERING):
        secondary["steering_rate_dps"] = match_derivative(candidates, steering, "deg/s")
        secondary |= match_blinkers(candidates, steering)
    used_fields = [match.field for match in matches.values()]
    return matches | {
        name: match for name, match in secondary.items() if match and match.field not in used_fields
    }


def _prepare_yaw_rate(reference: Reference, speed: Match, lag_cells: int) -> Reference:
    """Remove the receiver's lag, and a course at walking pace, which is mostly noise."""
    reference = reference.remove_lag(lag_cells)
    if reference.integrals is None:
        return reference
    is_moving = speed.values > min(_MIN_COURSE_SPEED_MPS, speed.values.max() / 4)
    return reference.mask_cells(is_moving)
