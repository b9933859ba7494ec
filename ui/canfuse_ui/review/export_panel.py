"""Exporting a range, previewing its resampling and, as a separate action, trimming the drive."""

from functools import partial
from typing import TYPE_CHECKING, Any

from PySide6.QtWidgets import QCheckBox, QComboBox, QFormLayout, QWidget

import canfuse
from canfuse.drive.trim import trim_drive
from canfuse.jobs.runner import run_in_subprocess
from canfuse.progress import Progress
from canfuse.signals.display import format_clock_time
from canfuse_ui.common.jobs import LatestJobRunner, run_job
from canfuse_ui.common.messages import join_messages
from canfuse_ui.common.view_options import OptionButton, build_video_arguments
from canfuse_ui.common.widgets import (
    create_button,
    create_column,
    create_heading,
    create_hint,
    create_label,
    create_row,
    request_output_file,
)
from canfuse_ui.plots.model import PlotModel
from canfuse_ui.review.session import ReviewSession

if TYPE_CHECKING:
    from canfuse.export.formats import ExportResult
    from canfuse.export.video.options import VideoArguments

_RATES: dict[str, Any] = {
    **{f"{rate_hz} Hz": rate_hz for rate_hz in (1, 2, 5, 10, 20, 50, 100)},
    "One row per video frame": "video",
    "Raw samples": "raw",
}
_TABLE_OPTIONS, _OVERLAY_OPTIONS = (
    ("signals", "rate", "model"),
    ("model", "overlay", "sound", "blur"),
)
# The suffix of each format, and the options that it takes. Every format with frames receives
# `blur`, so that one that cannot blur them refuses.
_FORMATS: dict[str, tuple[str, tuple[str, ...]]] = {
    "CSV table": (".csv", _TABLE_OPTIONS),
    "Parquet table": (".parquet", _TABLE_OPTIONS),
    "MF4": (".mf4", _TABLE_OPTIONS),
    "MCAP with video": (".mcap", (*_TABLE_OPTIONS, "blur")),
    "Video with the overlay": (".mp4", _OVERLAY_OPTIONS),
    "Original video": (".mp4", ("sound", "blur")),
    "Image sequence with a CSV": ("", (*_TABLE_OPTIONS, "blur")),
    "GPS track, GPX": (".gpx", ("rate",)),
    "Raw frames, candump": (".log", ()),
    "Raw frames, ASC": (".asc", ()),
    "Raw frames, BLF": (".blf", ()),
}

_MAX_PREVIEW_S = 120


