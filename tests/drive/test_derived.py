"""The contract that every derivation of the registry satisfies."""

import json
import shutil

import numpy as np
import pytest

import canfuse
from canfuse.drive.derived.derivations import DERIVATIONS, FRICTION_DERIVATION, Derivation
from canfuse.drive.derived.store import (
    create_provenance,
    validate_replacement,
    write_derived_signals,
)
from canfuse.hints import Command, Option, list_controls
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.storage.documents import to_json
from tests.support import write_table

TIME_S = np.arange(10) / 10
VALUES = np.where(np.arange(10) == 4, np.nan, np.arange(10.0))
VIDEO_DERIVATION = Derivation(
    name="example",
    command="estimate",
    output_units={"yaw_rate_dps": "deg/s", "pitch": "deg"},
    input_names=("speed_mps",),
    get_parameters=lambda manifest, _: manifest.camera.height_m,
)


@pytest.fixture(autouse=True)
def registry():
    DERIVATIONS.insert(0, VIDEO_DERIVATION)
    yield
    DERIVATIONS.remove(VIDEO_DERIVATION)


@pytest.fixture(params=[VIDEO_DERIVATION, *DERIVATIONS], ids=lambda derivation: derivation.name)
def derivation(request):
    return request.param


def get_input_name(derivation):
    return next(name for name in derivation.input_names if name not in derivation.output_units)


def import_signals(directory, names):
    path = write_table(directory / f"{names[0]}.csv", time_s=TIME_S, **dict.fromkeys(names, TIME_S))
    return canfuse.import_files("d", path).drive


def store_estimate(drive, derivation, **method):
    method = {"method_digest": "a", "period_s": 0.1} | method
    provenance = create_provenance(drive.inputs, derivation, **method)
    validate_replacement(drive.directory, derivation, provenance)
    values = dict.fromkeys(derivation.output_units, VALUES)
    write_derived_signals(drive.directory, derivation, TIME_S, values, provenance)
    return canfuse.open_drive(drive)


@pytest.fixture
def estimated_drive(tmp_path, derivation):
    return store_estimate(import_signals(tmp_path, [get_input_name(derivation)]), derivation)


def test_outputs_are_listed_as_estimated_with_units_and_gaps(estimated_drive, derivation):
    info = json.loads(to_json(canfuse.drive_info(estimated_drive)))
    assert info["estimated_signals"] == list(derivation.output_units)
    for name, unit in derivation.output_units.items():
        signal = estimated_drive.signal(name)
        assert signal.unit == info["signal_details"][name]["unit"] == unit
        assert name not in STANDARD_SIGNALS or STANDARD_SIGNALS[name].unit == unit
        np.testing.assert_allclose(canfuse.resample(signal, TIME_S), VALUES)


def test_estimate_survives_cache_deletion_and_a_move(estimated_drive, derivation, tmp_path):
    shutil.rmtree(estimated_drive.directory / "cache")
    assert all(len(estimated_drive.signal(name)) == 9 for name in derivation.output_units)
    drive = canfuse.trim_drive(estimated_drive.directory.rename(tmp_path / "moved"), start_s=0.2)
    assert drive.estimated_signals == list(derivation.output_units)


def test_estimate_is_stale_while_an_input_differs(estimated_drive, derivation):
    name = get_input_name(derivation)
    drive = canfuse.import_files(estimated_drive, mapping={name: f"-{name}"}).drive
    assert drive.estimated_signals == []
    assert not derivation.output_units.keys() & drive.signal_names
    assert list_controls(drive.catalog.warnings[-1]) == [Command(derivation.command)]
    drive = canfuse.import_files(drive, mapping={name: ""}).drive
    assert drive.estimated_signals == list(derivation.output_units)


def test_measured_signal_takes_precedence(estimated_drive, derivation, tmp_path):
    name, *other_names = derivation.output_units
    drive = import_signals(tmp_path, [name])
    assert drive.estimated_signals == ([] if name in derivation.input_names else other_names)
    np.testing.assert_allclose(drive.signal(name).values, TIME_S)


def test_corrupt_file_gives_a_warning_and_is_not_replaced(estimated_drive, derivation):
    (estimated_drive.directory / derivation.file_name).write_bytes(b"PAR1")
    drive = canfuse.open_drive(estimated_drive)
    assert drive.estimated_signals == []
    assert Option("overwrite") in list_controls(drive.catalog.warnings[-1])
    with pytest.raises(canfuse.InputError, match="damaged"):
        store_estimate(drive, derivation)


def test_estimate_of_a_user_method_is_not_replaced(estimated_drive, derivation):
    drive = store_estimate(estimated_drive, derivation, method_digest="b", is_user_method=True)
    with pytest.raises(canfuse.InputError, match="another estimator"):
        store_estimate(drive, derivation)


def test_parameter_change_invalidates_dependent_estimates(tmp_path):
    drive = store_estimate(import_signals(tmp_path, ["speed_mps"]), VIDEO_DERIVATION)
    drive = store_estimate(drive, FRICTION_DERIVATION)  # Reads the estimated yaw_rate_dps.
    assert {"yaw_rate_dps", "friction_left"} <= set(drive.estimated_signals)
    assert canfuse.set_camera(drive, canfuse.Camera(height_m=2.0)).estimated_signals == []
