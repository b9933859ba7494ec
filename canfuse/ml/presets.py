"""The table of architectures, and the training preset of each paper. No torch is loaded."""

from dataclasses import dataclass, replace
from typing import Any

from canfuse.errors import InputError
from canfuse.hints import Command, Option
from canfuse.ml.spec import (
    CUSTOM,
    EGOMOTION_BACKBONE,
    FLOW_BACKBONES,
    MOTION,
    NO_BACKBONE,
    PATH_ARCHITECTURES,
    PATH_AUGMENTATIONS,
    PATH_NET,
    ROAD,
    SPEED,
    STEERING,
    TRACK_SIGNALS,
    Crop,
    NetworkOptions,
    NetworkSpec,
    Recipe,
)

# Aliases of timm model names. Any other timm name is accepted too.
TIMM_NAMES = {
    "resnet18": "resnet18.a1_in1k",
    "resnet50": "resnet50.a1_in1k",
    "resnet152v2": "resnetv2_152",
    "efficientnet-b7": "tf_efficientnet_b7",
    "vgg19": "vgg19",
    "nasnet-large": "nasnetalarge",
}
PAPER_ARCHITECTURES = ("dave2", *list(TIMM_NAMES)[1:])
STEERING_RATE = "steering_rate_dps"
_TRIAL_IMAGE_COUNT = 8

# These crops remove most of the sky, the bonnet and the burnt-in timestamp.
_DAVE2_CROP = Crop(200, 66, 0.35, 0.9)
_ROAD_CROP = Crop(224, 112, 0.25, 0.9)
_SPECS = (
    NetworkSpec(
        MOTION,
        Crop(160, 96, 0.15, 0.9),  # Distant features near the top show the yaw best.
        EGOMOTION_BACKBONE,
        frames=6,
        step_s=0.1,
        horizons_s=(0.0, 1.0),
        frozen=True,
    ),
    NetworkSpec(
        ROAD,
        Crop(224, 126, 0.15, 0.9),
        "vit_small_patch14_dinov2.lvd142m",
        frames=6,
        step_s=0.1,
        horizons_s=(0.0, 1.0),
        frozen=True,
    ),
    NetworkSpec("dave2", _DAVE2_CROP, "dave2"),
    *(NetworkSpec(name, _ROAD_CROP, name) for name in TIMM_NAMES),
    NetworkSpec(
        "mfe-ssnet",
        Crop(224, 224, 0, 1),
        "hrnet_w48",
        frames=4,
        horizons_s=tuple(frames / 20 for frames in range(1, 21)),
        predicts_speed=True,
    ),
    NetworkSpec(
        "edgenet",
        Crop(160, 120, 0, 1),
        "tf_efficientnetv2_b0.in1k",
        predicts_speed=True,
        edges=True,
        depth=True,
    ),
    NetworkSpec("can-only", _DAVE2_CROP, NO_BACKBONE),
)
ARCHITECTURES = {spec.arch: spec for spec in _SPECS}
_CUSTOM_SPEC = NetworkSpec(CUSTOM, Crop(160, 120, 0, 1), CUSTOM)
_KIND_NAMES = dict.fromkeys(PATH_ARCHITECTURES, "path")
_DEFAULT_PRESET_NAMES = {"steering": "standard", "path": PATH_NET}  # By kind.
NETWORK_NAMES = (*ARCHITECTURES, *PATH_ARCHITECTURES)


@dataclass(frozen=True)
class Preset:
    arch: str
    recipe: Recipe
    signals: tuple[str, ...] | None = None  # None selects those that do not leak the target.


_PAPER_RECIPE = Recipe(20, None, 32, 1e-4, augment=(), optimiser="adam", schedule="constant")
_FROZEN_RECIPE = Recipe(14, 6000, 32, 1e-2, ("mirror",), loss="log-mse", frame_rate_hz=10.0)
PRESETS = {
    # One recipe serves both, since `train` may choose between them after the recipe is built.
    MOTION: Preset(MOTION, _FROZEN_RECIPE),
    ROAD: Preset(ROAD, _FROZEN_RECIPE),
    "standard": Preset("dave2", Recipe()),
    "can-fusion": Preset(
        "dave2",
        _PAPER_RECIPE,
        ("battery_voltage_v", "battery_current_a", "battery_power_kw", STEERING_RATE, SPEED),
    ),
    "mfe-ssnet": Preset(
        "mfe-ssnet",
        replace(_PAPER_RECIPE, batch_size=8, loss="rmse", min_speed_mps=4.0),
        (SPEED, STEERING),
    ),
    "edgenet": Preset(
        "edgenet",
        replace(
            _PAPER_RECIPE,
            epochs=100,
            batch_size=20,
            learning_rate=1e-3,
            pretrained=False,
            optimiser="rmsprop",
            loss="huber",
            patience=10,
        ),
        ("yaw_rate_dps",),
    ),
    PATH_NET: Preset(
        PATH_NET, Recipe(30, 3000, 64, 3e-3, PATH_AUGMENTATIONS, False), (TRACK_SIGNALS,)
    ),
}


