"""The friction estimators: the filter bank's posterior, and the paper's network with its file."""

from collections.abc import Callable
from dataclasses import astuple
from importlib.resources import files
from pathlib import Path
from typing import Annotated

import numpy as np
from msgspec import Meta, Struct, field

from canfuse.arrays import Bools, Floats
from canfuse.errors import InputError
from canfuse.friction.filter.outputs import DRY_SIDE_PROBABILITY, FILTERED, FILTERED_STD, OUTPUTS
from canfuse.friction.network import RbfNetwork
from canfuse.friction.observability import is_confident, is_observable
from canfuse.friction.ranking import InputRank
from canfuse.hints import Command, Option
from canfuse.storage.cache import compute_digest
from canfuse.storage.documents import read_document
from canfuse.storage.home import PathLike, get_models_directory
from canfuse.vehicle.dynamics import VehicleParameters

FORMAT_VERSION = 1
FILTER_NAME, NETWORK_NAME = "filter", "network"
SIDES = ("left", "right")
PAPER_INPUTS = (
    *("wheel_fl_rps", "wheel_fr_rps", "slip_fl", "slip_fr"),
    *("accel_long_mps2", "accel_lat_mps2", "angle_fl_deg", "angle_fr_deg"),
)
_TYRE_MODEL_RELATIVE_STD = 0.11  # No real tyre follows the filter's curve exactly.
_MAX_DRY_SIDE_PROBABILITY, _MAX_AMBIGUOUS_FRICTION = 0.025, 0.6
_MAX_Z_SCORE = 3.0  # Inputs are clipped to the range of the training data.
_BoundedFloat = Annotated[float, Meta(ge=-1e6, le=1e6)]

# Maps the filter's outputs to (steps, 4): left and right friction, then their uncertainties.
type Estimator = Callable[[Floats], Floats]


def estimate_with_filter(outputs: Floats) -> Floats:
    """Return the filter bank's posterior mean and uncertainty. This is the default `Estimator`.

    A lateral force shows little more than the mean friction of both sides. So a low value is NaN
    while its side could be the dry side of a split road.
    """
    friction = outputs[:, FILTERED]
    could_be_dry: Bools = outputs[:, DRY_SIDE_PROBABILITY] > _MAX_DRY_SIDE_PROBABILITY
    is_ambiguous: Bools = could_be_dry & (friction < _MAX_AMBIGUOUS_FRICTION)
    return mask_unobservable(outputs, np.where(is_ambiguous, np.nan, friction))


def mask_unobservable(outputs: Floats, friction: Floats) -> Floats:
    """Append the uncertainties to `friction`, and set the unobservable steps to NaN."""
    disagreement: Floats = friction - outputs[:, FILTERED]
    std: Floats = np.hypot(outputs[:, FILTERED_STD], disagreement)
    is_valid = is_observable(outputs) & is_confident(friction, std)
    estimates = np.hstack((friction, np.hypot(std, _TYRE_MODEL_RELATIVE_STD * friction)))
    return np.where(np.tile(is_valid, 2), estimates, np.nan)


def list_side_inputs(side: str) -> tuple[str, ...]:
    """Return the paper's eight instantaneous inputs, plus the filter's posterior mean and std."""
    return (*PAPER_INPUTS, f"filtered_{side}", f"spread_{side}")


class Scaling(Struct, frozen=True):
    """Z-score standardization of the filter outputs in `names`."""

    names: tuple[str, ...]
    means: list[_BoundedFloat]
    scales: list[_BoundedFloat]

    def __post_init__(self) -> None:
        has_equal_lengths = len(self.names) == len(self.means) == len(self.scales)
        if not (has_equal_lengths and set(self.names) <= set(OUTPUTS) and min(self.scales) > 0):
            raise ValueError("each input needs a known name, a mean and a positive scale")

    def __call__(self, outputs: Floats) -> Floats:
        return np.clip(
            (select_outputs(outputs, self.names) - self.means) / self.scales,
            -_MAX_Z_SCORE,
            _MAX_Z_SCORE,
        )


class SideModule(Struct, frozen=True):
    """The input scaling and the RBF network of one side."""

    inputs: Scaling
    weights: list[_BoundedFloat]
    centres: list[list[_BoundedFloat]]
    inverse_widths: list[list[_BoundedFloat]] = field(name="sharpness")

    def __post_init__(self) -> None:
        shape = (len(self.weights), len(self.inputs.names))
        if not np.shape(self.centres) == np.shape(self.inverse_widths) == shape:
            raise ValueError("each neuron needs a centre and a sharpness for each input")

    def __call__(self, outputs: Floats) -> Floats:
        network = RbfNetwork(*map(np.array, (self.weights, self.centres, self.inverse_widths)))
        return network(self.inputs(outputs))


class FrictionEstimator(Struct, frozen=True):
    """The paper's network for both sides, as an `Estimator` and as the schema of its file."""

    format_version: int
    seed: int
    runs: int
    car: VehicleParameters  # The vehicle that it was fitted for.
    ranking: list[InputRank]
    left: SideModule
    right: SideModule

    def __call__(self, outputs: Floats) -> Floats:
        """Return (steps, 4): left and right friction, then uncertainties. NaN if unobservable."""
        friction = np.column_stack((self.left(outputs), self.right(outputs)))
        return mask_unobservable(outputs, friction)


def select_outputs(outputs: Floats, names: tuple[str, ...]) -> Floats:
    return outputs[:, [OUTPUTS.index(name) for name in names]]


def get_builtin_path() -> Path:
    return Path(str(files("canfuse.friction") / "default.json"))


def get_fitted_path(vehicle: VehicleParameters) -> Path:
    """Return a path keyed by the parameters' digest, so that a changed profile misses it."""
    return get_models_directory() / "friction" / f"{compute_digest(astuple(vehicle))}.json"


def parse_estimator_name(selection: PathLike | None) -> str | None:
    """Return FILTER_NAME or NETWORK_NAME if the string `selection` is one. A Path is a file."""
    name = selection.strip().lower() if isinstance(selection, str) else None
    return name if name in (FILTER_NAME, NETWORK_NAME) else None


def find_estimator_path(
    vehicle: VehicleParameters, selection: PathLike | None = None
) -> Path | None:
    """Return the network file for `selection`, a name or a path, or None for the filter alone.

    Without `selection`, a network is used only if the user has fitted one for `vehicle`.
    """
    name = parse_estimator_name(selection)
    if selection and not name:
        return Path(selection).expanduser()
    if name != FILTER_NAME and (fitted_path := get_fitted_path(vehicle)).is_file():
        return fitted_path
    return get_builtin_path() if name == NETWORK_NAME else None


def load_estimator(path: Path | None) -> Estimator:
    """Return the network in the file `path`, or the filter's posterior if it is None."""
    return read_network(path) if path else estimate_with_filter


def read_network(path: Path) -> FrictionEstimator:
    if not path.is_file():
        raise InputError(
            f"The estimator file {path} does not exist.",
            hint=t"Specify {FILTER_NAME} or {NETWORK_NAME}, or create the file with "
            t"{Command('friction')} and {Option('fit')}.",
        )
    return read_document(
        path,
        FrictionEstimator,
        FORMAT_VERSION,
        t"fit it again with {Option('fit')} {Option('overwrite')}",
    )
