"""The estimation pipeline, from a drive's video and logged signals to what the drive lacks."""

from dataclasses import dataclass, field, replace

import numpy as np

from canfuse.arrays import Floats
from canfuse.drive.derived.derivations import MOTION_DERIVATION
from canfuse.drive.derived.store import load_logged_signals
from canfuse.drive.drive import Drive
from canfuse.drive.video.calibration import get_manual_fields
from canfuse.estimation.lens import LensFit
from canfuse.estimation.series import RATE_HZ, build_time_grid_s, create_grid_signal
from canfuse.estimation.steering import compute_motion_curvature, fit_steering_model
from canfuse.estimation.video_sensor import VideoSensor
from canfuse.hints import Command, Message, Option
from canfuse.progress import Progress
from canfuse.signals.heading import derive_yaw_rate
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal
from canfuse.sync.stops import STATIONARY_SPEED_MPS
from canfuse.vehicle.kinematics import SteeringModel
from canfuse.video.camera import Camera

_MIN_HEIGHT_SPEED_MPS = 2.0
_MIN_HEIGHT_DURATION_S = 8.0
_MAX_HEIGHT_SPREAD = 0.25  # The median absolute deviation of the height's logarithm.
_HEIGHT_RANGE_M = (0.3, 4.0)
_REVERSE_SPEED_RANGE_MPS = (0.5, 8.0)
_MIN_EXPANSION_FRACTION = 0.15  # Of the video's median expansion at the same speed.
_MIN_CONTRACTION_PER_S = 0.005
_MAX_SCENE_DEPTH_M = 1000.0
_MIN_SPEED_COVERAGE = 0.8  # Of the video. Below it, the gaps get a warning.


@dataclass
class Estimates:
    """The results for one drive. `signals` has values at `time_s`, with NaN where unknown."""

    time_s: Floats = field(default_factory=lambda: np.empty(0))
    signals: dict[str, Floats] = field(default_factory=dict)
    methods: dict[str, str] = field(default_factory=dict)  # By signal.
    camera_fields: dict[str, float] = field(default_factory=dict)
    steering_fields: dict[str, float] = field(default_factory=dict)
    missing_signals: list[str] = field(default_factory=list)  # Neither logged nor estimated.
    warnings: list[str] = field(default_factory=list)


def compute_estimates(drive: Drive, progress: Progress) -> Estimates:
    """Calibrate the camera and the car, and estimate the motion signals that no log has."""
    return _Estimator(drive, progress).compute_estimates()


