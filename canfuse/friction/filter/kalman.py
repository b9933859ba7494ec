"""An interacting multiple model (IMM) bank of extended Kalman filters on the vehicle model.

The state holds the motion, the vehicle's parameters and the friction of each side. In a tyre's
linear range the Jacobian with respect to friction is zero, so one filter initialized on a dry road
would never converge to a wet one. The bank has one filter per friction mode.

The mode probabilities depend on the shape of the tyre curve, and mixing spreads each filter's
errors to the rest. So a null filter, which is not mixed, fits linear tyres on a dry road. A CUSUM
of the log-likelihood ratio against it tests whether the tyres have left their linear range.

NIS is the normalized innovation squared: the squared Mahalanobis distance per degree of freedom.
"""

import math

import numpy as np

from canfuse.arrays import Floats
from canfuse.friction.filter.measurement_model import (
    FRONT_PAIR,
    GYRO,
    REAR_PAIR,
    MeasurementModel,
    RefinementModel,
    TyreStates,
)
from canfuse.friction.filter.measurements import (
    ACCEL_LAT,
    ACCEL_LONG,
    PERIOD_S,
    STEERING,
    WHEELS,
    YAW_RATE,
    Measurement,
)
from canfuse.friction.filter.noise import NoiseEstimator
from canfuse.friction.filter.outputs import OUTPUTS
from canfuse.friction.filter.rolling_radius import RollingRadiusCalibrator
from canfuse.friction.filter.state import (
    NULL_FILTER,
    StateIndex,
    build_prior,
    build_refinement_prior,
)
from canfuse.vehicle.dynamics import VehicleParameters

_MIN_SPEED_MPS = 4.0  # Slip is a ratio to the speed, and is dominated by noise below this.
_MIN_EXCITATION_MPS2 = 0.5
_MAX_FAST_NIS, _MAX_SLOW_NIS = 2.5, 1.0
_INITIAL_SLOW_NIS = 0.6
_DIVERGENCE_NIS, _DIVERGENCE_STEPS = 4.0, 24
MODE_SWITCH_PROBABILITY = PERIOD_S / 40  # The mean sojourn time of a mode is 40 s.
_YAW_ACCEL_STD_RPS2 = 0.7  # Process noise of the yaw acceleration, per step.
_MIN_STIFFNESS_FRACTION = 0.05  # A saturated tyre's force-slip slope over the linear one's.
_PITCH_STD_MPS2 = 0.2  # Body pitch adds gravity to the longitudinal acceleration.
_LONG_MODEL_ERROR_FRACTION = 0.007
_STUDENT_T_DOF = 8
_CUSUM_ALLOWANCE = 0.1  # Nats per step. Without new evidence, the maximum decays to 0 in 50 s.
_MAX_CUSUM = 40.0
_FINITE_DIFFERENCE_STEP = 1e-6
_FRICTION = StateIndex.FRICTION_LOGS
_FAST_STATES = slice(StateIndex.MOTION.start, StateIndex.NOISY_INPUTS.stop)
_MEASURED_STATES = slice(0, StateIndex.MEASURED_SIZE)
_WHEEL_JACOBIAN_INDICES = (
    [FRONT_PAIR, FRONT_PAIR, REAR_PAIR, REAR_PAIR],
    np.arange(StateIndex.SIZE)[StateIndex.RADIUS_ERRORS],
)


