"""Parsing the fields of a signal as a user types them."""

import re
from collections.abc import Mapping

from canfuse.errors import InputError

_INTEGER = r"0[xX][0-9a-fA-F]{1,16}|-?\d{1,20}"


def parse_number(text: str, field_name: str) -> float:
    """Parse a number or a fraction such as `1/128`. A comma is ambiguous, as in `1,000`."""
    numerator, separator, denominator = text.replace("\u2212", "-").partition("/")
    try:
        return float(numerator) / (float(denominator) if separator else 1)
    except (ValueError, ZeroDivisionError) as error:
        raise InputError(
            f"The {field_name} '{text}' is not a number.", "Write it as 0.01, 1e-2 or 1/100."
        ) from error


def format_value_names(value_names: Mapping[int, str]) -> str:
    """Return `value_names` as `0=Off; 1=On`."""
    return "; ".join(f"{raw}={name}" for raw, name in value_names.items())


def parse_value_names(text: str) -> dict[int, str]:
    """Parse `0=Off; 1=On`, also with commas, colons or hexadecimal values. Raise InputError."""
    prefix, *fields = re.split(rf"(?:^|[;,])\s*({_INTEGER})\s*[=:]", text.strip().rstrip(";,"))
    if prefix:
        raise InputError(f"'{prefix}' has no raw value.", "Write value names as 0=Off; 1=On.")
    raw_values = list(map(_parse_integer, fields[::2]))
    if len(set(raw_values)) < len(raw_values):
        raise InputError("Two value names have the same raw value.")
    return dict(zip(raw_values, map(str.strip, fields[1::2]), strict=True))


def parse_multiplexer_values(text: str) -> tuple[int, ...]:
    """Parse integers that are separated by commas, semicolons or spaces. Raise InputError."""
    fields = re.findall(r"[^\s,;]+", text)
    if invalid := [field for field in fields if not re.fullmatch(_INTEGER, field)]:
        raise InputError(f"'{invalid[0]}' is not a multiplexer value.", "Write them as 0, 1, 2.")
    return tuple(sorted(set(map(_parse_integer, fields))))


def _parse_integer(text: str) -> int:
    return int(text, 16 if "x" in text.lower() else 10)
