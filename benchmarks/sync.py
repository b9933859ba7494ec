"""Accuracy and false acceptance rate of `sync`, against dense-flow cross-correlation."""

import json
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path

import cv2
import numpy as np

from benchmarks import dense_flow
from benchmarks.harness import LowerBound, UpperBound
from benchmarks.real_drives import (
    SyncPair,
    create_degraded_pair,
    create_obd_speed_pair,
    get_original_pair,
)
from benchmarks.simulated import render_cached, sample_degraded_scenario
from canfuse.drive.video.chunks import split_into_chunks
from canfuse.drive.video.clips import Clip
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.importing.importer import import_files
from canfuse.odometry.motion import MOTION_EXTRACTOR
from canfuse.simulation.scenario import Scenario
from canfuse.sync.align import sync_drive

TARGETS = {
    "sync_simulated_median_ms": UpperBound(2),
    "sync_simulated_p95_ms": UpperBound(5),
    "sync_kitti_yaw_median_ms": UpperBound(15),
    "sync_kitti_yaw_worst_ms": UpperBound(15),
    "sync_kitti_speed_median_ms": UpperBound(50),
    "sync_kitti_speed_worst_ms": UpperBound(50),
    "sync_udacity_median_ms": UpperBound(50),
    "sync_udacity_worst_ms": UpperBound(50),
    **{
        f"sync_{case}_error_over_peers": UpperBound(0.5)
        for case in ("simulated", "kitti_yaw", "kitti_speed", "udacity")
    },
    "sync_wrongly_aligned_pairs": UpperBound(0),
    "sync_wrongly_aligned_pairs_by_speed": UpperBound(0),
    "sync_uncertainty_coverage": LowerBound(0.95),
    "sync_uncertainty_over_error": UpperBound(4),
}
_SIMULATED_COUNT = 100
_BASELINE_SIMULATED_COUNT = 10  # The baseline takes five times as long as canfuse.
_KITTI_COUNT, _UDACITY_COUNT = 8, 3
_MISMATCHED_COUNT = 170


@dataclass(frozen=True)
class ClipResult:
    """The error of a clip's worst aligned frame. It is infinite if the clip is undecided."""

    error_s: float
    uncertainty_s: float | None
    baseline_error_s: float | None


def run_benchmark(seed: int) -> dict[str, float]:
    with (
        tempfile.TemporaryDirectory() as name,
        ProcessPoolExecutor(
            mp_context=get_context("spawn"), initializer=cv2.setNumThreads, initargs=(1,)
        ) as pool,
    ):
        directory, rng = Path(name), np.random.default_rng(seed)
        scenarios = [
            sample_degraded_scenario(1000 * seed + index) for index in range(_SIMULATED_COUNT)
        ]
        simulated = list(pool.map(_render_pair, scenarios))
        kitti = [
            create_degraded_pair("kitti-07", directory / f"k{index}.mp4", rng)
            for index in range(_KITTI_COUNT)
        ]
        kitti.append(get_original_pair("kitti-07"))
        udacity = [
            create_degraded_pair("udacity-hills", directory / f"u{index}.mp4", rng)
            for index in range(_UDACITY_COUNT)
        ]
        udacity.append(get_original_pair("udacity-hills"))
        kitti_speed = [
            create_obd_speed_pair(pair, directory / f"k{index}.csv", rng)
            for index, pair in enumerate(kitti)
        ]
        cases = {
            "simulated": simulated,
            "kitti_yaw": kitti,
            "kitti_speed": kitti_speed,
            "udacity": udacity,
        }

        def evaluate_pairs(
            pairs: list[SyncPair], baseline_count: int = 0
        ) -> list[list[ClipResult]]:
            """Evaluate `pairs`, and the baseline on the first `baseline_count` of them."""
            uses_baseline = [index < baseline_count for index in range(len(pairs))]
            return list(pool.map(_evaluate_pair, pairs, [directory] * len(pairs), uses_baseline))

        metrics, all_results = {}, []
        for case, pairs in cases.items():
            pair_results = evaluate_pairs(
                pairs, _BASELINE_SIMULATED_COUNT if case == "simulated" else len(pairs)
            )
            results = [result for clip_results in pair_results for result in clip_results]
            metrics |= _compute_case_metrics(case, results)
            all_results += results

        ambiguous = list(pool.map(_render_pair, _build_ambiguous_scenarios(seed)))
        negative_pairs = list(
            _iter_negative_pairs([*simulated, *kitti_speed, *udacity], ambiguous, rng)
        )
        metrics |= _compute_false_accept_metrics("", evaluate_pairs(negative_pairs))

        by_speed = [
            create_obd_speed_pair(pair, directory / f"s{index}.csv", rng)
            for index, pair in enumerate(simulated + ambiguous)
        ]
        results = [
            result
            for clip_results in evaluate_pairs(by_speed[:_SIMULATED_COUNT])
            for result in clip_results
        ]
        metrics |= _compute_speed_metrics(results)
        all_results += results
        negative_pairs = list(
            _iter_negative_pairs(
                by_speed[:_SIMULATED_COUNT] + kitti_speed, by_speed[_SIMULATED_COUNT:], rng
            )
        )
        metrics |= _compute_false_accept_metrics("_by_speed", evaluate_pairs(negative_pairs))
    decided = np.array(
        [(result.error_s, result.uncertainty_s) for result in all_results if result.uncertainty_s]
    )
    metrics["sync_uncertainty_coverage"] = np.mean(decided[:, 0] <= decided[:, 1])
    metrics["sync_uncertainty_over_error"] = np.median(decided[:, 1]) / np.median(decided[:, 0])
    return metrics


