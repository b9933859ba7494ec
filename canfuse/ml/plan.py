"""A preview of the network, samples, split and inputs of a training run. No torch is loaded."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace

import numpy as np

from canfuse.arrays import Bools, Floats, Image
from canfuse.drive.drive import Drive, open_drives
from canfuse.labels.store import EXCLUDE_TAG, list_labels
from canfuse.ml.notices import count_trimmed_samples, describe_trims
from canfuse.ml.presets import get_default_spec, resolve_preset
from canfuse.ml.protocol import InputOption
from canfuse.ml.registry import AnyKind, get_kind, read_metadata
from canfuse.ml.spec import NetworkOptions, Recipe
from canfuse.ml.steering.data.frames import InputImageReader
from canfuse.ml.steering.data.selection import SampleSelection, select_samples
from canfuse.ml.steering.kind import SteeringKind, format_signal_title
from canfuse.ml.steering.metadata import SteeringMetadata
from canfuse.ml.steering.resolution import (
    choose_architecture,
    describe_choice,
    resolve_network_spec,
)
from canfuse.ml.training.split import split_frames
from canfuse.storage.home import PathLike, resolve_model_path


@dataclass(frozen=True)
class SamplePlan:
    split_method: str
    # One element per sample, concatenated over the drives.
    values: Floats
    is_trained: Bools
    is_test: Bools
    sample_rate_hz: float
    quantity: str  # The axis title of `values`.
    input_image: Image | None = None  # One frame, as the network receives it.
    choice: str = ""  # Which network was chosen, and why, if the caller named none.


@dataclass(frozen=True, kw_only=True)
class TrainingPlan(SamplePlan):
    inputs: list[InputOption]
    selected_inputs: tuple[str, ...]
    tags: list[str]
    sample_name: str
    notices: list[str]


def build_training_plan(
    drives: Sequence[PathLike],
    arch: str | None = None,
    *,
    preset: str | None = None,
    signals: Sequence[str] | None = None,
    network: NetworkOptions | None = None,
    recipe: Recipe | None = None,
    start_from: PathLike | None = None,
    has_gpu: bool = False,
) -> TrainingPlan:
    """Return the samples, split and inputs that `train` would use with the same arguments.

    `signals` that a drive lacks are omitted, so that a form can keep its selection.
    """
    parent = read_metadata(resolve_model_path(start_from)) if start_from else None
    arch = arch or (parent.network.arch if parent else None)
    defaults, opened = resolve_preset(arch, preset), open_drives(drives)
    kind, recipe = get_kind(defaults.arch), recipe or defaults.recipe
    inputs, notices = kind.list_inputs(opened), list[str]()
    with count_trimmed_samples(kind, opened) as trims:
        if isinstance(kind, SteeringKind):
            available = [option.name for option in inputs]
            signals = signals and [name for name in signals if name in available]
            options, choice = network or NetworkOptions(), ""
            if not (arch or preset):
                selected_arch, reason = choose_architecture(
                    opened, options, recipe, has_gpu=has_gpu
                )
                defaults, choice = (
                    resolve_preset(selected_arch),
                    describe_choice(selected_arch, reason),
                )
            spec, split = get_default_spec(defaults.arch), None
            if isinstance(parent, SteeringMetadata):
                spec, split = (
                    parent.network if parent.network.arch == spec.arch else spec,
                    parent.split,
                )
            spec, notices = resolve_network_spec(opened, spec, options, signals, defaults.signals)
            fold = (recipe.folds, recipe.folds) if recipe.folds else None
            selection = select_samples(opened, spec, recipe, fold, split)
            samples, selected_inputs = (
                replace(_build_frame_plan(selection), choice=choice),
                spec.inputs,
            )
        else:
            samples = _build_sample_plan(kind, opened, recipe)
            selected_inputs = tuple(option.name for option in inputs if option.is_default)
    tags = {tag for drive in opened for label in list_labels(drive) for tag in label.tags}
    return TrainingPlan(
        **vars(samples),
        inputs=inputs,
        selected_inputs=selected_inputs,
        tags=sorted(tags - {EXCLUDE_TAG}),
        sample_name=kind.sample_name,
        notices=notices + describe_trims(kind, trims),
    )


def _build_frame_plan(selection: SampleSelection) -> SamplePlan:
    spec, image = selection.spec, None
    if spec.uses_images:
        frames = next(frames for _, frames in selection.test if len(frames))
        with closing(InputImageReader(frames, spec)) as source:
            image = np.ascontiguousarray(source.read(len(frames) // 2)[..., :3])
    rows, (train, _, test) = np.arange(len(selection.time_s)), selection.subset_rows
    title = format_signal_title(spec.target, is_estimated=spec.is_target_estimated)
    return SamplePlan(
        selection.split_method,
        np.nan_to_num(selection.targets[:, 0, 0]),
        np.isin(rows, train),
        np.isin(rows, test),
        1 / float(np.median(np.abs(np.diff(selection.time_s)))),
        f"{title} ({spec.target_unit.strip()})" if spec.target_unit else title,
        image,
    )


def _build_sample_plan(kind: AnyKind, drives: Sequence[Drive], recipe: Recipe) -> SamplePlan:
    times_s, values = zip(
        *(kind.load_sample_preview(drive, recipe) for drive in drives), strict=True
    )
    split, periods_s = split_frames(times_s), np.diff(times_s[0])
    return SamplePlan(
        split.method,
        np.concatenate(values),
        np.concatenate(split.train),
        np.concatenate(split.test),
        1 / float(np.median(periods_s)) if len(periods_s) else 1.0,
        kind.preview_title,
    )