class ExportPanel(QWidget):
    def __init__(self, session: ReviewSession, plots: PlotModel) -> None:
        super().__init__()
        self._session, self._plots = session, plots
        self._preview_runner = LatestJobRunner(self)
        self.range_label, self.trim_label = create_label(wrap=True), create_label(wrap=True)
        self.rate, self.format, self.signal_scope = QComboBox(), QComboBox(), QComboBox()
        self.rate.addItems(list(_RATES))
        self.rate.setCurrentText("10 Hz")
        self.format.addItems(list(_FORMATS))
        self.signal_scope.addItems(["All within the trim", "Plotted signals"])
        self.preview = QCheckBox("Preview the resampling")
        self.location = QCheckBox("Include the location")
        self.vin = QCheckBox("Include the VIN")
        self.sound = QCheckBox("Keep the sound")
        self.gauges_button = OptionButton("speedometer", "Gauges", shows_title=True)
        self.gauges_button.options.add_gauges()
        self.overlay_hint = create_hint("The video shows the gauges and cameras of the player.")
        self.result = create_label(wrap=True)
        self.export_button = create_button(
            "Export…", self._export_range, icon="export-variant", is_primary=True
        )
        self._form = form = QFormLayout()
        for title, box in (
            ("Format", self.format),
            ("Signals", self.signal_scope),
            ("Rate", self.rate),
        ):
            box.setSizeAdjustPolicy(
                QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
            )
            form.addRow(title, box)
        clock = session.clock
        self.start_button = create_button(
            "Start here", lambda: clock.select_range(start_s=clock.time_s)
        )
        self.end_button = create_button("End here", lambda: clock.select_range(end_s=clock.time_s))
        self.reset_button = create_button(
            "Reset", clock.clear_selection, "Select the whole trimmed range"
        )
        self.trim_button = create_button("Trim to the range", self._trim_to_range)
        self.trim_signals_button = create_button("Keep plotted signals", self._trim_signals)
        self.remove_trim_button = create_button("Remove the trim", self._remove_trim)
        self.setLayout(
            create_column(
                self.range_label,
                create_row(self.start_button, self.end_button, self.reset_button),
                form,
                self.preview,
                self.overlay_hint,
                create_row(self.sound, None, self.gauges_button),
                create_row(self.location, self.vin),
                self.export_button,
                self.result,
                None,
                create_heading("Trim"),
                self.trim_label,
                create_row(self.trim_button, self.trim_signals_button),
                self.remove_trim_button,
            )
        )
        clock.range_changed.connect(self.activate_panel)
        self.preview.toggled.connect(self._update_preview)
        self.rate.currentIndexChanged.connect(self._update_preview)
        self.format.currentTextChanged.connect(self._on_format_changed)
        self._preview_runner.succeeded.connect(plots.set_preview)
        self._preview_runner.failed.connect(plots.failed)
        plots.groups_changed.connect(self.activate_panel)
        session.reloaded.connect(self.activate_panel)
        self._on_format_changed(self.format.currentText())

    def activate_panel(self) -> None:
        clock, trim_text = self._session.clock, self._session.describe_trim()
        start, end = (format_clock_time(time_s - clock.span_s[0], 1) for time_s in clock.range_s)
        self.range_label.setText(f"From {start} to {end}. The timeline's handles move this range.")
        self.trim_label.setText(
            trim_text or "None. A trim is stored, and limits training, evaluation and exports."
        )
        self.reset_button.setEnabled(clock.has_selection)
        self.trim_button.setEnabled(clock.has_selection)
        self.trim_signals_button.setEnabled(bool(self._plots.groups))
        self.remove_trim_button.setEnabled(bool(trim_text))

    def _on_format_changed(self, format_name: str) -> None:
        options = _FORMATS[format_name][1]
        self._form.setRowVisible(self.signal_scope, "signals" in options)
        self._form.setRowVisible(self.rate, "rate" in options)
        self.preview.setVisible("rate" in options)
        self.sound.setVisible("sound" in options)
        self.gauges_button.setVisible("overlay" in options)
        self.overlay_hint.setVisible("overlay" in options)

    def _trim_signals(self) -> None:
        drive, names = self._session.drive, self._plots.plotted_names
        self._session.update_drive("Trimming", lambda _: trim_drive(drive, signals=names))

    def _remove_trim(self) -> None:
        drive = self._session.drive
        self._session.update_drive("Removing the trim", lambda _: trim_drive(drive, reset=True))

    def _get_range_s(self) -> list[float | None]:
        """Return the start and end of the selection, each None where it equals the trim's."""
        bounds_s = zip(
            self._session.clock.range_s, self._session.playback.trim_range_s, strict=True
        )
        return [None if selected_s == trim_s else selected_s for selected_s, trim_s in bounds_s]

    def _trim_to_range(self) -> None:
        drive, (start_s, end_s) = self._session.drive, self._get_range_s()
        self._session.update_drive(
            "Trimming", lambda _: trim_drive(drive, start_s=start_s, end_s=end_s)
        )
        self._session.clock.clear_selection()

    def _update_preview(self) -> None:
        drive, names = self._session.drive, self._plots.plotted_names
        rate = _RATES[self.rate.currentText()]
        start_s, end_s = self._plots.window_s
        is_shown = self.preview.isChecked() and bool(names)

        def compute_preview(progress: Progress) -> dict[str, Any]:
            from canfuse.export.tables import compute_export_preview

            range_s = (start_s, min(end_s, start_s + _MAX_PREVIEW_S))
            return compute_export_preview(drive, names, rate, range_s, progress) if is_shown else {}

        self._preview_runner.request_job(compute_preview)

    def _export_range(self) -> None:
        drive, format_name = self._session.drive, self.format.currentText()
        suffix, supported_options = _FORMATS[format_name]
        if not (output_file := request_output_file(self, drive.name, format_name, suffix)):
            return
        models = [model.directory for model in self._session.playback.models]
        signals = self._plots.plotted_names if self.signal_scope.currentIndex() else None
        start_s, end_s = self._get_range_s()
        rate = _RATES[self.rate.currentText()]
        arguments, note = self._build_video_arguments(supported_options)
        vin = self.vin.isChecked()

        def run_export(progress: Progress) -> ExportResult:
            return run_in_subprocess(
                canfuse.export_drive,
                drive.directory,
                output_file.path,
                signals=signals if "signals" in supported_options else None,
                rate=rate if "rate" in supported_options else None,
                model=models if models and "model" in supported_options else None,
                overlay="overlay" in supported_options,
                start_s=start_s,
                end_s=end_s,
                vin=vin,
                overwrite=output_file.overwrite,
                progress=progress,
                **arguments,
            )

        run_job(self, "Exporting", run_export, partial(self._show_result, note))

    def _build_video_arguments(self, options: tuple[str, ...]) -> tuple[VideoArguments, str]:
        playback, location = self._session.playback, self.location.isChecked()
        arguments: VideoArguments = {"location": location}
        note = ""
        if "overlay" in options:
            arguments, note = build_video_arguments(playback.style, location=location)
            arguments["boxes"] = playback.shows_objects
        arguments["sound"] = "sound" in options and self.sound.isChecked()
        arguments["blur"] = "blur" in options and playback.blurs_objects and bool(playback.objects)
        return arguments, note

    def _show_result(self, note: str, result: ExportResult) -> None:
        messages = [f"Wrote {result.file}.", note, result.trim, *result.warnings]
        self.result.setText(join_messages(messages, " "))
