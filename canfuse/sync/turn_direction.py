"""Detection of the video's strongest left and right turn, for checking the sign of the log."""

import numpy as np

from canfuse.drive.derived.store import find_logged_signal
from canfuse.drive.drive import Drive
from canfuse.drive.video.chunks import split_into_chunks
from canfuse.drive.video.clips import Clip
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.drive.video.orientation import TURN_HALF_WINDOW_S
from canfuse.odometry.motion import MOTION_EXTRACTOR, load_motion
from canfuse.signals.resample import resample
from canfuse.sync.channels import Channel
from canfuse.sync.fitting.filters import MaskedGaussianFilter
from canfuse.sync.stops import STATIONARY_FLOW_PX_PER_S

_MIN_SPEED_MPS = 3.0  # A slower car may be reversing, where steering and yaw rate are opposed.
_MIN_DURATION_S = 5.0
_MIN_CORRELATION = 0.3
# An unverified mapping may be off by half a turn cycle, which also reverses the sign.
_MIN_UNVERIFIED_CORRELATION = 0.9


def find_turn_times_s(
    drive: Drive, clip: Clip, mapping: ClockMapping, channels: list[Channel]
) -> tuple[float, float] | None:
    """Return the log times of the video's strongest left and right turn, from cached motion.

    Return None if video and log correlate too weakly to determine their relative sign.
    """
    if not (channels and channels[0].allows_sign_flip):
        return None
    motion = load_motion(
        [chunk for chunk in split_into_chunks(clip) if MOTION_EXTRACTOR.is_cached(chunk)]
    )
    time_s = mapping.to_log_time_s(motion.middle_s)
    log = channels[0].compute_interval_means(
        time_s - TURN_HALF_WINDOW_S, time_s + TURN_HALF_WINDOW_S
    )
    mask = np.isfinite(log + motion.yaw_rate_dps) & mapping.is_verified(motion.middle_s)
    mask &= motion.low_quantile_flow_px_per_s > STATIONARY_FLOW_PX_PER_S
    if len(time_s) and (speed := find_logged_signal(drive, "speed_mps")):
        mask &= ~(resample(speed, time_s) < _MIN_SPEED_MPS)
    steps_s = (motion.end_s - motion.begin_s)[mask]
    if steps_s.sum() < _MIN_DURATION_S or not np.ptp(log[mask]):
        return None
    gaussian_filter = MaskedGaussianFilter(mask, float(np.median(steps_s)))
    video = gaussian_filter.apply_low_pass(motion.yaw_rate_dps, TURN_HALF_WINDOW_S / 2)[mask]
    correlation = np.corrcoef(video, log[mask])[0, 1] if np.ptp(video) else 0
    is_verified = mapping.method == "motion"
    if abs(correlation) < (_MIN_CORRELATION if is_verified else _MIN_UNVERIFIED_CORRELATION):
        return None
    # The log's extremes are used, since a single step of the video may be a tracking error.
    signed_log = np.sign(correlation) * log[mask]
    return float(time_s[mask][signed_log.argmax()]), float(time_s[mask][signed_log.argmin()])
