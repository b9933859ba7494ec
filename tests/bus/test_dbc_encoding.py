import pytest

import canfuse
from canfuse.hints import list_controls
from tests.support import get_shared_path

LOG = "(0.0) can0 100#01\n(0.1) can0 100#02\n"


def list_option_names(*messages):
    return [control.name for message in messages for control in list_controls(message)]


def write_inputs(tmp_path, encoding, unit="", comment="", can_id=256):
    text = f'VERSION ""\nBO_ {can_id} M: 1 X\n SG_ T : 0|8@1+ (0.5,0) [0|0] "{unit}" X\n'
    (tmp_path / "car.dbc").write_bytes(f'{text}CM_ "{comment}";\n'.encode(encoding))
    (tmp_path / "can.log").write_text(LOG)
    return tmp_path / "can.log", tmp_path / "car.dbc"


@pytest.mark.parametrize(("encoding", "unit"), [("cp1252", "°C"), ("gbk", "公里"), ("gbk", "乗")])
def test_import_requires_the_encoding_of_an_undecodable_unit(tmp_path, encoding, unit):
    log, dbc = write_inputs(tmp_path, encoding, unit)
    with pytest.raises(canfuse.InputError, match=r"car\.dbc: line 3 ") as raised:
        canfuse.import_files("drive", log, dbcs=dbc)
    assert "encoding" in list_option_names(raised.value)
    drive = canfuse.import_files("drive", log, dbcs=dbc, encoding=encoding).drive
    assert drive.signal("M.T").unit == unit


@pytest.mark.parametrize("fields", [{"comment": "Größe"}, {"unit": "°C", "can_id": 1}])
def test_import_accepts_undecodable_bytes_in_unused_text(tmp_path, fields):
    log, dbc = write_inputs(tmp_path, "cp1252", **fields)
    drive = canfuse.import_files("drive", log, dbcs=dbc).drive
    assert "\ufffd" not in repr(drive.catalog)
    assert "encoding" not in list_option_names(*drive.catalog.warnings)


def test_open_drive_warns_of_an_undecodable_unit(tmp_path):
    log, dbc = write_inputs(tmp_path, "cp1252", "°C")
    drive = canfuse.import_files("drive", log, dbcs=dbc, encoding="cp1252").drive
    manifest_path = drive.directory / "drive.json"
    manifest_path.write_text(manifest_path.read_text().replace('"cp1252"', "null"))
    drive = canfuse.open_drive(drive.directory)
    assert drive.signal("M.T").values.tolist() == [0.5, 1]
    assert "encoding" in list_option_names(*drive.catalog.warnings)


@pytest.mark.parametrize(("encoding", "unit"), [("cp1252", "°C"), ("gbk", "℃")])
def test_import_decodes_shared_dbcs_with_the_stated_encoding(encoding, unit):
    log, dbc = get_shared_path("cases/ramp.log"), get_shared_path(f"cases/{encoding}.dbc")
    with pytest.raises(canfuse.InputError) as raised:
        canfuse.import_files("drive", log, dbcs=dbc)
    assert "encoding" in list_option_names(raised.value)
    drive = canfuse.import_files("drive", log, dbcs=dbc, encoding=encoding).drive
    assert drive.signal("WS.T").unit == unit
