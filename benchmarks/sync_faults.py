"""Coverage of the uncertainty that `sync` states, with faults injected into video or log."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import cv2
import numpy as np

from benchmarks.harness import LowerBound, UpperBound
from benchmarks.real_drives import TRUTHS
from benchmarks.sync_variants import (
    Variant,
    drop_frames,
    extend_stop,
    load_variant,
    reduce_to_obd_speed,
    remove_own_lap,
    simulate_stabilisation,
    slice_clip,
    warp_log,
)
from canfuse.progress import Progress
from canfuse.sync.channels import build_channels
from canfuse.sync.pipeline import align_clips

TARGETS = {
    "sync_faults_other_day_accepted_count": UpperBound(0),
    "sync_faults_coverage": LowerBound(0.95),
    "sync_faults_matching_accepted_fraction": LowerBound(0.95),
}
_REPEAT_COUNT = 4
_MAX_CLIP_S = 150.0  # Only the case `lost_in_long_clip` uses more.
_TRUTH_TOLERANCES_S = {"thunderhill": 0.1}  # Its clock is inferred.

type Fault = Callable[[Variant, np.random.Generator], Variant]


@dataclass(frozen=True)
class FaultResult:
    """`error_s` is that of the worst aligned frame. It is NaN if the clip is undecided."""

    error_s: float = np.nan
    uncertainty_s: float = np.nan
    aligned_fraction: float = 0.0
    summary: str = ""


def _drop_seconds(variant: Variant, rng: np.random.Generator) -> Variant:
    index = variant.clip.index
    frame_count = round(rng.uniform(0.5, 3) / index.period_s)
    return drop_frames(variant, rng.uniform(10, index.duration_s - 13), frame_count)


def _drop_seconds_near_end(variant: Variant, rng: np.random.Generator) -> Variant:
    index = variant.clip.index
    lost_s, margin_s = rng.uniform(0.5, 3), rng.uniform(1, 10)
    cut_time_s = rng.choice((margin_s, index.duration_s - lost_s - margin_s))
    return drop_frames(variant, cut_time_s, round(lost_s / index.period_s))


def _drop_few_frames(variant: Variant, rng: np.random.Generator, frame_count: int) -> Variant:
    return drop_frames(variant, rng.uniform(1, variant.clip.index.duration_s - 2), frame_count)


def _warp_randomly(variant: Variant, rng: np.random.Generator) -> Variant:
    return warp_log(variant, rng.uniform(0.5, 1), rng)


MATCHING_CASES: dict[str, Fault] = {
    "matching": lambda variant, _: variant,
    "matching_speed_only": reduce_to_obd_speed,
    "lost_seconds": _drop_seconds,
    "lost_in_long_clip": _drop_seconds,
    "lost_near_end": _drop_seconds_near_end,
    "lost_one_frame": partial(_drop_few_frames, frame_count=1),
    "lost_two_frames": partial(_drop_few_frames, frame_count=2),
    "stabilised": lambda variant, rng: simulate_stabilisation(variant, rng.uniform(0.15, 0.5)),
}
OTHER_DAY_CASES: dict[str, Fault] = {
    "warped": _warp_randomly,
    "warped_longer_stop": lambda variant, rng: extend_stop(warp_log(variant, 0.5, rng), 20),
    "warped_speed_only": lambda variant, rng: reduce_to_obd_speed(
        _warp_randomly(variant, rng), rng
    ),
    "other_laps": lambda variant, _: remove_own_lap(variant),
}
# The drives to which a case is limited.
_CASE_DRIVES = {
    "matching_speed_only": ("kitti-07",),
    "warped_speed_only": ("kitti-07",),
    "lost_in_long_clip": ("thunderhill",),
    "other_laps": ("thunderhill",),
}


def run_case(case: str, name: str, seed: int, repeat: int) -> FaultResult:
    """Sync one random version of drive `name` with the fault `case`."""
    rng = np.random.default_rng([seed, repeat, *f"{case} {name}".encode()])
    variant = load_variant(name, seed)
    duration_s = variant.clip.index.duration_s
    if case != "lost_in_long_clip":
        length_s = min(duration_s, _MAX_CLIP_S) * rng.uniform(0.85, 1)
        begin_s = rng.uniform(0, duration_s - length_s)
        variant = slice_clip(variant, begin_s, begin_s + length_s)
    variant = (MATCHING_CASES | OTHER_DAY_CASES)[case](variant, rng)
    (alignment,) = align_clips([variant.clip], build_channels(variant.signals), Progress()).values()
    if not (mapping := alignment.mapping):
        return FaultResult(summary=alignment.format_summary())
    time_s = variant.clip.index.time_s
    is_aligned = mapping.is_verified(time_s)
    error_s = np.abs(mapping.to_log_time_s(time_s) - variant.true_time_s)[is_aligned].max()
    return FaultResult(
        error_s, mapping.uncertainty_s or 0.0, is_aligned.mean(), alignment.format_summary()
    )


def run_benchmark(seed: int) -> dict[str, float]:
    cv2.setNumThreads(1)
    metrics: dict[str, float] = {}
    is_covered, other_day_results = [], []
    for case in MATCHING_CASES | OTHER_DAY_CASES:
        names = [name for name in _CASE_DRIVES.get(case, TRUTHS) for _ in range(_REPEAT_COUNT)]
        results = [run_case(case, name, seed, repeat) for repeat, name in enumerate(names)]
        accepted = [
            (name, result)
            for name, result in zip(names, results, strict=True)
            if result.aligned_fraction
        ]
        metrics[f"{case}_accepted_fraction"] = len(accepted) / len(results)
        if case in OTHER_DAY_CASES:
            other_day_results += results
        elif accepted:
            is_case_covered = [
                result.error_s <= result.uncertainty_s + _TRUTH_TOLERANCES_S.get(name, 0)
                for name, result in accepted
            ]
            is_covered += is_case_covered
            columns = [
                (result.error_s, result.uncertainty_s, result.aligned_fraction)
                for _, result in accepted
            ]
            errors_s, uncertainties_s, aligned_fractions = np.transpose(columns)
            metrics |= {
                f"{case}_coverage": float(np.mean(is_case_covered)),
                f"{case}_median_error_ms": 1000 * np.median(errors_s),
                f"{case}_median_uncertainty_ms": 1000 * np.median(uncertainties_s),
                f"{case}_aligned_frames": np.mean(aligned_fractions),
            }
    metrics |= {
        "other_day_count": len(other_day_results),
        "other_day_accepted_count": sum(
            result.aligned_fraction > 0 for result in other_day_results
        ),
        "accepted_count": len(is_covered),
        "coverage": float(np.mean(is_covered)),
    }
    return {f"sync_faults_{name}": value for name, value in metrics.items()}
