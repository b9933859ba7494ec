"""The choice of a steering network, its target and its inputs for drives. No torch is loaded."""

import os
from collections.abc import Sequence
from dataclasses import replace

from canfuse.drive.drive import Drive
from canfuse.drive.trim import resolve_signals
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.ml.presets import apply_network_options
from canfuse.ml.spec import (
    MOTION,
    NORMALIZED_STEERING,
    ROAD,
    SPEED,
    STEERING,
    NetworkOptions,
    NetworkSpec,
    Recipe,
)
from canfuse.ml.steering.data.examples import (
    find_common_signals,
    get_usable_frames,
    is_non_causal,
    select_default_inputs,
)
from canfuse.ml.steering.data.frames import disable_missing_depth
from canfuse.progress import Progress
from canfuse.signals.standard import ESTIMATED, is_location, is_steering_proxy

# An estimate is smoothed over about half a second, so nearer targets overlap the input frames.
MIN_ESTIMATED_HORIZON_S = 1.0
_MIN_ROAD_VIDEO_S = 120.0  # Less has too few curves to learn their appearance.
_MIN_ROAD_CORES = 4  # With fewer, its features are not worth the wait for the present steering.
_ROAD_FRAMES_PER_CORE_S = 9.0  # With their mirror images.
_MAX_ROAD_EXTRACTION_S = 300.0


def choose_architecture(
    drives: Sequence[Drive], options: NetworkOptions, recipe: Recipe, *, has_gpu: bool
) -> tuple[str, str]:
    """Return `motion` or `road` for a run that names no network, and the reason."""
    timelines = [frames for frames in map(get_usable_frames, drives) if len(frames) > 1]
    duration_s = sum(len(frames) / frames.rate_hz for frames in timelines)
    frame_count = sum(
        len(frames) * min(recipe.frame_rate_hz / frames.rate_hz, 1) for frames in timelines
    )
    core_count = os.process_cpu_count() or 1
    extraction_s = frame_count / (_ROAD_FRAMES_PER_CORE_S * core_count)
    is_estimated = any(STEERING in drive.estimated_signals for drive in drives)
    is_only_ahead = min(options.horizons_s or (float(is_estimated),)) > 0
    if options.frames == 1:
        return ROAD, "a single frame shows no motion"
    if not recipe.pretrained:
        return MOTION, "it needs no pretrained weights"
    if duration_s < _MIN_ROAD_VIDEO_S:
        return MOTION, f"{duration_s:.0f} s of video is too little to learn the road's appearance"
    if has_gpu:
        return ROAD, "there is a GPU, and enough video to learn the road's appearance"
    if extraction_s > _MAX_ROAD_EXTRACTION_S:
        return MOTION, f"{ROAD} would take about {extraction_s / 60:.0f} minutes without a GPU"
    if is_only_ahead:
        return ROAD, "only the road's appearance shows the steering ahead"
    if core_count < _MIN_ROAD_CORES:
        return MOTION, f"{ROAD} trains slowly on {core_count} CPU cores"
    return ROAD, f"{core_count} CPU cores can run it, and there is enough video"


def describe_choice(arch: str, reason: str) -> str:
    return f"The network {arch} was chosen, since {reason}."


def select_target(drives: Sequence[Drive], target: str | None) -> str:
    """Return the full name of `target`, or by default the steering signal of `drives`."""
    if target and target != STEERING:
        name = drives[0].catalog.resolve_name(target)
        if is_location(name, drives[0].catalog.signals[name].unit):
            raise InputError(f"{name} is a position, which a model would store.", "Choose another.")
        return name
    normalized = [
        drive.name
        for drive in drives
        if NORMALIZED_STEERING in drive.catalog.signals
        and (STEERING not in drive.catalog.signals or STEERING in drive.estimated_signals)
    ]
    if target or not normalized:
        return STEERING
    if others := [
        drive.name for drive in drives if NORMALIZED_STEERING not in drive.catalog.signals
    ]:
        raise InputError(
            f"{normalized[0]} has normalized steering and {others[0]} has not, so they share no "
            "target.",
            hint="Train a model on each.",
        )
    return NORMALIZED_STEERING


def estimate_missing_steering(
    drives: Sequence[Drive], target: str, progress: Progress
) -> list[Drive]:
    """Return `drives`, with steering estimated for each that needs it for `target`."""

    def update_drive(drive: Drive) -> Drive:
        if target != STEERING or (
            target in drive.catalog.signals and target not in drive.estimated_signals
        ):
            return drive
        from canfuse.estimation.estimate import update_estimates

        return update_estimates(drive, progress)

    return [*map(update_drive, drives)]


def list_steering_proxies(drive: Drive) -> set[str]:
    """Return the signals from which the steering can be inferred, with formulas that read one."""
    # Deferred, since it imports polars, which listing models does not need.
    from canfuse.drive.derived.formula_signals import propagate_to_formulas

    proxies = {name: name for name in drive.signal_names if is_steering_proxy(name)}
    return set(propagate_to_formulas(drive.manifest, drive.catalog, proxies))


