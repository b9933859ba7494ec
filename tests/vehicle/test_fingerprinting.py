"""A make needs evidence from the frames and plausible values."""

import random
from collections import Counter
from functools import partial

import numpy as np
import pytest

import canfuse
from canfuse.bus.dbc import load_dbc
from canfuse.drive.decoding.parsed_log import load_parsed_logs, merge_length_histograms
from canfuse.drive.decoding.vehicle import identify_vehicle
from canfuse.logs.frames import MessageKey, format_candump_line
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.vehicle.fingerprint import fingerprint_vehicle
from canfuse.vehicle.profile import get_builtin_directory
from tests.support import get_shared_path

# The ids and lengths that matter here, from openpilot's fingerprints (MIT).
TOYOTA = "24:8 25:8 AA:8 B4:8 1AA:6 1C4:8 1D2:8 1D3:8 228:4 260:8 320:8 3B7:8 3BC:8 614:8 620:8"
HYUNDAI = "153:8 164:4 251:8 381:8 386:8 394:8 436:4 4F1:4 507:4 541:8 593:6"
MODELS = {
    "Camry": ("toyota", f"{TOYOTA} 226:8 2C1:8"),
    "Prius": ("toyota", f"{TOYOTA} 226:8 245:5"),
    "RAV4 Hybrid": ("toyota", f"{TOYOTA} 224:8 226:8 245:5 2C1:8"),
    "Sonata": ("hyundai", f"{HYUNDAI} 220:8 2B0:6"),
    "Ioniq": ("hyundai", f"{HYUNDAI} 220:7 2B0:5"),
    "X-Trail": ("nissan", "2:5 2A:6 15A:6 15B:5 15C:8 182:8 185:8 208:2 285:8 29A:8 453:4 454:8"),
}
HYUNDAI_AT_REST = {0x220: bytes.fromhex("FFE37F0000FF0F00"), 0x2B0: bytes(5), 0x386: bytes(8)}
HYUNDAI_AT_REST |= {0x394: bytes(8), 0x541: bytes(8)}


def write_log(path, payloads):
    """`payloads` maps an id to its bytes, or to a function that returns them."""
    path.write_text(
        "".join(
            format_candump_line(step / 50, "can0", can_id, 0, data() if callable(data) else data)
            for step in range(20)
            for can_id, data in payloads.items()
        )
    )
    return path


def list_standard_names(drive):
    return [name for name in drive.signal_names if name in STANDARD_SIGNALS]


@pytest.mark.parametrize("model", MODELS)
def test_fingerprint_identifies_each_model_among_unrelated_ids(model):
    make, text = MODELS[model]
    lengths = {int(pair.split(":")[0], 16): int(pair[-1]) for pair in text.split()}
    for seed in range(10):
        other_ids = random.Random(seed).sample(range(0x700), 150)
        histograms = {
            MessageKey("can0", can_id): Counter([length])
            for can_id, length in (dict.fromkeys(other_ids, 8) | lengths).items()
        }
        match = fingerprint_vehicle(histograms)
        assert (match.profile, match.is_confident) == (make, True)


@pytest.mark.parametrize("shared_ids", [[0x220], [0x220, 0x394, 0x541]])
def test_import_selects_no_make_from_a_few_shared_ids(tmp_path, shared_ids):
    log = write_log(tmp_path / "log", dict.fromkeys([*range(0x500, 0x528), *shared_ids], bytes(8)))
    drive = canfuse.import_files("drive", log, dbcs=get_builtin_directory() / "hyundai.dbc").drive
    assert (drive.catalog.vehicle.name, list_standard_names(drive)) == (None, [])


def test_import_selects_no_make_for_random_payloads(tmp_path):
    rng = random.Random(0)
    payloads = {key: partial(rng.randbytes, len(data)) for key, data in HYUNDAI_AT_REST.items()}
    drive = canfuse.import_files("drive", write_log(tmp_path / "log", payloads)).drive
    assert (drive.catalog.vehicle.name, list_standard_names(drive)) == (None, [])
    assert "the values do not" in drive.catalog.warnings[0]


def test_import_omits_one_implausible_message(tmp_path):
    log = write_log(tmp_path / "log", HYUNDAI_AT_REST | {0x220: bytes(8)})
    drive = canfuse.import_files("drive", log).drive
    assert {"speed_mps", "steering_deg"} <= set(drive.signal_names)
    assert not {"accel_lat_mps2", "accel_long_mps2", "yaw_rate_dps"} & set(drive.signal_names)
    assert "constant at -10.23" in drive.catalog.warnings[0]


def test_import_warns_of_implausible_values_for_an_explicit_make(tmp_path):
    log = write_log(tmp_path / "log", {0x220: bytes(8)})
    drive = canfuse.import_files("drive", log, vehicle="hyundai").drive
    assert "constant at -10.23" in drive.catalog.warnings[0]


def test_profile_ignores_a_same_named_message_of_another_make(tmp_path):
    payloads = {0xB4: bytes.fromhex("0000000000070800"), 0x1D0: b"\x20" * 8, 0x25: bytes(8)}
    log, dbc = write_log(tmp_path / "log", payloads), get_builtin_directory() / "honda.dbc"
    (tmp_path / "other.dbc").write_text(
        dbc.read_text().replace(
            " SG_ WHEEL_SPEED_FL :",
            ' SG_ WHEEL_SPEED_FL_FAULT : 63|1@0+ (1,0) [0|0] "" Vector__XXX\n SG_ WHEEL_SPEED_FL :',
        )
    )
    drive = canfuse.import_files("drive", log, dbcs=tmp_path / "other.dbc", vehicle="toyota").drive
    assert "WHEEL_SPEEDS.WHEEL_SPEED_FL" in drive.signal_names
    assert "wheel_speed_fl_mps" not in drive.signal_names
    np.testing.assert_allclose(drive.signal("speed_mps").values, 5)


@pytest.fixture(scope="module")
def public_dbcs():
    return [load_dbc(path) for path in sorted(get_shared_path("dbc").glob("*/*"))]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        ("savvycan/GVRET_Log.csv", {}),
        ("other-tools/kona_bms_idle_30s.asc", {}),
    ],
)
def test_identify_vehicle_accepts_only_the_correct_dbc(public_dbcs, log, expected):
    drive = canfuse.import_files("drive", get_shared_path(f"logs/{log}")).drive
    logs = load_parsed_logs(drive.inputs, canfuse.Progress())
    histograms, blocks = merge_length_histograms(logs), list(logs[0].iter_blocks())
    profiles = {
        dbc.name: identify_vehicle(histograms, [dbc], lambda: blocks, [])[0] for dbc in public_dbcs
    }
    assert {name: profile.name for name, profile in profiles.items() if profile} == expected
