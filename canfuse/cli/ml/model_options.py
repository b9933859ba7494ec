"""The options that `train` and `compare` share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import wraps
from typing import Annotated, Any

from typer import Option

from canfuse.cli import terminal
from canfuse.cli.terminal import DeviceOption, JsonFlag
from canfuse.errors import InputError
from canfuse.ml.presets import preset_recipe
from canfuse.ml.spec import (
    AUGMENTATIONS,
    FUSIONS,
    MAX_FRAMES,
    PATH_AUGMENTATIONS,
    NetworkOptions,
    Recipe,
)

_FRAME_PERIOD_S = 0.05  # MFE-SSNet's paper counts in frames of the Udacity drives.
_NON_CONFIG_FIELDS = ("signals", "horizon", "frames_ahead", "weights", "device", "as_json")


@dataclass(frozen=True)
class TrainingOptions:
    """Each field sets the `Recipe` or `NetworkOptions` field of its name, or is handled below."""

    signals: Annotated[str | None, Option(metavar="A,B|none", help="The CAN inputs.")] = None
    target: Annotated[
        str | None, Option(metavar="SIGNAL", help="The signal to predict. Default: the steering.")
    ] = None
    labels: Annotated[
        str | None, Option(metavar="A,B", help="Use only intervals with these tags.")
    ] = None
    frames: Annotated[int | None, Option(help="The number of input frames.")] = None
    horizon: Annotated[str | None, Option(metavar="S,S", help="The horizons, in seconds.")] = None
    frames_ahead: Annotated[
        int | None, Option(metavar="N", help="Predict N horizons, 0.05 s apart.")
    ] = None
    predicts_speed: Annotated[
        bool | None, Option("--speed/--no-speed", help="Also predict the speed.")
    ] = None
    frozen: Annotated[bool | None, Option(help="Freeze the backbone; cache its features.")] = None
    backbone: Annotated[
        str | None, Option(metavar="NAME|none", help="The backbone of road, mfe-ssnet or edgenet.")
    ] = None
    fusion: Annotated[
        str | None, Option(metavar="|".join(FUSIONS), help="The fusion of mfe-ssnet's streams.")
    ] = None
    edges: Annotated[bool | None, Option(help="Sobel layers before a timm network.")] = None
    depth: Annotated[bool | None, Option(help="Depth as a fourth channel.")] = None
    pretrained: Annotated[bool | None, Option(help="Start from ImageNet weights.")] = None
    weights: Annotated[str | None, Option(metavar="DIR", help="Local pretrained weights.")] = None
    epochs: Annotated[int | None, Option(help="The maximum number of epochs.")] = None
    max_steps: Annotated[int | None, Option(help="Stop after this many batches.")] = None
    patience: Annotated[int | None, Option(help="Early-stopping patience, in epochs.")] = None
    batch_size: Annotated[int | None, Option(help="Samples per batch.")] = None
    learning_rate: Annotated[float | None, Option(help="The peak learning rate.")] = None
    augment: Annotated[
        str | None,
        Option(
            metavar="A,B|none",
            help=f"Any of {', '.join(AUGMENTATIONS)}; for paths, {', '.join(PATH_AUGMENTATIONS)}.",
        ),
    ] = None
    balance: Annotated[bool | None, Option(help="Limit straight driving to half an epoch.")] = None
    folds: Annotated[int | None, Option(help="The number of cross-validation folds.")] = None
    cache_gb: Annotated[float | None, Option(help="The frame cache's limit. Default: 20.")] = None
    seed: Annotated[int, Option(help="The random seed.")] = 0
    device: DeviceOption = None
    as_json: JsonFlag = False

    def to_api_arguments(self, arch: str | None, preset: str | None) -> dict[str, Any]:
        """Return the keyword arguments of `canfuse.train` and `canfuse.compare`."""
        values: dict[str, Any] = vars(self) | {
            "labels": _parse_name_list(self.labels),
            "augment": _parse_name_list(self.augment and self.augment.lower()),
            "horizons_s": self._parse_horizons_s(),
        }
        recipe, network = (
            {field.name: values[field.name] for field in fields(config) if field.name in values}
            for config in (Recipe, NetworkOptions)
        )
        if unmatched := values.keys() - {*recipe, *network, *_NON_CONFIG_FIELDS}:
            raise TypeError(f"Recipe and NetworkOptions have no field for {sorted(unmatched)}.")
        return {
            "signals": _parse_name_list(self.signals),
            "network": NetworkOptions(**network),
            "recipe": preset_recipe(arch, preset, **recipe),
            "weights": self.weights,
            "device": self.device,
        }

    def validate(
        self, archs: list[str], arguments: dict[str, Any], *, has_parent: bool = False
    ) -> None:
        """Raise InputError for an option without effect, even if it equals its default."""
        from canfuse.ml.notices import validate_training_options

        if self.weights and self.pretrained is False:
            raise InputError("--weights contradicts --no-pretrained. Give only one of them.")
        if archs:
            network, recipe = arguments["network"], arguments["recipe"]
            explicit = {"pretrained": self.pretrained, "cache_gb": self.cache_gb}
            validate_training_options(
                archs, network, recipe, self.weights, has_parent=has_parent, explicit=explicit
            )

    def _parse_horizons_s(self) -> tuple[float, ...] | None:
        if self.frames_ahead is None:
            texts = terminal.split_names(self.horizon)
            return (
                tuple(sorted({terminal.parse_number(text, "a horizon") for text in texts}))
                if texts
                else None
            )
        if self.horizon or not 1 <= self.frames_ahead <= MAX_FRAMES:
            raise InputError(f"--frames-ahead takes 1 to {MAX_FRAMES}, and no --horizon with it.")
        return tuple(round(_FRAME_PERIOD_S * (index + 1), 2) for index in range(self.frames_ahead))


def with_training_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace `options` in the command's signature with the fields of `TrainingOptions`."""
    command_parameters = inspect.signature(command).parameters
    shared_parameters = inspect.signature(TrainingOptions).parameters

    @wraps(command)
    def run_command(**arguments: Any) -> None:
        options = TrainingOptions(**{name: arguments.pop(name) for name in shared_parameters})
        command(**arguments, options=options)

    parameters = [
        parameter
        for parameter in (*command_parameters.values(), *shared_parameters.values())
        if parameter.name != "options"
    ]
    vars(run_command)["__signature__"] = inspect.Signature(parameters)
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def _parse_name_list(text: str | None) -> tuple[str, ...] | None:
    if text is None:
        return None
    return () if text.strip().lower() == "none" else tuple(terminal.split_names(text) or ())
