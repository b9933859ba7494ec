"""Tables whose time and speed columns are found by content, and tables that are streamed."""

from datetime import UTC, datetime

import numpy as np
import pytest
from babel.dates import format_date
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.hints import Message, Option, list_controls
from canfuse.logs.source import LogSource
from canfuse.logs.tables import blocks, spill
from canfuse.logs.tables.reader import read_table
from canfuse.vehicle.table_rules import TableRuleBuilder

START_S = 1714817730


def write_text(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "log.csv").write_bytes(text.encode(encoding))
    return path


def read_columns(path, **units):
    return {column.name: column for column in read_table(LogSource(path), units).columns}


def read_speed(path):
    """Return the column that the rules select as the speed."""
    table = read_table(LogSource(path), {})
    columns = {column.name: column for column in table.columns}
    column_units = {name: column.unit for name, column in columns.items()}
    rules = TableRuleBuilder(table.dialect, column_units, None, None).build_rules()
    return columns[rules["speed_mps"][0].signal]


def format_rows(template):
    return "".join(
        template.format(n=n, s=n / 2, ms=500 * n, clock=30 + n / 2) + "\n" for n in range(6)
    )


TABLES = {
    "hp-tuners": "HP Tuners CSV Log File\nVersion: 1.0\n\n[Channel Information]\n0,13,77\n"
    "Offset,Vehicle Speed (SAE),AEM 30-(0300,2340)\ns,mph,AFR\n\n[Channel Data]\n"
    + format_rows("{s},{n},14.7"),
    "forscan": "time(ms);TP(%);VSS(km/h)\n" + format_rows("{ms};-;{n}"),
    "torque-french": "Heure GPS, Heure de l'appareil,Vitesse (OBD)(km/h),Vitesse moyenne(km/h)\n"
    + format_rows("-,04-févr.-2024 10:15:{clock:06.3f},{n},3"),
    "harrys": "Harry's GPS LapTimer\nINDEX,LAPINDEX,DATE,TIME,TIME_LAP,SPEED_KPH,SPEED_MPH\n"
    + format_rows("5{n},381,14-AUG-16,16:57:{clock:05.2f},{s},{n},0.{n}"),
    "racebox": "Format,RaceBox CSV\nTime,10:31:00\nLap 1,94.5,sectors,30.1,30.2\n"
    "Lap 2,94.5,sectors,30.1,30.2\nLap 3,94.5,sectors,30.1,30.2\n\n"
    "Record,Time,Altitude,KPH,X,Y,Z,Lap\n"
    + format_rows("{n},2024-10-19T15:24:{clock:06.3f}Z,4.0,{n},0.1,0.2,1.0,0"),
    "vcds-blocks": "Mittwoch,13,Mai,2020,20:12:42:14802,VCDS Version: DRV 12.12.2\n06A,,1.8L,\n\n"
    ",Block A:,'002,,Block B:,'005,,Block C:, Aus\n,,Motor-,Last,,Fahr-,,,\n"
    ",Zeit,drehzahl,,Zeit,geschwindigkeit,,Zeit,\nMarkierung,MARKE, /min, %,MARKE, km/h,,MARKE,\n"
    + format_rows(",1{s},800,20,{s},{n},,,"),
    "chinese": "时间(秒),车速(km/h)\n" + format_rows("{s},{n}"),
    "unknown-language": "Wakati [ms]\tInjection [ms]\tVehicleSpeed [km/h]\n"
    + format_rows("{ms}\t2.{n}\t{n}"),
    "unnamed-unix-time": "a;b;Prędkość pojazdu (km/h)\n" + format_rows("1;17148177{clock};{n}"),
    "grouped": "Allgemein;Werte;Werte\nZeit;Tempo (km/h);Last\n" + format_rows("{s} s;{n};7"),
    "line-breaks": '"Time\n(s)","Vehicle\nspeed\n(km/h)"\n' + format_rows("{s},{n}"),
}


@pytest.mark.parametrize("name", TABLES)
def test_dialect_gives_its_speed(tmp_path, name):
    speed = read_speed(write_text(tmp_path, TABLES[name]))
    np.testing.assert_allclose(speed.time_s - speed.time_s[0], np.arange(6) / 2, atol=1e-6)
    assert speed.values.tolist() == list(range(6))


def test_second_vcds_log_in_a_file_follows_the_first(tmp_path):
    speed = read_speed(write_text(tmp_path, 2 * TABLES["vcds-blocks"]))
    assert speed.values.tolist() == 2 * list(range(6))
    np.testing.assert_allclose(speed.time_s, np.arange(12) / 2)


def test_track_mode_laps_follow_each_other(tmp_path):
    laps = [(0, 0)] * 5 + [(lap, 20 * row) for lap in (1, 2) for row in range(30)]
    rows = "".join(f"{lap},{ms},{index}\n" for index, (lap, ms) in enumerate(laps))
    speed = read_speed(write_text(tmp_path, f"Lap,Elapsed Time (ms),Speed (MPH)\n{rows}"))
    np.testing.assert_allclose(speed.time_s, speed.values / 50)


