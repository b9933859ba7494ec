"""The layout of the state vector, and its prior for each friction mode."""

import math
from dataclasses import dataclass, replace
from itertools import permutations

import numpy as np

from canfuse.arrays import Bools, Floats
from canfuse.friction.filter.measurements import PERIOD_S
from canfuse.vehicle.dynamics import VehicleParameters


class StateIndex:
    """State indices. Except for friction, a LOG is the log ratio to the profile's value."""

    FRICTION_LOGS = slice(0, 2)
    CORNERING_LOGS = slice(2, 4)
    SLIP_STIFFNESS_LOG, STEERING_LOG, INERTIA_LOG, TRACK_LOG = range(4, 8)
    ROLL_LOG = 8  # Body roll adds gravity to the lateral acceleration.
    # The lateral load transfer of each axle, which depends on its share of the roll stiffness.
    TRANSFER_LOGS = slice(9, 11)
    # How much slip in one direction saturates the other. 0 is the friction circle.
    COUPLING_LOG = 11
    WHEELBASE_LOG = 12  # This and FRONT_LOAD_OFFSET are zero except in the refinement.
    LOG_COUNT = 13
    FRONT_LOAD_OFFSET = 13  # Added to the front axle's fraction of the weight.
    LOAD_SENSITIVITY, FRONT_DRIVE_FRACTION, FRONT_BRAKE_FRACTION = range(14, 17)
    TYRE_SHAPE = 17  # The force-slip curve: 0 is Dugoff's, and 1 a hyperbolic tangent.
    LONG_OFFSET_MPS2, LAT_OFFSET_MPS2, YAW_OFFSET_RPS = range(18, 21)
    FORWARD_MPS, LEFT_MPS, YAW_RPS, YAW_RPS2 = range(21, 25)
    MOTION = slice(21, 25)
    # Wheel speed noise has the Jacobian of a radius error, and steering noise that of its offset.
    RADIUS_ERRORS, STEERING_OFFSET_DEG = slice(25, 29), 29
    NOISY_INPUTS = slice(25, 30)
    MEASURED_SIZE = 30  # Later states enter only the time update.
    SLOPE_MPS2, BANK_MPS2 = range(30, 32)
    SIZE = 32


# The vehicle and sensor parameters that the causal filter estimates.
_CALIBRATED_STATES = np.r_[
    StateIndex.CORNERING_LOGS.start : StateIndex.WHEELBASE_LOG,
    StateIndex.LOAD_SENSITIVITY : StateIndex.FORWARD_MPS,
    StateIndex.NOISY_INPUTS,
]

# Friction, from ice to dry asphalt, and its prior probability given a uniform road.
_UNIFORM_MODES = {0.14: 0.06, 0.26: 0.1, 0.45: 0.16, 0.7: 0.28, 1.0: 0.4}
_SPLIT_FRICTIONS = (0.18, 0.42, 0.85)
_SPLIT_PROBABILITY = 0.2
DRY_SIDE_PRIOR = _SPLIT_PROBABILITY / len(_SPLIT_FRICTIONS)
_FRICTION_BOUND_LOG = 0.6  # The largest deviation of a filter from its mode's mean.
_FRICTION_PROCESS_STD_LOG = 0.01  # Per step.
_BOUND_SIGMAS = 4
# Bounds in addition to _BOUND_SIGMAS. A tyre shape over 1 extrapolates the hyperbolic tangent.
_CAUSAL_BOUNDS = {StateIndex.TYRE_SHAPE: (-math.inf, 1.0)}
_REFINEMENT_BOUNDS = {
    StateIndex.TYRE_SHAPE: (0.0, 1.1),
    StateIndex.COUPLING_LOG: (-2.0, 0.2),
    StateIndex.LOAD_SENSITIVITY: (0.0, 1.2),
    StateIndex.SLIP_STIFFNESS_LOG: (-0.4, math.inf),
}
# Front-wheel-drive cars carry more of their weight on the front axle than rear-wheel-drive cars.
_FRONT_LOAD_PER_DRIVE_FRACTION = 0.08
# The last filter is the null hypothesis: a dry road, where tyres are nearly linear to 0.5 g. Its
# prior probability is 0, so it takes no part in the mixing or the estimate.
NULL_FILTER = -1
_NULL_FRICTION = 1.0

# The index, mean, standard deviation and time constant in seconds.
type _StatePrior = tuple[int | slice, float, float, float]


