"""Per-frame predictions and targets, and the metrics and worst frames derived from them."""

from dataclasses import dataclass

import numpy as np

from canfuse.arrays import Bools, Floats
from canfuse.drive.drive import Drive
from canfuse.drive.video.clips import Timeline
from canfuse.labels.store import compute_tag_mask, list_labels
from canfuse.ml.reports.scores import Evaluation, Score, Scores, compute_score
from canfuse.ml.spec import CURVE_THRESHOLDS, MIN_MOVING_SPEED_MPS, NetworkSpec
from canfuse.ml.steering.baselines import Predictions
from canfuse.ml.steering.data.examples import sample_speed_mps
from canfuse.ml.steering.metadata import WorstFrame
from canfuse.ml.training.split import GAP_S

_WORST_FRAME_COUNT = 8


@dataclass(frozen=True)
class EvaluationFrames:
    spec: NetworkSpec
    frames: list[tuple[Drive, Timeline]]  # The evaluated frames, in the order of the arrays.
    targets: Floats  # (samples, horizons, targets)
    predictions: Predictions

    @property
    def errors_deg(self) -> Floats:
        return self.predictions.model[:, 0, 0] - self.targets[:, 0, 0]

    def get_baseline(self, name: str) -> Floats:
        return np.broadcast_to(self.predictions.baselines[name], self.targets.shape)

    def get_tag_masks(self) -> dict[str, Bools]:
        """Return the frame mask of each label tag that covers any evaluated frame."""
        labels = [list_labels(drive) for drive, _ in self.frames]
        masks = {
            tag: np.concatenate(
                [
                    compute_tag_mask(drive_labels, [tag], frames.time_s)
                    for drive_labels, (_, frames) in zip(labels, self.frames, strict=True)
                ]
            )
            for tag in sorted({label.tag for drive_labels in labels for label in drive_labels})
        }
        return {tag: mask for tag, mask in masks.items() if mask.any()}

    def is_curve(self) -> Bools:
        return np.abs(self.targets[:, 0, 0]) >= CURVE_THRESHOLDS.get(self.spec.target, np.inf)

    def compute_evaluation(self) -> Evaluation:
        has_target = np.isfinite(self.targets[..., 0]).T
        by_horizon = [
            self._compute_scores(mask, index) for index, mask in enumerate(has_target) if mask.any()
        ]
        speed_mps = np.abs(
            np.concatenate(
                [sample_speed_mps(drive, frames.time_s) for drive, frames in self.frames]
            )
        )
        masks = (
            self.is_curve(),
            speed_mps >= MIN_MOVING_SPEED_MPS,
            speed_mps < MIN_MOVING_SPEED_MPS,
        )
        curves, moving, standing = (
            self._compute_scores(mask) if mask.any() else None for mask in masks
        )
        return Evaluation(
            **vars(by_horizon[0]),
            curves=curves,
            by_label={
                tag: self._compute_scores(mask) for tag, mask in self.get_tag_masks().items()
            },
            by_horizon=by_horizon,
            moving=moving,
            standing=standing,
            target=self.spec.target,
            unit=self.spec.target_unit,
            is_target_estimated=self.spec.is_target_estimated,
        )

    def _compute_scores(self, mask: Bools, horizon: int = 0) -> Scores:
        def score_target(rows: Bools, target: int) -> tuple[Score, dict[str, Score]]:
            selection = (rows, horizon, target)
            baselines = {
                name: self.get_baseline(name)[selection] for name in self.predictions.baselines
            }
            return compute_score(self.predictions.model[selection], self.targets[selection]), {
                name: compute_score(baseline, self.targets[selection])
                for name, baseline in baselines.items()
                if np.isfinite(baseline[0])
            }

        has_speed = mask & np.isfinite(self.targets[:, horizon, -1]) & self.spec.predicts_speed
        speed = score_target(has_speed, 1) if has_speed.any() else (None, {})
        return Scores(
            int(mask.sum()), *score_target(mask, 0), self.spec.horizons_s[horizon], *speed
        )

    def locate_sample(self, sample: int) -> tuple[Drive, Timeline, int]:
        for drive, frames in self.frames:
            if sample < len(frames):
                return drive, frames, sample
            sample -= len(frames)
        raise IndexError(sample)

    def find_worst_frames(self) -> dict[int, WorstFrame]:
        """Return the largest errors by sample index, at least GAP_S apart within a clip."""
        errors_deg, worst = self.errors_deg, dict[int, WorstFrame]()
        for sample in np.argsort(-np.abs(errors_deg)):
            drive, frames, row = self.locate_sample(sample)
            clip = frames.clips[frames.clip_index[row]]
            fingerprint = clip.entry.fingerprint
            video_time_s = float(clip.index.time_s[frames.frame_index[row]])
            if not any(
                selected.clip == fingerprint and abs(selected.video_time_s - video_time_s) < GAP_S
                for selected in worst.values()
            ):
                worst[int(sample)] = WorstFrame(
                    drive.name,
                    fingerprint,
                    video_time_s,
                    float(errors_deg[sample]),
                    self.spec.target_unit,
                )
            if len(worst) == _WORST_FRAME_COUNT:
                break
        return worst
