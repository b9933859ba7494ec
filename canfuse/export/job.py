"""One export's arguments, with the warnings and withheld data that its writer reports."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import polars as pl

from canfuse.drive.drive import Drive
from canfuse.drive.video.clips import Timeline
from canfuse.errors import InputError
from canfuse.export import tables
from canfuse.export.labels import add_label_column, create_label_signals
from canfuse.export.video.options import VideoOptions
from canfuse.hints import Command, Message, Option
from canfuse.labels.store import Label, list_labels
from canfuse.privacy.frame_rule import Category
from canfuse.privacy.signals import classify_text
from canfuse.progress import Progress

if TYPE_CHECKING:
    from canfuse.ml.registry import AnyModel


CATEGORY_NOUNS: dict[Category, str] = {"location": "the location", "vin": "the VIN"}


@dataclass(frozen=True)
class ExportJob:
    drive: Drive
    signals: Sequence[str] | None
    rate: tables.ExportRate | None
    range_s: tuple[float, float]
    allowed: frozenset[Category]
    video: VideoOptions
    models: Sequence[AnyModel]
    progress: Progress
    warnings: list[str] = field(default_factory=list)
    withheld: dict[Category, list[str]] = field(default_factory=dict)

    def select_frames(self, timeline: Timeline | None = None) -> Timeline:
        """Return the video frames in the range, which may be none."""
        timeline = self.drive.timeline if timeline is None else timeline
        if unaligned_count := len(self.drive.clips) - len(timeline.clips):
            self.warnings.append(
                Message(
                    t"Left out {unaligned_count} clip(s) that {Command('sync')} has not aligned."
                )
            )
        return timeline.slice_time(*self.range_s)

    def require_frames(self, timeline: Timeline | None = None) -> Timeline:
        if not len(frames := self.select_frames(timeline)):
            hint = t"Run {Command('sync')}." if self.drive.clips else t"Import its clips."
            raise InputError(
                f"{self.drive.name} has no aligned video in that range.",
                hint="Widen it." if frames.clips else hint,
            )
        return frames

    def reject_options(self, format_name: str, **options: object) -> None:
        if provided := [name for name, value in options.items() if value]:
            subject = tables.join_options(provided, " and ")
            raise InputError(t"{subject} cannot be used for {format_name}.", "Leave that out.")

    def record_withheld(self, noun: str, categories: Mapping[str, Category]) -> None:
        """Report the items of `categories`, which `noun` describes, as withheld."""
        for category, content in CATEGORY_NOUNS.items():
            if names := [name for name, value in categories.items() if value == category]:
                self.withheld.setdefault(category, []).extend(names)
                self.warnings.append(
                    Message(
                        t"Left out {noun} that may hold {content}: {', '.join(names)}. "
                        t"Add {Option(category)} to keep them."
                    )
                )

    def select_labels(self) -> list[Label]:
        labels = list_labels(self.drive)
        private = {
            label.tag: category
            for label in labels
            if (category := classify_text(label.tag)) and category not in self.allowed
        }
        self.record_withheld("tags", private)
        return [label for label in labels if label.tag not in private]

    def generate_rows(
        self, selection: tables.ExportSelection, *, for_spreadsheet: bool
    ) -> Iterator[pl.DataFrame]:
        rows = tables.iter_tables(selection, self.progress)
        rows = tables.decode_state_names(rows, selection, for_spreadsheet=for_spreadsheet)
        if for_spreadsheet:
            rows = tables.add_estimate_columns(rows, selection)
        return add_label_column(rows, self.select_labels())

    def add_label_signals(self, selection: tables.ExportSelection) -> tables.ExportSelection:
        first_s, last_s = self.drive.span_s
        range_s = max(self.range_s[0], first_s), min(self.range_s[1], last_s)
        label_signals = create_label_signals(self.select_labels(), *range_s)
        return replace(selection, extra={**selection.extra, **label_signals})

    def select_signals(self, *, may_be_empty: bool = False) -> tables.ExportSelection:
        selection = tables.select_signals(
            self.drive,
            self.signals,
            self.rate,
            *self.range_s,
            allowed=self.allowed,
            may_be_empty=may_be_empty,
            progress=self.progress,
        )
        self.record_withheld("signals", selection.withheld)
        if not self.models:
            return selection
        from canfuse.export.predictions import predict_signals

        predictions = predict_signals(self.models, self.drive, self.range_s, self.progress)
        if replaced := [name for name in selection.names if name in predictions]:
            raise InputError(
                t"{self.drive.name} already has a signal {replaced[0]}, "
                t"which {Option('model')} also writes.",
                hint=t"Select the other signals with {Option('signals')}.",
            )
        return replace(selection, extra=predictions)
