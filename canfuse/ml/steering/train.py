"""Training of a steering model: resolution of its network spec, then one run per fold."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from canfuse.drive.drive import Drive
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.ml.presets import get_default_spec
from canfuse.ml.protocol import TrainingRequest
from canfuse.ml.spec import CUSTOM, MOTION, ONNX, ROAD, SPEED, NetworkSpec, Recipe
from canfuse.ml.steering.data.dataset import build_dataset
from canfuse.ml.steering.model import Model
from canfuse.ml.steering.networks.backbones import find_pretrained_weights, is_timm
from canfuse.ml.steering.networks.external import ModuleNet, has_signals_parameter
from canfuse.ml.steering.onnx import convert_network
from canfuse.ml.steering.resolution import (
    choose_architecture,
    describe_choice,
    estimate_missing_steering,
    resolve_network_spec,
    select_target,
)
from canfuse.ml.steering.run import CompletedRunCache, TrainingRun
from canfuse.ml.training.checkpoint import Checkpoint
from canfuse.ml.training.devices import run_local_rank_zero_first, scale_batch_size
from canfuse.storage.home import PathLike, get_checkpoint_path


def train_steering(request: TrainingRequest[Model], drives: Sequence[Drive]) -> Model:
    """Train each fold, and return the unsaved model of the last."""
    recipe, parent, progress = request.recipe, request.parent, request.progress
    with run_local_rank_zero_first():
        target = request.network.target
        if parent and not (target or parent.metadata.network.predicts_steering):
            target = parent.metadata.network.target
        drives = estimate_missing_steering(drives, select_target(drives, target), progress)
        spec, notices = _resolve_request(request, drives)
        weights_path = None if parent else resolve_backbone_weights(spec, recipe, request.weights)
    run_cache = CompletedRunCache(get_checkpoint_path(request.directory).with_suffix(".json"))

    def create_run(fold: tuple[int, int] | None) -> TrainingRun:
        with run_local_rank_zero_first():
            parent_split = parent.metadata.split if parent else None
            dataset = build_dataset(drives, spec, recipe, progress, fold, parent_split)
        title = f"Training fold {fold[0]} of {fold[1]}" if fold else "Training"
        run_recipe = recipe
        if recipe == replace(Recipe(), seed=recipe.seed, labels=recipe.labels):
            run_recipe = scale_batch_size(recipe, request.device, len(dataset.samples.train))
        return TrainingRun(
            dataset,
            run_recipe,
            request.device,
            progress,
            title,
            weights=weights_path,
            parent=parent,
            on_epoch=request.on_epoch,
            module=request.module,
        )

    *initial_folds, last_fold = list_folds(recipe)
    fold_metadata = [create_run(fold).fit_unless_cached(run_cache, None) for fold in initial_folds]
    run = create_run(last_fold)
    checkpoint = Checkpoint(get_checkpoint_path(request.directory), run.key)
    model = run.fit(request.directory, checkpoint)
    fold_metadata.append(model.metadata)
    folds = [metadata.scores.by_horizon[0] for metadata in fold_metadata] if last_fold else []
    notices += describe_run(run)
    if request.module is not None and isinstance(model.network, ModuleNet):
        request.module.load_state_dict(model.network.module.state_dict())
    return replace(model, metadata=replace(model.metadata, notices=notices, folds=folds))


def _resolve_request(
    request: TrainingRequest[Model], drives: Sequence[Drive]
) -> tuple[NetworkSpec, list[str]]:
    """Return the network to train, and notices of what was chosen or left out."""
    parent, module, signals = request.parent, request.module, request.signals
    arch, notices = _choose_available_architecture(request, drives)
    if (
        arch == ONNX
        or (arch == CUSTOM) != (module is not None)
        or (parent and parent.network.is_opaque)
    ):
        raise InputError(
            "A custom network is trained from its torch module, with no arch or start_from.",
            hint="In Python, call canfuse.train(..., module=MyModule()).",
        )
    spec, default_signals = get_default_spec(arch), request.preset_signals
    is_timm(spec)  # Raises for an unknown name.
    if parent and parent.metadata.network.arch == spec.arch:
        spec, default_signals = parent.metadata.network, parent.metadata.network.inputs
    if module is not None and not has_signals_parameter(module):
        if signals:
            raise InputError("module has no use for signals, since its forward takes only images.")
        signals = ()
    spec, spec_notices = resolve_network_spec(
        drives, spec, request.network, signals, default_signals
    )
    if request.recipe.balance and not spec.predicts_steering:
        raise InputError(f"balance applies to steering only, not to {spec.target}.", "Omit it.")
    if parent:
        _validate_parent(spec, parent)
    if module is not None:
        ModuleNet(spec, module.cpu()).validate_module()
        # The model is stored as ONNX, so a failure to export it must precede the training.
        convert_network(ModuleNet(spec, deepcopy(module)))
    return spec, notices + spec_notices


def _choose_available_architecture(
    request: TrainingRequest[Model], drives: Sequence[Drive]
) -> tuple[str, list[str]]:
    if not request.is_arch_automatic:
        return request.arch, []
    has_gpu = request.device.type != "cpu"
    arch, reason = choose_architecture(drives, request.network, request.recipe, has_gpu=has_gpu)
    if arch == ROAD and request.network.frames != 1:
        try:
            find_pretrained_weights(get_default_spec(ROAD), None)
        except InputError:
            arch, reason = MOTION, f"the pretrained weights of {ROAD} could not be downloaded"
    return arch, [describe_choice(arch, reason)]


def list_folds(recipe: Recipe) -> Sequence[tuple[int, int] | None]:
    """Return the (1-based index, fold count) of each fold, or [None] without cross-validation."""
    return [(index + 1, recipe.folds) for index in range(recipe.folds)] if recipe.folds else [None]


def resolve_backbone_weights(
    spec: NetworkSpec, recipe: Recipe, weights: PathLike | None
) -> Path | None:
    """Return the backbone's pretrained weights file. Call it before decoding, to fail early."""
    if not is_timm(spec):
        return None
    if weights is None:
        return find_pretrained_weights(spec, None) if recipe.pretrained else None
    return find_pretrained_weights(spec, Path(weights).expanduser())


