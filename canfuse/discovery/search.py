"""The search for signals, with each reference of a drive in order of cost."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from canfuse.discovery.candidates import Candidates
from canfuse.discovery.matching.pipeline import SPEED, match_signals
from canfuse.discovery.matching.selection import Match
from canfuse.discovery.matching.turning import STEERING
from canfuse.discovery.matching.video import VideoSeries, merge_series, search_offsets
from canfuse.discovery.references import build_logged_references
from canfuse.progress import Progress
from canfuse.signals.series import Signal

# Returns the motion of the aligned clips on log time, and of the others on video time.
type VideoLoader = Callable[[], tuple[list[VideoSeries], list[VideoSeries]]]

_MIN_CELL_COUNT = 100
# A search over offsets and fields finds chance matches more easily than a comparison on one clock.
# Half of this suffices if the offset's own score is significant.
_MIN_SEARCHED_EVIDENCE = 60.0


def search_signals(
    candidates: Candidates,
    signals: Mapping[str, Signal],
    speed_source: str,
    load_video: VideoLoader | None,
    progress: Progress,
) -> dict[str, Match]:
    """Match `candidates` to the logged `signals`, and to the video if those do not suffice."""
    if not candidates.fields or candidates.is_logged.sum() < _MIN_CELL_COUNT:
        return {}
    references = build_logged_references(candidates, signals, speed_source)
    progress.start_stage("Matching fields", 1)
    matches = match_signals(candidates, references)
    if not load_video or matches.keys() >= {SPEED, STEERING}:
        return matches
    aligned, unaligned = load_video()
    hypotheses = search_offsets(candidates, unaligned, progress)
    if aligned and len(hypotheses) != 1:
        hypotheses = [[]]
    progress.start_stage("Matching fields", len(hypotheses))
    results = []
    for segments in hypotheses:
        video = merge_series([*segments, *aligned], candidates)
        results.append(match_signals(candidates, replace(references, video=video)))
        progress.add_progress()
    best = max(results, key=_sum_video_evidence, default={})
    min_evidence = _MIN_SEARCHED_EVIDENCE / (2 if len(hypotheses) == 1 else 1)
    is_significant = bool(aligned) or _sum_video_evidence(best) > min_evidence
    return matches | best if is_significant else matches


def _sum_video_evidence(matches: Mapping[str, Match]) -> float:
    """Return the evidence of the video alone, without the agreement of fields with one another."""
    evidence_by_name = {name: match.video_evidence for name, match in matches.items()}
    speed_evidence = evidence_by_name.pop(SPEED, 0)
    return speed_evidence + max(evidence_by_name.values(), default=0)
