"""Locale-tolerant parsing of numeric cells: decimal commas, digit grouping and units."""

import numpy as np
import polars as pl

from canfuse.logs.source import LogSource
from canfuse.units import is_known_unit

_MISSING = ["", "-", "--", "n/a", "#n/a", "na", "nan", "null", "none", "∞", "-∞"]
_BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0", "on": "1", "off": "0"}
_COMMA_DECIMAL = r"^[+-]?(?:[0-9]*|[0-9]{1,3}(?:[.'\s][0-9]{3})+),[0-9]+(?:e[+-]?[0-9]+)?$"
_COMMA_GROUPED = r"^[+-]?[1-9][0-9]{0,2}(?:,[0-9]{3})+(?:\.[0-9]+)?$"
_WITH_UNIT = r"^\s*([-+\u2212]?[0-9][0-9.,]*)\s*([\p{L}%°][\p{L}%°/^²2 ]*)$"
_SPACE_GROUPED = r"^[+-]?[1-9][0-9]{0,2}(?:['\s][0-9]{3})+(?:\.[0-9]+)?$"
_SPACE_GROUPED_INTEGER = r"^[+-]?[1-9][0-9]{0,2}(?:['\s][0-9]{3})+$"
_POINT_GROUPED = r"^[+-]?[1-9][0-9]{0,2}(?:\.[0-9]{3})+$"
_POINT_DECIMAL = r"^[+-]?[0-9,]*\.[0-9]+$"


def normalize_cells(text: pl.Series) -> pl.Series:
    """Return the cells trimmed and in lower case, with missing-value markers as null."""
    if text.is_empty():
        return text
    trimmed = text.str.normalize("NFKC").str.strip_chars(' \t"').str.to_lowercase()
    trimmed = trimmed.str.replace("^[\u2212\u2013]", "-").str.strip_prefix("'")
    # Accounting notation for negative numbers: (1.5) and 1.5-.
    trimmed = trimmed.str.replace(r"^\(([0-9.,' ]+)\)$|^([0-9.,' ]+)-$", "-${1}${2}")
    return trimmed.set(trimmed.is_in(_MISSING).fill_null(False), None)


def split_unit(text: pl.Series) -> tuple[pl.Series, str]:
    """Return the cells without their common unit suffix, as in `12.5 km/h`, and that unit."""
    suffix = text.drop_nulls().head(100).str.extract(_WITH_UNIT, 2).drop_nulls().first()
    if not isinstance(suffix, str) or not is_known_unit(unit := suffix.strip()):
        return text, ""
    parts = text.str.extract_groups(_WITH_UNIT).struct.unnest()
    has_unit = parts["2"].str.strip_chars().str.to_lowercase().eq_missing(unit.lower())
    return parts["1"].zip_with(has_unit, text).alias(text.name), unit


def uses_decimal_comma(source: LogSource, columns: list[pl.Series], separator: str) -> bool:
    """Decide once per table whether commas are decimal. Raise InputError if ambiguous."""
    ambiguous_cell = None
    for text in columns:
        if not (has_comma := text.str.contains(",", literal=True)).any():
            continue
        comma_cells = normalize_cells(text.filter(has_comma))
        decimals = comma_cells.filter(comma_cells.str.contains(_COMMA_DECIMAL))
        if not decimals.str.contains(_COMMA_GROUPED).all():
            return True
        ambiguous_cell = ambiguous_cell or decimals.first()
    if ambiguous_cell is None or any(
        normalize_cells(text).str.contains(_POINT_DECIMAL).any() for text in columns
    ):
        return False
    if separator == ";":
        return True
    raise source.make_error(
        f"the comma in '{ambiguous_cell!s}' may be a decimal comma or group thousands.",
        hint="Save the table with decimal points and no grouping.",
    )


def has_decimal_points(columns: list[pl.Series]) -> bool:
    """Return whether any cell has a point that cannot group thousands."""
    cells = (normalize_cells(text.filter(text.str.contains(".", literal=True))) for text in columns)
    return any(
        (text.str.contains(_POINT_DECIMAL) & ~text.str.contains(_POINT_GROUPED)).any()
        for text in cells
    )


def has_point_groups(columns: list[pl.Series], column_units: list[str]) -> bool:
    """Return whether points are thousands separators in a table without decimal commas.

    The evidence is a column that goes from 950 to 1.000, or an engine speed such as 1.250 rpm.
    """
    has_evidence = False
    for text, unit in zip(columns, column_units, strict=True):
        has_point = text.str.contains(".", literal=True)
        if not has_point.any():
            continue
        for cells in (text.filter(has_point).head(100), text.filter(has_point)):
            point_cells = normalize_cells(cells)
            if (
                point_cells.str.contains(_POINT_DECIMAL) & ~point_cells.str.contains(_POINT_GROUPED)
            ).any():
                return False
        if not point_cells.str.contains(_POINT_GROUPED).any():
            continue
        decimal_values = normalize_cells(text).cast(pl.Float64, strict=False).to_numpy()
        grouped_values = (
            normalize_cells(text)
            .str.replace_all(".", "", literal=True)
            .cast(pl.Float64, strict=False)
            .to_numpy()
        )
        is_change = np.diff(has_point.to_numpy())
        decimal_step, grouped_step = (
            np.nansum(np.abs(np.diff(values))[is_change])
            for values in (decimal_values, grouped_values)
        )
        has_evidence |= (
            grouped_step < decimal_step or point_cells.str.contains(r"^\d{1,3}(\.\d{3}){2,}$").any()
        )
        has_evidence |= unit == "rpm" and bool((decimal_values[has_point.to_numpy()] < 20).all())
    return bool(has_evidence)


def to_numbers(text: pl.Series, *, decimal_comma: bool) -> tuple[pl.Series, pl.Series]:
    """Return the parsed numbers, and the non-numeric cells (null elsewhere)."""
    if (
        decimal_comma
        and (
            point_cells := normalize_cells(text.filter(text.str.contains(".", literal=True)))
        ).len()
    ):
        is_grouped = point_cells.str.contains(_POINT_GROUPED)
        if is_grouped.any() and (is_grouped | ~point_cells.str.contains(_POINT_DECIMAL)).all():
            text = text.str.replace_all(".", "", literal=True)
    numbers = text.cast(pl.Float64, strict=False)
    if numbers.null_count() == text.null_count():
        return numbers, text.clear(len(text))
    text = normalize_cells(text)
    cell = pl.col("cell")
    if decimal_comma:
        has_separator = cell.str.contains(_COMMA_DECIMAL) | cell.str.contains(
            _SPACE_GROUPED_INTEGER
        )
        without_separators = cell.str.replace_all(r"[.'\s]", "").str.replace(",", ".", literal=True)
    else:
        has_separator = cell.str.contains(_COMMA_GROUPED)
        has_separator |= cell.str.contains(_SPACE_GROUPED)
        without_separators = cell.str.replace_all(r"[,'\s]", "")
    canonical = pl.when(has_separator).then(without_separators).otherwise(cell.replace(_BOOLEANS))
    numbers = text.to_frame("cell").select(canonical.cast(pl.Float64, strict=False)).to_series()
    return numbers, text.set(numbers.is_not_null(), None)
