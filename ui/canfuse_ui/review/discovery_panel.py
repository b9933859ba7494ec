"""The panel that finds signals in undescribed frames, and shows each over its reference."""

from pathlib import Path
from typing import TYPE_CHECKING

import pyqtgraph as pg
from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QFileDialog, QScrollArea, QSizePolicy, QSpinBox, QSplitter, QWidget

from canfuse.progress import Progress
from canfuse.signals.display import get_display_name, get_display_unit
from canfuse.storage.home import find_unused_path
from canfuse_ui.common.jobs import run_job
from canfuse_ui.common.messages import join_messages
from canfuse_ui.common.plots import ClockAxis, create_plot
from canfuse_ui.common.settings import get_settings
from canfuse_ui.common.theme import get_series_colour, get_theme
from canfuse_ui.common.widgets import (
    TextTableWidget,
    create_button,
    create_column,
    create_hint,
    create_row,
    format_count,
    format_tooltip,
    wrap_in_widget,
)
from canfuse_ui.review.session import ReviewSession

if TYPE_CHECKING:
    from canfuse.discovery.report import DiscoveryReport

_INTRODUCTION = (
    "Finds speed, steering and more in frames that no DBC describes, by comparing them with the "
    "car's motion in the video, a GPS track or OBD-II speed."
)
_LISTED_DBC_COUNT = 3


