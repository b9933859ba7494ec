import numpy as np
import pytest

import canfuse
from canfuse.friction.training.runs import (
    SensorModel,
    build_manoeuvre_plan,
    compute_plan_times_s,
    simulate_plan,
)
from canfuse.friction.training.scenarios import generate_slalom_with_pedals
from canfuse.signals.resample import resample
from canfuse.vehicle.dynamics import VehicleModel
from tests.support import write_table


def simulate_run(friction, peak_utilization=0.85, seconds=10, car=None, sensors=None):
    rng = np.random.default_rng(5)
    road = np.tile(friction, (len(compute_plan_times_s(seconds)), 1))
    plan = build_manoeuvre_plan(generate_slalom_with_pedals, 18, road, peak_utilization, rng)
    return simulate_plan(car or VehicleModel(), plan, sensors or SensorModel(), rng)


def write_run(path, run, rate_hz=50, **factors):
    """Write `run` as a CSV. `factors` scale columns by name, and None omits a column."""
    time_s = np.arange(0.1, run.time_s[-1] - 0.1, 1 / rate_hz)
    columns = {name: resample(signal, time_s) for name, signal in run.signals.items()}
    for name, factor in factors.items():
        values = columns.pop(name, 1.0 + 0 * time_s)
        columns |= {} if factor is None else {name: factor * values}
    return write_table(path, time_s=time_s, **columns)


@pytest.fixture(scope="session")
def split_run():
    return simulate_run((0.75, 0.35))


@pytest.fixture
def split_drive(split_run, tmp_path):
    return canfuse.import_files(
        "split", [write_run(tmp_path / "split.csv", split_run)]
    ).drive.directory
