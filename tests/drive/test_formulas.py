import json
import shutil

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import canfuse
from canfuse.drive.derived.formulas import add_formula, remove_formula
from canfuse.drive.manifest import Formula
from canfuse.errors import InputError
from tests.support import run_canfuse, write_table

TIME_S = np.arange(200) / 10


@pytest.fixture
def table_drive(tmp_path):
    table = write_table(
        tmp_path / "log.csv",
        time_s=TIME_S,
        speed_mps=TIME_S,
        latitude_deg=48.1 + TIME_S / 1e4,
        longitude_deg=11.5 + TIME_S / 1e4,
        pressure=np.sin(TIME_S),
    )
    return canfuse.import_files("table", [table]).drive


@settings(max_examples=5, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.integers(-9, 9), st.integers(-9, 9))
def test_a_formula_is_a_derived_signal_that_follows_its_inputs(table_drive, gain, offset):
    add_formula(table_drive, "scaled", f"{gain} * speed_mps + {offset}", "m/s", overwrite=True)
    drive = add_formula(table_drive, "doubled", "2 * scaled")
    shutil.rmtree(drive.directory / "cache")
    assert drive.signal("doubled").values == pytest.approx(2 * (gain * TIME_S + offset), abs=1e-3)
    assert drive.signal("scaled").unit == "m/s"
    assert {"scaled", "doubled"} <= set(drive.estimated_signals)


def test_a_condition_is_a_state_and_undefined_samples_are_dropped(table_drive):
    assert add_formula(table_drive, "is_fast", "speed_mps > 10").signal("is_fast").kind == "state"
    root = add_formula(table_drive, "root", "sqrt(speed_mps - 9.95)").signal("root")
    assert len(root) == 100
    assert not len(add_formula(table_drive, "never", "sqrt(-1 - speed_mps)").signal("never"))


@pytest.mark.parametrize(
    ("name", "expression", "message"),
    [
        ("a b", "speed_mps", "not a valid name"),
        ("steering_deg", "speed_mps", "reserved"),
        ("Pressure", "speed_mps", "already has a signal"),
        ("result", "1 + 1", "at least one signal"),
        ("result", "sped_mps", "no signal"),
        ("result", "result + 1", "no signal"),
        ("result", "speed_mps +", "not a valid expression"),
    ],
)
def test_an_invalid_formula_is_not_stored(table_drive, name, expression, message):
    with pytest.raises(InputError, match=message):
        add_formula(table_drive, name, expression)
    assert canfuse.open_drive(table_drive).manifest.formulas == ()


def test_a_formula_is_not_replaced_unasked_or_removed_while_it_is_read(table_drive):
    add_formula(add_formula(table_drive, "first", "speed_mps"), "second", "first + 1")
    with pytest.raises(InputError, match="already defined"):
        add_formula(table_drive, "first", "pressure")
    with pytest.raises(InputError, match="second reads first"):
        remove_formula(table_drive, "first")
    assert (
        "first" not in remove_formula(remove_formula(table_drive, "second"), "first").signal_names
    )


def test_a_formula_whose_input_is_missing_becomes_a_warning(table_drive):
    formulas = (Formula(name="orphan", expression="missing + 1"),)
    drive = table_drive.update_manifest(lambda manifest: replace(manifest, formulas=formulas))
    assert "orphan" not in drive.signal_names
    assert any("orphan is left out" in warning for warning in drive.catalog.warnings)


@pytest.mark.parametrize("location", [False, True])
def test_a_formula_of_a_position_is_exported_only_with_the_location(
    table_drive, tmp_path, location
):
    add_formula(table_drive, "offset", "sin(latitude_deg * 1000)", "V")
    add_formula(table_drive, "indirect", "offset + pressure", "V")
    drive = add_formula(table_drive, "doubled", "2 * speed_mps", "m/s")
    canfuse.export_drive(drive, tmp_path / "out.csv", location=location)
    columns = set(pl.read_csv(tmp_path / "out.csv").columns)
    assert "doubled" in columns
    assert columns & {"offset", "indirect"} == ({"offset", "indirect"} if location else set())


def test_the_command_adds_a_formula(table_drive):
    definition = "is_fast = speed_mps >= 10"
    result = run_canfuse("formula", table_drive.directory, definition, "--json")
    expected = {"name": "is_fast", "expression": "speed_mps >= 10", "unit": ""}
    assert json.loads(result.stdout) == {"formulas": [expected]}
