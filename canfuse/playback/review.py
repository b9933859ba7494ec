"""The editing state of the drive under review, independent of any GUI toolkit."""

import dataclasses
from collections.abc import Collection, Sequence
from typing import Any

from canfuse.drive.drive import Drive
from canfuse.drive.manifest import Trim
from canfuse.drive.video.camera_settings import set_camera
from canfuse.errors import InputError
from canfuse.labels.editor import LabelEdit, edit_labels
from canfuse.labels.store import (
    Label,
    add_label,
    list_labels,
    replace_label_bounds,
    replace_label_text,
)
from canfuse.labels.suggestions import accept_labels
from canfuse.playback.clock import PlaybackClock
from canfuse.playback.history import ManifestEdit, ManifestEditRecorder
from canfuse.playback.renderer import Playback

type Edit = LabelEdit | ManifestEdit


class ReviewState:
    """The state that the player and its panels share. A view overrides the `_on_*` hooks."""

    def __init__(self, playback: Playback, clock: PlaybackClock) -> None:
        self.playback = playback
        self.clock = clock
        self.edit_recorder = ManifestEditRecorder(playback.drive.directory, self._on_edit)
        self.labels: list[Label] = []
        self.suggestions: list[Label] = []
        self.label_start_s: float | None = None  # The start of the label that is being marked.
        self._unsaved_camera_fields: dict[str, Any] = {}
        self.read_labels()

    @property
    def drive(self) -> Drive:
        return self.playback.drive

    def replace_playback(self, playback: Playback) -> None:
        """Show the reloaded drive at the same frame, with the same view options."""
        previous, self.playback = self.playback, playback
        playback.shows_saliency = previous.shows_saliency
        playback.shows_objects = previous.shows_objects
        playback.blurs_objects = previous.blurs_objects
        self._apply_unsaved_camera_fields()
        self.clock.set_playback(playback, playback.convert_time_s(previous, self.clock.time_s))
        self._on_reloaded()
        self.read_labels()

    def describe_trim(self) -> str:
        """Return what the drive's trim excludes, or "" without a trim."""
        trim, frames = self.drive.manifest.trim, self.drive.timeline
        if trim == Trim():
            return ""
        text = f"Trimmed to {trim.format_summary(self.clock.span_s[0])}."
        if (included_count := len(frames.slice_time(*self.drive.trim_range_s))) < len(frames):
            text += f" Training and evaluation use {included_count:,} of {len(frames):,} frames."
        return text

    def read_labels(self) -> None:
        self.labels = list_labels(self.drive, self.playback.frames)
        self._on_labels_changed()

    def mark_label_start(self) -> None:
        self.label_start_s = self.clock.time_s
        self._on_labels_changed()

    def mark_label_end(self, tag: str, note: str) -> None:
        """Store a label from `label_start_s` to the playback position."""
        if self.label_start_s is None or self.label_start_s == self.clock.time_s:
            raise InputError("Mark the label's start first (I), then seek to its end.")
        start_s, end_s = sorted((self.label_start_s, self.clock.time_s))
        label = add_label(self.drive, tag, start_s, end_s, note, frames=self.playback.frames)
        self.label_start_s = None
        self._commit_label_edit(LabelEdit(self.drive, "new label", (), [label]))

    def accept_suggestions(self, suggestions: Sequence[Label]) -> None:
        labels = accept_labels(self.drive, suggestions)
        self._commit_label_edit(LabelEdit(self.drive, "accepted suggestions", (), labels))

    def remove_labels(self, ids: Collection[int]) -> None:
        self._commit_label_edit(edit_labels(self.drive, "label removal", ids, lambda _: None))

    def set_label_text(self, ids: Collection[int], tag: str, note: str) -> None:
        self._commit_label_edit(
            edit_labels(
                self.drive, "label change", ids, lambda label: replace_label_text(label, tag, note)
            )
        )

    def move_label(self, label_id: int, start_s: float, end_s: float) -> None:
        """Store new bounds, in log time, for the label `label_id`."""
        frames = self.playback.frames
        self._commit_label_edit(
            edit_labels(
                self.drive,
                "label move",
                [label_id],
                lambda label: replace_label_bounds(label, start_s, end_s, frames),
            )
        )

    def edit_camera(self, **fields: Any) -> None:
        """Draw the overlay with these `Camera` fields. `save_camera` stores them."""
        self._unsaved_camera_fields |= fields
        self._apply_unsaved_camera_fields()
        self._on_overlay_changed()

    def save_camera(self) -> None:
        """Store only the edited fields, merged into the currently stored camera.

        A failed save is not retried, so a deleted drive raises only once.
        """
        fields, self._unsaved_camera_fields = self._unsaved_camera_fields, {}
        if fields:
            with self.edit_recorder.record_edit():
                set_camera(self.drive, **fields)

    def _commit_label_edit(self, edit: LabelEdit) -> None:
        if edit.removed or edit.added:
            self._on_edit(edit)
        self.read_labels()

    def _apply_unsaved_camera_fields(self) -> None:
        geometry = self.playback.geometry
        camera = dataclasses.replace(geometry.camera, **self._unsaved_camera_fields)
        self.playback.geometry = dataclasses.replace(geometry, camera=camera)

    def _on_edit(self, edit: Edit) -> None:
        """Called, on any thread, after the reversible `edit` has been stored."""

    def _on_reloaded(self) -> None:
        """Called after `playback` has been replaced."""

    def _on_labels_changed(self) -> None:
        """Called after `labels` or `label_start_s` has changed."""

    def _on_overlay_changed(self) -> None:
        """Called when the displayed frame must be drawn again."""
