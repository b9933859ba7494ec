"""The two passes over the video, both cached by chunk: detection, then tracking and states.

Neither depends on the camera's geometry or on the alignment, so changing those repeats neither.
"""

import math
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import batched, pairwise
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
import torch

from canfuse.arrays import Image, Ints, Numbers
from canfuse.drive.objects import TRACKING_RATE_HZ
from canfuse.drive.video.chunks import Chunk, FrameExtractor, run_extractors
from canfuse.perception.detections import select_objects
from canfuse.perception.hub import get_model_signature
from canfuse.perception.states.hand_signals import TrafficSide
from canfuse.perception.states.reader import StateReader
from canfuse.perception.states.vehicle_lights import WEIGHTS_PATH
from canfuse.perception.tracker import Tracker
from canfuse.progress import Progress
from canfuse.storage.atomic import is_nonempty_file, write_file_atomically
from canfuse.storage.cache import compute_partial_fingerprint

if TYPE_CHECKING:
    from canfuse.perception.detector import Detector
    from canfuse.perception.states.pose import PoseEstimator

_VERSION = 3  # Increment when a pass gives other results for the same settings.
_CPU_DETECTION_PIXELS = 470_000
_DETECTION_PIXELS = 1_000_000  # On an accelerator: the size at which DETR was trained.
_FLOW_PIXELS = 470_000
_CROP_PIXELS = 1_000_000
_ACCELERATOR_BATCH_SIZE = 8


@dataclass(frozen=True)
class PassSettings:
    detector: str
    detection_rate_hz: float
    device: torch.device
    pose_model: str | None
    traffic_side: TrafficSide

    @property
    def detection_pixels(self) -> int:
        return _CPU_DETECTION_PIXELS if self.device.type == "cpu" else _DETECTION_PIXELS


def compute_observations(
    chunks: Sequence[Chunk], settings: PassSettings, progress: Progress
) -> Iterator[Numbers]:
    """Yield each chunk's observations, with track ids that start at 0 in each.

    `chunks` must hold all chunks of their clips. A chunk's last frame is the next one's first.
    """
    passes = _Passes(settings, progress)
    passes.run(chunks)
    return (np.load(passes.get_tracks_path(chunk)) for chunk in chunks)