@dataclass(frozen=True)
class FilterPrior:
    """The prior of the filter bank. The modes differ only in friction."""

    mode_probabilities: Floats  # (modes,)
    means: Floats  # (modes, states)
    initial_states: Floats  # (modes, states)
    is_dry_side: Bools  # (modes, 2): the mode is a split road, and this side is dry.
    bounds: tuple[Floats, Floats]  # Lower and upper, each (modes, states).
    vehicle_covariance: Floats  # (states, states)
    friction_covariances: Floats  # (modes, 2, 2)
    mean_reversion: Floats  # (states,): the decay toward the mean per step.
    process_noise: Floats  # (states, states): Q, per step.


def build_prior(vehicle: VehicleParameters) -> FilterPrior:
    """Return the causal filter's prior. Stored networks depend on it, through their inputs."""
    return _assemble_prior(_list_state_priors(vehicle), _CAUSAL_BOUNDS)


def build_refinement_prior(vehicle: VehicleParameters, causal_state: Floats) -> FilterPrior:
    """Return a prior that also covers the geometry, and starts from the causal filter's state.

    The paper's car, which gives the defaults, is longer, wider, lower and more front-heavy than
    most. So the prior of a value that the profile does not set is centred on a typical car.
    """
    paper = VehicleParameters()
    has_wheelbase, has_track, has_height, has_axles = (
        not math.isclose(value, default, rel_tol=1e-6)
        for value, default in (
            (vehicle.wheelbase_m, paper.wheelbase_m),
            (vehicle.track_m, paper.track_m),
            (vehicle.mass_height_m, paper.mass_height_m),
            (vehicle.rear_axle_m / vehicle.front_axle_m, paper.rear_axle_m / paper.front_axle_m),
        )
    )
    load_per_drive = 0 if has_axles else _FRONT_LOAD_PER_DRIVE_FRACTION
    load_offset = 0 if has_axles else -0.1 + load_per_drive * vehicle.front_drive_share
    wheelbase_mean, wheelbase_sigma = (0, 0.02) if has_wheelbase else (-0.08, 0.06)
    state_priors: list[_StatePrior] = [
        *_list_state_priors(vehicle),
        (StateIndex.WHEELBASE_LOG, wheelbase_mean, wheelbase_sigma, 1200),
        (StateIndex.FRONT_LOAD_OFFSET, load_offset, 0.02 if has_axles else 0.03, 1200),
        (StateIndex.TRACK_LOG, 0 if has_track else -0.06, 0.06, 1200),
        (StateIndex.TRANSFER_LOGS, 0 if has_height else 0.12, 0.2, 600),
        (StateIndex.ROLL_LOG, 0.08, 0.05, 1200),
        (StateIndex.LOAD_SENSITIVITY, max(vehicle.load_sensitivity, 0.7), 0.35, 600),
        (StateIndex.TYRE_SHAPE, 0.9, 0.3, 600),
    ]
    prior = _assemble_prior(state_priors, _REFINEMENT_BOUNDS, load_per_drive)
    # Condition the mean on the causal estimate, and keep the covariance.
    cross_covariance = prior.vehicle_covariance[:, _CALIBRATED_STATES]
    lower_bounds, upper_bounds = prior.bounds
    offsets: Floats = causal_state.clip(lower_bounds[0], upper_bounds[0]) - prior.means[0]
    weights = np.linalg.solve(cross_covariance[_CALIBRATED_STATES], offsets[_CALIBRATED_STATES])
    return replace(prior, initial_states=prior.means + cross_covariance @ weights)