@settings(max_examples=30)
@given(
    st.sampled_from(["de", "fr", "es", "pt", "it", "ru", "nl", "pl", "tr", "el", "ja", "ko"]),
    st.integers(1, 12),
)
def test_localized_months_are_read(tmp_path_factory, language, month):
    time = datetime(2024, month, 13, 10, 15, 30, tzinfo=UTC)
    text = f"Device Time,x\n{format_date(time, 'dd-MMM-y', language)} 10:15:30.000,1\n"
    columns = read_columns(write_text(tmp_path_factory.mktemp("month"), text))
    assert columns["x"].time_s[0] == time.timestamp()


@pytest.mark.parametrize(
    "cell",
    [
        "2024-05-04 12:15:30 CEST",
        "04.05.24 12:15:30 MESZ",
        "May 4 2024 6:15:30 a.m. EDT",
        "2024-05-04 19:15:30 Asia/Tokyo",
        "Sat May 04 12:15:30 GMT+02:00 2024",
        "2024/5/4 上午10:15:30",
    ],
)
def test_zone_names_give_utc(tmp_path, cell):
    assert read_columns(write_text(tmp_path, f"Time,x\n{cell},1\n"))["x"].time_s[0] == START_S


def test_ambiguous_date_is_settled_by_an_option(tmp_path):
    path = write_text(tmp_path, "Time,x\n5/4/2024 10:15:30,1\n")
    with pytest.raises(canfuse.InputError) as raised:
        read_columns(path)
    assert Option("unit", "Time=mdy") in list_controls(raised.value.args[0])
    assert read_columns(path, time="mdy")["x"].time_s[0] == START_S


def test_missing_time_and_speed_are_named_with_their_options(tmp_path):
    path = write_text(tmp_path, "Tick,Avg speed (km/h),Kasi (km/h)\n" + format_rows("{ms},3,{n}"))
    with pytest.raises(canfuse.InputError, match=r"no time column\. Its columns are Tick, Avg"):
        canfuse.import_files("d", path)
    drive = canfuse.import_files("d", path, units={"Tick": "ms"}).drive
    assert drive.span_s == (0, 2.5)
    assert list_controls(Message(*drive.catalog.warnings)) == [Option("map", "speed_mps=Kasi")]


@pytest.mark.parametrize(
    ("encoding", "name"),
    [
        ("utf-16", "水温"),
        ("utf-16-be", "Öl"),
        ("cp1252", "Kühlmittel"),
        ("cp1251", "Температура масла"),
    ],
)
def test_encoding_is_detected(tmp_path, encoding, name):
    path = write_text(tmp_path, f"time_s,{name} (°C)\n0,1\n1,2\n", encoding)
    assert read_columns(path)[name].unit == "°C"


@pytest.mark.parametrize(("separator", "decimal_sign"), [(",", "."), (";", ",")])
def test_streamed_table_equals_the_one_in_memory(tmp_path, monkeypatch, separator, decimal_sign):
    rng = np.random.default_rng(0)
    lines = ["time_s,dense,sparse,late,Gear,dirty"]
    for row in range(600):
        late = "" if row < 200 else rng.choice(["P", "D", "1"])
        sparse = f"{rng.normal():.3f}" * (row % 7 == 0)
        dirty = {300: "err", 301: "-", 302: " 5"}.get(row, row)
        time_s = "" if row == 400 else f"{row % 500 / 10:.1f}"
        lines.append(f"{time_s},{rng.normal():.6f},{sparse},{late},{'PD12'[row % 4]},{dirty}")
    text = "\n".join(lines).translate({ord(","): separator, ord("."): decimal_sign})
    sources = [LogSource(write_text(tmp_path, text)) for _ in range(2)]
    expected = list(read_table(sources[0], {}).columns)
    monkeypatch.setattr(LogSource.iter_text_blocks, "__defaults__", (2000,))
    monkeypatch.setattr(blocks, "_MIN_EVIDENCE_BYTES", 1000)
    monkeypatch.setattr(spill, "_MAX_BUFFERED_CELL_COUNT", 500)
    streamed = read_table(sources[1], {}).columns
    assert not isinstance(streamed, list)
    for column, reference in zip(streamed, expected, strict=True):
        order = np.argsort(column.time_s)
        assert (column.name, column.choices) == (reference.name, reference.choices)
        np.testing.assert_array_equal(column.time_s[order], reference.time_s)
        np.testing.assert_array_equal(column.values[order], reference.values)
    assert sources[1].warnings == sources[0].warnings


@pytest.mark.parametrize(("date", "hour", "next_hour"), [("03-31", 1, 3), ("10-27", 2, 2)])
def test_named_zone_continues_across_a_clock_change(tmp_path, date, hour, next_hour):
    clocks = [f"0{hour}:59:5{n}" for n in range(10)] + [f"0{next_hour}:00:0{n}" for n in range(10)]
    rows = "".join(f"2024-{date} {clock} Europe/Berlin,{n}\n" for n, clock in enumerate(clocks))
    (path := tmp_path / "log.csv").write_text(f"time,speed_mps\n{rows}")
    time_s = canfuse.import_files("d", path).drive.signal("speed_mps").time_s
    assert (time_s - time_s[0]).tolist() == list(range(20))
