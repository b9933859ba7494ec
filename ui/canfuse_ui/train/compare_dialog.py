"""The settings dialog of a comparison of networks with and without CAN inputs."""

from collections.abc import Sequence

from PySide6.QtWidgets import (
    QCheckBox,
    QDialog,
    QDialogButtonBox,
    QLineEdit,
    QSpinBox,
    QWidget,
)

from canfuse.jobs.functions import CompareArguments
from canfuse.ml.presets import PAPER_ARCHITECTURES, preset_recipe
from canfuse.ml.spec import MOTION, ROAD
from canfuse.storage.home import find_unused_path, get_comparisons_directory
from canfuse_ui.common.widgets import CheckableList, create_column, create_form, create_label

_PRESET = "can-fusion"


class CompareDialog(QDialog):
    """Keeps its settings, so that a cancelled comparison can be resumed."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.archs = CheckableList()
        self.archs.set_items(dict.fromkeys((*PAPER_ARCHITECTURES, MOTION, ROAD)), ["dave2"])
        self.seeds = QSpinBox(minimum=1, maximum=100, value=3)
        self.epochs = QSpinBox(minimum=1, maximum=10_000, value=preset_recipe(None, _PRESET).epochs)
        self.leave_one_out = QCheckBox("Leave-one-out ablation (of each signal)")
        self.name = QLineEdit()
        button_types = QDialogButtonBox.StandardButton
        self.buttons = QDialogButtonBox(button_types.Ok | button_types.Cancel)
        self.start_button = self.buttons.button(button_types.Ok)
        self.start_button.setText("Compare")
        fields = create_form(
            ("Networks", self.archs),
            ("Seeds", self.seeds),
            ("Epochs", self.epochs),
            ("", self.leave_one_out),
            ("Name", self.name),
        )
        description = (
            "Each network is trained on the checked drives: on video alone, and with speed, "
            "steering rate and the battery signals. All but dave2 and motion are slow on a "
            "CPU, and download pretrained weights. The same settings resume a cancelled run."
        )
        self.setLayout(create_column(create_label(description, wrap=True), fields, self.buttons))
        self.setWindowTitle("Compare with and without CAN")
        self.resize(480, 400)
        self.buttons.accepted.connect(self.accept)
        self.buttons.rejected.connect(self.reject)
        self.archs.itemChanged.connect(self._update_controls)
        self.name.textChanged.connect(self._update_controls)
        self.suggest_name()

    def suggest_name(self) -> None:
        self.name.setText(find_unused_path(get_comparisons_directory() / "table").name)

    def get_arguments(self, labels: Sequence[str]) -> CompareArguments:
        """Return the keyword arguments for `canfuse.compare`."""
        recipe = preset_recipe(None, _PRESET, labels=tuple(labels), epochs=self.epochs.value())
        return {
            "out": get_comparisons_directory() / self.name.text().strip(),
            "archs": self.archs.get_checked_names(),
            "preset": _PRESET,
            "recipe": recipe,
            "seeds": self.seeds.value(),
            "leave_one_out": self.leave_one_out.isChecked(),
        }

    def _update_controls(self) -> None:
        self.start_button.setEnabled(
            bool(self.archs.get_checked_names() and self.name.text().strip())
        )