def _compute_case_metrics(case: str, results: list[ClipResult]) -> dict[str, float]:
    errors_ms = 1000 * np.array([result.error_s for result in results])
    paired_errors_s = np.array(
        [
            (result.error_s, result.baseline_error_s)
            for result in results
            if result.baseline_error_s is not None
        ]
    )
    median_s, baseline_median_s = np.median(paired_errors_s, axis=0)
    metrics = {"median_ms": np.median(errors_ms)}
    if case == "simulated":
        metrics["p95_ms"] = np.quantile(errors_ms, 0.95, method="higher")
        metrics["share_within_5_ms"] = np.mean(errors_ms <= 5)
    else:
        metrics |= {"worst_ms": errors_ms.max(), "unspoiled_ms": errors_ms[-1]}
    metrics |= {
        "undecided_share": np.isinf(errors_ms).mean(),
        "peer_median_ms": 1000 * baseline_median_s,
        "error_over_peers": median_s / baseline_median_s,
    }
    return {f"sync_{case}_{name}": value for name, value in metrics.items()}


def _compute_speed_metrics(results: list[ClipResult]) -> dict[str, float]:
    errors_ms = 1000 * np.array([result.error_s for result in results])
    aligned_ms = errors_ms[np.isfinite(errors_ms)]
    return {
        "sync_simulated_speed_undecided_share": 1 - len(aligned_ms) / len(errors_ms),
        "sync_simulated_speed_placed_median_ms": np.median(aligned_ms),
        "sync_simulated_speed_placed_worst_ms": aligned_ms.max(),
    }


def _compute_false_accept_metrics(
    suffix: str, pair_results: list[list[ClipResult]]
) -> dict[str, float]:
    aligned = sum(
        any(result.uncertainty_s is not None for result in clip_results)
        for clip_results in pair_results
    )
    return {
        f"sync_pairs_that_must_stay_undecided{suffix}": len(pair_results),
        f"sync_wrongly_aligned_pairs{suffix}": aligned,
    }


def _render_pair(scenario: Scenario) -> SyncPair:
    directory = render_cached(scenario)
    clips = json.loads((directory / "truth.json").read_text())["clips"]
    truths = [(clip["start_s"], clip["rate"]) for clip in clips]
    return SyncPair(directory / "can.log", [directory / clip["file"] for clip in clips], truths)


def _build_ambiguous_scenarios(seed: int) -> list[Scenario]:
    """Return three parked scenarios, then three with a stop every 160 m."""
    return [
        replace(
            sample_degraded_scenario(1000 * seed + 500 + index),
            road=road,
            seconds=seconds,
            clip_s=50,
            save_gap_s=0,
            frame_rate_hz=15,
        )
        for road, seconds in (("parked", 50), ("blocks", 200))
        for index in range(3)
    ]


def _iter_negative_pairs(
    pairs: list[SyncPair], ambiguous: list[SyncPair], rng: np.random.Generator
) -> Iterator[SyncPair]:
    count = 0
    while count < _MISMATCHED_COUNT:
        video, log = (pairs[index] for index in rng.choice(len(pairs), 2, replace=False))
        if abs(video.truths[0][0] - log.truths[0][0]) > 1000:  # Not two cuts of one real drive.
            count += 1
            yield replace(video, log=log.log)
    parked, blocks = ambiguous[:3], ambiguous[3:]
    for video in parked:
        yield from (replace(video, log=log.log) for log in (video, *blocks[:1], *pairs[:2]))
    for video in blocks:
        for clip, truth in list(zip(video.clips, video.truths, strict=True))[1:3]:
            yield from (SyncPair(log.log, [clip], [truth]) for log in blocks)


def _evaluate_pair(pair: SyncPair, motion_directory: Path, uses_baseline: bool) -> list[ClipResult]:
    with tempfile.TemporaryDirectory(dir=motion_directory) as directory:
        drive = import_files(Path(directory) / "drive", [pair.log, *pair.clips], link=True).drive
        # Motion depends only on the clip, so it is reused across pairs.
        for clip in drive.clips:
            if (cached_directory := motion_directory / clip.entry.fingerprint).exists():
                shutil.copytree(cached_directory, drive.directory / "cache", dirs_exist_ok=True)
        report = sync_drive(drive)
        results = []
        for clip, clip_report, (start_s, rate) in zip(
            drive.clips, report.clips, pair.truths, strict=True
        ):
            _cache_motion(clip, Path(directory), motion_directory)
            ends_s = clip.index.time_s[[0, -1]]
            true_s, error_s, baseline_error_s = start_s + rate * ends_s, np.inf, None
            if clip_report.status == "aligned":
                sync = ClockMapping(
                    start_s=clip_report.start_s,
                    rate=clip_report.rate,
                    jumps=clip_report.jumps,
                    unverified_s=clip_report.unverified_s,
                )
                time_s = clip.index.time_s[sync.is_verified(clip.index.time_s)]
                error_s = np.abs(sync.to_log_time_s(time_s) - (start_s + rate * time_s)).max()
            if uses_baseline:
                baseline_error_s = np.abs(
                    dense_flow.estimate_start_s(drive, clip.path) + ends_s - true_s
                ).max()
            results.append(ClipResult(error_s, clip_report.uncertainty_s, baseline_error_s))
    return results


def _cache_motion(clip: Clip, temporary_directory: Path, motion_directory: Path) -> None:
    source_directory, temporary_path = (
        MOTION_EXTRACTOR.get_path(split_into_chunks(clip)[0]).parent,
        temporary_directory / clip.entry.fingerprint,
    )
    shutil.copytree(source_directory, temporary_path / source_directory.name)
    with suppress(OSError):  # Another worker has cached it.
        temporary_path.rename(motion_directory / temporary_path.name)
