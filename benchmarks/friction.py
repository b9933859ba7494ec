"""Road friction in simulation, beside the paper's tables, its baseline and the training mean."""

import tempfile
from pathlib import Path

import numpy as np
from scipy.ndimage import maximum_filter1d

import canfuse
from benchmarks.friction_runs import (
    MISMATCHED_WHEELS,
    scale_wheel_speeds,
    simulate_friction_step,
    simulate_split_friction,
    simulate_test_run,
)
from benchmarks.harness import (
    LowerBound,
    MissingDataError,
    UpperBound,
    get_public_data_path,
    measure_best_time_s,
)
from canfuse.friction.estimator import (
    PAPER_INPUTS,
    SIDES,
    estimate_with_filter,
    get_builtin_path,
    list_side_inputs,
    read_network,
    select_outputs,
)
from canfuse.friction.filter.causal_pass import filter_signals
from canfuse.friction.tracking import estimate_offline
from canfuse.friction.training.fitting import (
    FrictionSamples,
    fit_module,
    fit_scaling,
    simulate_training_samples,
)
from canfuse.friction.training.kmeans import fit_kmeans
from canfuse.friction.training.levenberg_marquardt import TrainingSchedule
from canfuse.progress import Progress
from canfuse.signals.standard import FRICTION_SOURCES
from canfuse.vehicle.dynamics import VehicleParameters
from canfuse.vehicle.parameters import build_vehicle_parameters

TARGETS = {
    "friction_mae_unseen": UpperBound(0.05),
    "friction_mae_multibody": UpperBound(0.06),
    "friction_multibody_dry_slippery_samples": UpperBound(0),
    "friction_slippery_samples_on_dry_multibody": UpperBound(0),
    "friction_slippery_samples_on_dry_other_tyres": UpperBound(0),
    "friction_mae_over_kmeans": UpperBound(0.5),
    "friction_coverage": LowerBound(0.8),
    "friction_times_real_time": LowerBound(100),
    "friction_rav4_slippery_samples": UpperBound(0),
    "friction_rav4_spare_wheel_slippery_samples": UpperBound(0),
    "friction_gentle_slippery_samples": UpperBound(0),
}

CAR = VehicleParameters()
# The paper's table, the run, the sides scored, and its MAE for LM-MMSOFNN and for K-means.
PAPER_CASES = (
    (
        "table3_dry_to_snow",
        lambda rng: simulate_friction_step(90, 0.85, 0.35, 20, rng),
        (0, 1),
        0.0096,
        None,
    ),
    (
        "table3_snow_to_dry",
        lambda rng: simulate_friction_step(90, 0.35, 0.85, 30, rng),
        (0, 1),
        0.0110,
        None,
    ),
    (
        "table4_gravel_to_ice",
        lambda rng: simulate_friction_step(60, 0.6, 0.2, 30, rng),
        (0, 1),
        0.0328,
        None,
    ),
    (
        "table4_ice_to_gravel",
        lambda rng: simulate_friction_step(60, 0.2, 0.6, 30, rng),
        (0, 1),
        0.0164,
        None,
    ),
    ("table5_split_left", lambda rng: simulate_split_friction(True, rng), (0,), 0.0029, 0.0272),
    ("table6_split_right", lambda rng: simulate_split_friction(True, rng), (1,), 0.0051, 0.0259),
    ("table7_slowing_left", lambda rng: simulate_split_friction(False, rng), (0,), 0.0061, 0.0439),
    ("table8_slowing_right", lambda rng: simulate_split_friction(False, rng), (1,), 0.0057, 0.0314),
)
PAPER_RMSE = (0.0167, 0.0178, 0.0525, 0.0297, 0.0038, 0.0065, 0.0074, 0.0078)
RUN_COUNTS = {
    "unseen": 72,
    "spare_wheel": 40,
    "other_cars": 40,
    "pacejka": 72,
    "other_tyres": 72,
    "poor_bus": 40,
    "gentle": 120,
    "multibody": 48,
    "multibody_dry": 24,
}
DRY_KINDS = ("gentle", "multibody_dry")
KINDS_WITH_BASELINES = ("unseen", "other_tyres", "multibody")
PEAK_WINDOW_STEPS = 33  # 4 s.