def get_kind_name(arch: str) -> str:
    """Return the key of `arch` in `KINDS`. An unlisted name may be any timm steering network."""
    return _KIND_NAMES.get(arch.strip().lower(), "steering")


def get_default_preset_name(arch: str) -> str:
    arch = arch.strip().lower() or MOTION
    has_preset = arch in PRESETS and arch in ARCHITECTURES
    return arch if has_preset else _DEFAULT_PRESET_NAMES[get_kind_name(arch)]


def resolve_preset(arch: str | None = None, preset: str | None = None) -> Preset:
    """Return `preset`, or the default preset of `arch`, with its network set to `arch`."""
    arch = (arch or "").strip().lower()
    if (name := (preset or get_default_preset_name(arch)).strip().lower()) not in PRESETS:
        raise InputError(f"There is no preset '{preset}'. Choose {', '.join(PRESETS)}.")
    if arch and (kind := get_kind_name(arch)) != (preset_kind := get_kind_name(PRESETS[name].arch)):
        raise InputError(
            f"{arch} does not go with the preset {name}: it predicts the {kind}, not the "
            f"{preset_kind}.",
            hint=t"Run {Command('train')} without {Option('preset')}.",
        )
    return replace(PRESETS[name], arch=arch or PRESETS[name].arch)


def preset_recipe(arch: str | None = None, preset: str | None = None, **changes: Any) -> Recipe:
    """Return the recipe that `train` would use, with overrides.

    Args:
        arch: An architecture name, which selects the default preset.
        preset: The name of a preset.
        **changes: `Recipe` fields to override. None is ignored. Setting `epochs` also removes the
            preset's `max_steps`. With `max_steps=1`, a timm network's default batch is 8 images.

    Returns:
        A new `Recipe`.

    Raises:
        InputError: `preset` is unknown or does not suit `arch`, or a value is out of range.
    """
    overrides = {name: value for name, value in changes.items() if value is not None}
    if "epochs" in overrides:
        overrides.setdefault("max_steps", None)  # The preset's limit must not truncate the epochs.
    defaults = resolve_preset(arch, preset)
    if overrides.get("max_steps") == 1 and defaults.arch not in PATH_ARCHITECTURES:
        # One step only checks the setup. A full batch of a large network takes minutes on a CPU.
        spec = get_default_spec(defaults.arch)
        if spec.can_be_pretrained and not spec.frozen:
            overrides.setdefault("batch_size", _TRIAL_IMAGE_COUNT // spec.frames)
    return replace(defaults.recipe, **overrides)


def get_default_spec(arch: str) -> NetworkSpec:
    if arch == CUSTOM:
        return _CUSTOM_SPEC
    return ARCHITECTURES.get(arch) or NetworkSpec(arch, _ROAD_CROP, arch)


def apply_network_options(spec: NetworkSpec, options: NetworkOptions) -> NetworkSpec:
    """Return `spec` with `options` applied. Raise InputError for an unsupported option."""
    overrides = {name: value for name, value in vars(options).items() if value is not None}
    archs_by_option = {"fusion": ("mfe-ssnet",), "backbone": (ROAD, "mfe-ssnet", "edgenet")}
    for name, archs in archs_by_option.items():
        if name in overrides:
            if spec.arch not in archs:
                raise InputError(f"Only {', '.join(archs)} can change the {name}.")
            overrides[name] = overrides[name].strip().lower()
    if image_size := overrides.pop("image_size", None):
        if spec.arch != CUSTOM:
            raise InputError(f"{spec.arch} has a fixed image_size. Only a custom module sets it.")
        overrides["crop"] = Crop(image_size[0], image_size[1], 0, 1)
    spec = replace(spec, **overrides)
    if "backbone" in overrides and spec.uses_images and not spec.can_be_pretrained:
        raise InputError(f"The backbone of {spec.arch} is a timm network, or '{NO_BACKBONE}'.")
    if spec.arch == ROAD and (spec.edges or spec.depth or not (spec.frozen and spec.uses_images)):
        raise InputError(f"{ROAD} takes a frozen backbone, and neither edge layers nor depth.")
    if spec.uses_images and not spec.can_be_pretrained and (spec.edges or spec.depth):
        raise InputError(f"{spec.arch} takes neither edge layers nor depth. Choose a timm network.")
    if not spec.uses_images and (
        unused := [key for key in ("frozen", "edges", "depth") if overrides.get(key)]
    ):
        raise InputError(f"Without a backbone, {spec.arch} has no use for {' or '.join(unused)}.")
    if spec.backbone in FLOW_BACKBONES and not spec.frozen:
        raise InputError(f"The backbone of {spec.arch} has no weights, so it is always frozen.")
    if spec.backbone in ("dave2", CUSTOM) and spec.frozen:
        raise InputError(f"{spec.arch} has no pretrained weights to freeze. Choose a timm network.")
    return spec if spec.uses_images else replace(spec, depth=False, frozen=False)
