"""Positions and VINs in text: table cells, signal names, tags and ASCII payloads."""

import re
from collections.abc import Iterator

import numpy as np

VIN_LENGTH = 17
VIN_CHARACTERS = b"0123456789ABCDEFGHJKLMNPRSTUVWXYZ"  # ISO 3779 excludes I, O and Q.
IS_VIN_CHARACTER = np.isin(np.arange(256), list(VIN_CHARACTERS))
VIN_CHARACTER_RUN = re.compile(b"[%b]+" % VIN_CHARACTERS)

_MIN_FRAGMENT_LENGTH = 6
_POSITION_PATTERN = re.compile(
    "|".join(
        (
            r"\d[.,]\d{3,}\s*°?\s*[nsewсювз]\b|\b[nsew]\s*\d{1,5}[.,]\d{3,}",  # 48.137N
            r"\d\.\d{3,}[^\d.]{1,16}\d{1,3}\.\d{3,}|\d,\d{4,}[^\d,]{1,16}\d{1,3},\d{4,}",  # A pair.
            r"\d\s*[°º度d]\s*\d{1,2}(?:[.,]\d+)?\s*['′’分]|\d[.,]\d{4,}\s*[°º度](?![cf/])",  # noqa: RUF001
            r"\b\d{1,3}[ :]\d{1,2}[ :.][\d.]+\s*[nsew]\b|\b[nsew]\s*\d{1,3}[ :°]+\d{1,2}[ :.]\d",
            r"\$g[a-z](?:gga|rmc|gll|gns)|\bgeo:|\b(?:lat|lon|lng)\w*\W{1,3}\d+\.\d",  # NMEA, URIs.
            # MGRS and UTM.
            r"\b\d{1,2}[c-x]\s?[a-z]{2}\s?\d{3,5}\s?\d{3,5}\b|\b\d{6}(?:\.\d+)?\D{1,4}\d{7}\b",
            r"\b[2-9cfghjmpqrvwx]{4,8}\+[2-9cfghjmpqrvwx]{2,3}\b",  # Open Location Code.
            # Street addresses.
            r"\b\d+\w?,? (?:\w+ ){1,3}(?:st|street|rd|road|ave|avenue|blvd|boulevard)\b",
            r"(?:straße|strasse|str\.|gasse|allee|straat|gatan|vägen|katu)\s*\d",
            r"\b(?:rue|calle|avenida|rua|viale|piazza|ulica|улица|ул\.) \w|丁目|[路街]\d+[号號]",
        )
    ),
    re.IGNORECASE,
)
_GEOHASH_PATTERN = re.compile(r"(?=.*\d)(?=(?:.*[a-z]){3})[0-9b-hjkmnp-z]{7,12}")


def find_vins(data: bytes) -> Iterator[tuple[int, int]]:
    """Yield the span of each run of characters in `data` that holds a complete VIN.

    The check digit is not tested, since only North America and China require it.
    """
    for run in VIN_CHARACTER_RUN.finditer(data):
        starts = range(run.start(), run.end() - VIN_LENGTH + 1)
        if any(_is_vin(data[start : start + VIN_LENGTH]) for start in starts):
            yield run.span()


def is_vin_fragment(run: bytes) -> bool:
    """Return whether a run of VIN characters is text, as opposed to similar sensor values."""
    if len(run) < _MIN_FRAGMENT_LENGTH or run.isdigit() or max(run) - min(run) < 12:
        return False
    has_repeated_high_byte = len(set(run[::2])) == 1 or len(set(run[1::2])) == 1
    return len(set(run)) >= 4 and not has_repeated_high_byte


def contains_vin(text: str) -> bool:
    """Return whether a word of `text` is a VIN, in either letter case."""
    words = re.findall(r"[A-Za-z0-9]+", text)
    words.append("".join(words))  # A VIN may be written in groups.
    return any(
        len(word) == VIN_LENGTH and _is_vin(word.upper().encode(), min_digit_suffix=4)
        for word in words
    )


def contains_position(text: str) -> bool:
    """Return whether `text` holds coordinates in a common notation, or a street address."""
    return bool(_POSITION_PATTERN.search(text))


def is_geohash_track(cells: list[str]) -> bool:
    """Return whether `cells` are all geohashes of one region."""
    is_valid = all(map(_GEOHASH_PATTERN.fullmatch, cells))
    return is_valid and len({(len(cell), cell[:3]) for cell in cells}) == 1


def _is_vin(candidate: bytes, min_digit_suffix: int = 3) -> bool:
    return (
        bool(VIN_CHARACTER_RUN.fullmatch(candidate))
        and candidate[-min_digit_suffix:].isdigit()
        and not candidate[:3].isdigit()
        and len(set(candidate)) >= 5
    )
