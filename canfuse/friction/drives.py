"""The public friction API: estimate a drive's friction, and fit an estimator for a vehicle."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from canfuse.arrays import Floats
from canfuse.drive.decoding.vehicle import summarize_vehicle
from canfuse.drive.derived.derivations import FRICTION_DERIVATION
from canfuse.drive.derived.store import (
    create_provenance,
    load_logged_signals,
    validate_replacement,
    write_derived_signals,
)
from canfuse.drive.drive import Drive, lock_drive, open_drive, remove_derived_files
from canfuse.errors import InputError
from canfuse.friction.estimator import (
    FILTER_NAME,
    find_estimator_path,
    get_fitted_path,
    load_estimator,
    parse_estimator_name,
)
from canfuse.friction.filter.causal_pass import filter_signals
from canfuse.friction.filter.measurements import MIN_RATE_HZ, PERIOD_S, REQUIRED_SIGNALS
from canfuse.friction.filter.outputs import DETECTION_THRESHOLD, NIS_RATIO
from canfuse.friction.observability import MAX_NIS_RATIO, MAX_QUIET_THRESHOLD
from canfuse.friction.ranking import InputRank
from canfuse.friction.tracking import estimate_offline
from canfuse.friction.training.fitting import fit_estimator
from canfuse.hints import Command, Option
from canfuse.progress import Progress
from canfuse.signals.series import Signal
from canfuse.signals.standard import FRICTION_SOURCES
from canfuse.storage.atomic import require_absent
from canfuse.storage.cache import compute_partial_fingerprint
from canfuse.storage.documents import write_document
from canfuse.storage.home import PathLike
from canfuse.vehicle.parameters import build_vehicle_parameters
from canfuse.vehicle.profile import find_profile, load_profile

_MAX_INCONSISTENT_FRACTION = 0.1
_MAX_UNCALIBRATED_FRACTION = 0.25
_TURNING_RANGE_MPS2 = 2.0


@dataclass(frozen=True)
class SideReport:
    """Statistics of one side's estimates, which are None if `seconds` is 0."""

    seconds: float
    share: float  # The fraction of the logged time that has an estimate.
    minimum: float | None = None
    median: float | None = None
    maximum: float | None = None
    uncertainty: float | None = None  # The median.


@dataclass(frozen=True)
class FrictionReport:
    drive: str
    estimator: str  # "filter", or the file of the network.
    left: SideReport
    right: SideReport
    summary: str
    warnings: list[str]


@dataclass(frozen=True)
class FitReport:
    estimator: str
    neurons: tuple[int, int]
    ranking: list[InputRank]


