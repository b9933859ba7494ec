import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import canfuse
from canfuse.cli.main import app
from canfuse.drive.derived.derivations import MOTION_DERIVATION
from canfuse.drive.derived.store import create_provenance, write_derived_signals
from canfuse.search import label_matches, search_drives
from tests.support import write_table

HARD_BRAKING = "accel_long_mps2 < -3.5 and speed_mps > 10"
TIME_S = np.arange(600) / 10


def import_table(tmp_path, name, **columns):
    return canfuse.import_files(name, [write_table(tmp_path / f"{name}.csv", **columns)]).drive


def list_intervals(*arguments, **options):
    matches = search_drives(*arguments, **options).matches
    return [(match.drive, round(match.start_s, 2), round(match.end_s, 2)) for match in matches]


@pytest.fixture
def library(tmp_path):
    """`a` brakes at 10 s, and at 40 s too slowly to match; `b` at 20 s; `c` has only a speed."""
    speed_mps = np.where(TIME_S < 30, 20, 5)
    for name, starts_s in (("a", (10, 40)), ("b", (20,))):
        accel = -5 * sum((start_s <= TIME_S) & (start_s + 2 >= TIME_S) for start_s in starts_s)
        import_table(tmp_path, name, time_s=TIME_S, speed_mps=speed_mps, accel_long_mps2=accel)
    import_table(tmp_path, "c", time_s=TIME_S, speed_mps=speed_mps)


@pytest.mark.usefixtures("library")
def test_the_command_prints_and_labels_the_matches_of_all_drives(home):
    shutil.copytree(home / "recordings" / "a", home / "recordings" / "damaged")
    (home / "recordings" / "damaged" / "drive.json").write_text("{")
    for _ in range(2):
        result = CliRunner().invoke(app, ["search", HARD_BRAKING, "--json", "--label", "Brake"])
    report = json.loads(result.stdout)
    intervals = [(match["drive"], match["start_s"], match["end_s"]) for match in report["matches"]]
    assert intervals == [("a", 10, 12), ("b", 20, 22)]
    assert "damaged was not searched" in report["warnings"][0]
    assert report["warnings"][1].endswith("accel_long_mps2: c")
    assert [label.tag for label in canfuse.list_labels("a")] == ["brake"]
    output = CliRunner().invoke(app, ["search", "brake", "b"]).stdout
    assert output.split()[3:6] == ["b", "+20.00", "+22.00"]
    assert output.endswith("1 match in 1 of 1 drive.\n")


@pytest.mark.usefixtures("library")
def test_tags_combine_with_signals():
    canfuse.add_label("c", "Wet road", 25.03, 35)
    canfuse.add_label("c", "turn", 3, 4, "left")
    assert list_intervals("wet  Road") == [("c", 25.03, 35)]
    assert list_intervals("left turn") == list_intervals("turn") == [("c", 3, 4)]
    assert list_intervals("tag('wet road') and speed_mps < 6") == [("c", 30, 35)]
    assert list_intervals("not tag('wet road')", "c") == [("c", 0, 25.03), ("c", 35, 59.9)]
    assert "No label has the tag" in search_drives("right turn").warnings[0]


@pytest.mark.usefixtures("library")
def test_a_missing_signal_is_unknown_and_a_misspelt_one_is_an_error():
    assert list_intervals("accel_long_mps2 < -9 or speed_mps > 19")[-1] == ("c", 0, 29.9)
    assert {row[0] for row in list_intervals("not accel_long_mps2 < -3")} == {"a", "b"}
    for expression, cause in (("sped_mps > 1", "speed_mps"), ("speed_mps", "not a condition")):
        with pytest.raises(canfuse.InputError, match=cause):
            search_drives(expression)


def test_a_gap_ends_a_match_and_a_short_interruption_does_not(tmp_path):
    time_s = np.r_[TIME_S[:100], TIME_S[300:400]]
    speed_mps = np.where(np.isin(time_s, (5, 35)), 0, 20)
    import_table(tmp_path, "a", time_s=time_s, speed_mps=speed_mps)
    assert list_intervals("speed_mps > 10") == [("a", 0, 9.9), ("a", 30, 39.9)]
    assert len(list_intervals("speed_mps > 10", merge_gap_s=0)) == 4
    assert list_intervals("speed_mps < 1") == [("a", 5, 5.01), ("a", 35, 35.01)]
    assert not list_intervals("speed_mps < 1", min_duration_s=0.1)


def test_a_match_on_an_estimate_says_so(tmp_path):
    drive = import_table(tmp_path, "a", time_s=TIME_S, speed_mps=TIME_S)
    provenance = create_provenance(drive.inputs, MOTION_DERIVATION, method_digest="", period_s=0.1)
    values = {"yaw_rate_dps": TIME_S}
    write_derived_signals(drive.directory, MOTION_DERIVATION, TIME_S, values, provenance)
    (match,) = search_drives("yaw_rate_dps > 50 and speed_mps > 1").matches
    assert match.estimated_signals == ("yaw_rate_dps",)
    assert label_matches([match], "spin")[0].note == "From estimated yaw_rate_dps"


@pytest.fixture(scope="module")
def noisy_drive(tmp_path_factory):
    """Has the signals x and y, with different sample times and gaps."""
    directory, rng = tmp_path_factory.mktemp("noisy"), np.random.default_rng(0)
    tables = [
        write_table(
            directory / f"{name}.csv",
            time_s=1.7e9 + np.cumsum(rng.choice([0.05, 0.1, 2], 200, p=[0.5, 0.48, 0.02])),
            **{name: rng.integers(-4, 5, 200) + 0.5},
        )
        for name in ("xx", "yy")
    ]
    return canfuse.import_files(directory / "drive", tables).drive


COMPARISONS = st.builds(
    str.format,
    st.sampled_from(["{0} {1} {2}", "{2} {1} {0}", "-1 < {0} {1} {2}"]),
    st.sampled_from(["xx", "yy"]),
    st.sampled_from(["<", "<=", ">", ">=", "==", "!="]),
    st.integers(-10, 10).map(lambda value: value / 2),
)


@settings(max_examples=40)
@given(st.lists(COMPARISONS, min_size=1, max_size=2).map(" and ".join))
def test_skipping_samples_by_bounds_changes_no_result(noisy_drive, condition):
    expected = search_drives(f"({condition}) == 1", noisy_drive, merge_gap_s=0).matches
    assert search_drives(condition, noisy_drive, merge_gap_s=0).matches == expected