class DiscoveryPanel(QWidget):
    field_selected = Signal(object, object)  # The MessageKey and SignalSpec of a found signal.

    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self.session = session
        self.report: DiscoveryReport | None = None
        self.library_directory: Path | None = None
        self.find_button = create_button("Find signals", self.find_signals, is_primary=True)
        self.apply_button = create_button(
            "Apply",
            self.apply_signals,
            "Add them to this drive, and recognise this car from now on",
        )
        self.save_button = create_button(
            "Save…", self._request_output_directory, "Write them as a DBC and a vehicle profile"
        )
        self.library_button = create_button(
            "DBC library…", self._request_library, "Rank a directory of DBCs, such as opendbc"
        )
        self.wheel_angle = QSpinBox(minimum=0, maximum=1080, singleStep=90, suffix="°")
        self.wheel_angle.setSpecialValueText("Wheel angle")
        self.wheel_angle.setToolTip(
            "If you held the steering wheel at a known angle, enter it and find the signals again, "
            "with the playhead on that moment. It fixes the scale of steering."
        )
        self.table = TextTableWidget("Signal", "Field", "r", "Scale")
        self.table.setSelectionMode(TextTableWidget.SelectionMode.SingleSelection)
        self.table.setMinimumHeight(70)
        self.table.itemSelectionChanged.connect(self._show_selection)
        self.status_label = create_hint(_INTRODUCTION)

        view = pg.GraphicsView(background=get_theme().surface)
        view.setMinimumHeight(90)
        self.plot = create_plot(view, axisItems={"bottom": ClockAxis("bottom")})
        self.plot.setMouseEnabled(y=False)
        self.plot.addLegend(offset=(4, 1), colCount=2, labelTextColor=get_theme().text)
        view.setCentralItem(self.plot)
        self._results = QSplitter(Qt.Orientation.Vertical)
        self._results.addWidget(self.table)
        self._results.addWidget(view)
        self._results.setSizes([200, 300])
        self._results.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self._results.setMinimumHeight(200)

        buttons = create_row(
            self.find_button,
            self.apply_button,
            self.save_button,
            self.library_button,
            self.wheel_angle,
        )
        buttons.addStretch()
        column = create_column(buttons, self.status_label, self._results)
        column.setStretchFactor(self._results, 100)
        column.addStretch(1)
        scroll_area = QScrollArea(widgetResizable=True)
        scroll_area.setFrameShape(QScrollArea.Shape.NoFrame)
        scroll_area.setWidget(wrap_in_widget(column))
        self.setLayout(layout := create_column(scroll_area))
        layout.setContentsMargins(0, 0, 0, 0)
        self._update_controls()

    def find_signals(self) -> None:
        drive, library_directory = self.session.drive, self.library_directory
        angle_deg = self.wheel_angle.value() or None
        time_s = self.session.clock.time_s if angle_deg else None

        def run_discovery(progress: Progress) -> DiscoveryReport:
            from canfuse.discovery.discover import discover_signals

            return discover_signals(
                drive,
                dbc_library=library_directory,
                wheel_angle_deg=angle_deg,
                wheel_angle_time_s=time_s,
                progress=progress,
            )

        job = run_job(self, "Finding signals", run_discovery, self._show_report)
        self.find_button.setEnabled(False)
        job.finished.connect(self._update_controls)

    def apply_signals(self) -> None:
        from canfuse.discovery.discover import apply_discovery

        if report := self.report:
            drive = self.session.drive
            self.session.update_drive(
                "Applying signals",
                lambda progress: apply_discovery(drive, report, progress),
                self._show_report,
            )

    def save_signals(self, parent_directory: Path) -> None:
        """Write the DBC and the profile to a new directory in `parent_directory`."""
        from canfuse.discovery.discover import write_discovered_profile

        if report := self.report:
            drive = self.session.drive
            directory = find_unused_path(parent_directory / f"{drive.name}-vehicle")
            run_job(
                self,
                "Saving signals",
                lambda _: write_discovered_profile(drive, report.signals, directory),
                lambda _: self.status_label.setText(f"Saved a DBC and a profile in {directory}."),
            )

    def _request_output_directory(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "Save the DBC and profile in"):
            self.save_signals(Path(directory))

    def _request_library(self) -> None:
        if directory := QFileDialog.getExistingDirectory(self, "Choose a directory of DBCs"):
            self.library_directory = Path(directory)
            self.find_signals()

    def _update_controls(self) -> None:
        has_signals = bool(self.report and self.report.signals)
        self.find_button.setEnabled(True)
        for widget in (self.apply_button, self.save_button, self._results):
            widget.setVisible(has_signals)
        self.wheel_angle.setVisible(bool(self.report and "steering_deg" in self.report.signals))

    def _show_report(self, report: DiscoveryReport) -> None:
        self.report = report
        self.table.clearSelection()
        self.table.set_rows(
            [
                (
                    get_display_name(name),
                    signal.format_field(),
                    f"{signal.correlation:.2f}",
                    signal.format_scale_source().removeprefix("scale "),
                )
                for name, signal in report.signals.items()
            ]
        )
        for row_index in range(len(report.signals)):
            cell = self.table.get_cell(row_index, 3)
            cell.setToolTip(format_tooltip(cell.text()))
        self.table.selectRow(0)
        lines = [*report.warnings, *report.advice]
        if report.applied:
            lines.insert(0, f"Added {format_count(len(report.applied), 'signal')} to the drive.")
        if report.sync_status:
            lines.insert(1, f"Sync: {report.sync_status}.")
        if rankings := report.library[:_LISTED_DBC_COUNT]:
            texts = (f"{item.file.name} ({item.coverage:.0%} of {item.bus})" for item in rankings)
            lines.append(f"Best DBCs: {', '.join(texts)}.")
        self.status_label.setText(join_messages(lines))
        self._update_controls()

    def _show_selection(self) -> None:
        self.plot.clear()
        if not (self.report and (rows := self.table.get_selected_rows())):
            return
        name, signal = list(self.report.signals.items())[rows[0]]
        curves = self.report.curves[name]
        symbol, scale = get_display_unit(signal.unit, get_settings().speed_unit)
        time_s = curves.time_s - self.session.drive.span_s[0]
        for title, values, colour in (
            ("Reference", curves.reference, get_theme().muted_text),
            (f"Field ({symbol})" if symbol else "Field", curves.values, get_series_colour(0)),
        ):
            self.plot.plot(time_s, scale * values, pen=colour, name=title, connect="finite")
        self.plot.setXRange(time_s[0], time_s[-1], padding=0)
        # The reference has spikes where the car is slow.
        self.plot.setYRange(scale * curves.values.min(), scale * curves.values.max(), padding=0.2)
        self.field_selected.emit(signal.key, signal.to_spec(name.upper()))
