"""The Sync panel: each clip's alignment, and its manual correction."""

from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDoubleSpinBox, QWidget

from canfuse.drive.video.clips import Clip
from canfuse.drive.video.clock_mapping import ClockMapping
from canfuse.drive.video.orientation import describe_turn_conflict
from canfuse.errors import InputError
from canfuse.hints import Message
from canfuse.jobs.import_job import sync_and_estimate
from canfuse.progress import Progress
from canfuse.signals.display import format_clock_time
from canfuse.sync.align import nudge_clips, pin_clip
from canfuse.sync.report import SyncReport
from canfuse_ui.common.jobs import run_job
from canfuse_ui.common.messages import join_messages
from canfuse_ui.common.widgets import (
    TextTableWidget,
    call_with_error_dialog,
    create_button,
    create_column,
    create_heading,
    create_hint,
    create_label,
    create_row,
    make_shrinkable,
    wrap_in_widget,
)
from canfuse_ui.review.session import ReviewSession
from canfuse_ui.review.sync_plot import SyncPlot

if TYPE_CHECKING:
    from canfuse.sync.curves import SyncCurves


def _format_status(mapping: ClockMapping | None) -> str:
    if mapping is None:
        return "not aligned"
    if mapping.uncertainty_s:
        return f"± {1000 * mapping.uncertainty_s:.0f} ms"
    return "manual" if mapping.method == "manual" else "aligned"


