"""A dialog that edits a drive's vehicle, DBCs, units and signal mapping, with a preview."""

import tempfile
from pathlib import Path
from typing import override

import pyqtgraph as pg
from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDialog,
    QDialogButtonBox,
    QFileDialog,
    QLineEdit,
    QWidget,
)

from canfuse.drive.drive import Drive
from canfuse.drive.manifest import NO_VEHICLE
from canfuse.drive.video.cameras import AUTOMATIC_CAMERA, count_camera_clips
from canfuse.importing.preview import preview_import_settings
from canfuse.jobs.functions import ImportArguments
from canfuse.signals.catalog import SignalInfo
from canfuse.signals.display import format_quantity, get_display_name, get_display_unit
from canfuse.signals.standard import ESTIMATED, STANDARD_SIGNALS
from canfuse.vehicle.profile import list_builtin_profiles
from canfuse_ui.common.jobs import LatestJobRunner, shut_down_jobs
from canfuse_ui.common.messages import format_message
from canfuse_ui.common.plots import LINE_COLOUR, ClockAxis, create_plot
from canfuse_ui.common.settings import get_settings
from canfuse_ui.common.widgets import (
    TextTableWidget,
    create_button,
    create_column,
    create_label,
    create_row,
    join_first_messages,
)

_MAPPABLE_SIGNALS = [name for name in STANDARD_SIGNALS if name not in ESTIMATED]
_DEFAULT_SOURCE = "From the vehicle profile"
_MAX_WARNINGS = 4