class _Passes:
    def __init__(self, settings: PassSettings, progress: Progress) -> None:
        self._settings, self._progress = settings, progress
        self._detection_key = (
            _VERSION,
            get_model_signature(settings.detector),
            settings.detection_rate_hz,
            settings.detection_pixels,
        )
        pose_key = settings.pose_model and (
            get_model_signature(settings.pose_model),
            settings.traffic_side,
        )
        self._tracking_key = (
            self._detection_key,
            pose_key,
            compute_partial_fingerprint(WEIGHTS_PATH),
        )
        self._extractor = FrameExtractor(
            "detections",
            self._detection_key,
            self._select_detection_frames,
            lambda chunk, frame: frame.to_rgb(*_fit_size(chunk, settings.detection_pixels)),
            self._detect_objects,
        )
        self._detector: Detector
        self._pose_estimator: PoseEstimator | None = None
        self._pool: ThreadPoolExecutor

    def get_tracks_path(self, chunk: Chunk) -> Path:
        key = (self._tracking_key, chunk.clip.inputs.manifest.camera.mirrored)
        directory = chunk.clip.get_cache_entry("observations", key, lambda _: None)
        return directory / f"{chunk.start_index}.npy"

    def run(self, chunks: Sequence[Chunk]) -> None:
        settings, progress = self._settings, self._progress
        untracked = [
            (chunk, following)
            for chunk, following in zip(chunks, [*chunks[1:], None], strict=True)
            if not is_nonempty_file(self.get_tracks_path(chunk))
        ]
        if not untracked:
            return
        progress.start_stage("Loading the detector", 1)
        if settings.pose_model:
            from canfuse.perception.states.pose import PoseEstimator

            self._pose_estimator = PoseEstimator(settings.pose_model, settings.device)
        with _create_thread_pool() as self._pool:
            if undetected := [chunk for chunk in chunks if not self._extractor.is_cached(chunk)]:
                from canfuse.perception.detector import Detector

                self._detector = Detector(settings.detector, settings.device)
                frame_count = sum(len(self._select_detection_frames(c)) for c in undetected)
                progress.start_stage("Detecting objects", frame_count)
                # Decoding runs far ahead of detection, so it does not drive the progress.
                run_extractors(undetected, self._extractor, "", Progress())
            progress.start_stage("Tracking", sum(c.end_index - c.start_index for c, _ in untracked))
            list(self._pool.map(lambda pair: self._track_chunk(*pair), untracked))

    def _select_detection_frames(self, chunk: Chunk) -> Ints:
        indices = chunk.select_frame_indices(self._settings.detection_rate_hz)
        is_last = chunk.end_index == len(chunk.clip.index)
        return np.union1d(indices, (chunk.start_index, chunk.end_index - 1)[: 1 + is_last])

    def _detect_objects(self, chunk: Chunk, images: list[Image]) -> Numbers:
        def detect_batch(batch: Sequence[Image]) -> Numbers:
            self._progress.raise_if_cancelled()
            return self._detector.detect_objects(batch)

        if self._settings.device.type == "cpu":
            outputs = self._pool.map(detect_batch, batched(images, 1, strict=False))
        else:
            outputs = map(detect_batch, batched(images, _ACCELERATOR_BATCH_SIZE, strict=False))
        frame_indices, parts = iter(self._select_detection_frames(chunk)), []
        aspect_ratio = chunk.clip.index.width / chunk.clip.index.height
        for batch_queries in outputs:
            parts += [
                select_objects(queries, next(frame_indices), aspect_ratio)
                for queries in batch_queries
            ]
            self._progress.add_progress(len(batch_queries))
        return np.concatenate(parts)

    def _track_chunk(self, chunk: Chunk, following: Chunk | None) -> None:
        key_indices = self._select_detection_frames(chunk)
        detections = np.load(self._extractor.get_path(chunk))
        if following and following.start_index == chunk.end_index:
            key_indices = np.append(key_indices, chunk.end_index)
            detections = np.append(detections, np.load(self._extractor.get_path(following)))
        frame_indices = np.union1d(key_indices, chunk.select_frame_indices(TRACKING_RATE_HZ))
        time_s, flow_size = chunk.clip.index.time_s, _fit_size(chunk, _FLOW_PIXELS)
        states = StateReader(self._pose_estimator, self._settings.traffic_side)
        rows = detections[detections["frame_index"] == key_indices[0]]
        tracker, parts = Tracker(rows), dict[int, Numbers]()
        with chunk.clip.open(threads=1) as reader:
            images: dict[int, Image] = {}
            for start, end in pairwise(key_indices.tolist()):
                indices = frame_indices[(frame_indices >= start) & (frame_indices <= end)]
                images = {
                    index: images[index]
                    if index in images
                    else reader.read(index).to_rgb(*_fit_size(chunk, _CROP_PIXELS))
                    for index in indices.tolist()
                }
                greys = [_to_grey(image, flow_size) for image in images.values()]
                rows = tracker.track_interval(
                    greys, indices, time_s[indices], detections[detections["frame_index"] == end]
                )
                for index, image in images.items():
                    if index < end or end == key_indices[-1]:
                        parts[index] = rows[rows["frame_index"] == index]
                        states.add_frame(image, parts[index], float(time_s[index]))
                self._progress.add_progress(end - start)
        observations = np.concatenate([rows[:0], *parts.values()])
        observations["state"] = states.classify_states()
        with write_file_atomically(self.get_tracks_path(chunk), durable=False) as temporary_path:
            np.save(temporary_path, observations)


@contextmanager
def _create_thread_pool() -> Iterator[ThreadPoolExecutor]:
    """Turn torch's threads into workers, since one image per core scales best."""
    thread_count = torch.get_num_threads()
    worker_count = min(thread_count, os.process_cpu_count() or 1)
    torch.set_num_threads(thread_count // worker_count)
    try:
        with ThreadPoolExecutor(worker_count) as pool:
            yield pool
    finally:
        torch.set_num_threads(thread_count)


def _fit_size(chunk: Chunk, max_pixel_count: int) -> tuple[int, int]:
    width, height = chunk.clip.index.width, chunk.clip.index.height
    scale = min(math.sqrt(max_pixel_count / (width * height)), 1)
    return max(round(scale * width), 1), max(round(scale * height), 1)


def _to_grey(image: Image, size: tuple[int, int]) -> Image:
    return np.asarray(cv2.resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), size), np.uint8)
