"""`events.jsonl`: the append-only log of a recording's gaps, dropped frames and markers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import msgspec

EVENTS_FILE = "events.jsonl"

EventKind = Literal["start", "gap", "resume", "drop", "overflow", "note", "marker", "end"]


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    kind: EventKind
    time_s: float  # Log time.
    source: str = ""
    text: str = ""
    count: int = 0  # Of frames dropped, or of buffer overflows.


@dataclass(frozen=True)
class Gap:
    source: str
    start_s: float
    end_s: float | None  # None: the source did not resume.
    cause: str


def read_events(directory: Path) -> list[Event]:
    """Return the events, skipping truncated lines. An imported drive has none."""
    events = []
    with suppress(FileNotFoundError):
        for line in (directory / EVENTS_FILE).read_bytes().splitlines():
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                events.append(msgspec.json.decode(line, type=Event))
    return events


def find_gaps(events: Sequence[Event]) -> list[Gap]:
    """Pair `gap` and `resume` events. A gap is logged at its start, to survive a power loss."""
    gaps: list[Gap] = []
    open_gap_indices: dict[str, int] = {}
    for event in events:
        if event.kind == "gap":
            open_gap_indices[event.source] = len(gaps)
            gaps.append(Gap(event.source, event.time_s, None, event.text))
        elif event.kind == "resume" and event.source in open_gap_indices:
            index = open_gap_indices.pop(event.source)
            gaps[index] = replace(gaps[index], end_s=event.time_s)
    return gaps


def summarize_events(events: Sequence[Event]) -> Iterator[str]:
    if not events:
        return
    yield from (event.text for event in events if event.kind == "note")
    drop_counts: Counter[tuple[str, str]] = Counter()
    overflow_counts: Counter[str] = Counter()
    for event in events:
        if event.kind == "overflow":
            overflow_counts[event.source] += event.count
        else:
            drop_counts[event.source, event.text] += event.count
    for source, count in overflow_counts.items():
        yield f"{source} had {count:,} buffer overflow(s), each losing an unknown number of frames."
    for (source, cause), count in (+drop_counts).items():
        yield f"{source} lost {count:,} frame(s): {cause}."
    gaps = find_gaps(events)
    for source in dict.fromkeys(gap.source for gap in gaps):
        yield _describe_gaps([gap for gap in gaps if gap.source == source], events[0].time_s)
    if events[-1].kind != "end":
        yield "The recording is still running, or was cut off and may lack its last second."


def _describe_gaps(gaps: list[Gap], origin_s: float) -> str:
    def format_start(gap: Gap) -> str:
        return f"{max(gap.start_s - origin_s, 0):.1f} s"

    descriptions = []
    if lengths_s := [gap.end_s - gap.start_s for gap in gaps if gap.end_s is not None]:
        start = format_start(gaps[0])
        descriptions.append(f"{sum(lengths_s):.1f} s in {len(lengths_s):,} gap(s) from {start} on")
    if gaps[-1].end_s is None:
        descriptions.append(f"everything after {format_start(gaps[-1])}")
    return f"{gaps[0].cause} The drive lacks from this source: {', and '.join(descriptions)}."
