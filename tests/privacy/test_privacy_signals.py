"""Positions and VINs in table columns are withheld, whatever their names."""

import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.hints import Option, list_controls
from canfuse.privacy.coordinates import Series, find_coordinates
from canfuse.privacy.motion import Intervals
from canfuse.privacy.signals import classify_text, find_private_signals
from canfuse.signals.series import Signal
from tests.privacy.tracks import VIN, generate_track
from tests.support import get_shared_path


def import_columns(directory, columns, **options):
    with (path := directory / "input.csv").open("w", newline="", encoding="utf-8") as file:
        rows = zip(*(np.asarray(values).tolist() for values in columns.values()), strict=True)
        csv.writer(file).writerows([list(columns), *rows])
    return canfuse.import_files("drive", [path], **options).drive


def convert_to_nmea(degrees):
    return np.sign(degrees) * (abs(degrees) // 1 * 100 + abs(degrees) % 1 * 60).round(4)


def split_words(degrees):
    return np.divmod(np.rint(degrees * 1e7).astype(np.int64) % 2**32, 2**16)


ENCODINGS = {
    "degrees": lambda lat, lon: [lat.round(6), lon.round(6)],
    "float32": lambda lat, lon: [lat.astype(np.float32), lon.astype(np.float32)],
    "integers": lambda lat, lon: [np.rint(lat * 1e7), np.rint(lon * 1e7)],
    "milliarcseconds": lambda lat, lon: [np.rint(lat * 3.6e6), np.rint(lon * 3.6e6)],
    "nmea": lambda lat, lon: [convert_to_nmea(lat), convert_to_nmea(lon)],
    "radians": lambda lat, lon: [np.radians(lat).round(9), np.radians(lon).round(9)],
    "metres": lambda lat, lon: [
        (5e5 + lon % 3 * 111_320 * np.cos(np.radians(lat[0]))).round(2),
        (lat % 90 * 111_320).round(2),
    ],
}


def generate_ordinary_columns(track):
    time_s, rng = track.time_s, np.random.default_rng(1)
    distance_m = np.cumsum(track.speed_mps) * (time_s[1] - time_s[0])
    return {
        "c0": (88 + time_s / 200).round(1),
        "c1": 81_234_567 + distance_m.round(),  # An odometer.
        "c2": 1_700_000_000 + time_s.round(),  # A clock.
        "c3": 12.6 + rng.normal(0, 0.02, len(time_s)),
        "c4": (distance_m * 7.3e-5).round(6),  # Fuel used.
        "c5": np.full(len(time_s), (73.0 - 32) / 1.8),
        "c6": np.full(len(time_s), 100 * 131 / 255),
        "c7 (deg)": np.full(len(time_s), -1.5625),
        "c8": (900 + 60 * track.speed_mps).round(),
    }


@pytest.mark.parametrize("motion", ["winding", "straight", "parked"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_unnamed_coordinates_are_found_and_ordinary_columns_are_not(tmp_path, encoding, motion):
    track = generate_track(motion)
    first, second = ENCODINGS[encoding](track.latitude_deg, track.longitude_deg)
    columns = {"time_s": track.time_s, "a": first, "b": second, "speed_mps": track.speed_mps}
    drive = import_columns(tmp_path, columns | generate_ordinary_columns(track))
    assert find_private_signals(drive) == {"a": "location", "b": "location"}


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_coordinates_are_found_without_a_speed_and_after_missing_fixes(tmp_path, encoding):
    track = generate_track("winding", origin_deg=(-33.868812, 151.209347))
    first, second = ENCODINGS[encoding](track.latitude_deg, track.longitude_deg)
    first[:20] = second[:20] = 0
    drive = import_columns(tmp_path, {"time_s": track.time_s, "a": first, "b": second})
    assert set(find_private_signals(drive)) == {"a", "b"}


@pytest.mark.parametrize("motion", ["winding", "straight"])
def test_high_and_low_words_are_found(tmp_path, motion):
    track = generate_track(motion)
    words = dict(
        zip(
            "abcd",
            (*split_words(track.latitude_deg), *split_words(track.longitude_deg)),
            strict=True,
        )
    )
    drive = import_columns(tmp_path, {"time_s": track.time_s, "speed_mps": track.speed_mps} | words)
    assert set(find_private_signals(drive)) == set(words)


def test_a_rounded_parked_position_is_found_and_cell_voltages_are_not(tmp_path):
    cells = {f"c{index}": [3.8571 + index * 3e-4] * 2 for index in range(6)}
    columns = {"time_s": [0, 1], "a": [37.7749] * 2, "b": [-122.4194] * 2, "rpm": [0, 0]}
    columns |= {"p (°)": [48.137] * 2, "q (°)": [11.575] * 2, "load": [3, 4]}
    assert set(find_private_signals(import_columns(tmp_path, columns | cells))) == set("abpq")


def test_sources_and_copies_of_a_mapped_position_are_found(tmp_path):
    columns = {"time_s": [0, 1], "p (deg)": [48.25] * 2, "rpm": [900, 950], "q (deg)": [11.5] * 2}
    columns |= {"load": [3, 4], "copy": [48.25] * 2, "level": [48, 47], "e7": [115_000_000] * 2}
    drive = import_columns(tmp_path, columns, mapping={"latitude_deg": "p", "longitude_deg": "q"})
    expected = {"latitude_deg", "longitude_deg", "p", "q", "copy", "e7"}
    assert set(find_private_signals(drive)) == expected


@pytest.mark.parametrize("name", ["gpslat", "Lattitude", "緯度", "경도", "Широта", "Breite (°)"])
def test_position_names_match_in_other_spellings_and_languages(tmp_path, name):
    columns = {"time_s": [0, 1], name: [48.1, 48.2], "Breite Spur (m)": [3.1, 3.2]}
    assert name.removesuffix(" (°)") in find_private_signals(import_columns(tmp_path, columns))
    assert "Breite Spur" not in find_private_signals(canfuse.open_drive("drive"))


@pytest.mark.parametrize(
    "cell",
    [
        "48.13712N",
        "N 48.13712",
        "48°08'13.6\"N",
        "48.13712, 11.57543",
        "POINT(11.57543 48.13712)",
        "$GPGGA,101530,4808.227,N",
        "32U 691607 5334760",
        "8FWH4HPG+R5",
        "Hauptstraße 12",
        "221 Baker Street",
    ],
)
def test_classify_text_detects_position_notations(cell):
    assert classify_text(cell) == "location"


@pytest.mark.parametrize(
    "cell",
    ["P", "closed loop", "2024-05-04 10:15:30.123", "1.2.3", "3D fix", "lane change", "P0301"],
)
def test_classify_text_ignores_ordinary_text(cell):
    assert classify_text(cell) is None


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".mf4", ".mcap"])
def test_each_category_is_exported_only_on_request(tmp_path, suffix):
    columns = {
        "time_s": [0, 1],
        "rpm": [900, 950],
        "car": [VIN] * 2,
        "at": ["48.13712N 11.5754E"] * 2,
    }
    drive = import_columns(tmp_path, columns)
    result = canfuse.export_drive(drive, tmp_path / f"default{suffix}")
    assert result.withheld == {"location": ["at"], "vin": ["car"]}
    assert Option("location") in list_controls(result.warnings[0])
    assert Option("vin") in list_controls(result.warnings[1])
    assert VIN.encode() not in result.file.read_bytes().upper()
    assert canfuse.export_drive(drive, tmp_path / f"a{suffix}", vin=True).withheld.keys() == {
        "location"
    }
    assert canfuse.export_drive(drive, tmp_path / f"b{suffix}", location=True).withheld.keys() == {
        "vin"
    }


def test_a_vin_in_ascii_codes_or_in_a_tag_is_withheld(tmp_path):
    codes = {f"byte{index}": [code] * 2 for index, code in enumerate(VIN.encode())}
    drive = import_columns(tmp_path, {"time_s": [0, 1], "Vin": [12.1, 12.2]} | codes)
    canfuse.add_label(drive, f"car {VIN}", 0, 1)
    result = canfuse.export_drive(drive, tmp_path / "out.csv")
    assert result.file.read_text().splitlines()[0] == "time_s,Vin"


@settings(max_examples=30)
@given(st.integers(0, 2**32), st.sampled_from([15, 60, 300]))
def test_smooth_random_signals_are_not_coordinates(seed, duration_s):
    track, rng = (
        generate_track("winding", seed=seed, duration_s=duration_s),
        np.random.default_rng(seed),
    )
    phases = rng.uniform(0.01, 0.3, (40, 3, 1)) * track.time_s + rng.uniform(0, 7, (40, 3, 1))
    values = np.sin(phases).sum(axis=1) * 10 ** rng.uniform(-1, 3, (40, 1))
    series = [Series((str(i),), track.time_s, row, "", i) for i, row in enumerate(values)]
    intervals = Intervals.from_speed(Signal("speed_mps", track.time_s, track.speed_mps))
    assert not find_coordinates(series, intervals)


def test_coordinates_are_found_in_a_real_log_without_headers(tmp_path):
    source = canfuse.import_files("source", [get_shared_path("logs/apps/racechrono.csv")]).drive
    assert set(find_private_signals(source)) == {
        "latitude_deg",
        "longitude_deg",
        "latitude",
        "longitude",
    }
    time_s = source.signal("latitude").time_s
    names = [name for name in source.signal_names if not name.endswith("tude_deg")]
    signals = {name: source.signal(name) for name in names}
    columns = {
        name if name == "speed_mps" else f"c{index}": np.interp(
            time_s, signal.time_s, signal.values
        )
        for index, (name, signal) in enumerate(signals.items())
    }
    drive = import_columns(tmp_path, {"time_s": time_s} | columns)
    assert set(find_private_signals(drive)) == {
        f"c{names.index(n)}" for n in ("latitude", "longitude")
    }


def test_export_withholds_mapped_columns_of_the_shared_table(tmp_path):
    mapping = {"latitude_deg": "Breite", "longitude_deg": "Länge"}
    drive = canfuse.import_files(
        "drive", [get_shared_path("cases/loc_mapped.csv")], mapping=mapping
    ).drive
    text = canfuse.export_drive(drive, tmp_path / "out.csv").file.read_text()
    assert text.splitlines()[0] == "time_s,speed_mps"
