"""Notices about omitted samples, and validation of training options. No torch is loaded."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields

from canfuse.drive.drive import Drive
from canfuse.errors import InputError
from canfuse.hints import Command, Message, Option, list_controls
from canfuse.labels.store import list_labels, normalize_tag
from canfuse.ml.registry import AnyKind, get_kind
from canfuse.ml.reports.scores import Coverage, TrimCount
from canfuse.ml.spec import NetworkOptions, Recipe
from canfuse.ml.training.split import TooFewSamplesError
from canfuse.storage.home import PathLike

TRIM_RESET_HINT = Message(t"To use a whole drive, run {Command('trim')} with {Option('reset')}.")


@contextmanager
def count_trimmed_samples(kind: AnyKind, drives: Sequence[Drive]) -> Iterator[list[TrimCount]]:
    """Yield the trims that omit samples, and add them to a TooFewSamplesError in the block."""
    counts = (
        TrimCount(drive.name, *kind.count_samples(drive))
        for drive in drives
        if (drive.manifest.trim.start_s, drive.manifest.trim.end_s) != (None, None)
    )
    trims = [count for count in counts if count.frames < count.total_frames]
    try:
        yield trims
    except TooFewSamplesError as error:
        notices = [Message(t" {notice}") for notice in describe_trims(kind, trims)]
        raise InputError(Message(t"{error}", *notices)) from error


def describe_trims(kind: AnyKind, trims: Sequence[TrimCount]) -> list[str]:
    """Return one notice per trim, followed by `TRIM_RESET_HINT` if there is any."""
    notices = [
        f"The trim of drive '{trim.drive}' limits it to {trim.frames:,} of {trim.total_frames:,} "
        f"{kind.sample_name}."
        for trim in trims
    ]
    return [*notices, TRIM_RESET_HINT] if trims else []


def remove_hints(notices: Iterable[str]) -> list[str]:
    """Return the notices that refer to no option or command, for storing in a file."""
    return [notice for notice in notices if not list_controls(notice)]


def describe_coverage(kind: AnyKind, coverage: Coverage) -> list[str]:
    """Return notices about the samples that an evaluation omits or should omit."""
    notices = describe_trims(kind, coverage.trims)
    if count := coverage.frames_seen_in_training:
        effect = "bias this score" if coverage.seen_frames_scored else "were left out"
        notices.append(
            f"{count:,} {kind.sample_name} were seen in training or are adjacent to such ones, "
            f"and {effect}."
        )
    if not coverage.recognises_copies:
        notices.append(
            "An ONNX file, or a model from before format version 3, recognises only identical "
            "files as its training data. An exported or converted copy of them is scored."
        )
    return notices


def describe_selection(drives: Sequence[Drive], recipe: Recipe, sample_count: int) -> list[str]:
    """Return notices of the options in `recipe` that the training data overrides."""
    tags = {
        normalize_tag(tag) for drive in drives for label in list_labels(drive) for tag in label.tags
    }
    notices = [
        f"No drive has a label '{tag}', so it selected nothing."
        for tag in recipe.labels
        if normalize_tag(tag) not in tags
    ]
    if recipe.batch_size > sample_count:
        notices.append(f"batch_size={recipe.batch_size} was reduced to all {sample_count} samples.")
    return notices


def validate_training_options(
    archs: Sequence[str],
    network: NetworkOptions,
    recipe: Recipe,
    weights: PathLike | None,
    *,
    has_parent: bool = False,
    explicit: Mapping[str, object] | None = None,
) -> None:
    """Raise InputError for an option that none of `archs` would apply.

    A recipe field counts as set if it differs from its default or is in `explicit`. False never
    counts, since disabling a feature that a network lacks needs no action.
    """
    non_default = {
        field.name: value
        for field in fields(recipe)
        if (value := getattr(recipe, field.name)) != field.default
    }
    options = {**non_default, **vars(network), "weights": weights, **(explicit or {})}
    unsupported = set.intersection(
        *(get_kind(arch).get_unsupported_options(arch, network.backbone) for arch in archs)
    )
    checks = {" or ".join(archs): unsupported}
    checks |= {"Training from start_from": {"pretrained", "weights"}} if has_parent else {}
    for subject, names in checks.items():
        if unused := [
            name
            for name, value in options.items()
            if name in names and not (value is None or value is False)
        ]:
            raise InputError(f"{subject} has no use for {' or '.join(unused)}.", hint="Omit it.")
    for arch in archs:
        if not set(recipe.augment) <= set(augmentations := get_kind(arch).augmentations):
            raise InputError(f"The augmentations of {arch} are {', '.join(augmentations)}.")
