import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import canfuse
from canfuse.logs.source import LogSource
from canfuse.logs.tables.reader import read_table


def parse_table(tmp_path, text, **units):
    path = tmp_path / "table.csv"
    path.write_bytes(text.encode())
    source = LogSource(path)
    columns = read_table(source, units).columns
    series = {
        column.name.lower(): (column.time_s.tolist(), column.values.tolist()) for column in columns
    }
    return series, source.warnings


@settings(max_examples=30)
@given(
    values=st.lists(st.integers(-99_999, 99_999).map(lambda n: n / 100), min_size=2, max_size=8),
    separator=st.sampled_from(",;\t|"),
    has_decimal_comma=st.booleans(),
    title=st.sampled_from(["", "My drive\n", "Time, speed and more\n\n", "\ufeff"]),
    line_ending=st.sampled_from(["\n", "\r\n", "\n\n"]),
    case=st.sampled_from([str.lower, str.upper, str.title]),
    is_quoted=st.booleans(),
)
def test_table_values_are_independent_of_csv_dialect(
    tmp_path, values, separator, has_decimal_comma, title, line_ending, case, is_quoted
):
    def format_cell(text):
        text = text.replace(".", ",") if has_decimal_comma else text
        return f'"{text}"' if is_quoted or separator in text else text

    time_s = [0.25 * n for n in range(len(values))]
    rows = [
        (case("time_s"), case("speed_mps")),
        *zip(map(str, time_s), map(str, values), strict=True),
    ]
    text = title + "".join(separator.join(map(format_cell, row)) + line_ending for row in rows)
    assert parse_table(tmp_path, text) == ({"speed_mps": (time_s, values)}, [])


@pytest.mark.parametrize(
    "timestamp",
    [
        "2024-05-14 10:15:30.250",
        "2024-05-14T12:15:30.25+02:00",
        "14.05.2024 10:15:30,250",
        "14/05/2024 10:15:30.250",
        "5/14/2024 10:15:30.250 AM",
        "14-May-2024 10:15:30.250",
        "14-mai-2024 10:15:30.250",
        "1715681730250",
    ],
)
def test_date_formats_give_the_same_time(tmp_path, timestamp):
    series, _ = parse_table(tmp_path, f"Time;v\n{timestamp};1\n{timestamp};2\n")
    assert series["v"][0] == [1715681730.25] * 2


def test_time_of_day_unwraps_at_midnight(tmp_path):
    series, _ = parse_table(tmp_path, "time,v\n23:59:59,1\n00:00:01,2\n")
    assert series["v"][0] == [86399, 86401]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,v\n04/05/2024 10:15:30,1\n", "day first or month first"),
        ('time_s,v\n1,"1,234"\n2,7\n', "decimal comma or group thousands"),
        ("time_s,v\n0,5,1,5\n", "line 2 has more cells"),
        ("time,v\n0,1\n500,2\n1000,3\n", "unit of its 'time' column is not stated"),
        ("time,v\nsoon,1\n", "'soon'"),
    ],
)
def test_ambiguous_table_raises_with_the_cause(tmp_path, text, cause):
    with pytest.raises(canfuse.InputError, match=cause):
        parse_table(tmp_path, text)


def test_result_is_independent_of_block_size(tmp_path, monkeypatch):
    rows = [f'{n}.5,{n if n % 3 else ""},"a\n""{n % 2}"""\r\n' for n in range(60)]
    text = "Title\ntime_s,v,note\n" + "".join(rows) + "60.5,7"
    expected = parse_table(tmp_path, text)
    assert expected[0]["v"][1] == [n for n in range(60) if n % 3]
    iter_blocks = LogSource.iter_blocks
    monkeypatch.setattr(
        LogSource, "iter_blocks", lambda self, size_bytes=37: iter_blocks(self, size_bytes)
    )
    assert parse_table(tmp_path, text) == expected


def test_empty_and_invalid_cells_are_skipped(tmp_path):
    series, warnings = parse_table(
        tmp_path, "time_s,v\n0,1\n1,-\n2,NaN\n3,oops\n,\ntime_s,v\n4,∞\n5,2\n"
    )
    assert series == {"v": ([0, 5], [1, 2])}
    assert len(warnings) == 1
    assert "'oops' in line 5" in warnings[0]
