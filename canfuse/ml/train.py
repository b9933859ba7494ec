"""Training of a model of any kind on drives."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

from torch import nn

from canfuse.drive.drive import Drive, open_drives
from canfuse.errors import InputError
from canfuse.ml.model import BaseModel, load_model, load_model_of_kind
from canfuse.ml.notices import (
    count_trimmed_samples,
    describe_selection,
    describe_trims,
    remove_hints,
    validate_training_options,
)
from canfuse.ml.presets import resolve_preset
from canfuse.ml.protocol import TrainingRequest
from canfuse.ml.registry import AnyKind, AnyModel, get_kind
from canfuse.ml.reports.scores import TrainingSnapshot, TrimCount
from canfuse.ml.spec import CUSTOM, NetworkOptions, Recipe
from canfuse.ml.training.devices import (
    get_rank_and_world_size,
    init_process_group,
    run_local_rank_zero_first,
    select_device,
    throttle_openmp_spinning,
)
from canfuse.progress import Progress
from canfuse.storage.atomic import require_absent
from canfuse.storage.home import PathLike, get_checkpoint_path, resolve_model_path


def train(
    drives: Sequence[PathLike | Drive] | PathLike | Drive,
    out: PathLike,
    *,
    arch: str | None = None,
    preset: str | None = None,
    signals: Sequence[str] | None = None,
    network: NetworkOptions | None = None,
    recipe: Recipe | None = None,
    start_from: PathLike | AnyModel | None = None,
    weights: PathLike | None = None,
    device: str | None = None,
    progress: Progress | None = None,
    on_epoch: Callable[[TrainingSnapshot], None] | None = None,
    on_update: Callable[[TrainingSnapshot], None] | None = None,
    module: nn.Module | None = None,
) -> AnyModel:
    """Train a model, evaluate it on a held-out test set, and save it.

    An interrupted run resumes from its checkpoint when called again with the same arguments.

    Args:
        drives: One or more drives. A steering model needs aligned video. Steering that a drive
            lacks is estimated, as by `estimate_drive`.
        out: The new model directory, or a bare name in the home directory.
        arch: An architecture or timm model name. By default, that of `start_from` or `preset`,
            or else `motion` or `road`, by the hardware and the data.
        preset: The name of a training preset. By default, the architecture's own.
        signals: The CAN input signals. By default, the preset's.
        network: Overrides of the architecture's settings.
        recipe: The hyperparameters and sample selection. By default, the preset's.
        start_from: A model of the same kind and backbone to fine-tune.
        weights: A directory of pretrained backbone weights in safetensors format.
        device: "cpu", "cuda" or "mps". By default, the available accelerator.
        progress: Receives progress updates, and can cancel the job.
        on_epoch: Called with a `TrainingSnapshot` after each epoch.
        on_update: Called with one after each epoch, and about once a second in between.
        module: Your own network to train, in place, instead of `arch`. Its `forward` takes the
            images, and optionally the signals, of a `Dataset` batch.

    Returns:
        The saved `Model` or `PathModel`.

    Raises:
        InputError: `out` exists, an option has no effect, there are too few samples, the loss
            diverges, or the device runs out of memory.
        CancelledError: `progress` was cancelled. The checkpoint remains.
    """
    progress, directory = progress or Progress(), resolve_model_path(out)
    torch_device = select_device(device)
    require_absent(directory)
    parent = None
    if start_from is not None:
        parent = load_model(start_from, None if isinstance(start_from, BaseModel) else "cpu")
    arch = arch or (parent.metadata.network.arch if parent else None)
    if module is not None and not arch:
        arch = CUSTOM

    def report_snapshot(snapshot: TrainingSnapshot) -> None:
        if on_update:
            on_update(snapshot)
        if on_epoch and snapshot.is_epoch_end:
            on_epoch(snapshot)

    defaults = resolve_preset(arch, preset)
    kind = get_kind(defaults.arch)
    if module is not None and arch != CUSTOM:
        raise InputError(f"module replaces the network, so {arch} cannot be trained with it.")
    recipe, network = recipe or defaults.recipe, network or NetworkOptions()
    validate_training_options([defaults.arch], network, recipe, weights, has_parent=bool(parent))
    request: TrainingRequest[Any] = TrainingRequest(
        directory,
        defaults.arch,
        signals,
        defaults.signals,
        network,
        recipe,
        parent and load_model_of_kind(parent, kind.name),
        weights,
        torch_device,
        progress,
        report_snapshot if on_epoch or on_update else None,
        module,
        is_arch_automatic=not (arch or preset),
    )
    with (
        init_process_group(torch_device),
        open_job_drives(kind, drives, progress) as (opened_drives, trims),
    ):
        model = kind.train_model(request, opened_drives)
        metadata = model.metadata
        notices = metadata.notices + remove_hints(describe_trims(kind, trims))
        notices += describe_selection(opened_drives, recipe, metadata.split.train_frames)
        scores = replace(metadata.scores, trims=trims)
        model = replace(model, metadata=replace(metadata, notices=notices, scores=scores))
        if get_rank_and_world_size()[0] == 0:
            model.save()
            for suffix in (".safetensors", ".json"):
                get_checkpoint_path(directory).with_suffix(suffix).unlink(missing_ok=True)
    return model


@contextmanager
def open_job_drives(
    kind: AnyKind, drives: Sequence[PathLike | Drive] | PathLike | Drive, progress: Progress
) -> Iterator[tuple[list[Drive], list[TrimCount]]]:
    """Yield the opened drives and their trims, holding a lease on each drive's cache."""
    with throttle_openmp_spinning(), ExitStack() as stack:
        with run_local_rank_zero_first():
            opened_drives = open_drives(drives, progress)
        for drive in opened_drives:
            stack.enter_context(drive.inputs.cache.acquire_lease())
        yield opened_drives, stack.enter_context(count_trimmed_samples(kind, opened_drives))
