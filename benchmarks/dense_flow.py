"""The baseline for sync: mean Farneback flow, cross-correlated with the log.

After Fridman et al., "Automated Synchronization of Driving Data Using Vibration and Steering
Events" (arXiv 1510.06113). It is strengthened with true frame timestamps, midpoint times, either
sign, and parabolic interpolation of the peak.
"""

from functools import cache
from pathlib import Path

import av
import cv2
import numpy as np
from scipy.signal import correlate

from canfuse.drive.drive import Drive

_STEP_S = 0.01


@cache
def compute_mean_flow(path: Path, max_frame_count: int | None = None) -> np.ndarray:
    """Return shape (3, steps): video time, and mean horizontal flow and magnitude in px/s."""
    rows, previous_image, previous_s, first_s = [], None, 0.0, None
    with av.open(str(path)) as container:
        container.streams.video[0].codec_context.thread_type = "AUTO"
        for frame in container.decode(video=0):
            image = frame.to_ndarray(width=320, height=240, format="gray")
            first_s = frame.time if first_s is None else first_s
            time_s = frame.time - first_s
            if previous_image is not None:
                flow = cv2.calcOpticalFlowFarneback(
                    previous_image, image, None, 0.5, 3, 15, 3, 5, 1.2, 0
                )
                means = np.array((flow[..., 0].mean(), np.hypot(flow[..., 0], flow[..., 1]).mean()))
                rows.append(((time_s + previous_s) / 2, *(means / (time_s - previous_s))))
            previous_image, previous_s = image, time_s
            if len(rows) == max_frame_count:
                break
    return np.array(rows).T


def estimate_start_s(drive: Drive, clip: Path) -> float:
    name = next(
        name for name in ("yaw_rate_dps", "steering_deg", "speed_mps") if name in drive.signal_names
    )
    signal = drive.signal(name)
    time_s, horizontal_flow, flow_magnitude = compute_mean_flow(clip)
    video, log = (
        np.interp(
            np.arange(sample_time_s[0], sample_time_s[-1], _STEP_S),
            sample_time_s,
            values - values.mean(),
        )
        for sample_time_s, values in (
            (time_s, flow_magnitude if name == "speed_mps" else horizontal_flow),
            (signal.time_s, signal.values),
        )
    )
    correlation = correlate(log, video)
    correlation = correlation if name == "speed_mps" else np.abs(correlation)
    peak = int(correlation[1:-1].argmax()) + 1
    before, peak_value, after = correlation[peak - 1 : peak + 2]
    lag = peak + (before - after) / (2 * (before - 2 * peak_value + after)) - (len(video) - 1)
    return float(signal.time_s[0] - time_s[0] + lag * _STEP_S)
