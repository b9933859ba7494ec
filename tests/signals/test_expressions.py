import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from canfuse.errors import InputError
from canfuse.signals.display import format_quantity, get_display_name
from canfuse.signals.expressions import merge_sample_times_s, parse_expression
from canfuse.signals.series import Signal

TIME_S = np.arange(4.0)
SIGNALS = {
    "a": Signal("a", TIME_S, np.array([-2.0, 0, 2, 4])),
    "MSG.SIG": Signal("MSG.SIG", TIME_S, np.array([1, 2, 3, 4], np.uint8)),
    "Speed (km/h)": Signal("Speed (km/h)", TIME_S[:2], np.array([10.0, 20])),
    "gear": Signal("gear", TIME_S, np.array([0, 1, 1, 0]), "", "state", {0: "P", 1: "D"}),
}
NAN = math.nan


def evaluate_text(text):
    return parse_expression(text).compute_values(SIGNALS, TIME_S).tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a < -1.5 or MSG.SIG >= 4", [1, 0, 0, 1]),
        ("a > -1 AND NOT a = 2", [0, 1, 0, 1]),
        ("a <> 0 && !(a == 4)", [1, 0, 1, 0]),
        ("-1 < a <= 2", [0, 1, 1, 0]),
        ("-MSG.SIG + a^2 * 2", [7, -2, 5, 28]),
        ("`Speed (km/h)` / 10", [1, 2, NAN, NAN]),
        ("not `Speed (km/h)` > 15", [1, 0, NAN, NAN]),
        ("`Speed (km/h)` > 15 or a > 3", [0, 1, NAN, 1]),
        ("max(a, `Speed (km/h)`)", [10, 20, NAN, NAN]),
        ("sqrt(a) > 1", [NAN, 0, 1, 1]),
        ("1 / a", [-0.5, NAN, 0.5, 0.25]),
        ("gear == 'd'", [0, 1, 1, 0]),
        ("1 if a > 0 else abs(a)", [2, 0, 1, 1]),
        ("derivative(a)", [NAN, 2, 2, 2]),
        ("2 * 3", [6, 6, 6, 6]),
    ],
)
def test_evaluation(text, expected):
    assert evaluate_text(text) == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize(
    "text",
    [
        *("", "a >", "open('file')", "a.real()", "[a]", "lambda: a", "a[0]", "'text'", "a & a"),
        *("abs(a, a)", "a > 0 # and a < 1", "gear == 'N'", "tag('x')", "(b := 1)", "1j", "1e999"),
        *("-" * 3000 + "a", "a" + "+a" * 1900, "min(1," * 50 + "a" + ")" * 50, "a\0", "a" * 5000),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_anything_but_arithmetic_is_an_input_error(text):
    with pytest.raises(InputError):
        evaluate_text(text)


@given(st.lists(st.sampled_from([*"a12.+-*/%()<>=!,`'\" ", "**", " and ", "abs", "min", "not "])))
def test_any_text_evaluates_or_is_an_input_error(tokens):
    try:
        expression = parse_expression("".join(tokens))
        signals = dict.fromkeys(expression.signal_names, SIGNALS["a"])
        assert expression.compute_values(signals, TIME_S).shape == TIME_S.shape
    except InputError as error:
        assert error.message


@given(st.lists(st.lists(st.integers(0, 9)), max_size=3))
def test_merged_times_are_the_sorted_union(lists):
    merged_s = merge_sample_times_s(*(np.sort(np.array(values, float)) for values in lists))
    assert merged_s.tolist() == sorted({value for values in lists for value in values})


def test_display_names_and_units():
    names = ("speed_mps", "yaw_rate_dps", "battery_power_kw", "MSG.SIG")
    assert [*map(get_display_name, names)] == ["Speed", "Yaw rate", "Battery power", "MSG.SIG"]
    assert format_quantity(10, "m/s") == "36 km/h"
    assert format_quantity(100, "kph", "mph") == "62.14 mph"
    assert format_quantity(-0.0001, "deg") == "0°"
    assert format_quantity(12000, "rpm") == "12000 rpm"