def _list_state_priors(vehicle: VehicleParameters) -> list[_StatePrior]:
    """Return priors that cover most passenger cars, so a profile can be inexact."""
    return [
        # The default stiffness, from the paper, is at the soft end of passenger car tyres.
        (StateIndex.CORNERING_LOGS, 0.3, 0.15, 300),
        (StateIndex.SLIP_STIFFNESS_LOG, 0.1, 0.4, 300),
        (StateIndex.STEERING_LOG, 0, 0.12, 1200),
        (StateIndex.INERTIA_LOG, 0, 0.3, 1200),
        (StateIndex.TRACK_LOG, 0, 0.06, 1200),
        (StateIndex.ROLL_LOG, 0.07, 0.04, 1200),
        (StateIndex.TRANSFER_LOGS, 0, 0.25, 600),
        (StateIndex.COUPLING_LOG, -0.6, 0.6, 600),
        (StateIndex.LOAD_SENSITIVITY, max(vehicle.load_sensitivity, 0.4), 0.4, 600),
        (StateIndex.FRONT_DRIVE_FRACTION, vehicle.front_drive_share, 0.4, 200),
        (StateIndex.FRONT_BRAKE_FRACTION, vehicle.front_brake_share, 0.1, 200),
        (StateIndex.TYRE_SHAPE, 0.8, 0.3, 600),
        (StateIndex.LONG_OFFSET_MPS2, 0, 0.2, 300),
        (StateIndex.LAT_OFFSET_MPS2, 0, 0.2, 300),
        (StateIndex.YAW_OFFSET_RPS, 0, 0.01, 600),
        (StateIndex.RADIUS_ERRORS, 0, 0.01, 3600),
        (StateIndex.STEERING_OFFSET_DEG, 0, 3, 600),
        (StateIndex.SLOPE_MPS2, 0, 0.5, 10),
        (StateIndex.BANK_MPS2, 0, 0.2, 30),
    ]


def _assemble_prior(
    state_priors: list[_StatePrior],
    extra_bounds: dict[int, tuple[float, float]],
    load_per_drive: float = 0,
) -> FilterPrior:
    """Return the Gauss-Markov prior of all modes. The last entry for a state takes precedence."""
    mean = np.zeros(StateIndex.SIZE)
    std = np.zeros(StateIndex.SIZE)
    time_constant_s = np.full(StateIndex.SIZE, np.inf)
    for index, *parameters in state_priors:
        mean[index], std[index], time_constant_s[index] = parameters
    factor = np.diag(std)
    factor[StateIndex.FRONT_LOAD_OFFSET] += load_per_drive * factor[StateIndex.FRONT_DRIVE_FRACTION]
    covariance = factor @ factor.T
    # The two axles' cornering stiffnesses are strongly correlated.
    covariance[StateIndex.CORNERING_LOGS, StateIndex.CORNERING_LOGS] += 0.35**2
    mean_reversion = PERIOD_S / time_constant_s
    process_noise = 2 * covariance * np.sqrt(np.outer(mean_reversion, mean_reversion))
    process_noise[StateIndex.FRICTION_LOGS, StateIndex.FRICTION_LOGS] = (
        _FRICTION_PROCESS_STD_LOG** 2 * (0.7 + 0.3 * np.eye(2))
    )
    half_range = np.full(StateIndex.SIZE, np.inf)
    bounded_states = slice(StateIndex.LONG_OFFSET_MPS2)  # Sensor offsets are unbounded.
    half_range[bounded_states] = _BOUND_SIGMAS * np.sqrt(covariance.diagonal()[bounded_states])
    half_range[StateIndex.FRICTION_LOGS] = _FRICTION_BOUND_LOG

    splits = list(permutations(_SPLIT_FRICTIONS, 2))
    probabilities = [
        (1 - _SPLIT_PROBABILITY) * probability for probability in _UNIFORM_MODES.values()
    ]
    probabilities += [_SPLIT_PROBABILITY / len(splits)] * len(splits) + [0.0]
    means = np.tile(mean, (len(probabilities), 1))
    frictions = [
        *((friction, friction) for friction in _UNIFORM_MODES),
        *splits,
        (_NULL_FRICTION,) * 2,
    ]
    means[:, StateIndex.FRICTION_LOGS] = np.log(frictions)
    lower_bounds = means - half_range
    lower_bounds[NULL_FILTER, StateIndex.FRICTION_LOGS] = np.log(_NULL_FRICTION)
    uniform, split = 0.22**2 + 0.03**2 * np.eye(2), 0.3**2 * np.eye(2)
    friction_covariances = np.array(
        [uniform] * len(_UNIFORM_MODES) + [split] * len(splits) + [uniform]
    )
    upper_bounds = means + half_range
    for index, (lower, upper) in extra_bounds.items():
        for limits in (lower_bounds, upper_bounds):
            limits[:, index] = limits[:, index].clip(lower, upper)
    bounds = lower_bounds, upper_bounds
    return FilterPrior(
        np.array(probabilities),
        means,
        means,
        np.equal(frictions, max(_SPLIT_FRICTIONS)),
        bounds,
        covariance,
        friction_covariances,
        mean_reversion,
        process_noise,
    )
