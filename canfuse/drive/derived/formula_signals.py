"""Evaluation of a drive's formulas into cached derived signals.

Only a formula's text is stored. Its samples are computed again when an input changes.
"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
import numpy as np
import polars as pl

from canfuse.drive.inputs import DriveInputs
from canfuse.drive.manifest import Formula, Manifest
from canfuse.errors import InputError
from canfuse.hints import Message
from canfuse.signals.catalog import Catalog, SignalInfo, SignalPartition
from canfuse.signals.expressions import Expression, merge_sample_times_s, parse_expression
from canfuse.signals.series import Signal
from canfuse.storage.cache import compute_digest

if TYPE_CHECKING:
    from canfuse.drive.derived.store import SignalStore

_FORMULA_COLUMN = "="  # `SignalInfo.column` of a formula. No decoded signal can have it.
_INFO_FILE = "info.json"
_SAMPLES_FILE = "samples.parquet"


def add_formula_signals(store: SignalStore, inputs: DriveInputs) -> None:
    """Add each formula's signal to `store`, or a warning on why it cannot be computed."""
    for formula in inputs.manifest.formulas:
        try:
            add_formula_signal(store, inputs, formula)
        except InputError as error:
            store.catalog.warnings.append(Message(t"Formula {formula.name} is left out: {error}"))


def add_formula_signal(store: SignalStore, inputs: DriveInputs, formula: Formula) -> None:
    """Add the signal of `formula` to `store`, or raise InputError."""
    if formula.name in store.catalog.signals:
        raise InputError(f"The drive already has a signal '{formula.name}'.")
    expression = parse_expression(formula.expression)
    input_names = resolve_input_names(expression, store.catalog)
    cache_key = (formula, [(name, store.get_directory(name).name) for name in input_names])
    build = partial(_build_cache_entry, store, formula, expression, input_names)
    directory = inputs.cache.get_or_build(
        f"formula-{compute_digest(formula.name)}", cache_key, build
    )
    info = msgspec.json.decode((directory / _INFO_FILE).read_bytes(), type=SignalInfo)
    signals = store.catalog.signals | {formula.name: info}
    store.catalog = msgspec.structs.replace(store.catalog, signals=signals)
    store.derived_directories[formula.name] = directory


def resolve_input_names(expression: Expression, catalog: Catalog) -> list[str]:
    """Return the full name of each of `expression.signal_names`, or raise InputError."""
    if not expression.signal_names:
        raise InputError("A formula must read at least one signal, which gives its sample times.")
    return [catalog.resolve_name(name) for name in expression.signal_names]


def is_formula_signal(info: SignalInfo) -> bool:
    return info.column == _FORMULA_COLUMN


def list_formula_inputs(manifest: Manifest, catalog: Catalog) -> dict[str, list[str]]:
    """Return the direct inputs of each formula that `catalog` has, in evaluation order."""
    # A short name resolves among the signals that precede the formula, as in its evaluation.
    signals = {name: info for name, info in catalog.signals.items() if not is_formula_signal(info)}
    preceding_catalog = msgspec.structs.replace(catalog, signals=signals)
    input_names = {}
    for formula in manifest.formulas:
        if formula.name in catalog.signals and formula.name not in signals:
            expression = parse_expression(formula.expression)
            input_names[formula.name] = resolve_input_names(expression, preceding_catalog)
            signals[formula.name] = catalog.signals[formula.name]
    return input_names


def propagate_to_formulas[Value: str](
    manifest: Manifest, catalog: Catalog, values: Mapping[str, Value]
) -> dict[str, Value]:
    """Return `values` by signal name, with each formula inheriting its inputs' greatest."""
    result = dict(values)
    for name, input_names in list_formula_inputs(manifest, catalog).items():
        if inherited := [result[source] for source in input_names if source in result]:
            result[name] = max(inherited)
    return result


def _build_cache_entry(
    store: SignalStore,
    formula: Formula,
    expression: Expression,
    input_names: list[str],
    directory: Path,
) -> None:
    """Evaluate at the sample times of the fastest input, and drop the undefined samples."""
    signals = [store.load_signal(name) for name in input_names]
    fastest: Signal = max(signals, key=lambda signal: signal.rate_hz)
    time_s = merge_sample_times_s(fastest.time_s)
    values = expression.compute_values(
        dict(zip(expression.signal_names, signals, strict=True)), time_s
    )
    is_defined = np.isfinite(values)
    time_s, values = time_s[is_defined], values[is_defined]
    with (directory / _SAMPLES_FILE).open("wb") as file:
        pl.DataFrame({"time_s": time_s, _FORMULA_COLUMN: values}).write_parquet(file)
    has_samples = len(values) > 0
    span_s = (float(time_s[0]), float(time_s[-1])) if has_samples else (0.0, 0.0)
    info = SignalInfo(
        unit=formula.unit,
        kind="state" if expression.is_condition else "measurement",
        choices={},
        count=len(values),
        rate_hz=fastest.rate_hz,
        gap_s=fastest.gap_s,
        minimum=float(values.min()) if has_samples else None,
        maximum=float(values.max()) if has_samples else None,
        column=_FORMULA_COLUMN,
        partitions=[SignalPartition(_SAMPLES_FILE, *span_s)],
    )
    (directory / _INFO_FILE).write_bytes(msgspec.json.encode(info))
