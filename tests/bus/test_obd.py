import csv

import numpy as np
import pytest

import canfuse
from tests.support import get_shared_path


def import_frames(tmp_path, frames, **options):
    lines = (f"({index / 10:.6f}) can0 {frame}\n" for index, frame in enumerate(frames))
    (tmp_path / "obd.log").write_text("".join(lines))
    return canfuse.import_files("obd", [tmp_path / "obd.log"], **options).drive


@pytest.mark.parametrize("vehicle", [None, "obd2"])
@pytest.mark.parametrize("ecu", ["7E8", "7EF", "18DAF110"])
def test_obd_decodes_single_and_multi_frame_replies(tmp_path, ecu, vehicle):
    replies = [
        "03410D24AAAAAAAA",
        "03410D48",
        "06410C1F400D6C00",
        "100A410511110C",  # A first frame that is too short, and its consecutive frame.
        "212EE00DFF000000",
        "100A41051111FF0C",
        "212EE00D90000000",
    ]
    drive = import_frames(tmp_path, [f"{ecu}#{reply}" for reply in replies], vehicle=vehicle)
    assert (drive.catalog.vehicle.name, drive.catalog.warnings) == ("OBD-II", [])
    np.testing.assert_allclose(drive.signal("speed_mps").values, [10, 20, 30, 40])
    np.testing.assert_allclose(drive.signal("speed_mps").time_s, [0, 0.1, 0.2, 0.5])
    assert drive.signal("engine_rpm").values.tolist() == [2000, 3000]
    np.testing.assert_allclose(drive.signal("throttle_pct").values, [100])


@pytest.mark.parametrize(
    "other_frames",
    [
        ["7E8#1014490201414141", "7E8#21410D5041414141", "7E8#22410D5041414141"],  # A VIN.
        ["7E8#037F0112AAAAAAAA", "7E8#04420D0050AAAAAA", "7E8#0462410D50AAAAAA"],
        ["7E8#02410DAAAAAAAAAA", "7E8#03410D", "7E8#", "7E8#30410D5000000000"],
        ["7E8#100A41051111FF0C", "7E8#222EE00D90000000"],  # A frame was lost.
        ["7DF#03410D5000000000", "18DA10F1#03410D5000000000", "000007E8#03410D5000000000"],
    ],
)
def test_obd_ignores_other_traffic(tmp_path, other_frames):
    drive = import_frames(tmp_path, ["7E8#03410D24", *other_frames])
    np.testing.assert_allclose(drive.signal("speed_mps").values, [10])
    assert drive.signal_names == ["speed_mps", "OBD2_7E8.VEHICLE_SPEED"]


def test_obd_separates_ecus_and_supplements_the_profile(tmp_path):
    frames = ["7E8#03410D24", "7E9#03410D48", "7E8#0341117F", "0B4#0000000000070800"] * 3
    drive = import_frames(tmp_path, frames, vehicle="toyota")
    assert set(drive.signal("OBD2_7E9.VEHICLE_SPEED").values) == {72}
    np.testing.assert_allclose(drive.signal("speed_mps", 0.3).values, 5)
    assert len(drive.signal("throttle_pct")) == 3


def test_obd_decodes_real_replies_of_two_ecus(tmp_path):
    with get_shared_path("logs/savvycan/kona_obd_polling.csv").open() as file:
        rows = list(csv.reader(file))[1:]
    drive = import_frames(tmp_path, [f"{row[1][-3:]}#{''.join(row[5:])}" for row in rows])
    values_by_name = {name: drive.signal(name).values.tolist() for name in drive.signal_names}
    assert values_by_name == {
        "OBD2_7EB.SUPPORTED_01_20": [0x80000001] * 322,
        "OBD2_7EB.SUPPORTED_21_40": [0x80018000] * 5,
        "OBD2_7EC.SUPPORTED_01_20": [0x80000001] * 322,
        "OBD2_7EC.SUPPORTED_21_40": [0x80018001] * 5,
        "OBD2_7EC.SUPPORTED_41_60": [0x20] * 3,
    }