class FrictionFilterBank:
    """The IMM estimator. The leading axis of each array is the friction mode.

    With `calibration`, from another bank's `get_calibration`, it runs the refinement's model.
    """

    def __init__(self, vehicle: VehicleParameters, calibration: Floats | None = None) -> None:
        self._vehicle = vehicle
        self._noise = NoiseEstimator(vehicle)
        self._calibrator = RollingRadiusCalibrator(vehicle)
        if calibration is None:
            self._measurement_model = MeasurementModel(vehicle)
            self._prior = build_prior(vehicle)
        else:
            causal_state, self._calibrator.scales = np.split(calibration, [StateIndex.SIZE])
            self._measurement_model = RefinementModel(vehicle)
            self._prior = build_refinement_prior(vehicle, causal_state)
        self._base_transition = np.tile(
            np.diag(1 - self._prior.mean_reversion), (len(self._prior.mode_probabilities), 1, 1)
        )
        self._perturbations = {
            state_slice.start: _FINITE_DIFFERENCE_STEP
            * np.insert(np.eye(StateIndex.SIZE)[:, state_slice], 0, 0, axis=1)[:, None]
            for state_slice in (_FAST_STATES, _MEASURED_STATES)
        }
        self._slow_nis = _INITIAL_SLOW_NIS
        self._reset_to_prior()

    def get_calibration(self) -> Floats:
        """Return the posterior mean of the state, followed by the four wheel speed scales."""
        return np.concatenate((self._mode_probabilities @ self._state, self._calibrator.scales))

    def _reset_to_prior(self) -> None:
        self._mode_probabilities = self._prior.mode_probabilities  # (modes,)
        self._state = self._prior.initial_states.copy()  # (modes, state size)
        self._covariance = np.tile(self._prior.vehicle_covariance, (len(self._state), 1, 1))
        self._previous_values: Floats | None = None
        self._fast_nis = 1.0
        self._cusum = 0.0
        self._diverged_step_count = 0

    def step(self, measurement: Measurement) -> Floats:
        """Advance by PERIOD_S and return OUTPUTS, all NaN at low speed or for a missing value."""
        if self._diverged_step_count > _DIVERGENCE_STEPS:
            self._reset_to_prior()
        is_gap = not math.isfinite(measurement.values[:YAW_RATE].sum())
        if is_gap or not self._is_moving(measurement.values):
            self._previous_values = None
            self._calibrator.skip_step(is_gap=is_gap)
            return np.full(len(OUTPUTS), np.nan)
        if self._calibrator.update_scales(measurement.values):
            # The state was estimated from wheel speeds with the wrong scale.
            self._slow_nis = _INITIAL_SLOW_NIS
            self._reset_to_prior()
        sensor_values, derivatives = measurement.values.copy(), measurement.derivatives.copy()
        sensor_values[WHEELS] *= self._calibrator.scales
        derivatives[WHEELS] *= self._calibrator.scales
        if self._previous_values is None:
            self._initialize_motion(sensor_values)
        else:
            self._apply_mode_mixing(MODE_SWITCH_PROBABILITY)
            self._predict_state((sensor_values + self._previous_values) / 2)
        self._previous_values = sensor_values
        self._noise.update(measurement._replace(values=sensor_values, derivatives=derivatives))
        return self._compute_outputs(sensor_values, self._correct_state(sensor_values, derivatives))

    def _is_moving(self, sensor_values: Floats) -> bool:
        is_braking = sensor_values[ACCEL_LONG] < -_MIN_EXCITATION_MPS2
        if is_braking and self._previous_values is not None:  # The wheels may be locked.
            forward_mps = self._mode_probabilities @ self._state[:, StateIndex.FORWARD_MPS]
            return bool(forward_mps > _MIN_SPEED_MPS)
        return bool(sorted(sensor_values[WHEELS].tolist())[1] > _MIN_SPEED_MPS)

    def _initialize_motion(self, sensor_values: Floats) -> None:
        """Reinitialize the motion and friction states, and keep the vehicle's parameters."""
        self._apply_mode_mixing(1)
        self._cusum = 0.0
        self._noise.reset()
        speed_mps = np.median(sensor_values[WHEELS])
        self._state[:, StateIndex.MOTION] = speed_mps, 0, sensor_values[ACCEL_LAT] / speed_mps, 0
        self._covariance[:, StateIndex.MOTION] = self._covariance[:, :, StateIndex.MOTION] = 0
        stds = np.array([0.03 * speed_mps, 0.03 * speed_mps, 0.2, 0.5])
        self._covariance[:, StateIndex.MOTION, StateIndex.MOTION] = np.diag(stds**2)

    def _apply_mode_mixing(self, switch_probability: float) -> None:
        """Run the IMM mixing step, in which a mode switch restarts from the friction prior."""
        state, covariance, prior = self._state, self._covariance, self._prior
        probabilities = self._mode_probabilities
        mean_offset = probabilities @ state - state
        mean_covariance = probabilities @ covariance.reshape(len(covariance), -1)
        spread_of_means = mean_offset.T * probabilities @ mean_offset
        mixed_covariance = mean_covariance.reshape(covariance.shape[1:]) + spread_of_means
        mixed_covariance[_FRICTION] = mixed_covariance[:, _FRICTION] = 0
        mean_offset[:, _FRICTION] = prior.means[:, _FRICTION] - state[:, _FRICTION]
        inflow = switch_probability * prior.mode_probabilities
        self._mode_probabilities = (1 - switch_probability) * probabilities + inflow
        # The null filter keeps its own vehicle parameters until the CUSUM saturates.
        restarts_null = switch_probability == 1 or self._cusum == _MAX_CUSUM
        mixing_weights = inflow[:NULL_FILTER] / self._mode_probabilities[:NULL_FILTER]
        mixing_weights = np.append(mixing_weights, restarts_null)[:, None]
        state += mixing_weights * mean_offset
        offset_covariance = ((1 - mixing_weights) * mean_offset)[:, :, None] * mean_offset[:, None]
        covariance += mixing_weights[:, None] * (mixed_covariance - covariance + offset_covariance)
        covariance[:, _FRICTION, _FRICTION] += mixing_weights[:, None] * prior.friction_covariances

    def _predict_state(self, midpoint_values: Floats) -> None:
        """Run the time update. It integrates the accelerometers, and uses no tyre model."""
        state, dt = self._state, PERIOD_S
        forward_mps, left_mps, yaw_rps, yaw_rps2 = state[:, StateIndex.MOTION].T
        long_mps2, lat_mps2 = midpoint_values[ACCEL_LONG : ACCEL_LAT + 1].tolist()
        yaw_rps = yaw_rps + dt / 2 * yaw_rps2
        pitch_gain = self._measurement_model.compute_pitch_gain(state[:, StateIndex.ROLL_LOG])
        forward_rate = yaw_rps * left_mps + long_mps2 / pitch_gain
        forward_rate -= state[:, StateIndex.LONG_OFFSET_MPS2] + state[:, StateIndex.SLOPE_MPS2]
        forward_mps = forward_mps + dt / 2 * forward_rate
        left_rate = lat_mps2 * np.exp(-state[:, StateIndex.ROLL_LOG]) - yaw_rps * forward_mps
        left_rate -= state[:, StateIndex.LAT_OFFSET_MPS2] + state[:, StateIndex.BANK_MPS2]

        jacobian = self._base_transition.copy()
        rows = jacobian[:, StateIndex.MOTION].transpose(1, 2, 0)  # (4, state, modes)
        rows[0, StateIndex.LEFT_MPS], rows[1, StateIndex.FORWARD_MPS] = dt * yaw_rps, -dt * yaw_rps
        rows[0, StateIndex.YAW_RPS], rows[1, StateIndex.YAW_RPS] = dt * left_mps, -dt * forward_mps
        rows[:2, StateIndex.YAW_RPS2] = dt / 2 * rows[:2, StateIndex.YAW_RPS]
        rows[2, StateIndex.YAW_RPS2] = dt
        rows[0, StateIndex.LONG_OFFSET_MPS2] = rows[0, StateIndex.SLOPE_MPS2] = -dt
        rows[1, StateIndex.LAT_OFFSET_MPS2] = rows[1, StateIndex.BANK_MPS2] = -dt
        rows[1, StateIndex.ROLL_LOG] = -dt * lat_mps2 * (abs(lat_mps2) > 2 * _MIN_EXCITATION_MPS2)
        state[:, StateIndex.FORWARD_MPS : StateIndex.YAW_RPS2] += (
            dt * np.array((forward_rate, left_rate, yaw_rps2)).T
        )
        state += self._prior.mean_reversion * (self._prior.means - state)

        variances = self._noise.variances
        noise_gain = _YAW_ACCEL_STD_RPS2 * np.array((0, -dt * dt / 4 * forward_mps[0], dt / 2, 1))
        motion_noise = noise_gain[:, None] * noise_gain
        motion_noise[0, 0] += dt**2 * (
            variances[ACCEL_LONG] + _PITCH_STD_MPS2**2 + (0.04 * long_mps2) ** 2
        )
        motion_noise[1, 1] += dt**2 * (variances[ACCEL_LAT] + (0.01 * lat_mps2) ** 2)
        motion_noise[2, 2] += 0.002**2
        self._covariance = jacobian @ self._covariance @ jacobian.mT + self._prior.process_noise
        self._covariance[:, StateIndex.MOTION, StateIndex.MOTION] += motion_noise

    def _linearize_measurement(
        self, state: Floats, state_slice: slice
    ) -> tuple[Floats, Floats, TyreStates]:
        """Return the residuals (modes, 7, 1), their Jacobian (modes, 7, states) and the tyres.

        The Jacobian is a forward difference with respect to the states in `state_slice`.
        """
        perturbed_states = state.T[:, :, None] + self._perturbations[state_slice.start]
        residuals, tyres = self._measurement_model.compute_residuals(
            perturbed_states.reshape(StateIndex.SIZE, -1)
        )
        residuals = residuals.reshape(GYRO + 1, len(state), -1).swapaxes(0, 1)
        innovation = residuals[:, :, :1]
        return innovation, (residuals[:, :, 1:] - innovation) / _FINITE_DIFFERENCE_STEP, tyres

    def _correct_state(self, sensor_values: Floats, derivatives: Floats) -> TyreStates:
        """Run the measurement update, with a Student-t weight on the Kalman gain.

        The measurement model is implicit, h(state, measurement) = 0, so `innovation` is the
        residual h and is subtracted.
        """
        state, covariance = self._state, self._covariance
        self._measurement_model.set_measurement(sensor_values, derivatives)
        forward_mps = float(self._mode_probabilities @ state[:, StateIndex.FORWARD_MPS])
        measurement_covariance = np.diag(
            self._noise.compute_residual_variances(sensor_values, derivatives, forward_mps)
        )
        input_variances = self._noise.compute_input_variances(sensor_values, derivatives)
        augmented_covariance = covariance[:, _MEASURED_STATES, _MEASURED_STATES].copy()
        inputs = StateIndex.NOISY_INPUTS
        augmented_covariance[:, inputs, inputs] += np.diag(input_variances)

        # A Jacobian evaluated at noisy inputs biases the tyre stiffness low, since softer tyres
        # propagate less noise. So a first update of the fast states gives the linearization point.
        innovation, jacobian, _ = self._linearize_measurement(state, _FAST_STATES)
        cross_covariance = augmented_covariance[:, _FAST_STATES, _FAST_STATES] @ jacobian.mT
        innovation_covariance = jacobian @ cross_covariance + 2 * measurement_covariance
        weighted_innovation = np.linalg.solve(innovation_covariance, innovation)
        robust_weight = _compute_student_t_weight(innovation.mT @ weighted_innovation)
        correction = -(cross_covariance @ weighted_innovation) * robust_weight
        linearization_point = state.copy()
        linearization_point[:, _FAST_STATES] += correction[:, :, 0]

        innovation, jacobian, tyres = self._linearize_measurement(
            linearization_point, _MEASURED_STATES
        )
        innovation = innovation - jacobian[:, :, _FAST_STATES] @ correction
        # Without excitation, the tyre parameters are unobservable.
        long_mps2, lat_mps2 = sensor_values[ACCEL_LONG : ACCEL_LAT + 1].tolist()
        for state_slice, accel_mps2 in (
            (StateIndex.SLIP_STIFFNESS_LOG, abs(long_mps2)),
            (StateIndex.CORNERING_LOGS, abs(lat_mps2)),
            (StateIndex.FRICTION_LOGS, math.hypot(long_mps2, lat_mps2)),
            (StateIndex.TYRE_SHAPE, math.hypot(long_mps2, lat_mps2)),
        ):
            if accel_mps2 < _MIN_EXCITATION_MPS2:
                jacobian[:, :, state_slice] = 0
        innovation_covariance = (
            jacobian @ augmented_covariance @ jacobian.mT + measurement_covariance
        )
        innovation_precision = np.linalg.inv(innovation_covariance)
        squared_mahalanobis = innovation.mT @ innovation_precision @ innovation
        cross_covariance = jacobian @ covariance[:, _MEASURED_STATES]
        robust_weight = _compute_student_t_weight(squared_mahalanobis)
        gain = cross_covariance.mT @ (innovation_precision * robust_weight)
        lower_bounds, upper_bounds = self._prior.bounds
        posterior_state: Floats = state - (gain @ innovation)[:, :, 0]
        self._state = np.minimum(np.maximum(posterior_state, lower_bounds), upper_bounds)
        covariance -= gain @ cross_covariance
        self._covariance = (covariance + covariance.mT) / 2
        self._update_mode_probabilities(
            squared_mahalanobis[:, 0, 0],
            innovation_covariance,
            jacobian,
            sensor_values,
            input_variances,
        )
        return tyres

    def _update_mode_probabilities(
        self,
        squared_mahalanobis: Floats,
        innovation_covariance: Floats,
        jacobian: Floats,
        sensor_values: Floats,
        input_variances: Floats,
    ) -> None:
        """Update the mode probabilities, the CUSUM and the NIS from the Student-t likelihood.

        A change of variables turns the likelihood of the forces into that of the wheel speeds. A
        saturated tyre's force fits any wheel speed, so otherwise the ice mode would always win.
        """
        # The correction fades once longitudinal model error exceeds the wheel speed noise.
        vehicle, long_mps2 = self._vehicle, sensor_values[ACCEL_LONG]
        min_sensitivity = _MIN_STIFFNESS_FRACTION * vehicle.slip_stiffness_n / vehicle.mass_kg
        wheel_stds = np.sqrt(input_variances[WHEELS])
        min_sensitivity += _LONG_MODEL_ERROR_FRACTION * abs(long_mps2) / wheel_stds
        sensitivities = np.abs(jacobian[:, *_WHEEL_JACOBIAN_INDICES]) + min_sensitivity
        nll = np.linalg.slogdet(innovation_covariance)[1] / 2 - np.log(sensitivities.prod(axis=1))
        nll += (_STUDENT_T_DOF + GYRO + 1) / 2 * np.log1p(squared_mahalanobis / _STUDENT_T_DOF)
        min_nll = nll[:NULL_FILTER].min()
        probabilities = self._mode_probabilities * np.exp(np.minimum(min_nll - nll, 0))
        self._mode_probabilities = probabilities / probabilities.sum()
        log_likelihood_ratio = float(nll[NULL_FILTER] - min_nll) + math.log(probabilities.sum())
        self._cusum = min(max(self._cusum + log_likelihood_ratio - _CUSUM_ALLOWANCE, 0), _MAX_CUSUM)
        nis = float(self._mode_probabilities @ squared_mahalanobis) / (GYRO + 1)
        self._fast_nis += 0.2 * (min(nis, 20) - self._fast_nis)
        # Without excitation, even wrong signals are consistent with the model.
        if math.hypot(long_mps2, sensor_values[ACCEL_LAT]) > _MIN_EXCITATION_MPS2:
            self._slow_nis += 0.04 * (min(nis, 4) - self._slow_nis)
        is_diverged = self._fast_nis > _DIVERGENCE_NIS
        self._diverged_step_count = self._diverged_step_count + 1 if is_diverged else 0

    def _compute_outputs(self, sensor_values: Floats, tyres: TyreStates) -> Floats:
        vehicle, probabilities = self._vehicle, self._mode_probabilities
        mean = probabilities @ self._state
        frictions = np.exp(self._state[:, _FRICTION])
        friction = probabilities @ frictions
        log_variances = self._covariance[:, _FRICTION, _FRICTION].diagonal(0, 1, 2)
        within_mode_variance = frictions**2 * log_variances
        slip, slip_angle_rad, force_n, load_n = (
            values[:, :: StateIndex.MEASURED_SIZE + 1] @ probabilities
            for values in (tyres.slip, tyres.slip_angle_rad, tyres.force_n, tyres.load_n)
        )
        steering_deg = sensor_values[STEERING] - mean[StateIndex.STEERING_OFFSET_DEG]
        ratio = vehicle.steering_ratio / math.exp(mean[StateIndex.STEERING_LOG])
        tangent = math.tan(math.radians(steering_deg / ratio))
        ackermann_term = tangent * vehicle.track_m / vehicle.wheelbase_m / 2
        tread_mps = sensor_values[WHEELS] * (1 + mean[StateIndex.RADIUS_ERRORS])
        return np.concatenate(
            (
                tread_mps / vehicle.wheel_radius_m,
                slip,
                np.degrees(slip_angle_rad),
                (
                    sensor_values[ACCEL_LONG] - mean[StateIndex.LONG_OFFSET_MPS2],
                    sensor_values[ACCEL_LAT] - mean[StateIndex.LAT_OFFSET_MPS2],
                    math.degrees(math.atan2(tangent, 1 - ackermann_term)),
                    math.degrees(math.atan2(tangent, 1 + ackermann_term)),
                ),
                friction,
                np.sqrt(probabilities @ (within_mode_variance + (frictions - friction) ** 2)),
                (force_n[:2] + force_n[2:]) / (load_n[:2] + load_n[2:]),
                (
                    self._noise.compute_detection_threshold(sensor_values)
                    if self._calibrator.is_verified
                    else math.inf,
                ),
                (max(self._fast_nis / _MAX_FAST_NIS, self._slow_nis / _MAX_SLOW_NIS),),
                (self._cusum,),
                probabilities @ self._prior.is_dry_side,
            )
        )


def _compute_student_t_weight(squared_mahalanobis: Floats) -> Floats:
    """Return the robust weight, at most 1, that limits the effect of an outlier (a pothole)."""
    return np.minimum((_STUDENT_T_DOF + GYRO + 1) / (_STUDENT_T_DOF + squared_mahalanobis), 1)