def run_benchmark(seed):
    network = read_network(get_builtin_path())
    baselines, metrics = _fit_baselines(network, np.random.default_rng(seed)), {}
    for kind in RUN_COUNTS:
        selected_baselines = baselines if kind in KINDS_WITH_BASELINES else None
        metrics |= evaluate_runs(kind, simulate_runs(kind, seed), network, selected_baselines)
    metrics["mae_over_kmeans"] = metrics["mae_unseen"] / metrics["mae_unseen_kmeans"]
    for (name, simulate_run, sides, mae, kmeans_mae), rmse in zip(
        PAPER_CASES, PAPER_RMSE, strict=True
    ):
        rng = np.random.default_rng(seed)
        results = _evaluate_paper_protocol(simulate_run(rng), sides, rng)
        results |= {"mae_paper": mae, "rmse_paper": rmse}
        results |= {"mae_paper_kmeans": kmeans_mae} if kmeans_mae else {}
        metrics |= {f"{name}_{metric}": value for metric, value in sorted(results.items())}
    slalom = simulate_friction_step(90, 0.85, 0.35, 20, np.random.default_rng(seed))
    # Only observable intervals are refined. They are rare in a real drive, and all of this run.
    for name, estimate in (
        (
            "times_real_time_first_pass",
            lambda: estimate_with_filter(filter_signals(slalom.signals, CAR).outputs),
        ),
        (
            "times_real_time",
            lambda: estimate_offline(filter_signals(slalom.signals, CAR), CAR),
        ),
    ):
        metrics[name] = slalom.time_s[-1] / measure_best_time_s(estimate)
    metrics |= _evaluate_rav4()
    return {f"friction_{name}": value for name, value in metrics.items()}


def evaluate_runs(kind, runs, network, baselines=None):
    """Score the default estimator on `runs`, beside the paper's network and any `baselines`."""
    passes, parts = zip(*map(_filter_run, runs), strict=True)
    samples = FrictionSamples.from_parts(parts)
    estimates = np.vstack([estimate_offline(causal, CAR) for causal in passes])
    errors = np.abs(estimates[:, :2] - samples.friction)
    is_valid, is_excited = np.isfinite(errors), samples.utilization > 0.5
    if kind in DRY_KINDS:
        return {
            f"{kind}_samples": is_valid.size,
            f"{kind}_share_given": is_valid.mean(),
            f"{kind}_slippery_samples": (estimates[:, :2] < 0.5).sum(),
        }
    suffix = "" if kind == "unseen" else f"_{kind}"
    is_within_bounds = errors < 2 * estimates[:, 2:]
    is_icy, is_slippery = is_excited & (samples.friction < 0.3), estimates[:, :2] < 0.5
    metrics = {
        f"mae_{kind}": errors[is_valid].mean(),
        f"coverage{suffix}": is_valid[is_excited].mean(),
        f"within_two_uncertainties{suffix}": is_within_bounds[is_valid].mean(),
        f"ice_recall{suffix}": is_slippery[is_icy].mean(),
        f"slippery_samples_on_dry{suffix}": is_slippery[samples.friction > 0.8].sum(),
    }
    network_estimates = np.vstack([estimate_offline(causal, CAR, network) for causal in passes])
    network_errors = np.abs(network_estimates[:, :2] - samples.friction)
    is_shared = is_valid & np.isfinite(network_errors)
    metrics[f"mae_{kind}_network_minus_filter"] = (network_errors - errors)[is_shared].mean()
    if baselines:
        live = np.vstack([estimate_with_filter(part.outputs)[:, :2] for part in parts])
        # The baselines are causal, so score them where the estimator's value is too.
        is_live = np.isfinite(live)
        metrics[f"coverage_live{suffix}"] = is_live[is_excited].mean()
        metrics[f"mae_{kind}_live"] = np.abs(live - samples.friction)[is_live].mean()
        for name, baseline in baselines.items():
            predictions = np.vstack([baseline(np.nan_to_num(part.outputs)) for part in parts])
            metrics[f"mae_{kind}_{name}"] = np.abs(predictions - samples.friction)[is_live].mean()
    return metrics


def _filter_run(run):
    causal = filter_signals(run.signals, CAR)
    return causal, FrictionSamples.from_pass(causal, run)


def simulate_runs(kind, seed):
    """Return the runs of `kind`, with held-out manoeuvres, speeds and friction values."""
    indices = range(RUN_COUNTS[kind])
    if kind.startswith("multibody"):
        from benchmarks.friction_multibody import load_multibody_run

        return (load_multibody_run(seed, index, is_dry=kind in DRY_KINDS) for index in indices)
    return (simulate_test_run(kind, seed, index) for index in indices)


