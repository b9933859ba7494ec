"""The built-in estimator, on signals and on CAN frames."""

from dataclasses import replace

import numpy as np
import pytest

from canfuse.drawing.gauges import GaugeValues
from canfuse.drawing.overlay import OverlayGeometry, OverlayValues, draw_overlay
from canfuse.friction.estimator import get_builtin_path, load_estimator
from canfuse.friction.filter.causal_pass import filter_signals
from canfuse.friction.filter.measurements import compute_step_times_s
from canfuse.friction.tracking import OnlineEstimator, estimate_offline
from canfuse.friction.training.runs import SensorModel
from canfuse.friction.training.tyres import compute_brush_saturation, compute_pacejka_saturation
from canfuse.recording.live.decoder import LiveDecoder
from canfuse.recording.live.vehicle import LiveVehicle
from canfuse.signals.resample import resample
from canfuse.vehicle.dynamics import VehicleModel, VehicleParameters
from canfuse.vehicle.kinematics import SteeringModel
from canfuse.vehicle.profile import list_builtin_profiles
from canfuse.video.camera import Camera
from tests.friction.conftest import simulate_run

OTHER_CAR = VehicleParameters(
    1700, 2900, 1.2, 1.5, front_cornering_n=65_000, rear_cornering_n=70_000, front_drive_share=1
)


def estimate_from_signals(signals):
    causal = filter_signals(signals, VehicleParameters())
    return causal.time_s, estimate_offline(causal, VehicleParameters())


@pytest.mark.parametrize(
    ("friction", "options"),
    [
        ((0.85, 0.85), {}),
        ((0.25, 0.25), {}),
        ((0.35, 0.75), {}),
        ((0.55, 0.55), {"car": VehicleModel(OTHER_CAR)}),
        ((0.55, 0.55), {"car": VehicleModel(tyre_saturation=compute_pacejka_saturation)}),
        ((0.55, 0.55), {"car": VehicleModel(tyre_saturation=compute_brush_saturation)}),
        ((0.55, 0.55), {"sensors": SensorModel(rates_hz=(20,) * 4, has_yaw_rate=False)}),
    ],
)
def test_estimator_recovers_friction_under_high_excitation(friction, options):
    run = simulate_run(friction, **options)
    time_s, estimates = estimate_from_signals(run.signals)
    errors = np.abs(estimates[:, :2] - friction)
    is_valid = np.isfinite(errors)
    assert is_valid[run.interpolate_truth(time_s)[1] > 0.5].mean() > 0.8
    # Without a gyro, roll is unobservable. The prior has a real car's, and this car has none.
    assert np.nanmean(errors) < (0.09 if "sensors" in options else 0.07)
    assert (errors < 2 * estimates[:, 2:])[is_valid].mean() > 0.9


def test_estimator_returns_nan_under_low_excitation():
    assert np.isnan(
        estimate_from_signals(simulate_run((0.9, 0.9), peak_utilization=0.2).signals)[1]
    ).all()


@pytest.mark.parametrize("name", ["accel_lat_mps2", "steering_deg", "yaw_rate_dps"])
def test_estimator_returns_nan_for_inverted_signal(split_run, name):
    flipped = replace(split_run.signals[name], values=-split_run.signals[name].values)
    assert np.isnan(estimate_from_signals(split_run.signals | {name: flipped})[1]).all()


def test_estimator_skips_gaps_and_fault_codes(split_run):
    wheel = split_run.signals["wheel_speed_rl_mps"]
    wheel = wheel.select_rows(np.abs(wheel.time_s - 5) > 0.4)
    wheel.values[::50] = 655.35
    time_s, estimates = estimate_from_signals(split_run.signals | {wheel.name: wheel})
    assert np.isnan(estimates[np.abs(time_s - 5) < 0.4]).all()
    assert np.nanmedian(estimates[time_s > 6, 1]) == pytest.approx(0.35, abs=0.05)


@pytest.mark.parametrize("path", [None, get_builtin_path()], ids=["filter", "network"])
def test_online_estimator_matches_causal_batch_estimates(split_run, path):
    estimator = load_estimator(path)
    time_s, outputs, *_ = filter_signals(split_run.signals, VehicleParameters())
    tracker = OnlineEstimator(VehicleParameters(), estimator)
    live = [tracker.update(split_run.signals, part) for part in np.split(time_s[:80], 16)]
    assert np.isfinite(live).any()
    np.testing.assert_allclose(live, estimator(outputs)[4:80:5], atol=1e-9)


def encode_simulator_frames(run, vehicle):
    time_s = np.arange(0.1, run.time_s[-1] - 0.1, 0.02)
    messages = {message.name: message for message in vehicle.dbcs[0][1].messages.values()}
    columns = [resample(signal, time_s) for signal in run.signals.values()]
    for frame_time_s, *wheels, long, lat, angle, yaw in zip(time_s.tolist(), *columns, strict=True):
        for name, values in {
            "SIM_WHEELS": 3.6 * np.array(wheels),
            "SIM_INERTIAL": (np.radians(yaw), long, -lat / 9.80665),
            "SIM_STEERING": (abs(angle), angle < 0, 0, 0),
        }.items():
            names = (signal.name for signal in messages[name].signals)
            data = messages[name].encode(dict(zip(names, map(float, values), strict=True)))
            yield 1000 + frame_time_s, "can0", messages[name].frame_id, 0, data


def run_live_decoder(run, update_interval_s):
    decoder = LiveDecoder(LiveVehicle().with_profile(list_builtin_profiles()["simulator"]))
    frames = list(encode_simulator_frames(run, decoder.vehicle))
    for now_s in compute_step_times_s(1000, 1010)[:: round(8 * update_interval_s)]:
        decoder.update(
            [f for f in frames if now_s - update_interval_s < f[0] <= now_s],
            now_s,
            has_subscriber=False,
        )
    return decoder


@pytest.mark.parametrize("update_interval_s", [0.125, 1])
def test_live_decoder_reports_friction_until_bus_timeout(split_run, update_interval_s):
    decoder = run_live_decoder(split_run, update_interval_s)
    for name, expected in (("friction_left", 0.75), ("friction_right", 0.35)):
        assert decoder.history[name][-1][1] == pytest.approx(expected, abs=0.1)
    decoder.update([], 1012, has_subscriber=False)
    assert "friction_right" not in decoder.signals


def test_overlay_draws_each_side_in_its_corner():
    def draw_bottom_rows(friction, size=(360, 640, 3)):
        image = np.full(size, 120, np.uint8)
        draw_overlay(
            image,
            OverlayValues(
                GaugeValues({"friction_left": friction[0], "friction_right": friction[1]})
            ),
            OverlayGeometry(Camera(), SteeringModel(2.7, 15)),
        )
        return image[-40:]

    assert (draw_bottom_rows((np.nan, np.nan)) == 120).all()
    changed = np.flatnonzero(
        (draw_bottom_rows((0.8, 0.2)) != draw_bottom_rows((0.8, 0.9))).any(axis=(0, 2))
    )
    assert changed.min() > 500
    assert draw_bottom_rows((0.8, 0.2), (8, 8, 3)).shape == (8, 8, 3)