class _Estimator:
    def __init__(self, drive: Drive, progress: Progress) -> None:
        self._drive, self._progress, self._result = drive, progress, Estimates()
        self._manual_fields = get_manual_fields(drive.manifest)
        loaded = load_logged_signals(drive.inputs, MOTION_DERIVATION.input_names)
        # The logged signals, and the estimates as they are made.
        self._signals = {name: signal for name, signal in loaded.items() if signal.drop_invalid()}
        self._logged_names = set(self._signals)

    def compute_estimates(self) -> Estimates:
        signals, result = self._signals, self._result
        gps_yaw_rate = None
        if "yaw_rate_dps" not in signals and "heading_deg" in signals:
            gps_yaw_rate = derive_yaw_rate(signals["heading_deg"], signals.get("speed_mps"))
        expansion = None
        if clips := [clip for clip in self._drive.clips if clip.entry.sync]:
            decodes_all = not {"speed_mps", "yaw_rate_dps"} <= self._logged_names
            sensor = VideoSensor(clips, self._progress, decodes_all=decodes_all)
            self._estimate_from_video(sensor, gps_yaw_rate)
            expansion = sensor.measure_expansion()
        if gps_yaw_rate and "yaw_rate_dps" not in signals:
            self._add_signal(gps_yaw_rate, "from the heading")
        if "speed_mps" in signals and "yaw_rate_dps" in signals:
            self._apply_vehicle_model(signals["yaw_rate_dps"], signals["speed_mps"])
        if expansion:
            self._remove_reversing(expansion)

        estimates = [signal for name, signal in signals.items() if name in result.methods]
        result.time_s = build_time_grid_s(*estimates)
        result.signals = {
            signal.name: resample(signal, result.time_s).round(3) for signal in estimates
        }
        result.missing_signals = [
            name for name in MOTION_DERIVATION.output_units if name not in signals
        ]
        return result

    def _add_signal(self, signal: Signal, method: str) -> None:
        if signal:
            self._signals[signal.name], self._result.methods[signal.name] = signal, method

    def _get_reference(self, name: str) -> Signal | None:
        """Return a logged signal, unless discovery took its scale from the video or a default."""
        scale_source = self._drive.catalog.vehicle.scale_sources.get(name, "")
        is_assumed = scale_source.startswith(("video", "steering_ratio"))
        return self._signals[name] if name in self._logged_names and not is_assumed else None

    def _estimate_from_video(self, sensor: VideoSensor, gps_yaw_rate: Signal | None) -> None:
        result, reference = self._result, self._get_reference("yaw_rate_dps") or gps_yaw_rate
        if sensor.skipped_clips:
            names = ", ".join(clip.name for clip in sensor.skipped_clips[:3])
            result.warnings.append(f"Clips with another aspect ratio are left out: {names}.")
        if not (lens := sensor.calibrate_lens(self._manual_fields, reference)):
            result.warnings.append("The video shows no driving, so it calibrates nothing.")
            return
        result.camera_fields = {
            name: value
            for name, value in lens.camera_fields.items()
            if name not in self._manual_fields.keys() & {"field_of_view_deg", "distortion"}
        }
        if lens.rejects_reference:
            result.warnings.append(
                "The logged yaw rate or heading turns by another angle than the video does, so it "
                "is not used for calibration. Check its unit."
            )
        if not lens.yaw_scale:
            result.warnings.append(
                Message(
                    t"The drive turns too little to determine the field of view. Add clips with "
                    t"turns, or set {Option('field-of-view')} in {Command('camera')}."
                )
            )
            return
        if "yaw_rate_dps" not in self._logged_names:
            sign = -1 if self._drive.manifest.camera.mirrored else 1
            scale_source = "the heading" if lens.uses_reference else "the field of view"
            yaw_rate = sensor.measure_yaw_rate(sign * lens.yaw_scale)
            self._add_signal(yaw_rate, f"from the video, scaled by {scale_source}")
        if "speed_mps" not in self._logged_names:
            self._estimate_speed(sensor, lens)
        elif speed := self._get_reference("speed_mps"):
            self._estimate_height(sensor.measure_speed(lens, 1, sensor.calibration_chunks), speed)

    def _estimate_speed(self, sensor: VideoSensor, lens: LensFit) -> None:
        height_m = self._manual_fields.get("height_m", Camera.height_m)
        speed = sensor.measure_speed(lens, height_m, sensor.chunks)
        if not speed.values.any():  # The stops alone are no speed signal.
            speed = speed.select_rows(slice(0))
        self._add_signal(speed, f"from the road in the video, for a camera {height_m:g} m high")
        duration_s = sum(np.ptp(chunk.span_s) for chunk in sensor.chunks)
        if (coverage := len(speed) / RATE_HZ / duration_s) < _MIN_SPEED_COVERAGE:
            self._result.warnings.append(
                f"The road has enough texture for a speed in {coverage:.0%} of the video."
            )
        if speed and "height_m" not in self._manual_fields:
            self._result.warnings.append(
                Message(
                    t"The speed is proportional to the camera's height, which is assumed to be "
                    t"{height_m:g} m. To correct it, set {Option('height')} in {Command('camera')}."
                )
            )

    def _estimate_height(self, heights_per_s: Signal, speed: Signal) -> None:
        speed_mps = resample(speed, heights_per_s.time_s, RATE_HZ)
        is_moving = (speed_mps > _MIN_HEIGHT_SPEED_MPS) & (heights_per_s.values > 0)
        if is_moving.sum() < _MIN_HEIGHT_DURATION_S * RATE_HZ:
            return
        heights_m: Floats = speed_mps[is_moving] / heights_per_s.values[is_moving]
        log_heights: Floats = np.log(heights_m)
        log_height = np.median(log_heights)
        height_m = round(float(np.exp(log_height)), 2)
        is_consistent = np.median(np.abs(log_heights - log_height)) < _MAX_HEIGHT_SPREAD
        if is_consistent and _HEIGHT_RANGE_M[0] < height_m < _HEIGHT_RANGE_M[1]:
            self._result.camera_fields["height_m"] = height_m

    def _remove_reversing(self, expansion: Signal) -> None:
        """Delete the estimated turning where the video does not show forward motion.

        Odometry assumes forward motion, and an unsigned speed would invert the steering.
        """
        speed_mps = np.full(len(expansion), np.nan)
        if "speed_mps" in self._logged_names:
            speed_mps = resample(self._signals["speed_mps"], expansion.time_s, RATE_HZ)
        min_mps, max_mps = _REVERSE_SPEED_RANGE_MPS
        is_reversing = expansion.values < -_MIN_CONTRACTION_PER_S
        if (is_moving := speed_mps > min_mps).any():
            inverse_depth = float(np.median(expansion.values[is_moving] / speed_mps[is_moving]))
            min_expansion: Floats = _MIN_EXPANSION_FRACTION * inverse_depth * speed_mps
            if inverse_depth * _MAX_SCENE_DEPTH_M > 1:  # Otherwise the video shows no driving.
                is_reversing |= is_moving & (expansion.values < min_expansion)
        is_reversing &= ~(speed_mps > max_mps)
        if "yaw_rate_dps" in self._logged_names:
            is_reversing &= speed_mps > 0  # A signed speed gives the correct steering.
        reversing = replace(expansion, values=1.0 * is_reversing)
        for name in self._result.methods.keys() & {"yaw_rate_dps", "steering_deg"}:
            signal = self._signals[name]
            self._signals[name] = signal.select_rows(~(resample(reversing, signal.time_s) > 0.5))

    def _apply_vehicle_model(self, yaw_rate: Signal, speed: Signal) -> None:
        """Fit the model to a logged steering angle, or else infer the angle with its defaults."""
        vehicle = self._drive.catalog.vehicle
        model = SteeringModel(vehicle.wheelbase_m, vehicle.steering_ratio)
        if "yaw_rate_dps" in self._logged_names:
            yaw_rate = _remove_gyro_bias(yaw_rate, speed)
        time_s = build_time_grid_s(yaw_rate)
        curvature, speed_mps = compute_motion_curvature(yaw_rate, speed, time_s, RATE_HZ)
        if steering := self._signals.get("steering_deg"):
            steering_deg = resample(steering, time_s, RATE_HZ)
            has_scale = self._get_reference("steering_deg") is not None
            fits_ratio = has_scale and "steering_ratio" in vehicle.defaults
            self._result.steering_fields = fit_steering_model(
                model, steering_deg, curvature, speed_mps, RATE_HZ, fits_ratio=fits_ratio
            )
            return
        values = model.compute_steering_deg(curvature, speed_mps)
        self._add_signal(
            create_grid_signal("steering_deg", time_s, values),
            f"from yaw rate and speed, for a wheelbase of {model.wheelbase_m:g} m and a steering "
            f"ratio of {model.steering_ratio:g}",
        )


def _remove_gyro_bias(yaw_rate: Signal, speed: Signal) -> Signal:
    is_stationary = np.abs(resample(speed, yaw_rate.time_s)) < STATIONARY_SPEED_MPS
    if is_stationary.sum() < 2 * yaw_rate.rate_hz or not is_stationary.any():
        return yaw_rate
    return replace(yaw_rate, values=yaw_rate.values - np.nanmedian(yaw_rate.values[is_stationary]))
