"""The Camera panel: estimation from the video, and manual calibration against guide lines."""

import dataclasses
from functools import partial
from typing import NamedTuple, override

from PySide6.QtCore import QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QCheckBox, QSlider, QWidget

from canfuse.drawing.guides import LANE_WIDTH_M
from canfuse.drive.video.calibration import get_camera_sources
from canfuse.drive.video.camera_settings import set_camera
from canfuse.estimation.estimate import EstimateReport, estimate_drive, refresh_estimates
from canfuse.progress import Progress
from canfuse.signals.display import get_display_name
from canfuse.video.camera import FIELD_TITLES, format_camera_field
from canfuse_ui.common.messages import join_messages
from canfuse_ui.common.widgets import (
    call_with_error_dialog,
    create_button,
    create_column,
    create_hint,
    create_label,
    create_row,
)
from canfuse_ui.review.session import ReviewSession

_SAVE_DELAY_MS = 400
_SOURCE_TEXTS = {"default": "default", "estimated": "estimated", "manual": "set by hand"}


class _SliderSpec(NamedTuple):
    minimum: float
    maximum: float
    steps_per_unit: int
    tooltip: str


# By `Camera` field, in the order in which they are best adjusted.
_SLIDERS = {
    "horizon": _SliderSpec(0.1, 0.9, 1000, "Put the horizon line where a level road vanishes"),
    "yaw_deg": _SliderSpec(-15, 15, 10, "Point the lane's tip to where a straight road vanishes"),
    "height_m": _SliderSpec(0.3, 3, 100, "The camera's height above the road"),
    "field_of_view_deg": _SliderSpec(10, 160, 2, "The horizontal angle of the image"),
    "distortion": _SliderSpec(0, 0.5, 100, "Bend the guides as the lens bends straight lines"),
}


class CameraPanel(QWidget):
    def __init__(self, session: ReviewSession) -> None:
        super().__init__()
        self._session = session
        self._loaded_camera = session.playback.geometry.camera
        self.estimate_button = create_button(
            "Estimate",
            self._estimate_drive,
            "Calibrate the camera, and add missing speed, yaw rate and steering from the video",
            icon="auto-fix",
            is_primary=True,
        )
        self.reset_button = create_button(
            "Reset", self._reset_camera, "Discard the values set by hand", icon="restore"
        )
        self.summary = create_label(wrap=True)
        self._warnings = create_label(wrap=True, role="warning")
        self._warnings.hide()
        self.sliders = {name: QSlider(Qt.Orientation.Horizontal) for name in _SLIDERS}
        self.readouts = {name: create_label() for name in _SLIDERS}
        self.sources = {name: create_label(role="muted") for name in _SLIDERS}
        self.guides, self.mirrored = QCheckBox("Guide lines"), QCheckBox("Mirrored video")
        self.guides.setChecked(True)
        self.mirrored.setToolTip("The files are mirrored: flip each frame when it is read")
        self._save_timer = QTimer(self, singleShot=True, interval=_SAVE_DELAY_MS)

        layout = create_column(
            create_row(self.estimate_button, self.reset_button), self.summary, self._warnings
        )
        for name, slider in self.sliders.items():
            slider.setToolTip(_SLIDERS[name].tooltip)
            slider.setAccessibleName(FIELD_TITLES[name])
            slider.valueChanged.connect(partial(self._on_slider_moved, name))
            slider.sliderReleased.connect(self._save_timer.start)
            layout.addLayout(
                create_row(FIELD_TITLES[name], self.sources[name], None, self.readouts[name])
            )
            layout.addWidget(slider)
        for control in (*self.sliders.values(), self.guides, self.mirrored):
            control.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        hint = create_hint(
            f"On a straight, level road, the guides should run parallel to the lane. They are "
            f"{LANE_WIDTH_M:g} m apart."
        )
        layout.addLayout(create_column(self.guides, hint, self.mirrored))
        layout.addStretch()
        self.setLayout(layout)

        self._save_timer.timeout.connect(lambda: call_with_error_dialog(self, self._store_camera))
        self.guides.toggled.connect(self._update_guides)
        self.mirrored.clicked.connect(
            lambda: call_with_error_dialog(self, self._on_mirrored_clicked)
        )
        session.reloaded.connect(self._load_camera)
        self._load_camera()

    @override
    def showEvent(self, event: QShowEvent) -> None:
        self._update_guides()

    @override
    def hideEvent(self, event: QHideEvent) -> None:
        if not (event.spontaneous() or self._session.is_stopped):
            self._update_guides()

    def _update_guides(self) -> None:
        playback, is_shown = self._session.playback, self.isVisible() and self.guides.isChecked()
        if playback.geometry.shows_guides != is_shown:
            playback.geometry = dataclasses.replace(playback.geometry, shows_guides=is_shown)
            self._session.overlay_changed.emit()

    def _estimate_drive(self) -> None:
        def show_warnings(report: EstimateReport) -> None:
            self._warnings.setText(join_messages(report.warnings, "\n\n"))
            self._warnings.setVisible(bool(report.warnings))

        drive = self._session.drive
        self._session.update_drive(
            "Estimating", lambda progress: estimate_drive(drive, progress=progress), show_warnings
        )

    def _reset_camera(self) -> None:
        def reset_geometry(progress: Progress) -> None:
            refresh_estimates(set_camera(drive, None, **dict.fromkeys(_SLIDERS)), progress)

        drive = self._session.drive
        self._save_timer.stop()
        self._session.update_drive("Resetting the camera", reset_geometry)

    def _store_camera(self) -> None:
        """Store the pending edit, and repeat the estimates that depend on it."""
        if self._session.is_stopped or any(map(QSlider.isSliderDown, self.sliders.values())):
            return
        self._warnings.hide()
        self._session.update_drive("Estimating", partial(refresh_estimates, self._session.drive))

    def _on_slider_moved(self, name: str, position: int) -> None:
        steps_per_unit, value = _SLIDERS[name].steps_per_unit, getattr(self._loaded_camera, name)
        # The stored value may lie between two slider positions, and must survive a round trip.
        if position != round(value * steps_per_unit):
            value = position / steps_per_unit
        self._session.edit_camera(**{name: value})
        self.readouts[name].setText(format_camera_field(name, value))
        self.sources[name].setText(_SOURCE_TEXTS["manual"])
        self.reset_button.setEnabled(True)
        self._save_timer.start()

    def _on_mirrored_clicked(self) -> None:
        self._session.edit_camera(mirrored=self.mirrored.isChecked())
        self._store_camera()

    def _load_camera(self) -> None:
        drive = self._session.drive
        self._loaded_camera = camera = self._session.playback.geometry.camera
        sources = get_camera_sources(drive.manifest)
        for name, (minimum, maximum, steps_per_unit, _) in _SLIDERS.items():
            slider, value = self.sliders[name], getattr(camera, name)
            with QSignalBlocker(slider):
                bounds = min(minimum, value), max(maximum, value)
                slider.setRange(*(round(bound * steps_per_unit) for bound in bounds))
                slider.setValue(round(value * steps_per_unit))
            self.readouts[name].setText(format_camera_field(name, value))
            self.sources[name].setText(_SOURCE_TEXTS[sources[name]])
        self.mirrored.setChecked(camera.mirrored)
        self.reset_button.setEnabled("manual" in sources.values())
        stored_names = drive.manifest.calibration.signal_names
        names = [get_display_name(name) for name in drive.estimated_signals if name in stored_names]
        self.summary.setText(f"Estimated signals: {', '.join(names).lower()}.")
        self.summary.setVisible(bool(names))
        self._update_guides()