def describe_run(run: TrainingRun) -> list[str]:
    """Return notices about the clips and settings that `run` could not use."""
    dataset, recipe = run.dataset, run.recipe
    drives = [drive for drive, _ in dataset.test]
    notices = [
        f"{clip.name} of {drive.name} is not aligned, and was left out."
        for drive in drives
        for clip in drive.clips
        if not clip.entry.sync
    ]
    if recipe.pretrained and dataset.spec.can_be_pretrained and not (run.weights or run.parent):
        notices.append(
            f"No weights are published for {dataset.spec.backbone}, so it was randomly initialized."
        )
    if dataset.rate_hz < recipe.frame_rate_hz:
        notices.append(f"The frame rate was reduced to {dataset.rate_hz:g} Hz to fit the cache.")
    if dataset.is_trial:
        notices.append(
            f"max_steps={recipe.max_steps} with batch_size={recipe.batch_size} is a trial run, so "
            f"only {len(dataset.samples.test)} evenly spaced test frames were scored."
        )
    elif dataset.fraction < 1:
        notices.append(
            f"{recipe.max_steps} steps need only {dataset.fraction:.0%} of the video, in evenly "
            "spaced blocks."
        )
    if "mirror" in recipe.augment and not dataset.samples.mirror:
        notices.append("A signal has no mirrored counterpart, so nothing was mirrored.")
    image_augmentations = [name for name in recipe.augment if name != "mirror"]
    if image_augmentations and (dataset.spec.frozen or not dataset.spec.uses_images):
        cause = (
            "caches the features of a frozen backbone"
            if dataset.spec.uses_images
            else "takes no images"
        )
        notices.append(
            f"Not applied, since {dataset.spec.arch} {cause}: {', '.join(image_augmentations)}."
        )
    if recipe.min_speed_mps:
        notices += [
            f"{drive.name} has no {SPEED}, so its low-speed intervals were not left out."
            for drive in drives
            if SPEED not in drive.catalog.signals
        ]
    return notices


def _validate_parent(spec: NetworkSpec, parent: Model) -> None:
    if (parent_spec := parent.metadata.network).backbone != spec.backbone:
        raise InputError(
            f"{parent.name} has the backbone {parent_spec.backbone}, not {spec.backbone}, so its "
            "weights do not fit.",
            hint=t"Omit {Option('arch')} and {Option('backbone')}.",
        )
