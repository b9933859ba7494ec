"""The form for the network architecture and training config."""

from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDoubleSpinBox,
    QLineEdit,
    QSpinBox,
    QWidget,
)

from canfuse.jobs.functions import TrainArguments
from canfuse.library import read_all_model_metadata
from canfuse.ml.presets import (
    NETWORK_NAMES,
    PRESETS,
    Preset,
    get_default_preset_name,
    preset_recipe,
)
from canfuse.ml.registry import get_kind
from canfuse.ml.spec import CUSTOM, MAX_HORIZON_S, ROAD, NetworkOptions
from canfuse.storage.home import find_unused_path, get_models_directory, resolve_model_path
from canfuse_ui.common.widgets import create_button, create_form
from canfuse_ui.train.options_dialog import OptionsDialog

_AUTOMATIC = "automatic"


class NetworkForm(QWidget):
    kind_changed = Signal()  # Each model kind has its own drive requirement.
    settings_changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.kind = get_kind(NETWORK_NAMES[0])
        self.arch = QComboBox(editable=True)
        self.arch.addItems([_AUTOMATIC, *NETWORK_NAMES])
        self.arch.setToolTip("Automatic chooses motion or road. Any timm name can be typed.")
        self.frozen = QCheckBox("Freeze the backbone")
        self.frozen.setToolTip("Caches its features, which is much faster on a CPU")
        self.preset_box, self.start_from = QComboBox(), QComboBox()
        self.preset_box.addItems([*PRESETS])
        self.horizon = QDoubleSpinBox(maximum=MAX_HORIZON_S, singleStep=0.25, suffix=" s ahead")
        self.horizon.setSpecialValueText("Network default")
        self.epochs = QSpinBox(minimum=1, maximum=10_000, value=preset_recipe().epochs)
        self.options = OptionsDialog(self)
        self.options_button = create_button("", self.options.open)
        self.name = QLineEdit()
        self.suggest_name()
        layout = create_form(
            ("Start from", self.start_from),
            ("Network", self.arch),
            ("", self.frozen),
            ("Preset", self.preset_box),
            ("Horizon", self.horizon),
            ("Epochs", self.epochs),
            ("", self.options_button),
            ("Name", self.name),
        )
        layout.setContentsMargins(0, 0, 0, 0)
        self.setLayout(layout)
        self.start_from.activated.connect(self._on_start_from)
        self.arch.currentTextChanged.connect(self._on_arch_changed)
        self.preset_box.currentTextChanged.connect(self._on_preset_changed)
        self.options.finished.connect(self._on_options_closed)
        self.horizon.valueChanged.connect(self.settings_changed)
        self._on_arch_changed()
        self._on_options_closed()

    @property
    def preset(self) -> Preset:
        return PRESETS[self.preset_box.currentText()]

    def suggest_name(self) -> None:
        self.name.setText(find_unused_path(get_models_directory() / "model").name)

    def refresh_models(self) -> None:
        selected_name = self.start_from.currentText()
        self.start_from.clear()
        self.start_from.addItem("No model", (None, None))
        for directory, metadata in read_all_model_metadata().items():
            if not isinstance(metadata, str) and metadata.network.arch != CUSTOM:
                self.start_from.addItem(directory.name, (str(directory), metadata.network.arch))
        self.start_from.setCurrentText(selected_name)

    def get_arguments(self, signals: list[str] | None, labels: tuple[str, ...]) -> TrainArguments:
        """Return the keyword arguments for `canfuse.train`. Raise InputError for a bad option."""
        epochs, horizon_s = self.epochs.value(), self.horizon.value() * self.horizon.isEnabled()
        recipe = self.options.get_values("recipe")
        recipe |= {} if epochs == self.preset.recipe.epochs else {"epochs": epochs}
        network: dict[str, Any] = {
            "horizons_s": (horizon_s,) if horizon_s else None,
            "frozen": (self.frozen.isEnabled() and self.frozen.isChecked()) or None,
        }
        arguments, arch = self.options.get_values("train"), self._get_arch()
        preset = self.preset_box.currentText()
        return {
            "out": resolve_model_path(self.name.text().strip() or "model"),
            "signals": signals,
            "arch": arch or None,
            "preset": None if preset == get_default_preset_name(arch) else preset,
            "network": NetworkOptions(**network | self.options.get_values("network")),
            "recipe": preset_recipe(arch, preset, labels=labels, **recipe),
            "start_from": (self.start_from.currentData() or (None,))[0],
            "weights": arguments.get("weights"),
            "device": arguments.get("device"),
        }

    def _get_arch(self) -> str:
        arch = self.arch.currentText().strip().lower()
        return "" if arch == _AUTOMATIC else arch

    def _on_start_from(self) -> None:
        if arch := self.start_from.currentData()[1]:
            self.arch.setCurrentText(arch)
        self.settings_changed.emit()

    def _on_preset_changed(self) -> None:
        self.epochs.setValue(self.preset.recipe.epochs)
        self.settings_changed.emit()

    def _on_options_closed(self) -> None:
        count = self.options.count_changes()
        self.options_button.setText(f"More options ({count} set)…" if count else "More options…")
        self.settings_changed.emit()

    def _on_arch_changed(self) -> None:
        arch = self._get_arch() or NETWORK_NAMES[0]
        self.preset_box.setCurrentText(get_default_preset_name(arch))
        kind = get_kind(arch)
        unsupported = kind.get_unsupported_options(arch, None)
        self.frozen.setEnabled(not unsupported & {"frozen", "pretrained"} and arch != ROAD)
        self.horizon.setEnabled("horizons_s" not in unsupported)
        self.preset_box.setEnabled(
            sum(get_kind(preset.arch) is kind for preset in PRESETS.values()) > 1
        )
        if kind is not self.kind:
            self.kind = kind
            self.kind_changed.emit()
        self.settings_changed.emit()
