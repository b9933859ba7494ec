import json

import numpy as np
import polars as pl
import pytest

import canfuse
from canfuse.vehicle.profile import SignalRule, load_profile
from canfuse.vehicle.rules import apply_rule
from tests.support import get_shared_path

SOURCES = {
    "a": canfuse.Signal("a", np.arange(3.0), np.array([36.0, 72, 108]), "km/h"),
    "b": canfuse.Signal("b", np.arange(3.0), np.array([2.0, 4, 6]), "m/s"),
    "bit": canfuse.Signal("bit", np.arange(3.0), np.array([0, 1, 0]), "", "state", {1: "Left"}),
}


@pytest.mark.parametrize(
    ("name", "rule", "expected"),
    [
        ("speed_mps", SignalRule(sum=("a", "b")), [12, 24, 36]),
        ("speed_mps", SignalRule(mean=("a", "b")), [6, 12, 18]),
        ("speed_mps", SignalRule("b", negate=True), [-2, -4, -6]),
        ("speed_mps", SignalRule("b", negative_when="bit"), [2, -4, 6]),
        ("speed_mps", SignalRule("b", unit="mph"), [0.89408, 1.78816, 2.68224]),
        ("speed_mps", SignalRule("b", missing_when=("bit",)), [2, 6]),
        ("battery_power_kw", SignalRule(product=("a", "b"), unit="W"), [0.072, 0.288, 0.648]),
        ("blinker_left", SignalRule("bit", equals=("left",)), [0, 1, 0]),
        ("blinker_left", SignalRule("b", equals=(2, 6)), [1, 0, 1]),
        ("blinker_left", SignalRule("bit", hold_s=1), [0, 1, 1]),
    ],
)
def test_apply_rule_computes_expected_values(name, rule, expected):
    np.testing.assert_allclose(apply_rule(name, rule, SOURCES.__getitem__).values, expected)


def test_apply_rule_rejects_a_source_without_a_unit():
    with pytest.raises(canfuse.InputError, match="has no unit"):
        apply_rule("speed_mps", SignalRule("bit"), SOURCES.__getitem__)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[signals]\nspeed = {signal = 'A.B'}", "none of the standard"),
        ("[signals]\nspeed_mps = {signal = 'A.B', unit = 'deg'}", "not a unit for"),
        ("[signals]\nspeed_mps = {signal = 'A.B', negated = true}", "negated"),
        ("[signals]\nspeed_mps = {}", "exactly one"),
        ("[signals", "car.toml"),
    ],
)
def test_load_profile_reports_the_cause_of_an_error(tmp_path, text, cause):
    (tmp_path / "car.toml").write_text(text)
    with pytest.raises(canfuse.InputError, match=cause):
        load_profile(tmp_path / "car.toml")


@pytest.mark.parametrize("dbcs", [[], ["powertrain.dbc", "radar.dbc"]])
def test_toyota_profile_equals_comma2k19_reference(dbcs):
    directory = get_shared_path("drives/rav4-highway")
    paths = [directory / name for name in dbcs]
    drive = canfuse.import_files("rav4", [directory / "can.log"], dbcs=paths).drive
    assert (drive.catalog.vehicle.name, drive.catalog.warnings) == ("Toyota", [])
    for name in ("steering_deg", "speed_mps"):
        expected, signal = pl.read_csv(directory / f"expected_{name}.csv"), drive.signal(name)
        assert len(signal) == 4974
        np.testing.assert_array_equal(signal.time_s, expected["time_s"])
        np.testing.assert_allclose(signal.values, expected[name], rtol=0, atol=5.1e-7)
    # 0x228 is on both buses; only the 2,487 frames of the powertrain's count.
    assert not dbcs or len(drive.signal("VSC1S29.DVS0PCS")) == 2487


@pytest.mark.parametrize(
    ("file", "make"),
    [
        ("ford-mustang-wheelspin.txt", "Ford"),
        ("hyundai-genesis-turnaround.log", "Hyundai/Kia, older"),
        ("subaru-gt86-dyno.log", "Subaru BRZ/Toyota GT86"),
    ],
)
def test_import_recognises_a_real_car_with_the_expected_ranges(file, make):
    directory = get_shared_path("logs/cars")
    expected = json.loads((directory / "answers.json").read_text())[file]["signals"]
    drive = canfuse.import_files("drive", directory / file, link=True).drive
    assert drive.catalog.vehicle.name == make
    for name, key, factor in (("speed_mps", "speed_kph", 3.6), ("steering_deg", "steering_deg", 1)):
        values = factor * drive.signal(name).values
        limits = expected[key]["min"], expected[key]["max"]
        assert (values.min(), values.max()) == pytest.approx(limits, abs=0.01)