class VehicleDialog(QDialog):
    """Stores nothing before OK: it previews a temporary drive that links to the drive's logs."""

    def __init__(self, parent: QWidget, drive: Drive) -> None:
        super().__init__(parent)
        self._drive = self.preview_drive = drive
        self._temporary_directory = tempfile.TemporaryDirectory(prefix="canfuse-")
        self._dbcs: list[str] = []
        self._removed_dbcs: list[str] = []
        self._units, self._mapping = dict(drive.manifest.units), dict(drive.manifest.mapping)
        self._preview_runner = LatestJobRunner(self)
        self._preview_runner.succeeded.connect(self._show_preview)
        self._preview_runner.failed.connect(self._on_failed)
        self._is_decoding = False  # The preview drive is being rewritten.

        self.vehicle, self.bus = QComboBox(), QComboBox()
        self.source = QComboBox(maxVisibleItems=25)
        self.vehicle.addItem(drive.catalog.vehicle.name or "Not detected", None)
        self.vehicle.addItem("Detect from the CAN frames", "auto")
        self.vehicle.addItem("No profile", NO_VEHICLE)
        for name in list_builtin_profiles():
            self.vehicle.addItem(name, name)
        self.bus.addItems(["the matching bus", *drive.catalog.buses])
        self.source.setMinimumWidth(260)
        self.unit = QLineEdit(placeholderText="unit")
        self.unit.setMaximumWidth(90)
        self.negate = QCheckBox("Negate")
        self.table = TextTableWidget(
            "Standard signal", "Minimum", "Maximum", "Hz", expanding_column=0
        )
        self.table.setSelectionMode(TextTableWidget.SelectionMode.SingleSelection)
        self.message_label, self.dbc_names = create_label(wrap=True), QComboBox()
        self.dbc_names.setPlaceholderText("No DBC added")
        self.dbc_names.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToContents)
        self.remove_dbc_button = create_button("Remove this DBC", self._remove_dbc)
        self.encoding = QLineEdit(drive.manifest.encoding or "", placeholderText="UTF-8")
        self.encoding.setMaximumWidth(110)
        self.camera = QComboBox()
        for index, (name, count) in enumerate(
            count_camera_clips(drive.manifest, len(drive.clips)).items()
        ):
            self.camera.addItem(f"{name} ({count})", name if index else None)
        self.camera.setEnabled(self.camera.count() > 1)
        if drive.manifest.selected_cameras:
            self.camera.addItem("Select automatically", AUTOMATIC_CAMERA)
        view = pg.PlotWidget(plotItem=create_plot(self, axisItems={"bottom": ClockAxis("bottom")}))
        view.setBackground(self.palette().base().color())
        self.curve = view.plot(pen=LINE_COLOUR, autoDownsample=True, downsampleMethod="peak")
        button_types = QDialogButtonBox.StandardButton
        self.buttons = QDialogButtonBox(button_types.Ok | button_types.Cancel)
        preview_layout = create_row(self.table, view)
        preview_layout.setStretch(0, 5)
        preview_layout.setStretch(1, 5)
        self.setLayout(
            create_column(
                create_row(
                    "Vehicle",
                    self.vehicle,
                    create_button("Profile file…", self._request_profile),
                    None,
                    "Forward camera",
                    self.camera,
                    "Text encoding",
                    self.encoding,
                ),
                create_row(
                    create_button("Add a DBC…", self._request_dbc),
                    "for",
                    self.bus,
                    None,
                    self.dbc_names,
                    self.remove_dbc_button,
                ),
                preview_layout,
                create_row("Source signal", self.source, "Units", self.unit, self.negate, None),
                self.message_label,
                self.buttons,
            )
        )
        self.setWindowTitle(f"Vehicle and signals of {drive.name}")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.resize(1040, 620)
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)
        self.vehicle.activated.connect(self._start_preview)
        self.table.itemSelectionChanged.connect(self._show_selected_signal)
        self.source.activated.connect(self._on_source_changed)
        self.negate.clicked.connect(self._on_source_changed)
        self.unit.editingFinished.connect(self._on_unit_edited)
        self.encoding.editingFinished.connect(self._on_encoding_edited)
        self._show_preview(drive)

    def get_import_options(self) -> ImportArguments:
        """Return the changes as keyword arguments for `import_files`."""
        manifest, encoding = self._drive.manifest, self.encoding.text().strip()
        return {
            "vehicle": self.vehicle.currentData(),
            "dbcs": [*self._dbcs],
            "remove_dbcs": [*self._removed_dbcs],
            "units": _select_changes(manifest.units, self._units),
            "mapping": _select_changes(manifest.mapping, self._mapping),
            "encoding": None if encoding == (manifest.encoding or "") else encoding,
            "camera": self.camera.currentData(),
        }

    @override
    def done(self, result: int) -> None:
        shut_down_jobs(self)
        self._temporary_directory.cleanup()
        super().done(result)

    @property
    def _selected_signal(self) -> str:
        return _MAPPABLE_SIGNALS[next(iter(self.table.get_selected_rows()), 0)]

    def _request_profile(self) -> None:
        path, _ = QFileDialog.getOpenFileName(self, "Vehicle profile", "", "Profiles (*.toml)")
        if path:
            self.vehicle.addItem(Path(path).name, path)
            self.vehicle.setCurrentIndex(self.vehicle.count() - 1)
            self._start_preview()

    def _request_dbc(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "DBC file")[0]:
            self._dbcs.append(
                f"{self.bus.currentText()}={path}" if self.bus.currentIndex() else path
            )
            self._show_dbc_names()
            self._start_preview()

    def _remove_dbc(self) -> None:
        name = self.dbc_names.currentText()
        if specs := [spec for spec in self._dbcs if Path(spec).name == name]:
            self._dbcs.remove(specs[-1])
        else:
            self._removed_dbcs.append(name)
        self._show_dbc_names()
        self._start_preview()

    def _show_dbc_names(self) -> None:
        names = [Path(dbc.file).name for dbc in self._drive.manifest.dbcs]
        names = [name for name in names if name not in self._removed_dbcs]
        self.dbc_names.clear()
        self.dbc_names.addItems(
            [*dict.fromkeys([*names, *(Path(spec).name for spec in self._dbcs)])]
        )
        self.dbc_names.setCurrentIndex(0)
        for widget in (self.dbc_names, self.remove_dbc_button):
            widget.setEnabled(self.dbc_names.count() > 0)

    def _on_encoding_edited(self) -> None:
        if self.encoding.isModified():
            self.encoding.setModified(False)
            self._start_preview()

    def _on_source_changed(self) -> None:
        source = "-" * self.negate.isChecked() + self.source.currentText()
        if not self.source.currentIndex():
            # NAME=-NAME would negate a stored mapping, where this choice must replace it.
            stored_source = self._drive.manifest.mapping.get(
                self._selected_signal, self._selected_signal
            )
            is_unmapped = stored_source.removeprefix("-") == self._selected_signal
            source = f"-{self._selected_signal}" if self.negate.isChecked() and is_unmapped else ""
        self._mapping[self._selected_signal] = source
        self._start_preview()

    def _on_unit_edited(self) -> None:
        if self.unit.isModified() and self.source.currentIndex():
            self._units[self.source.currentText()] = self.unit.text()
            self._start_preview()

    def _start_preview(self) -> None:
        self.buttons.button(QDialogButtonBox.StandardButton.Ok).setEnabled(False)
        self.message_label.setText("Decoding…")
        self._is_decoding = True
        drive, options = self._drive, self.get_import_options()
        del options["camera"]  # The preview drive has no video.
        directory = Path(self._temporary_directory.name)
        self._preview_runner.request_job(
            lambda progress: preview_import_settings(drive, directory, progress, **options)
        )

    def _on_failed(self, message: str) -> None:
        self._is_decoding = False
        self.message_label.setText(format_message(message))

    def _show_preview(self, preview_drive: Drive) -> None:
        self._is_decoding = False
        self.preview_drive, signals = preview_drive, preview_drive.catalog.signals
        self.table.set_rows([_format_cells(name, signals.get(name)) for name in _MAPPABLE_SIGNALS])
        for row_index, name in enumerate(_MAPPABLE_SIGNALS):
            self.table.get_cell(row_index, 0).setToolTip(name)
        self.source.clear()
        self.source.addItems(
            [_DEFAULT_SOURCE, *(name for name in signals if name not in STANDARD_SIGNALS)]
        )
        self._show_dbc_names()
        self.message_label.setText(
            join_first_messages(preview_drive.catalog.warnings, _MAX_WARNINGS)
        )
        self.buttons.button(QDialogButtonBox.StandardButton.Ok).setEnabled(True)
        self.table.selectRow(next(iter(self.table.get_selected_rows()), 0))
        self._show_selected_signal()

    def _show_selected_signal(self) -> None:
        if self._is_decoding:
            return
        mapped_source = self._mapping.get(self._selected_signal, "")
        self.source.setCurrentIndex(max(self.source.findText(mapped_source.removeprefix("-")), 0))
        self.negate.setChecked(mapped_source.startswith("-"))
        info = self.preview_drive.catalog.signals.get(mapped_source.removeprefix("-"))
        self.unit.setText(info.unit if info else "")
        self.unit.setEnabled(self.source.currentIndex() > 0)
        self.negate.setEnabled(
            bool(mapped_source) or self._selected_signal in self.preview_drive.catalog.signals
        )
        signal = self.preview_drive.find_signal(self._selected_signal)
        if signal:
            scale = get_display_unit(signal.unit, get_settings().speed_unit).scale
            self.curve.setData(signal.time_s - self.preview_drive.span_s[0], signal.values * scale)
        else:
            self.curve.setData([], [])


def _format_cells(name: str, info: SignalInfo | None) -> tuple[str, ...]:
    if not info or info.minimum is None or info.maximum is None:
        return get_display_name(name), "", "", ""
    limits = (
        format_quantity(value, info.unit, get_settings().speed_unit)
        for value in (info.minimum, info.maximum)
    )
    return get_display_name(name), *limits, f"{info.rate_hz:.0f}"


def _select_changes(stored: dict[str, str], edited: dict[str, str]) -> dict[str, str]:
    return {name: value for name, value in edited.items() if value != stored.get(name, "")}
