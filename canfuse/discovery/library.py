"""Ranking a directory of DBCs by their fit to a log and to the signals found in it."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from canfuse.bus.dbc import Dbc, FrameLengthHistograms, load_dbc
from canfuse.bus.decode import decode_message
from canfuse.bus.specs import SignalSpec
from canfuse.bus.transport import is_diagnostic
from canfuse.discovery.candidates import Candidates
from canfuse.discovery.matching.regression import compute_correlation
from canfuse.discovery.matching.selection import Match
from canfuse.discovery.report import DbcRanking
from canfuse.errors import InputError
from canfuse.hints import Option
from canfuse.progress import Progress
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.units import get_conversion_factor

_RANKING_COUNT = 10
_SAMPLE_FRAME_COUNT = 3000
_MIN_CORRELATION = 0.99
_MIN_TRUSTED_COVERAGE = 0.25
_MAX_SCALE_SIGMAS = 3.0


def list_library_files(directory: Path) -> list[Path]:
    paths = sorted(directory.rglob("*.dbc", case_sensitive=False))
    if not paths:
        cause = "holds no .dbc file" if directory.is_dir() else "is not a directory"
        raise InputError(
            f"{directory} {cause}.", t"Give {Option('dbc-library')} a directory such as opendbc."
        )
    return paths


def rank_library(
    paths: list[Path],
    histograms: FrameLengthHistograms,
    candidates: Candidates,
    matches: Mapping[str, Match],
    warnings: list[str],
    progress: Progress,
) -> tuple[list[DbcRanking], dict[str, Match]]:
    """Return the best DBCs, and `matches` with the exact scales that the best one confirms."""
    histograms = {
        key: lengths for key, lengths in histograms.items() if not is_diagnostic(key.can_id)
    }
    id_counts = Counter(key.bus for key in histograms)
    progress.start_stage("Ranking DBCs", len(paths))
    results, unreadable_names = [], []
    for path in paths:
        progress.add_progress()
        try:
            dbc = load_dbc(path)
        except InputError, OSError:
            unreadable_names.append(path.name)
            continue
        if not (match_counts := Counter(key.bus for key in dbc.match_messages(histograms))):
            continue
        ((bus, match_count),) = match_counts.most_common(1)
        equivalents = {
            name: equivalent
            for name, match in matches.items()
            if (equivalent := _find_equivalent(dbc, candidates, name, match))
        }
        names = {name: source for name, (source, _) in equivalents.items()}
        ranking = DbcRanking(path, bus, round(match_count / id_counts[bus], 3), names)
        results.append((ranking, {name: gain for name, (_, gain) in equivalents.items()}))
    if unreadable_names:
        warnings.append(f"Skipped DBCs that cannot be read: {', '.join(unreadable_names)}.")
    # A bus and the signals found on it count equally.
    results.sort(key=lambda item: -item[0].coverage - len(item[0].signals) / max(len(matches), 1))
    matches = dict(matches)
    if results and results[0][0].coverage >= _MIN_TRUSTED_COVERAGE:
        for name, gain in results[0][1].items():
            match = matches[name]
            if gain and abs(math.log(gain / match.gain)) < _MAX_SCALE_SIGMAS * match.scale_sigma:
                matches[name] = replace(
                    match.with_gain(gain), source="dbc_library", scale_sigma=0, is_snapped=False
                )
    return [ranking for ranking, _ in results[:_RANKING_COUNT]], matches


def _find_equivalent(
    dbc: Dbc, candidates: Candidates, name: str, match: Match
) -> tuple[str, float | None] | None:
    """Return the signal of `dbc` that follows `match`, and the gain that its unit implies."""
    if not (message := dbc.find_message(match.field.key.can_id)):
        return None
    frames = candidates.messages[match.field.key]
    rows = np.unique(np.linspace(0, len(frames) - 1, _SAMPLE_FRAME_COUNT).astype(int))
    bits = set(match.field.bit_range.bits)
    best, best_correlation = None, _MIN_CORRELATION
    for group in decode_message(message, frames, rows).groups:
        raw = np.interp(group.time_s, candidates.time_s, match.raw)
        for signal_name, values in group.values.items():
            correlation = abs(compute_correlation(raw, values.astype(np.float64)))
            layout = message.get_signal_by_name(signal_name)
            shared_count = len(bits.intersection(SignalSpec.from_layout(layout).bits))
            if correlation <= best_correlation or shared_count < 0.75 * len(bits):
                continue
            # The two may disagree on constant low bits, and so by a power of two.
            steps = abs(np.polyfit(raw, values, 1)[0] / layout.scale)
            factor = get_conversion_factor(layout.unit or "", STANDARD_SIGNALS[name].unit)
            gain = factor and factor * layout.scale * 2.0 ** round(math.log2(steps))
            best_correlation = correlation
            best = f"{message.name}.{signal_name}", gain and math.copysign(gain, match.gain)
    return best
