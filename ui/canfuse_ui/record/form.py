"""The recording settings form, which persists between recordings."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace
from PySide6.QtCore import QSettings, Signal
from PySide6.QtWidgets import QCheckBox, QComboBox, QFileDialog, QLineEdit, QWidget

from canfuse.recording.devices import Device, DeviceList
from canfuse.recording.settings import RecordSettings
from canfuse.vehicle.profile import list_builtin_profiles
from canfuse_ui.common.widgets import create_form

_BITRATES = {f"{rate // 1000} kbit/s": rate for rate in (125_000, 250_000, 500_000, 1_000_000)}
_DATA_BITRATES = {f"{rate_mbps} Mbit/s": rate_mbps * 1_000_000 for rate_mbps in (1, 2, 4, 5, 8)}
_FILE_DIALOG_ITEM = "?"  # The entry that opens a file dialog.


class _OptionalComboBox(QComboBox):
    """A combo box whose first item means unset. With `file_filter`, a file can be added."""

    def __init__(
        self, unset_text: str, values: dict[str, int | str], file_filter: str = ""
    ) -> None:
        super().__init__()
        self._filter = file_filter
        for text, value in {unset_text: None, **values}.items():
            self.addItem(text, value)
        if file_filter:
            self.addItem("Select a file…", _FILE_DIALOG_ITEM)
        self.activated.connect(self._request_file)

    def select_value(self, value: str) -> None:
        """Select `value` by its string form, which is how QSettings stores it."""
        values = [str(self.itemData(index)) for index in range(self.count())]
        if value not in values and self._filter and Path(value).is_file():
            self.insertItem(len(values) - 1, Path(value).name, value)
            values[-1] = value
        self.setCurrentIndex(values.index(value) if value in values else 0)

    def _request_file(self) -> None:
        if self.currentData() == _FILE_DIALOG_ITEM:
            self.select_value(
                QFileDialog.getOpenFileName(self, "", str(Path.home()), self._filter)[0]
            )


class _SourceComboBox(QComboBox):
    """An editable combo box of detected devices, which also accepts a typed source."""

    def __init__(self) -> None:
        super().__init__(editable=True)
        self.currentIndexChanged.connect(self._show_text_start)

    def set_devices(self, devices: Sequence[Device], saved_source: str) -> None:
        typed_source = "" if self.get_listed_source() is not None else self.currentText()
        selected_value = self.get_listed_source() or saved_source
        self.clear()
        for device in devices:
            self.addItem(f"{device.source}  {device.description}".strip(), device.source)
        self.setCurrentIndex(max(self.findData(selected_value), 0))
        if typed_source:
            self.setCurrentText(typed_source)

    def _show_text_start(self) -> None:
        if line_edit := self.lineEdit():
            line_edit.setCursorPosition(0)

    def get_listed_source(self) -> str | None:
        return self.itemData(self.findText(self.currentText()))

    def get_source(self) -> str:
        listed_sources = self.get_listed_source()
        return self.currentText().strip() if listed_sources is None else listed_sources


class _BusFields:
    def __init__(self) -> None:
        self.adapter = _SourceComboBox()
        self.bitrate = _OptionalComboBox("Default", {**_BITRATES})
        self.bitrate.setToolTip(
            "The default is that of the SocketCAN interface or the vehicle, or else 500 kbit/s"
        )
        self.data_bitrate = _OptionalComboBox("Off", {**_DATA_BITRATES})
        self.dbc = _OptionalComboBox(
            "No DBC", {}, "DBCs (*.dbc *.kcd *.sym *.arxml);;All files (*)"
        )

    def get_form_rows(self, title: str) -> list[tuple[str, QWidget]]:
        return [
            (title, self.adapter),
            ("Bit rate", self.bitrate),
            ("CAN FD", self.data_bitrate),
            ("DBC", self.dbc),
        ]


class RecordForm(QWidget):
    sources_changed = Signal()

    def __init__(self, settings: QSettings) -> None:
        super().__init__()
        self._settings = settings
        self.buses = first_bus, second_bus = _BusFields(), _BusFields()
        self.camera = _SourceComboBox()
        self.camera_mode = QLineEdit(placeholderText="Current, or 1280x720@30")
        vehicles: dict[str, int | str] = {name: name for name in list_builtin_profiles()}
        self.vehicle = _OptionalComboBox("Detect automatically", vehicles, "Profiles (*.toml)")
        self.model = _OptionalComboBox("None", {})
        self.name = QLineEdit(placeholderText="Date and time")
        self.obd = QCheckBox("Request OBD-II values (transmits)")
        self._sources = {
            "adapter": first_bus.adapter,
            "adapter2": second_bus.adapter,
            "camera": self.camera,
        }
        self._choices = {"vehicle": self.vehicle}
        for bus_number, bus in enumerate(self.buses, 1):
            bus_boxes = {"bitrate": bus.bitrate, "data_bitrate": bus.data_bitrate, "dbc": bus.dbc}
            self._choices |= {f"{key}{bus_number}": box for key, box in bus_boxes.items()}
        for key, box in self._choices.items():
            box.select_value(str(settings.value(key, "")))
        for combo_box in (*self._sources.values(), *self._choices.values(), self.model):
            combo_box.setSizeAdjustPolicy(
                QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
            )
        self._form = create_form(
            *first_bus.get_form_rows("Adapter"),
            *second_bus.get_form_rows("Adapter 2"),
            ("Camera", self.camera),
            ("Camera mode", self.camera_mode),
            ("Vehicle", self.vehicle),
            ("Model", self.model),
            ("Name", self.name),
        )
        self._form.addRow(self.obd)
        self._form.setContentsMargins(0, 0, 0, 0)
        self.setLayout(self._form)
        second_bus.adapter.currentTextChanged.connect(self._update_row_visibility)
        self.camera.currentTextChanged.connect(self._update_row_visibility)
        for source in self._sources.values():
            source.currentTextChanged.connect(self.sources_changed)
        self._update_row_visibility()

    def set_choices(self, devices: DeviceList, models: Sequence[Path]) -> None:
        *interfaces, simulator = devices.interfaces
        adapters = [*interfaces, *devices.serial_ports]
        device_lists = (
            # A serial port may be any device, so only the user may select one to be opened.
            [*([] if interfaces else [Device("", "Select an adapter")]), *adapters, simulator],
            [Device("", "No second bus"), *adapters],
            [Device("", "No camera"), *devices.cameras],
        )
        for (key, box), listed_sources in zip(self._sources.items(), device_lists, strict=True):
            box.set_devices(listed_sources, str(self._settings.value(key, "")))
        selected_value = str(self.model.currentData())
        self.model.model().removeRows(1, self.model.count() - 1)
        for directory in models:
            self.model.addItem(directory.name, str(directory))
        self.model.select_value(selected_value)

    def get_settings(self) -> RecordSettings:
        buses = [bus for bus in self.buses if bus.adapter.get_source()]
        settings = RecordSettings(
            can=tuple(bus.adapter.get_source() for bus in buses),
            drive=self.name.text().strip() or None,
            camera=self.camera.get_source() or None,
            camera_mode=(self.camera.get_source() and self.camera_mode.text().strip()) or None,
            vehicle=self.vehicle.currentData(),
            bitrates=tuple(bus.bitrate.currentData() for bus in buses),
            data_bitrates=tuple(bus.data_bitrate.currentData() or 0 for bus in buses),
            obd=self.obd.isChecked(),
        )
        # A single source may be a replay, whose buses have names of their own.
        prefixes = (
            [f"{name}=" for name in settings.list_bus_names()]
            if len(buses) > 1
            else [""] * len(buses)
        )
        files = zip(prefixes, (bus.dbc.currentData() for bus in buses), strict=True)
        return replace(settings, dbcs=tuple(prefix + file for prefix, file in files if file))

    def save_settings(self) -> None:
        """Persist all but a typed source, whose URL may hold a password, and the OBD-II opt-in."""
        for key, source in self._sources.items():
            if source.get_listed_source() is not None:
                self._settings.setValue(key, source.get_listed_source())
        for key, box in self._choices.items():
            self._settings.setValue(key, str(box.currentData() or ""))

    def _update_row_visibility(self) -> None:
        second_bus = self.buses[1]
        for field in (second_bus.bitrate, second_bus.data_bitrate, second_bus.dbc):
            self._form.setRowVisible(field, bool(second_bus.adapter.get_source()))
        self._form.setRowVisible(self.camera_mode, bool(self.camera.get_source()))
