"""Rendering of a drive's frames with the overlay, for the player and the video export."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import batched
from typing import TYPE_CHECKING, Self

import cv2
import numpy as np

from canfuse.arrays import Floats, Image, find_true_runs
from canfuse.drawing.birdseye import draw_birdseye
from canfuse.drawing.overlay import OverlayGeometry, OverlayValues
from canfuse.drawing.style import DEFAULT_STYLE
from canfuse.drive.drive import Drive, open_drive
from canfuse.drive.events import read_events
from canfuse.drive.info import suggest_signals
from canfuse.drive.objects import load_frame_objects
from canfuse.drive.video.camera_settings import get_camera, get_steering_model
from canfuse.drive.video.clips import MAX_FRAME_DISTANCE_S, Clip, concatenate_clips
from canfuse.drive.video.thumbnails import Thumbnails
from canfuse.ml.steering.data.examples import is_in_training_set
from canfuse.playback.composition import PENDING_IMAGE, CameraImage, Composition
from canfuse.playback.driven_path import integrate_driven_path
from canfuse.playback.frame_source import CameraFrames
from canfuse.playback.gauge_source import GaugeSource
from canfuse.playback.models import (
    Prediction,
    create_steering_predictors,
    create_trajectory_predictors,
    make_unique_names,
    split_predictions,
)
from canfuse.progress import Progress
from canfuse.signals.resample import resample
from canfuse.signals.series import Signal
from canfuse.signals.standard import FRICTION
from canfuse.storage.home import PathLike
from canfuse.sync.stops import find_log_stops
from canfuse.video.reader import VideoFrame

if TYPE_CHECKING:
    from canfuse.ml.registry import AnyModel

_PREDICTION_BATCH_SIZE = 16
# A read-out of these signals equals the overlay's value at the nearest frame.
_FRAME_SAMPLED_SIGNALS = ("steering_deg", "speed_mps", *FRICTION)


class Playback:
    """Renders a drive's frames, addressed by their index in `frames`. Not thread-safe.

    An unaligned drive plays its clips consecutively, without an overlay.
    """

    def __init__(self, drive: Drive, models: Sequence[AnyModel] = ()) -> None:
        self.drive = drive
        self.models = models
        self.model_names = make_unique_names([model.name for model in models])
        self.is_aligned = len(drive.timeline) > 0
        self.frames = (
            drive.timeline if self.is_aligned else concatenate_clips(drive, keep_overlap=True)
        )
        self.geometry = get_overlay_geometry(drive)
        self.gauges = GaugeSource(
            drive, self.frames.time_s, self.frames.rate_hz if self.is_aligned else None
        )
        self.predictors = create_steering_predictors(drive, models)
        self._predictor_names = make_unique_names([item.model.name for item in self.predictors])
        self.scene, self.trajectory_predictors = create_trajectory_predictors(drive, models)
        self.objects = load_frame_objects(drive)
        self.style = DEFAULT_STYLE
        self.shows_overlay, self.shows_saliency = self.is_aligned, False
        self.shows_objects, self.blurs_objects = True, False
        self.thumbnails = [Thumbnails(clip) for clip in self.frames.clips]
        self.cameras = CameraFrames(drive)
        bounds_s = [*drive.span_s, *self.frames.time_s[:1], *self.frames.time_s[-1:]]
        self.span_s = (float(min(bounds_s)), float(max(bounds_s)))
        self.trim_range_s = (
            max(drive.trim_range_s[0], self.span_s[0]),
            min(drive.trim_range_s[1], self.span_s[1]),
        )
        speed = drive.find_signal("speed_mps")
        self.markers_s = [
            event.time_s for event in read_events(drive.directory) if event.kind == "marker"
        ]
        if self.is_aligned:  # Resamples the signals on the loading thread.
            self.get_overlay_values(0, with_trajectories=False)
        self.stops = find_log_stops(speed) if speed else []

    @property
    def steering_deg(self) -> Floats:
        """The steering angle at each frame."""
        return self.gauges.sample_signal("steering_deg")

    @property
    def default_signals(self) -> list[str]:
        """The signals to plot until the user selects others."""
        names = self.drive.manifest.trim.signals or suggest_signals(self.drive)
        return sorted(names, key=lambda name: name != "steering_deg")[:3]

    @property
    def initial_time_s(self) -> float:
        """The start time: with a model, that of the longest interval outside its training set."""
        frames = self.frames.slice_time(*self.trim_range_s)
        trained_on = self.predictors[0].model.metadata.split.trained_on if self.predictors else {}
        unseen_runs = find_true_runs(~is_in_training_set(frames, trained_on))
        if not unseen_runs:
            return self.trim_range_s[0]
        return float(frames.time_s[max(unseen_runs, key=lambda run: run[1] - run[0])[0]])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for predictor in self.predictors:
            predictor.close()
        self.cameras.close()

    def read_frame(self, index: int) -> VideoFrame:
        return self.cameras.forward.read_frame(*self._locate_index(index))

    def is_frame_cached(self, index: int) -> bool:
        """Return whether `read_frame` would decode nothing. Thread-safe."""
        return self.cameras.forward.is_cached(*self._locate_index(index))

    def prefetch_frames(self, index: int) -> Iterator[None]:
        """Decode the frames around `index` into the cache, and yield after each one."""
        return self.cameras.forward.prefetch_frames(*self._locate_index(index))

    def render(
        self, index: int, width: int, height: int, *, skip_slow_models: bool = False
    ) -> Image:
        """Return the frame with the overlay, at the largest size within `width` x `height`.

        `skip_slow_models` uses the latest prediction of a busy model instead of waiting for it.
        """
        frame = self.read_frame(index)
        for predictor in self.predictors:
            predictor.process_frame(index, frame, allow_async=skip_slow_models)

        def draw_with_saliency(width: int, height: int) -> Image:
            image = frame.to_display_rgb(width, height)
            self.predictors[0].draw_saliency(image, index, frame)
            return image

        shows_saliency = self.shows_saliency and self.predictors
        to_rgb = draw_with_saliency if shows_saliency else frame.to_display_rgb
        return self._build_composition(index, to_rgb).draw_image(width, height)

    def iter_compositions(self, indices: Iterable[int]) -> Iterator[Composition]:
        """Decode and predict ascending `indices` in batches. Any thread may draw the results."""
        batch_size = _PREDICTION_BATCH_SIZE if self.predictors else 1
        for batch in batched(indices, batch_size, strict=False):
            frames = {index: self.read_frame(index) for index in batch}
            for predictor in self.predictors:
                predictor.process_frames(frames)
            for index in batch:
                yield self._build_composition(index, frames[index].to_display_rgb)

    def render_without_predictions(self, index: int, width: int, height: int) -> Image | None:
        """Return the frame without running the models, or None if all have predicted it.

        A model may need many preceding frames, so this serves as a preview after a seek.
        """
        if all(math.isfinite(predictor.values[index]) for predictor in self.predictors):
            return None
        return self._build_composition(index, self.read_frame(index).to_display_rgb).draw_image(
            width, height
        )

    def render_thumbnail(self, index: int, width: int, height: int) -> Image | None:
        """Return the nearest thumbnail with the overlay, as a preview. Thread-safe."""
        if (thumbnail := self.get_thumbnail(index)) is None:
            return None

        def resize_thumbnail(width: int, height: int) -> Image:
            return np.asarray(cv2.resize(thumbnail, (width, height)), np.uint8)

        return self._build_composition(index, resize_thumbnail, is_preview=True).draw_image(
            width, height
        )

    def get_thumbnail(self, index: int) -> Image | None:
        return self.thumbnails[self.frames.clip_index[index]].find_thumbnail(
            self.frames.frame_index[index]
        )

    def _build_composition(
        self, index: int, to_rgb: Callable[[int, int], Image], *, is_preview: bool = False
    ) -> Composition:
        """A preview decodes nothing, and runs no trajectory model."""
        (clip, frame_index), style = self._locate_index(index), self.style
        boxes = self.objects.get_boxes(clip, frame_index) if self.objects else None
        return Composition(
            CameraImage((clip.index.width, clip.index.height), to_rgb),
            {
                name: PENDING_IMAGE
                if is_preview
                else self.cameras.read_image(name, clip, frame_index)
                for name in style.cameras
                if name in self.cameras.others
            },
            style,
            self.geometry,
            self.get_overlay_values(index, with_trajectories=not is_preview)
            if self.shows_overlay
            else None,
            blurred_boxes=boxes if self.blurs_objects else None,
            outlined_boxes=boxes if self.shows_objects else None,
        )

    def get_overlay_values(self, index: int, *, with_trajectories: bool = True) -> OverlayValues:
        predictions = [
            Prediction(name, predictor.model.metadata.network, predictor.get_latest_value(index))
            for name, predictor in zip(self._predictor_names, self.predictors, strict=True)
        ]
        predicted_deg, readouts = split_predictions(
            predictions, lambda name: self.gauges.sample_signal(name)[index], self.style.speed_unit
        )
        speed_mps, yaw_rate_dps = map(self.gauges.sample_signal, ("speed_mps", "yaw_rate_dps"))
        return OverlayValues(
            self.gauges.get_values(index, with_map="map" in self.style.gauges),
            predicted_deg,
            [
                predictor.predict_trajectory(float(self.frames.time_s[index]))
                for predictor in self.trajectory_predictors
                if with_trajectories
            ],
            integrate_driven_path(self.frames.time_s, speed_mps, yaw_rate_dps, index),
            readouts=readouts,
        )

    def find_frame_index(self, time_s: float) -> int | None:
        """Return the index in `frames` of the frame shown at `time_s`, or None in a video gap."""
        if not len(self.frames):
            return None
        index = self.frames.find_nearest_index(time_s)
        return index if abs(self.frames.time_s[index] - time_s) <= MAX_FRAME_DISTANCE_S else None

    def get_displayed_value(self, signal: Signal, time_s: float) -> float:
        """Return the overlay's value of `signal` at `time_s`, or NaN where it has no data.

        A signal that the overlay does not show is interpolated or held, as in an export.
        """
        frame_index = self.find_frame_index(time_s) if self.is_aligned else None
        if frame_index is not None and signal.name in _FRAME_SAMPLED_SIGNALS:
            return float(self.gauges.sample_signal(signal.name)[frame_index])
        if frame_index is not None and signal.name not in self.drive.catalog.signals:
            time_s = float(self.frames.time_s[frame_index])  # A model's curve, sampled per frame.
        window = signal.slice_time(time_s - signal.gap_s, time_s + signal.gap_s)
        return float(resample(window, np.array([time_s]))[0])

    def render_scene(self, time_s: float, width: int, height: int) -> Image:
        """Return the bird's-eye view of `scene`, which must exist. Thread-safe."""
        assert self.scene
        paths = [predictor.predict_trajectory(time_s) for predictor in self.trajectory_predictors]
        heatmap = (
            self.trajectory_predictors[0].compute_heatmap(time_s)
            if paths and self.shows_saliency
            else None
        )
        return draw_birdseye(self.scene, time_s, width, height, paths, heatmap)

    def locate_frame(self, index: int) -> tuple[Clip, float]:
        """Return the frame's clip and video time."""
        clip, frame_index = self._locate_index(index)
        return clip, float(clip.index.time_s[frame_index])

    def convert_time_s(self, previous: Playback, time_s: float) -> float:
        """Return the log time of the frame that `previous` shows at `time_s`.

        `previous` is a playback of the same drive before its sync changed.
        """
        if (index := previous.find_frame_index(time_s)) is not None:
            clip, video_time_s = previous.locate_frame(index)
            for candidate_clip, indices in self.frames.group_by_clip():
                if candidate_clip.entry.file == clip.entry.file:
                    times_s = candidate_clip.index.time_s[self.frames.frame_index[indices]]
                    return float(
                        self.frames.time_s[indices[np.abs(times_s - video_time_s).argmin()]]
                    )
        return min(max(time_s, self.span_s[0]), self.span_s[1])

    def _locate_index(self, index: int) -> tuple[Clip, int]:
        return self.frames.clips[self.frames.clip_index[index]], int(self.frames.frame_index[index])


def get_overlay_geometry(drive: Drive) -> OverlayGeometry:
    return OverlayGeometry(get_camera(drive), get_steering_model(drive))


def open_playback(
    drive: PathLike | Drive,
    models: Sequence[PathLike | AnyModel] = (),
    progress: Progress | None = None,
) -> Playback:
    if not models:
        return Playback(open_drive(drive, progress))
    from canfuse.ml.model import load_model

    return Playback(open_drive(drive, progress), [load_model(model) for model in models])