def estimate_friction(
    drive: PathLike | Drive,
    estimator: PathLike | None = None,
    *,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> FrictionReport:
    """Estimate the road friction on each side of the vehicle, and store it in the drive.

    It adds the 8 Hz signals `friction_left` and `friction_right` and their `_uncertainty` (one
    standard deviation), which are empty where friction is unobservable.

    Args:
        drive: A drive, its directory, or its name in the home directory.
        estimator: "filter" for the Kalman filter bank alone, "network" for the paper's network on
            its outputs, or a file from `fit_friction`. The default is "filter", unless a network
            has been fitted for the drive's vehicle.
        overwrite: Replace estimates that are unreadable or from another selected estimator.
        progress: Receives progress updates, and can cancel.

    Returns:
        Each side's statistics, a summary sentence and any warnings.

    Raises:
        InputError: A required signal is missing, constant or below 8 Hz, the estimator file is
            invalid, or replacing the stored estimates requires `overwrite`.
    """
    drive = open_drive(drive, progress)
    validate_friction_sources(drive)
    signals = load_logged_signals(drive.inputs, FRICTION_SOURCES)
    parameters = build_vehicle_parameters(drive.catalog.vehicle)
    path = find_estimator_path(parameters, estimator)
    loaded_estimator = load_estimator(path)
    provenance = create_provenance(
        drive.inputs,
        FRICTION_DERIVATION,
        method_digest=compute_partial_fingerprint(path) if path else FILTER_NAME,
        is_user_method=bool(estimator) and not parse_estimator_name(estimator),
        period_s=PERIOD_S,
    )
    if not overwrite:
        validate_replacement(drive.directory, FRICTION_DERIVATION, provenance)
    causal = filter_signals(signals, parameters, progress)
    estimates = estimate_offline(causal, parameters, loaded_estimator, progress)
    values = dict(zip(FRICTION_DERIVATION.output_units, estimates.T.round(3), strict=True))
    with lock_drive(drive.directory):
        write_derived_signals(
            drive.directory, FRICTION_DERIVATION, causal.time_s, values, provenance
        )
    left, right = (_summarize_side(estimates[:, side::2]) for side in range(2))
    warnings = _list_warnings(drive, signals, causal.outputs)
    return FrictionReport(
        str(drive.directory),
        str(path or FILTER_NAME),
        left,
        right,
        _format_summary(left, right),
        warnings,
    )


def remove_friction(drive: PathLike | Drive) -> Drive:
    """Delete the drive's stored friction estimates, if any.

    Args:
        drive: A drive, its directory, or its name in the home directory.

    Returns:
        The reopened drive.

    Raises:
        InputError: The drive cannot be opened or locked.
    """
    return remove_derived_files(drive, FRICTION_DERIVATION.file_name)


def fit_friction(
    drive: PathLike | Drive | None = None,
    *,
    vehicle: str | None = None,
    out: PathLike | None = None,
    seed: int = 0,
    overwrite: bool = False,
    progress: Progress | None = None,
) -> FitReport:
    """Fit the paper's network on simulated runs with several tyre models, and write it as JSON.

    Without `drive` or `vehicle`, it is fitted for the default vehicle parameters.

    Args:
        drive: Fit for this drive's vehicle.
        vehicle: Fit for this vehicle profile, by name or path.
        out: The output file. The default is in the home directory, where drives and recordings with
            the same vehicle parameters find it.
        seed: A non-negative seed for the runs and the training.
        overwrite: Replace an existing file.
        progress: Receives progress updates, and can cancel.

    Returns:
        The file's path, each side's neuron count and the ranking of the candidate inputs.

    Raises:
        InputError: Both `drive` and `vehicle` are set, `seed` is negative, the output exists
            without `overwrite`, or the profile's chassis parameters are implausible.
    """
    if drive and vehicle:
        raise InputError(
            t"A drive and {Option('vehicle')} are mutually exclusive.",
            hint=t"To change a drive's vehicle, run {Command('import')} with {Option('vehicle')}.",
        )
    if seed < 0:
        raise InputError(f"The seed must be 0 or more, not {seed}.")
    if (name := parse_estimator_name(out)) == FILTER_NAME:
        raise InputError(
            "The filter needs no fitting, since it estimates the vehicle's parameters online.",
            hint=t"Omit {Option('fit')}, or specify a file for the network, such as my-car.json.",
        )
    profile = load_profile(find_profile(vehicle)) if vehicle else None
    parameters = build_vehicle_parameters(
        open_drive(drive, progress).catalog.vehicle if drive else summarize_vehicle(profile)
    )
    path = Path(out).expanduser().absolute() if out and not name else get_fitted_path(parameters)
    if path.is_dir():
        raise InputError(f"{path} is a directory.", hint="Specify a file, such as my-car.json.")
    if not overwrite:
        require_absent(path, hint=t"Add {Option('overwrite')} to fit it again")
    estimator = fit_estimator(parameters, seed, progress or Progress())
    write_document(path, estimator, overwrite=overwrite)
    return FitReport(
        str(path), (len(estimator.left.weights), len(estimator.right.weights)), estimator.ranking
    )


def validate_friction_sources(drive: PathLike | Drive) -> None:
    """Raise InputError if a required signal is missing, undersampled or constant."""
    opened_drive = open_drive(drive)
    # An estimated steering angle assumes the linear tyres that the filter tests.
    infos = {
        name: info
        for name, info in opened_drive.catalog.signals.items()
        if name not in opened_drive.estimated_signals
    }
    if missing := [
        name for name in REQUIRED_SIGNALS if name not in infos or infos[name].minimum is None
    ]:
        raise InputError(
            f"{opened_drive.name} lacks {', '.join(missing)}, which friction estimation requires.",
            hint=t"Import it with a {Option('vehicle')} that has them, or with {Option('dbc')} and "
            t"{Option('map', 'STANDARD=SIGNAL')}.",
        )
    if undersampled := [name for name in REQUIRED_SIGNALS if infos[name].rate_hz < MIN_RATE_HZ]:
        rates = ", ".join(f"{name} at {infos[name].rate_hz:.2g} Hz" for name in undersampled)
        raise InputError(
            f"{opened_drive.name} has {rates}, and friction needs 8 Hz or more.",
            hint="Log the vehicle's CAN bus directly.",
        )
    lateral = infos["accel_lat_mps2"]
    is_turning = (lateral.maximum or 0) - (lateral.minimum or 0) > _TURNING_RANGE_MPS2
    if is_turning and not infos["steering_deg"].is_varying:
        raise InputError(
            f"In {opened_drive.name}, steering_deg never changes although the vehicle turns.",
            hint=t"Import it with {Option('map', 'steering_deg=SIGNAL')}.",
        )


def _summarize_side(estimates: Floats) -> SideReport:
    friction, uncertainty = estimates[np.isfinite(estimates[:, 0])].T
    if not len(friction):
        return SideReport(0.0, 0.0)
    statistics = (*np.quantile(friction, (0, 0.5, 1)), np.median(uncertainty))
    fraction = len(friction) / len(estimates)
    return SideReport(len(friction) * PERIOD_S, *np.round((fraction, *statistics), 3).tolist())


def _format_summary(left: SideReport, right: SideReport) -> str:
    if not (left.seconds or right.seconds):
        return (
            "Friction is empty throughout: the tyre forces are too low for it to be observable. "
            "That is normal in gentle driving."
        )
    sides = (
        f"{side.median:.2f} on the {name} ({side.seconds:.0f} s)"
        if side.seconds
        else f"unknown on the {name}"
        for name, side in (("left", left), ("right", right))
    )
    return f"Median friction is {' and '.join(sides)}. It is empty where the driving was gentle."


def _list_warnings(drive: Drive, signals: dict[str, Signal], outputs: Floats) -> list[str]:
    warnings, moving_outputs = [], outputs[np.isfinite(outputs[:, NIS_RATIO])]
    if not len(moving_outputs):
        return ["The speed never exceeds 15 km/h while all required signals are present."]
    inconsistent_fraction = np.mean(moving_outputs[:, NIS_RATIO] > MAX_NIS_RATIO)
    if inconsistent_fraction > _MAX_INCONSISTENT_FRACTION:
        warnings.append(
            f"The signals do not fit the vehicle model for {inconsistent_fraction:.0%} of the "
            "driving, which is left empty. Check their signs and units, the wheel order and the "
            "vehicle profile."
        )
    is_calibrated = np.isfinite(moving_outputs[:, DETECTION_THRESHOLD])
    if (fraction := np.mean(~is_calibrated)) > _MAX_UNCALIBRATED_FRACTION:
        warnings.append(
            f"Friction is empty for the {fraction:.0%} of the driving in which the wheel speeds "
            "disagree and the rolling radii are not yet calibrated, which needs 1 s of coasting."
        )
    threshold = (
        np.median(moving_outputs[is_calibrated, DETECTION_THRESHOLD]) if is_calibrated.any() else 0
    )
    if threshold > MAX_QUIET_THRESHOLD:
        warnings.append(
            f"The signals are too slow or noisy to show friction below {threshold:.2f}."
        )
    if len(signals) == len(REQUIRED_SIGNALS):
        warnings.append(f"{drive.name} has no yaw_rate_dps, so friction is less certain.")
    return warnings