def _compute_peak_acceleration(outputs):
    """Return the largest horizontal acceleration of the last PEAK_WINDOW_STEPS at each step."""
    accel_mps2 = np.hypot(
        *np.nan_to_num(select_outputs(outputs, ("accel_long_mps2", "accel_lat_mps2"))).T
    )
    return maximum_filter1d(accel_mps2, PEAK_WINDOW_STEPS, origin=PEAK_WINDOW_STEPS // 2)


def _fit_peak_acceleration_line(training):
    """Fit the baseline without a tyre model: a linear regression on recent peak acceleration."""
    is_used = training.observable_mask.all(axis=1)
    line = np.polyfit(
        _compute_peak_acceleration(training.outputs)[is_used],
        training.friction[is_used].mean(axis=1),
        1,
    )
    return lambda outputs: np.tile(np.polyval(line, _compute_peak_acceleration(outputs)), (2, 1)).T


def _fit_baselines(estimator, rng):
    """Fit the baselines on the estimator's training runs, with the same neuron count."""
    training = simulate_training_samples(CAR, estimator.seed, estimator.runs, Progress())
    neurons = max(len(estimator.left.weights), len(estimator.right.weights))

    def fit_both_sides(fit):
        sides = [fit(*training.select_observable(index), side) for index, side in enumerate(SIDES)]
        return lambda outputs: np.column_stack([side(outputs) for side in sides])

    return {
        "kmeans": fit_both_sides(
            lambda x, y, _: _fit_scaled_kmeans(x, y, PAPER_INPUTS, neurons, rng)
        ),
        "kmeans_ten_inputs": fit_both_sides(
            lambda x, y, side: _fit_scaled_kmeans(x, y, list_side_inputs(side), neurons, rng)
        ),
        "eight_inputs": fit_both_sides(
            lambda x, y, _: fit_module(x, y, PAPER_INPUTS, TrainingSchedule(), rng, Progress())
        ),
        "peak_acceleration": _fit_peak_acceleration_line(training),
        "mean": fit_both_sides(lambda x, y, _: lambda outputs: np.full(len(outputs), y.mean())),
    }


def _fit_scaled_kmeans(outputs, friction, names, neurons, rng):
    scaling = fit_scaling(outputs, names)
    network = fit_kmeans(scaling(outputs), friction, neurons, rng)
    return lambda rows: network(scaling(rows))


def _evaluate_paper_protocol(run, sides, rng):
    """Score the paper's protocol: its eight inputs, and a random 70/30 split of one run."""
    causal, samples = _filter_run(run)
    rows = rng.permutation(np.flatnonzero(np.isfinite(samples.outputs).all(axis=1)))
    train_rows, test_rows = np.split(rows, [round(0.7 * len(rows))])
    errors = {"": [], "_kmeans": [], "_mean": []}
    for side in sides:
        x, y = samples.outputs[train_rows], samples.friction[train_rows, side]
        module = fit_module(x, y, PAPER_INPUTS, TrainingSchedule(), rng, Progress())
        kmeans = _fit_scaled_kmeans(x, y, PAPER_INPUTS, len(module.weights), rng)
        predictions = (
            module(samples.outputs[test_rows]),
            kmeans(samples.outputs[test_rows]),
            y.mean(),
        )
        for results, prediction in zip(errors.values(), predictions, strict=True):
            results.append(prediction - samples.friction[test_rows, side])
    builtin_errors = (estimate_offline(causal, CAR)[:, :2] - samples.friction)[:, sides]
    is_valid = np.isfinite(builtin_errors)
    return {
        **{f"mae{name}": np.abs(results).mean() for name, results in errors.items()},
        "rmse": np.sqrt(np.square(errors[""]).mean()),
        "mae_unseen": np.abs(builtin_errors[is_valid]).mean() if is_valid.any() else np.inf,
        "share_given": is_valid.mean(),
    }


def _evaluate_rav4():
    try:
        log = get_public_data_path("drives/rav4-highway/can.log")
    except MissingDataError:
        return {}
    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory) / "rav4"
        drive = canfuse.import_files(directory, [log]).drive
        signals = {n: drive.signal(n) for n in FRICTION_SOURCES}
        car = build_vehicle_parameters(drive.catalog.vehicle)

    def estimate_friction(wheel_indices=(), scale=1):
        causal = filter_signals(scale_wheel_speeds(signals, wheel_indices, scale), car)
        return estimate_offline(causal, car)[:, :2]

    values = estimate_friction()
    scaled_values = np.array(
        [
            estimate_friction(wheel_indices, scale)
            for wheel_indices in MISMATCHED_WHEELS
            for scale in (0.92, 0.95, 1.05, 1.08)
        ]
    )
    return {
        "rav4_samples_given": np.isfinite(values).sum(),
        "rav4_slippery_samples": (values < 0.5).sum(),
        "rav4_spare_wheel_samples_given": np.isfinite(scaled_values).sum(),
        "rav4_spare_wheel_slippery_samples": (scaled_values < 0.5).sum(),
    }
