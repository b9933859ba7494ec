"""The dialog of the less common training options."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from PySide6.QtWidgets import QComboBox, QDialog, QGroupBox, QLineEdit, QWidget

from canfuse.errors import InputError
from canfuse.ml.spec import AUGMENTATIONS, FUSIONS, MAX_FRAMES
from canfuse_ui.common.widgets import (
    create_button,
    create_column,
    create_form,
    create_hint,
    create_row,
)

type Destination = Literal["network", "recipe", "train"]
_YES_NO = ("Yes", "No")


def _parse_yes(text: str) -> bool:
    return text == _YES_NO[0]


def _parse_numbers(text: str) -> tuple[float, ...]:
    return tuple(sorted({float(item) for item in text.split(",")}))


def _parse_names(text: str) -> tuple[str, ...]:
    return () if text.lower() == "none" else tuple(text.lower().replace(",", " ").split())


@dataclass(frozen=True)
class _Field:
    name: str  # Of the `NetworkOptions` or `Recipe` field, or of the argument of `train`.
    destination: Destination
    title: str
    parse: Callable[[str], object]
    tooltip: str
    choices: tuple[str, ...] = ()


_FIELDS_BY_GROUP = {
    "Network": (
        _Field("target", "network", "Target", str, "The signal to predict, instead of steering"),
        _Field("frames", "network", "Input frames", int, f"1 to {MAX_FRAMES}"),
        _Field("horizons_s", "network", "Horizons (s)", _parse_numbers, "Several, as in 0, 0.5, 1"),
        _Field("predicts_speed", "network", "Also predict speed", _parse_yes, "", _YES_NO),
        _Field("backbone", "network", "Backbone", str, "A timm name, for road and the papers'"),
        _Field("fusion", "network", "Fusion", str, "Of mfe-ssnet's streams", FUSIONS),
        _Field("edges", "network", "Edge layers", _parse_yes, "Before a timm network", _YES_NO),
        _Field("depth", "network", "Depth channel", _parse_yes, "", _YES_NO),
        _Field("pretrained", "recipe", "Pretrained weights", _parse_yes, "", _YES_NO),
        _Field("weights", "train", "Weights directory", str, "Instead of a download"),
    ),
    "Training": (
        _Field("max_steps", "recipe", "Maximum steps", int, "Stop after this many batches"),
        _Field("patience", "recipe", "Patience", int, "Of early stopping, in epochs"),
        _Field("batch_size", "recipe", "Batch size", int, ""),
        _Field("learning_rate", "recipe", "Learning rate", float, "The peak rate"),
        _Field(
            "augment",
            "recipe",
            "Augmentations",
            _parse_names,
            ", ".join((*AUGMENTATIONS, "or none")),
        ),
        _Field("balance", "recipe", "Balance curves", _parse_yes, "Half of each epoch", _YES_NO),
        _Field("folds", "recipe", "Cross-validation folds", int, "2 to 20"),
        _Field("cache_gb", "recipe", "Frame cache (GB)", float, ""),
        _Field("seed", "recipe", "Seed", int, ""),
        _Field("device", "train", "Device", str, "", ("cpu", "cuda", "mps")),
    ),
}
_FIELDS = [field for fields in _FIELDS_BY_GROUP.values() for field in fields]


class OptionsDialog(QDialog):
    """An empty field keeps the preset's value."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.editors = {field.name: _create_editor(field) for field in _FIELDS}
        groups = [QGroupBox(title) for title in _FIELDS_BY_GROUP]
        for group, fields in zip(groups, _FIELDS_BY_GROUP.values(), strict=True):
            group.setLayout(create_form(*((f.title, self.editors[f.name]) for f in fields)))
        hint = create_hint("An option that is left at its default comes from the preset.")
        buttons = create_row(
            create_button("Reset all", self._reset_fields),
            None,
            create_button("Close", self.accept, is_primary=True),
        )
        self.setLayout(create_column(hint, create_row(*groups), buttons))
        self.setWindowTitle("Training options")

    def count_changes(self) -> int:
        return sum(bool(self._get_text(field)) for field in _FIELDS)

    def get_values(self, destination: Destination) -> dict[str, Any]:
        """Return the options that are set, by name. Raise InputError for a malformed number."""
        values = {}
        for field in _FIELDS:
            if field.destination == destination and (text := self._get_text(field)):
                try:
                    values[field.name] = field.parse(text)
                except ValueError as error:
                    expected = "a whole number" if field.parse is int else "a number"
                    raise InputError(
                        f"'{text}' is not {expected}.", f"Correct {field.title} in More options."
                    ) from error
        return values

    def _get_text(self, field: _Field) -> str:
        if isinstance(editor := self.editors[field.name], QComboBox):
            return editor.currentText() if editor.currentIndex() else ""
        return editor.text().strip()

    def _reset_fields(self) -> None:
        for editor in self.editors.values():
            if isinstance(editor, QComboBox):
                editor.setCurrentIndex(0)
            else:
                editor.clear()


def _create_editor(field: _Field) -> QComboBox | QLineEdit:
    if not field.choices:
        editor: QComboBox | QLineEdit = QLineEdit(placeholderText="Default")
    else:
        editor = QComboBox()
        editor.addItems(["Default", *field.choices])
    editor.setToolTip(field.tooltip)
    editor.setMinimumWidth(140)
    return editor
