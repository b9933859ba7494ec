"""Construction of a steering dataset from drives: the selected samples, with their frame cache."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from canfuse.drive.drive import Drive
from canfuse.drive.video.chunks import run_extractors
from canfuse.ml.metadata import SplitRecord
from canfuse.ml.spec import CURVE_THRESHOLDS, NetworkSpec, Recipe
from canfuse.ml.steering.data.frames import create_frame_extractor
from canfuse.ml.steering.data.samples import ArrayStore, MirrorTransform, Samples
from canfuse.ml.steering.data.selection import SampleSelection, select_samples
from canfuse.progress import Progress
from canfuse.signals.standard import STANDARD_SIGNALS, is_steering_proxy

_NEGATED = (
    *CURVE_THRESHOLDS,
    *("steering_rate_dps", "steering_torque_nm", "yaw_rate_dps", "accel_lat_mps2"),
)
_MIRRORED_WORDS = {"left": "right", "right": "left", "fl": "fr", "fr": "fl", "rl": "rr", "rr": "rl"}


@dataclass(frozen=True)
class SteeringDataset(SampleSelection):
    samples: Samples


def build_dataset(
    drives: Sequence[Drive],
    spec: NetworkSpec,
    recipe: Recipe,
    progress: Progress,
    fold: tuple[int, int] | None = None,
    parent_split: SplitRecord | None = None,
) -> SteeringDataset:
    """Call `select_samples`, and fill the frame cache."""
    selection, images = select_samples(drives, spec, recipe, fold, parent_split), None
    if spec.uses_images:
        extractor = create_frame_extractor(selection.spec, selection.rate_hz)
        run_extractors(selection.chunks, extractor, "Preparing frames", progress)
        paths = [extractor.get_path(chunk) for chunk in selection.chunks]
        images = ArrayStore(paths, selection.file_index, selection.item_index)
    samples = Samples(
        images,
        selection.time_s,
        selection.windows,
        selection.inputs,
        selection.targets,
        *selection.subset_rows,
        _create_mirror_transform(spec),
        selection.speed_mps,
    )
    return SteeringDataset(**vars(selection), samples=samples)


def _create_mirror_transform(spec: NetworkSpec) -> MirrorTransform | None:
    """Return the horizontal flip of the signals, or None if one has no mirrored counterpart."""

    def find_counterpart(name: str) -> str | None:
        mirrored_name = re.sub(r"[a-z]+", lambda word: _MIRRORED_WORDS.get(word[0], word[0]), name)
        is_known = name in _NEGATED or (mirrored_name != name and name in STANDARD_SIGNALS)
        return None if is_steering_proxy(name) and not is_known else mirrored_name

    counterparts = [*map(find_counterpart, spec.inputs)]
    # The name of a target that is no standard signal does not tell whether it has a direction.
    is_target_known = (
        spec.target in STANDARD_SIGNALS and find_counterpart(spec.target) == spec.target
    )
    if not (is_target_known and set(counterparts) <= set(spec.inputs)):
        return None
    sources = np.array([spec.inputs.index(name) for name in counterparts], int)
    signs = np.array([-1 if name in _NEGATED else 1 for name in spec.inputs], np.float32)
    return MirrorTransform(sources, signs, -1.0 if spec.target in _NEGATED else 1.0)