class SyncPanel(QWidget):
    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self._session = session
        self._report: SyncReport | None = None
        self._warnings: list[str] = []
        self.plot = SyncPlot(session.clock)
        self.clips = TextTableWidget("Clip", "Sync", expanding_column=0)
        self.status = create_label(wrap=True)
        self.candidates = TextTableWidget("Candidate start", "Log-likelihood ratio")
        self.use_button = create_button("Use this candidate", self._apply_candidate)
        self._candidate_widget = wrap_in_widget(create_column(self.candidates, self.use_button))
        self.pin_s = QDoubleSpinBox(decimals=3, minimum=-1e6, maximum=1e7, suffix=" s")
        self.sync_button = create_button(
            "Sync automatically",
            lambda: self._run_sync(forget_manual=True),
            "All clips, including manually aligned ones. Undo restores those.",
            is_primary=True,
        )
        self.sync_rest_button = create_button(
            "Sync the rest",
            lambda: self._run_sync(forget_manual=False),
            "Keeps manually aligned clips",
        )
        self.nudge_buttons = [
            create_button(f"{offset_ms:+} ms", partial(self._nudge_clip, offset_ms / 1000))
            for offset_ms in (-100, -10, 10, 100)
        ]
        for button in self.nudge_buttons:
            button.setMinimumWidth(40)
        self.pin_button = create_button(
            "Pin", self._pin_frame, "Seconds from the start of the drive"
        )
        self.setLayout(
            create_column(
                create_row(self.sync_button, self.sync_rest_button),
                self.clips,
                self.status,
                self._candidate_widget,
                create_heading("Nudge"),
                create_hint("Or hold Shift and drag the video's curve in the plot."),
                create_row(*self.nudge_buttons),
                create_heading("Time of this frame"),
                create_row(self.pin_s, self.pin_button),
            )
        )
        for table in (self.clips, self.candidates):
            table.setFocusPolicy(Qt.FocusPolicy.NoFocus)
            make_shrinkable(table)
            table.setSelectionMode(TextTableWidget.SelectionMode.SingleSelection)
        self.clips.cellClicked.connect(self._on_clip_clicked)
        self.candidates.cellClicked.connect(self._load_curves)
        self.plot.dropped.connect(
            lambda offset_s: call_with_error_dialog(self, partial(self._nudge_clip, offset_s))
        )
        session.reloaded.connect(self._update_view)
        self.setEnabled(bool(session.drive.clips))

    def activate_panel(self) -> None:
        if not self.clips.get_selected_rows() and (frame := self._locate_displayed_frame()):
            self._fill_clips()
            self.clips.selectRow(self._session.drive.clips.index(frame[0]))
        self._update_view()

    def show_report(self, report: SyncReport) -> None:
        conflict = describe_turn_conflict(self._session.drive)
        self._report, self._warnings = (
            report,
            [warning for warning in report.warnings if warning != conflict],
        )
        self._fill_clips()
        undecided_indices = [
            index for index, clip in enumerate(report.clips) if clip.status != "aligned"
        ]
        self.clips.selectRow(next(iter(undecided_indices), self._clip_index))
        self._update_view()

    @property
    def _clip_index(self) -> int:
        return next(iter(self.clips.get_selected_rows()), 0)

    @property
    def _clip(self) -> Clip:
        return self._session.drive.clips[self._clip_index]

    def _list_candidate_starts_s(self) -> list[float]:
        if self._clip.entry.sync or not self._report:
            return []
        return [candidate.start_s for candidate in self._report.clips[self._clip_index].candidates]

    def _get_candidate_start_s(self) -> float | None:
        starts_s = self._list_candidate_starts_s()
        return starts_s[next(iter(self.candidates.get_selected_rows()), 0)] if starts_s else None

    def _locate_displayed_frame(self) -> tuple[Clip, float] | None:
        frame_index = self._session.clock.frame_index
        return None if frame_index is None else self._session.playback.locate_frame(frame_index)

    def _run_sync(self, *, forget_manual: bool) -> None:
        directory = self._session.drive.directory
        self._session.update_drive(
            "Syncing",
            lambda progress: sync_and_estimate(directory, progress, forget_manual=forget_manual),
            self.show_report,
        )

    def _get_plotted_mapping(self) -> ClockMapping:
        """Return the clip's mapping, or else one from the selected candidate or the log's start."""
        start_s = self._get_candidate_start_s()
        return self._clip.entry.sync or ClockMapping(
            start_s=self._session.drive.span_s[0] if start_s is None else start_s
        )

    def _nudge_clip(self, offset_s: float) -> None:
        drive, clip = self._session.drive, self._clip
        if clip.entry.sync:
            self._session.edit_geometry(
                "Moving the clip", lambda: nudge_clips(drive, offset_s, clip=clip.entry.file)
            )
        else:
            self._pin_clip(self._get_plotted_mapping().start_s + offset_s)

    def _pin_clip(
        self, log_time_s: float, clip: Clip | None = None, video_time_s: float = 0
    ) -> None:
        drive, file = self._session.drive, (clip or self._clip).entry.file
        self._session.edit_geometry(
            "Pinning the clip",
            lambda: pin_clip(drive, log_time_s, clip=file, video_time_s=video_time_s),
        )

    def _apply_candidate(self) -> None:
        if (start_s := self._get_candidate_start_s()) is not None:
            self._pin_clip(start_s)

    def _pin_frame(self) -> None:
        frame, log_time_s = (
            self._locate_displayed_frame(),
            self._session.clock.span_s[0] + self.pin_s.value(),
        )
        if self._session.playback.is_aligned and not self._clip.entry.sync:
            frame = (self._clip, 0.0)  # It is not on the timeline yet, so its start is pinned.
        if not frame:
            raise InputError("No frame is displayed. Seek to the frame to pin.")
        self._pin_clip(log_time_s, *frame)

    def _on_clip_clicked(self) -> None:
        if mapping := self._clip.entry.sync:
            self._session.clock.seek(mapping.start_s)
        self._update_view()

    def _fill_clips(self) -> None:
        clips = self._session.drive.clips
        self.clips.set_rows([(clip.name, _format_status(clip.entry.sync)) for clip in clips])

    def _update_view(self) -> None:
        if not self._session.drive.clips:
            return
        self._fill_clips()
        self.clips.selectRow(self._clip_index)
        result = self._report.clips[self._clip_index] if self._report else None
        mapping, origin_s = self._clip.entry.sync, self._session.clock.span_s[0]
        is_undecided = result and result.status != "aligned"
        summary = result.summary if result and is_undecided else "not aligned yet"
        # The report's turn conflict is outdated once the camera or a sign has been changed.
        warnings = [*self._warnings, describe_turn_conflict(self._session.drive)]
        if mapping:
            summary = replace(mapping, start_s=mapping.start_s - origin_s).format_summary()
        status = Message(t"{self._clip.name} is {summary}.")
        self.status.setText(join_messages([status, *warnings], " "))
        candidates = result.candidates if result and not mapping else ()
        self.candidates.set_rows(
            [
                (format_clock_time(candidate.start_s - origin_s, 1), f"{candidate.evidence:.0f}")
                for candidate in candidates
            ]
        )
        self.candidates.selectRow(0)
        self._candidate_widget.setVisible(bool(self._list_candidate_starts_s()))
        self.pin_s.setValue(self._session.clock.time_s - origin_s)
        if self.isVisible():
            self._load_curves()

    def _load_curves(self) -> None:
        drive, clip, mapping = self._session.drive, self._clip, self._get_plotted_mapping()

        def measure_curves(progress: Progress) -> SyncCurves:
            from canfuse.sync.curves import measure_sync_curves

            return measure_sync_curves(drive, clip, mapping, progress)

        run_job(
            self,
            "Estimating ego-motion",
            measure_curves,
            self.plot.show_curves,
            replaces_earlier=True,
        )