def is_circular_horizon(spec: NetworkSpec, horizon_s: float) -> bool:
    """Return whether an estimated target at `horizon_s` comes from the motion that `spec` sees."""
    return spec.frames > 1 and spec.uses_images and horizon_s < MIN_ESTIMATED_HORIZON_S


def _resolve_target(
    drives: Sequence[Drive], spec: NetworkSpec, options: NetworkOptions
) -> tuple[NetworkSpec, list[str]]:
    target = select_target(drives, spec.target if spec.target != STEERING else options.target)
    unit = info.unit if (info := drives[0].catalog.signals.get(target)) else "deg"
    is_estimated = any(is_non_causal(drive, target) for drive in drives)
    if target == SPEED and options.predicts_speed:
        raise InputError(f"{SPEED} is the target already.", hint=t"Omit {Option('speed')}.")
    spec = replace(
        spec,
        target=target,
        target_unit="°" if unit == "deg" else unit and f" {unit}",
        is_target_estimated=is_estimated or spec.is_target_estimated,
        predicts_speed=spec.predicts_speed and target != SPEED,
    )
    if not is_estimated:
        return spec, []
    notice = f"{target} was estimated, not measured, so the scores show agreement with an estimate."
    if not is_circular_horizon(spec, min(spec.horizons_s)):
        return spec, [notice]
    cause = "from several frames, a network would only repeat the estimate"
    if options.horizons_s:
        raise InputError(
            f"{target} is estimated, and {cause} at a horizon of {min(spec.horizons_s):g} s.",
            hint=t"Set {Option('horizon')} to at least {MIN_ESTIMATED_HORIZON_S:g}, or "
            t"{Option('frames')} to 1.",
        )
    horizons_s = [
        horizon_s for horizon_s in spec.horizons_s if horizon_s >= MIN_ESTIMATED_HORIZON_S
    ]
    spec = replace(spec, horizons_s=tuple(horizons_s or [MIN_ESTIMATED_HORIZON_S]))
    return spec, [f"{notice} The model predicts {spec.horizons_s[0]:g} s ahead: {cause}."]


def resolve_network_spec(
    drives: Sequence[Drive],
    spec: NetworkSpec,
    options: NetworkOptions,
    signals: Sequence[str] | None,
    preset_signals: Sequence[str] | None,
) -> tuple[NetworkSpec, list[str]]:
    """Return `spec` adapted to `options` and to the drives' data, with notices of omissions.

    `preset_signals` are the inputs if `signals` is None.
    """
    spec, notices = _resolve_target(drives, apply_network_options(spec, options), options)
    if signals is not None:
        inputs = resolve_signals(drives[0], signals)
    elif preset_signals is None:
        inputs = select_default_inputs(drives)
        if not inputs:
            notices.append("The drives share no signal for the CAN branch, so it was left out.")
    else:
        inputs = find_common_signals(drives, preset_signals)
        if missing := [name for name in preset_signals if name not in inputs]:
            notices.append(f"Left out as inputs, since a drive lacks them: {', '.join(missing)}.")
    notices += [
        f"The trim of drive '{drive.name}' limits the default inputs to {', '.join(names)}."
        for drive in drives
        if signals is None and (names := drive.manifest.trim.signals)
    ]
    if non_causal := [name for name in inputs if name in ESTIMATED]:
        raise InputError(
            f"{non_causal[0]} is estimated from the steering of up to 4 s later, so it cannot be "
            "a model input.",
            hint=t"Remove it from {Option('signals')}.",
        )
    if non_causal := [name for drive in drives for name in inputs if is_non_causal(drive, name)]:
        raise InputError(
            f"{non_causal[0]} is estimated from later samples too, so it cannot be an input.",
            hint=t"Remove it from {Option('signals')}.",
        )
    spec = replace(spec, inputs=inputs)
    if spec.predicts_speed and not all(SPEED in drive.catalog.signals for drive in drives):
        spec = replace(spec, predicts_speed=False)
        notices.append(f"A drive lacks {SPEED}, so the speed head was left out.")
    clips = [clip for drive in drives for clip, _ in get_usable_frames(drive).group_by_clip()]
    if spec != (spec := disable_missing_depth(spec, clips)):
        notices.append("A clip lacks depth, so that channel was left out.")

    target_inputs = [name for name in spec.targets if name in inputs]
    if 0 in spec.horizons_s and target_inputs:
        if signals is None and STEERING not in target_inputs:
            spec = replace(spec, inputs=tuple(name for name in inputs if name not in target_inputs))
        else:
            raise InputError(
                f"{target_inputs[0]} is what the model predicts.",
                hint=t"Remove it from the signals, or predict only ahead with {Option('horizon')}.",
            )
    if not (spec.uses_images or spec.inputs):
        raise InputError(
            f"Without images, {spec.arch} needs an input signal.",
            hint=t"Name one with {Option('signals')}.",
        )
    leaks = sorted(list_steering_proxies(drives[0]) & set(spec.inputs), key=spec.inputs.index)
    if spec.uses_images and spec.predicts_steering and leaks:
        baseline = "repeating the last angle" if STEERING in leaks else "the CAN-only model"
        notices.append(
            f"The steering can be inferred from {', '.join(leaks)}. Only a gain over {baseline} "
            "shows that the model uses the images."
        )
    return spec, notices
