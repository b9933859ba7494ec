"""The Objects panel: finding road users in the video, and listing their tracks."""

from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QCheckBox, QDoubleSpinBox, QLineEdit, QWidget

import canfuse
from canfuse.drive.objects import TRACKING_RATE_HZ, read_objects
from canfuse.jobs.runner import run_in_subprocess
from canfuse.scene.objects import format_range
from canfuse.signals.display import format_clock_time
from canfuse_ui.common.messages import join_messages
from canfuse_ui.common.settings import get_settings
from canfuse_ui.common.widgets import (
    TextTableWidget,
    create_button,
    create_column,
    create_form,
    create_hint,
    create_label,
    create_row,
    request_output_file,
)
from canfuse_ui.review.session import ReviewSession

if TYPE_CHECKING:
    from canfuse.perception.drives import PerceptionReport

_MAX_ROW_COUNT = 1000


class PerceptionPanel(QWidget):
    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self._session = session
        self._track_times_s: list[float] = []
        self.find_button = create_button(
            "Find road users", self._run_perception, icon="car-search-outline", is_primary=True
        )
        self.save_button = create_button("Save boxes…", self._save_boxes, "Write a CSV file")
        self.remove_button = create_button("Remove", self._remove_results)
        self.summary, self._warnings = create_label(wrap=True), create_label(wrap=True)
        self._warnings.setProperty("role", "warning")
        self.shows_boxes = QCheckBox("Show boxes")
        self.shows_boxes.setChecked(session.playback.shows_objects)
        self.blurs_objects = QCheckBox("Blur")
        self.blurs_objects.setChecked(session.playback.blurs_objects)
        self.blurs_objects.setToolTip("Blur the people and vehicles that were found")
        self.tracks = TextTableWidget("Time", "Object", "Nearest", "Signals")
        self.tracks.empty_text = "No tracks yet"
        self.tracks.setMinimumHeight(140)
        self.detector = QLineEdit(placeholderText="Default")
        self.detector.setToolTip("A detector's name on the model hub, or its directory")
        self.pose_model = QLineEdit(placeholderText="None: no hand signals")
        self.pose_model.setToolTip("A ViTPose model's name on the model hub, or its directory")
        self.detection_rate = QDoubleSpinBox(
            decimals=1, maximum=TRACKING_RATE_HZ, suffix=" per second"
        )
        self.detection_rate.setSpecialValueText("Automatic")
        self.left_hand_traffic = QCheckBox("Left-hand traffic")
        self.left_hand_traffic.setEnabled(False)

        layout = create_column(
            self.find_button,
            self.summary,
            self._warnings,
            create_row(self.shows_boxes, self.blurs_objects, None),
        )
        layout.addWidget(self.tracks, 1)
        layout.addLayout(create_row(self.save_button, self.remove_button))
        form = create_form(
            ("Detector", self.detector),
            ("Detections", self.detection_rate),
            ("Pose model", self.pose_model),
        )
        hint = create_hint("Distances and states are estimates. Do not drive by them.")
        layout.addLayout(create_column(form, self.left_hand_traffic, hint))
        self.setLayout(layout)

        self.shows_boxes.toggled.connect(self._update_overlay)
        self.blurs_objects.toggled.connect(self._update_overlay)
        self.pose_model.textChanged.connect(
            lambda text: self.left_hand_traffic.setEnabled(bool(text.strip()))
        )
        self.tracks.cellClicked.connect(
            lambda row_index, _: session.clock.seek(self._track_times_s[row_index])
        )
        session.reloaded.connect(self._load_results)
        self._load_results()

    def _run_perception(self, boxes: Path | None = None, *, overwrite: bool = True) -> None:
        def show_warnings(report: PerceptionReport) -> None:
            self._warnings.setText(join_messages(report.warnings, "\n\n"))
            self._warnings.setVisible(bool(report.warnings))

        directory, rate_hz = self._session.drive.directory, self.detection_rate.value() or None
        detector, pose_model = (f.text().strip() or None for f in (self.detector, self.pose_model))
        left_hand_traffic = bool(pose_model) and self.left_hand_traffic.isChecked()
        self._session.update_drive(
            "Finding road users",
            lambda progress: run_in_subprocess(
                canfuse.perceive_drive,
                directory,
                boxes=boxes,
                detector=detector,
                detection_rate_hz=rate_hz,
                pose_model=pose_model,
                left_hand_traffic=left_hand_traffic,
                overwrite=overwrite,
                progress=progress,
            ),
            show_warnings,
        )

    def _save_boxes(self) -> None:
        if output := request_output_file(self, f"{self._session.drive.name}-boxes", "CSV", ".csv"):
            self._load_results()  # The stored settings, so that the saved boxes are the shown ones.
            self._run_perception(output.path, overwrite=output.overwrite)

    def _remove_results(self) -> None:
        drive = self._session.drive
        self._session.update_drive(
            "Removing road users", lambda _: canfuse.remove_perception(drive)
        )

    def _update_overlay(self) -> None:
        playback = self._session.playback
        playback.shows_objects = self.shows_boxes.isChecked()
        playback.blurs_objects = self.blurs_objects.isChecked()
        self._session.overlay_changed.emit()

    def _load_results(self) -> None:
        objects = read_objects(self._session.drive)
        for control in (self.shows_boxes, self.blurs_objects, self.save_button, self.remove_button):
            control.setEnabled(objects is not None)
        if objects:
            options = objects.metadata.options
            self.detector.setText(options.detector or "")
            self.detection_rate.setValue(options.detection_rate_hz or 0)
            self.pose_model.setText(options.pose_model or "")
            self.left_hand_traffic.setChecked(options.left_hand_traffic)
        self._warnings.setText(
            "Distances need the field of view. Set it under Camera, and find road users again."
            if objects and objects.is_current
            else "The camera or the alignment has changed. Find road users again."
        )
        self._warnings.setVisible(objects is not None and not objects.has_positions)
        self.summary.setText(
            objects.format_summary()
            if objects
            else "Tracks vehicles, cyclists, pedestrians and traffic lights in the video. "
            "The first run downloads a detector."
        )
        tracks = objects.summarize_nearest_tracks(_MAX_ROW_COUNT) if objects else []
        self._track_times_s = [track.time_s for track in tracks]
        origin_s = self._session.playback.span_s[0]
        self.tracks.set_rows(
            [
                (
                    format_clock_time(track.time_s - origin_s),
                    track.category.replace("_", " ").capitalize(),
                    format_range(track.distance_m, get_settings().speed_unit),
                    ", ".join(track.states).replace("_", " "),
                )
                for track in tracks
            ]
        )
